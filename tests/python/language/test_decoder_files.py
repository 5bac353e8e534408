"""GGUF files and Hugging Face folders: as people save them, damaged, and of other designs."""

import json
import struct

import gguf
import numpy as np
import pytest
import rabbet
from numpy.testing import assert_allclose, assert_array_equal
from support.decoder_cases import FULL, IDS, LINEAR, SLIDING, YARN, case, long_rope, whole
from support.language_models import tiny_model

EMBEDDING = "model.embed_tokens.weight"


@pytest.fixture
def llama():
    return tiny_model(num_hidden_layers=1)


def assert_answers_as(path, model, **options):
    found = whole(rabbet.load(path, threads=1, **options))
    assert_allclose(found, model.logits(IDS), atol=1e-4, rtol=0)


def assert_refused(path, message):
    with pytest.raises(rabbet.Error, match=message):
        rabbet.load(path)


def edit_json(path, drop=(), **changes):
    kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in drop}
    path.write_text(json.dumps(kept | changes))


def as_in_the_hubs_cache(folder):
    """Moves the files to blobs/, and links to them from the folder."""
    (folder.parent / "blobs").mkdir()
    for i, file in enumerate(list(folder.iterdir())):
        file.rename(folder.parent / f"blobs/{i}")
        file.symlink_to(f"../blobs/{i}")


def with_keys(**keys):
    """A writer's hook that sets keys, whose dots are written as two underscores."""

    def add(writer):
        for key, value in keys.items():
            writer.add_key_value(key.replace("__", "."), value, gguf.GGUFValueType.get_type(value))

    return add


# What a model says of itself.


def test_signatures_and_metadata(llama, tmp_path):
    llama.write_folder(tmp_path)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [7, 2, -1, 96]}')
    model = rabbet.load(tmp_path)
    assert model.metadata == {
        "architecture": "llama",
        "vocabulary": "96",
        "trained_context": "256",
        "stop_tokens": "2,7",
    }
    assert model.signatures == ["main", "feed_f16", "feed_f32", "batch_f16", "batch_f32"]
    assert [(i.name, i.shape) for i in model.outputs] == [("logits", ("batch", "tokens", 96))]
    assert [(i.name, i.dtype, i.shape) for i in model.signature("feed_f16").inputs] == [
        ("input_ids", np.int64, (1, "tokens")),
        ("position", np.int64, (1,)),
        ("rows", np.int64, ("rows",)),
        ("past.0.key", np.float16, (1, 2, "capacity", 16)),
        ("past.0.value", np.float16, (1, 2, "capacity", 16)),
    ]
    with pytest.raises(rabbet.Error, match="no signature 'feed'"):
        model.signature("feed")


def test_the_stop_tokens_of_gguf(llama, tmp_path):
    keys = with_keys(
        tokenizer__ggml__eos_token_id=9,
        tokenizer__ggml__eot_token_id=4,
        tokenizer__ggml__tokens=["a", "<end_of_turn>", "b"],
    )
    model = rabbet.load(llama.write_gguf(tmp_path / "a.gguf", keys))
    assert model.metadata["stop_tokens"] == "1,4,9"


def test_the_command(llama, tmp_path, cli):
    paths = {
        "gguf": llama.write_gguf(tmp_path / "a.gguf"),
        "safetensors": llama.write_folder(tmp_path),
    }
    for name, path in paths.items():
        report = json.loads(cli("inspect", path, "--json").stdout)
        counts = {use["name"]: use["count"] for use in report["operators"]}
        assert report["format"] == name
        assert counts == {"Attention": 1, "Embedding": 1, "Linear": 8, "RMSNorm": 3}
    for signature in "main", "feed_f16":
        assert "ffn_down" in cli("plan", paths["gguf"], "--signature", signature, "--json").stdout
        assert "median" in cli("bench", paths["gguf"], "--signature", signature, "--runs", 1).stdout


# GGUF.


def test_gguf_from_bytes_and_version_2(llama, tmp_path):
    content = llama.write_gguf(tmp_path / "a.gguf").read_bytes()
    assert_answers_as(content[:4] + struct.pack("<I", 2) + content[8:], llama)


@pytest.mark.parametrize("alignment", [8, 4096])
def test_gguf_with_another_alignment_and_a_long_header(llama, alignment, tmp_path):
    def add(writer):
        writer.add_custom_alignment(alignment)
        writer.add_token_list([f"token {i}" for i in range(20_000)])
        writer.add_array("nested", [[1, 2], ["a"]])

    assert_answers_as(llama.write_gguf(tmp_path / "a.gguf", add), llama)


