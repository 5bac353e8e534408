"""LiteRT's `Interpreter`, run by rabbet.

It stands in for `ai_edge_litert.interpreter` and `tflite_runtime.interpreter`.
"""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import rabbet
from rabbet._core import HeldRun
from rabbet.compat import _tflite
from rabbet.compat._tflite_file import ModelBytes, ModelFile
from rabbet.compat._tflite_strings import StringRun, as_bytes

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "load_delegate",
]


class OpResolverType(enum.Enum):
    """LiteRT's sets of kernels. rabbet has one, which serves for all."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class _NoDelegate(ValueError, OSError):
    """LiteRT raises the first if a library finds no device, and the second if it is missing."""


class Delegate:
    """Making one fails as in LiteRT, so that a program falls back to the CPU."""

    def __init__(self, library: str, options: Mapping[str, Any] | None = None) -> None:
        raise _NoDelegate(f"Failed to load delegate from {library}: rabbet runs no delegates")


load_delegate = Delegate


class _Graph:
    """A subgraph, and the arrays that its tensors hold."""

    def __init__(
        self, layouts: list[_tflite.Layout], index: int, model: rabbet.Model, inner: list[int]
    ) -> None:
        model._free_inputs()
        self.layout, self.model = layouts[index], model
        self.results = self.layout.outputs + inner
        self.inputs = {index: self.zeros(index) for index in self.layout.inputs}
        self.allocated = self.resized = False
        self._checked: set[tuple[tuple[int, ...], ...]] = set()
        # Where its variable tensors lie in the model's state.
        *earlier, count = (layout.variable_count for layout in layouts[: index + 1])
        self._variables = sum(earlier), count
        self._bind()

    def _bind(self) -> None:
        """For inputs of new shapes. Until the next run, the outputs are stand-ins."""
        arrays = [self.inputs[index] for index in self.layout.inputs]
        self.bound = (
            StringRun(self.model, arrays, self.results)
            if self.layout.has_strings
            else HeldRun(self.model, self.layout.inputs, arrays, self.results)
        )
        self._stand_ins: dict[int, NDArray[Any]] = {}

    def allocate(self) -> None:
        if not self.allocated:
            self.model._reset_some(*self._variables)
        self.allocated = True

    def check_shapes(self) -> None:
        """Fails if the nodes cannot take the resized inputs, whatever those will hold."""
        shapes = tuple(self.inputs[index].shape for index in self.layout.inputs)
        # A loop may never end on the inputs that planning makes up.
        if shapes in self._checked or any("WHILE" in name for name in self.layout.operators):
            return
        try:
            self.model.plan({x.name: s for x, s in zip(self.model.inputs, shapes, strict=True)})
        except rabbet.Error:
            if self._shapes_decide_plan():
                raise
        self._checked.add(shapes)

    def _shapes_decide_plan(self) -> bool:
        """A plan has a further segment wherever data decides what follows."""
        try:
            plan = self.model.plan({port.name: port.stored_shape for port in self.model.inputs})
        except rabbet.Error:
            return False
        return bool(plan["segments"] == 1)

    def resize(self, index: int, shape: tuple[int, ...], strict: bool) -> None:
        if index not in self.inputs:
            raise ValueError(f"Cannot resize tensor {index}: the inputs are {self.layout.inputs}")
        held = self.inputs[index]
        if shape == held.shape:
            return
        signature = self.layout.details(index)["shape_signature"].tolist()
        fits = all(axis in (extent, -1) for extent, axis in zip(shape, signature, strict=False))
        if strict and not (fits and len(shape) == held.ndim):
            raise RuntimeError(f"Cannot resize input {index} from {signature} to {list(shape)}")
        self.inputs[index] = np.zeros(shape, held.dtype)
        self._bind()
        self.allocated, self.resized = False, True

    def zeros(self, index: int) -> NDArray[Any]:
        details = self.layout.details(index)
        if details["dtype"] is np.bytes_:
            return np.full(np.abs(details["shape"]), b"", object)
        return np.zeros(np.abs(details["shape"]), details["dtype"])

    def held(self, index: int) -> NDArray[Any] | None:
        if index in self.inputs or index not in self.results:
            return self.inputs.get(index)
        if (array := self.bound.output(index, False)) is not None:
            return array
        if not self._stand_ins:
            self._stand_ins = {result: self.zeros(result) for result in self.results}
            if self.resized:
                # Only a run tells the new shapes, and zeros may be no valid input.
                with suppress(rabbet.Error):
                    self._stand_ins = self._run_aside()
        return self._stand_ins[index]

    def _run_aside(self) -> dict[int, NDArray[Any]]:
        inputs = zip(self.model.inputs, self.layout.inputs, strict=True)
        found = self.model.context().run({port.name: self.inputs[index] for port, index in inputs})
        results = zip(self.model.outputs, self.results, strict=True)
        return {index: as_bytes(found[port.name]) for port, index in results}

    def details(self, index: int) -> dict[str, Any]:
        array = self.held(index) if self.allocated or index in self.inputs else None
        return self.layout.details(index, None if array is None else array.shape)

    def array(self, index: int) -> NDArray[Any]:
        if self.allocated and (array := self.held(index)) is not None:
            return array
        name = self.layout.details(index)["name"]
        if (array := self.layout.weights(index)) is None:
            advice = "Pass experimental_preserve_all_tensors=True" if self.allocated else ""
            raise ValueError(
                f"Tensor '{name}' has no data. {advice or 'Run allocate_tensors() first'}"
            )
        return array

    def assign(self, index: int, value: ArrayLike) -> None:
        if index not in self.inputs:
            raise ValueError(
                f"Cannot set tensor: {index} is none of the inputs {self.layout.inputs}"
            )
        if not self.allocated:
            raise ValueError(
                "Cannot set tensor: Tensor is unallocated. Try calling allocate_tensors() first"
            )
        array, held = as_bytes(np.asarray(value)), self.inputs[index]
        if array.dtype != held.dtype:
            raise ValueError(
                f"Cannot set tensor: Got value of type {array.dtype.name.upper()} but expected "
                f"type {held.dtype.name.upper()} for input {index}"
            )
        if array.shape != held.shape:
            raise ValueError(
                f"Cannot set tensor: Dimension mismatch. Got {list(array.shape)} but expected "
                f"{list(held.shape)} for input {index}"
            )
        held[...] = array


class _Refused:
    """Stands for a first subgraph that cannot run, in a file with signatures that can."""

    def __init__(self, error: rabbet.Error) -> None:
        self._error = error

    def __getattr__(self, name: str) -> Any:
        raise self._error


class Interpreter:
    """Runs a TFLite model through tensor indices, as LiteRT's class of this name does."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        *_delegate_flags: bool,
        **experimental: bool,
    ) -> None:
        if unknown := [name for name in experimental if not name.startswith("experimental_")]:
            raise TypeError(f"Interpreter got an unexpected keyword argument '{unknown[0]}'")
        source = model_path or model_content
        if not source or (model_path and model_content):
            raise ValueError("Exactly one of `model_path` and `model_content` must be specified.")
        if experimental_delegates:
            raise ValueError("rabbet runs no delegates; leave out experimental_delegates")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < -1):
            raise ValueError(f"num_threads should be an int of at least 1, not {num_threads!r}")
        self._threads = None if num_threads is None or num_threads < 1 else num_threads
        self._inner: dict[str, int] = {}
        file = ModelFile(source) if isinstance(source, str | os.PathLike) else ModelBytes(source)
        refused = self._load_any(file)
        if bytes(file.read(4, 4)) not in (b"TFL3", b"CIR0"):
            raise ValueError("Interpreter takes a TFLite model; open others with rabbet.load")
        content = file.tables()
        self._layouts = _tflite.layouts(content, file.read)
        self._subgraphs = _tflite.signature_subgraphs(content)
        self._ports = _tflite.signature_tensors(content)
        if experimental_preserve_all_tensors and not refused:
            self._inner = _inner_tensors(self._layouts[0])
            self._load(file.source)
        file.check()
        self._main: _Graph = refused or _Graph(
            self._layouts, 0, self._model, list(self._inner.values())
        )
        self._graphs = {} if refused else {0: self._main}
        self._variable_count = sum(layout.variable_count for layout in self._layouts)

    def allocate_tensors(self) -> None:
        """Call it after loading and after resizing."""
        if self._main.resized and not self._main.allocated:
            self._main.check_shapes()
        self._main.allocate()

    def num_subgraphs(self) -> int:
        return len(self._layouts)

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._main.details(index) for index in self._main.layout.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._main.details(index) for index in self._main.layout.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        """Inner tensors have the shapes that the file gives them."""
        if not 0 <= subgraph_index < len(self._layouts):
            raise ValueError(f"subgraph_index is out of range: {subgraph_index}")
        layout = self._layouts[subgraph_index]
        graph = self._graphs.get(subgraph_index, layout)
        return [graph.details(index) for index in range(len(layout))]

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> dict[str, Any]:
        graph = self._graphs.get(subgraph_index, self._layouts[subgraph_index])
        return graph.details(int(tensor_index))

    def _get_ops_details(self) -> list[dict[str, Any]]:
        """The file's nodes. Programs call this and the one above, private as they are."""
        return self._main.layout.nodes()

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copies `value` into an input."""
        graph = self._main
        if not (graph.allocated and graph.bound.set(tensor_index, value)):
            graph.assign(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        """A copy of an input, an output, a constant or a preserved tensor."""
        if not subgraph_index and (y := self._main.bound.output(tensor_index, True)) is not None:
            return y
        if subgraph_index not in self._graphs:
            raise ValueError(f"Subgraph {subgraph_index} has not been entered by a signature")
        return self._graphs[subgraph_index].array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives the tensor's current array, with no copy."""
        return lambda: self._main.array(tensor_index)

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int], strict: bool = False
    ) -> None:
        """With `strict`, only the axes that the file leaves free may change."""
        self._main.resize(input_index, tuple(map(int, tensor_size)), strict)

    def invoke(self) -> None:
        graph = self._main
        if not graph.allocated:
            raise RuntimeError("Invoke called on model that is not ready. Call allocate_tensors()")
        graph.bound.run()

    def reset_all_variables(self) -> None:
        """Clears variable tensors. As in LiteRT, resource variables are kept."""
        self._model._reset_some(0, self._variable_count)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {side: list(names) for side, names in sides.items()}
            for key, sides in self._get_full_signature_list().items()
        }

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        """With each name's tensor index."""
        names = {key: self._names(key) for key in sorted(self._subgraphs)}
        return {key: {"inputs": a, "outputs": b} for key, (a, b) in names.items()}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out if the model has one signature."""
        keys = list(self._subgraphs)
        key = keys[0] if signature_key is None and len(keys) == 1 else signature_key
        if key is None or key not in keys:
            raise ValueError(f"Invalid signature_key provided: {key!r}. The model has {keys}")
        return SignatureRunner(self, key)

    def _load_any(self, file: ModelFile | ModelBytes) -> Any:
        """Loads the first subgraph. If only others can run, gives what stands for it."""
        try:
            return self._load(file.source)
        except rabbet.Error as error:
            is_tflite = bytes(file.read(4, 4)) in (b"TFL3", b"CIR0")
            for key in _tflite.signature_subgraphs(file.tables()) if is_tflite else ():
                with suppress(rabbet.Error, ValueError):
                    self._load(file.source, key)
                    return _Refused(error)
            raise

    def _load(self, source: str | os.PathLike[str] | bytes, key: str = "") -> None:
        try:
            self._model = rabbet.load(
                source,
                threads=self._threads,
                copy_file=True,
                extra_outputs=list(self._inner),
                signature=key,
            )
        except rabbet.Error as error:
            if error.kind == "unsupported":
                raise
            raise ValueError(str(error)) from None

    def _graph(self, key: str) -> _Graph:
        index = self._subgraphs[key]
        if index not in self._graphs:
            self._graphs[index] = _Graph(self._layouts, index, self._model.signature(key), [])
        return self._graphs[index]

    def _names(self, key: str) -> tuple[dict[str, int], dict[str, int]]:
        """The tensor indices of a signature's inputs and outputs, by name."""
        layout = self._layouts[self._subgraphs[key]]
        inputs, outputs = self._ports[key]
        return (
            {name: inputs[name] for name in sorted(inputs) if inputs[name] in layout.inputs},
            {name: outputs[name] for name in sorted(outputs) if outputs[name] in layout.outputs},
        )


