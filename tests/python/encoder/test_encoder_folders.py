"""Folders of the BERT design, as `rabbet.load` runs them."""

import ml_dtypes
import numpy as np
import pytest
import rabbet
from rabbet._encoder.folder import ARCHITECTURES
from support.encoders import LAYERS, PIECES, PLACES, WIDTH, Bert, assert_near
from support.needs import need_package


def batch(tokens=11, padding=0):
    random = np.random.default_rng(0)
    mask = (np.arange(tokens) < np.array([[tokens], [4], [1]])).astype(np.int64)
    mask[1] = np.roll(mask[1], 2)  # Padding on both sides.
    return {
        "input_ids": np.where(mask, random.integers(2, len(PIECES), mask.shape), padding),
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, mask.shape),
    }


@pytest.mark.parametrize(
    "backend",
    ["cpu", "reference", pytest.param("opencl", marks=pytest.mark.all_only)],
)
@pytest.mark.parametrize(("labels", "output"), [(0, "last_hidden_state"), (3, "logits")])
def test_gives_the_formulas_answer(tmp_path, backend, labels, output):
    bert = Bert(labels)
    outputs = rabbet.load(bert.write(tmp_path), backend=backend).run(batch())
    assert list(outputs) == [output]
    assert_near(outputs[output], bert(**batch()))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_weights_of_two_bytes(tmp_path, dtype):
    bert = Bert()
    bert.tensors = {name: x.astype(dtype) for name, x in bert.tensors.items()}
    found = rabbet.load(bert.write(tmp_path)).run(batch())["last_hidden_state"]
    assert_near(found, bert(**batch()))


def test_an_old_checkpoint_for_pretraining_runs_without_its_head(tmp_path):
    old = Bert(architectures=["BertForMaskedLM"])
    old.tensors = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
        for name, x in old.tensors.items()
    } | {"cls.predictions.bias": np.zeros(3, np.float32)}
    found = rabbet.load(old.write(tmp_path)).run(batch())["last_hidden_state"]
    assert_near(found, Bert()(**batch()))


def test_a_layer_is_seven_steps(tmp_path):
    steps = rabbet.load(Bert().write(tmp_path)).plan()["steps"]
    layer = ["matmul", "attention", "matmul", "norm", "matmul", "matmul", "norm"]
    assert [step["kind"] for step in steps][-7 * LAYERS :] == layer * LAYERS
    assert not any(step["plain"] for step in steps)


def test_a_row_of_padding_alone_is_finite(tmp_path):
    inputs = batch() | {"attention_mask": np.zeros((3, 11), np.int64)}
    assert np.isfinite(rabbet.load(Bert().write(tmp_path)).run(inputs)["last_hidden_state"]).all()


def test_bad_inputs(tmp_path):
    model = rabbet.load(Bert().write(tmp_path))
    model.run(batch(PLACES))
    for inputs, message in [
        (batch(PLACES + 1), f"takes 1 to {PLACES} tokens, not {PLACES + 1}"),
        (batch() | {"attention_mask": np.ones((3, 5), np.int64)}, "shape|sequence_length"),
        (batch() | {"input_ids": np.full((3, 11), len(PIECES))}, "out of range"),
    ]:
        with pytest.raises(rabbet.Error, match=message):
            model.run(inputs)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"position_embedding_type": "relative_key"}, "'position_embedding_type' must be"),
        ({"is_decoder": True}, "'is_decoder' is not supported"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "'auto_map' is not supported"),
        ({"hidden_act": "mish"}, "activation 'mish'"),
        ({"hidden_size": None}, "'hidden_size' is missing"),
        ({"num_attention_heads": 3}, "3 heads cannot share"),
        ({"num_attention_heads": 0}, "'num_attention_heads' must be from 1"),
        ({"num_hidden_layers": 1}, "'encoder.layer.1.*' is no part"),
        ({"num_hidden_layers": 2**31 - 1}, "'encoder.layer.2.*' is missing"),
        ({"vocab_size": 9}, "word_embeddings.weight' has the shape"),
        ({"model_type": "roberta", "pad_token_id": PLACES}, "'pad_token_id' is no position"),
    ],
)
def test_settings_are_refused_by_name(tmp_path, settings, message):
    with pytest.raises(rabbet.Error, match=message):
        rabbet.load(Bert(**settings).write(tmp_path))


def test_another_head_and_integer_weights_are_refused(tmp_path):
    with pytest.raises(rabbet.Error, match=r"'classifier\.bias' is no part"):
        rabbet.load(Bert(2, architectures=["BertForTokenClassification"]).write(tmp_path))
    bert = Bert()
    bert.tensors["embeddings.LayerNorm.bias"] = np.zeros(WIDTH, np.int64)
    with pytest.raises(rabbet.Error, match="holds integers"):
        rabbet.load(bert.write(tmp_path))


def test_an_encoder_is_no_language_model(tmp_path):
    with pytest.raises(rabbet.Error, match="language model"):
        rabbet.load_language_model(Bert().write(tmp_path))


@pytest.mark.all_only
@pytest.mark.parametrize("task", ["", "ForSequenceClassification", "ForMaskedLM"])
@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_gives_the_answer_of_transformers(tmp_path, model_type, task):
    need_package("transformers")
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 24, "hidden_dim": 24, "embedding_size": WIDTH}
    config = transformers.AutoConfig.for_model(model_type, vocab_size=len(PIECES), **sizes)
    peer = getattr(transformers, f"AutoModel{task}").from_config(config).eval()
    for weight in peer.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    peer.save_pretrained(tmp_path)
    model = rabbet.load(tmp_path)
    inputs = batch(150, config.pad_token_id)  # Past MPNet's last bucket.
    inputs = {info.name: inputs[info.name] for info in model.inputs}
    with torch.no_grad():
        run = peer.base_model if task == "ForMaskedLM" else peer
        expected = run(**{name: torch.from_numpy(x) for name, x in inputs.items()})[0]
    assert_near(*model.run(inputs).values(), expected.numpy())
