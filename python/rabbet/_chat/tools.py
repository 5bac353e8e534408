"""Tool calls in a model's text. Tools are in OpenAI's form: {"function": {"name": ...}}.

    format = CallFormat.of(template)  # None if the model cannot call tools
    format.grammar(tools, parallel)   # for llguidance: one or more valid calls, and nothing else
    reader = CallReader(format, tools)
    reader.push(piece)                # the content that is safe to show
    reader.finish()                   # the rest of the content, and the calls

What is not a well-formed call of one of the tools stays content.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rabbet._chat.call_format import ATOM, CallFormat, function_of

__all__ = ["CallFormat", "CallReader", "ToolCall", "marker_of"]

# Models mix these up, whichever their templates use.
_ARGUMENT_KEYS = ("arguments", "parameters")
_IGNORED_KEYS = ("id", "type")


class ToolCall(NamedTuple):
    name: str
    arguments_json: str


class CallReader:
    """Parts a text that comes in pieces into content and calls."""

    def __init__(self, format: CallFormat, tools: Iterable[Mapping[str, Any]]) -> None:
        self._format = format
        self._names = [function_of(tool)["name"] for tool in tools]
        self._held = ""
        self._marker = marker_of(format.opening)
        self._may_call = True
        # Without a marker, only a whole answer is a call. A control token may announce it.
        announced = "|".join(map(re.escape, format.controls)) or "(?!)"
        self._lead = re.compile(rf"\s*(?:(?:{announced})\s*)?")
        self._first = (format.opening.lstrip() or "{")[0]

    def push(self, piece: str) -> str:
        """Holds back all from where a call may begin, and the white space before it."""
        self._held += piece
        if self._marker:
            start = self._held.find(self._marker)
            if start < 0:
                start = _start_of_partial(self._held, self._marker)
            start = len(self._held[:start].rstrip())
        else:
            lead = self._lead.match(self._held)
            self._may_call &= bool(lead and self._first.startswith(self._held[lead.end() :][:1]))
            start = 0 if self._may_call else len(self._held)
        content, self._held = self._held[:start], self._held[start:]
        return content

    def finish(self) -> tuple[str, list[ToolCall]]:
        text, self._held = self._held, ""
        if self._marker:
            places = re.finditer(re.escape(self._marker), text)
            starts = [(place.start(), place.start()) for place in places]
        else:
            starts = [(0, lead.end())] if (lead := self._lead.match(text)) else []
        content, calls, done = "", [], 0
        for content_end, start in starts:
            if start >= done and (group := self._read_group(text, start)):
                content += text[done:content_end].rstrip()
                calls += group[0]
                done = group[1]
        return content + (text[done:].rstrip() if calls else text), calls

    def _read_group(self, text: str, start: int) -> tuple[list[ToolCall], int] | None:
        """opening call (separator call)* closing"""
        calls: list[ToolCall] = []
        at, end = _skip(self._format.opening, text, start), start
        while at is not None and (found := self._read_call(text, at)):
            calls.append(found[0])
            end = found[1]
            separator = self._format.separator
            at = None if separator is None else _skip(separator, text, end)
        closed = _skip(self._format.closing, text, end)
        return (calls, closed) if calls and closed is not None else None

    def _read_call(self, text: str, at: int) -> tuple[ToolCall, int] | None:
        try:
            read = self._read_object if self._format.keys else self._read_named
            name, arguments, end = read(text, at)
            if name not in self._names or not isinstance(arguments, dict):
                return None
            spelled = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
            spelled.encode()  # An escape may have given a lone surrogate.
        except (ValueError, RecursionError):
            return None
        return ToolCall(name, spelled), end

    def _read_object(self, text: str, at: int) -> tuple[Any, Any, int]:
        call, end = _read_json(text, at)
        name_key, arguments_key = self._format.keys
        others = [key for key in call if key not in (name_key, *_IGNORED_KEYS)]
        if len(others) != 1 or others[0] not in (arguments_key, *_ARGUMENT_KEYS):
            raise ValueError("these are not the keys of a call")
        return call.get(name_key), call[others[0]], end

    def _read_named(self, text: str, at: int) -> tuple[Any, Any, int]:
        format = self._format
        names = "|".join(map(re.escape, self._names))
        call_id = rf"(?:{_loosely(format.before_id)}\s*[\w-]+)?" if format.before_id else ""
        head = re.compile(rf"\s*({names}){call_id}{_loosely(format.middle)}(?=\s*{{)")
        if not (found := head.match(text, at)):
            raise ValueError("no tool is named here")
        return found[1], *_read_json(text, found.end())


def marker_of(opening: str) -> str:
    """What shows within a text that calls begin. A lone sign, such as "[", would not."""
    atoms = ATOM.findall(opening)
    return atoms[0] if atoms and len(atoms[0]) > 1 else ""


def _start_of_partial(text: str, marker: str) -> int:
    starts = range(max(len(text) - len(marker), 0), len(text) + 1)
    return next(start for start in starts if marker.startswith(text[start:]))


def _loosely(literal: str) -> str:
    """A pattern for it, with any white space."""
    return "".join(rf"\s*{re.escape(atom)}" for atom in ATOM.findall(literal))


def _skip(literal: str, text: str, at: int) -> int | None:
    found = re.compile(_loosely(literal)).match(text, at)
    return found.end() if found else None


def _read_json(text: str, at: int) -> tuple[dict[str, Any], int]:
    if (after := _skip("{", text, at)) is None:
        raise ValueError("no object begins here")
    return json.JSONDecoder().raw_decode(text, after - 1)
