"""The decoder against transformers, and the tests' GGUF files against llama.cpp."""

import json
from importlib.util import find_spec

import numpy as np
import pytest
import rabbet
from numpy.testing import assert_allclose
from support.decoder_cases import CASES, IDS, IN_GGUF, PORTABLE, Feeder, case, whole, with_a_detour
from support.language_models import BLOCK_KINDS, mean_divergence
from support.needs import need_package

from bench import gguf_writer

pytestmark = pytest.mark.all_only
CLOSE = {"atol": 1e-4, "rtol": 0}


def in_transformers(folder):
    need_package("transformers")
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(
        folder, dtype="float32", attn_implementation="eager"
    )


def logits_of(peer, ids=IDS):
    import torch

    with torch.no_grad():
        return peer(torch.tensor(np.array([ids]))).logits[0].numpy()


@pytest.mark.parametrize("name", CASES)
def test_each_case(name, tmp_path):
    model = case(name)
    paths = [model.write_folder(tmp_path / "ours"), tmp_path / "theirs"]
    peer = in_transformers(paths[0])
    expected = logits_of(peer)
    assert_allclose(model.logits(IDS), expected, **CLOSE)

    peer.save_pretrained(paths[1])  # In the newer spelling.
    if name in IN_GGUF:
        paths.append(model.write_gguf(tmp_path / "model.gguf"))
    for path in paths:
        assert_allclose(with_a_detour(path, "f32"), expected, **CLOSE)
    assert mean_divergence(expected, with_a_detour(paths[-1], "f16")) < 2e-4


@pytest.mark.parametrize(
    ("name", "kind"),
    [("llama", kind) for kind in BLOCK_KINDS]
    + [(name, "Q4_0") for name in ("qwen2", "qwen3", "gemma3", "phi3-partial")],
)
def test_quantized(name, kind, tmp_path):
    model = case(name, kind)
    expected = logits_of(in_transformers(model.write_folder(tmp_path / "folder")))
    path = model.write_gguf(tmp_path / "model.gguf")
    assert mean_divergence(expected, with_a_detour(path, "f16")) < 1e-2


def test_gemma_with_its_part_for_pictures(tmp_path):
    text = in_transformers(case("gemma3-linear").write_folder(tmp_path / "text"))
    from transformers import Gemma3Config, Gemma3ForConditionalGeneration

    sizes = "hidden_size", "intermediate_size", "image_size", "patch_size"
    vision = dict.fromkeys(sizes, 8) | {"num_hidden_layers": 1, "num_attention_heads": 1}
    config = Gemma3Config(text_config=text.config, vision_config=vision, mm_tokens_per_image=1)
    peer = Gemma3ForConditionalGeneration(config).eval()
    peer.model.language_model.load_state_dict(text.model.state_dict())
    peer.save_pretrained(tmp_path / "both")
    assert_allclose(whole(rabbet.load(tmp_path / "both")), logits_of(peer), **CLOSE)


@pytest.mark.parametrize(
    "model_type", ["llama", "mistral", "qwen2", "qwen3", "gemma3_text", "phi3"]
)
def test_the_defaults_of_absent_keys(model_type, tmp_path):
    """Only the sizes that would make the model large are given."""
    need_package("transformers")
    from transformers import AutoConfig, AutoModelForCausalLM

    given = {"hidden_size": 64, "intermediate_size": 8, "num_hidden_layers": 6, "vocab_size": 96}
    given["pad_token_id"] = None
    config = AutoConfig.for_model(model_type, **given)
    config.initializer_range = 0.1
    peer = AutoModelForCausalLM.from_config(config).eval()
    peer.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(given | {"model_type": model_type}))
    loaded = rabbet.load(tmp_path)
    assert loaded.metadata["trained_context"] == str(config.max_position_embeddings)
    assert_allclose(whole(loaded), logits_of(peer), **CLOSE)


def test_smollm2(hub, tmp_path):
    names = "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"
    (folder,) = {hub("HuggingFaceTB/SmolLM2-135M-Instruct", name).parent for name in names}
    ids = [504, 3575, 282, 4649, 314, 7042, 30, 378, 3575, 282, 4521, 314]
    expected = logits_of(in_transformers(folder), ids)
    for path in folder, gguf_writer.convert(folder, tmp_path / "model.gguf"):
        found = Feeder(rabbet.load(path), "f16").in_chunks(np.array(ids), (11, 1))
        assert mean_divergence(expected, found) < 2e-4


@pytest.mark.skipif(
    not find_spec("llama_cpp"),
    reason="llama-cpp-python takes minutes to build, so only the benchmark installs it",
)
@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, "F32") for name in PORTABLE] + [("llama", kind) for kind in BLOCK_KINDS],
)
def test_llama_cpp_reads_the_files_alike(name, kind, tmp_path):
    from llama_cpp import Llama

    model = case(name, kind)
    path = model.write_gguf(tmp_path / "model.gguf")
    peer = Llama(
        str(path), n_ctx=256, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False
    )
    peer.eval(IDS.tolist())
    found = peer.scores[: len(IDS)]
    assert mean_divergence(model.logits(IDS), found) < (2e-4 if kind == "F32" else 1e-2)
