"""Language models that are loaded with an adapter, against NumPy on the merged weights."""

import json
import math
import pickle

import ml_dtypes
import numpy as np
import pytest
import rabbet
from numpy.testing import assert_allclose, assert_array_equal
from support.adapters import (
    TENSORS,
    WRAPPER,
    linear_layers,
    merged,
    random_adapter,
    write_adapter,
    write_with_other_qkv,
)
from support.decoder_cases import IDS, case
from support.language_models import mean_divergence
from support.served_models import babbler, byte_tokenizer

CLOSE = {"atol": 1e-4, "rtol": 0}
QUERY = "model.layers.1.self_attn.q_proj"
DOWN, UP = (f"{WRAPPER}{QUERY}.lora_{half}.weight" for half in "AB")


def load(path, adapter, backend="cpu"):
    return rabbet.load_language_model(path, backend, 1, 32, cache="f32", adapter=adapter)


def in_chunks(lm):
    sequence = lm.sequence()
    return np.vstack([sequence.feed(ids, all_logits=True) for ids in np.split(IDS, [9, 10])])


def on_every_layer(model, folder, dtype=np.float32):
    """The adapter's folder, and the model that it makes."""
    tensors = random_adapter(model, dict.fromkeys(linear_layers(model), 3), dtype)
    return write_adapter(folder, tensors, r=3, lora_alpha=6), merged(model, tensors, lambda _: 2)


@pytest.mark.parametrize(
    "name",
    ["llama-biases"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ("qwen2", "qwen3", "gemma3", "phi3")],
)
def test_one_adapter_fits_a_folder_and_its_gguf_file(name, tmp_path):
    model = case(name)
    adapter, expected = on_every_layer(model, tmp_path / "adapter")
    assert np.abs(expected.logits(IDS) - model.logits(IDS)).max() > 0.1
    for path in model.write_folder(tmp_path / "folder"), model.write_gguf(tmp_path / "m.gguf"):
        assert_allclose(in_chunks(load(path, adapter)), expected.logits(IDS), **CLOSE)


@pytest.mark.all_only
@pytest.mark.parametrize("kind", ["F32", "Q4_0"])
def test_every_backend(backend, kind, tmp_path):
    model = case("llama", kind)
    adapter, expected = on_every_layer(model, tmp_path / "adapter", np.float16)
    found = in_chunks(load(model.write_gguf(tmp_path / "m.gguf"), adapter, backend))
    assert mean_divergence(expected.logits(IDS), found) < (1e-6 if kind == "F32" else 1e-2)
    assert mean_divergence(model.logits(IDS), found) > 0.1


@pytest.mark.parametrize("name", ["llama", "phi3"])
def test_a_file_that_joins_or_parts_queries_keys_and_values(name, tmp_path):
    model = case(name)
    modules = [each for each in linear_layers(model) if not each.endswith("0.self_attn.k_proj")]
    tensors = random_adapter(model, dict.fromkeys(modules, 2))
    adapter = write_adapter(tmp_path / "adapter", tensors, r=2, lora_alpha=3)
    lm = load(write_with_other_qkv(model, tmp_path / "m.gguf"), adapter)
    assert_allclose(in_chunks(lm), merged(model, tensors, lambda _: 1.5).logits(IDS), **CLOSE)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_patterns_the_root_of_the_rank_and_a_tied_head(dtype, tmp_path):
    model = case("llama-tied")
    first, value = "model.layers.0.mlp.up_proj", "model.layers.1.self_attn.v_proj"
    ranks = {QUERY: 5, first: 2, value: 4, "lm_head": 4}
    alphas = {QUERY: 1, first: 3, value: 7, "lm_head": 3}
    tensors = random_adapter(model, ranks, dtype)
    adapter = write_adapter(
        tmp_path / "adapter",
        tensors
        | {f"{WRAPPER}lm_head.base_layer.weight": model.stored["model.embed_tokens.weight"]},
        r=4,
        lora_alpha=3,
        use_rslora=True,
        rank_pattern={"proj": 9, "^q_proj": 9, "q_proj": 5, r"layers\.0\..*_proj": 2},
        alpha_pattern={f"^{QUERY}": 1, r"\d.self_attn.[qv]_proj": 7},
        use_dora=False,
        loftq_config={},
        a_later_setting=None,
    )
    expected = merged(model, tensors, lambda module: alphas[module] / math.sqrt(ranks[module]))
    lm = load(model.write_gguf(tmp_path / "m.gguf"), adapter)
    assert_allclose(in_chunks(lm), expected.logits(IDS), **CLOSE)


