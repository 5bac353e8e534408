"""The part that optimum calls."""

from importlib import import_module
from typing import Any

from rabbet.compat.onnxruntime._types import NAMES, tensor_text

_NAMES_BY_TEXT = {tensor_text(name): name for name in NAMES.values()}


def _type_in(module: str, ort_type: str) -> Any:
    library, name = import_module(module), _NAMES_BY_TEXT.get(ort_type, "")
    if name not in vars(library):
        raise ValueError(f"{module} has no type for {ort_type}")
    return vars(library)[name]


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return bool if ort_type == "tensor(bool)" else _type_in("numpy", ort_type)

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return _type_in("torch", ort_type)
