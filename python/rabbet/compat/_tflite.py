"""The tensor and node numbers of a TFLite file, which LiteRT's interface is built on.

The runtime knows tensors by name alone. It has verified the file before this module reads it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from mmap import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rabbet.compat._tflite_operators import OPERATORS

Content = bytes | mmap
Read = Callable[[int, int], bytes | memoryview]  # Gives the weights at a start, of a size.

# NumPy's letter for each type code. Resources are objects, and 4-bit integers count as int8.
_TYPES = "feiBlS?hFbdDLOOIHb"
_ML_DTYPES = {18: "bfloat16", 21: "float8_e4m3fn", 22: "float8_e5m2"}


def _scalar_type(code: int) -> Any:
    if code in _ML_DTYPES:
        return getattr(import_module("ml_dtypes"), _ML_DTYPES[code])
    return np.dtype(_TYPES[code] if code < len(_TYPES) else "O").type


class _Table:
    """A FlatBuffers table, whose offset is stored at `at`. Fields go by slot number."""

    def __init__(self, content: Content, at: int) -> None:
        self._content = content
        self._start = self._follow(at)
        self._slots = self._start - self._read("i", self._start)

    def _read(self, code: str, at: int) -> int:
        return int(struct.unpack_from("<" + code, self._content, at)[0])

    def _follow(self, at: int) -> int:
        return at + self._read("I", at)

    def _field(self, slot: int) -> int:
        entry = 4 + 2 * slot
        offset = self._read("H", self._slots + entry) if entry < self._read("H", self._slots) else 0
        return offset and self._start + offset

    def vector(self, slot: int) -> tuple[int, int]:
        if not (at := self._field(slot)):
            return 0, 0
        return self._follow(at) + 4, self._read("I", self._follow(at))

    def number(self, slot: int, code: str) -> int:
        return self._read(code, at) if (at := self._field(slot)) else 0

    def array(self, slot: int, dtype: str) -> NDArray[Any]:
        """In place."""
        start, size = self.vector(slot)
        return np.frombuffer(self._content, dtype, size, start)

    def text(self, slot: int) -> str:
        return self.array(slot, "u1").tobytes().decode(errors="backslashreplace")

    def table(self, slot: int) -> _Table | None:
        return _Table(self._content, at) if (at := self._field(slot)) else None

    def tables(self, slot: int) -> list[_Table]:
        start, size = self.vector(slot)
        return [_Table(self._content, start + 4 * i) for i in range(size)]


class Layout:
    """One subgraph."""

    def __init__(self, content: Content, read: Read, graph: _Table) -> None:
        self._read = read
        self._content, self._graph, self._tensors = content, graph, graph.tables(0)
        self.inputs: list[int] = graph.array(1, "i4").tolist()
        self.outputs: list[int] = graph.array(2, "i4").tolist()

    def __len__(self) -> int:
        return len(self._tensors)

    def results(self) -> list[int]:
        """The tensors that nodes write."""
        return [int(i) for node in self._graph.tables(3) for i in node.array(2, "i4")]

    @cached_property
    def operators(self) -> list[str]:
        """Those of the whole file."""
        return [_operator_name(code) for code in _Table(self._content, 0).tables(1)]

    def nodes(self) -> list[dict[str, Any]]:
        def types(indices: NDArray[Any]) -> list[Any]:
            return [self.details(index)["dtype"] for index in indices if index >= 0]

        return [
            {
                "index": index,
                "op_name": self.operators[node.number(0, "I")],
                "inputs": node.array(1, "i4").copy(),
                "outputs": node.array(2, "i4").copy(),
                "operand_types": types(node.array(1, "i4")),
                "result_types": types(node.array(2, "i4")),
            }
            for index, node in enumerate(self._graph.tables(3))
        ]

    @cached_property
    def variable_count(self) -> int:
        return sum(tensor.number(5, "B") != 0 for tensor in self._tensors)

    @cached_property
    def has_strings(self) -> bool:
        return any(_TYPES.index("S") == tensor.number(1, "B") for tensor in self._tensors)

    def details(self, index: int, resized: tuple[int, ...] | None = None) -> dict[str, Any]:
        if not 0 <= index < len(self):
            raise ValueError(f"Invalid tensor index {index}: there are {len(self)} tensors")
        tensor = self._tensors[index]
        shape = tensor.array(0, "i4") if resized is None else np.array(resized, "i4")
        signature = tensor.array(7, "i4")
        code, quantization = tensor.number(1, "B"), tensor.table(4)
        scales, zeros, axis = np.empty(0, "f4"), np.empty(0, "i4"), 0
        if quantization and quantization.array(2, "f4").size:
            scales, zeros = quantization.array(2, "f4").copy(), quantization.array(3, "i8")
            axis = quantization.number(6, "i")
        one = scales.size == zeros.size == 1
        return {
            "name": tensor.array(3, "u1").tobytes().decode(errors="replace"),
            "index": index,
            "shape": shape.copy(),
            "shape_signature": (signature if signature.size else shape).copy(),
            "dtype": _scalar_type(code),
            "quantization": (float(scales[0]), int(zeros[0])) if one else (0.0, 0),
            "quantization_parameters": {
                "scales": scales,
                "zero_points": zeros.astype("i4"),
                "quantized_dimension": axis,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def weights(self, index: int) -> NDArray[Any] | None:
        """A constant's elements, if they are stored plainly."""
        details, number = self.details(index), self._tensors[index].number(2, "I")
        if not number or self._tensors[index].table(6):
            return None
        start, size = _span(_Table(self._content, 0).tables(4)[number])
        if details["dtype"] is np.bytes_ and size:
            return _strings(self._read(start, size), details["shape"])
        needed = int(details["shape"].prod()) * np.dtype(details["dtype"]).itemsize
        if size < needed or details["dtype"] is np.bytes_:
            return None
        return np.frombuffer(self._read(start, needed), details["dtype"]).reshape(details["shape"])


