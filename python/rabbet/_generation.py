"""Generating text, alone or in a batch."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeVar

from rabbet import _core
from rabbet._arguments import UINT64, real, token_id, token_ids, utf8, whole
from rabbet._core import Error

_Text = TypeVar("_Text", str, str | None)


class _Masks:
    """The user's `allowed` as the library calls it. Its exception is kept for the generation."""

    def __init__(self, allowed: Callable[[int | None], Any]) -> None:
        if not callable(allowed):
            raise Error(f"allowed must be a function, not {type(allowed).__name__}")
        self._allowed = allowed
        self.failure: Exception | None = None

    def __call__(self, last_token: int | None) -> bytes:
        try:
            return memoryview(self._allowed(last_token)).tobytes()
        except Exception as error:
            self.failure = error
            raise


class Generation(_core.Generation):
    """An iterator over the pieces of a text, which are made as they are asked for."""

    _masks: _Masks | None  # The library holds it only weakly.

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        piece = self._with_own_failure(self._next)
        if piece is None:
            raise StopIteration
        return piece

    def take(self) -> str:
        """The text that has come and was not yet given, with no work on the model.

        If there is none and the generation has failed, it raises that failure.
        """
        return self._with_own_failure(self._take)

    def _with_own_failure(self, call: Callable[[], _Text]) -> _Text:
        try:
            return call()
        except Error:
            if not self._masks or not self._masks.failure:
                raise
        raise self._masks.failure

    @property
    def stop_reason(self) -> str | None:
        """None until the text has ended; then "max_tokens", "stop_token" or "stop_string"."""
        reason = self._stop_reason()
        return None if reason == "none" else reason

    def logprobs(self, start: int = 0) -> list[tuple[int, float, list[tuple[int, float]]]]:
        """For each token from `start` on: its id, its log-probability, and its alternatives.

        They come from the model's own logits, before any rule. Without the setting there are none.
        """
        return self._logprobs(whole("start", start))


def generate(
    self: _core.LanguageModel | _core.Batch,
    prompt: str | Iterable[int],
    max_tokens: int | None = 128,
    temperature: float = 0,
    *,
    top_k: int = 0,
    top_p: float = 1,
    min_p: float = 0,
    repetition_penalty: float = 1,
    presence_penalty: float = 0,
    frequency_penalty: float = 0,
    logit_bias: Mapping[int, float] | None = None,
    allowed: Callable[[int | None], Any] | None = None,
    logprobs: int | None = None,
    seed: int | None = None,
    stop: str | Iterable[str] = (),
    stop_tokens: Iterable[int] = (),
    special: bool = False,
) -> Generation:
    """The text that follows the prompt, in pieces of whole characters, as it comes.

    Args:
        prompt: A text, in front of which goes what the files ask for, such as a BOS token; or
            token ids, which are taken as they are.
        max_tokens: With None, the text goes on until it ends.
        temperature: Divides the logits. 0 takes the likeliest token.
        top_k: Keeps so many of the likeliest tokens; 0 keeps all.
        top_p: Keeps the fewest likeliest tokens whose probabilities add up to this.
        min_p: Keeps the tokens with at least this share of the likeliest one's probability.
        repetition_penalty: Above 1, it makes the tokens so far less likely, the prompt's too.
        presence_penalty: Is taken from the logit of each token that has been generated.
        frequency_penalty: The same, once for each time.
        logit_bias: Is added to the logits of these tokens.
        allowed: Is called before each choice with the token chosen before, at first None. It gives
            a bytes-like mask of those that may come: bit id % 8 of byte id // 8.
        logprobs: With a number, `logprobs()` has each token and so many alternatives.
        seed: The same seed gives the same text.
        stop: Strings that end the text. They are no part of it.
        stop_tokens: Ids that end the text, beside those that the files name.
        special: Reads control tokens in the prompt as such.

    Raises:
        Error: A setting is out of range, or a batch has no free place. If the context fills before
            the text ends, the iterator gives the text so far and then raises.
    """
    options = _core.GenerateOptions()
    options.max_tokens = None if max_tokens is None else whole("max_tokens", max_tokens)
    options.repetition_penalty = real("repetition_penalty", repetition_penalty)
    options.presence_penalty = real("presence_penalty", presence_penalty)
    options.frequency_penalty = real("frequency_penalty", frequency_penalty)
    options.temperature = real("temperature", temperature)
    options.top_k = whole("top_k", top_k)
    options.top_p = real("top_p", top_p)
    options.min_p = real("min_p", min_p)
    options.seed = None if seed is None else whole("seed", seed, UINT64)
    options.logprobs = None if logprobs is None else whole("logprobs", logprobs)
    options.stop_tokens = token_ids("stop_tokens", stop_tokens)
    options.special = bool(special)
    for each in stop if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]:
        options.add_stop(utf8("stop", each))
    if not isinstance(logit_bias, Mapping | None):
        raise Error(
            f"logit_bias must map token ids to numbers, not be a {type(logit_bias).__name__}"
        )
    for id, bias in (logit_bias or {}).items():
        options.add_bias(token_id("logit_bias", id), real("logit_bias", bias))
    masks = None if allowed is None else _Masks(allowed)
    if masks:
        options.allow(masks)

    given = utf8("prompt", prompt) if isinstance(prompt, str) else token_ids("prompt", prompt)
    batch = self if isinstance(self, _core.Batch) else _core.Batch(self, 1)
    generation = Generation(batch, given, options)
    generation._masks = masks
    return generation


class Batch(_core.Batch):
    """Generations that share each pass over the weights, and the starts of their prompts.

    It takes one call at a time, and iterating over one of its generations is such a call.
    """

    generate = generate

    def advance(self, seconds: float = 0) -> None:
        """Runs passes, one at least, until `seconds` have gone by or a generation has ended.

        With none running it does nothing. A pass that fails or is interrupted leaves all as they
        were. Other Python threads go on during it.
        """
        self._advance(real("seconds", seconds))
