"""Gradients against transformers, and adapters against PEFT."""

import numpy as np
import pytest
import rabbet
from numpy.testing import assert_allclose
from support import encoders
from support.decoder_cases import CASES, IDS, IN_GGUF, case, whole
from support.needs import need_package

from bench import gguf_writer

pytestmark = [pytest.mark.all_only, pytest.mark.filterwarnings("ignore::UserWarning:peft")]
CLOSE = {"atol": 1e-4, "rtol": 0}
BATCH = np.stack([IDS, IDS[::-1]])
FEED, LABELS = {"input_ids": BATCH}, np.column_stack([BATCH[:, 1:], [-100, -100]])
ARCHITECTURES = [
    "llama-tied",
    "llama-biases",
    "mistral",
    "qwen2",
    "qwen3",
    "gemma3",
    "phi3-partial",
]


def in_transformers(folder, kind="AutoModelForCausalLM"):
    need_package("transformers")
    import transformers

    options = {"dtype": "float32", "attn_implementation": "eager"}
    return getattr(transformers, kind).from_pretrained(folder, **options)


def in_peft(base, adapter):
    need_package("peft")
    from peft import PeftModel

    return PeftModel.from_pretrained(base, adapter, is_trainable=True)


def backward(peer):
    """Gives the loss."""
    import torch

    loss = peer(input_ids=torch.tensor(BATCH), labels=torch.tensor(BATCH)).loss
    loss.backward()
    return loss.item()


def logits_of(peer):
    import torch

    return peer(input_ids=torch.tensor(IDS[None])).logits[0].detach().numpy()


def assert_same_gradients(found, expected):
    """Some, such as that of a bias of the keys, are zeros but for rounding."""
    assert sorted(found) == sorted(expected)
    for name, gradient in expected.items():
        assert np.abs(found[name] - gradient).max() <= 1e-4 * np.abs(gradient).max() + 1e-7, name


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_of_every_weight(name, tmp_path):
    model = case(name)
    peer = in_transformers(folder := model.write_folder(tmp_path / "folder"))
    loss = backward(peer)
    expected = {name: weight.grad.numpy() for name, weight in peer.named_parameters()}
    trainer = rabbet.Trainer(folder, threads=1)
    assert_same_gradients(trainer.gradients(FEED, LABELS), expected)
    assert_allclose(trainer.step(FEED, LABELS), loss, rtol=1e-5)
    trainer.save(tmp_path / "out")
    assert_allclose(logits_of(in_transformers(tmp_path / "out")), whole(trainer), **CLOSE)
    if name in IN_GGUF:
        # The converter adds one to Gemma's norms.
        added = dict(gguf_writer.converted(model.config, {k: 0 * x for k, x in expected.items()}))
        converted = {k: x - added[k] for k, x in gguf_writer.converted(model.config, expected)}
        trainer = rabbet.Trainer(model.write_gguf(tmp_path / "m.gguf"), threads=1)
        assert_same_gradients(trainer.gradients(FEED, LABELS), converted)


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize("form", ["folder", "gguf"])
def test_an_adapter_learns_as_in_peft(name, form, tmp_path):
    import torch

    model = case(name, "Q4_0")
    folder = model.write_folder(tmp_path / "folder")
    path = folder if form == "folder" else model.write_gguf(tmp_path / "m.gguf")
    options = {"optimizer": "sgd", "learning_rate": 0.05, "lora": 4, "lora_alpha": 8}
    head = "lm_head.*" if form == "folder" else "output.*"
    trainer = rabbet.Trainer(path, ["*", head], threads=1, **options)
    trainer.save(tmp_path / "adapter")
    peer = in_peft(in_transformers(folder), tmp_path / "adapter")
    optimizer = torch.optim.SGD(peer.parameters(), lr=0.05)
    for _ in range(3):
        optimizer.zero_grad()
        assert_allclose(trainer.step(FEED, LABELS), backward(peer), rtol=1e-5)
        optimizer.step()
    trainer.save(tmp_path / "adapter")
    assert_allclose(logits_of(peer), whole(trainer), **CLOSE)
    again = in_peft(in_transformers(folder), tmp_path / "adapter")
    assert_allclose(logits_of(again), whole(trainer), **CLOSE)


