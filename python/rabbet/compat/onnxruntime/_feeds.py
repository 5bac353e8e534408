"""A run's inputs as ONNX Runtime reads them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rabbet import TensorInfo
from rabbet.compat.onnxruntime._values import OrtValue


def _as_text(value: Any) -> Any:
    """It calls `str` on each object, so a table's missing values become "None" and "nan"."""
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        objects = np.asarray(value, object)
        if set(map(type, objects.flat)) != {str}:
            return np.array([str(x) for x in objects.flat], object).reshape(objects.shape)
        return objects
    return value


def converted(feeds: Mapping[str, Any], string_inputs: list[TensorInfo]) -> dict[str, Any]:
    """None leaves an input out, even one that the model does not have."""
    given = {
        name: x._content if isinstance(x, OrtValue) else x
        for name, x in feeds.items()
        if x is not None
    }
    for info in string_inputs:
        value = given.get(info.name)
        if info.kind == "array" and value is not None:
            given[info.name] = _as_text(value)
        elif info.kind == "sequence" and isinstance(value, list):
            given[info.name] = [_as_text(element) for element in value]
    return given
