"""From messages to tokens, through a model's own chat template."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Mapping
from itertools import accumulate, chain, pairwise
from typing import TYPE_CHECKING, Any

from rabbet._chat import error_of, needs_extra
from rabbet._chat.renderer import renderer

if TYPE_CHECKING:
    from rabbet._language import LanguageModel

Items = Iterable[Mapping[str, Any]]
_KEY = "chat_template"
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class ChatTemplate:
    """Messages, tools and variables are those of transformers' `apply_chat_template`.

    It is cheap to make, and safe from many threads.
    """

    def __init__(self, model: LanguageModel) -> None:
        settings = model._chat_settings()
        self.model = model
        self._sources = {key: text for key, text in settings.items() if key.startswith(_KEY)}
        self._tokens = {key: text for key, text in settings.items() if key not in self._sources}
        self._source(has_tools=True)
        with needs_extra():
            import jinja2  # noqa: F401

    def encode(self, messages: Items, tools: Items | None = None, **variables: Any) -> list[int]:
        """The prompt for the answer. Only the template's own text gives control tokens."""
        text, own = self._render(messages, tools, variables)
        cuts = [0, *chain.from_iterable(own), len(text)]
        parts = [text[start:end].encode(errors="surrogatepass") for start, end in pairwise(cuts)]
        offsets = [0, *accumulate(map(len, parts))]
        plain = [(start, end) for start, end in list(pairwise(offsets))[::2] if start < end]
        return self.model._encode_around(b"".join(parts), plain)

    def render(self, messages: Items, tools: Items | None = None, **variables: Any) -> str:
        """The prompt's text, in which control tokens and their spellings look alike."""
        return self._render(messages, tools, variables)[0]

    def _source(self, has_tools: bool) -> str:
        for key in [f"{_KEY}.tool_use"] * has_tools + [_KEY]:
            if self._sources.get(key):
                return self._sources[key]
        which = "default chat template" if any(self._sources.values()) else "chat template"
        advice = "take a model that was tuned to chat, or continue a text with generate"
        raise error_of("unsupported", f"'{self.model._name}' has no {which}: {advice}")

    def _render(
        self, messages: Items, tools: Items | None, variables: dict[str, Any]
    ) -> tuple[str, list[list[int]]]:
        given = {
            "messages": [_message(*each) for each in enumerate(_dicts("messages", messages))],
            "tools": None if tools is None else _dicts("tools", tools),
        }
        if not given["messages"]:
            raise error_of("argument", "messages is empty")
        request = {
            "source": self._source(tools is not None),
            "controls": list(self.model.control_tokens),
            "named_tokens": self._tokens,
            "variables": {"documents": None, "add_generation_prompt": True} | variables | given,
        }
        try:
            encoded = json.dumps(request, ensure_ascii=False, default=_as_dict).encode()
        except UnicodeEncodeError:
            raise error_of("argument", "the messages or tools hold a lone surrogate") from None
        except (TypeError, ValueError, RecursionError) as error:
            raise error_of("argument", f"the messages or tools are not JSON: {error}") from None
        reply = renderer.ask(encoded)
        if "kind" in reply:
            raise error_of(reply["kind"], f"the chat template {reply['message']}")
        return reply["text"], reply["own"]


def _as_dict(value: Any) -> dict[str, Any]:
    """Also from a dataclass, or from what the openai package gives."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if not isinstance(value, Mapping) and not hasattr(value, "model_dump"):
        raise TypeError(f"found a value of type {type(value).__name__}")
    return dict(value if isinstance(value, Mapping) else value.model_dump())


def _dicts(name: str, items: Any) -> list[dict[str, Any]]:
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise error_of("argument", f"{name} must be a list of dicts, not {type(items).__name__}")
    try:
        return [_as_dict(item) for item in items]
    except TypeError as error:
        raise error_of("argument", f"{name} must be a list of dicts: {error}") from None


def _message(index: int, given: dict[str, Any]) -> dict[str, Any]:
    """As transformers shows it to a template: without None, and with reasoning under both names."""
    if not isinstance(given.get("role"), str):
        raise error_of("argument", f"messages[{index}] needs a 'role' that is a str")
    message = {key: value for key, value in given.items() if value is not None}
    for key in _REASONING_KEYS:
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message
