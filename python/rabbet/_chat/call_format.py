"""How a model writes tool calls, as its template shows when it renders some."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from rabbet._chat.template import ChatTemplate
from rabbet._core import Error

# The parts of a format between which white space is free: tags, words and signs.
ATOM = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]|```|\w+|\S")

_NAMES = ("probe_first", "probe_second")
_ID = "probe1234"  # Mistral's templates ask for nine letters or digits.
_ARGUMENTS = {"probe_text": 'a "b"', "probe_list": [1, True]}
_ANSWER = "Probe answer."
_QUESTION = {"role": "user", "content": "Probe question."}
_PROPERTIES = {
    "probe_text": {"type": "string", "description": "A text."},
    "probe_list": {"type": "array", "items": {"type": "integer"}, "description": "A list."},
}
_SCHEMA = {"type": "object", "properties": _PROPERTIES, "required": list(_PROPERTIES)}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": "A.", "parameters": _SCHEMA}}
    for name in _NAMES
]
# As templates write JSON. With free white space, a weak model may never get past it.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


@dataclass(frozen=True)
class CallFormat:
    """An answer with calls is: opening call (separator call)* closing.

    A call is a JSON object with the two `keys`, or without those: name middle arguments.
    """

    controls: Mapping[str, int]
    opening: str
    closing: str
    separator: str | None = None  # None if an answer has one call at most.
    keys: tuple[str, ...] = ()  # Of the name and of the arguments.
    middle: str = ""
    before_id: str = ""  # This and the call's id may follow the name.

    @staticmethod
    def of(template: ChatTemplate) -> CallFormat | None:
        """None if the template ignores tools, or if its way of writing calls is not understood."""
        one = _rendered_calls(template, 1)
        if one is None or not (place := _find_call(one, _NAMES[0])):
            return None
        start, end, form = place
        found = CallFormat(template.model.control_tokens, one[:start], one[end:], **form)
        around = found.opening + found.middle + found.closing
        if any(probe in around for probe in (_ID, *_NAMES, *_ARGUMENTS)):
            return None
        if not found.keys and not ATOM.search(found.opening):
            return None  # Nothing would tell a call from an answer that begins with a name.
        two = _rendered_calls(template, 2) or ""
        second = _find_call(two, _NAMES[1])
        if second and two[:end] == one[:end] and two[second[1] :] == found.closing:
            separator = two[end : second[0]]
            if _ID not in separator and not _first_stop(template, separator):
                return replace(found, separator=separator)
        return found

    def grammar(self, tools: Iterable[Mapping[str, Any]], parallel: bool) -> str:
        """In llguidance's Lark: a call of one of the tools or, with `parallel`, several."""
        more = ""
        if parallel and self.separator is not None:
            more = f"({self._literal(self.separator)} call)*"
        calls, rules = [], []
        for index, function in enumerate(map(function_of, tools)):
            before, after = function["name"] + self.middle, ""
            if self.keys:
                before = json.dumps({self.keys[0]: function["name"], self.keys[1]: 0})
                before, after = before.removesuffix("0}"), "}"
            calls.append(f"{self._literal(before)} arguments_{index} {self._literal(after)}")
            schema = function.get("parameters") or {"additionalProperties": False}
            schema = {**schema, "type": "object", "x-guidance": _SPACING}
            rules.append(f"arguments_{index}: %json {json.dumps(schema)}")
        start = f"start: {self._literal(self.opening)} call {more} {self._literal(self.closing)}"
        return "\n".join([start, f"call: {' | '.join(calls)}", *rules])

    def _literal(self, text: str) -> str:
        present = sorted((each for each in self.controls if each in text), key=len, reverse=True)
        parts = re.split(f"({'|'.join(map(re.escape, present)) or '(?!)'})", text)
        return " ".join(
            f"<[{self.controls[part]}]>" if index % 2 else json.dumps(part, ensure_ascii=False)
            for index, part in enumerate(parts)
            if part
        )


def function_of(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    function: Mapping[str, Any] = tool.get("function", tool)
    return function


def _rendered_calls(template: ChatTemplate, count: int) -> str | None:
    """What the model would write for so many calls, without the token that ends its turn."""

    def render(**answer: Any) -> str:
        messages = [_QUESTION, {"role": "assistant", **answer}]
        return template.render(messages, _TOOLS, add_generation_prompt=False)

    calls = [
        {"id": _ID, "type": "function", "function": {"name": name, "arguments": _ARGUMENTS}}
        for name in _NAMES[:count]
    ]
    # Some templates write calls only if there is no content, and others always read that.
    for content in {"content": ""}, {}:
        with suppress(Error):
            prompt = template.render([_QUESTION], _TOOLS)
            if _NAMES[0] not in prompt:
                return None
            before, _, after = render(content=_ANSWER).partition(_ANSWER)
            text = render(tool_calls=calls, **content)
            for start in before.rstrip(), prompt.rstrip():
                if text.startswith(start) and _NAMES[0] in (rest := text[len(start) :]):
                    last = rest.rfind("}")
                    end = _first_stop(template, rest[last:])
                    rest = rest[:last] + rest[last:].partition(end)[0] if end else rest
                    return rest.rstrip().removesuffix(after.strip()).strip()
    return None


def _first_stop(template: ChatTemplate, text: str) -> str:
    """The spelling of the first token in the text that ends a turn, if there is one."""
    model = template.model
    stops = [model.token_bytes(id).decode(errors="replace") for id in model.stop_tokens]
    return min((stop for stop in stops if stop and stop in text), key=text.find, default="")


def _find_call(text: str, name: str) -> tuple[int, int, dict[str, Any]] | None:
    """Where the probe's call of this name starts and ends, and the fields for its form."""
    at = text.find(name)
    if at < 0:
        return None
    for brace in re.finditer("{", text):
        try:
            value, end = json.JSONDecoder().raw_decode(text, brace.start())
        except (ValueError, RecursionError):
            continue
        if end < at:
            continue
        keys = [key for wanted in (name, _ARGUMENTS) for key in value if value[key] == wanted]
        if len(keys) == 2 and value.keys() <= {*keys, "id", "type"}:
            return brace.start(), end, {"keys": tuple(keys)}
        if value == _ARGUMENTS:
            before_id, _, middle = text[at + len(name) : brace.start()].rpartition(_ID)
            return at, end, {"middle": middle, "before_id": before_id}
    return None
