"""Tensors in ONNX Runtime's terms, and their binding to a session."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rabbet import DeviceTensor, Error, _core
from rabbet.compat.onnxruntime._errors import InvalidArgument, refusal, translated

# NumPy's and ml_dtypes' names, by ONNX's numbers.
_TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16",
    17: "float8_e4m3fn", 18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz",
}  # fmt: skip
_DLPACK_CUDA = 2


def type_text(dtype: np.dtype[Any]) -> str:
    name = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name.replace("_", ""))
    return f"tensor({name})"


def _dtype(element_type: Any) -> np.dtype[Any]:
    name = _TYPES[element_type] if isinstance(element_type, int) else element_type
    if isinstance(element_type, int) and not hasattr(np, name):
        import_module("ml_dtypes")
    dtype: np.dtype[Any] = np.dtype(name)
    return dtype


def _device(device_type: str, device_id: int) -> str:
    if device_type not in ("cpu", "cuda"):
        raise refusal(f"a tensor on the device '{device_type}'; bind host or CUDA memory")
    return "cpu" if device_type == "cpu" else f"cuda:{device_id}"


def _placed(array: Any, device: str) -> Any:
    try:
        return array if device == "cpu" else DeviceTensor.upload(device, array)
    except Error as error:
        raise translated(error, loading=False) from None


def cuda_devices(*bound: Mapping[str, Any]) -> set[str]:
    """The devices on which these tensors lie."""
    tensors = (x for each in bound for x in each.values() if hasattr(x, "__dlpack_device__"))
    places = (x.__dlpack_device__() for x in tensors)
    return {f"cuda:{number}" for kind, number in places if kind == _DLPACK_CUDA}


def synchronize(device: str, stream: int = 0) -> None:
    """Waits for the work on a stream, or by default for all the work on the device."""
    try:
        _core.synchronize_cuda(device, stream)
    except Error as error:
        raise translated(error, loading=False) from None


def _tensor_at(device: str, address: int, element_type: Any, shape: Sequence[int]) -> Any:
    dtype = _dtype(element_type)
    if device != "cpu":
        return DeviceTensor._at(device, address, shape, dtype)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    """A tensor on a CUDA device, or in host memory that it shares with its array."""

    def __init__(self, tensor: Any) -> None:
        self._on_cuda = isinstance(tensor, DeviceTensor)
        self._tensor: Any = tensor if self._on_cuda else np.asarray(tensor, order="C")

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls(_placed(numpy_obj, _device(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], onnx_element_type: int
    ) -> OrtValue:
        return cls(data.view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        zeros = np.zeros(shape, _dtype(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        if data.__dlpack_device__()[0] == _DLPACK_CUDA:
            return cls(DeviceTensor.import_host("cuda", data))
        return cls(np.from_dlpack(data))

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()

    def numpy(self) -> NDArray[Any]:
        array: NDArray[Any] = self._tensor.numpy() if self._on_cuda else self._tensor
        return array

    def update_inplace(self, data: Any) -> None:
        with self._tensor.map() if self._on_cuda else nullcontext(self._tensor) as array:
            np.copyto(array, np.reshape(np.asarray(data), array.shape), casting="no")

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return type_text(self._tensor.dtype)

    def element_type(self) -> int:
        return list(_TYPES)[list(_TYPES.values()).index(self._tensor.dtype.name)]

    def data_ptr(self) -> int:
        return int(self._tensor._address if self._on_cuda else self._tensor.ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return int(math.prod(self._tensor.shape) * self._tensor.dtype.itemsize)

    def device_name(self) -> str:
        return "cuda" if self._on_cuda else "cpu"

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    has_value = is_tensor
    is_tensor_sequence = is_sparse_tensor

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)


def unwrapped(feeds: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x._tensor if isinstance(x, OrtValue) else x for name, x in feeds.items()}


class IOBinding:
    """Inputs and outputs for `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, Any] = {}  # A tensor, or the device on which a run makes one.
        self._results: list[Any] = []
        # The tensors that the last run made on CUDA, and the shapes of its inputs.
        self._made: dict[str, DeviceTensor] = {}
        self._made_for: list[tuple[int, ...]] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue._tensor

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        device = _device(device_type, device_id)
        self._inputs[name] = _tensor_at(device, buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._made.pop(name, None)
        self._targets[name] = ortvalue._tensor

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = _device(device_type, device_id)
        self._made.pop(name, None)
        if buffer_ptr is None:
            self._targets[name] = device
        elif element_type is None or shape is None:
            raise ValueError("an output's `buffer_ptr` needs its `element_type` and `shape`")
        else:
            self._targets[name] = _tensor_at(device, buffer_ptr, element_type, shape)

    def _run(self, run: Callable[[dict[str, Any]], list[Any]]) -> None:
        """An output on CUDA crosses the host to show its shape; later runs write it in place."""
        given = {name: x for name, x in self._targets.items() if not isinstance(x, str)}
        shapes = [np.shape(x) for x in self._inputs.values()]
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
        self._results, self._made_for = [], shapes
        for (name, target), result in zip(self._targets.items(), results, strict=True):
            if isinstance(target, str) and target != "cpu":
                fresh = isinstance(result, np.ndarray)
                self._made[name] = _placed(result, target) if fresh else result
            self._results.append(self._made.get(name, result))

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue(tensor) for tensor in self._results]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._targets, self._results, self._made = {}, [], {}

    def synchronize_inputs(self) -> None:
        """Waits for every stream of the session's device, and of the inputs' devices."""
        self._synchronize(self._inputs)

    def synchronize_outputs(self) -> None:
        """The same for the outputs. A run's own work has finished when it returns."""
        self._synchronize(self._targets)

    def _synchronize(self, bound: Mapping[str, Any]) -> None:
        for device in self._session._devices | cuda_devices(bound):
            synchronize(device)