def saved_by_peft(base, folder, **settings):
    """Gives its logits."""
    need_package("peft")
    import torch
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(0)
    config = LoraConfig(init_lora_weights=False, task_type="CAUSAL_LM", **settings)
    peer = get_peft_model(base, config).eval()
    peer.save_pretrained(folder)
    return logits_of(peer)


def with_adapter(path, adapter):
    lm = rabbet.load_language_model(path, threads=1, context=32, cache="f32", adapter=adapter)
    return lm.sequence().feed(IDS, all_logits=True)


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": "all-linear", "lora_dropout": 0.1},
        {
            "target_modules": ["o_proj", "down_proj", "lm_head"],
            "use_rslora": True,
            "rank_pattern": {"o_proj": 3, r"^model.layers.1.mlp.\w+": 5},
            "alpha_pattern": {"0.self_attn.o_proj": 2},
        },
    ],
    ids=["usual", "patterns"],
)
def test_an_adapter_that_peft_has_saved(name, settings, tmp_path):
    model = case(name)
    folder = model.write_folder(tmp_path / "folder")
    expected = saved_by_peft(in_transformers(folder), tmp_path / "adapter", **settings)
    for path in folder, model.write_gguf(tmp_path / "m.gguf"):
        assert_allclose(with_adapter(path, tmp_path / "adapter"), expected, **CLOSE)


def test_gemma_with_its_part_for_pictures(tmp_path):
    text = in_transformers(case("gemma3").write_folder(tmp_path / "text"))
    from transformers import Gemma3Config, Gemma3ForConditionalGeneration

    sizes = "hidden_size", "intermediate_size", "image_size", "patch_size"
    vision = dict.fromkeys(sizes, 8) | {"num_hidden_layers": 1, "num_attention_heads": 1}
    config = Gemma3Config(text_config=text.config, vision_config=vision, mm_tokens_per_image=1)
    both = Gemma3ForConditionalGeneration(config)
    both.model.language_model.load_state_dict(text.model.state_dict())
    both.save_pretrained(tmp_path / "both")
    trainer = rabbet.Trainer(tmp_path / "both", lora=2, learning_rate=0.02, threads=1)
    trainer.step(FEED, LABELS)
    trainer.save(tmp_path / "adapter")
    peer = in_peft(in_transformers(tmp_path / "both"), tmp_path / "adapter")
    assert_allclose(logits_of(peer), whole(trainer), **CLOSE)
    assert_allclose(with_adapter(tmp_path / "text", tmp_path / "adapter"), whole(trainer), **CLOSE)


def test_an_encoder(tmp_path):
    import torch

    kind = "AutoModelForSequenceClassification"
    peer = in_transformers(folder := encoders.Bert(labels=2).write(tmp_path / "folder"), kind)
    feed = encoders.inputs_of(encoders.word_pieces().encode("some", "text"))
    tensors = {name: torch.tensor(x) for name, x in feed.items()}
    peer(**tensors, labels=torch.tensor([1])).loss.backward()
    expected = {name: weight.grad.numpy() for name, weight in peer.named_parameters()}
    found = rabbet.Trainer(folder).gradients(feed, [1])
    # A bias of the keys moves all of a query's scores alike, so the peer's gradient is only noise.
    for name in [name for name in expected if name.endswith("key.bias")]:
        del expected[name]
        beside = expected[name.replace("key", "query")]
        assert np.abs(found.pop(name)).max() <= 1e-4 * np.abs(beside).max(), name
    assert_same_gradients(found, expected)

    trainer = rabbet.Trainer(folder, classes=5, lora=2, learning_rate=0.02)
    trainer.step(feed, [4])
    trainer.save(tmp_path / "out")
    found = in_transformers(tmp_path / "out", kind)(**tensors).logits.detach().numpy()
    assert_allclose(found, trainer.run(feed)["logits"], **CLOSE)
