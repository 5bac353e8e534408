"""QDQ graphs beside ONNX Runtime's evaluation of them in floats."""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph, ort_run

TYPES = [np.int8, np.uint8, np.int16, np.uint16]


def code(dtype, reach):
    """The scale and zero point that cover about [-reach, reach]."""
    limits = np.iinfo(dtype)
    return 2 * reach / (limits.max - limits.min), dtype((limits.min + limits.max) // 2 + 3)


def filters(g, shape, axis, dtype):
    scales = np.linspace(0.002, 0.004, shape[axis], dtype=np.float32)
    zeros = np.full(shape[axis], 120 if dtype == np.uint8 else 0, dtype)
    return g.DequantizeLinear(random_array(shape, dtype), scales, zeros, axis=axis), scales


def check(g, y, steps=1):
    model, feeds = g.build(y), g.feeds()
    assert_same(rabbet.load(model).run(feeds), ort_run(model, feeds), steps=steps)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("weights", [np.int8, np.uint8])
@pytest.mark.parametrize("group", [1, 2, 12])
def test_convolution_with_bias_and_clip(dtype, weights, group):
    g = Graph()
    scale, zero = code(dtype, 2)
    x = g.DequantizeLinear(g.input("x", [2, 12, 9, 7], dtype), scale, zero)
    w, scales = filters(g, (12, 12 // group, 3, 3), 0, weights)
    bias = np.arange(-6, 6, dtype=np.int32) * 500
    bias = g.DequantizeLinear(bias, scales * np.float32(scale), np.zeros(12, np.int32), axis=0)
    y = g.Conv(g.Pad(x, np.array([0, 0, 1, 2, 0, 0, 0, 1])), w, bias, group=group, strides=[2, 1])
    check(g, g.QuantizeLinear(g.Clip(y, -1.0, 6.0), *code(dtype, 8)))


@pytest.mark.parametrize("dtype", TYPES)
def test_matrix_product_with_transposed_weights(dtype):
    g = Graph()
    x = g.DequantizeLinear(g.input("x", [5, 1100], dtype), *code(dtype, 2))
    w, _ = filters(g, (21, 1100), 0, np.int8)
    check(g, g.QuantizeLinear(g.Gemm(x, w, transB=1), *code(dtype, 30)))


def test_concat_of_different_scales():
    g = Graph()
    parts = [
        g.DequantizeLinear(g.input(name, [1, 5, 4, 4], np.int8), *code(np.int8, reach))
        for name, reach in [("a", 2), ("b", 3)]
    ]
    pooled = g.MaxPool(g.Concat(*parts, axis=1), kernel_shape=[2, 2], pads=[1, 1, 0, 0])
    check(g, g.QuantizeLinear(pooled, *code(np.int8, 2)), steps=0)


def test_an_embedding_with_a_scale_for_each_row():
    g = Graph()
    table, _ = filters(g, (256, 10), 0, np.int8)
    check(g, g.Gather(table, g.Cast(g.input("ids", [2, 7], np.uint8), to=7)), steps=0)


@pytest.mark.parametrize("shape, blocks", [([0, 3], [0, 3]), ([20, 0], [2, 0]), ([32, 0], [2, 0])])
def test_blocks_of_an_empty_tensor(shape, blocks):
    g, scales = Graph(), np.ones(blocks, np.float32)
    parameters = scales, np.zeros(blocks, np.int8)
    codes = g.QuantizeLinear(g.input("x", shape), *parameters, axis=0, block_size=16)
    y = g.DequantizeLinear(codes, *parameters, axis=0, block_size=16)
    assert_same(rabbet.load(g.build(y)).run(g.feeds())[y], np.zeros(shape, np.float32))
