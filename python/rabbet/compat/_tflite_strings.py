"""Strings as LiteRT's interface has them: object arrays of `bytes`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import rabbet


def as_bytes(array: NDArray[Any]) -> NDArray[Any]:
    """Text becomes UTF-8. An array of numbers is given back as it is."""
    if array.dtype.kind not in "OSU":
        return array
    texts = [x.encode(errors="surrogateescape") if isinstance(x, str) else x for x in array.flat]
    if not all(isinstance(text, bytes) for text in texts):
        raise ValueError("Cannot set tensor: an array of objects must hold bytes or str")
    return np.array([bytes(text) for text in texts], object).reshape(array.shape)


class StringRun:
    """`HeldRun` for a model with strings, which cannot be read and written in place."""

    def __init__(self, model: rabbet.Model, arrays: list[NDArray[Any]], outputs: list[int]) -> None:
        self._model = model
        self._inputs = {port.name: array for port, array in zip(model.inputs, arrays, strict=True)}
        self._names = {index: port.name for index, port in zip(outputs, model.outputs, strict=True)}
        self._outputs: dict[int, NDArray[Any]] = {}

    def set(self, index: int, value: object) -> bool:
        """There is no short cut: the caller checks and copies."""
        return False

    def run(self) -> None:
        found = self._model.run(self._inputs)
        self._outputs = {index: as_bytes(found[name]) for index, name in self._names.items()}

    def output(self, index: int, copy: bool) -> NDArray[Any] | None:
        array = self._outputs.get(index)
        return array.copy() if copy and array is not None else array
