"""float16 and bfloat16 weights stay two bytes each, and give the bits of their float32 twins."""

import ml_dtypes
import numpy as np
import pytest
import rabbet
from support.arrays import random_array
from support.onnx_builder import Graph

halves = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


def product(g, weight):
    return [g.Relu(g.Mul(g.MatMul(g.input("x", [20, 300]), weight(300, 192)), g.weight(192)))]


def one_row(g, weight):
    return [g.Gemm(g.input("x", [1, 600]), weight(320, 600), g.weight(320), transB=1)]


def siblings(g, weight):
    x = g.input("x", [9, 600])
    return [g.MatMul(x, g.Transpose(weight(columns, 600))) for columns in (300, 70, 70)]


def first_factor(g, weight):
    return [g.MatMul(weight(150, 300), g.input("x", [300, 5]))]


def several_matrices(g, weight):
    return [g.MatMul(g.input("x", [3, 8, 100]), weight(3, 100, 70))]


def embedding(g, weight):
    ids = g.Mod(g.input("ids", [7], np.int64), g.constant(500, np.int64))
    return [g.Gather(weight(500, 64), ids)]


def convolution(side, window, groups=1, outlier=0.0):
    def make(g, weight):
        spot = np.zeros((side, side), np.float32)
        spot[2, 3] = outlier
        x = g.Add(g.input("x", [1, 96, side, side]), spot)
        filters = weight(96, 96 // groups, window, window)
        y = g.Conv(x, filters, pads=[window // 2] * 4, group=groups)
        return [g.Mul(y, g.weight(96, 1, 1))]

    return make


def transposed(g, weight):
    return [g.ConvTranspose(g.input("x", [1, 48, 5, 5]), weight(48, 32, 4, 4), strides=[2, 2])]


def cell(op, gates):
    def make(g, weight):
        x = g.input("x", [3, 5, 64])
        return [g.node(op, x, weight(1, gates * 80, 64), weight(1, gates * 80, 80), hidden_size=80)]

    return make


MODELS = {
    "product": product,
    "one row": one_row,
    "siblings": siblings,
    "first factor": first_factor,
    "several matrices": several_matrices,
    "embedding": embedding,
    "pointwise": convolution(9, 1),
    "groups": convolution(9, 3, groups=2),
    "taps": convolution(4, 5),
    "winograd": convolution(20, 3),
    "winograd on few tiles": convolution(8, 3),
    "winograd beside an outlier": convolution(20, 3, outlier=1e9),
    "transposed": transposed,
    "lstm": cell("LSTM", 4),
    "gru": cell("GRU", 3),
}


def built(make, dtype, stored_as):
    g = Graph()

    def weight(*shape):
        values = (0.1 * random_array(shape, seed=len(g.constants))).astype(dtype)
        values[abs(values) < 0.02] = 0  # Only dense float32 weights are multiplied by pairs.
        return g.Cast(g.constant(values, stored_as), to=1)

    return g.build(*make(g, weight)), g.feeds()


@halves
@pytest.mark.parametrize("name", MODELS)
def test_half_the_bytes_and_the_same_bits(name, dtype):
    content, feeds = built(MODELS[name], dtype, dtype)
    twin = rabbet.load(built(MODELS[name], dtype, np.float32)[0], threads=1)
    for threads in 1, 3:
        model = rabbet.load(content, threads=threads)
        np.testing.assert_equal(model.run(feeds), twin.run(feeds))
        assert model.plan()["weight_bytes"] < 0.55 * twin.plan()["weight_bytes"]


def test_the_least_memory_changes_no_bit_of_a_product():
    content, feeds = built(product, np.float16, np.float16)
    lean, usual = (rabbet.load(content, memory_limit=limit) for limit in ["min", None])
    np.testing.assert_equal(lean.run(feeds), usual.run(feeds))


@pytest.mark.parametrize("rows", [1, 8])
def test_every_float16_widens_exactly(rows):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(1, -1)
    g = Graph()
    content = g.build(g.MatMul(g.input("x", [rows, 1]), g.Cast(every, to=1)))
    (found,) = rabbet.load(content).run({"x": np.ones((rows, 1), np.float32)}).values()
    np.testing.assert_array_equal(found, every.astype(np.float32).repeat(rows, 0))


def test_a_cast_to_float16_rounds_as_numpy_does():
    finite = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (finite + np.append(finite[1:], np.float32(65536))) / 2
    near = [finite, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)]
    x = np.concatenate([*near, np.float32([1e-40, 1e30, np.inf, np.nan])])
    x = np.concatenate([x, -x])
    g = Graph()
    content = g.build(g.Cast(g.input("x", x.shape), to=10))
    (found,) = rabbet.load(content).run({"x": x}).values()
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(found, x.astype(np.float16))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("depth", [100, 600])
def test_a_row_has_the_same_bits_among_any_others(dtype, depth):
    g, columns = Graph(), 333
    x, other = g.input("x", [1, "rows", depth]), g.input("other", [1, "rows", columns])
    finishes = [
        lambda y: y,
        lambda y: g.Add(y, other),
        lambda y: g.Add(g.Add(g.Mul(y, g.weight(columns)), g.weight(columns)), other),
        lambda y: g.Mul(g.Mul(y, g.Sigmoid(y)), other),
        lambda y: g.Add(g.Mul(y, other), g.weight(columns)),
    ]
    matrices = [g.Cast(g.weight(depth, columns, dtype=dtype), to=1) for _ in finishes]
    content = g.build(*(f(g.MatMul(x, w)) for f, w in zip(finishes, matrices, strict=True)))
    feeds = g.feeds(rows=150)
    expected = rabbet.load(content, threads=1).run(feeds)
    model = rabbet.load(content, threads=3)
    for rows in 1, 2, 6, 7, 29:
        found = model.run({name: value[:, -rows:] for name, value in feeds.items()})
        np.testing.assert_equal(found, {name: y[:, -rows:] for name, y in expected.items()})


def test_a_tflite_model_takes_about_its_file(models):
    path = models / "mediapipe/face_landmark.tflite"
    assert rabbet.load(path).plan()["weight_bytes"] < 1.15 * path.stat().st_size
