"""Language models, from folders and from GGUF, against the gguf package and a NumPy decoder."""

import json
from functools import cache, partial
from importlib.util import find_spec

import gguf
import numpy as np
import pytest
import rabbet
from support import tokenizer_files as tokenizers
from support.decoder_cases import CASES, IDS, PORTABLE, case, whole
from support.exported_models import Genai
from support.language_models import mean_divergence, tiny_model
from tokenizers import AddedToken, Tokenizer

from bench import gguf_writer

TEXTS = tokenizers.corpus()
SEEN, VOCABULARY = 260, 1024
FAMILIES = "llama", "qwen2", "qwen3", "gemma3_text", "phi3"
EXPRESSIBLE = [*PORTABLE, "phi3-window"]
sampled = pytest.mark.slow(share=0.15)
needs_llama_cpp = pytest.mark.skipif(
    not find_spec("llama_cpp"),
    reason="llama-cpp-python takes minutes to build, so only the benchmark installs it",
)


@pytest.fixture
def target(tmp_path):
    return tmp_path / "target.gguf"


@pytest.fixture
def quantize(target):
    return lambda source, *arguments, **options: rabbet.quantize(
        source, target, *arguments, threads=1, **options
    )


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def types_of(path):
    """Of the matrices."""
    matrices = {name: t for name, t in tensors_of(path).items() if len(t.shape) == 2}
    return {name.removesuffix(".weight"): t.tensor_type.name for name, t in matrices.items()}


def keys_of(path):
    fields = gguf.GGUFReader(path).fields
    return {k: (f.types, f.contents()) for k, f in fields.items() if not k.startswith("GGUF.")}