def test_gguf_with_parts_for_pictures(llama, tmp_path):
    def add(writer):
        writer.add_uint32("llama.vision.block_count", 1)
        writer.add_tensor("v.patch_embd.weight", np.ones(3, np.float32))

    assert_answers_as(llama.write_gguf(tmp_path / "a.gguf", add), llama)


def test_gguf_in_parts(llama, tmp_path):
    (tmp_path / "snapshot").mkdir()
    first = llama.write_gguf(tmp_path / "snapshot/a.gguf", tensors_per_part=5)
    _, second, third = sorted(first.parent.iterdir())
    as_in_the_hubs_cache(first.parent)
    assert_answers_as(first, llama)
    assert_refused(second, "open the one that ends in '-00001-of-00003.gguf'")
    assert_refused(first.read_bytes(), "3 parts, so it must be opened by its path")
    assert_refused(first.resolve(), "name must end in '-00001-of-00003.gguf'")
    third.unlink()
    assert_refused(first, "cannot open the part .*a-00003-of-00003.gguf")
    third.symlink_to(second)
    assert_refused(first, "it is not part 3 of 3")


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("mistral-window", {"llama__attention__sliding_window": 6}),
        ("llama", {"llama__expert_count": 0, "llama__attention__head_count_kv": [2, 2]}),
        ("gemma3-layer-types", {"gemma3__attention__sliding_window_pattern": [False, True]}),
        (
            "gemma3-period",
            {"gemma3__attention__sliding_window_pattern": 2, "gemma3__attention__scale": 20**-0.5},
        ),
    ],
)
def test_gguf_keys_of_other_writers(name, keys, tmp_path):
    model = case(name)
    assert_answers_as(model.write_gguf(tmp_path / "a.gguf", with_keys(**keys)), model)


@pytest.mark.slow
def test_the_largest_gemma_scales_its_scores_by_its_width(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "head_dim": 4, "num_hidden_layers": 62}
    model = tiny_model("gemma3_text", query_pre_attn_scalar=2, **sizes)
    found = whole(rabbet.load(model.write_gguf(tmp_path / "a.gguf")))
    assert_array_equal(found, whole(rabbet.load(model.write_folder(tmp_path))))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"general__architecture": "mamba"}, "architecture 'mamba' is not supported; .* qwen3"),
        ({"general__type": "adapter"}, "of the type 'adapter'"),
        ({"general__alignment": 0}, "'general.alignment' must be a power of two"),
        ({"llama__expert_count": 8}, "'llama.expert_count' is 8"),
        ({"llama__final_logit_softcapping": 30.0}, "'llama.final_logit_softcapping' is 30"),
        ({"llama__attention__causal": False}, "'llama.attention.causal' is 0"),
        ({"llama__attention__value_length": 8}, "'llama.attention.value_length' is 8"),
        ({"llama__logit_scale": 0.5}, "'llama.logit_scale' is not supported"),
        ({"prism__hadamard__version": 1}, "'prism.hadamard.version' is not supported"),
        ({"llama__rope__scaling__type": "cubic"}, "scaling 'cubic' is not supported"),
        ({"llama__rope__scaling__type": "longrope"}, "LongRoPE needs the tensors"),
        ({"llama__rope__dimension_count": 18}, "exceeds the size of a head"),
        ({"llama__rope__dimension_count": 7}, "7 features of a head cannot turn"),
        ({"llama__rope__freq_base": float("nan")}, "'llama.rope.freq_base' must be positive"),
        ({"llama__rope__freq_base": 1.0}, "base must be more than 1"),
        ({"llama__feed_forward_length": [96, 64]}, "differs between layers"),
        ({"llama__feed_forward_length": 32}, r"'blk.0.ffn_down.weight' has the shape \[64,96\]"),
        ({"llama__attention__head_count": 0}, "'llama.attention.head_count' must be from 1"),
        ({"llama__attention__head_count_kv": 3}, "4 heads cannot share 3"),
        ({"llama__block_count": 2}, "'blk.1.attn_norm.weight' is missing"),
        ({"llama__block_count": 2**30}, "past the limit nodes"),
        ({"llama__block_count": "one"}, "'llama.block_count' must hold whole numbers"),
    ],
)
def test_gguf_keys_that_are_refused(llama, keys, message, tmp_path):
    assert_refused(llama.write_gguf(tmp_path / "a.gguf", with_keys(**keys)), message)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("IQ2_XXS", "tensor 'extra': the GGUF type IQ2_XXS is not supported"),
        ("MXFP4", "tensor 'extra': the GGUF type MXFP4 is not supported"),
        ("Q4_0", "tensor 'extra' is no part of the architecture 'llama'"),
    ],
)
def test_gguf_tensors_that_are_refused(llama, kind, message, tmp_path):
    ggml_type = gguf.GGMLQuantizationType[kind]
    block = np.zeros((1, gguf.GGML_QUANT_SIZES[ggml_type][1]), np.uint8)
    path = llama.write_gguf(
        tmp_path / "a.gguf", lambda w: w.add_tensor("extra", block, raw_dtype=ggml_type)
    )
    assert_refused(path, message)


