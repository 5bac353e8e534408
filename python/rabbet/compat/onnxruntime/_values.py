"""What a session takes and gives, in ONNX Runtime's wrapper."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rabbet import DeviceTensor, TensorInfo
from rabbet.compat.onnxruntime._capsule import Capsule
from rabbet.compat.onnxruntime._devices import DLPACK_CUDA, device_name, placed
from rabbet.compat.onnxruntime._errors import Fail, InvalidArgument
from rabbet.compat.onnxruntime._types import NUMBERS, content_text, dtype_of, tensor_text


class OrtValue:
    """A tensor on a CUDA device, or in host memory that it shares with its array.

    One that a run made has its output's `info`, and may hold a sequence or maps instead.
    It holds None for an empty optional, and for an output that no run has made yet.
    """

    def __init__(self, content: Any, info: TensorInfo | None = None) -> None:
        self._content, self._info = content, info
        self._on_cuda = isinstance(content, DeviceTensor)

    @property
    def _tensor(self) -> Any:
        if not self.has_value():
            raise Fail("the OrtValue is empty")
        if not self.is_tensor():
            raise Fail(f"the OrtValue holds a {self.data_type()}, not a tensor")
        return self._content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        array = np.asarray(numpy_obj, order="C")
        if array.dtype.kind in "OSTU":
            raise InvalidArgument("an OrtValue cannot be made of strings; give the array to `run`")
        return cls(placed(array, device_name(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], onnx_element_type: int
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(data.view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        zeros = np.zeros(shape, dtype_of(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        producer = data if hasattr(data, "__dlpack__") else Capsule(data)
        if producer.__dlpack_device__()[0] == DLPACK_CUDA:
            return cls(DeviceTensor.import_host("cuda", producer))
        array = np.from_dlpack(data) if producer is data else producer.array()
        return cls.ortvalue_from_numpy(array)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()

    def numpy(self) -> NDArray[Any]:
        array: NDArray[Any] = self._tensor.numpy() if self._on_cuda else self._tensor
        return array

    def update_inplace(self, data: Any) -> None:
        given = np.asarray(data)
        if given.size != math.prod(self._tensor.shape):
            raise InvalidArgument(f"cannot fill a tensor of {self.shape()} from {[*given.shape]}")
        with self._tensor.map() if self._on_cuda else nullcontext(self._tensor) as array:
            np.copyto(array, given.reshape(array.shape), casting="no")

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return content_text(self._info) if self._info else tensor_text(self._tensor.dtype.name)

    def element_type(self) -> int:
        typed = self._info if self._info and self._info.key_dtype is None else self._tensor
        return NUMBERS[typed.dtype.name]

    def data_ptr(self) -> int:
        return int(self._tensor._address if self._on_cuda else self._tensor.ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return int(math.prod(self._tensor.shape) * self._tensor.dtype.itemsize)

    def device_name(self) -> str:
        return "cuda" if self._on_cuda else "cpu"

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return self._info.kind == "array" if self._info else self.has_value()

    def is_tensor_sequence(self) -> bool:
        return self._info is not None and self._info.kind == "sequence"

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)
