"""`precision="bf16"` on the CPU. Small whole numbers round to themselves, so with those it must
give float32's answer."""

import ml_dtypes
import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.decoder_cases import IDS, Feeder, case
from support.language_models import mean_divergence
from support.onnx_builder import Graph, ort_run
from support.random_windows import pick, random_window

SEEDS = range(30)


def whole(random, *shape):
    return random.integers(-2, 3, shape).astype(np.float32)


def rounded(array):
    return array.astype(ml_dtypes.bfloat16).astype(np.float32)


def load(content, **options):
    return rabbet.load(content, precision="bf16", **options)


def check(g, random, *outputs, precision="f32", **extents):
    content = g.build(*outputs)
    feeds = {name: whole(random, *x.shape) for name, x in g.feeds(**extents).items()}
    expected = ort_run(content, feeds)
    single = load(content, threads=1)
    found = single.run(feeds)
    assert_same(found, expected, precision)
    assert not any(step["plain"] for step in single.plan(feeds)["steps"])
    np.testing.assert_equal(load(content, threads=3).run(feeds), found)
    assert_same(load(content, threads=2, memory_limit="min").run(feeds), expected, precision)


def layer(g, random, x, channels, outputs, axes, op="Conv", groups=1, size=None, **attributes):
    size = size or [1] * axes
    shape = (outputs, channels // groups) if op == "Conv" else (channels, outputs // groups)
    weights = whole(random, *shape, *size), whole(random, outputs)
    return g.Clip(g.node(op, x, *weights, group=groups, **attributes), -3.0, 4.0)


def window(random, axes):
    extents, attributes = random_window(random, axes, (1, 2, 3, 3, 5), (700, 40, 6))
    attributes["size"] = attributes.pop("kernel_shape")
    return extents, attributes


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolution(op, seed):
    random, g = np.random.default_rng(seed), Graph()
    axes = pick(random, 1, 2, 2, 2, 3)
    extents, attributes = window(random, axes)
    groups, each, outputs = pick(
        random,
        (1, int(random.integers(2, 70)), int(random.integers(1, 80))),
        (1, pick(random, 16, 32, 48), pick(random, 16, 64)),
        (1, 3, 24),
        (3, pick(random, 7, 32), 9),
    )
    channels, outputs = groups * each, groups * outputs
    x = g.input("x", [pick(random, 1, 2), channels, *extents])
    if seed % 2:  # It is then stored as bfloat16, and so is the result.
        x = layer(g, random, x, channels, channels, axes)
    y = layer(g, random, x, channels, outputs, axes, op, groups, **attributes)
    check(g, random, layer(g, random, y, outputs, 5, axes) if seed % 2 else y)


@pytest.mark.parametrize("seed", SEEDS)
def test_blocks_of_networks(seed):
    random, g = np.random.default_rng(seed), Graph()
    channels = pick(random, 16, 24, 58, 96)
    x = g.input("x", [pick(random, 1, 2), 3, *(int(n) for n in random.integers(5, 60, 2))])
    x = layer(g, random, x, 3, channels, 2, size=[3, 3], pads=[1] * 4)

    def conv(x, k=1, inputs=channels, **attributes):
        return layer(
            g, random, x, inputs, channels, 2, size=[k, k], pads=[k // 2] * 4, **attributes
        )

    def shuffled(x):
        halves = g.Reshape(x, [0, 2, channels, -1])
        return g.Reshape(g.Transpose(halves, perm=[0, 2, 1, 3]), g.Shape(x))

    stride, per_channel = [pick(random, 1, 2)] * 2, whole(random, channels, 1, 1)
    blocks = [
        lambda x: g.Relu(
            g.Add(g.Conv(conv(x, 3), np.eye(channels, dtype="f")[..., None, None]), x)
        ),
        lambda x: conv(conv(x, pick(random, 3, 5, 9), groups=channels, strides=stride)),
        lambda x: conv(g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4, strides=stride)),
        lambda x: conv(g.AveragePool(g.Pad(x, [0, 0, 1, 1] * 2), kernel_shape=[2, 2])),
        lambda x: conv(g.Concat(conv(x), x, axis=1), inputs=2 * channels),
        lambda x: conv(shuffled(g.Concat(conv(x), x, axis=1)), inputs=2 * channels),
        lambda x: g.Add(conv(g.Relu(g.Add(g.Mul(x, per_channel), per_channel))), conv(x)),
        lambda x: conv(g.Mul(x, g.Round(g.Add(g.GlobalAveragePool(x), 0.123)))),
    ]
    for _ in range(2):
        x = pick(random, *blocks)(x)
    check(g, random, g.Conv(x, whole(random, 7, channels, 1, 1)))


@pytest.mark.parametrize("seed", SEEDS)
def test_product(seed):
    random, g = np.random.default_rng(seed), Graph()
    rows = pick(random, 1, 3, 16, 49, 128, 700)
    depth, columns = (pick(random, 16, 33, 64, 200, 1100) for _ in range(2))
    x, other = g.input("x", [rows, depth]), g.input("other", [rows, columns])
    if seed % 2:
        x = g.Clip(g.MatMul(x, whole(random, depth, depth)), -3.0, 4.0)
    y = g.Gemm(x, whole(random, columns, depth), whole(random, columns), transB=1)
    y = g.Mul(y, 0.0625)
    finish = pick(
        random,
        lambda: g.Add(y, other),
        lambda: g.Relu(g.Add(g.Add(g.Mul(y, whole(random, columns)), g.weight(columns)), other)),
        lambda: g.PRelu(y, g.weight(columns)),
        lambda: g.HardSwish(y),
        lambda: g.Gelu(y),
        lambda: g.Gelu(y, approximate="tanh"),
        lambda: g.Mul(y, g.Sigmoid(y)),
        lambda: g.Mul(g.Tanh(y), other),
    )
    check(g, random, finish())


@pytest.mark.parametrize("seed", range(12))
def test_attention(seed):
    random, g = np.random.default_rng(seed), Graph(opset=23)
    queries, keys, depth, width = (int(n) for n in random.integers(1, 70, 4))
    groups = pick(random, 1, 2, 4)

    def projected(name, heads, rows, columns):
        x = g.input(name, [2, heads, rows, 16])
        return g.Clip(g.MatMul(x, whole(random, 16, columns)), -1.0, 1.0)

    q, k = projected("q", 4, queries, depth), projected("k", groups, keys, depth)
    mask = g.input("mask", [2, 1, queries, keys]) if seed % 2 else None
    check(g, random, g.Attention(q, k, projected("v", groups, keys, width), mask), precision="f16")


def test_weights_take_half_and_round_to_nearest():
    g, weights = Graph(), random_array([300, 192])
    content = g.build(g.MatMul(g.input("x", [300, 300]), weights))
    model = load(content)
    (found,) = model.run({"x": np.eye(300, dtype=np.float32)}).values()
    np.testing.assert_array_equal(found, rounded(weights))
    assert model.plan()["weight_bytes"] < 0.55 * rabbet.load(content).plan()["weight_bytes"]


def test_a_row_has_the_same_bits_among_any_others():
    g = Graph()
    hidden = g.Gelu(g.MatMul(g.input("x", ["rows", 96]), g.weight(96, 320)))
    model, feeds = load(g.build(g.MatMul(hidden, g.weight(320, 70))), threads=2), g.feeds(rows=150)
    (expected,) = model.run(feeds).values()
    for rows in 1, 2, 16, 29, 64:
        (found,) = model.run({"x": feeds["x"][-rows:]}).values()
        np.testing.assert_array_equal(found, expected[-rows:])


@pytest.mark.parametrize("size", [3, 7])
@pytest.mark.parametrize("channels", [3, 4])
def test_a_picture_with_its_channels_last(channels, size):
    random, g = np.random.default_rng(0), Graph()
    x = g.Slice(g.input("x", [1, 40, 37, channels]), [0], [3], [3])
    picture = g.Transpose(x, perm=[0, 3, 1, 2])
    check(g, random, layer(g, random, picture, 3, 20, 2, size=[size] * 2, pads=[1] * 4))


def test_pictures_of_changing_sizes():
    random, g = np.random.default_rng(0), Graph()
    x = layer(g, random, g.input("x", [1, 3, "h", "w"]), 3, 32, 2, size=[3, 3], strides=[2, 2])
    # Not 3x3, which without AMX may take Winograd's inexact transforms.
    y = layer(g, random, x, 32, 32, 2, size=[3, 5], pads=[1, 2, 1, 2])
    content = g.build(layer(g, random, g.Add(x, y), 32, 40, 2))
    model = load(content, threads=2)
    for height, width in random.integers(3, 90, (8, 2)):
        feeds = {"x": whole(random, 1, 3, height, width)}
        assert_same(model.run(feeds), ort_run(content, feeds))


@pytest.mark.parametrize("channels", [20, 32])
@pytest.mark.parametrize("size", [1, 2])
def test_what_is_not_finite_reaches_only_its_own_outputs(channels, size):
    g = Graph()
    filters = np.ones((24, channels, size, size), np.float32)
    content = g.build(g.Conv(g.input("x", [1, channels, 9, 9]), filters))
    x = np.ones((1, channels, 9, 9), np.float32)
    x[0, 0, 2, 3], x[0, -1, 6, 8] = np.nan, np.inf
    np.testing.assert_equal(load(content).run({"x": x}), ort_run(content, {"x": x}))


@pytest.mark.parametrize("seed", range(8))
def test_maxima_of_any_sign_and_of_what_is_not_finite(seed):
    random, g = np.random.default_rng(seed), Graph()
    channels, size = pick(random, 16, 40, 64), [pick(random, 2, 3, 5) for _ in range(2)]
    x = g.Conv(g.input("x", [2, 16, 9, 150]), whole(random, channels, 16, 1, 1))
    y = g.MaxPool(x, kernel_shape=size, strides=[pick(random, 1, 2, 3)] * 2, pads=[1, 1, 0, 1])
    content = g.build(g.Conv(y, 3 + whole(random, 5, channels, 1, 1)))
    x = whole(random, 2, 16, 9, 150)
    x[0, 0, 2, [3, 40, 70, 149]] = np.nan, -np.nan, np.inf, -np.inf
    expected = rabbet.load(content, backend="reference").run({"x": x})
    np.testing.assert_equal(load(content).run({"x": x}), expected)


def test_coordinates_keep_float32():
    random, g = np.random.default_rng(0), Graph()
    flow = layer(g, random, g.input("x", [1, 16, 8, 8]), 16, 16, 2)
    points = g.Add(flow, 1000.0 + g.feeds()["x"])
    angles = g.MatMul(g.input("positions", [50, 1]), random_array([1, 4096]))
    outputs = g.Sin(points), layer(g, random, g.Floor(g.Mul(points, 0.0)), 16, 16, 2), g.Sin(angles)
    check(g, random, *outputs)


def test_check_allows_for_the_rounding_of_a_deep_network():
    g = Graph()
    x = g.input("x", [8, 64])
    for seed in range(12):
        x = g.Tanh(g.MatMul(x, 0.2 * random_array([64, 64], seed=seed)))
    (output,) = load(g.build(x)).check()["outputs"]
    assert output["agree"]
    assert output["error"] > 2e-2


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16", "Q8_0"])
def test_a_language_model(kind, tmp_path):
    model = case("qwen2", kind)
    loaded = load(model.write_gguf(tmp_path / "model.gguf"), threads=2)
    assert mean_divergence(model.logits(IDS), Feeder(loaded, "f16").in_chunks()) < 1e-2
