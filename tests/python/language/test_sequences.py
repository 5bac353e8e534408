"""Sequences: feeding, truncating, and what a failure leaves."""

import gc
import pickle
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import rabbet
from support.language_models import mean_divergence, tiny_model
from support.onnx_builder import Graph

IDS = np.random.default_rng(0).integers(0, 96, 150).tolist()
LONG = 50_000  # Attention over so many tokens takes far longer than a test waits.


@pytest.fixture(scope="module")
def tiny():
    return tiny_model()


@pytest.fixture(scope="module")
def path(tiny, tmp_path_factory):
    return tiny.write_gguf(tmp_path_factory.mktemp("model") / "tiny.gguf")


@pytest.fixture(scope="module")
def lm(path):
    return rabbet.load_language_model(path, context=len(IDS))


def in_chunks(lm, sizes):
    sequence, ids = lm.sequence(), iter(IDS)
    chunks = [[next(ids) for _ in range(size)] for size in sizes]
    return np.concatenate([sequence.feed(chunk, all_logits=True) for chunk in chunks])


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(found.view(np.uint32), expected.view(np.uint32), strict=True)


@pytest.mark.parametrize(("cache", "most"), [("f16", 1e-5), ("f32", 1e-9)])
def test_a_feed_that_fills_the_context_gives_the_models_logits(tiny, path, cache, most):
    lm = rabbet.load_language_model(path, context=len(IDS), cache=cache)
    sequence = lm.sequence()
    logits = sequence.feed(IDS, all_logits=True)
    assert (logits.dtype, logits.shape, len(sequence)) == (np.float32, (150, 96), 150)
    assert mean_divergence(tiny.logits(IDS), logits) < most
    assert lm.cache_bytes == 2 * 2 * 2 * 16 * len(IDS) * {"f16": 2, "f32": 4}[cache]


@pytest.mark.parametrize("kind", ["F32", "F16", "Q4_0"])
def test_chunks_and_threads_change_no_bit(kind, tmp_path):
    path = tiny_model(kind=kind).write_gguf(tmp_path / "model.gguf")
    one, three = (rabbet.load_language_model(path, threads=n, context=150) for n in (1, 3))
    whole = in_chunks(one, [150])
    assert_same_bits(in_chunks(one, [1] * 150), whole)
    assert_same_bits(in_chunks(three, [3, 33, 1, 7, 101, 5]), whole)
    assert_same_bits(three.sequence().feed(IDS[:139]), whole[138])
    frugal = rabbet.load_language_model(path, threads=2, context=150, memory_limit="min")
    assert_same_bits(in_chunks(frugal, [9, 141]), whole)


@pytest.mark.all_only
def test_each_backend_keeps_the_cache(tiny, path, backend):
    lm = rabbet.load_language_model(path, backend, context=9)
    assert mean_divergence(tiny.logits(IDS[:9]), in_chunks(lm, [3, 1, 4, 1])) < 1e-5


def test_truncating_forgets(lm):
    sequence = lm.sequence()
    sequence.feed(IDS[:5])
    expected = sequence.feed(IDS[5:8])
    sequence.truncate(5)
    sequence.feed(IDS[50:90])
    sequence.truncate(5)
    assert len(sequence) == 5
    assert_same_bits(sequence.feed(IDS[5:8]), expected)
    sequence.truncate(0)
    assert_same_bits(sequence.feed(IDS[9:12]), lm.sequence().feed(IDS[9:12]))


def test_sequences_run_side_by_side(lm):
    def talk(first):
        sequence = lm.sequence()
        return np.stack([sequence.feed([id]) for id in IDS[first : first + 30]])

    with ThreadPoolExecutor(4) as pool:
        for first, logits in enumerate(pool.map(talk, range(4))):
            assert_same_bits(logits, talk(first))


def test_a_sequence_and_its_logits_outlive_the_model(lm, path):
    sequence = rabbet.load_language_model(path, context=len(IDS)).sequence()
    gc.collect()
    logits = sequence.feed(IDS[:3])
    sequence.feed(IDS[:1])
    del sequence
    assert_same_bits(logits, lm.sequence().feed(IDS[:3]))


@pytest.mark.parametrize(
    "ids", [(3, 4), range(3, 5), iter([3, 4]), np.uint8([3, 4]), np.int64([3, 0, 4])[::2]]
)
def test_ids_come_in_any_container(lm, ids):
    assert_same_bits(lm.sequence().feed(ids), lm.sequence().feed([3, 4]))


@pytest.mark.parametrize(
    ("ids", "kind", "message"),
    [
        ([], "argument", "at least one token"),
        ([1, 96], "argument", "token 96 is outside the vocabulary: expected 0 to 95"),
        ([-1], "argument", "token -1 is outside"),
        ([2**32 + 1], "argument", "token 4294967297 is outside"),
        ([1.0], "argument", "integers"),
        (np.float32([1]), "argument", "integers"),
        ([True], "argument", "integers"),
        (np.int64([[1, 2]]), "argument", "flat list"),
        ([np.int64([1, 2])], "argument", "flat list"),
        ("text", "argument", "token ids, not str"),
        (b"\1", "argument", "token ids, not bytes"),
        (7, "argument", "token ids, not int"),
        (IDS[:148], "limit", "context of 150 tokens is full: it holds 3"),
    ],
)
def test_a_bad_feed_changes_nothing(lm, ids, kind, message):
    sequence, twin = lm.sequence(), lm.sequence()
    sequence.feed(IDS[:3])
    twin.feed(IDS[:3])
    with pytest.raises(rabbet.Error, match=message) as raised:
        sequence.feed(ids)
    assert (raised.value.kind, len(sequence)) == (kind, 3)
    assert_same_bits(sequence.feed([5]), twin.feed([5]))


