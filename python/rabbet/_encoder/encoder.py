"""An encoder with its tokenizer, as sentence-transformers would run it."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rabbet._core import Error
from rabbet._encoder.folder import Folder, failure
from rabbet._encoder.network import Network
from rabbet._encoder.pooling import Floats, Step, later_modules, pooling_steps
from rabbet._encoder.tokens import Ids, Tokenizer, Tokens, cut_longest_first

Check = Callable[[], None]

CHARACTERS_PER_TOKEN = 64  # No more of a text is tokenized than this times the limit.
_PROBES = "a", "Quick, 12 zebras vex him!"  # Their answers show what the network is.


class TooLong(Error):
    """`index` is that of the text, or None for a query."""

    def __init__(self, index: int | None, message: str) -> None:
        super().__init__(message)
        self.index, self.kind = index, "limit"


def _go_on() -> None:
    pass


class Encoder:
    """Its `kind` is "embedding" or "rerank". Many threads may use it at once.

    The options are those of `load`. A `check` is called between batches, and may raise.
    """

    def __init__(self, path: str | os.PathLike[str], **options: Any) -> None:
        folder = Folder(Path(path))
        self._tokenizer = Tokenizer(folder)
        self._network = Network(folder, options)
        self._prompt = folder.prompt()
        self._steps: list[Step] = []
        self.most_tokens = self._network.most_tokens
        self.vocabulary = folder.config.get("vocab_size", self._tokenizer.size)
        if self.most_tokens <= self._tokenizer.added(2):
            raise failure("model", f"'{path}': a limit of {self.most_tokens} tokens is too low")

        probes = self.read(_PROBES, truncate=True)
        if not all(len(probe.ids) for probe in probes):
            raise failure("model", f"'{path}': the tokenizer gives no tokens for plain text")
        self._network.keep_texts_apart(*probes)
        ((_, output),) = self._network.run(probes[:1], _go_on)
        is_score = self._network.output == "logits" or output.shape in ((), (1,))
        self.kind = "rerank" if is_score else "embedding"
        if is_score:
            self._prepare_scores(folder, output)
        else:
            self._prepare_vectors(folder, output)
        self.dimensions = self.run(probes[:1]).shape[1]

    def read(
        self, texts: Sequence[str], truncate: bool = False, check: Check = _go_on
    ) -> list[Tokens]:
        """Raises TooLong, unless `truncate` lets a text be cut."""
        added, found = self._tokenizer.added(1), []
        prompted = [
            self._start_of(self._prompt + text, i, truncate) for i, text in enumerate(texts)
        ]
        for index, ids in enumerate(self._tokenizer.split(prompted, check)):
            if not truncate:
                self.expect_room(len(ids) + added, index)
            found.append(self._tokenizer.join(ids[: self.most_tokens - added]))
        return found

    def read_pairs(
        self, query: str, documents: Sequence[str], truncate: bool = False, check: Check = _go_on
    ) -> list[Tokens]:
        """With `truncate`, the longer one of a pair is cut first."""
        added, found = self._tokenizer.added(2), []
        (asked,) = self._tokenizer.split([self._start_of(query, None, truncate)], check)
        if not truncate:
            self.expect_room(len(asked) + added, None)
        starts = [self._start_of(text, i, truncate) for i, text in enumerate(documents)]
        for index, ids in enumerate(self._tokenizer.split(starts, check)):
            if not truncate:
                self.expect_room(len(asked) + len(ids) + added, index, "tokens with the query")
            pair: tuple[Ids, Ids] = asked, ids
            if len(asked) + len(ids) + added > self.most_tokens:
                pair = cut_longest_first(asked, ids, self.most_tokens - added)
            found.append(self._tokenizer.join(*pair))
        return found

    def expect_room(self, tokens: int, index: int | None, unit: str = "tokens") -> None:
        if tokens > self.most_tokens:
            raise TooLong(index, f"has {tokens} {unit}, and the model takes {self.most_tokens}")

    def run(self, texts: Sequence[Tokens], check: Check = _go_on) -> Floats:
        """A row for each: its vector, or its one score."""
        rows: dict[int, Floats] = {}
        for index, row in self._network.run(texts, check):
            for step in self._steps:
                row = step(row)
            rows[index] = row
        found = np.stack([rows[index] for index in range(len(texts))])
        if not np.isfinite(found).all():
            raise failure("model", "the model's answer is not finite")
        return found

    def _start_of(self, text: str, index: int | None, truncate: bool) -> str:
        most = CHARACTERS_PER_TOKEN * self.most_tokens
        if len(text) > most and not truncate:
            limit = f"the model takes {self.most_tokens} tokens"
            raise TooLong(index, f"has {len(text)} characters, and {limit}")
        return text[:most]

    def _prepare_scores(self, folder: Folder, output: Floats) -> None:
        if output.ndim > 1 or output.size != 1:
            raise failure(
                "unsupported",
                f"'{folder.network}' gives {output.shape[-1]} logits for each "
                f"{'token' if output.ndim > 1 else 'text'}, and reranking needs one for a text",
            )
        if later_modules(folder):
            raise failure("unsupported", f"'{folder.path}': no module may follow a classifier")
        if self._prompt:
            raise folder.sentences.refusal("default_prompt_name")
        self._steps = [np.ravel]
        if folder.scores_by_sigmoid():
            self._steps.append(lambda x: np.exp(-np.logaddexp(0, -x)))

    def _prepare_vectors(self, folder: Folder, output: Floats) -> None:
        folder.sentences.expect("model_type", "SentenceTransformer")
        if output.ndim > 2:
            raise failure("unsupported", f"'{folder.network}' gives no vector for a text or token")
        if output.ndim == 2:  # Otherwise the modules are part of the graph.
            self._steps = pooling_steps(folder)
        if (kept := folder.sentences.get("truncate_dim", 0)) > 0:
            self._steps.append(lambda x: x[:kept])
