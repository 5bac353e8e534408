"""The zoo and the other models that the benchmark exports from PyTorch, against ONNX Runtime."""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same
from support.backends import CUDA
from support.needs import benchmark_model
from support.onnx_builder import ort_model

from bench import models

DETECTORS = [name for name in models.EXPORTED if name.startswith("detector")]
DECODERS = [name for name in models.EXPORTED if name.startswith("distilgpt2")]
ENCODERS = [name for name in models.EXPORTED if name not in DETECTORS + DECODERS]


@pytest.fixture(params=["stand_in", pytest.param("exported", marks=pytest.mark.all_only)])
def path_of(request, stand_in):
    """The model of support.networks, or what the installed PyTorch exports."""
    return stand_in if request.param == "stand_in" else benchmark_model


def assert_agrees_twice(name, path, backend="cpu"):
    model, expected = rabbet.load(path, backend), ort_model(path)
    feeds = [models.inputs(name, seed) for seed in range(2)]
    results = [model.run(feed) for feed in feeds]
    for result, feed in zip(results, feeds, strict=True):
        assert_same(result, expected(feed))
    # Else the second run would prove nothing.
    with pytest.raises(AssertionError):
        assert_same(*results, precision="f16")


@pytest.mark.parametrize("name", [*models.ZOO, *ENCODERS])
def test_agrees_with_onnx_runtime(name, path_of):
    assert_agrees_twice(name, path_of(name))


@pytest.mark.all_only  # One network may take minutes on `reference` or on PoCL.
@pytest.mark.parametrize("backend", ["reference", "opencl", *CUDA])
@pytest.mark.parametrize("name", models.ZOO)
def test_the_zoo_agrees_on_other_backends(name, backend, stand_in):
    assert_agrees_twice(name, stand_in(name), backend)


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_finds_its_best_boxes_or_nothing(name, path_of):
    """Further down, scores lie so close together that rounding would decide their order."""
    model, expected = rabbet.load(path := path_of(name)), ort_model(path)
    for seed in range(2):
        feeds = models.inputs(name, seed)
        scores = expected(feeds)["scores"]
        for threshold, count in (scores[9:11].mean(), 10), (1, 0):
            feeds["threshold"] = np.array(threshold, np.float32)
            found = model.run(feeds)
            assert found["boxes"].shape == (count, 4)
            assert_same(found, expected(feeds))


@pytest.mark.parametrize("name", DECODERS)
def test_decodes_with_a_growing_cache(name, path_of):
    model, expected = rabbet.load(path := path_of(name)), ort_model(path)
    caches = model.inputs[2:]
    ours = theirs = {i.name: np.zeros((1, i.shape[1], 0, 64), np.float32) for i in caches}
    tokens = np.array([[464, 3797, 3332]])
    for total in range(3, 3 + 64):
        feeds = {"input_ids": tokens, "attention_mask": np.ones((1, total), np.int64)}
        feeds["attention_mask"][0, 1] = 0  # Ones alone would not show that the mask is read.
        found, wanted = model.run(feeds | ours), expected(feeds | theirs)
        assert_same(found, wanted)
        tokens = found["logits"][:, -1:].argmax(-1)
        ours, theirs = (
            {key: outputs[key.replace("past", "present")] for key in ours}
            for outputs in (found, wanted)
        )
