"""A bare DLPack capsule, which ONNX Runtime takes and NumPy does not."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Capsule:
    """Gives it the two methods of the protocol."""

    def __init__(self, capsule: Any) -> None:
        try:
            tensor = _pointer_in(capsule, b"dltensor")
        except ValueError:
            raise TypeError(f"expected a DLPack tensor or a new capsule, not {capsule!r}") from None
        # A DLTensor begins with its data's address and its device.
        kind, number = (ctypes.c_int32 * 2).from_address(tensor + ctypes.sizeof(ctypes.c_void_p))
        self._capsule, self._device = capsule, (kind, number)

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def array(self) -> NDArray[Any]:
        """Writable, as it is to ONNX Runtime. NumPy's own view of such a capsule is read-only."""
        view = np.from_dlpack(self)
        interface = view.__array_interface__ | {"data": (view.ctypes.data, False)}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=view))
