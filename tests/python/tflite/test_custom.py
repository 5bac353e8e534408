"""Operators that LiteRT's own kernels cannot run: circle's and MediaPipe's."""

import struct

import numpy as np
import pytest
import rabbet
from flatbuffers import flexbuffers
from support.arrays import assert_same
from support.backends import on_the_host
from support.onnx_builder import Graph, ort_run
from support.tflite_builder import LiteRT, Net, circle, node
from support.tflite_cases import f, strides, w


def run(*nodes, backend="cpu", schema=circle, outputs=None, **options):
    """The inputs, then the outputs."""
    net = Net(*nodes, schema=schema, outputs=outputs)
    found = rabbet.load(net.bytes(), backend, **options).run(net.feeds())
    return [*net.feeds().values(), *found.values()]


def onnx(op, x, *operands, opset=23, **attributes):
    g = Graph(opset)
    made = g.node(op, g.input("x", x.shape), *operands, **attributes)
    return ort_run(g.build(made), {"x": x})[made]


@on_the_host
def test_instance_norm(backend):
    scale, shift = w(3), w(3)
    x, y = run(
        node("INSTANCE_NORM", f(2, 4, 5, 3), scale, shift, fusedActivationFunction=1),
        backend=backend,
    )
    expected = onnx("InstanceNormalization", x.transpose(0, 3, 1, 2).copy(), scale.data, shift.data)
    assert_same(y, np.maximum(expected.transpose(0, 2, 3, 1), 0))


@on_the_host
def test_rms_norm(backend):
    x, y = run(node("RMS_NORM", f(2, 3, 8), scale := w(8), epsilon=0.1), backend=backend)
    assert_same(y, onnx("RMSNormalization", x, scale.data, epsilon=0.1))


@pytest.mark.parametrize("mode", [0, 1])
@on_the_host
def test_rope(backend, mode):
    angles = w(1, 3, 4).data * 4
    widen = (lambda x: np.repeat(x, 2, -1)) if mode else (lambda x: np.tile(x, 2))
    sin, cos = np.sin(angles), np.cos(angles)
    x, y = run(node("ROPE", f(1, 2, 3, 8), widen(sin), widen(cos), mode=mode), backend=backend)
    assert_same(y, onnx("RotaryEmbedding", x, cos, sin, interleaved=mode))


@pytest.mark.parametrize("sequences", [False, True])
@on_the_host
def test_gru(backend, sequences):
    weights, bias, recurrent, recurrent_bias, state = w(12, 3), w(12), w(12, 4), w(12), w(1, 4)
    operands = f(5, 1, 3), weights, bias, recurrent, recurrent_bias, state
    x, y = run(node("GRU", *operands, returnSequences=sequences, out=f(1, 1, 4)), backend=backend)
    biases = np.concatenate([bias.data, recurrent_bias.data])
    operands = weights.data[None], recurrent.data[None], biases[None], None, state.data[None]
    expected = onnx("GRU", x, *operands, hidden_size=4, linear_before_reset=1)[:, 0]
    assert_same(y, expected if sequences else expected[-1:])


def test_weights_shuffled_in_sixteens():
    weights = w(32, 5).data
    shuffled = weights.reshape(2, 16, 5).transpose(0, 2, 1).reshape(32, 5)
    x, y = run(node("FULLY_CONNECTED", f(2, 5), shuffled, weightsFormat=127))
    assert_same(y, x @ weights.T)


def test_batch_matmul_v2():
    custom = flexbuffers.Dumps({"adj_x": False, "adj_y": True, "T": 0})
    a, b, y = run(node("BatchMatMulV2", f(2, 3), f(4, 3), custom=custom))
    assert_same(y, a @ b.T)


@pytest.mark.parametrize(
    ("padding", "size", "shape"), [(1, 2, [8, 12]), (1, 3, [8, 12]), (2, 3, [9, 13])]
)
@on_the_host
def test_transposed_convolution_with_bias(backend, padding, size, shape):
    x, weights, bias = f(1, 4, 6, 3), w(2, size, size, 3), w(2)
    custom = struct.pack("<3i", padding, 2, 2)
    _, y = run(node("Convolution2DTransposeBias", x, weights, bias, custom=custom), backend=backend)
    more = strides(2, 2) | {"padding": padding - 1, "version": 3, "out": f()}
    twin = Net(node("TRANSPOSE_CONV", [1, *shape, 2], weights, x, bias, **more))
    assert_same(y, *LiteRT(twin.bytes()).run(twin.feeds()).values())


@on_the_host
def test_pooling_pair(backend):
    custom = struct.pack("<10i", 1, 3, 2, 3, 2, 0, 0, 0, 0, 0)
    top, places, spread = f(), f(), f()
    x, *found = run(
        node("MaxPoolingWithArgmax2D", f(2, 4, 6, 5), custom=custom, out=[top, places]),
        node("MaxUnpooling2D", top, places, custom=custom, out=spread),
        outputs=[top, places, spread],
        backend=backend,
    )
    windows = x.reshape(2, 2, 2, 2, 3, 5).transpose(0, 1, 3, 5, 2, 4).reshape(2, 2, 2, 5, 6)
    assert_same(found[0], windows.max(-1))
    assert_same(found[1], windows.argmax(-1).astype(np.float32))
    assert_same(found[2], np.where(x == windows.max(-1).repeat(2, 1).repeat(3, 2), x, 0))


def test_an_operator_of_the_user_gets_its_options():
    def kernel(x, gain, steps, label):
        return x * gain + np.float32(steps.sum() + len(label))

    custom = flexbuffers.Dumps({"gain": 0.5, "steps": [1, 2], "label": "four"})
    operators = {"Mine": rabbet.Operator(lambda x, **_: x, kernel)}
    x, y = run(node("Mine", f(3), custom=custom), operators=operators)
    assert_same(y, x / 2 + 7)
