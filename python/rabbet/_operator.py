"""Operators written in Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class TensorType(NamedTuple):
    """What a shape rule knows of a tensor that is not constant."""

    dtype: Any
    shape: Sequence[int]


@dataclass(frozen=True)
class Operator:
    """An operator of your own, for `load(..., operators={"domain.Type": operator})`.

    Both functions are called as `f(*inputs, **attributes)`, and give one result or a list of them.
    Absent inputs are None; attributes are arrays, and string attributes arrays of uint8.

        Operator(shapes=lambda x, gain: x, kernel=lambda x, gain: x * gain)
    """

    shapes: Callable[..., Any]
    """Takes arrays for constant inputs and a TensorType for the rest; gives the outputs' types."""
    kernel: Callable[..., Any]
    """Takes arrays, and gives arrays of those types and shapes."""

    def _infer(self, inputs: list[Any], attributes: dict[str, Any]) -> list[tuple[Any, list[int]]]:
        import numpy as np

        known = [TensorType(x[0], tuple(x[1])) if isinstance(x, tuple) else x for x in inputs]
        results = _listed(self.shapes(*known, **attributes))
        return [(np.dtype(x.dtype), [int(extent) for extent in x.shape]) for x in results]

    def _fill(self, inputs: list[Any], outputs: list[Any], attributes: dict[str, Any]) -> None:
        results = _listed(self.kernel(*inputs, **attributes))
        found, expected = ([f"{x.dtype}{list(x.shape)}" for x in xs] for xs in (results, outputs))
        if found != expected:
            raise ValueError(f"the kernel gave {found}, but the shape rule said {expected}")
        for output, result in zip(outputs, results, strict=True):
            output[...] = result


def _listed(results: Any) -> list[Any]:
    return [results] if hasattr(results, "shape") else list(results)
