"""Reads `tools`, `tool_choice` and `parallel_tool_calls`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rabbet._chat.tools import CallFormat
from rabbet._serve import limits
from rabbet._serve.fields import Field

_NAME = re.compile(r"[\w.:-]{1,128}", re.ASCII)


@dataclass
class Tool:
    name: str
    parameters: Field
    is_strict: bool


@dataclass
class Tools:
    format: CallFormat
    shown: list[dict[str, Any]]  # For the template, as they were given.
    allowed: list[Tool]
    is_required: bool
    parallel: bool

    @property
    def need_grammar(self) -> bool:
        is_subset = len(self.allowed) < len(self.shown)
        return self.is_required or is_subset or any(tool.is_strict for tool in self.allowed)


def read_tools(body: Field, call_format: Callable[[Field], CallFormat]) -> Tools | None:
    """None if no tool may be called. The model is then not told of any."""
    given = body.get("tools", [])
    tools: dict[str, Tool] = {}
    for item in given.items(0, limits.TOOLS):
        tool = _read_tool(item)
        if tools.setdefault(tool.name, tool) is not tool:
            raise item["function"]["name"].error("is that of an earlier tool")
    parallel = body.get("parallel_tool_calls", True).flag()
    choice = body.get("tool_choice", "auto")
    mode, allowed = _read_choice(choice, tools)
    if mode in ("required", "function") and not allowed:
        raise choice.error("asks for a call, but there are no tools")
    if mode == "none" or not allowed:
        return None
    parallel = parallel and mode != "function"
    return Tools(call_format(given), given.value, allowed, mode != "auto", parallel)


def _read_tool(tool: Field) -> Tool:
    tool["type"].one_of("function")
    function = tool["function"]
    tool.finish()
    name = function["name"]
    if not _NAME.fullmatch(name.text()):
        raise name.error("must be 1 to 128 letters, digits or signs among _ . : -")
    function.get("description", "").text()
    parameters = function.get("parameters", {})
    parameters.get("type", "object").one_of("object")
    is_strict = function.get("strict", False).flag()
    function.finish()
    return Tool(name.text(), parameters, is_strict)


def _read_choice(choice: Field, tools: dict[str, Tool]) -> tuple[str, list[Tool]]:
    if not isinstance(choice.value, dict):
        return choice.one_of("none", "auto", "required"), list(tools.values())
    if choice["type"].one_of("function", "allowed_tools") == "function":
        return "function", [_named(choice, tools)]
    subset = choice["allowed_tools"]
    mode = subset["mode"].one_of("auto", "required")
    named = [_named(each, tools) for each in subset["tools"].items(0, limits.TOOLS)]
    subset.finish()
    choice.finish()
    return mode, list({tool.name: tool for tool in named}.values())


def _named(reference: Field, tools: dict[str, Tool]) -> Tool:
    reference["type"].one_of("function")
    function = reference["function"]
    name = function["name"]
    function.finish()
    reference.finish()
    if name.text() not in tools:
        raise name.error("is not the name of one of the tools")
    return tools[name.text()]
