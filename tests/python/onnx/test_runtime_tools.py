"""What ONNX Runtime's quantizers and optimizers make of whole models."""

import re

import numpy as np
import onnx
import pytest
import rabbet
from support import runtime_tools
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph, ort_run

from bench import models


def convolutions():
    g = Graph()

    def conv(x, outputs, inputs, size, **attributes):
        w = g.weight(outputs, inputs, size, size)
        return g.Conv(x, w, g.weight(outputs), pads=[size // 2] * 4, **attributes)

    x = g.Relu(conv(g.input("x", [2, 3, 12, 12]), 32, 3, 3))
    x = g.Add(x, conv(g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4), 32, 1, 3, group=32))
    x = g.Mul(x, g.HardSigmoid(conv(g.GlobalAveragePool(x), 32, 32, 1), alpha=0.01))
    x = g.Concat(x, conv(x, 32, 16, 1, group=2), axis=1)
    x = g.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = g.Resize(x, None, np.float32([1, 1, 2, 2]), mode="linear")
    return g.build(conv(x, 20, 64, 3)), g.feeds()


def sequences():
    g = Graph()
    x = g.MatMul(g.input("x", [5, 2, 64]), g.weight(64, 32))
    w, r = random_array([2, 64, 32]), random_array([2, 64, 16]) / 4
    return g.build(
        g.LSTM(g.Mul(x, 0.02), w, r, hidden_size=16, direction="bidirectional")
    ), g.feeds()


def check(path, recipe, feeds, folder, operators=""):
    """Where activations are rounded to bytes, a tie may go either way, so errors are compared."""
    made = runtime_tools.apply(recipe, path, feeds, folder)
    assert set(operators.split()) <= {node.op_type for node in onnx.load(made).graph.node}
    model = rabbet.load(made)
    typed = {port.name: feeds[port.name].astype(port.dtype) for port in model.inputs}
    found, expected = model.run(typed), ort_run(made, typed, optimize=True)
    if not re.search("dynamic|qdq|qoperator", recipe):
        assert_same(found, expected)
        return
    for name, exact in ort_run(path, feeds).items():
        ours, theirs = (np.linalg.norm(x[name] - exact) for x in (found, expected))
        assert ours < 1.1 * theirs < np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("make", "recipe", "operators"),
    [
        (convolutions, "optimized", "ReorderOutput Upsample"),
        (convolutions, "qoperator+optimized", "QLinearConv"),
        (convolutions, "qdq+optimized", "QLinearConv"),
        (convolutions, "dynamic+optimized", "ConvInteger"),
        (sequences, "dynamic", "DynamicQuantizeLSTM"),
        (sequences, "dynamic_channels+optimized", "DynamicQuantizeLSTM"),
        (sequences, "nf4", "MatMulBnb4"),
    ],
)
def test_small_models(make, recipe, operators, tmp_path):
    source, feeds = make()
    (path := tmp_path / "model.onnx").write_bytes(source)
    check(path, recipe, feeds, tmp_path, operators)


def in_other_blocks(model, block):
    """As a processor with the other width of vectors writes it, if all channels fill both."""
    other = {8: 16, 16: 8}[block]
    names = {node.input[1] for node in model.graph.node if node.op_type == "Conv"}
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name in names):
        w = onnx.numpy_helper.to_array(tensor)
        outputs, inputs, *_ = w.shape
        plain = w.reshape(outputs // block, inputs // block, -1, block, block)
        plain = plain.transpose(0, 4, 1, 3, 2).reshape(
            outputs // other, other, inputs // other, other, -1
        )
        moved = plain.transpose(0, 2, 4, 3, 1).reshape(w.shape)
        tensor.CopyFrom(onnx.numpy_helper.from_array(moved, tensor.name))
    return model.SerializeToString()


def test_a_model_optimized_on_another_processor_is_refused(tmp_path):
    def optimized(*filters):
        g = Graph()
        x = g.input("x", [1, 32, 6, 6])
        for w in filters:
            x = g.Relu(g.Conv(x, np.float32(w)))
        (path := tmp_path / "model.onnx").write_bytes(g.build(x))
        check(path, "optimized", g.feeds(), tmp_path, "ReorderOutput")
        return onnx.load(tmp_path / "0.onnx"), g.feeds()

    # One filter is padded to a block. An identity is no sign of any.
    block = optimized(random_array([1, 32, 3, 3]))[0].graph.initializer[0].dims[0]
    optimized(np.eye(32).reshape(32, 32, 1, 1))
    # A batch norm gives each filter a scale.
    scales = np.random.default_rng(0).lognormal(0, 0.5, [2, 32, 1, 1, 1])
    model, feeds = optimized(*(random_array([2, 32, 32, 3, 3]) * scales))
    with pytest.raises(rabbet.Error, match="optimized for another kind of processor"):
        rabbet.load(in_other_blocks(model, block)).run(feeds)


@pytest.mark.all_only
@pytest.mark.parametrize(
    ("name", "recipe", "operators"),
    [
        ("minilm_l6", "transformer+dynamic", "QAttention QEmbedLayerNormalization"),
        ("minilm_l6", "int4+optimized", "MatMulNBits"),
        ("minilm_l6", "hqq", "MatMulNBits"),
        ("mobilenet_v3_small", "optimized", "ReorderOutput"),
        ("shufflenet_v2_x1_0", "optimized", "ReorderInput"),
        ("squeezenet1_1", "qdq+optimized", "NhwcMaxPool"),
        ("gtcrn", "optimized", "ReorderInput"),
    ],
)
def test_real_models(name, recipe, operators, stand_in, tmp_path):
    check(stand_in(name), recipe, models.inputs(name), tmp_path, operators)
