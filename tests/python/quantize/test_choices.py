"""What the quantizer chooses for a network, judged in ONNX Runtime on unseen inputs."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import rabbet
from onnx import numpy_helper
from support.needs import need_package
from support.onnx_builder import Graph, ort_model

WIDTH = 16
SAME = {"pads": [1] * 4}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def quantize(model, data, **options):
    Path("source.onnx").write_bytes(model)
    return rabbet.quantize("source.onnx", "target.onnx", data=data, threads=1, **options)


def answers(path, inputs):
    # Its optimizer makes the integer kernels, but would also round the inputs of weights alone.
    run = ort_model(path, optimize=b"QuantizeLinear" in Path(path).read_bytes())
    return [run(feeds) for feeds in inputs]


def error(inputs):
    """Relative, of the worst output."""
    pairs = list(zip(answers("source.onnx", inputs), answers("target.onnx", inputs), strict=True))
    return max(
        np.sqrt(
            sum(np.sum((y[n] - z[n]) ** 2) for y, z in pairs)
            / sum(np.sum(y[n] ** 2) for y, _ in pairs)
        )
        for n in pairs[0][0]
    )


class Lopsided:
    """Convolutions whose channels differ up to 300 times in size, which the next one undoes.

    A tensor is its name and its channels' sizes. With one scale, the small ones would vanish.
    """

    def __init__(self, seed):
        self.g, self.random = Graph(17), np.random.default_rng(seed)

    def sizes(self, count=WIDTH):
        return self.random.permutation(np.geomspace(1 / 300, 1, count))

    def conv(self, tensor, sizes=None, side=1, groups=1):
        x, given = tensor
        sizes = self.sizes() if sizes is None else sizes
        each = len(given) // groups
        w = self.random.normal(0, (each * side**2) ** -0.5, (len(sizes), each, side, side))
        undone = np.repeat(given.reshape(groups, each), len(sizes) // groups, axis=0)
        w *= (sizes[:, None] / undone)[..., None, None]
        bias = self.random.normal(0.3, 0.1, len(sizes)) * sizes
        pads = [side // 2] * 4
        return self.g.Conv(x, w.astype("f"), bias.astype("f"), pads=pads, group=groups), sizes

    def apply(self, op, tensor, *operands, **attributes):
        return self.g.node(op, tensor[0], *operands, **attributes), tensor[1]


def batch_norm(n, x):
    y, _ = n.conv(x, np.ones(WIDTH))
    sizes = n.sizes()
    gains = (sizes * n.random.choice([-1, 1], WIDTH)).astype("f")
    halves = np.full(WIDTH, 0.5, "f")
    return n.g.Relu(n.g.BatchNormalization(y, gains, sizes.astype("f"), halves, halves)), sizes


def residual(n, x):
    return n.g.Relu(n.g.Add(x[0], n.conv(n.apply("Relu", n.conv(x)), x[1], 3)[0])), x[1]


def concat(n, x):
    y = n.conv(x, n.sizes(8))
    return n.g.Concat(x[0], y[0], axis=1), np.concatenate([x[1], y[1]])


def shuffle(n, x):
    halves = n.g.Reshape(x[0], [0, 2, len(x[1]) // 2, -1])
    mixed = n.g.Reshape(n.g.Transpose(halves, perm=[0, 2, 1, 3]), n.g.Shape(x[0]))
    return mixed, x[1].reshape(2, -1).T.ravel()


def split(n, x):
    a, b = n.g.Split(x[0], axis=1, outputs=2)
    first, second = np.split(x[1], 2)
    return n.g.Concat(b, n.conv((a, first), first)[0], axis=1), np.concatenate([second, first])


def side_by_side(n, x):
    """Joined along the width and cut again, so that which part is left depends on the shape."""
    both = n.g.Concat(x[0], n.conv(x, x[1])[0], axis=3)
    return n.g.Slice(both, [0], [8], [3]), x[1]


def gate(n, x):
    squeezed = n.conv(n.apply("GlobalAveragePool", x), np.ones(len(x[1])))
    return n.g.Mul(x[0], n.g.Sigmoid(squeezed[0])), x[1]


def padded_channels(n, x):
    y = n.conv(x, np.concatenate([x[1], n.sizes(8)]))
    return n.g.Add(n.g.Pad(x[0], [0, 0, 0, 0, 0, 8, 0, 0]), y[0]), y[1]


BLOCKS = {
    "relu": lambda n, x: n.apply("Relu", n.conv(x, side=3)),
    "relu6": lambda n, x: n.apply("Clip", n.conv(x, 4 * n.sizes()), 0.0, 6.0),
    "clip about zero": lambda n, x: n.apply("Clip", n.conv(x, np.ones(WIDTH)), -0.5, 1.0),
    "leaky": lambda n, x: n.apply("LeakyRelu", n.conv(x), alpha=0.2),
    "depthwise": lambda n, x: n.conv(x, n.sizes(len(x[1])), 3, len(x[1])),
    "grouped": lambda n, x: n.conv(x, side=3, groups=4),
    "max pool": lambda n, x: n.apply("MaxPool", x, kernel_shape=[3, 3], **SAME),
    "average": lambda n, x: n.apply("AveragePool", x, kernel_shape=[3, 3], **SAME),
    "resize": lambda n, x: n.apply("Resize", x, None, [1.0, 1.0, 2.0, 1.0]),
    **{f.__name__: f for f in [batch_norm, residual, concat, shuffle, split, side_by_side, gate]},
    "padded channels": padded_channels,
}


def lopsided(blocks, seed=0, shows_middle=False):
    n = Lopsided(seed)
    x = n.conv((n.g.input("x", ["n", 4, "h", "w"]), np.ones(4)))
    middles = []
    for block in blocks:
        x = BLOCKS[block](n, x)
        middles.append(x[0])
    return n.g, n.g.build(n.conv(x, np.ones(8))[0], *middles[:shows_middle])


def assert_channels_survive(g, model, most_error):
    report = quantize(
        model, (g.feeds(i, n=1, h=8, w=8) for i in range(32)), activations="int8", max_error=9
    )
    assert {layer["activations"] for layer in report["layers"]} == {"int8"}
    unseen = [g.feeds(100 + i, n=3, h=6, w=width) for i, width in enumerate([5, 8, 9])]
    assert error(unseen) < most_error


@pytest.mark.parametrize("block", BLOCKS)
def test_weak_channels_survive_each_kind_of_block(block):
    assert_channels_survive(*lopsided([block]), 0.04)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_weak_channels_survive_random_networks(seed):
    # A shuffle's factors cannot be undone for other shapes, so it must lead straight to a layer.
    # After `side_by_side`, other widths bring values that calibration has never seen.
    names = [name for name in BLOCKS if name not in ("shuffle", "side_by_side")]
    blocks = np.random.default_rng(seed).choice(names, 4)
    assert_channels_survive(*lopsided(blocks, seed, shows_middle=seed % 2), 0.08)


def dense(g, x, random, inputs, outputs):
    w = random.normal(0, inputs**-0.5, (inputs, outputs)).astype("f")
    return g.Add(g.MatMul(x, w), random.normal(0, 0.1, outputs).astype("f"))


def rows(seed, count, shape=(1, 64)):
    random = np.random.default_rng(seed)
    return [{"x": random.standard_normal(shape, "f")} for _ in range(count)]


def test_few_rows_leave_room_for_others():
    g, random = Graph(), np.random.default_rng(0)
    hidden = g.Relu(dense(g, g.input("x", [1, 64]), random, 64, 64))
    quantize(g.build(dense(g, hidden, random, 64, 32)), rows(1, 20), activations="int8")
    assert error(rows(2, 200)) < 0.03


def test_data_halves_the_error_of_4_bits_where_inputs_are_correlated():
    g, random = Graph(), np.random.default_rng(0)
    model = g.build(dense(g, g.input("x", [32, 64]), random, 64, 64))
    mixing = random.standard_normal((64, 64), "f") * np.geomspace(1, 0.001, 64, dtype="f")[:, None]
    inputs = [{"x": feeds["x"] @ mixing} for feeds in rows(1, 80, (32, 64))]
    quantize(model, None, weights="int4")
    without = error(inputs[64:])
    quantize(model, inputs[:64], weights="int4")
    assert error(inputs[64:]) < without / 2


def test_the_bias_takes_the_mean_error():
    g, random = Graph(), np.random.default_rng(0)
    # Weights that are shared are rounded to nearest, so nothing else cancels their errors.
    x, w = g.input("x", [32, 64]), g.weight(64, 64)
    biases = random.standard_normal((2, 64), "f")
    model = g.build(g.Gemm(x, w, biases[0]), g.Gemm(g.Neg(x), w, biases[1]))
    inputs = [{"x": feeds["x"] / 100 + 5} for feeds in rows(1, 40, (32, 64))]
    quantize(model, None)
    without = error(inputs[32:])
    quantize(model, inputs[:32])
    assert error(inputs[32:]) < without / 20


def test_without_data_the_errors_of_a_filter_cancel():
    """The edges of a nearly flat picture, which the sum of a filter's errors would drown."""
    g, random = Graph(), np.random.default_rng(0)
    w = random.standard_normal((64, 1, 5, 5), "f")
    w -= w.mean((2, 3), keepdims=True)
    quantize(g.build(g.Conv(g.input("x", [1, 64, 9, 9]), w, group=64)), None)
    flat = {"x": np.ones((1, 64, 9, 9), "f")}
    (found,) = answers("target.onnx", [flat])[0].values()
    steps = np.abs(w).max((1, 2, 3)) / 127
    assert np.all(np.abs(found[0, :, 0, 0]) <= 0.501 * steps)


