"""/v1/chat/completions: the form of its answer."""

import secrets
from string import ascii_letters, digits
from typing import Any

from rabbet._chat.tools import CallReader, ToolCall
from rabbet._language import LanguageModel
from rabbet._serve.answer import Answer, finite
from rabbet._serve.driver import News
from rabbet._serve.order import Order
from rabbet._serve.tools import Tools


class ChatAnswer(Answer):
    ID_PREFIX = "chatcmpl"
    OBJECT = "chat.completion"
    CHUNK_OBJECT = "chat.completion.chunk"

    def __init__(self, order: Order, lm: LanguageModel, name: str, tools: Tools | None) -> None:
        super().__init__(order, name)
        self._lm = lm
        self._begun: set[int] = set()
        self._most_calls = None if tools and tools.parallel else 1
        self._readers = [CallReader(tools.format, tools.shown) for _ in range(order.n) if tools]

    def _choice(self, news: News) -> dict[str, Any]:
        text, calls, finish_reason = self._read(news)
        message: dict[str, Any] = {"role": "assistant", "content": text, "refusal": None}
        if calls:
            message |= {"content": text or None, "tool_calls": [_call(each) for each in calls]}
        return {
            "index": news.index,
            "message": message,
            "logprobs": self._logprobs(news),
            "finish_reason": finish_reason,
        }

    def _chunks(self, news: News) -> list[dict[str, Any]]:
        def chunk(delta: dict[str, Any], **rest: Any) -> dict[str, Any]:
            return {
                "index": news.index,
                "delta": delta,
                "logprobs": None,
                "finish_reason": None,
            } | rest

        text, calls, finish_reason = self._read(news)
        chunks = []
        if news.index not in self._begun:
            self._begun.add(news.index)
            chunks.append(chunk({"role": "assistant", "content": ""}))
        if text or news.logprobs:
            chunks.append(chunk({"content": text}, logprobs=self._logprobs(news)))
        for index, call in enumerate(calls):
            chunks.append(chunk({"tool_calls": [{"index": index, **_call(call)}]}))
        if finish_reason:
            chunks.append(chunk({}, finish_reason=finish_reason))
        return chunks

    def _read(self, news: News) -> tuple[str, list[ToolCall], str | None]:
        """The content, the calls and the finish reason."""
        if not self._readers:
            return news.text, [], news.finish_reason
        reader = self._readers[news.index]
        text = reader.push(news.text)
        if not news.finish_reason:
            return text, [], None
        rest, calls = reader.finish()
        reason = "tool_calls" if calls and news.finish_reason == "stop" else news.finish_reason
        return text + rest, calls[: self._most_calls], reason

    def _logprobs(self, news: News) -> dict[str, Any] | None:
        if not self.order.has_logprobs:
            return None
        content = [
            self._token(token, logprob) | {"top_logprobs": [self._token(*each) for each in others]}
            for token, logprob, others in news.logprobs
        ]
        return {"content": content, "refusal": None}

    def _token(self, token: int, logprob: float) -> dict[str, Any]:
        data = self._lm.token_bytes(token)
        return {
            "token": data.decode(errors="replace"),
            "logprob": finite(logprob),
            "bytes": [*data],
        }


def _call(call: ToolCall) -> dict[str, Any]:
    # Mistral's templates take no other ids back than those of nine letters or digits.
    call_id = "".join(secrets.choice(ascii_letters + digits) for _ in range(9))
    function = {"name": call.name, "arguments": call.arguments_json}
    return {"id": call_id, "type": "function", "function": function}