def values_of(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def logits_of(path, ids=IDS):
    return whole(rabbet.load(path, threads=1), ids)


def relative_error(expected, found):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def speaking_model(family="llama", **settings):
    """Some of its channels are far stronger than others, as in trained models."""
    model = tiny_model(family, vocab_size=VOCABULARY, max_position_embeddings=32, **settings)
    for name, tensor in model.stored.items():
        if name.endswith(("input_layernorm.weight", "v_proj.weight", "up_proj.weight")):
            missing = family == "gemma3_text" and "norm" in name  # It stores them less one.
            tensor += missing
            tensor *= 0.3
            tensor[3::11] *= 12
            tensor -= missing
    return model


def folder_of(model, path):
    return model.write_folder(path / "folder", tokenizer=tokenizers.byte_level("smollm"))


def gguf_of(model, path):
    folder = folder_of(model, path)
    add = partial(
        gguf_writer.add_byte_level_tokenizer, folder=folder, size=VOCABULARY, rule="smollm"
    )
    return model.write_gguf(path / "source.gguf", add)


@cache
def unseen_windows():
    ids = tokenizers.byte_level("smollm").encode("".join(TEXTS[SEEN:])).ids
    return np.reshape(ids[: 12 * 32], (12, 32))


def on_unseen_text(model, path):
    """The logits that are expected, and those that are found."""
    found = rabbet.load(path, threads=1).run({"input_ids": unseen_windows()})["logits"]
    return np.stack([model.logits(ids) for ids in unseen_windows()]), found


@pytest.mark.slow(share=0.3, group="folders")
@pytest.mark.parametrize("name", EXPRESSIBLE)
def test_a_folder_becomes_what_the_converter_writes(name, quantize, target, tmp_path):
    model = case(name, "F16")
    quantize(model.write_folder(tmp_path / "folder"), "f16")
    expected, found = tensors_of(model.write_gguf(tmp_path / "converted.gguf")), tensors_of(target)
    assert found.keys() == expected.keys()
    for key, tensor in expected.items():
        assert found[key].tensor_type == tensor.tensor_type
        np.testing.assert_allclose(found[key].data, tensor.data, rtol=1e-6)
    assert relative_error(model.logits(IDS), logits_of(target)) < 1e-4


@pytest.mark.parametrize("name", sorted(CASES.keys() - set(EXPRESSIBLE)))
def test_what_llama_cpp_would_not_follow_is_refused(name, quantize, target, tmp_path):
    with pytest.raises(rabbet.Error, match="GGUF cannot express this model's"):
        quantize(case(name).write_folder(tmp_path / "folder"))
    assert not target.exists()


@pytest.mark.parametrize(
    ("family", "settings"),
    [("mistral", {"sliding_window": 256}), ("gemma3_text", {"sliding_window_pattern": 2})],
)
def test_windows_that_can_be_expressed(family, settings, quantize, target, tmp_path):
    model = tiny_model(family, "F16", **settings)
    quantize(model.write_folder(tmp_path / "folder"), "f16")
    assert relative_error(model.logits(IDS), logits_of(target)) < 1e-4


def test_every_key_of_a_model_in_parts_is_kept(quantize, target, tmp_path):
    def add_keys(writer):
        writer.add_tokenizer_model("none")
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
        writer.add_array("general.tags", ["one", "", "三"])
        writer.add_float64("own.real", 0.1)
        writer.add_array("own.nested", [[1, 2], [3]])

    model = tiny_model(kind="BF16")
    expected = keys_of(model.write_gguf(tmp_path / "whole.gguf", add_keys))
    report = quantize(model.write_gguf(tmp_path / "part.gguf", add_keys, tensors_per_part=8))
    q8_0 = [gguf.GGUFValueType.UINT32], gguf.LlamaFileType.MOSTLY_Q8_0
    assert keys_of(target) == expected | {"general.file_type": q8_0}
    assert set(types_of(target).values()) == {"Q8_0"}
    assert relative_error(model.logits(IDS), logits_of(target)) < 0.05
    assert report["format"] == "gguf" and 0 < report["divergence"] < 0.01


def test_the_alignment_is_kept(quantize, target, tmp_path):
    def add_keys(writer):
        writer.add_custom_alignment(1024)

    source = tiny_model(kind="F16").write_gguf(tmp_path / "source.gguf", add_keys)
    quantize(source, "f16")
    for name, tensor in tensors_of(source).items():
        np.testing.assert_array_equal(tensors_of(target)[name].data, tensor.data)


@pytest.mark.parametrize(
    ("width", "tied", "head"), [(64, True, "Q8_0"), (64, False, "Q8_0"), (256, True, "Q6_K")]
)
def test_int4_has_llama_quantizes_types_and_better_scales(
    width, tied, head, quantize, target, tmp_path
):
    model = tiny_model(hidden_size=width, tie_word_embeddings=tied, num_hidden_layers=1)
    source = model.write_gguf(tmp_path / "source.gguf")
    report = quantize(source, "int4")
    types = types_of(target)
    assert types == dict.fromkeys(types, "Q4_0") | {"token_embd" if tied else "output": head}
    floats, written = tensors_of(source), tensors_of(target)
    for layer in report["layers"]:
        weights, tensor = (each[layer["name"] + ".weight"] for each in (floats, written))
        error = relative_error(weights.data, values_of(tensor))
        assert layer["error"] == pytest.approx(error, rel=1e-3)
        kind = tensor.tensor_type
        if kind.name == "Q6_K":  # The package cannot write it. llama-quantize's error is 0.0177.
            assert error < 0.018
        else:
            usual = gguf.dequantize(gguf.quantize(weights.data, kind), kind)
            limit = 0.97 if kind.name == "Q4_0" else 1.01
            assert error < limit * relative_error(weights.data, usual)


def test_rows_that_are_not_whole_blocks_stay_float16(quantize, target, tmp_path):
    model = speaking_model(intermediate_size=80)
    report = quantize(folder_of(model, tmp_path), data=TEXTS[:4])
    floats = {name for name, kind in types_of(target).items() if kind == "F16"}
    assert floats == {"blk.0.ffn_down", "blk.1.ffn_down"}
    assert {each["name"] for each in report["float_operators"]} == floats
    assert "rows of 80" in report["float_operators"][0]["reason"]
    assert relative_error(*on_unseen_text(model, target)) < 0.05


@sampled
@pytest.mark.parametrize("write", [folder_of, gguf_of])
@pytest.mark.parametrize("family", FAMILIES)
def test_data_halves_the_divergence(family, write, quantize, target, tmp_path):
    model = speaking_model(family, tie_word_embeddings=True)
    source = write(model, tmp_path)
    size = quantize(source, "int4")["target_bytes"]
    plain = mean_divergence(*on_unseen_text(model, target))
    report = quantize(source, "int4", data=iter(TEXTS[:SEEN]))
    found = mean_divergence(*on_unseen_text(model, target))
    assert found < 0.5 * plain
    assert (report["target_bytes"], report["samples"]) == (size, SEEN)
    assert 0 < report["held_out"] < report["calibrated"] < report["samples"]


def test_a_few_words_are_enough_data(quantize, target, tmp_path):
    model = speaking_model(tie_word_embeddings=True)
    source = folder_of(model, tmp_path)
    quantize(source, "int4")
    plain = mean_divergence(*on_unseen_text(model, target))
    report = quantize(source, "int4", data=["hello there, world"])
    ids = np.array(tokenizers.byte_level("smollm").encode("hello there, world").ids)
    measured = model.logits(ids), logits_of(target, ids)
    assert report["held_out"] == 0
    assert report["error"] == pytest.approx(relative_error(*measured), rel=1e-2)
    assert report["divergence"] == pytest.approx(mean_divergence(*measured), rel=1e-2)
    assert mean_divergence(*on_unseen_text(model, target)) < 0.5 * plain
    with pytest.raises(rabbet.Error, match="max_error needs more data"):
        quantize(source, "int4", data=["hello"], max_error=0.1)


@sampled
@pytest.mark.parametrize(
    ("family", "settings"),
    [*((family, {}) for family in FAMILIES), ("llama", {"attention_bias": True, "mlp_bias": True})],
)
def test_max_error_widens_and_equalising_changes_no_answer(
    family, settings, quantize, target, tmp_path
):
    model = speaking_model(family, num_hidden_layers=1, **settings)
    report = quantize(folder_of(model, tmp_path), "int4", data=TEXTS[:40], max_error=0.004)
    assert relative_error(*on_unseen_text(model, target)) < 0.005
    floats = {name for name, kind in types_of(target).items() if kind in ("F16", "F32")}
    assert floats == {each["name"] for each in report["float_operators"]} != set()


def marked(form):
    """As real files are, with no plain added tokens where a text starts with a space."""
    settings = json.loads(tokenizers.marked("llama2" if form == "phi3" else form).to_str())
    if form != "gemma3":
        settings["added_tokens"] = [each for each in settings["added_tokens"] if each["special"]]
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    if form == "phi3":
        tokenizer.add_special_tokens(["<|endoftext|>", AddedToken("<|end|>", rstrip=True)])
        tokenizer.add_tokens([AddedToken("</s>", rstrip=True, normalized=False)])
    return tokenizer


TOKENIZERS = {rule: partial(tokenizers.byte_level, rule) for rule in tokenizers.SPLITTERS} | {
    form: partial(marked, form) for form in ("llama2", "gemma3", "phi3")
}
del TOKENIZERS["deepseek-coder"]
PROMPTS = [*TEXTS[:30], "<s> hello<|end|>\n the </s>world", " <think>ing  a"]


def folder_with(tokenizer, path):
    model = tiny_model(vocab_size=VOCABULARY, num_hidden_layers=1)
    return model.write_folder(path / "folder", tokenizer=tokenizer)


@pytest.mark.slow(share=0.3, group="tokenizers")
@pytest.mark.parametrize("name", TOKENIZERS)
def test_the_result_tokenizes_as_the_folder_does(name, quantize, target, tmp_path):
    tokenizer = TOKENIZERS[name]()
    quantize(folder_with(tokenizer, tmp_path), "f16")
    lm = rabbet.load_language_model(target, threads=1, context=8)
    for text in PROMPTS:
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        assert list(lm.encode(text, special=True)) == ids
        assert lm.decode(ids) == tokenizer.decode(ids, skip_special_tokens=False)


@pytest.mark.parametrize("form", ["mistral", "always", "prefixed", "no bytes"])
def test_a_tokenizer_that_would_change_is_refused(form, quantize, tmp_path):
    if form == "prefixed":
        tokenizer = tokenizers.byte_level("gpt-2")
        tokenizer.pre_tokenizer = tokenizers.to_bytes(use_regex=True, add_prefix_space=True)
    else:
        tokenizer = marked("llama2" if form == "no bytes" else form)
        tokenizer.model.byte_fallback = form != "no bytes"
    with pytest.raises(rabbet.Error, match="GGUF cannot express this model's tokenizer"):
        quantize(folder_with(tokenizer, tmp_path))


def test_special_tokens_and_templates_are_written(quantize, target, tmp_path):
    tokenizer = tokenizers.byte_level("qwen2")
    folder = folder_with(tokenizer, tmp_path)
    templates = [{"name": "default", "template": "{{ a }}"}, {"name": "rag", "template": "b"}]
    settings = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}
    (folder / "tokenizer_config.json").write_text(
        json.dumps(settings | {"chat_template": templates})
    )
    (folder / "generation_config.json").write_text('{"eos_token_id": [7]}')
    quantize(folder, "f16")
    keys = {key: value for key, (_, value) in keys_of(target).items()}
    expected = {
        "ggml.pre": "qwen2",
        "ggml.add_bos_token": True,
        "ggml.bos_token_id": tokenizer.token_to_id("<s>"),
        "ggml.eos_token_id": tokenizer.token_to_id("</s>"),
        "ggml.eot_token_id": 2,
        "ggml.eom_token_id": 7,
        "chat_template": "{{ a }}",
        "chat_template.rag": "b",
        "chat_templates": ["rag"],
    }
    assert {key: keys[f"tokenizer.{key}"] for key in expected} == expected
    assert len(set(keys["tokenizer.ggml.tokens"])) == VOCABULARY
    (folder / "generation_config.json").write_text('{"eos_token_id": [7, 8]}')
    with pytest.raises(rabbet.Error, match="many stop tokens"):
        quantize(folder)