def test_two_weights_by_two_bytes_fit_16_bits():
    """Otherwise ONNX Runtime's sums saturate on x86 without VNNI."""
    g, random = Graph(), np.random.default_rng(0)
    w = random.uniform(-1, 1, (64, 64)).astype("f")
    inputs = [{"x": np.abs(feeds["x"]).clip(0, 1)} for feeds in rows(1, 24, (16, 64))]
    quantize(g.build(g.MatMul(g.input("x", [16, 64]), w)), inputs[:16], activations="int8")
    stored = map(numpy_helper.to_array, onnx.load("target.onnx").graph.initializer)
    (codes,) = (array.astype(int) for array in stored if array.shape == w.shape)
    assert np.abs(codes[0::2] + codes[1::2]).max() == 128
    assert error(inputs[16:]) < 0.02


def with_a_touchy_layer():
    """Of six layers the third gives pairs that nearly cancel in the fourth."""
    g, random = Graph(), np.random.default_rng(0)
    x = g.input("x", [16, 64])
    for _ in range(2):
        x = g.Tanh(dense(g, x, random, 64, 64))
    common, own = random.normal(0, 1 / 8, (2, 64, 32))
    x = g.MatMul(x, np.hstack([20 * common + own, 20 * common]).astype("f"), name="touchy")
    x = g.Sub(*g.Split(x, axis=1, num_outputs=2, outputs=2))
    for inputs in 32, 64, 64:
        x = g.Tanh(dense(g, x, random, inputs, 64))
    return g.build(x)


