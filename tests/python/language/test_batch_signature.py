"""Several sequences in one pass, each at its own position and in its own slot."""

import numpy as np
import pytest
import rabbet
from numpy.testing import assert_allclose, assert_array_equal
from support.backends import need_fused_kernels
from support.decoder_cases import IDS, BatchFeeder, Feeder, case
from support.exported_models import FORMS, WINDOWED, Eager, Genai, Optimum
from support.language_models import BLOCK_KINDS, tiny_model

CLOSE = {"atol": 1e-4, "rtol": 0}
TEXTS = np.random.default_rng(2).integers(0, 96, (13, 32))


def load(model, tmp_path, backend="cpu", threads=1):
    return rabbet.load(model.write_gguf(tmp_path / "model.gguf"), backend, threads=threads)


def plan_of(model, slots, tokens=1, capacity=32):
    """For two sequences."""
    batch = model.signature("batch_f16")
    shapes = {x.name: [slots, x.shape[1], capacity, x.shape[3]] for x in batch.inputs[3:]}
    return batch.plan(shapes | {"input_ids": [2, tokens], "position": [2], "slots": [2]})


def expect_own_answers(tiny, model):
    """Three texts start apart, and then go on together, in another order than their slots'."""
    feeder, slots = BatchFeeder(model), [3, 0, 2]
    starts = [7, 2, 0]
    expected = [tiny.logits(text) for text in TEXTS[:3]]
    for text, slot, start in zip(TEXTS, slots, starts[:2], strict=False):
        feeder.feed([text[:start]], [slot])
    for first, size in (0, 3), (3, 1):
        ids = [text[start + first :][:size] for text, start in zip(TEXTS, starts, strict=False)]
        last = [own[start + first + size - 1] for own, start in zip(expected, starts, strict=True)]
        assert_allclose(feeder.feed(ids, slots), last, **CLOSE)
    for cache in feeder.caches.values():
        written = np.arange(32) < np.array([6, 0, 4, 11])[:, None]
        assert_array_equal(~np.isnan(cache).any((1, 3)), written)


def expect_same_bits(model, cache, sizes):
    """Each pass takes the next token of some texts, which so come to have different lengths."""
    alone = [Feeder(model, cache).feed(text) for text in TEXTS]
    rng = np.random.default_rng(3)
    feeder, slots = BatchFeeder(model, cache, slots=16), rng.permutation(16)
    for size in sizes:
        texts = rng.permutation(len(TEXTS))[:size]
        at = feeder.positions[slots[texts]]
        found = feeder.feed(TEXTS[texts, at][:, None], slots[texts])
        assert_array_equal(found, [alone[text][i] for text, i in zip(texts, at, strict=True)])


@pytest.mark.parametrize(
    "backend", ["cpu", "reference", pytest.param("opencl", marks=pytest.mark.all_only)]
)
@pytest.mark.parametrize("name", ["gemma3-layer-types", "phi3-window"])
def test_each_sequence_gets_its_own_answers(name, backend, tmp_path):
    tiny = case(name)
    expect_own_answers(tiny, rabbet.load(tiny.write_folder(tmp_path), backend, threads=1))


@pytest.mark.parametrize(("cache", "threads"), [("f16", 1), ("f32", 3)])
@pytest.mark.parametrize("kind", ["F32", "F16", "BF16", *BLOCK_KINDS])
def test_logits_do_not_depend_on_the_other_sequences(kind, cache, threads, tmp_path):
    model = load(tiny_model("qwen2", kind), tmp_path, threads=threads)
    expect_same_bits(model, cache, [13, *range(1, 14)])


@pytest.mark.parametrize("name", FORMS)
def test_an_exported_form(name, tmp_path):
    form, position_ids = FORMS[name]
    tiny = tiny_model("mistral", **WINDOWED)
    form(tiny, position_ids).write(tmp_path)
    model = rabbet.load(tmp_path, threads=1)
    expect_own_answers(tiny, model)
    expect_same_bits(model, "f16", [13, 2, 1, 8, 8, 5])


class CountsItsMask(Eager):
    """As OPT does."""

    def position_ids(self):
        counts = self.Sub(self.CumSum(self.mask, 1), 1)
        start = self.Shape("past_key_values.0.key", start=2, end=3)
        return self.Slice(counts, start, [2**31], [1])


class SharesItsRange(Optimum):
    def position_ids(self):
        return self.Expand(self.Unsqueeze(self.places, [0]), self.Shape(self.ids))


