"""Holds a text to a grammar: llguidance says before each token which ones may come."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import reduce

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from rabbet._language import LanguageModel
from rabbet._serve import limits
from rabbet._serve.errors import ApiError

_LIMITS = LLParserLimits(verbose_errors=False)


class Complete(Exception):
    """Ends a text to which nothing can be added. A model may have no token for that."""


class Vocabulary:
    """A model's tokens, with the names that llguidance looks for."""

    bos_token_id = None

    def __init__(self, lm: LanguageModel) -> None:
        self._lm = lm
        # The one beyond the model's stands in if that has no stop token.
        self.tokens = [*map(lm.token_bytes, range(lm.vocabulary)), b"<end>"]
        self.stops = lm.stop_tokens or [lm.vocabulary]
        self.eos_token_id = self.stops[0]
        controls = [id for id in lm.control_tokens.values() if id < lm.vocabulary]
        special = {*controls, *self.stops, lm.vocabulary}
        self.special_token_ids = sorted(special)
        self._plain = {data: id for id, data in enumerate(self.tokens) if id not in special}
        self._longest = max(map(len, self._plain))

    def __call__(self, data: bytes) -> list[int]:
        """Tokens for what a grammar forces. They must spell exactly that."""
        text, encode = data.decode(errors="replace"), self._lm.encode
        for lead in "", "\n":  # Some tokenizers put a space in front of a text.
            ids = encode(lead + text)[len(encode(lead)) :]
            spelled = [self.tokens[id] for id in ids if id < self._lm.vocabulary]
            if b"".join(spelled) == data and all(each in self._plain for each in spelled):
                return ids
        return self._longest_first(data)  # The tokenizer has normalized it.

    def _longest_first(self, data: bytes) -> list[int]:
        ids, start = [], 0
        while start < len(data):
            ends = range(min(len(data), start + self._longest), start, -1)
            end = next((end for end in ends if data[start:end] in self._plain), None)
            if end is None:
                break
            ids.append(self._plain[data[start:end]])
            start = end
        return ids


def tokenizer_of(lm: LanguageModel) -> LLTokenizer:
    vocabulary = Vocabulary(lm)
    return LLTokenizer(TokenizerWrapper(vocabulary), eos_token=vocabulary.stops)


def fault_of(grammar: str, tokenizer: LLTokenizer) -> str:
    """Why it cannot be compiled, or nothing."""
    return LLMatcher.validate_grammar(grammar, tokenizer, limits=_LIMITS)


@dataclass
class _Way:
    """A grammar that the text fits so far, and the field that it came from."""

    matcher: LLMatcher
    param: str
    mask: bytes = b""

    def has(self, token: int) -> bool:
        return bool(self.mask[token // 8] >> token % 8 & 1)

    def go_on(self, token: int | None) -> None:
        if token is not None:
            self.matcher.consume_token(token)
        self.mask = self.matcher.compute_bitmask()
        if self.matcher.is_error():
            raise unenforceable(self.matcher.get_error(), self.param)
        if self.matcher.is_stopped() and not self.matcher.is_accepting():
            raise unenforceable("no token of this model can go on from here", self.param)


class Constraint:
    """The `allowed` of one generation, whose text must fit one of several grammars.

    They are not joined, since one lexer would take the start of one for that of another.
    """

    def __init__(self, ways: list[_Way]) -> None:
        self._ways = ways
        self._seconds_left = limits.MASK_SECONDS

    @classmethod
    def compile(cls, grammars: dict[str, str], tokenizer: LLTokenizer) -> Constraint:
        """Each is under the name of its field."""
        ways = [
            _Way(LLMatcher(tokenizer, grammar, log_level=0, limits=_LIMITS), param)
            for param, grammar in grammars.items()
        ]
        for way in ways:
            way.go_on(None)  # The first mask is often the hardest, and shows more faults.
        return cls(ways)

    def copy(self) -> Constraint:
        return Constraint([replace(way, matcher=way.matcher.deep_copy()) for way in self._ways])

    def __call__(self, last_token: int | None) -> bytes:
        start = time.thread_time()
        if last_token is not None:
            self._ways = [way for way in self._ways if way.has(last_token)]
            for way in self._ways:
                way.go_on(last_token)
        if all(way.matcher.is_stopped() for way in self._ways):
            raise Complete
        self._seconds_left += limits.MASK_SECONDS_PER_TOKEN - (time.thread_time() - start)
        if self._seconds_left < 0:
            raise unenforceable("it takes too much time for each token", self._ways[0].param)
        self._seconds_left = min(self._seconds_left, limits.MASK_SECONDS)
        return reduce(_either, (way.mask for way in self._ways))


def _either(one: bytes, other: bytes) -> bytes:
    return (int.from_bytes(one) | int.from_bytes(other)).to_bytes(len(one))


def unenforceable(reason: str, param: str) -> ApiError:
    reason = " ".join(reason.replace("<non-verbose/>", "").split())[:500]
    return ApiError(f"the schema cannot be enforced: {reason}", param, code="invalid_json_schema")