@pytest.mark.parametrize(
    ("options", "bound"), [({}, 0.03), ({"activations": "int8"}, 0.05), ({"weights": "int4"}, 0.3)]
)
def test_max_error_widens_the_layer_that_matters(options, bound):
    model, data, unseen = with_a_touchy_layer(), rows(1, 40, (16, 64)), rows(2, 40, (16, 64))
    quantize(model, data, max_error=99, **options)
    assert error(unseen) > 2 * bound
    report = quantize(model, data, max_error=bound, **options)
    assert [layer["name"] for layer in report["layers"] if layer["kept_wider"]] == ["touchy"]
    assert error(unseen) < bound
    assert report["error"] == pytest.approx(error(unseen), rel=0.15)


def test_a_poor_result_spares_its_worst_layer():
    """A small layer reads features that share a large part, which it cancels."""
    g, random = Graph(), np.random.default_rng(0)
    w = random.normal(0, 1 / 8, (64, 16))
    x = g.MatMul(g.input("x", [16, 64]), (w - w.mean(0)).astype("f"), name="first")
    for inputs in 16, 256, 256:
        x = dense(g, g.Tanh(x), random, inputs, 256)
    inputs = [{"x": f["x"] + 30 * f["x"][:, :1]} for f in rows(1, 60, (16, 64))]
    quantize(g.build(x), inputs[:40], activations="int8", max_error=99)
    strict = error(inputs[40:])
    report = quantize(g.build(x), inputs[:40], activations="int8")
    assert [layer["activations"] for layer in report["layers"]] == ["float", "int8", "int8", "int8"]
    assert {layer["weights"] for layer in report["layers"]} == {"int8"}
    assert error(inputs[40:]) < strict / 3


def test_weights_that_two_layers_share_are_stored_once():
    g, random = Graph(), np.random.default_rng(0)
    w = g.constant(random.normal(0, 1 / 8, (64, 64)).astype("f"))
    model = g.build(g.MatMul(g.Relu(g.MatMul(g.input("x", [16, 64]), w)), w))
    report = quantize(model, rows(1, 16, (16, 64)), activations="int8")
    assert report["target_bytes"] < 0.4 * report["source_bytes"]
    assert error(rows(2, 8, (16, 64))) < 0.04


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((0, 64), "f"), "sample 2 of the data: its inputs have no elements"),
        (np.full((1, 64), np.inf, "f"), "sample 2 of the data: it makes the tensor '.*' infinite"),
    ],
)
def test_a_sample_that_says_nothing_is_refused(x, message):
    g = Graph()
    model = g.build(g.MatMul(g.input("x", ["n", 64]), g.weight(64, 8)))
    with pytest.raises(rabbet.Error, match=message):
        quantize(model, [*rows(1, 1), {"x": x}, *rows(2, 8)], activations="int8")


@pytest.mark.all_only
@pytest.mark.parametrize("name", ["fastestdet", "ultraface"])
def test_real_detectors_err_less_than_with_quantize_static(models, name, monkeypatch):
    need_package("sklearn")
    from bench import models as benchmark
    from bench import quantizer
    from bench.runtimes import RABBET

    monkeypatch.setattr(benchmark, "CACHE", Path.cwd())
    source, inputs = benchmark.path(name), [benchmark.inputs(name, seed) for seed in range(28)]
    rabbet.quantize(source, "ours.onnx", activations="int8", data=inputs[:20], max_error=9)
    files = source, Path("ours.onnx"), quantizer.peer_file(name, "MinMax", inputs[:20])
    expected, ours, theirs = (quantizer.answers(RABBET, file, inputs[20:]) for file in files)
    assert quantizer.decibels(expected, ours) > quantizer.decibels(expected, theirs) + 2
