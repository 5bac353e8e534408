"""Training language models and encoder folders, against the NumPy models."""

import json
import os
from dataclasses import replace

import gguf
import numpy as np
import pytest
import rabbet
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file
from support import encoders, numpy_decoder
from support.adapters import (
    CONFIG,
    TENSORS,
    linear_layers,
    with_saved_adapter,
    write_with_other_qkv,
)
from support.decoder_cases import IDS, case, whole
from support.language_models import BLOCK_KINDS, tiny_model
from support.served_models import byte_tokenizer

CLOSE = {"atol": 1e-4, "rtol": 0}
FEED, LABELS = {"input_ids": IDS[None]}, np.append(IDS[1:], -100)[None]
slow = pytest.mark.slow


def trained(path, steps=2, **options):
    trainer = rabbet.Trainer(path, **{"learning_rate": 0.02, "threads": 1, "seed": 0} | options)
    losses = [trainer.step(FEED, LABELS) for _ in range(steps)]
    assert losses == sorted(losses, reverse=True)
    return trainer


def loss_of(model):
    logs = numpy_decoder.log_softmax(np.float64(model.logits(IDS)))
    return -logs[np.arange(len(IDS) - 1), IDS[1:]].mean()


def assert_same_gradients(found, expected):
    assert list(found) == list(expected)
    for name, gradient in expected.items():
        assert np.abs(found[name] - gradient).max() <= 1e-4 * np.abs(gradient).max(), name


def test_a_tied_matrix_is_one_weight_with_the_gradient_of_both_uses(tmp_path):
    model, name = case("llama-tied"), "model.embed_tokens.weight"
    table = model.stored[name]
    twins = replace(model, stored=model.stored | {"lm_head.weight": table.copy()})
    direction = np.random.default_rng(0).normal(0, 1e-3, table.shape).astype(np.float32)
    above, below = (
        loss_of(replace(model, stored=model.stored | {name: table + sign * direction}))
        for sign in (1, -1)
    )
    for source in model, twins:
        trainer = trained(source.write_folder(tmp_path / "folder"), steps=0)
        gradients = trainer.gradients(FEED, LABELS)
        assert sorted(gradients) == sorted(model.stored)
        assert_allclose((gradients[name] * direction).sum(), (above - below) / 2, rtol=1e-2)
    trainer.step(FEED, LABELS)
    trainer.save(tmp_path / "out")
    saved = load_file(tmp_path / "out/model.safetensors")
    assert_array_equal(saved["lm_head.weight"], saved[name])
    assert not np.array_equal(saved[name], table)


def test_a_folder_is_saved_with_its_settings_and_tokenizer(tmp_path):
    model = tiny_model("qwen2", "BF16")
    folder = model.write_folder(tmp_path / "folder", shards=2, tokenizer=byte_tokenizer())
    (folder / "private.txt").write_text("no part of the model")
    trainer = trained(folder, train=["*.mlp.*", "*.bias"], learning_rate=1e-4)
    trainer.save(tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == [
        "config.json",
        "model.safetensors",
        "tokenizer.json",
    ]
    saved = load_file(tmp_path / "out/model.safetensors")
    for name, tensor in model.stored.items():
        assert np.array_equal(saved[name], tensor) != (".mlp." in name or "bias" in name)
    assert_allclose(replace(model, stored=saved).logits(IDS), whole(trainer), **CLOSE)


def test_a_gguf_file_keeps_all_that_is_not_trained(tmp_path):
    path = case("llama-llama3", "Q4_0").write_gguf(tmp_path / "m.gguf")
    trainer = trained(path)
    trainer.save(tmp_path / "out.gguf")
    before, after = gguf.GGUFReader(path), gguf.GGUFReader(tmp_path / "out.gguf")
    keys = [{key: field.contents() for key, field in x.fields.items()} for x in (before, after)]
    assert keys[0] == keys[1]
    tensors = {tensor.name: tensor.data for tensor in after.tensors}
    changed = {x.name for x in before.tensors if not np.array_equal(x.data, tensors[x.name])}
    assert changed == {name for name in tensors if "norm" in name}
    assert_array_equal(whole(trained(tmp_path / "out.gguf", steps=0)), whole(trainer))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("llama-tied", "Q4_0"),
        *(pytest.param(name, "F32", marks=slow) for name in ("llama-biases", "qwen3", "gemma3")),
        pytest.param("phi3-partial", "Q8_0", marks=slow),
    ],
)
def test_an_adapter_is_saved_for_the_model_of_transformers(name, kind, tmp_path):
    model = case(name, kind)
    trainer = trained(model.write_gguf(tmp_path / "m.gguf"), lora=4, lora_alpha=6)
    trainer.save(tmp_path / "adapter")
    config = json.loads((tmp_path / "adapter" / CONFIG).read_text())
    assert (config["r"], config["lora_alpha"]) == (4, 6)
    assert set(config["target_modules"]) == {x.rpartition(".")[2] for x in linear_layers(model)}
    expected = with_saved_adapter(model, tmp_path / "adapter").logits(IDS)
    assert np.abs(expected - model.logits(IDS)).max() > 0.1
    assert_allclose(whole(trainer), expected, **CLOSE)


