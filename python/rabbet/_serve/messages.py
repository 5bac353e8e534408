"""From OpenAI's messages to those that a chat template takes."""

from typing import Any

from rabbet._serve import limits
from rabbet._serve.fields import Field


def read_message(given: Field) -> dict[str, Any]:
    role = given["role"].one_of("system", "developer", "user", "assistant", "tool")
    content = given.get("content", "") if role == "assistant" else given["content"]
    message: dict[str, Any] = {
        "role": "system" if role == "developer" else role,
        "content": _read_content(content),
    }
    if name := given.get("name"):
        message["name"] = name.text()
    if role == "tool":
        message["tool_call_id"] = given["tool_call_id"].text()
    if role == "assistant":
        if calls := given.get("tool_calls", []).items(0, limits.TOOLS):
            message["tool_calls"] = [_read_call(call) for call in calls]
        if reasoning := given.get("reasoning_content"):
            message["reasoning_content"] = reasoning.text()
        # Programs send back the message that their client library made of an answer.
        given.ignore("parsed", "annotations")
        given.neutral("refusal", "")
    given.finish()
    return message


def _read_content(content: Field) -> str:
    if not isinstance(content.value, list):
        return content.text()
    texts = []
    for part in content.items(0, limits.PARTS):
        part["type"].one_of("text")
        texts.append(part["text"].text())
        part.ignore("cache_control", "prompt_cache_breakpoint")
        part.finish()
    return "".join(texts)


def _read_call(call: Field) -> dict[str, Any]:
    call.get("type", "function").one_of("function")
    call_id, function = call["id"].text(), call["function"]
    call.ignore("index")
    call.finish()
    name, spelled = function["name"].text(), function["arguments"]
    function.ignore("parsed_arguments")
    function.finish()
    arguments = Field.parse(spelled.text() or "{}", spelled.path).object()
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
