"""What onnxruntime-genai's own builder makes of small models, against transformers."""

import json
import runpy
import sys

import numpy as np
import pytest
import rabbet
from numpy.testing import assert_array_equal
from support.decoder_cases import FULL, IDS, ODD_CHUNKS, SLIDING, long_rope
from support.language_models import mean_divergence, tiny_model
from support.needs import need_package
from support.onnx_builder import ort_run

pytestmark = pytest.mark.all_only

BYTES = 256
# The builder takes a window only from "layer_types", which Mistral does not have.
WINDOWED = {"sliding_window": 5, "use_sliding_window": True, "layer_types": [FULL, SLIDING]}
LONG = {"original_max_position_embeddings": 16, "rope_scaling": long_rope(8) | {"type": "longrope"}}
MODELS = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "mistral": ("mistral", {}),
    "qwen2": ("qwen2", WINDOWED),
    "qwen3": ("qwen3", {}),
    "gemma3": ("gemma3_text", {}),
    "phi3": ("phi3", {}),
    "phi3-long": ("phi3", LONG),
}


def byte_tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def flatten_rotary_settings(_, config):
    """The builder reads Gemma 3's only as older versions of transformers held them."""
    kinds = config.rope_parameters
    config.rope_parameters = kinds[FULL]
    config.rope_theta = kinds[FULL]["rope_theta"]
    config.rope_local_base_freq = kinds[SLIDING]["rope_theta"]


@pytest.fixture
def build(tmp_path, monkeypatch):
    """build(name, precision) gives the model in transformers, and the builder's folder."""
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    need_package("onnxruntime_genai")
    from onnxruntime_genai.models import builder
    from transformers import AutoModelForCausalLM

    monkeypatch.setattr(builder.Gemma3Model, "make_config_init", flatten_rotary_settings)

    def build(name, precision):
        model_type, settings = MODELS[name]
        tiny = tiny_model(model_type, vocab_size=BYTES, pad_token_id=0, **settings)
        source = tiny.write_folder(tmp_path / "source", tokenizer=byte_tokenizer())
        peer = AutoModelForCausalLM.from_pretrained(source, attn_implementation="eager")
        architectures = {"architectures": [type(peer).__name__]}
        (source / "config.json").write_text(json.dumps(tiny.config | architectures))
        tokenizer_class = {"tokenizer_class": "PreTrainedTokenizerFast"}
        (source / "tokenizer_config.json").write_text(json.dumps(tokenizer_class))
        places = ["-i", source, "-o", tmp_path / "built", "-c", tmp_path / "cache"]
        options = ["-e", "cpu", "-p", precision, "--extra_options", "hf_token=false"]
        monkeypatch.setattr(sys, "argv", ["builder", *map(str, places), *options])
        runpy.run_path(builder.__file__, run_name="__main__")
        return peer, tmp_path / "built"

    return build


def fed_in_chunks(folder):
    """The logits of IDS, which must not depend on the chunks or on what was truncated."""
    sequence = rabbet.load_language_model(folder, context=32).sequence()
    chunks = np.split(IDS, np.cumsum(ODD_CHUNKS[:-1]))
    logits = np.concatenate([sequence.feed(chunk, all_logits=True) for chunk in chunks])
    sequence.truncate(4)
    sequence.feed(IDS[::-1])
    sequence.truncate(4)
    assert_array_equal(sequence.feed(IDS[4:], all_logits=True), logits[4:])
    return logits


@pytest.mark.parametrize("name", MODELS)
def test_a_float_build_against_transformers(name, build):
    import torch

    peer, folder = build(name, "fp32")
    with torch.no_grad():
        expected = peer(torch.tensor(IDS[None])).logits[0].numpy()
    assert mean_divergence(expected, fed_in_chunks(folder)) < 2e-4


@pytest.mark.parametrize("name", MODELS)
def test_a_4_bit_build_against_onnx_runtime(name, build):
    _, folder = build(name, "int4")
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    feeds = {"input_ids": IDS[None], "attention_mask": np.ones_like(IDS[None])}
    if "position_ids" in decoder["inputs"]:
        feeds["position_ids"] = np.arange(len(IDS))[None]
    past = np.zeros((1, decoder["num_key_value_heads"], len(IDS), decoder["head_size"]), np.float32)
    for layer in range(decoder["num_hidden_layers"]):
        feeds |= {f"past_key_values.{layer}.{kind}": past for kind in ("key", "value")}
    expected = ort_run(str(folder / "model.onnx"), feeds)["logits"][0]
    assert mean_divergence(expected, fed_in_chunks(folder)) < 1e-2
