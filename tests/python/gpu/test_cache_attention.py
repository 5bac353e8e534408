"""Attention over caches, for the next token and for prompts, on every GPU device."""

import json

import numpy as np
import pytest
import rabbet
from numpy.testing import assert_array_equal
from rabbet import DeviceTensor
from support import drivers
from support.arrays import assert_same
from support.backends import CUDA, DEVICES
from support.decoder_cases import BatchFeeder
from support.language_models import tiny_model

# The heads, groups and head size, and further settings.
LAYERS = {
    "odd": (6, 2, 80, {"partial_rotary_factor": 0.25, "sliding_window": 150}),
    "common": (8, 2, 64, {}),
    "seven": (7, 1, 32, {}),
    "ungrouped": (2, 2, 96, {"partial_rotary_factor": 0.1875}),
    "many": (18, 1, 128, {"sliding_window": 3}),
    "widest": (2, 1, 256, {}),
    "narrow": (4, 2, 24, {}),
    "unaligned": (4, 2, 12, {}),
}
# By the precision and the cache.
TOLERANCES = {
    ("f32", "f32"): 1e-4,
    ("f32", "f16"): 2e-3,
    ("f16", "f16"): 2e-2,
    ("f16", "f32"): 2e-2,
}
# The last sequence pads the batch.
SLOTS, TEXT_OF = np.array([3, 0, 2, 2]), [0, 1, 2, 2]
CAPACITY = 800 if CUDA else 400
TEXTS = np.random.default_rng(5).integers(0, 96, (3, CAPACITY))


def layer(name, folder):
    heads, groups, size, more = LAYERS[name]
    sizes = {"num_attention_heads": heads, "num_key_value_heads": groups, "head_dim": size}
    tiny = tiny_model("phi3", num_hidden_layers=1, **sizes, **more)
    return tiny, tiny.write_folder(folder / "model")


def on_device(path, device, cache, precision="f32"):
    """A CPU's driver takes seconds for each product, so only the attention goes there."""
    if CUDA:
        return rabbet.load(path, device, precision=precision).signature(f"batch_{cache}")
    model = rabbet.load(path, threads=1, precision=precision, pins={"Attention": device})
    return model.signature(f"batch_{cache}")


def begun(path, cache, lengths):
    """A feeder whose caches hold the start of each text, and NaN elsewhere."""
    feeder = BatchFeeder(rabbet.load(path, threads=1), cache, CAPACITY)
    for text, slot, length in zip(TEXTS, SLOTS, lengths, strict=False):
        feeder.feed([text[:length]], [slot])
    return feeder


def next_inputs(feeder, tokens):
    starts = feeder.positions[SLOTS]
    ids = np.array([TEXTS[i, at : at + tokens] for i, at in zip(TEXT_OF, starts, strict=True)])
    return {"input_ids": ids, "position": starts, "slots": SLOTS}


def is_written(cache):
    return ~np.isnan(cache).any((1, 3))


def each_case():
    for device in DEVICES:
        for name in LAYERS:
            for precision, cache in TOLERANCES:
                quick = (name, precision, cache) == ("odd", "f32", "f16")
                if quick or device.startswith("cuda") or precision == cache:
                    marks = () if quick else pytest.mark.all_only
                    yield pytest.param(device, name, precision, cache, marks=marks)


