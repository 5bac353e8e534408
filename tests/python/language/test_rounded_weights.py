"""`weights` quantizes as a model loads, to the blocks that the gguf package makes."""

import pickle
from dataclasses import replace

import gguf
import numpy as np
import pytest
import rabbet
from support.decoder_cases import IDS
from support.language_models import mean_divergence, tiny_model

EDGES = "model.embed_tokens.weight", "lm_head.weight"


def logits_of(lm):
    return lm.sequence().feed(IDS, all_logits=True)


def in_blocks(weights, kind):
    return gguf.quantize(weights, gguf.GGMLQuantizationType[kind]) if weights.ndim == 2 else weights


@pytest.mark.parametrize("kind", ["F32", "F16"])
@pytest.mark.parametrize("tied", [False, True])
def test_int8_is_the_file_in_blocks(kind, tied, tmp_path):
    model = tiny_model(kind=kind, tie_word_embeddings=tied, intermediate_size=64)
    stored = {name: in_blocks(x, "Q8_0") for name, x in model.weights.items()}
    rounded = replace(model, kind="Q8_0", stored=stored).write_gguf(tmp_path / "blocks.gguf")
    expected = logits_of(rabbet.load_language_model(rounded))
    for path in model.write_gguf(tmp_path / "floats.gguf"), rounded:
        lm = rabbet.load_language_model(path, "cpu", 1, 64, "int8")
        assert np.array_equal(logits_of(pickle.loads(pickle.dumps(lm))), expected)


@pytest.mark.parametrize("architecture", ["llama", "phi3"])
def test_int4_keeps_the_embedding_and_the_head_wider(architecture, tmp_path):
    model = tiny_model(architecture, intermediate_size=64)
    decoded = dict(model.weights)
    for name, x in model.weights.items():
        kind = "Q8_0" if name in EDGES else "Q4_0"
        if x.ndim == 2:
            decoded[name] = gguf.dequantize(in_blocks(x, kind), gguf.GGMLQuantizationType[kind])
    expected = replace(model, stored=decoded).logits(IDS)
    found = logits_of(rabbet.load_language_model(model.write_folder(tmp_path), weights="int4"))
    assert mean_divergence(expected, found) < mean_divergence(expected, model.logits(IDS)) / 20


def test_what_cannot_be_quantized_is_named(tmp_path):
    model = tiny_model()
    model.stored["model.layers.1.self_attn.o_proj.weight"][3, 4] = np.nan
    folder = model.write_folder(tmp_path)
    with pytest.raises(rabbet.Error, match=r"o_proj' cannot be quantized"):
        rabbet.load_language_model(folder, weights="int8")
    with pytest.raises(rabbet.Error, match="weights must be 'int4', 'int8' or None"):
        rabbet.load_language_model(folder, weights="q4")