def _operator_name(code: _Table) -> str:
    """Old files give the number in one byte, and new ones in four as well."""
    number = max(code.number(0, "b"), code.number(3, "i"))
    name = OPERATORS[number] if 0 <= number < len(OPERATORS) else str(number)
    return code.text(1) if name == "CUSTOM" else name


def _span(buffer: _Table) -> tuple[int, int]:
    """Large files keep their data after the tables, at an offset above 1."""
    offset = buffer.number(1, "Q")
    return (offset, buffer.number(2, "Q")) if offset > 1 else buffer.vector(0)


def _strings(data: bytes | memoryview, shape: NDArray[Any]) -> NDArray[Any]:
    """A constant: its count, an offset for each string and one for the end, and the characters."""
    offsets = np.frombuffer(data, "<i4", shape.prod() + 1, 4).tolist()
    texts = [bytes(data[offsets[i] : offsets[i + 1]]) for i in range(shape.prod())]
    return np.array(texts, object).reshape(shape)


def buffer_spans(content: Content) -> list[tuple[int, int]]:
    """The start and the size of each buffer's data."""
    return [_span(buffer) for buffer in _Table(content, 0).tables(4)]


def layouts(content: Content, read: Read) -> list[Layout]:
    return [Layout(content, read, graph) for graph in _Table(content, 0).tables(2)]


def signature_subgraphs(content: Content) -> dict[str, int]:
    """Those that name no subgraph are left out."""
    model = _Table(content, 0)
    found = {entry.text(2): entry.number(4, "I") for entry in model.tables(7)}
    return {key: index for key, index in found.items() if index < model.vector(2)[1]}


def signature_tensors(content: Content) -> dict[str, list[dict[str, int]]]:
    """The inputs and the outputs of each signature, by name."""
    return {
        entry.text(2): [
            {x.text(0): x.number(1, "I") for x in entry.tables(side)} for side in (0, 1)
        ]
        for entry in _Table(content, 0).tables(7)
    }
