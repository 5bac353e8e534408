"""Renders a chat template in Jinja2's sandbox, with all that transformers offers to one."""

import json
import operator
import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache, partial, wraps
from typing import Any, NoReturn

from jinja2 import Template, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from rabbet._chat.ownership import follow, joined, own

# Those that make a string from strings. The others hand theirs on as they are.
_TEXT_FILTERS = (
    "capitalize center format indent join lower replace title tojson trim truncate upper"
)
# Templates build control tokens from these, as in '<|' + role + '|>'. Any other role is text.
_ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")


class Refusal(Exception):
    """The template's own `raise_exception`."""


def render(
    source: str, controls: list[str], named_tokens: dict[str, str], variables: dict[str, Any]
) -> str:
    """The text, which knows the template's own characters. `controls` are the tokens' spellings."""
    for message in variables["messages"]:
        if message["role"] in _ROLES:
            message["role"] = own(message["role"])
    tokens = {name: own(text) for name, text in named_tokens.items()}
    return _compile(source, tuple(controls)).render(tokens | variables)


@lru_cache(maxsize=8)
def _compile(source: str, controls: tuple[str, ...]) -> Template:
    environment = _Environment(controls)
    tree = _MarkOwnText().visit(environment.parse(source))
    return environment.from_string(tree.set_environment(environment))


class _Environment(ImmutableSandboxedEnvironment):
    concat = staticmethod(joined)
    intercepted_binops = frozenset("%")

    def __init__(self, controls: tuple[str, ...]) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
        )
        longest_first = sorted(filter(None, controls), key=len, reverse=True)
        self._follow = partial(
            follow, re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        )
        self.binop_table["%"] = partial(self._follow, operator.mod)
        self.globals.update(raise_exception=_refuse, strftime_now=_strftime_now)
        self.filters["tojson"] = _to_json
        for name in _TEXT_FILTERS.split():
            self.filters[name] = self._following(self.filters[name])
        # Jinja would fold the others into constants, which are plain strings.
        self.filters["own text"] = pass_context(lambda _, text: own(text))
        self.filters["joined text"] = pass_context(lambda _, parts: joined(map(str, parts)))

    def getattr(self, obj: Any, attribute: str) -> Any:
        get = super().getattr
        value = get(obj, attribute)
        if not isinstance(obj, str) or attribute not in _STR_METHODS:
            return value
        method = self._following(lambda text, /, *a, **k: get(text, attribute)(*a, **k))
        return lambda *args, **keywords: method(obj, *args, **keywords)

    def _following(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # Some filters take Jinja's context first.
        skipped = int(hasattr(function, "jinja_pass_arg"))

        @wraps(function)
        def call(*args: Any, **keywords: Any) -> Any:
            def operation(*values: Any) -> Any:
                named = dict(zip(keywords, values[len(args) - skipped :], strict=True))
                return function(*args[:skipped], *values[: len(args) - skipped], **named)

            return self._follow(operation, *args[skipped:], *keywords.values())

        return call


_STR_METHODS = frozenset(name for name in dir(str) if not name.startswith("_"))


class _MarkOwnText(NodeTransformer):
    def visit_Const(self, node: nodes.Const) -> nodes.Expr:
        return _filtered(node, "own text") if isinstance(node.value, str) else node

    def visit_TemplateData(self, node: nodes.TemplateData) -> nodes.Expr:
        return _filtered(nodes.Const(node.data, lineno=node.lineno), "own text")

    def visit_Concat(self, node: nodes.Concat) -> nodes.Expr:
        parts = nodes.List([self.visit(part) for part in node.nodes], lineno=node.lineno)
        return _filtered(parts, "joined text")


def _filtered(node: nodes.Expr, name: str) -> nodes.Expr:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _GenerationTag(Extension):
    """It marks the assistant's text for training, and changes nothing."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _refuse(message: Any) -> NoReturn:
    raise Refusal(message)


def _strftime_now(format: str) -> str:
    return datetime.now().strftime(format)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own escapes HTML, and sorts."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
