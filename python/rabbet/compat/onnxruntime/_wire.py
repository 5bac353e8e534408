"""Protocol buffers, far enough to change the tensors of an ONNX file."""

from collections.abc import Callable, Iterator

Bytes = bytes | memoryview
Field = tuple[int, int, Bytes]
"""A number, a wire type, and the value's bytes without their length."""

VARINT, SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}

# For each message that may hold tensors, the kind of message in each field that leads to them.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "initializer", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_MOST_DEPTH = 200  # Well within Python's stack.


def read_varint(data: Bytes, at: int = 0) -> tuple[int, int]:
    """The value, and where it ends."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise ValueError("a number is cut off")


def varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])


def fields(message: Bytes) -> Iterator[Field]:
    view, at = memoryview(message), 0
    while at < len(view):
        key, at = read_varint(view, at)
        number, wire_type = divmod(key, 8)
        if wire_type == SIZED:
            size, at = read_varint(view, at)
        elif wire_type == VARINT:
            size = read_varint(view, at)[1] - at
        elif wire_type in _FIXED_SIZES:
            size = _FIXED_SIZES[wire_type]
        else:
            raise ValueError(f"a field has the wire type {wire_type}")
        if at + size > len(view):
            raise ValueError("a field is cut off")
        yield number, wire_type, view[at : at + size]
        at += size


def message_of(content: list[Field]) -> bytes:
    pieces: list[Bytes] = []
    for number, wire_type, value in content:
        size = varint(len(value)) if wire_type == SIZED else b""
        pieces += varint(8 * number + wire_type), size, value
    return b"".join(pieces)


def with_tensors(
    message: Bytes, change: Callable[[Bytes, bool], Bytes], kind: str = "model", depth: int = 0
) -> Bytes:
    """The message with `change(tensor, is_initializer)` in place of each tensor."""
    if kind not in _CHILDREN:
        return change(message, kind == "initializer")
    if depth > _MOST_DEPTH:
        raise ValueError("its graphs nest too deeply")
    content = []
    for number, wire_type, value in fields(message):
        if wire_type == SIZED and (child := _CHILDREN[kind].get(number)):
            value = with_tensors(value, change, child, depth + 1)
        content.append((number, wire_type, value))
    return message_of(content)
