"""The decoder's answers, against a decoder in NumPy."""

from dataclasses import replace

import numpy as np
import pytest
import rabbet
from numpy.testing import assert_allclose, assert_array_equal
from support.decoder_cases import CASES, IDS, IN_GGUF, Feeder, case, whole, with_a_detour
from support.language_models import BLOCK_KINDS, mean_divergence, tiny_model

from bench import gguf_writer

# Logits are about 1.5 in size, and float32 rounds at every step.
CLOSE = {"atol": 1e-4, "rtol": 0}


def load_gguf(model, tmp_path, **options):
    return rabbet.load(model.write_gguf(tmp_path / "model.gguf"), threads=1, **options)


@pytest.mark.parametrize("name", CASES)
def test_a_folder(name, tmp_path):
    model = case(name)
    loaded = rabbet.load(model.write_folder(tmp_path), threads=1)
    assert_allclose(whole(loaded), model.logits(IDS), **CLOSE)


@pytest.mark.parametrize("name", IN_GGUF)
def test_a_gguf_file(name, tmp_path):
    model = case(name)
    assert_allclose(whole(load_gguf(model, tmp_path)), model.logits(IDS), **CLOSE)


@pytest.mark.slow(share=0.2)
@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("name", CASES)
def test_chunks_of_odd_sizes_and_truncating(name, backend, tmp_path):
    model = case(name)
    found = with_a_detour(model.write_folder(tmp_path), "f32", backend)
    assert_allclose(found, model.logits(IDS), **CLOSE)


@pytest.mark.all_only
@pytest.mark.parametrize("kind", ["F16", "Q8_0"])
def test_opencl(kind, tmp_path):
    model = case("phi3-window", kind)
    found = with_a_detour(model.write_gguf(tmp_path / "model.gguf"), "f16", "opencl")
    assert mean_divergence(model.logits(IDS), found) < (2e-4 if kind == "F16" else 1e-2)


@pytest.mark.parametrize("kind", ["F16", "BF16"])
def test_weights_of_two_bytes(kind, tmp_path):
    model = case("qwen2", kind)
    for loaded in load_gguf(model, tmp_path), rabbet.load(model.write_folder(tmp_path / "folder")):
        assert_allclose(whole(loaded), model.logits(IDS), **CLOSE)


def test_a_cache_of_two_bytes(tmp_path):
    model = case("phi3-window")
    feeder = Feeder(load_gguf(model, tmp_path), "f16")
    assert mean_divergence(model.logits(IDS), feeder.in_chunks()) < 2e-4
    assert {cache.dtype for cache in feeder.caches.values()} == {np.dtype(np.float16)}


@pytest.mark.parametrize("kind", BLOCK_KINDS)
def test_blocks_decode_as_in_the_gguf_package(kind, tmp_path):
    model = tiny_model("llama", kind, num_hidden_layers=1, intermediate_size=256)
    loaded = load_gguf(model, tmp_path, extra_outputs=["token_embd"])
    logits, rows = loaded.run({"input_ids": IDS[None]}).values()
    assert_allclose(rows, model.weights["model.embed_tokens.weight"][IDS], atol=1e-7, rtol=1e-6)
    assert mean_divergence(model.logits(IDS), logits[0]) < 1e-2


def test_joined_matrices_whose_neighbours_turn(monkeypatch, tmp_path):
    model = case("llama-biases")
    tensors = dict(gguf_writer.converted(model.config, model.stored))
    for name in [name for name in tensors if ".attn_q." in name]:
        parts = [tensors.pop(name.replace("_q.", f"_{role}.")) for role in "qkv"]
        tensors[name.replace("_q.", "_qkv.")] = np.concatenate(parts)
    monkeypatch.setattr(gguf_writer, "converted", lambda config, stored: stored.items())
    joined = load_gguf(replace(model, stored=tensors), tmp_path)
    assert_allclose(whole(joined), model.logits(IDS), **CLOSE)


