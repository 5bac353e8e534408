"""Language models and their sequences."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from rabbet import _core
from rabbet._arguments import token_id, token_ids, utf8, whole
from rabbet._core import Error
from rabbet._generation import Batch, Generation, generate
from rabbet._hub import local_path
from rabbet._model import make_options

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

__all__ = ["Batch", "Generation", "LanguageModel", "Sequence", "load_language_model"]


class Sequence(_core.Sequence):
    """Tokens that a model has read, held as their keys and values. `len` counts them.

    Different sequences may run on different threads. Each takes one call at a time.
    """

    def feed(self, ids: Iterable[int], all_logits: bool = False) -> NDArray[np.float32]:
        """Appends the tokens, and gives the logits after the last one, [vocabulary].

        With `all_logits` it gives those after each, [len(ids), vocabulary]. A feed that fails or
        is interrupted leaves the sequence as it was. Other Python threads go on during it.
        """
        return self._feed(token_ids("ids", ids), bool(all_logits))

    def truncate(self, length: int) -> None:
        """Forgets what came after the first `length` tokens."""
        self._truncate(whole("length", length))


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
        return self._encode(utf8("text", text), bool(special))

    def decode(self, ids: Iterable[int]) -> str:
        """The tokens' text. Control tokens are spelled out."""
        return self._decode(token_ids("ids", ids))

    def token_bytes(self, id: int) -> bytes:
        """What the token adds to a text, which may be a part of a character, or nothing."""
        return self._token_bytes(token_id("id", id))

    @cached_property
    def control_tokens(self) -> dict[str, int]:
        """The ids that a text gives only with `special`, by their spelling."""
        return {self._token_bytes(id).decode(errors="replace"): id for id in self._control_tokens()}

    def sequence(self) -> Sequence:
        """A new, empty sequence with a cache of its own. The weights are shared."""
        return Sequence(self)

    def batch(self, size: int) -> Batch:
        """Places for so many generations at a time, each with a cache of `context` tokens."""
        return Batch(self, whole("size", size))

    generate = generate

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
    weights: str | None = None,
    cache: str = "f16",
    adapter: str | os.PathLike[str] | None = None,
    *,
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
        weights: "int4" or "int8" quantizes float matrices as they are loaded.
        cache: "f16" or "f32": the type of the keys and values that a sequence keeps.
        adapter: The folder of a LoRA adapter in PEFT's form, as `Trainer.save` or PEFT writes it.
        memory_limit: It also covers one sequence's full cache, or a batch's caches.
        timeout: Seconds after which a feed fails as cancelled.

    Raises:
        Error: The files cannot be read or understood, or an option cannot be met.
    """
    if cache not in ("f16", "f32"):
        raise Error(f"cache must be 'f16' or 'f32', not {cache!r}")
    if weights not in (None, "int4", "int8"):
        raise Error(f"weights must be 'int4', 'int8' or None, not {weights!r}")
    context = whole("context", context)
    if adapter is not None:
        if not isinstance(adapter, str | os.PathLike) or not os.fspath(adapter):
            raise Error(f"adapter must be the path of a folder or None, not {adapter!r}")
        adapter = os.path.abspath(adapter)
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
    loaded = LanguageModel(
        os.fsencode(path),
        options,
        context,
        cache == "f16",
        os.fsencode(adapter or ""),
        weights or "",
    )
    origin = os.path.abspath(path) if os.path.lexists(model) else model
    loaded._reload = partial(
        load_language_model,
        origin,
        context=context,
        weights=weights,
        cache=cache,
        adapter=adapter,
        **shared,
    )
    loaded._name = os.fsdecode(model)
    return loaded
