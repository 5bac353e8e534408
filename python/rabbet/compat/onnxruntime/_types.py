"""Types by ONNX's numbers, NumPy's names and ONNX Runtime's text."""

from importlib import import_module
from typing import Any

import numpy as np

from rabbet import TensorInfo

# NumPy's and ml_dtypes' names, by ONNX's numbers.
NAMES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    8: "object", 9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
    16: "bfloat16", 17: "float8_e4m3fn", 18: "float8_e4m3fnuz", 19: "float8_e5m2",
    20: "float8_e5m2fnuz",
}  # fmt: skip
NUMBERS = {name: number for number, name in NAMES.items()}
_RENAMED = {"float32": "float", "float64": "double", "object": "string"}


def _element_text(name: str) -> str:
    return _RENAMED.get(name, name.replace("_", ""))


def tensor_text(name: str) -> str:
    """`float32` gives `tensor(float)`."""
    return f"tensor({_element_text(name)})"


def content_text(info: TensorInfo) -> str:
    """The type of what an input or output holds, if it holds anything."""
    text = tensor_text(info.dtype.name)
    if info.key_dtype is not None:
        text = f"map({_element_text(info.key_dtype.name)},{text})"
    return f"seq({text})" if info.kind in ("sequence", "maps") else text


def declared_text(info: TensorInfo) -> str:
    return f"optional({content_text(info)})" if info.optional else content_text(info)


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From ONNX's number, or from what NumPy takes for a type."""
    if isinstance(element_type, int):
        if element_type not in NAMES:
            raise ValueError(f"rabbet's OrtValue has no ONNX element type {element_type}")
        element_type = NAMES[element_type]
        if not hasattr(np, element_type):
            import_module("ml_dtypes")
    dtype: np.dtype[Any] = np.dtype(element_type)
    return dtype