@pytest.mark.parametrize("length", [4, -1, 1.0, 2**70])
def test_truncating_to_no_length_of_the_sequence_fails(lm, length):
    sequence = lm.sequence()
    sequence.feed(IDS[:3])
    with pytest.raises(rabbet.Error, match=re.escape(str(length))):
        sequence.truncate(length)
    assert len(sequence) == 3


@pytest.fixture(scope="module")
def long_lm(path):
    return rabbet.load_language_model(path, threads=1, context=LONG)


def feed_until_ended(lm, error, end, match=None):
    """Calls `end(sequence)` on another thread until a long feed has raised, or `end` gives True."""
    sequence, twin, ended = lm.sequence(), lm.sequence(), threading.Event()
    sequence.feed([1])
    twin.feed([1])

    def insist():
        while not ended.wait(0.05) and not end(sequence):
            pass

    with ThreadPoolExecutor(1) as pool:
        try:
            with pytest.raises(error, match=match):
                other = pool.submit(insist)
                sequence.feed(np.ones(LONG - 1, int))
        finally:
            ended.set()
        other.result()
    assert len(sequence) == 1
    assert_same_bits(sequence.feed([5]), twin.feed([5]))


def test_a_cancelled_feed_changes_nothing(long_lm):
    feed_until_ended(long_lm, rabbet.Error, rabbet.Sequence.cancel, "cancelled")


def test_ctrl_c_ends_a_feed_and_changes_nothing(long_lm):
    def press(_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return True

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        feed_until_ended(long_lm, KeyboardInterrupt, press)
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_sequence_takes_one_call_at_a_time(long_lm):
    def intrude(sequence):
        try:
            sequence.truncate(1)
        except rabbet.Error as error:
            sequence.cancel()
            assert "already in use" in str(error)

    feed_until_ended(long_lm, rabbet.Error, intrude, "cancelled")


def test_the_timeout_is_for_a_whole_feed(path):
    sequence = rabbet.load_language_model(path, context=LONG, timeout=0.2).sequence()
    with pytest.raises(rabbet.Error, match="timeout"):
        sequence.feed([1] * LONG)
    assert len(sequence) == 0


def test_a_cache_takes_memory_as_it_fills(path):
    def resident():
        return 1024 * int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    lm = rabbet.load_language_model(path, context=4_000_000)
    before = resident()
    sequence = lm.sequence()
    sequence.feed(IDS[:4])
    assert resident() - before < lm.cache_bytes / 50


def least_limit(load):
    with pytest.raises(rabbet.Error, match="limit of 1000 bytes is too low") as raised:
        load(memory_limit=1000)
    assert raised.value.kind == "limit"
    return int(re.search(r"least that would do is (\d+)", str(raised.value))[1])


def test_the_least_memory_limit_covers_the_cache_and_does(tiny, path):
    load = partial(rabbet.load_language_model, path, threads=1, context=1000)
    least = least_limit(load)
    with pytest.raises(rabbet.Error, match=f"limit of {least - 1} bytes .* is {least} bytes"):
        load(memory_limit=least - 1)
    lm = load(memory_limit=least)
    assert least >= lm.cache_bytes + lm.plan()["weight_bytes"]
    assert mean_divergence(tiny.logits(IDS), lm.sequence().feed(IDS, all_logits=True)) < 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": 0}, "context: expected 1 or more"),
        ({"context": 1.5}, "context must be a whole number"),
        ({"context": 2**62}, "too large|tensor_bytes"),
        ({"cache": "int8"}, "cache must be"),
        ({"backend": "tpu"}, "tpu"),
    ],
)
def test_bad_options_fail_the_load(path, options, message):
    with pytest.raises(rabbet.Error, match=message):
        rabbet.load_language_model(path, **options)


def test_another_kind_of_model_is_refused(tmp_path):
    g = Graph()
    (tmp_path / "relu.onnx").write_bytes(g.build(g.Relu(g.input("x", [2]))))
    with pytest.raises(rabbet.Error, match="is not a language model"):
        rabbet.load_language_model(tmp_path / "relu.onnx")


def test_without_a_tokenizer_only_text_fails(lm):
    for call, argument in (
        (lm.encode, "a"),
        (lm.decode, [1]),
        (lm.generate, "a"),
        (lm.generate, [1]),
    ):
        with pytest.raises(rabbet.Error, match="has no tokenizer"):
            call(argument)


def test_a_pickle_holds_the_path_and_the_options(lm):
    twin = pickle.loads(pickle.dumps(lm))
    assert (twin.context, twin.vocabulary, twin.metadata["architecture"]) == (150, 96, "llama")
    assert_same_bits(twin.sequence().feed(IDS[:3]), lm.sequence().feed(IDS[:3]))
