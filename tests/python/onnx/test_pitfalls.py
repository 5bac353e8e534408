"""Rewrites and edge cases that other runtimes have got wrong. Each answer is worked out here.

A case builds its graph. It gives the output, and a function from a seed to inputs and result.
"""

import os
import subprocess
import sys

import numpy as np
import pytest
import rabbet
from onnx import TensorProto
from support.arrays import assert_same, random_array
from support.backends import everywhere
from support.onnx_builder import Graph
from support.random_graphs.check import instruction_sets

f32 = np.float32


def fixed(x, y):
    return lambda _: ({"x": x}, y)


def varying(shape, formula):
    return lambda seed: ({"x": (x := random_array(shape, seed=seed))}, f32(formula(x)))


def zero_padding_does_not_fold_into_max_pool(g):
    padded = g.Pad(g.input("x", [1, 1, 4, 4]), [0, 0, 1, 1] * 2)
    y = np.pad(-np.ones((2, 2), f32), 1)[None, None]
    return g.MaxPool(padded, kernel_shape=[3, 3]), fixed(-np.ones((1, 1, 4, 4), f32), y)


def negative_padding_crops_before_a_convolution(g):
    cropped = g.Pad(g.input("x", [1, 1, 6]), [0, 0, -1, 0, 0, -2])
    y = g.Conv(cropped, np.ones((1, 1, 3), f32), pads=[1, 1])
    return y, varying((1, 1, 6), lambda x: [[np.convolve(x[0, 0, 1:4], [1, 1, 1], "same")]])


def the_identity_permutation_is_no_transpose(g):
    w = random_array((4, 4), seed=9)
    y = g.MatMul(g.Transpose(g.input("x", [4, 4]), perm=[0, 1]), w)
    return y, varying((4, 4), lambda x: x @ w)


def an_addition_that_enlarges_is_no_bias(g):
    w, row = random_array((3, 1), seed=9), random_array((1, 4), seed=8)
    return g.Add(g.MatMul(g.input("x", [3, 3]), w), row), varying((3, 3), lambda x: x @ w + row)


def casts_do_not_merge(g):
    y = g.Cast(g.Cast(g.input("x", [3]), to=TensorProto.INT32), to=TensorProto.BOOL)
    return y, fixed(f32([-0.2, 0, 0.2]), np.zeros(3, bool))


def a_scale_may_enlarge_a_layer_norm(g):
    x = g.input("x", [1, 1])
    centered = g.Sub(x, g.ReduceMean(x, [-1]))
    deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centered, 2.0), [-1]), 1e-5))
    y = g.Add(g.Mul(g.Div(centered, deviation), [2.0, 3.0]), [4.0, 5.0])
    return y, varying((1, 1), lambda _: [[4, 5]])


def a_graph_that_simplifies_to_its_input(g):
    return g.Mul(g.Identity(g.input("x", [5])), g.Div(1.0, 1.0)), varying((5,), lambda x: x)


def batch_norm_after_a_grouped_transposed_convolution(g):
    w, scale, shift = random_array((4, 3, 1, 1), seed=9), f32(range(1, 7)), f32(range(6))
    y = g.ConvTranspose(g.input("x", [1, 4, 1, 1]), w, group=2)
    y = g.BatchNormalization(y, scale, shift, np.zeros(6, f32), np.ones(6, f32), epsilon=0.0)

    def formula(x):
        products = np.einsum("gc,gco->go", x.reshape(2, 2), w.reshape(2, 2, 3))
        return (products.ravel() * scale + shift).reshape(1, 6, 1, 1)

    return y, varying((1, 4, 1, 1), formula)


def softmax_over(g, axes):
    y = g.Softmax(g.input("x", [1, 4, 2, 3]), axis=1)
    return y, varying((1, 4, 2, 3), lambda x: np.exp(x) / np.exp(x).sum(axes, keepdims=True))


def softmax_in_opset_12(g):
    g.opsets[""] = 12
    return softmax_over(g, (1, 2, 3))


def softmax_in_opset_13(g):
    g.opsets[""] = 13
    return softmax_over(g, 1)


