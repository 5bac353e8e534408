"""Inputs and outputs that stay with a session from run to run."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rabbet import DeviceTensor
from rabbet.compat.onnxruntime._devices import cuda_devices, device_name, placed, synchronize
from rabbet.compat.onnxruntime._errors import InvalidArgument
from rabbet.compat.onnxruntime._types import dtype_of
from rabbet.compat.onnxruntime._values import OrtValue


def _tensor_at(device: str, address: int, element_type: Any, shape: Sequence[int]) -> Any:
    dtype = dtype_of(element_type)
    if device != "cpu":
        return DeviceTensor._at(device, address, shape, dtype)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class IOBinding:
    """Inputs and outputs for `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, Any] = {}  # A tensor, or the device on which a run makes one.
        self._results: dict[str, OrtValue] = {}
        # The tensors that the last run made on CUDA, and the shapes of its inputs.
        self._made: dict[str, DeviceTensor] = {}
        self._made_for: list[tuple[int, ...] | None] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue._content

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        device = device_name(device_type, device_id)
        self._inputs[name] = _tensor_at(device, buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue._tensor)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = device_name(device_type, device_id)
        if buffer_ptr is None:
            self._bind_output(name, device)
        elif element_type is None or shape is None:
            raise ValueError("an output's `buffer_ptr` needs its `element_type` and `shape`")
        else:
            self._bind_output(name, _tensor_at(device, buffer_ptr, element_type, shape))

    def _bind_output(self, name: str, target: Any) -> None:
        self._made.pop(name, None)
        self._targets[name] = target
        self._results[name] = OrtValue(None if isinstance(target, str) else target)

    def _run(self, run: Callable[[dict[str, Any]], list[Any]]) -> None:
        """An output on CUDA crosses the host to show its shape; later runs write it in place."""
        given = {name: x for name, x in self._targets.items() if not isinstance(x, str)}
        shapes = [getattr(x, "shape", None) for x in self._inputs.values()]
        made, self._made = self._made if shapes == self._made_for else {}, {}
        # A result that is now an input must stay as it is.
        read = {x._address for x in self._inputs.values() if isinstance(x, DeviceTensor)}
        made = {name: x for name, x in made.items() if x._address not in read}
        try:
            results = run(given | made)
        except InvalidArgument:
            if not made:
                raise
            results = run(given)  # A shape depends on the data.
        self._made_for = shapes
        for (name, target), result in zip(self._targets.items(), results, strict=True):
            if isinstance(target, str) and target != "cpu":
                # Strings, sequences and maps stay on the host.
                if isinstance(result, np.ndarray) and result.dtype != object:
                    result = placed(result, target)
                if isinstance(result, DeviceTensor):
                    self._made[name] = result
            self._results[name] = OrtValue(result, self._session._outputs[name])

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [deepcopy(x.numpy() if x._on_cuda else x._content) for x in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._targets, self._results, self._made = {}, {}, {}

    def synchronize_inputs(self) -> None:
        """Waits for every stream of the session's device, and of the inputs' devices."""
        self._synchronize(self._inputs)

    def synchronize_outputs(self) -> None:
        """The same for the outputs. A run's own work has finished when it returns."""
        self._synchronize(self._targets)

    def _synchronize(self, bound: Mapping[str, Any]) -> None:
        for device in self._session._devices | cuda_devices(bound):
            synchronize(device)
