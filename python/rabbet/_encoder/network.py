"""Runs an encoder's network on many texts, in few shapes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rabbet._encoder.folder import Folder, failure
from rabbet._encoder.pooling import Floats
from rabbet._encoder.tokens import Tokens
from rabbet._model import load

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_OUTPUTS = ("sentence_embedding", "logits", "last_hidden_state", "token_embeddings")
_BATCHES = (16, 4, 1)
_BATCH_TOKENS = 2048


class Network:
    """`output` is the name of the one that is used, and `most_tokens` the limit of one text."""

    def __init__(self, folder: Folder, options: dict[str, Any]) -> None:
        self._model = load(folder.network, **options)
        names = [info.name for info in self._model.inputs]
        if not set(_INPUTS[:2]) <= set(names) <= set(_INPUTS):
            raise failure(
                "unsupported",
                f"'{folder.network}': an encoder takes input_ids, attention_mask and perhaps "
                f"token_type_ids, but this takes {', '.join(names):.200}",
            )
        outputs = [info.name for info in self._model.outputs]
        self.output = next((name for name in _OUTPUTS if name in outputs), outputs[0])
        shape = self._model.inputs[0].shape or ()
        fixed = [extent if isinstance(extent, int) else 0 for extent in (*shape, None, None)]
        self._fixed_batch, self._fixed_length = fixed[:2]
        self.most_tokens = min(folder.most_tokens(), self._fixed_length or 2**31)
        self._padding = max(folder.config.get("pad_token_id", 0), 0)
        self._is_batched = options.get("memory_limit") is None
        self._is_padded = True

    def keep_texts_apart(self, short: Tokens, other: Tokens) -> None:
        """Dynamic quantization takes its scales from the whole batch. Such a network runs each
        text alone and unpadded. It shows in that `short` changes with what surrounds it."""
        if self._fixed_batch == 1 or not self._is_batched:
            self._is_padded = False
            return
        length = self._length_for(len(other.ids))
        first = self._run([short, short], length, self._padding)[0]
        second = self._run([short, other], length, other.ids[len(other.ids) // 2])[0]
        self._is_batched = self._is_padded = np.array_equal(first, second)

    def run(
        self, texts: Sequence[Tokens], check: Callable[[], None]
    ) -> Iterator[tuple[int, Floats]]:
        """Each text's index and its part of the output, in any order."""
        by_length = defaultdict(list)
        for index, text in enumerate(texts):
            by_length[self._length_for(len(text.ids))].append(index)
        for length, indices in by_length.items():
            while indices:
                check()
                count = self._batch_for(len(indices), length)
                batch, indices = indices[:count], indices[count:]
                rows = self._run([texts[index] for index in batch], length, self._padding)
                yield from zip(batch, rows, strict=True)

    def _length_for(self, tokens: int) -> int:
        """8, 16, 24, 32, 48, 64, 96, 128 and so on."""
        step = max(8, 2 ** (tokens - 1).bit_length() // 4) if self._is_padded else 1
        return self._fixed_length or min(tokens + -tokens % step, self.most_tokens)

    def _batch_for(self, texts: int, length: int) -> int:
        if not self._is_batched:
            return 1
        most = max(1, min(texts, _BATCH_TOKENS // length))
        return self._fixed_batch or next(size for size in _BATCHES if size <= most)

    def _run(self, texts: list[Tokens], length: int, padding: int) -> list[Floats]:
        ids = np.full((self._fixed_batch or len(texts), length), padding)
        mask, types = np.zeros_like(ids), np.zeros_like(ids)
        for row, text in enumerate(texts):
            own = row, slice(len(text.ids))
            ids[own], mask[own], types[own] = text.ids, 1, text.types
        arrays = dict(zip(_INPUTS, (ids, mask, types), strict=True))
        inputs = {info.name: arrays[info.name].astype(info.dtype) for info in self._model.inputs}
        output = np.asarray(self._model.run(inputs)[self.output], np.float32)
        rows = zip(output, texts, strict=False)
        return [row[: len(text.ids)] if row.ndim == 2 else row for row, text in rows]
