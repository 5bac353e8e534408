"""Language models: their public form, and the checks of Python's own types."""

from __future__ import annotations

import json
import numbers
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from rabbet import _core
from rabbet._core import Error
from rabbet._hub import local_path
from rabbet._model import make_options

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_INT32 = range(-(2**31), 2**31)
_INT64 = range(-(2**63), 2**63)
_UINT64 = range(2**64)


class Sequence(_core.Sequence):
    """Tokens that a model has read, held as their keys and values. `len` counts them.

    Different sequences may run on different threads. Each takes one call at a time.
    """

    def feed(self, ids: Iterable[int], all_logits: bool = False) -> NDArray[np.float32]:
        """Appends the tokens, and gives the logits after the last one, [vocabulary].

        With `all_logits` it gives those after each, [len(ids), vocabulary]. A feed that fails or
        is interrupted leaves the sequence as it was. Other Python threads go on during it.
        """
        return self._feed(_ids("ids", ids), bool(all_logits))

    def truncate(self, length: int) -> None:
        """Forgets what came after the first `length` tokens."""
        self._truncate(_whole("length", length))


class Generation(_core.Generation):
    """An iterator over the pieces of a text, which are made as they are asked for."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        piece = self._next()
        if piece is None:
            raise StopIteration
        return piece

    @property
    def stop_reason(self) -> str | None:
        """None until the text has ended; then "max_tokens", "stop_token" or "stop_string"."""
        reason = self._stop_reason()
        return None if reason == "none" else reason


class LanguageModel(_core.LanguageModel):
    """A model that `load_language_model` gave. Many threads may use it at once.

    A pickle holds its path or name, and its options.
    """

    _reload: Callable[[], LanguageModel]
    _name: str  # As it was given, for messages.

    @cached_property
    def metadata(self) -> dict[str, str]:
        """The files' text properties, such as "architecture" and "trained_context"."""
        return self._metadata()

    def encode(self, text: str, special: bool = False) -> list[int]:
        """The text's token ids; nothing is added. With `special`, control tokens count as such."""
        return self._encode(_utf8("text", text), bool(special))

    def decode(self, ids: Iterable[int]) -> str:
        """The tokens' text. Control tokens are spelled out."""
        return self._decode(_ids("ids", ids))

    def token_bytes(self, id: int) -> bytes:
        """What the token adds to a text, which may be a part of a character, or nothing."""
        return self._token_bytes(_id("id", id))

    @cached_property
    def control_tokens(self) -> dict[str, int]:
        """The ids that a text gives only with `special`, by their spelling."""
        return {self._token_bytes(id).decode(errors="replace"): id for id in self._control_tokens()}

    def sequence(self) -> Sequence:
        """A new, empty sequence with a cache of its own. The weights are shared."""
        return Sequence(self)

    def generate(
        self,
        prompt: str | Iterable[int],
        max_tokens: int | None = 128,
        temperature: float = 0,
        *,
        top_k: int = 0,
        top_p: float = 1,
        min_p: float = 0,
        repetition_penalty: float = 1,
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
            seed: The same seed gives the same text.
            stop: Strings that end the text. They are no part of it.
            stop_tokens: Ids that end the text, beside those that the files name.
            special: Reads control tokens in the prompt as such.

        Raises:
            Error: A setting is out of range. If the context fills before the text ends, the
                iterator gives the text so far and then raises.
        """
        stops = stop if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
        options = _core.GenerateOptions(
            max_tokens=None if max_tokens is None else _whole("max_tokens", max_tokens),
            repetition_penalty=_real("repetition_penalty", repetition_penalty),
            temperature=_real("temperature", temperature),
            top_k=_whole("top_k", top_k),
            top_p=_real("top_p", top_p),
            min_p=_real("min_p", min_p),
            seed=None if seed is None else _whole("seed", seed, _UINT64),
            stop_tokens=_ids("stop_tokens", stop_tokens),
            stop=[_utf8("stop", each) for each in stops],
            special=bool(special),
        )
        if isinstance(prompt, str):
            return Generation(self, _utf8("prompt", prompt), options)
        return Generation(self, _ids("prompt", prompt), options)

    def chat(
        self,
        messages: Iterable[Mapping[str, Any]],
        max_tokens: int | None = 128,
        temperature: float = 0,
        *,
        tools: Iterable[Mapping[str, Any]] | None = None,
        variables: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Generation:
        """The answer to the messages, through the model's chat template. It needs `rabbet[chat]`.

        Args:
            messages: Such as [{"role": "user", "content": "Hi"}]. Their text stays text.
            tools: Functions that the model may call, as JSON schemas in OpenAI's form.
            variables: Further ones for the template, such as {"enable_thinking": False}.
            settings: Those of `generate`.

        Raises:
            Error: The model has no template, or that refuses the messages.
        """
        from rabbet._chat.template import ChatTemplate

        prompt = ChatTemplate(self).encode(messages, tools, **(variables or {}))
        return self.generate(prompt, max_tokens, temperature, **settings)

    def plan(self) -> dict[str, Any]:
        """The steps and the memory of decoding one token, and the `cache_bytes`."""
        return {**json.loads(self._plan()), "cache_bytes": self.cache_bytes}

    def __reduce__(self) -> tuple[Callable[[], LanguageModel], tuple[()]]:
        return self._reload, ()


def load_language_model(
    model: str | os.PathLike[str],
    backend: str = "cpu",
    threads: int | None = None,
    context: int = 4096,
    *,
    cache: str = "f16",
    precision: str = "f32",
    memory_limit: int | str | None = None,
    copy_file: bool = False,
    timeout: float | None = None,
    pins: Mapping[str, str] | None = None,
    limits: Mapping[str, int] | None = None,
) -> LanguageModel:
    """Opens a language model. The options that are not listed here are those of `load`.

    Args:
        model: A GGUF file, a Hugging Face folder, or an ONNX folder from onnxruntime-genai or
            optimum. Or a name on the hub, "owner/name", which huggingface_hub downloads;
            "owner/name:Q4_K_M" chooses among GGUF files.
        context: The most tokens that a sequence can hold.
        cache: "f16" or "f32": the type of the keys and values that a sequence keeps.
        memory_limit: It also covers one sequence's full cache.
        timeout: Seconds after which a feed fails as cancelled.

    Raises:
        Error: The files cannot be read or understood, or an option cannot be met.
    """
    if cache not in ("f16", "f32"):
        raise Error(f"cache must be 'f16' or 'f32', not {cache!r}")
    context = _whole("context", context)
    shared: dict[str, Any] = {
        "backend": backend,
        "threads": threads,
        "precision": precision,
        "memory_limit": memory_limit,
        "copy_file": copy_file,
        "timeout": timeout,
        "pins": dict(pins or {}),
        "limits": dict(limits or {}),
    }
    options = make_options(**shared)
    path = local_path(model)
    loaded = LanguageModel(os.fsencode(path), options, context, cache == "f16")
    origin = os.path.abspath(path) if os.path.lexists(model) else model
    loaded._reload = partial(load_language_model, origin, context=context, cache=cache, **shared)
    loaded._name = os.fsdecode(model)
    return loaded


def _whole(name: str, value: Any, allowed: range = _INT64) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise Error(f"{name} must be a whole number, not {value!r}")
    if int(value) not in allowed:
        raise Error(f"{name} is out of range: {value}")
    return int(value)


def _real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise Error(f"{name} must be a number, not {value!r}")
    return float(value)


def _utf8(name: str, text: Any) -> bytes:
    if not isinstance(text, str):
        raise Error(f"{name} must be a str, not {type(text).__name__}")
    return text.encode(errors="surrogatepass")


def _ids(name: str, ids: Any) -> list[int]:
    items = ids.tolist() if hasattr(ids, "tolist") else ids
    if isinstance(items, str | bytes | bytearray) or not isinstance(items, Iterable):
        raise Error(f"{name} must be a list of token ids, not {type(items).__name__}")
    return [_id(name, item) for item in items]


def _id(name: str, item: Any) -> int:
    if isinstance(item, bool) or not hasattr(item, "__index__"):
        raise Error(f"{name} must be a flat list of integers, but holds a {type(item).__name__}")
    try:
        token = operator.index(item)
    except TypeError:
        raise Error(f"{name} must be a flat list of integers, but holds {item!r}") from None
    if token not in _INT32:
        raise Error(f"token {token} is outside the vocabulary")
    return token