@slow
@pytest.mark.parametrize(
    ("name", "train"), [("llama", ["*qkv*", "output.*"]), ("phi3", ["*_[qv].*", "*.1.attn_k.*"])]
)
def test_a_file_that_joins_or_parts_queries_keys_and_values(name, train, tmp_path):
    model = case(name)
    path = write_with_other_qkv(model, tmp_path / "m.gguf")
    trainer = trained(path, lora=2, train=train)
    trainer.save(tmp_path / "adapter")
    expected = with_saved_adapter(model, tmp_path / "adapter").logits(IDS)
    assert_allclose(whole(trainer), expected, **CLOSE)


@pytest.mark.parametrize(
    "kind", [kind if kind == "Q4_1" else pytest.param(kind, marks=slow) for kind in BLOCK_KINDS]
)
def test_gradients_pass_through_blocks_as_through_their_values(kind, tmp_path):
    """The sizes leave a part of a strip, of a piece, of a panel and of a block of rows."""
    inner = 768 if kind.endswith(("_K", "_XS")) else 288
    model = tiny_model("llama", kind, num_hidden_layers=1, intermediate_size=inner, vocab_size=203)
    floats = replace(model, kind="F32", stored=model.weights)
    ids = np.random.default_rng(0).integers(0, 203, (3, 47))

    def gradients(model, threads):
        path = model.write_gguf(tmp_path / f"{model.kind}{threads}.gguf")
        trainer = rabbet.Trainer(path, train=["*norm*"], threads=threads)
        assert not any(step["plain"] for step in trainer.plan({"input_ids": ids}, ids)["steps"])
        return trainer.gradients({"input_ids": ids}, ids)

    found = gradients(model, 1)
    assert_same_gradients(found, gradients(floats, 1))
    for name, gradient in gradients(model, 2).items():
        assert_array_equal(gradient, found[name])


def test_a_product_and_its_gradient_share_their_weights(tmp_path):
    model = tiny_model("llama", "Q8_0", hidden_size=256, intermediate_size=256, vocab_size=256)
    path = model.write_gguf(tmp_path / "m.gguf")
    plan = rabbet.Trainer(path, lora=1, optimizer="sgd").plan(FEED, LABELS)
    assert plan["weight_bytes"] < 1.1 * path.stat().st_size
    named = {node for step in plan["steps"] for node in step["nodes"]}
    assert {"blk.0.attn_norm", "blk.1.ffn_down", "output"} <= named


def test_saving_into_a_folder_loses_nothing_else(tmp_path):
    folder, out = case("llama").write_folder(tmp_path / "folder"), tmp_path / "out"
    trainer = trained(folder, steps=1, lora=1, train=["*.1.mlp.up_proj.*"])
    trainer.save(f"{out}/")
    (out / "notes").write_text("kept")
    first = (out / TENSORS).read_bytes()
    trainer.step(FEED, LABELS)
    trainer.save(out)
    second = (out / TENSORS).read_bytes()
    assert sorted(os.listdir(out)) == [CONFIG, TENSORS, "notes"] and first != second
    assert json.loads((out / CONFIG).read_text())["target_modules"] == [
        "model.layers.1.mlp.up_proj"
    ]

    trainer.step(FEED, LABELS)
    (out / CONFIG).unlink()
    (out / CONFIG).mkdir()
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked" / TENSORS).symlink_to(folder / "model.safetensors")
    for target, message in [
        (out, "regular file"),
        (out / "notes", "name of a folder"),
        (folder, "never overwritten"),
        (tmp_path / "linked", "never overwritten"),
        (tmp_path / "none/out", "cannot write"),
    ]:
        with pytest.raises(rabbet.Error, match=message):
            trainer.save(target)
    with pytest.raises(rabbet.Error, match="regular file"):
        trainer.checkpoint(out)
    assert (out / TENSORS).read_bytes() == second
    assert not list(tmp_path.rglob(".rabbet-*"))


def test_a_language_model_takes_no_classes(tmp_path):
    with pytest.raises(rabbet.Error, match="its tokens"):
        rabbet.Trainer(case("llama").write_folder(tmp_path), classes=3)


@pytest.mark.parametrize("lora", [None, pytest.param(2, marks=slow)])
def test_an_encoder_with_new_classes(lora, tmp_path):
    bert, old = encoders.Bert(labels=2), "bert.embeddings.LayerNorm.gamma"
    folder = bert.write(tmp_path / "folder")
    usual = old.replace("gamma", "weight")
    renamed = {old if name == usual else name: x for name, x in bert.tensors.items()}
    save_file(renamed, folder / "model.safetensors")
    encoders.write_modules(folder, ("Pooling", {"pooling_mode_mean_tokens": True}))
    feed = encoders.inputs_of(encoders.word_pieces().encode("some", "text"))
    trainer = rabbet.Trainer(folder, classes=3, lora=lora, learning_rate=0.01, threads=1, seed=0)
    assert (old in [weight.name for weight in trainer.weights]) == (lora is None)
    losses = [trainer.step(feed, [2]) for _ in range(3)]
    assert losses[-1] < losses[0]
    trainer.save(tmp_path / "out")
    assert (tmp_path / "out/1_Pooling/config.json").exists()
    bert.tensors = load_file(tmp_path / "out/model.safetensors")
    bert.tensors[usual] = bert.tensors.pop(old)
    encoders.assert_near(trainer.run(feed)["logits"], bert(**feed))
    encoders.assert_near(rabbet.load(tmp_path / "out").run(feed)["logits"], bert(**feed))
    with pytest.raises(rabbet.Error, match="no classifier"):
        rabbet.Trainer(encoders.Bert().write(tmp_path / "bare"), classes=3)
