"""The grammar of an answer that `response_format` or the tools bind."""

import json
from dataclasses import replace
from functools import cached_property
from typing import Any

from llguidance import LLTokenizer

from rabbet._chat.tools import CallFormat, marker_of
from rabbet._language import LanguageModel
from rabbet._serve.constraint import Constraint, fault_of, tokenizer_of, unenforceable
from rabbet._serve.errors import ApiError
from rabbet._serve.fields import Field
from rabbet._serve.schemas import enforceable
from rabbet._serve.tools import Tool, Tools

# Compact or indented, as the model likes, but with no run of white space in which it could stay.
_JSON_OPTIONS = {"whitespace_pattern": r" |\n( {0,32}|\t{1,16})"}
_ANY_TEXT = "/(?s:.*)/"


def read_schema(response_format: Field) -> Field | None:
    """The schema that the content must fit, if any."""
    schema = None
    kind = response_format["type"].one_of("text", "json_object", "json_schema")
    if kind == "json_object":
        schema = response_format.get("schema", {"type": "object"})  # llama.cpp's clients send one.
    if kind == "json_schema":
        described = response_format["json_schema"]
        schema = described["schema"]
        described.get("name", "").text()
        described.get("description", "").text()
        described.get("strict", True).flag()  # The schema holds either way.
        described.finish()
    response_format.finish()
    return schema


class Grammars:
    def __init__(self, lm: LanguageModel) -> None:
        self._lm = lm

    @cached_property
    def _tokenizer(self) -> LLTokenizer:
        return tokenizer_of(self._lm)

    def compile(self, schema: Field | None, tools: Tools | None) -> Constraint:
        """With both, the answer is either JSON or calls."""
        grammars = {}
        if schema is not None:
            content = enforceable(schema) | {"x-guidance": _JSON_OPTIONS}
            grammars["response_format"] = json.dumps({"grammars": [{"json_schema": content}]})
        if tools is not None:
            start, format = "start: @calls", tools.format
            if schema is None and not tools.is_required:
                start, format = _text_or_calls(format)
            calls = format.grammar(
                [self._bound(format, each) for each in tools.allowed], tools.parallel
            )
            parts = [{"lark_grammar": start}, {"name": "calls", "lark_grammar": calls}]
            grammars["tools"] = json.dumps({"grammars": parts})
        return Constraint.compile(grammars, self._tokenizer)

    def _bound(self, format: CallFormat, tool: Tool) -> dict[str, Any]:
        """Held to its schema. If that cannot be and it is not strict, any object will do."""
        try:
            function = {"name": tool.name, "parameters": enforceable(tool.parameters)}
            if fault := fault_of(format.grammar([function], False), self._tokenizer):
                raise unenforceable(fault, tool.parameters.path)
        except ApiError:
            if tool.is_strict:
                raise
            return {"name": tool.name, "parameters": {"type": "object"}}
        return function


def _text_or_calls(format: CallFormat) -> tuple[str, CallFormat]:
    """Rules that leave a text free up to where a call begins, and the format of what follows."""
    marker = marker_of(format.opening)
    if not marker:  # Then only a whole answer is a call.
        first = json.dumps((format.opening.lstrip() or "{")[0])
        return f"start: TEXT | @calls\nTEXT: {_ANY_TEXT} & ~(/\\s*/ {first} {_ANY_TEXT})", format
    quoted = json.dumps(marker)
    text = f"TEXT: {_ANY_TEXT} & ~({_ANY_TEXT} {quoted} {_ANY_TEXT})"
    if marker in format.controls:
        return f"start: TEXT @calls?\n{text}", format
    rest = replace(format, opening=format.opening.partition(marker)[2])
    return f"start: TEXT | head @calls\nhead[lazy]: {_ANY_TEXT} {quoted}\n{text}", rest