@pytest.mark.parametrize("form", [CountsItsMask, SharesItsRange])
def test_exports_that_find_their_own_positions(form, tmp_path):
    tiny = tiny_model()
    form(tiny, position_ids=False).write(tmp_path)
    expect_own_answers(tiny, rabbet.load(tmp_path, threads=1))


@pytest.mark.parametrize(
    "setting", [{"softcap": 2.0}, {"smooth_softmax": 1}, {"rotary_interleaved": 1}]
)
def test_exports_whose_attention_is_more_than_a_step(setting, tmp_path):
    exporter = Genai(tiny_model())
    exporter.more_settings = setting
    exporter.write(tmp_path)
    model = rabbet.load(tmp_path, threads=1)
    assert not np.allclose(Feeder(model).feed(IDS), tiny_model().logits(IDS), **CLOSE)
    expect_same_bits(model, "f32", [13, 2, 1, 8, 8, 5])
    # No cache of 1,000 slots is copied.
    assert plan_of(model, slots=1000)["arena_bytes"] == plan_of(model, slots=8)["arena_bytes"]


@pytest.mark.parametrize("name", FORMS)
def test_an_export_copies_no_cache_and_multiplies_only_the_last_rows(name, tmp_path):
    form, position_ids = FORMS[name]
    form(tiny_model(vocab_size=4096), position_ids).write(tmp_path)
    plan = plan_of(rabbet.load(tmp_path, threads=1), slots=8, tokens=64, capacity=2**12)
    assert plan["segments"] == 1
    # Less than one cache of the two sequences, and than the logits of all tokens.
    assert plan["arena_bytes"] < 2**19


@pytest.mark.all_only
@pytest.mark.parametrize("form", [Genai, Optimum])
def test_a_gpu_turns_and_attends_for_an_export_in_one_step(form, tmp_path):
    form(tiny_model()).write(tmp_path)
    need_fused_kernels("opencl")
    kinds = [step["kind"] for step in plan_of(rabbet.load(tmp_path, "opencl"), slots=4)["steps"]]
    assert kinds.count("cache_step") == 2
    assert not {"map", "scatter"} & set(kinds[kinds.index("cache_step") :])


def test_rows_count_through_all_sequences(tmp_path):
    tiny = tiny_model()
    ids, feeder = IDS[:10].reshape(2, 5), BatchFeeder(load(tiny, tmp_path))
    expected = np.vstack([tiny.logits(row) for row in ids])
    assert_allclose(feeder.feed(ids, [1, 0], rows=[6, 0, 9]), expected[[6, 0, 9]], **CLOSE)
    assert feeder.tokens.shape == (0,)


def test_a_batch_may_be_padded_with_a_repeated_sequence(tmp_path):
    model = load(tiny_model(), tmp_path)
    plain, padded = BatchFeeder(model), BatchFeeder(model)
    for ids in TEXTS[:2, :3], TEXTS[:2, 3:4]:
        expected = plain.feed(ids, [2, 1])
        assert_array_equal(padded.feed(ids[[0, 1, 1]], [2, 1, 1]), expected[[0, 1, 1]])


def test_tokens_are_sampled_by_the_settings_of_their_row(tmp_path):
    feeder = BatchFeeder(load(tiny_model(), tmp_path))
    sampling = np.float32([[0, 0, 1, 0, 0.5], [1, 0, 1, 0, 0.5]])
    logits = feeder.feed(TEXTS[:2, :3], [0, 1], sampling=sampling)
    passed = np.exp(logits[1]).cumsum()
    assert list(feeder.tokens) == [logits[0].argmax(), np.searchsorted(passed, passed[-1] / 2)]


@pytest.mark.parametrize(("slot", "position"), [(4, 0), (-1, 0), (2**62, 0), (0, 32), (1, -1)])
def test_slots_and_positions_out_of_range(slot, position, tmp_path):
    feeder = BatchFeeder(load(tiny_model(), tmp_path))
    inputs = {"input_ids": [[1], [2]], "position": [0, position], "slots": [2, slot]}
    with pytest.raises(rabbet.Error, match="out of range"):
        feeder.model.run(inputs | feeder.caches)


@pytest.mark.parametrize(
    "wrong", [{"position": [0]}, {"slots": [0, 1, 2]}, {"sampling": np.zeros((1, 5), np.float32)}]
)
def test_inputs_of_other_lengths_are_named(wrong, tmp_path):
    feeder = BatchFeeder(load(tiny_model(), tmp_path))
    inputs = {"input_ids": [[1], [2]], "position": [0, 0], "slots": [0, 1]}
    with pytest.raises(rabbet.Error, match=f"'{next(iter(wrong))}' has .* expected 2"):
        feeder.model.run(inputs | feeder.caches | wrong)
