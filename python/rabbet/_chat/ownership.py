"""Strings that know which of their characters the template itself wrote.

Only those can be part of a control token. The values are never changed, so a template computes
what it would on plain strings, and an operation that loses track leaves mere text.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from markupsafe import Markup

# No valid text has a lone surrogate, so no message has one of these.
_STAND_INS = range(0xD800, 0xE000)
_STAND_IN = re.compile("([\ud800-\udfff])")


class Traced(str):
    """`_mask` has a 1 for each of the template's own characters, and a 0 for the others."""

    _mask = b""

    def __str__(self) -> str:
        return self

    def __add__(self, other: Any) -> Any:
        return joined([self, other]) if _is_text(other) else _plain(self) + other

    def __radd__(self, other: Any) -> Any:
        return joined([other, self]) if _is_text(other) else NotImplemented

    def __getitem__(self, index: Any) -> str:
        part = super().__getitem__(index)
        return _traced(part, mask_of(self)[index if isinstance(index, slice) else slice(0)])

    def __mul__(self, count: Any) -> str:
        return _traced(super().__mul__(count), mask_of(self) * count)


def own(text: str) -> str:
    return _traced(text, b"\1" * len(text))


def mask_of(text: str) -> bytes:
    return getattr(text, "_mask", b"") or bytes(len(text))


def joined(parts: Iterable[str]) -> str:
    texts = list(parts)
    return _traced("".join(texts), b"".join(map(mask_of, texts)))


def follow(controls: re.Pattern[str], operation: Callable[..., Any], *args: Any) -> Any:
    """`operation(*args)`, for any operation that makes a string, or several, from strings.

    It runs again with stand-ins for some of the text. If putting that back gives the same result,
    it shows where the text went. The stand-ins are first for all that is not the template's own,
    which suits formatting, and then for the template's `controls`, which suits cutting.
    """
    arguments = [list(each) if isinstance(each, Iterator) else each for each in args]
    result = operation(*_with_strings(arguments, _plain))
    if not _has_own(arguments) or not isinstance(result, str | list | tuple):
        return result
    for shadow in _Shadow(None), _Shadow(controls):
        try:
            hidden = _with_strings(arguments, shadow.hide, shadow.check_other)
            restored = _with_strings(operation(*hidden), shadow.restore)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            continue
        if restored == result and not isinstance(result, Markup):
            return restored
    return result


class _Shadow:
    def __init__(self, controls: re.Pattern[str] | None) -> None:
        self._controls = controls
        self._hidden: list[str] = []

    def hide(self, text: str) -> str:
        mask = mask_of(text)
        if self._controls is None:
            return self._stand_in(text) if 0 in mask else _plain(text)

        def hide_own(token: re.Match[str]) -> str:
            is_own = 0 not in mask[token.start() : token.end()]
            return self._stand_in(own(token[0])) if is_own else token[0]

        return self._controls.sub(hide_own, _plain(text))

    def check_other(self, value: Any) -> None:
        if self._controls is None and not isinstance(value, int | float | None):
            raise TypeError("it may hold a message's text")

    def restore(self, text: str) -> str:
        parts = _STAND_IN.split(text)
        parts[1::2] = [self._hidden[ord(each) - _STAND_INS.start] for each in parts[1::2]]
        if self._controls is None:
            parts[::2] = map(own, parts[::2])
        return joined(parts)

    def _stand_in(self, text: str) -> str:
        self._hidden.append(text)
        return chr(_STAND_INS[len(self._hidden) - 1])


def _traced(text: str, mask: bytes) -> str:
    if 1 not in mask:
        return text
    result = Traced(text)
    result._mask = mask
    return result


def _plain(text: str) -> str:
    return str.__str__(text) if isinstance(text, Traced) else text


def _is_text(value: Any) -> bool:
    """Markup is not: it escapes what is added to it."""
    return isinstance(value, str) and not isinstance(value, Markup)


def _has_own(value: Any) -> bool:
    found: list[str] = []
    _with_strings(value, found.append)
    return any(isinstance(text, Traced) for text in found)


def _with_strings(
    value: Any, change: Callable[[str], Any], see_other: Callable[[Any], Any] = id
) -> Any:
    if isinstance(value, str):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(_with_strings(item, change, see_other) for item in value)
    if type(value) is dict:
        return dict(_with_strings(list(value.items()), change, see_other))
    see_other(value)
    return value