@needs_llama_cpp
@pytest.mark.parametrize("name", PORTABLE)
def test_llama_cpp_gives_the_folders_answers(name, quantize, target, tmp_path):
    from llama_cpp import Llama

    model = case(name)
    quantize(model.write_folder(tmp_path / "folder"), "int8")
    peer = Llama(
        str(target), n_ctx=256, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False
    )
    peer.eval(IDS.tolist())
    assert mean_divergence(model.logits(IDS), peer.scores[: len(IDS)]) < 1e-2


@needs_llama_cpp
@pytest.mark.parametrize("name", TOKENIZERS)
def test_llama_cpp_tokenizes_as_the_folder_does(name, quantize, target, tmp_path):
    from llama_cpp import Llama

    tokenizer = TOKENIZERS[name]()
    quantize(folder_with(tokenizer, tmp_path), "f16")
    peer = Llama(str(target), vocab_only=True, verbose=False)
    for text in PROMPTS:
        if text.isascii() or name in ("llama2", "gemma3", "phi3"):  # Its patterns are only similar.
            expected = tokenizer.encode(text, add_special_tokens=False).ids
            assert peer.tokenize(text.encode(), add_bos=False, special=True) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activations": "int8", "data": TEXTS}, "no quantized activations"),
        ({"data": ["a", {"input_ids": IDS[None]}]}, "sample 1: a language model's data are texts"),
        ({"data": ["", ""]}, "the data holds no tokens"),
        ({"data": []}, "the data holds no tokens"),
    ],
)
def test_bad_options(options, message, quantize, tmp_path):
    with pytest.raises(rabbet.Error, match=message):
        quantize(folder_of(speaking_model(), tmp_path), **options)


