"""The turns of a chat, and the part of them that fits into the context."""

from __future__ import annotations

from bisect import bisect_left
from typing import TYPE_CHECKING

from rabbet._chat import error_of
from rabbet._chat.template import ChatTemplate

if TYPE_CHECKING:
    from rabbet._language import LanguageModel

Message = dict[str, str]


class Conversation:
    def __init__(self, model: LanguageModel, system: str | None, max_tokens: int | None) -> None:
        """Fails if the template refuses the system text, or if that leaves no room."""
        self._template = ChatTemplate(model)
        self._context = model.context
        self._system = [] if system is None else [{"role": "system", "content": system}]
        self._answer_room = min(model.context // 4, max_tokens or model.context)
        self.turns: list[tuple[Message, Message]] = []
        self.prompt_for({"role": "user", "content": "?"})

    def prompt_for(self, question: Message) -> tuple[list[int], int]:
        """The tokens, and how many of the oldest turns were forgotten to make room."""

        def encode(forgotten: int) -> list[int]:
            kept = [message for turn in self.turns[forgotten:] for message in turn]
            return self._template.encode([*self._system, *kept, question])

        prompt, count = encode(0), 0
        if len(prompt) + self._answer_room > self._context:
            # What is kept has to be computed again, so make room for several turns at once.
            counts = range(len(self.turns))
            count = bisect_left(counts, True, key=lambda n: len(encode(n)) <= self._context // 2)
            prompt = encode(count)
        if len(prompt) >= self._context:
            raise error_of(
                "limit",
                f"the message and the system text take {len(prompt)} tokens, which leaves no room "
                f"in the context of {self._context}: shorten them, or raise --context",
            )
        del self.turns[:count]
        return prompt, count
