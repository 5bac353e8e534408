"""The rows of the suite `changing`: their files, and seeded requests that never repeat."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bench import keras_loop, models, optimum_exports
from bench.models import Feed
from bench.runtimes import Run

Requests = Callable[[Generator], Iterator[Feed]]
Answer = list[NDArray[Any]]
GENERATED = 16  # Tokens after each prompt.


def _one_run(runs: Sequence[Run], request: Feed) -> Answer:
    return [np.asarray(value) for value in runs[0](request).values()]


@dataclass(frozen=True)
class Workload:
    files: Sequence[Callable[[], Path]]
    requests: Requests
    in_a_turn: int  # How many requests.
    # Answers a request with a run for each file.
    answer: Callable[[Sequence[Run], Feed], Answer] = _one_run
    peer: str = "onnxruntime"


def path(name: str) -> Path:
    """A row's last file, and for most the only one. It is built or downloaded if need be."""
    return ROWS[name].files[-1]()


def requests(name: str, seed: int = 0) -> Iterator[Feed]:
    """At least enough for 15 turns. Except where a row generates tokens, each is a model's feed."""
    return ROWS[name].requests(np.random.default_rng(seed))


def _each_size(sizes: range, make: Callable[[Generator, int], Feed]) -> Requests:
    return lambda random: (make(random, int(size)) for size in random.permutation(sizes))


def _normal(sizes: range, *shape: int) -> Requests:
    """The size stands where the shape has -1."""

    def make(random: Generator, size: int) -> Feed:
        return {"input": random.standard_normal([n if n > 0 else size for n in shape], np.float32)}

    return _each_size(sizes, make)


def _same_shape(high: float, *shape: int) -> Requests:
    return lambda random: ({"input": high * random.random(shape, np.float32)} for _ in count())


def _text(random: Generator, length: int) -> Feed:
    return models.tokens(random, 1, length)


def _ids(random: Generator, length: int) -> Feed:
    return {"input": random.integers(5, 1000, (1, length))}


def _bags(random: Generator, bags: int) -> Feed:
    return {"input": random.integers(0, 1000, (bags, 20))}


def _picture(random: Generator, height: int) -> Feed:
    return {"input": random.standard_normal((1, 3, height, random.integers(96, 320)), np.float32)}


def _few_tokens(random: Generator) -> Iterator[Feed]:
    while True:
        yield {"input": random.standard_normal((random.integers(1, 17), 128), np.float32)}


def _caches(random: Generator, pattern: str, layers: int, heads: int, length: int) -> Feed:
    names = (pattern.format(layer, kind) for layer in range(layers) for kind in ("key", "value"))
    return {name: random.standard_normal((1, heads, length, 64), np.float32) for name in names}


def _decoding(layers: int, heads: int, random: Generator) -> Iterator[Feed]:
    for past in range(8, 1000):
        yield {
            "input_ids": random.integers(0, 4000, (1, 1)),
            "attention_mask": np.ones((1, past + 1), np.int64),
            **_caches(random, "past.{}.{}", layers, heads, past),
        }


def _whisper_decoding(random: Generator) -> Iterator[Feed]:
    heard = _caches(random, "past_key_values.{}.encoder.{}", 4, 6, 1500)
    heard["encoder_hidden_states"] = random.standard_normal((1, 1500, 384), np.float32)
    for past in range(4, 448):
        yield {
            "input_ids": random.integers(0, 50000, (1, 1)),
            "use_cache_branch": np.array([True]),
            **heard,
            **_caches(random, "past_key_values.{}.decoder.{}", 4, 6, past),
        }


def _prompt(random: Generator, length: int) -> Feed:
    return {"input_ids": random.integers(100, 20000, (1, length))}


def _speech(random: Generator, length: int) -> Feed:
    features = random.random((1, 80, 3000), np.float32) - 0.5
    return _prompt(random, length) | {"input_features": features}


def _generate(run: Run, feed: Feed, advance: Callable[[Feed], Feed], kept: str = "") -> Answer:
    """Each greedy token's logits. Caches with `kept` in their names come from the prompt alone."""
    logits = []
    for step in range(GENERATED):
        outputs = run(feed)
        logits.append(outputs["logits"][0, -1].copy())
        feed = feed | advance(feed) | {"input_ids": np.array([[logits[-1].argmax()]])}
        for name, cache in outputs.items():
            if name.startswith("present") and not (step and kept and kept in name):
                feed[name.replace("present", "past_key_values")] = cache
    return logits