def test_queries_are_shown_in_the_order_of_their_file(tmp_path):
    model, inputs = case("llama-biases"), {"input_ids": IDS[None]}
    name = "model.layers.0.self_attn.q_proj"
    halves = rabbet.load(model.write_folder(tmp_path), extra_outputs=[name]).run(inputs)[name]
    pairs = load_gguf(model, tmp_path, extra_outputs=["blk.0.attn_q"]).run(inputs)["blk.0.attn_q"]
    expected = halves.reshape(len(IDS), -1, 2, 16).swapaxes(2, 3).reshape(pairs.shape)
    assert_allclose(pairs, expected, **CLOSE)


@pytest.mark.parametrize("capacity", [16, 17])
def test_long_rope_goes_by_the_capacity(capacity, tmp_path):
    model, ids = case("phi3-long"), IDS[:9]
    loaded = load_gguf(model, tmp_path)
    found = Feeder(loaded, capacity=capacity).feed(ids)
    assert_allclose(found, model.logits(ids, capacity), **CLOSE)
    assert np.allclose(found, whole(loaded, ids), **CLOSE) == (capacity == 16)


def test_far_positions(tmp_path):
    """Attention depends only on distances, so a window gives the same wherever it lies."""
    model = tiny_model("mistral", sliding_window=3, num_hidden_layers=1)
    feeder = Feeder(rabbet.load(model.write_folder(tmp_path)), capacity=4100)
    for cache in feeder.caches.values():
        cache[:] = 0
    feeder.position = 4090
    # float32 holds an angle of 4,000 to 2e-4.
    assert_allclose(feeder.feed(IDS[:9])[2:], model.logits(IDS[:9])[2:], atol=5e-3)


def test_a_batch(tmp_path):
    model = case("gemma3-layer-types")
    ids = IDS[:22].reshape(2, 11)
    logits = rabbet.load(model.write_folder(tmp_path)).run({"input_ids": ids})["logits"]
    assert_allclose(logits, [model.logits(row) for row in ids], **CLOSE)


@pytest.mark.parametrize("kind", ["F32", "Q4_0"])
def test_both_signatures_give_the_same_bits(kind, tmp_path):
    loaded = load_gguf(case("phi3-window", kind), tmp_path)
    assert_array_equal(Feeder(loaded, capacity=len(IDS)).feed(IDS), whole(loaded))


def test_only_the_rows_that_are_asked_for(tmp_path):
    model = case("llama")
    feeder, expected = Feeder(load_gguf(model, tmp_path)), model.logits(IDS)
    assert feeder.feed(IDS[:5], rows=[]).shape == (0, 96)
    assert_allclose(feeder.feed(IDS[5:], rows=[17, 2]), expected[[22, 7]], **CLOSE)


def test_no_tokens(tmp_path):
    assert whole(load_gguf(case("llama"), tmp_path), IDS[:0]).shape == (0, 96)


def test_a_feed_writes_only_its_own_rows(tmp_path):
    feeder = Feeder(load_gguf(case("llama"), tmp_path))
    feeder.feed(IDS[:5])
    for cache in feeder.caches.values():
        assert_array_equal(np.isnan(cache).any((0, 1, 3)), np.arange(32) >= 5)


def test_tokens_and_positions_out_of_range(tmp_path):
    loaded = load_gguf(case("llama"), tmp_path)
    with pytest.raises(rabbet.Error, match="96"):
        whole(loaded, [1, 96])
    with pytest.raises(rabbet.Error, match="out of range"):
        Feeder(loaded, capacity=4).feed(IDS[:5])


@pytest.mark.parametrize("limit", ["min", "8MiB"])
def test_under_a_memory_limit(limit, tmp_path):
    model = case("llama")
    loaded = load_gguf(model, tmp_path, memory_limit=limit)
    assert_allclose(whole(loaded), model.logits(IDS), **CLOSE)