@pytest.mark.parametrize("tokens", [1, pytest.param(70, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("device", "name", "precision", "cache"), list(each_case()))
def test_each_sequence_sees_its_own_rows(device, name, precision, cache, tokens, tmp_path):
    """The first text fills its cache to the last row, and the third starts at the first."""
    tiny, path = layer(name, tmp_path)
    feeder = begun(path, cache, [CAPACITY - 2 * tokens, 37])
    model = on_device(path, device, cache, precision)
    caches = {key: DeviceTensor.upload(device, x) for key, x in feeder.caches.items()}
    presents = {key.replace("past", "present"): x for key, x in caches.items()}
    expected = np.array([tiny.logits(text) for text in TEXTS])[TEXT_OF]
    for _ in range(2):
        inputs = next_inputs(feeder, tokens) | {"rows": np.arange(4 * tokens)}
        found = model.run(inputs | caches, out=presents)["logits"]
        places = inputs["position"][:, None] + np.arange(tokens)
        wanted = np.vstack([own[at] for own, at in zip(expected, places, strict=True)])
        assert np.abs(found - wanted).max() < TOLERANCES[precision, cache] * np.abs(wanted).max()
        feeder.positions[SLOTS] += tokens
    for each in caches.values():
        assert_array_equal(
            is_written(each.numpy()), np.arange(CAPACITY) < feeder.positions[:, None]
        )


@pytest.mark.parametrize("tokens", [1, *([5] if CUDA else [])])
@pytest.mark.parametrize("device", DEVICES)
def test_a_slot_or_row_that_does_not_exist_changes_nothing(device, tokens, tmp_path):
    _, path = layer("odd", tmp_path)
    feeder = begun(path, "f16", [9])
    model = on_device(path, device, "f16")
    caches = {key: DeviceTensor.upload(device, x) for key, x in feeder.caches.items()}
    presents = {key.replace("past", "present"): x for key, x in caches.items()}
    inputs = next_inputs(feeder, tokens) | {"rows": np.arange(4 * tokens)} | caches
    for slot, start in (4, 0), (-1, 0), (2**32, 0), (0, CAPACITY), (0, -tokens), (0, 2**63 - 1):
        wrong = {"slots": np.full(4, slot), "position": np.full(4, start)}
        with pytest.raises(rabbet.Error, match="out of range"):
            model.run(inputs | wrong, out=presents)
    for key, each in caches.items():
        assert_array_equal(each.numpy(), feeder.caches[key])
    assert np.isfinite(model.run(inputs, out=presents)["logits"]).all()


@pytest.mark.parametrize("tokens", [1, pytest.param(3, marks=pytest.mark.all_only)])
@pytest.mark.parametrize("cache", ["f16", pytest.param("f32", marks=pytest.mark.all_only)])
@pytest.mark.slow
def test_has_no_races_or_stray_accesses(cache, tokens, command, tmp_path):
    _, path = layer("narrow", tmp_path)
    feeder = begun(path, cache, [CAPACITY - tokens, 5])
    inputs = next_inputs(feeder, tokens)
    found = drivers.simulate(
        command, path, inputs | feeder.caches, tmp_path, "--signature", f"batch_{cache}"
    )
    assert_same(found["logits"], feeder.feed(inputs["input_ids"], SLOTS), cache)


@pytest.mark.parametrize(
    ("name", "major", "precision", "cache"),
    [
        ("odd", 9, "f16", "f16"),
        pytest.param("common", 9, "f16", "f32", marks=pytest.mark.all_only),
        pytest.param("widest", 8, "f32", "f16", marks=pytest.mark.all_only),
    ],
)
@pytest.mark.slow
def test_nvrtc_compiles_a_token_and_a_prompt(name, major, precision, cache, command, cli, tmp_path):
    _, path = layer(name, tmp_path)
    environment = drivers.idle_cuda(tmp_path, command, major)
    _, groups, size, _ = LAYERS[name]
    for tokens, wanted in (1, {"next_token"}), (20, {"new_rows", "cache_attention"}):
        shapes = {"input_ids": [1, tokens], "position": [1], "slots": [1]}
        shapes |= {f"past.0.{x}": [2, groups, 64, size] for x in ("key", "value")}
        options = [f"--shape={key}={'x'.join(map(str, x))}" for key, x in shapes.items()]
        options += ["--signature", f"batch_{cache}", "--precision", precision, "--json"]
        folder = tmp_path / str(tokens)
        done = cli("plan", path, "--backend=cuda", "--kernels", folder, *options, env=environment)
        assert "cache_step" in [step["kind"] for step in json.loads(done.stdout)["steps"]]
        assert wanted <= {file.stem[4:] for file in folder.iterdir()}