def _empty_caches(pattern: str, layers: int, heads: int) -> Feed:
    return _caches(np.random.default_rng(0), pattern, layers, heads, 0)


def _transcribe(runs: Sequence[Run], request: Feed) -> Answer:
    encoder, decoder = runs
    (heard,) = encoder({"input_features": request["input_features"]}).values()
    feed = {
        "input_ids": request["input_ids"],
        "encoder_hidden_states": heard,
        "use_cache_branch": np.array([False]),
        **_empty_caches("past_key_values.{}.decoder.{}", 4, 6),
        **_empty_caches("past_key_values.{}.encoder.{}", 4, 6),
    }
    return _generate(decoder, feed, lambda _: {"use_cache_branch": np.array([True])}, "encoder")


def _continue_text(runs: Sequence[Run], request: Feed) -> Answer:
    def positions(start: int, end: int) -> Feed:
        mask = np.ones((1, end), np.int64)
        return {"attention_mask": mask, "position_ids": np.arange(start, end)[None]}

    def advance(feed: Feed) -> Feed:
        total = feed["attention_mask"].size
        return positions(total, total + 1)

    caches = _empty_caches("past_key_values.{}.{}", 30, 3)
    return _generate(runs[0], request | positions(0, request["input_ids"].size) | caches, advance)


def _built(name: str, make: Requests, in_a_turn: int) -> Workload:
    return Workload([partial(models.built, "changing", name)], make, in_a_turn)


def _known(name: str, make: Requests, in_a_turn: int) -> Workload:
    return Workload([partial(models.path, name)], make, in_a_turn)


# So far apart that no cache has a length that an earlier generation gave it.
_PROMPTS = range(4, 4 + 16 * GENERATED, GENERATED)
_WHISPER = "encoder_model", "decoder_model_merged"

ROWS = {
    "short_texts": _known("minilm_l6", _each_size(range(4, 65), _text), 4),
    "pictures": _built("cnn", _each_size(range(96, 320), _picture), 8),
    "lines_of_text": _built("crnn", _normal(range(40, 400), 1, 1, 32, -1), 16),
    "decoding_distilgpt2": _known("distilgpt2_dynamo", partial(_decoding, 6, 12), 4),
    "decoding_small_llama": _built("llama", partial(_decoding, 4, 2), 24),
    "whisper_int8_decoder": Workload(
        [partial(optimum_exports.quantized, "whisper", _WHISPER[1])], _whisper_decoding, 6
    ),
    "experts_few_tokens": _built("experts", _few_tokens, 16),
    "experts_many_tokens": _built("experts", _normal(range(64, 512), -1, 128), 4),
    "mask_rcnn": _built("mask_rcnn", _same_shape(4, 3, 96, 120), 6),
    **{
        name: _built(name, _each_size(range(16, 513), _ids), 4)
        for name in ("deberta", "mpnet", "t5")
    },
    "embedding_bag": _built("embedding_bag", _each_size(range(300, 2000), _bags), 2),
    "row_writes": _built("row_writes", _normal(range(300, 1000), -1, 4, 64), 1),
    "keras_loop": Workload(
        [keras_loop.path], _same_shape(1, keras_loop.STEPS, keras_loop.WIDTH), 1, peer="litert"
    ),
    **{
        name: _built(name, _normal(range(500, 4000), -1, 1, 8), 4)
        for name in ("lstm_hard_sigmoid", "lstm_clip", "lstm_peepholes")
    },
    "piper_sentences": _known("piper", _each_size(range(10, 80), models.piper_phonemes), 1),
    "whisper_end_to_end": Workload(
        [partial(optimum_exports.path, "whisper", file) for file in _WHISPER],
        _each_size(_PROMPTS, _speech),
        1,
        _transcribe,
    ),
    "smollm2_end_to_end": Workload(
        [partial(optimum_exports.path, "smollm2", "model")],
        _each_size(_PROMPTS, _prompt),
        1,
        _continue_text,
    ),
}
