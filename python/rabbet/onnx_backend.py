"""rabbet as an `onnx.backend.base.Backend`. This module needs the `onnx` package.

The module itself can be given to `onnx.backend.test.BackendTest`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import rabbet

__all__ = ["Backend", "prepare", "run_model", "run_node", "supports_device"]

_BACKENDS = {"CPU": "cpu", "CUDA": "cuda"}
_NEWEST_OPSETS = {
    "": onnx.defs.onnx_opset_version(),
    "ai.onnx.ml": onnx.defs.onnx_ml_opset_version(),
}


class _Prepared(base.BackendRep):
    def __init__(self, model: rabbet.Model) -> None:
        self._model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a sequence in the file's order, or a mapping by name.

        The outputs can be indexed by position and by name.
        """
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, Sequence) else [inputs]
            names = [info.name for info in self._model.inputs]
            if len(arrays) != len(names):
                raise rabbet.Error(f"expected {len(names)} inputs, {names}, found {len(arrays)}")
            inputs = dict(zip(names, arrays, strict=True))
        outputs = self._model.run({name: _value(value) for name, value in inputs.items()})
        names = [info.name for info in self._model.outputs]
        return base.namedtupledict("Outputs", names)(*(outputs[name] for name in names))


class Backend(base.Backend):
    """Keyword arguments, such as `backend="opencl"`, go to `rabbet.load`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
        """Loads `model`. Without `backend`, the device chooses "cpu" or "cuda"."""
        kind, colon, index = device.partition(":")
        if kind not in _BACKENDS:
            raise rabbet.Error(f"the device must be 'CPU' or 'CUDA', not {device!r}")
        kwargs.setdefault("backend", "cpu" if kind == "CPU" else f"cuda{colon}{index}")
        # The test runner passes its tolerances along.
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        return _Prepared(rabbet.load(model.SerializeToString(), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on a sequence of arrays, in the opset that `opset_version` gives."""
        arrays = (np.asarray(_value(x)) for x in inputs)
        feeds = dict(zip(filter(None, node.input), arrays, strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
                )
                for name, x in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = _NEWEST_OPSETS.get(node.domain, 1)
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", newest))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **kwargs).run(
            feeds
        )

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this machine has `device`, which is "CPU" or "CUDA"."""
        wanted = _BACKENDS.get(device.partition(":")[0])
        return any(found["backend"].partition(":")[0] == wanted for found in rabbet.devices())


def _value(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
