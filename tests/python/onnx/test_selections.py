"""Host code that works on many elements at a time, against ONNX Runtime."""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same
from support.onnx_builder import Graph, ort_run


def assert_as_onnx_runtime(source, feeds):
    model = rabbet.load(source, "cpu")
    assert_same(model.run(feeds), ort_run(source, feeds))
    for step in model.plan(feeds)["steps"]:
        assert not step["plain"]
        assert step["backend"] != "reference"


def boxes_of(random, count, side):
    """On a grid, so that many overlap exactly at a threshold, and some have no area."""
    return random.integers(0, side, (count, 4)).astype(np.float32)


@pytest.mark.parametrize("shape", [(7,), (64,), (5, 1), (3, 1, 11), (2, 3, 4, 5)])
@pytest.mark.parametrize("share", [0.1, 0.6, 1])
def test_nonzero(shape, share):
    g = Graph()
    source = g.build(g.NonZero(g.input("x", shape, bool)))
    assert_as_onnx_runtime(source, {"x": np.random.default_rng(0).random(shape) < share})


@pytest.mark.parametrize(
    ("most", "overlap", "least"), [(5, 0.5, -9.0), (99, 0.25, 0.0), (99, 0.0, -1.0), (99, 1.0, 2.0)]
)
def test_non_max_suppression(most, overlap, least):
    g, random = Graph(), np.random.default_rng(0)
    inputs = g.input("boxes", [2, 75, 4]), g.input("scores", [2, 3, 75])
    source = g.build(g.NonMaxSuppression(*inputs, [most], [overlap], [least]))
    # Many tie, and so do the two zeros.
    scores = np.round(random.normal(size=(2, 3, 75))).astype(np.float32)
    feeds = {"boxes": boxes_of(random, 150, 9).reshape(2, 75, 4), "scores": scores}
    assert_as_onnx_runtime(source, feeds)


@pytest.mark.parametrize("channels", [3, 45])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 2])
def test_roi_align(channels, mode, samples):
    g, random = Graph(), np.random.default_rng(0)
    corners = np.sort(boxes_of(random, 6, 15).reshape(6, 2, 2), 1).reshape(6, 4) - np.float32(2.7)
    options = {"mode": mode, "sampling_ratio": samples, "output_height": 2, "output_width": 3}
    x = g.input("x", [2, channels, 9, 8])
    source = g.build(g.RoiAlign(x, corners, np.arange(6) % 2, **options))
    assert_as_onnx_runtime(source, g.feeds())


@pytest.mark.parametrize("shape", [(300, 9), (2, 700, 9), (300, 9, 2)])
@pytest.mark.parametrize("indices", [-2, [8, 0, 3]])
def test_a_gather_takes_a_little_of_many_lines(shape, indices):
    g = Graph()
    at = g.input("at", np.shape(indices), np.int64)
    source = g.build(g.Neg(g.Gather(g.input("x", shape), at, axis=shape.index(9))))
    assert_as_onnx_runtime(source, g.feeds() | {"at": np.array(indices)})
