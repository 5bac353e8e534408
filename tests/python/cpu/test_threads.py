"""Steps that run side by side."""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same
from support.onnx_builder import Graph, ort_run
from support.recurrent_layers import layer


def guests(source, feeds, threads):
    """The kinds of the steps that run beside others, which must change no bit."""
    alone, model = (rabbet.load(source, threads=count) for count in [1, threads])
    expected = alone.run(feeds)
    assert_same(expected, ort_run(source, feeds))
    for _ in range(20):
        np.testing.assert_equal(model.run(feeds), expected)
    assert not any("beside" in step for step in alone.plan(feeds)["steps"])
    return [step["kind"] for step in model.plan(feeds)["steps"] if "beside" in step]


@pytest.mark.parametrize("operator", ["LSTM", "GRU"])
def test_both_directions_of_a_layer(operator):
    source, feeds = layer(operator, direction="bidirectional", size=64)
    assert "recurrent" in guests(source, feeds(100, 1), 2)


def test_small_branches_that_fill_one_tensor():
    g = Graph()
    x = g.Relu(g.input("x", [1, 32, 14, 14]))
    branches = []
    for size in [1, 3, 5, 7]:
        y = g.Relu(g.Conv(x, g.weight(32, 32, 1, size), pads=[0, size // 2] * 2))
        branches.append(g.Conv(y, g.weight(19, 32, size, 1), pads=[size // 2, 0] * 2))
    source = g.build(g.Conv(g.Concat(*branches, axis=1), g.weight(8, 76, 1, 1)))
    assert "conv" in guests(source, g.feeds(), 16)