def integer_sums_do_not_saturate(g):
    y = g.MatMulInteger(g.input("x", [2, 64], np.uint8), np.full((64, 19), 127, np.int8))
    return y, fixed(np.full((2, 64), 255, np.uint8), np.full((2, 19), 2_072_640, np.int32))


def ties_round_to_even_in_body_and_tail(g):
    y = g.QuantizeLinear(g.input("x", [19]), 1.0, np.uint8(0))
    return y, fixed(np.full(19, 2.5, f32), np.full(19, 2, np.uint8))


def nearest_resize_rounds_half_pixels_down(g):
    y = g.Resize(g.input("x", [1, 1, 1, 4]), None, None, [1, 1, 1, 8], nearest_mode="floor")
    return y, varying((1, 1, 1, 4), lambda x: x[..., [0, 0, 0, 1, 1, 2, 2, 3]])


def a_partial_window_counts_no_padding_that_is_not_there(g):
    x = g.input("x", [1, 1, 5])
    y = g.AveragePool(x, kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1)
    return y, fixed(f32([[[1, 2, 3, 4, 5]]]), f32([[[1.5, 3.5, 5]]]))


def a_product_over_nothing_is_zero(g):
    x = g.input("x", [16, 16])
    dirt = g.MatMul(x, x)
    y = g.Add(g.MatMul(g.Slice(dirt, [0], [0], [1]), g.Slice(dirt, [0], [0], [0])), x)
    return y, varying((16, 16), lambda x: x)


def the_maximum_of_no_rows_is_empty(g):
    y = g.ReduceMax(g.input("x", [0, 4]), [1], keepdims=0)
    return y, fixed(np.zeros((0, 4), f32), np.zeros(0, f32))


def gelu_of_large_numbers(g):
    y = g.Gelu(g.input("x", [4]), approximate="tanh")
    return y, fixed(f32([-100, -13.24, 20, 100]), f32([0, 0, 20, 100]))


def a_quantized_product_reads_few_transposed_columns(g):
    codes = g.Transpose(g.input("x", [3, 40], np.int8))
    w, x = random_array((3, 5), np.int8), random_array((3, 40), np.int8)
    return g.MatMulInteger(codes, w), fixed(x, np.int32(x.T) @ w)


CASES = [
    zero_padding_does_not_fold_into_max_pool,
    negative_padding_crops_before_a_convolution,
    the_identity_permutation_is_no_transpose,
    an_addition_that_enlarges_is_no_bias,
    casts_do_not_merge,
    a_scale_may_enlarge_a_layer_norm,
    a_graph_that_simplifies_to_its_input,
    batch_norm_after_a_grouped_transposed_convolution,
    softmax_in_opset_12,
    softmax_in_opset_13,
    integer_sums_do_not_saturate,
    ties_round_to_even_in_body_and_tail,
    nearest_resize_rounds_half_pixels_down,
    a_partial_window_counts_no_padding_that_is_not_there,
    a_product_over_nothing_is_zero,
    the_maximum_of_no_rows_is_empty,
    gelu_of_large_numbers,
    a_quantized_product_reads_few_transposed_columns,
]


@everywhere
@pytest.mark.parametrize("case", CASES)
def test_gives_the_right_result(case, backend):
    output, sample = case(g := Graph())
    inner = [node.output[0] for node in g.nodes[:-1]]
    # Inner tensors that are also outputs stop some fusions, and may show faults of others.
    for outputs in [[output], [output, *inner]]:
        model = rabbet.load(g.build(*outputs), backend=backend)
        for seed in range(3):
            feeds, expected = sample(seed)
            assert_same(model.run(feeds)[output], expected)


@pytest.mark.parametrize("isa", ["sse4", "avx2"])
def test_also_with_an_older_instruction_set(isa):
    if isa not in instruction_sets():
        pytest.skip(f"this processor lacks {isa}")
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "right_result and cpu"]
    done = subprocess.run(command, env=os.environ | {"RABBET_CPU_ISA": isa}, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