class InterpreterWithCustomOps(Interpreter):
    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **options: Any) -> None:
        if custom_op_registerers:
            raise ValueError("rabbet cannot call LiteRT's custom kernels; see rabbet.Operator")
        super().__init__(**options)


class SignatureRunner:
    """Runs one signature: `runner(x=array)` gives a dict of outputs. Inputs are resized to fit."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        self._graph = interpreter._graph(signature_key)
        self._inputs, self._outputs = interpreter._names(signature_key)

    def __call__(self, /, **inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        if inputs.keys() != self._inputs.keys():
            raise ValueError(f"The signature takes {list(self._inputs)}, not {list(inputs)}")
        graph = self._graph
        graph.allocate()
        for name, value in inputs.items():
            if not graph.bound.set(self._inputs[name], value):
                self._resize_and_assign(inputs)
                break
        graph.bound.run()
        outputs: dict[str, Any] = {}
        for name, index in self._outputs.items():
            outputs[name] = graph.bound.output(index, True)
        return outputs

    def _resize_and_assign(self, inputs: dict[str, NDArray[Any]]) -> None:
        for name, value in inputs.items():
            self._graph.resize(self._inputs[name], np.shape(value), strict=False)
        self._graph.allocate()
        for name, value in inputs.items():
            self._graph.assign(self._inputs[name], value)

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._graph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._graph.details(index) for name, index in self._outputs.items()}


def _inner_tensors(layout: _tflite.Layout) -> dict[str, int]:
    """The real, integer and string results that are no outputs, by the runtime's name for each."""
    found = [layout.details(index) for index in layout.results() if index not in layout.outputs]
    plain = [each for each in found if np.dtype(each["dtype"]).kind in "fiubS"]
    return {each["name"] or f"tensor_{each['index']}": each["index"] for each in plain}