def test_a_batch_a_pickle_and_the_command(cli, tmp_path, monkeypatch):
    model = babbler()
    _, expected = on_every_layer(model, tmp_path / "adapter")
    folder = model.write_folder(tmp_path / "folder", tokenizer=byte_tokenizer())
    whole = expected.write_folder(tmp_path / "merged", tokenizer=byte_tokenizer())
    monkeypatch.chdir(tmp_path)
    lm = load(folder, "adapter")
    monkeypatch.chdir(folder)
    assert_array_equal(in_chunks(pickle.loads(pickle.dumps(lm))), in_chunks(lm))

    def tokens_of(lm):
        batch = lm.batch(2)
        generations = [batch.generate(prompt, max_tokens=6) for prompt in ("Once", "A")]
        while batch.free < batch.size:
            batch.advance(1)
        return [generation.tokens for generation in generations]

    tokens = tokens_of(load(whole, None))
    assert tokens_of(lm) == tokens != tokens_of(load(folder, None))
    options = "--adapter", tmp_path / "adapter", "--max-tokens", 6, "--cache", "f32", "--json"
    assert json.loads(cli("generate", folder, "Once", *options).stdout)["tokens"] == tokens[0]


def zeros(*shape):
    return np.zeros(shape, np.float32)


# The settings and the tensors that are changed, and the error. None takes a tensor away.
REFUSALS = {
    "another method": ({"peft_type": "IA3"}, {}, "'peft_type' is 'IA3'"),
    "DoRA": ({"use_dora": True}, {}, "'use_dora' is not supported"),
    "whole modules": ({"modules_to_save": ["norm"]}, {}, "'modules_to_save' is not supported"),
    "biases": ({"bias": "all"}, {}, "'bias' is 'all'"),
    "a bias of its own": ({"lora_bias": True}, {}, "'lora_bias' is not supported"),
    "an unknown setting": ({"later": {"a": 1}}, {}, "'later' is not supported"),
    "changed weights": ({"init_lora_weights": "pissa"}, {}, "'init_lora_weights' is 'pissa'"),
    "no rank": ({"r": 0}, {}, "'r'"),
    "another rank": ({"r": 4}, {}, r"lora_A.weight' has the shape \[2,64\].*\[4,64\]"),
    "a broken pattern": ({"rank_pattern": {"(": 2}}, {}, r"'rank_pattern.\(' is no regular"),
    "a slow pattern": ({"alpha_pattern": {r"(.*)*(.*)*\d": 2}}, {}, "takes too long"),
    "another width": ({}, {UP: zeros(32, 2)}, r"lora_B.weight' has the shape \[32,2\]"),
    "one half": ({}, {DOWN: None}, "q_proj.lora_A.weight' is missing"),
    "integers": ({}, {UP: np.zeros((64, 2), np.int64)}, "holds integers"),
    "no tensors": ({}, {UP: None, DOWN: None}, "holds no tensors"),
    "another layer": ({}, {DOWN.replace(".1.", ".2."): zeros(2, 64)}, "layers.2.* is no part"),
    "an embedding": (
        {},
        {f"{WRAPPER}model.embed_tokens.lora_embedding_A": zeros(2, 96)},
        "lora_embedding_A' is no part",
    ),
    "another head": (
        {},
        {f"{WRAPPER}lm_head.base_layer.weight": zeros(96, 64)},
        "base_layer.weight' is no part",
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return case("llama").write_folder(tmp_path_factory.mktemp("llama"))


@pytest.mark.parametrize(("settings", "changes", "message"), REFUSALS.values(), ids=REFUSALS)
def test_what_is_not_understood_is_refused(settings, changes, message, folder, tmp_path):
    tensors = {DOWN: zeros(2, 64), UP: zeros(64, 2)} | changes
    tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    adapter = write_adapter(tmp_path, tensors, **{"r": 2} | settings)
    with pytest.raises(rabbet.Error, match=f"the adapter .*{message}"):
        load(folder, adapter)


def test_what_is_no_adapter(folder, tmp_path):
    (write_adapter(tmp_path, {}) / TENSORS).unlink()
    for adapter, message in [
        (folder, "folder that has adapter_config.json"),
        (tmp_path / "none", "folder that has adapter_config.json"),
        (tmp_path, f"folder that has {TENSORS}"),
        ("", "path of a folder"),
        (3, "path of a folder"),
    ]:
        with pytest.raises(rabbet.Error, match=message):
            load(folder, adapter)
    (tmp_path / "genai_config.json").write_text("{}")
    with pytest.raises(rabbet.Error, match="ONNX folder takes no adapter"):
        load(tmp_path, tmp_path)
