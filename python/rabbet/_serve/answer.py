"""What the answers of chat and of completions share: the envelope and the usage."""

import secrets
import time
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from rabbet._serve.driver import News
from rabbet._serve.order import Order
from rabbet._serve.reply import to_events, to_json


class Answer(ABC):
    ID_PREFIX: ClassVar[str]
    OBJECT: ClassVar[str]
    CHUNK_OBJECT: ClassVar[str]

    def __init__(self, order: Order, name: str) -> None:
        self.order = order
        self._head = {
            "id": f"{self.ID_PREFIX}-{secrets.token_hex(12)}",
            "object": self.CHUNK_OBJECT if order.stream else self.OBJECT,
            "created": int(time.time()),
            "model": name,
        }
        self._generated = self._cached = 0

    def whole(self, news: list[News]) -> bytes:
        self._count(news)
        choices = [self._choice(each) for each in sorted(news, key=lambda each: each.index)]
        return to_json({**self._head, "choices": choices, "usage": self._usage()})

    def events(self, news: list[News], is_last: bool) -> bytes:
        self._count(news)
        head = {**self._head, "usage": None} if self.order.include_usage else self._head
        chunks = [{**head, "choices": [choice]} for each in news for choice in self._chunks(each)]
        if is_last and self.order.include_usage:
            chunks.append({**head, "choices": [], "usage": self._usage()})
        return to_events(chunks)

    @abstractmethod
    def _choice(self, news: News) -> dict[str, Any]:
        """Of an answer that is not streamed."""

    @abstractmethod
    def _chunks(self, news: News) -> list[dict[str, Any]]:
        """The choices of as many events."""

    def _count(self, news: list[News]) -> None:
        for each in news:
            self._generated += each.size
            if each.index % self.order.n == 0:  # A prompt counts once.
                self._cached += each.cached_size

    def _usage(self) -> dict[str, Any]:
        prompts = sum(map(len, self.order.prompts))
        return {
            "prompt_tokens": prompts,
            "completion_tokens": self._generated,
            "total_tokens": prompts + self._generated,
            "prompt_tokens_details": {"cached_tokens": self._cached},
        }


def finite(logprob: float) -> float:
    """JSON has no minus infinity, and this is what OpenAI gives for it."""
    return logprob if logprob > -9999 else -9999.0