@pytest.mark.parametrize(
    ("tensor", "value", "message"),
    [
        ("model.layers.1.mlp.up_proj", np.nan, "'blk.1.ffn_up.weight' .* not finite"),
        ("model.norm", np.inf, "'output_norm.weight' .* not finite"),
        ("lm_head", 1e5, "'output.weight' .* too large for float16"),
    ],
)
def test_bad_weights(tensor, value, message, quantize, tmp_path):
    model = tiny_model()
    model.stored[f"{tensor}.weight"].flat[5] = value
    with pytest.raises(rabbet.Error, match=message):
        quantize(model.write_gguf(tmp_path / "source.gguf"))


def test_bad_sources(quantize, tmp_path):
    with pytest.raises(rabbet.Error, match="is quantized already"):
        quantize(tiny_model(kind="Q8_0").write_gguf(tmp_path / "source.gguf"))
    with pytest.raises(rabbet.Error, match="is quantized already"):
        quantize(tiny_model(quantization_config={"bits": 4}).write_folder(tmp_path / "gptq"))
    folder = tiny_model().write_folder(tmp_path / "folder")
    with pytest.raises(rabbet.Error, match="no tokenizer to read data with"):
        quantize(folder, data=TEXTS)
    (folder / "tokenizer.model").touch()
    with pytest.raises(rabbet.Error, match=r"has no tokenizer\.json"):
        quantize(folder)


def test_no_file_of_the_folder_is_overwritten(tmp_path):
    folder = tiny_model().write_folder(tmp_path / "folder")
    (folder / "README.md").write_text("kept")
    with pytest.raises(rabbet.Error, match="never overwritten"):
        rabbet.quantize(folder, folder / "README.md")
    assert (folder / "README.md").read_text() == "kept"
    for weights in "int8", "f16":
        rabbet.quantize(folder, folder / "model.gguf", weights, threads=1)
    assert set(types_of(folder / "model.gguf").values()) == {"F16"}


def test_an_exported_folder_says_what_to_name(quantize, tmp_path):
    Genai(tiny_model(), position_ids=True).write(tmp_path)
    with pytest.raises(rabbet.Error, match=r"name its \.onnx file"):
        quantize(tmp_path)