def test_damaged_gguf(llama, tmp_path):
    content = llama.write_gguf(tmp_path / "a.gguf").read_bytes()

    def patched(at, layout, *values):
        return content[:at] + struct.pack(layout, *values) + content[at + struct.calcsize(layout) :]

    shape = content.index(b"token_embd.weight") + len("token_embd.weight") + 4
    for damaged, message in [
        (patched(4, "<I", 1), "version 1 is not supported"),
        (patched(4, ">I", 3), "big-endian"),
        (patched(16, "<Q", 2**63), "GGUF"),
        (patched(24, "<Q", 2**64 - 1), "a name in the GGUF header has"),
        (patched(shape, "<QQ", 2**62, 2**62), "too large"),
        (patched(shape, "<QQI", 48, 96, 2), "not whole blocks of Q4_0"),
        (patched(shape, "<QQ", 64, 200), "overlap"),
        (patched(shape + 16, "<I", 99), "type 99 is unknown"),
        (patched(shape + 20, "<Q", 2**64 - 8), "past the end of the file"),
        (content[:100], "ends within its GGUF header"),
        (content[:-1], "'output.weight': .* may be cut off"),
    ]:
        assert_refused(damaged, message)


# Folders.


def test_shards_in_the_hubs_cache_with_a_byte_order_mark(llama, tmp_path):
    folder = llama.write_folder(tmp_path / "snapshot", shards=3)
    for path in folder.glob("*.json"):
        path.write_text(path.read_text(), encoding="utf-8-sig")
    as_in_the_hubs_cache(folder)
    assert_answers_as(folder, llama, copy_file=True)


def test_the_newer_spelling(tmp_path):
    model = case("qwen2-yarn")
    config = model.write_folder(tmp_path) / "config.json"
    edit_json(config, ["rope_scaling", "rope_theta"], rope_parameters=YARN | {"rope_theta": 200})
    assert_answers_as(tmp_path, model)

    model = case("gemma3-linear")
    model.write_folder(tmp_path)
    parameters = {FULL: LINEAR | {"rope_theta": 200}, SLIDING: {"rope_theta": 50}}
    edit_json(
        config, ["rope_scaling", "rope_theta", "rope_local_base_freq"], rope_parameters=parameters
    )
    assert_answers_as(tmp_path, model)


def test_the_oldest_spelling(tmp_path):
    model = case("phi3-long")
    scaling = long_rope(8) | {"rope_type": None, "type": "su"}
    edit_json(model.write_folder(tmp_path) / "config.json", rope_scaling=scaling)
    assert_answers_as(tmp_path, model)


@pytest.mark.parametrize(
    ("prefix", "other"),
    [
        ("language_model.model.", "vision_tower.head.weight"),
        ("model.language_model.", "model.multi_modal_projector.norm.weight"),
        ("", "layers.0.self_attn.rotary_emb.inv_freq"),
    ],
)
def test_gemma_under_a_nested_config(prefix, other, tmp_path):
    model, nested = case("gemma3-layer-types"), case("gemma3-layer-types")
    nested.config = {"model_type": "gemma3", "text_config": model.config, "eos_token_id": [5]}
    nested.stored = {prefix + name.removeprefix("model."): x for name, x in model.stored.items()}
    nested.stored[other] = np.ones(3, np.float32)
    assert_answers_as(nested.write_folder(tmp_path), model)
    assert rabbet.load(tmp_path).metadata["stop_tokens"] == "2,5"


