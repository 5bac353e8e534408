"""From texts to what an encoder reads."""

import json
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rabbet._encoder.folder import Folder, failure, read_json

Ids = NDArray[np.int32]

_TEXTS_AT_ONCE = 16


class Tokens(NamedTuple):
    ids: Ids
    types: Ids


class Tokenizer:
    def __init__(self, folder: Folder) -> None:
        import tokenizers

        path = folder.path / "tokenizer.json"
        description = read_json(path, dict) | {"padding": None, "truncation": None}
        try:
            _hide_control_tokens(description)
            if folder.transformer.get("do_lower_case", False):
                steps = [{"type": "Lowercase"}, description.get("normalizer")]
                steps = [step for step in steps if step]
                description["normalizer"] = {"type": "Sequence", "normalizers": steps}
            self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
            self._frames = [self._frame("a"), self._frame("a", "a")]
        except Exception as error:  # The package raises no narrower class.
            raise failure("model", f"'{path}' is no tokenizer: {error!r}") from None
        self._tokenizer.encode_special_tokens = True
        self.size: int = self._tokenizer.get_vocab_size()

    def split(self, texts: Sequence[str], check: Callable[[], None]) -> Iterator[Ids]:
        """The ids of each text, with nothing added."""
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            check()
            some = texts[start : start + _TEXTS_AT_ONCE]
            for encoding in self._tokenizer.encode_batch_fast(some, add_special_tokens=False):
                yield np.array(encoding.ids, np.int32)

    def added(self, parts: int) -> int:
        """How many control tokens go with so many parts."""
        return len(self._frames[parts - 1]) - parts

    def join(self, *parts: Ids) -> Tokens:
        """One text or a pair, among its control tokens."""
        frame = self._frames[len(parts) - 1]
        pieces = [[token] if part is None else parts[part] for part, token, _ in frame]
        types = np.repeat([kind for _, _, kind in frame], [len(piece) for piece in pieces])
        return Tokens(np.concatenate(pieces, dtype=np.int32), types.astype(np.int32))

    def _frame(self, text: str, second: str | None = None) -> list[tuple[int | None, int, int]]:
        """For each control token and each text: the text's number, the id and the type.

        The package's own joining would cut long texts into many windows, and pair all of those.
        """
        encoding = self._tokenizer.encode(text, second)
        frame: list[tuple[int | None, int, int]] = []
        for token in zip(encoding.sequence_ids, encoding.ids, encoding.type_ids, strict=True):
            if token[0] is None or not frame or frame[-1][0] != token[0]:
                frame.append(token)
        return frame


def _hide_control_tokens(description: dict[str, Any]) -> None:
    """Gives them names that no text has, since a Unigram model would find `</s>` as any piece.

    BPE only finds what its merges give.
    """
    model, added = description["model"], description.get("added_tokens", [])
    if "merges" in model:
        return
    mark = secrets.token_hex(8)
    names = {token["content"]: mark + token["content"] for token in added if token["special"]}
    for token in added:
        token["content"] = names.get(token["content"], token["content"])
    if isinstance(model["vocab"], list):
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
    else:
        model["vocab"] = {names.get(piece, piece): id for piece, id in model["vocab"].items()}
        model["unk_token"] = names.get(model["unk_token"], model["unk_token"])


def cut_longest_first(first: Ids, second: Ids, room: int) -> tuple[Ids, Ids]:
    """The longer one gives way, down to half of the room."""
    if len(first) > len(second):
        second, first = cut_longest_first(second, first, room)
        return first, second
    first = first[: room // 2]
    return first, second[: room - len(first)]
