"""Where tensors lie, and waiting for the work there."""

from collections.abc import Mapping
from typing import Any

from rabbet import DeviceTensor, Error, _core
from rabbet.compat.onnxruntime._errors import refusal, translated

DLPACK_CUDA = 2


def device_name(device_type: str, device_id: int) -> str:
    """As rabbet spells it."""
    if device_type not in ("cpu", "cuda"):
        raise refusal(f"a tensor on the device '{device_type}'; bind host or CUDA memory")
    return "cpu" if device_type == "cpu" else f"cuda:{device_id}"


def placed(array: Any, device: str) -> Any:
    try:
        return array if device == "cpu" else DeviceTensor.upload(device, array)
    except Error as error:
        raise translated(error, loading=False) from None


def cuda_devices(*bound: Mapping[str, Any]) -> set[str]:
    """The devices on which these tensors lie."""
    tensors = (x for each in bound for x in each.values() if hasattr(x, "__dlpack_device__"))
    places = (x.__dlpack_device__() for x in tensors)
    return {f"cuda:{number}" for kind, number in places if kind == DLPACK_CUDA}


def synchronize(device: str, stream: int = 0) -> None:
    """Waits for the work on a stream, or by default for all the work on the device."""
    try:
        _core.synchronize_cuda(device, stream)
    except Error as error:
        raise translated(error, loading=False) from None
