"""Inputs and outputs as a file declares them, and lists in those types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    import numpy as np


class Quantization(NamedTuple):
    """real = (stored - zero_point) * scale: numbers, or arrays that broadcast along an axis."""

    scale: Any
    zero_point: Any


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model."""

    name: str
    dtype: np.dtype[Any]
    """`object` for strings. Of a sequence or a map, the type of its values."""
    shape: tuple[int | str | None, ...] | None
    """An extent, a free axis's name or None for each axis; None if not even the rank is known."""
    quantization: Quantization | None
    """None unless the file gives the tensor a scale."""
    stored_shape: tuple[int, ...]
    """The shape that a TFLite file was saved with; empty for other formats."""
    kind: Literal["array", "sequence", "map", "maps"] = "array"
    """Beside an array: a list of arrays, a dict, or a list of dicts."""
    key_dtype: np.dtype[Any] | None = None
    """Of the keys of a map."""
    optional: bool = False
    """It may be None."""


def tensor_infos(described: list[Any]) -> list[TensorInfo]:
    return [
        TensorInfo(
            name,
            dtype,
            None if shape is None else tuple(shape),
            _quantization(len(shape or ()), *quantization),
            tuple(stored_shape),
            kind,
            keys if kind in ("map", "maps") else None,
            optional,
        )
        for name, dtype, shape, quantization, stored_shape, kind, keys, optional in described
    ]


def from_numbers(value: Any, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """A list or a number as an array of `dtype`, which may round a value but not lose it.

    Numbers of another kind, such as floats for an integer type, keep their own type.
    """
    import numpy as np

    given = np.asarray(value)
    integers = given.dtype.kind in "iu" and dtype != np.bool_
    if not (integers or given.size == 0 or np.can_cast(given.dtype, dtype, "same_kind")):
        return given
    with np.errstate(all="ignore"):
        array = given.astype(dtype)
        if "float" not in dtype.name:
            lost = array != given
        elif dtype.name == "float4_e2m1fn":  # It has no infinity or NaN to overflow to.
            lost = ~(abs(given.astype(float)) <= 6)
        else:
            lost = np.isfinite(array) != np.isfinite(given)
    if lost.any():
        raise ValueError(f"{given[lost][0]} is out of range for {dtype.name}")
    return array


def _quantization(
    rank: int, scales: list[float], zero_points: list[int], axis: int
) -> Quantization | None:
    import numpy as np

    if len(scales) < 2:
        return Quantization(scales[0], zero_points[0]) if scales else None
    along = [-1 if index == axis else 1 for index in range(rank)]
    return Quantization(np.array(scales, np.float32).reshape(along), np.reshape(zero_points, along))
