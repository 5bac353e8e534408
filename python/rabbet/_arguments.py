"""Checks of Python's own types, for the calls of language models."""

import numbers
import operator
from collections.abc import Iterable
from typing import Any

from rabbet._core import Error

_INT32 = range(-(2**31), 2**31)
_INT64 = range(-(2**63), 2**63)
UINT64 = range(2**64)


def whole(name: str, value: Any, allowed: range = _INT64) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise Error(f"{name} must be a whole number, not {value!r}")
    if int(value) not in allowed:
        raise Error(f"{name} is out of range: {value}")
    return int(value)


def real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise Error(f"{name} must be a number, not {value!r}")
    return float(value)


def utf8(name: str, text: Any) -> bytes:
    if not isinstance(text, str):
        raise Error(f"{name} must be a str, not {type(text).__name__}")
    return text.encode(errors="surrogatepass")


def token_ids(name: str, ids: Any) -> list[int]:
    items = ids.tolist() if hasattr(ids, "tolist") else ids
    if isinstance(items, str | bytes | bytearray) or not isinstance(items, Iterable):
        raise Error(f"{name} must be a list of token ids, not {type(items).__name__}")
    listed = list(items)
    # One by one, a prompt's ids would take a twentieth of its time on a GPU.
    if set(map(type, listed)) == {int} and min(listed) in _INT32 and max(listed) in _INT32:
        return listed
    return [token_id(name, item) for item in listed]


def token_id(name: str, item: Any) -> int:
    if isinstance(item, bool) or not hasattr(item, "__index__"):
        raise Error(f"{name} must be a flat list of integers, but holds a {type(item).__name__}")
    try:
        token = operator.index(item)
    except TypeError:
        raise Error(f"{name} must be a flat list of integers, but holds {item!r}") from None
    if token not in _INT32:
        raise Error(f"token {token} is outside the vocabulary")
    return token
