"""Writes an ONNX model anew, with its external data gathered from wherever a session has it."""

from __future__ import annotations

import math
import mmap
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from numpy.typing import NDArray

from rabbet.compat.onnxruntime import _wire
from rabbet.compat.onnxruntime._errors import Fail, InvalidProtobuf, NoSuchFile
from rabbet.compat.onnxruntime._types import NUMBERS
from rabbet.compat.onnxruntime._wire import SIZED, VARINT, Bytes

_DIMS, _DATA_TYPE, _NAME, _RAW, _ENTRIES, _LOCATION = 1, 2, 8, 9, 13, 14
_EXTERNAL = b"\x01"
# Of an element, by ONNX's number for its type.
_BITS = {
    1: 32, 2: 8, 3: 8, 4: 16, 5: 16, 6: 32, 7: 64, 9: 8, 10: 16, 11: 64, 12: 32, 13: 64, 14: 64,
    15: 128, 16: 16, 17: 8, 18: 8, 19: 8, 20: 8, 21: 4, 22: 4, 23: 4, 24: 8, 25: 2, 26: 2,
}  # fmt: skip
_ALIGNMENT = 64


class _Tensor:
    def __init__(self, message: Bytes) -> None:
        self.fields = list(_wire.fields(message))
        last = {number: value for number, _, value in self.fields}
        self.name = str(last.get(_NAME, b""), "utf-8", "replace")
        self.type, _ = _wire.read_varint(last.get(_DATA_TYPE, b"\0"))
        self.is_external = last.get(_LOCATION) == _EXTERNAL
        self.raw = last.get(_RAW, b"")

    def _all(self, wanted: int) -> list[Bytes]:
        return [value for number, _, value in self.fields if number == wanted]

    def shape(self) -> list[int]:
        packed, extents, at = b"".join(self._all(_DIMS)), [], 0
        while at < len(packed):
            extent, at = _wire.read_varint(packed, at)
            extents.append(extent)
        return extents

    def span(self) -> tuple[str, int, int]:
        """The file, the start and the size of its external data."""
        pairs = (
            {number: bytes(value) for number, _, value in _wire.fields(entry)}
            for entry in self._all(_ENTRIES)
        )
        entries = {pair.get(1): pair.get(2, b"") for pair in pairs}
        size = (math.prod(self.shape()) * _BITS.get(self.type, 0) + 7) // 8
        start, length = (int(entries.get(key, 0)) for key in (b"offset", b"length"))
        return os.fsdecode(entries.get(b"location", b"")), start, length or size

    def holding(self, data: Bytes) -> bytes:
        return self._with([(_RAW, SIZED, data)])

    def pointing(self, **entries: object) -> bytes:
        pairs = (
            _wire.message_of([(1, SIZED, key.encode()), (2, SIZED, os.fsencode(str(value)))])
            for key, value in entries.items()
        )
        listed = [(_ENTRIES, SIZED, pair) for pair in pairs]
        return self._with([*listed, (_LOCATION, VARINT, _EXTERNAL)])

    def _with(self, place: list[_wire.Field]) -> bytes:
        kept = [each for each in self.fields if each[0] not in (_RAW, _ENTRIES, _LOCATION)]
        return _wire.message_of(kept + place)


@dataclass
class Origin:
    """Where external data is looked for, in this order."""

    arrays: Mapping[str, NDArray[Any]]
    """By the name of an initializer."""
    folders: list[Path]
    """A file must lie under one of these, after links are followed."""
    _mapped: dict[str, Bytes] = field(default_factory=dict)

    def data_of(self, tensor: _Tensor) -> Bytes:
        if (array := self.arrays.get(tensor.name)) is not None:
            if (NUMBERS.get(array.dtype.name), list(array.shape)) != (tensor.type, tensor.shape()):
                raise Fail(f"the external initializer '{tensor.name}' has another type or shape")
            return array.tobytes()
        location, start, size = tensor.span()
        if location not in self._mapped:
            self._mapped[location] = self._map(location)
        content = self._mapped[location]
        if not 0 <= start <= start + size <= len(content):
            raise Fail(f"the data of '{tensor.name}' lies outside '{location}'")
        return content[start : start + size]

    def _map(self, location: str) -> Bytes:
        paths = (folder / location for folder in self.folders)
        if not (path := next((path.resolve() for path in paths if path.is_file()), None)):
            raise NoSuchFile(f"the external data '{location}' was not found")
        if not any(path.is_relative_to(folder.resolve()) for folder in self.folders):
            raise Fail(f"the external data '{location}' is not a file under the model's folder")
        with path.open("rb") as file:
            size = path.stat().st_size
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b"")


def write(
    content: bytes, origin: Origin, path: Path, data_name: str = "", least_bytes: int = 1024
) -> None:
    """External tensors go into one file beside `path`, and with a `data_name` all initializers do.

    Those under `least_bytes` go into the model.
    """
    location, unused = data_name or f"{path.name}.data", set(origin.arrays)

    def moved(message: Bytes, is_initializer: bool, file: BinaryIO) -> Bytes:
        tensor = _Tensor(message)
        if not (tensor.is_external or (data_name and is_initializer and tensor.raw)):
            return message
        data = origin.data_of(tensor) if tensor.is_external else tensor.raw
        if tensor.is_external:
            unused.discard(tensor.name)
        if len(data) < least_bytes:
            return tensor.holding(data)
        file.write(bytes(-file.tell() % _ALIGNMENT))
        start = file.tell()
        file.write(data)
        return tensor.pointing(location=location, offset=start, length=len(data))

    # The old data may lie under the very name that the new takes.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with (gathered := Path(folder, "data")).open("wb") as file:
            try:
                model = _wire.with_tensors(content, partial(moved, file=file))
            except ValueError as error:
                raise InvalidProtobuf(f"the model is damaged: {error}") from None
        if unused:
            raise Fail(f"the model has no initializers {sorted(unused)} with external data")
        if gathered.stat().st_size:
            gathered.replace(path.parent / location)
    path.write_bytes(model)
