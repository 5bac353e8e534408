"""What a request asks of a language model, and the fields that chat and completions share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rabbet._generation import Batch, Generation
from rabbet._language import LanguageModel
from rabbet._serve import limits
from rabbet._serve.constraint import Constraint
from rabbet._serve.errors import ApiError
from rabbet._serve.fields import Field


@dataclass
class Order:
    """`n` choices for each prompt, numbered in that order."""

    n: int
    seed: int | None
    stream: bool
    include_usage: bool
    settings: dict[str, Any]  # For `generate`.
    context: int
    max_tokens: int | None = None
    prompts: list[list[int]] = field(default_factory=list)
    # Compiling a grammar can take seconds, so that is a step of its own.
    compile: Callable[[], Constraint] | None = None
    constraint: Constraint | None = None

    @property
    def size(self) -> int:
        return self.n * len(self.prompts)

    @property
    def has_logprobs(self) -> bool:
        return "logprobs" in self.settings

    def start(self, batch: Batch, index: int) -> Generation:
        prompt = self.prompts[index // self.n]
        room = self.context - len(prompt)
        return batch.generate(
            prompt,
            max_tokens=room if self.max_tokens is None else min(self.max_tokens, room),
            seed=None if self.seed is None else (self.seed + index % self.n) % 2**64,
            allowed=self.constraint and self.constraint.copy(),
            **self.settings,
        )


def read_order(body: Field, lm: LanguageModel) -> Order:
    body.ignore("user")
    options = body.get("stream_options", {})
    include_usage = options.get("include_usage", False).flag()
    options.ignore("include_obfuscation")
    options.finish()
    seed = body.get("seed")
    return Order(
        n=body.get("n", 1).whole(1, limits.CHOICES),
        seed=seed.whole(-(2**63), 2**64 - 1) if seed else None,
        stream=body.get("stream", False).flag(),
        include_usage=include_usage,
        context=lm.context,
        settings={
            "temperature": body.get("temperature", 1).real(0, 2),
            "top_p": body.get("top_p", 1).real(0, 1),
            "top_k": max(body.get("top_k", 0).whole(-1), 0),  # vLLM's clients say -1 for all.
            "min_p": body.get("min_p", 0).real(0, 1),
            "presence_penalty": body.get("presence_penalty", 0).real(-2, 2),
            "frequency_penalty": body.get("frequency_penalty", 0).real(-2, 2),
            "repetition_penalty": body.get("repetition_penalty", 1).real(0.01, 100),
            "logit_bias": _logit_bias(body.get("logit_bias", {}), lm.vocabulary),
            "stop": _stop_strings(body.get("stop", [])),
        },
    )


def _logit_bias(biases: Field, vocabulary: int) -> dict[int, float]:
    if len(biases.object()) > limits.BIASES:
        raise biases.error(f"must have at most {limits.BIASES} tokens")
    by_id = {}
    for key, value in biases.object().items():
        is_id = len(key) < 10 and key.isdecimal() and key == str(int(key))
        if not is_id or int(key) >= vocabulary:
            raise biases.error(f"its keys must be ids from 0 to {vocabulary - 1}, not {key[:64]!r}")
        by_id[int(key)] = Field(value, biases.path).real(-100, 100)
    return by_id


def _stop_strings(stop: Field) -> list[str]:
    items = [stop] if isinstance(stop.value, str) else stop.items(0, limits.STOP_STRINGS)
    for item in items:
        if not 1 <= len(item.text()) <= limits.STOP_CHARACTERS:
            raise item.error(f"must have 1 to {limits.STOP_CHARACTERS} characters")
    return [item.text() for item in items]


def check_characters(where: Field, count: int, context: int) -> None:
    """Before the work of tokenizing."""
    if count > context * limits.CHARACTERS_PER_TOKEN:
        raise too_long(where, f"{count} characters", context)


def check_tokens(where: Field, count: int, context: int) -> None:
    if not count:
        raise where.error("has no tokens")
    if count >= context:
        raise too_long(where, f"{count} tokens", context)


def too_long(where: Field, amount: str, context: int) -> ApiError:
    return where.error(
        f"this model's maximum context length is {context} tokens, and {amount} leave no room for "
        "an answer; shorten the prompt, or start the server with a larger --context",
        "context_length_exceeded",
    )
