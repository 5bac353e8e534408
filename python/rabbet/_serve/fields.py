"""Reads a request's JSON. Each refusal names the field, and one that nobody reads is refused."""

from __future__ import annotations

import json
import math
import re
from typing import Any

from rabbet._serve import limits
from rabbet._serve.errors import ApiError

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTAINERS: dict[type, str] = {dict: "an object", list: "a list"}
_REPEATED = object()  # In the place of the values of a key that is given twice.


class Field:
    """A JSON value and its path, such as `messages[0].role`. It is false if absent or null."""

    def __init__(self, value: Any, path: str = "") -> None:
        self.value, self.path = value, path
        self._read: set[str] = set()

    @classmethod
    def parse(cls, text: bytearray | str, path: str = "") -> Field:
        """Its strings are Unicode, its numbers finite, its keys unique and its depth bounded."""
        try:
            text = text if isinstance(text, str) else text.decode("utf-8-sig")
            value = json.loads(text, object_pairs_hook=_mark_repeated)
        except ValueError as error:
            raise cls(None, path).error(f"is not valid JSON: {error}") from None
        except RecursionError:
            raise cls(None, path).error(f"is nested deeper than {limits.DEPTH} levels") from None
        field = cls(value, path)
        if fault := _first_fault(value, 0):
            for key in fault[0]:
                field = field.get(key) if isinstance(key, str) else field._item(key)
            raise field.error(fault[1])
        return field

    def __bool__(self) -> bool:
        return self.value is not None

    def error(self, message: str, code: str | None = None) -> ApiError:
        return ApiError(
            message if self.path else f"the body {message}", self.path or None, code=code
        )

    def get(self, name: str, default: Any = None) -> Field:
        """An object's member, or else the default."""
        self._read.add(name)
        value = self.object().get(name)
        return Field(default if value is None else value, self._path_of(name))

    def __getitem__(self, name: str) -> Field:
        """A member that must be there."""
        member = self.get(name)
        if not member:
            raise member.error("is required", "missing_required_parameter")
        return member

    def ignore(self, *names: str) -> None:
        """For members that cannot change the answer."""
        self._read.update(names)

    def neutral(self, name: str, *values: Any) -> None:
        """For a member that is not supported, but for the values that ask for nothing."""
        member = self.get(name)
        is_flag = isinstance(member.value, bool)
        if member and not any(member.value == v and isinstance(v, bool) == is_flag for v in values):
            rest = f", except as {_listed(values)}" if values else ""
            raise member.error(f"is not supported{rest}", "unsupported_parameter")

    def finish(self) -> None:
        """Refuses the members that were not read."""
        for name, value in self.object().items():
            if name not in self._read and value is not None:
                raise self.get(name).error("is not a known field", "unknown_parameter")

    def object(self) -> dict[str, Any]:
        if not isinstance(self.value, dict):
            raise self._expected("an object")
        return self.value

    def items(self, least: int, most: int) -> list[Field]:
        if not isinstance(self.value, list):
            raise self._expected("a list")
        if not least <= len(self.value) <= most:
            raise self.error(f"must have {least} to {most} items, but has {len(self.value)}")
        return [self._item(index) for index in range(len(self.value))]

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self._expected("a string")
        return self.value

    def one_of(self, *choices: str) -> str:
        if self.value not in choices:
            raise self._expected(_listed(choices))
        return self.text()

    def flag(self) -> bool:
        if not isinstance(self.value, bool):
            raise self._expected("true or false")
        return self.value

    def whole(self, least: int, most: int = 2**63 - 1) -> int:
        """As in JSON Schema, 2.0 is a whole number."""
        if not self._is_within(least, most) or self.value % 1:
            raise self._expected(f"a whole number from {least} to {most}")
        return int(self.value)

    def real(self, least: float, most: float) -> float:
        if not self._is_within(least, most):
            raise self._expected(f"a number from {least} to {most}")
        return float(self.value)

    def _item(self, index: int) -> Field:
        return Field(self.value[index], f"{self.path}[{index}]")

    def _is_within(self, least: float, most: float) -> bool:
        return type(self.value) in (int, float) and least <= self.value <= most

    def _expected(self, what: str) -> ApiError:
        found = _CONTAINERS.get(type(self.value)) or json.dumps(self.value)
        return self.error(f"must be {what}, not {_short(found)}")

    def _path_of(self, name: str) -> str:
        return f"{self.path}.{_short(name)}" if self.path else _short(name) or '""'


def _first_fault(value: Any, depth: int) -> tuple[list[str | int], str] | None:
    """The keys that lead to it, and what is wrong."""
    if depth > limits.DEPTH:
        return [], f"is nested deeper than {limits.DEPTH} levels"
    if value is _REPEATED:
        return [], "is given twice"
    if isinstance(value, float) and not math.isfinite(value):
        return [], "must be a finite number"
    text = "".join(value) if isinstance(value, dict) else value
    if isinstance(text, str) and _SURROGATE.search(text):
        return [], "holds half of a surrogate pair, which is no text"
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            # Token ids come by the million.
            if inner and type(inner) is not int and (fault := _first_fault(inner, depth + 1)):
                return [key, *fault[0]], fault[1]
    return None


def _mark_repeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        members[name] = _REPEATED if name in members else value
    return members


def _listed(values: tuple[Any, ...]) -> str:
    return " or ".join(map(json.dumps, values))


def _short(text: str) -> str:
    return text if len(text) <= 64 else text[:61] + "..."
