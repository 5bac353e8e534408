"""/v1/chat/completions: the request."""

import json
from functools import cached_property, partial
from typing import Any

from rabbet._chat.template import ChatTemplate
from rabbet._chat.tools import CallFormat
from rabbet._core import Error
from rabbet._language import LanguageModel
from rabbet._serve import limits
from rabbet._serve.answer import Answer
from rabbet._serve.chat_answer import ChatAnswer
from rabbet._serve.errors import ApiError
from rabbet._serve.fields import Field
from rabbet._serve.grammars import Grammars, read_schema
from rabbet._serve.messages import read_message
from rabbet._serve.order import check_characters, check_tokens, read_order, too_long
from rabbet._serve.tools import read_tools

# These are about billing, storing and caching at OpenAI.
_WITHOUT_EFFECT = (
    "metadata",
    "safety_identifier",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
)
# Each with the values that ask for nothing.
_UNSUPPORTED: dict[str, list[Any]] = {
    "audio": [],
    "function_call": ["none"],
    "functions": [[]],
    "modalities": [["text"]],
    "moderation": [],
    "prediction": [],
    "reasoning_effort": [],
    "store": [False],
    "verbosity": ["medium"],
    "web_search_options": [],
}
_OWN_VARIABLES = ("self", "messages", "tools", "add_generation_prompt")


class ChatReader:
    def __init__(self, lm: LanguageModel) -> None:
        self._lm = lm
        self._grammars = Grammars(lm)

    def read(self, body: Field, name: str) -> Answer:
        order = read_order(body, self._lm)
        order.max_tokens = _read_max_tokens(body)
        alternatives = body.get("top_logprobs", 0)
        count = alternatives.whole(0, limits.ALTERNATIVES)
        if body.get("logprobs", False).flag():
            order.settings["logprobs"] = count
        elif count:
            raise alternatives.error("needs logprobs to be true")

        schema = read_schema(body.get("response_format", {"type": "text"}))
        tools = read_tools(body, self._need_calls)
        if order.settings["stop"] and (schema or (tools and tools.is_required)):
            raise body["stop"].error(
                "could cut the JSON that response_format or tool_choice asks for"
            )
        if tools and tools.is_required:
            schema = None  # The answer has no content.
        if schema or (tools and tools.need_grammar):
            order.compile = partial(self._grammars.compile, schema, tools)

        messages, variables = body["messages"], _read_variables(body)
        body.ignore(*_WITHOUT_EFFECT)
        for key, values in _UNSUPPORTED.items():
            body.neutral(key, *values)
        body.finish()
        order.prompts = [self._encode(messages, tools.shown if tools else None, variables)]
        return ChatAnswer(order, self._lm, name, tools)

    def _encode(
        self, given: Field, tools: list[dict[str, Any]] | None, variables: dict[str, Any]
    ) -> list[int]:
        context = self._lm.context
        if isinstance(given.value, list) and len(given.value) > context:
            raise too_long(given, f"{len(given.value)} messages", context)
        items = given.items(1, context)
        messages = [read_message(item) for item in items]
        for item, message in zip(items, messages, strict=True):
            if "tool_calls" in message:  # Another template would leave them out.
                self._need_calls(item["tool_calls"])
        spelled = json.dumps([messages, tools, variables], ensure_ascii=False)
        check_characters(given, len(spelled), context)
        try:
            ids = self._template.encode(messages, tools, **variables)
        except Error as error:
            raise given.error(str(error)) from None
        check_tokens(given, len(ids), context)
        return ids

    @cached_property
    def _template(self) -> ChatTemplate:
        try:
            return ChatTemplate(self._lm)
        except Error:
            message = "has no chat template, so it answers only /v1/completions"
            raise ApiError(message, "model", code="model_not_supported") from None

    @cached_property
    def _call_format(self) -> CallFormat | None:
        return CallFormat.of(self._template)

    def _need_calls(self, where: Field) -> CallFormat:
        if self._call_format is None:
            message = "this model's chat template has no way to call tools that rabbet understands"
            raise where.error(message, "unsupported_parameter")
        return self._call_format


def _read_max_tokens(body: Field) -> int | None:
    old, new = body.get("max_tokens"), body.get("max_completion_tokens")
    counts = {each.whole(1) for each in (old, new) if each}
    if len(counts) > 1:
        raise old.error("differs from max_completion_tokens; give one of them")
    return counts.pop() if counts else None


def _read_variables(body: Field) -> dict[str, Any]:
    variables = body.get("chat_template_kwargs", {})
    for name in variables.object():
        if name in _OWN_VARIABLES or name.endswith("_token"):
            raise variables.get(name).error("is set by the server")
    return variables.object()
