"""Graphs in which values share memory, on every backend."""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same
from support.onnx_builder import Graph, ort_run


def conv(g, x, channels_in, channels_out, size=3):
    return g.Conv(x, g.weight(channels_out, channels_in, size, size), pads=[size // 2] * 4)


def check(g, outputs, backend):
    """Runs twice, so that the second run finds a dirty arena, and compares with ONNX Runtime."""
    data = g.build(*outputs)
    model = rabbet.load(data, backend=backend)
    for seed in range(2):
        feeds = g.feeds(seed)
        assert_same(model.run(feeds), ort_run(data, feeds))
        assert_same(feeds, g.feeds(seed))


def test_inputs_constants_and_repeats_as_outputs(backend):
    g = Graph()
    x, c = g.input("x", [2, 3]), g.constant([1.0, 2.0])
    y = g.Neg(x)
    twin = g.Identity(y)
    model = rabbet.load(g.build(x, c, y, twin, y), backend=backend)
    feeds = g.feeds(0)
    first = model.run(feeds)
    second = model.run(g.feeds(1))
    second[c][:] = 0
    second[y][:] = 0
    expected = {x: feeds[x], c: np.float32([1, 2]), y: -feeds[x], twin: -feeds[x]}
    assert_same(first, expected)
    assert_same(second[twin], -g.feeds(1)[x])
    assert_same(model.run(feeds), expected)


def test_output_that_also_feeds_an_activation(backend):
    g = Graph()
    y = conv(g, g.input("x", [1, 3, 7, 5]), 3, 5)
    check(g, [y, g.Relu(y)], backend)


def test_concat_of_convolutions_for_changing_batches(backend):
    g = Graph()
    x = g.input("x", ["batch", 3, 6, 5])
    a = conv(g, x, 3, 5)
    b = conv(g, g.Relu(conv(g, x, 3, 16)), 16, 3)
    data = g.build(conv(g, g.Concat(a, b, axis=1), 8, 2))
    model = rabbet.load(data, backend=backend)
    for seed, batch in enumerate([1, 2, 1, 3]):
        feeds = g.feeds(seed, batch=batch)
        assert_same(model.run(feeds), ort_run(data, feeds))


def test_residual_is_not_written_over_the_convolutions_input(backend):
    g = Graph()
    x = g.input("x", [1, 3, 9, 9])
    c = g.Concat(conv(g, x, 3, 8), conv(g, x, 3, 8, 1), axis=1)
    check(g, [conv(g, g.Add(conv(g, c, 16, 16), c), 16, 2)], backend)


def test_operand_survives_work_on_its_reshape(backend):
    g = Graph()
    t = g.Neg(g.input("x", [4, 6]))
    check(g, [g.Add(g.Reshape(g.Relu(g.Reshape(t, [3, 8])), [4, 6]), t)], backend)


@pytest.mark.parametrize("axis", [0, 1])
def test_value_has_one_home(backend, axis):
    g = Graph()
    t = g.Neg(g.input("x", [4, 6]))
    a, b, c = g.Split(g.Concat(t, t, axis=axis), [1, 2, 5 + 4 * axis], axis=axis, outputs=3)
    check(g, [g.Concat(c, g.Relu(a), b, t, axis=axis)], backend)


@pytest.mark.parametrize("channels", [1, 3, 7, 9, 17])
def test_row_ends_leave_their_neighbours_alone(backend, channels):
    g = Graph()
    x = conv(g, g.input("x", [2, 3, 5, 7]), 3, channels)
    depthwise = g.Conv(x, g.weight(channels, 1, 3, 3), pads=[1] * 4, group=channels)
    pooled = g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)
    # Each part is written before the one to its left.
    parts = [conv(g, x, channels, channels, 1), g.Tanh(pooled), depthwise, x]
    check(g, [conv(g, g.Concat(*parts, axis=1), 4 * channels, 2, 1)], backend)


def test_concat_of_different_scales_is_requantized(backend):
    g = Graph()
    parts = [
        g.DequantizeLinear(g.input(name, [1, 3, 4, 4], np.uint8), scale, np.uint8(zero))
        for name, scale, zero in [("a", 0.25, 3), ("b", 0.5, 120)]
    ]
    check(g, [g.QuantizeLinear(g.Concat(*parts, axis=1), 0.25, np.uint8(3))], backend)


def test_padding_around_a_result(backend):
    g = Graph()
    y = conv(g, g.input("x", [2, 3, 5, 4]), 3, 4)
    padded = g.Pad(y, [0, 1, 2, 1, 0, 2, 2, 0], 1.5)
    check(g, [conv(g, padded, 7, 2), g.Pad("x", [1, 0, 0, 0, 0, 0, 0, 3])], backend)


def test_channel_shuffle(backend):
    g = Graph()
    x = conv(g, g.input("x", [2, 3, 6, 6]), 3, 10)
    for _ in range(3):
        kept, changed = g.Split(x, [5, 5], axis=1, outputs=2)
        joined = g.Concat(kept, g.Relu(conv(g, changed, 5, 5, 1)), axis=1)
        swapped = g.Transpose(g.Reshape(joined, [2, 2, 5, 6, 6]), perm=[0, 2, 1, 3, 4])
        x = g.Reshape(swapped, [2, 10, 6, 6])
    check(g, [x], backend)
