"""rabbet's Q4_0 of SmolLM2 beside llama-quantize's, both run by llama.cpp.

It calibrates on Python's manual, and measures on scikit-learn's descriptions of data sets.
"""

import time
from collections.abc import Sequence
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from bench import language_files
from bench.models import Unavailable
from bench.table import Ratio, Row

TOKENS = 512  # Of each text that is measured on.
DESCRIPTIONS = "twenty_newsgroups", "lfw", "olivetti_faces", "california_housing"


def _unseen_texts() -> list[str]:
    folder = files("sklearn.datasets.descr")
    return [(folder / f"{name}.rst").read_text(encoding="utf-8") for name in DESCRIPTIONS]


def _log_probabilities(path: Path, texts: Sequence[str]) -> NDArray[np.float32]:
    import llama_cpp

    model = llama_cpp.Llama(str(path), n_ctx=TOKENS, logits_all=True, verbose=False)
    parts = []
    for text in texts:
        ids = model.tokenize(text.encode())[:TOKENS]
        model.reset()
        model.eval(ids)
        logits = model.scores[: len(ids)]
        shifted = logits - logits.max(-1, keepdims=True)
        parts.append(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
    return np.concatenate(parts)


def rows() -> dict[str, Row]:
    """By the data that it is given. A divergence is Kullback-Leibler's from float16, in nats."""
    import rabbet

    if not (find_spec("llama_cpp") and find_spec("sklearn")):
        raise Unavailable("quantizing SmolLM2 needs llama-cpp-python and scikit-learn")
    source, theirs = map(language_files.path, ("smollm2_f16", "smollm2_q4_0"))
    texts = _unseen_texts()
    expected = _log_probabilities(source, texts)

    def divergence(path: Path) -> float:
        gaps = expected - _log_probabilities(path, texts)
        return float((np.exp(expected) * gaps).sum(-1).mean())

    peer = divergence(theirs)

    def measure(data: Sequence[str] | None) -> Row:
        with TemporaryDirectory() as folder:
            target = Path(folder, "model.gguf")
            start = time.perf_counter()
            rabbet.quantize(source, target, "int4", data=data, progress=False)
            seconds, ours = time.perf_counter() - start, divergence(target)
            return {
                "seconds": seconds,
                "MB": target.stat().st_size / 1e6,
                "llama-quantize's MB": theirs.stat().st_size / 1e6,
                "divergence": ours,
                "llama-quantize's divergence": peer,
                "divergence over that": Ratio(ours / peer),
            }

    choices = {
        "Python's manual": list(topics.values()),
        "one paragraph of it": [topics["truth"][:400]],
        "no data": None,
    }
    return {name: measure(data) for name, data in choices.items()}