@pytest.mark.parametrize("names", [["lm_head.weight"], ["lm_head.weight", EMBEDDING]])
def test_a_tied_matrix_by_either_name(names, tmp_path):
    model, saved = case("llama-tied"), case("llama-tied")
    saved.stored |= dict.fromkeys(names, saved.stored.pop(EMBEDDING))
    assert_answers_as(saved.write_folder(tmp_path), model)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mixtral"}, "architecture 'mixtral' is not supported; .* mistral"),
        ({"model_type": None}, "'model_type' is missing"),
        ({"hidden_act": "relu2"}, "activation 'relu2' is not supported"),
        ({"quantization_config": {"bits": 4}}, "'quantization_config' is not supported"),
        ({"num_local_experts": 8}, "'num_local_experts' is not supported"),
        ({"final_logit_softcapping": 30.0}, "'final_logit_softcapping' is not supported"),
        ({"use_bidirectional_attention": True}, "'use_bidirectional_attention' is not supported"),
        ({"is_causal": False}, "'is_causal' must be true"),
        ({"partial_rotary_factor": 0.5}, "'partial_rotary_factor' is not supported"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "scaling 'dynamic' is not supported"),
        ({"rope_scaling": {"type": "linear"}}, "'rope_scaling.factor' is missing"),
        ({"rope_scaling": long_rope(3)}, "expected 8 rotary factors, found 3"),
        ({"rope_parameters": {"mrope_section": [4, 4]}}, "'rope_parameters.mrope_section' is not"),
        ({"layer_types": ["linear_attention"]}, "layer type 'linear_attention' is not supported"),
        ({"layer_types": [FULL, FULL]}, "'layer_types' lists 2 layers, not 1"),
        ({"layer_types": [SLIDING]}, "uses no 'sliding_window'"),
        ({"hidden_size": "64"}, "'hidden_size' has a value of type string"),
        ({"hidden_size": 64.5}, "'hidden_size' must be a whole number"),
        ({"head_dim": 2**30}, "heads of 1073741824 features are too large"),
        ({"vocab_size": 97}, r"has the shape \[96,64\], but the settings ask for \[97,64\]"),
        ({"attention_bias": True}, "'model.layers.0.self_attn.o_proj.bias' is missing"),
    ],
)
def test_settings_that_are_refused(llama, changes, message, tmp_path):
    llama.config |= changes
    assert_refused(llama.write_folder(tmp_path), message)


def test_tensors_that_are_refused(llama, tmp_path):
    llama.stored["score.weight"] = np.ones(2, np.float32)
    assert_refused(llama.write_folder(tmp_path), "'score.weight' is no part of the architecture")
    llama.stored["score.weight"] = np.ones(2, np.int8)
    assert_refused(llama.write_folder(tmp_path), "'score.weight': the type I8 is not supported")
    del llama.stored["score.weight"], llama.stored["lm_head.weight"]
    assert_refused(llama.write_folder(tmp_path), "'lm_head.weight' is missing")


def test_damaged_safetensors(llama, tmp_path):
    path = llama.write_folder(tmp_path) / "model.safetensors"
    assert_refused(path, "open the folder that has it")
    content = path.read_bytes()

    def holding(**changes):
        entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
        header = json.dumps({"a": entry | changes, "b": entry}).encode()
        return struct.pack("<Q", len(header)) + header + bytes(8)

    for damaged, message in [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (content[:5], "too short"),
        (content[:100], "cut off"),
        (content[:-1], "past the end of the file"),
        (content[:8] + b"[" + content[9:], "model.safetensors: .*parse error"),
        (holding(shape=[-2]), "'shape' must hold whole numbers"),
        (holding(shape=[2**40, 2**40]), "too large"),
        (holding(data_offsets=[8, 0]), r"offsets \[8,0\] do not fit"),
        (holding(), "tensor 'b': its data overlap"),
    ]:
        path.write_bytes(damaged)
        assert_refused(tmp_path, message)
    path.unlink()
    assert_refused(tmp_path, "neither model.safetensors nor model.safetensors.index.json")


def test_shards_stay_under_the_folder(llama, tmp_path):
    outside = llama.write_folder(tmp_path / "other") / "model.safetensors"
    folder = llama.write_folder(tmp_path / "model", shards=2)
    index = folder / "model.safetensors.index.json"
    (folder / "link").symlink_to(outside)
    for place in "../other/model.safetensors", str(outside), "link":
        edit_json(index, weight_map={EMBEDDING: place})
        assert_refused(folder, "is not a file under the model's folder")
    edit_json(index, weight_map={EMBEDDING: "absent"})
    assert_refused(folder, "cannot open the shard")
    edit_json(index, weight_map={EMBEDDING: "model-00002-of-00002.safetensors"})
    assert_refused(folder, f"has no tensor '{EMBEDDING}'")
