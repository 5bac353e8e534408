"""The float CPU kernels against `reference` on seeded random shapes, tails included."""

import os
import subprocess
import sys

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph, ort_run
from support.random_windows import pick, random_window

SEEDS = range(40)


def check(graph, *outputs):
    """Every thread count and memory limit gives the reference's answer from a real kernel."""
    model, feeds = graph.build(*outputs), graph.feeds()
    expected = rabbet.load(model, backend="reference").run(feeds)
    single = rabbet.load(model, threads=1)
    found = single.run(feeds)
    assert_same(found, expected)
    assert {step["plain"] for step in single.plan()["steps"]} == {False}
    for name, value in rabbet.load(model, threads=3).run(feeds).items():
        np.testing.assert_array_equal(value, found[name])
    assert_same(rabbet.load(model, threads=2, memory_limit="min").run(feeds), expected)


def finish(g, random, y, channels, rank):
    """A random epilogue: parts of it go into registers, and parts are interpreted."""
    per_channel = [channels] + [1] * (rank - 2)
    if random.random() < 0.5:
        y = g.Add(g.Mul(y, g.weight(*per_channel)), g.weight(*per_channel))
    return pick(
        random,
        lambda: y,
        lambda: g.Relu(y),
        lambda: g.Clip(y, -1.0, 6.0),
        lambda: g.HardSwish(y),
        lambda: g.Mul(y, g.Sigmoid(y)),
        lambda: g.PRelu(y, g.weight(*per_channel)),
    )()


def filters(g, *shape):
    """Scaled by their depth, as trained ones are, so that values stay near 1."""
    return g.constant(random_array(shape, seed=len(g.constants)) / float(np.prod(shape[1:])) ** 0.5)


def window(random, axes):
    return random_window(random, axes, (1, 2, 3, 3, 5, 7), (300, 30, 6))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolution(op, seed):
    random, g = np.random.default_rng(seed), Graph()
    extents, attributes = window(random, pick(random, 1, 2, 2, 3))
    groups, each, outputs = pick(
        random,
        (1, int(random.integers(1, 40)), int(random.integers(1, 80))),
        (1, 3, 16),
        (3, 5, 9),
        (int(random.integers(5, 70)), 1, 1),
    )
    x = g.input("x", [pick(random, 1, 2), groups * each, *extents])
    channels = (groups * outputs, each) if op == "Conv" else (groups * each, outputs)
    w = g.weight(*channels, *attributes["kernel_shape"])
    y = g.node(op, x, w, g.weight(groups * outputs), group=groups, **attributes)
    check(g, finish(g, random, y, groups * outputs, len(extents) + 2))


@pytest.mark.parametrize("seed", SEEDS)
def test_residual_block(seed):
    """Reaches Winograd, pointwise prologues, residuals in registers, and bands."""
    random, g = np.random.default_rng(seed), Graph()
    channels, inner = (int(n) for n in random.integers(9, 150, 2))
    x = g.input("x", [pick(random, 1, 2), channels, *(int(n) for n in random.integers(3, 30, 2))])
    x = g.Conv(x, filters(g, channels, channels, 1, 1))
    y = g.Conv(
        g.Relu(g.Add(g.Mul(x, g.weight(channels, 1, 1)), g.weight(channels, 1, 1))),
        filters(g, inner, channels, 1, 1),
    )
    y = g.Conv(g.Relu(y), filters(g, channels, inner, 3, 3), g.weight(channels), pads=[1] * 4)
    check(g, finish(g, random, g.Add(y, x), channels, 4))


@pytest.mark.parametrize("dilation", [3, 6, 12])
@pytest.mark.parametrize("stride", [1, 2])
def test_taps_that_meet_only_padding(dilation, stride):
    g = Graph()
    x = g.input("x", [1, 20, 5, 9])
    attributes = {"dilations": [dilation] * 2, "pads": [dilation] * 4, "strides": [stride] * 2}
    check(g, g.Conv(x, g.weight(24, 20, 3, 3), **attributes))


@pytest.mark.parametrize("seed", SEEDS)
def test_window_that_is_wide_beside_its_map(seed):
    """Reaches the product for each tap, and dilated depthwise windows in phases."""
    random, g = np.random.default_rng(seed), Graph()
    channels, size, dilation = (
        int(random.integers(60, 150)),
        pick(random, 3, 5),
        pick(random, 2, 3, 4),
    )
    attributes = {"dilations": [dilation] * 2, "pads": [size // 2 * dilation] * 4}
    x = g.input("x", [pick(random, 1, 2), channels, *(int(n) for n in random.integers(2, 22, 2))])
    x = g.Conv(x, filters(g, channels, 1, size, size), group=channels, **attributes)
    stride = pick(random, 1, 1, 2)
    w = filters(g, channels, channels, size, size)
    y = g.Conv(x, w, g.weight(channels), strides=[stride] * 2, **attributes)
    check(g, finish(g, random, g.Add(y, x) if stride == 1 else y, channels, 4))


@pytest.mark.parametrize(("channels", "side"), [(16, 16), (512, 16), (75, 8), (512, 7)])
def test_winograd_error_is_a_tenth_of_the_tolerance(channels, side):
    g = Graph()
    x = g.input("x", [1, channels, side, side])
    model = g.build(g.Conv(x, g.weight(64, channels, 3, 3), pads=[1] * 4))
    (found,) = rabbet.load(model).run(g.feeds()).values()
    (exact,) = rabbet.load(model, backend="reference").run(g.feeds()).values()
    assert np.abs(found - exact).max() < 1e-5 * np.abs(exact).max()


@pytest.mark.parametrize("seed", SEEDS)
def test_pool(seed):
    random, g = np.random.default_rng(seed), Graph()
    extents, attributes = window(random, pick(random, 1, 2, 2, 3))
    channels = int(random.integers(1, 80))
    x = g.input("x", [pick(random, 1, 2), channels, *extents])
    attributes["ceil_mode"] = pick(random, 0, 1)
    if seed % 2:
        y = g.MaxPool(x, **attributes)
    else:
        y = g.AveragePool(x, count_include_pad=pick(random, 0, 1), **attributes)
    check(g, finish(g, random, y, channels, len(extents) + 2))


@pytest.mark.parametrize("seed", SEEDS)
def test_matmul(seed):
    random, g = np.random.default_rng(seed), Graph()
    m, k, n = pick(random, 1, 2, 7, 50, 301), *(int(n) for n in random.integers(1, 200, 2))
    a = g.input("a", [*pick(random, [], [2], [2, 3]), m, k])
    b = pick(
        random,
        lambda: g.weight(k, n),
        lambda: g.input("b", [k, n]),
        lambda: g.weight(2, 1, k, n) if len(g.inputs["a"][0]) != 3 else g.weight(2, k, n),
        lambda: g.Transpose(g.input("b", [1, n, k]), perm=[0, 2, 1]),
    )()
    check(g, finish(g, random, g.MatMul(a, b), n, 2))


@pytest.mark.parametrize("seed", SEEDS[:16])
def test_attention(seed):
    random, g = np.random.default_rng(seed), Graph(opset=23)
    queries, keys, depth, width = (int(n) for n in random.integers(1, 70, 4))
    groups = pick(random, 1, 2, 4)
    q = g.input("q", [2, 4, queries, depth])
    k, v = g.input("k", [2, groups, keys, depth]), g.input("v", [2, groups, keys, width])
    mask = g.input("mask", [2, 1, queries, keys]) if seed % 2 else None
    check(g, g.Attention(q, k, v, mask, is_causal=pick(random, 0, 1)))


@pytest.mark.parametrize(
    "op", ["Exp", "Log", "Tanh", "Erf", "Sigmoid", "Softplus", "Gelu", "Sin", "Cos", "Sqrt"]
)
def test_functions_over_the_whole_range(op):
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e30, 2001), np.linspace(0, 90, 2001)])
    x = np.concatenate([magnitudes, -magnitudes, [np.nan]]).astype(np.float32)
    g = Graph()
    model = g.build(g.node(op, g.input("x", x.shape)))
    (found,) = rabbet.load(model).run({"x": x}).values()
    (exact,) = rabbet.load(model, backend="reference").run({"x": x}).values()
    absolute = 5e-7 if op in ("Gelu", "Sin", "Cos") else 1e-37
    np.testing.assert_allclose(found, exact, rtol=3e-6, atol=absolute)


@pytest.mark.parametrize("seed", SEEDS)
def test_transposes_and_broadcasts(seed):
    random, g = np.random.default_rng(seed), Graph()
    dtype = pick(random, np.float32, np.float32, np.int64, np.int32, np.uint8)
    shape = [pick(random, 1, 2, 3, 9, 37) for _ in range(random.integers(1, 5))]
    order = [int(axis) for axis in random.permutation(len(shape))]
    other = [pick(random, 1, shape[axis]) for axis in order]
    x = g.Transpose(g.input("x", shape, dtype), perm=order)
    model = g.build(x, g.Max(x, g.input("y", other, dtype)))
    feeds = {"x": random_array(shape, dtype), "y": random_array(other, dtype, 1)}
    assert_same(rabbet.load(model).run(feeds), ort_run(model, feeds))


@pytest.mark.skipif("RABBET_CPU_ISA" in os.environ, reason="this is the run for one set")
@pytest.mark.parametrize("isa", ["sse4", "avx2"])
def test_lesser_instruction_sets(isa):
    """The tests above ran on the best set that this processor has."""
    best = next(d["name"] for d in rabbet.devices() if d["backend"] == "cpu").split(",")[0]
    if best in (isa, "sse4", "neon"):
        pytest.skip(f"{best} is the best set here")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    run = subprocess.run(command, env={**os.environ, "RABBET_CPU_ISA": isa}, capture_output=True)
    assert run.returncode == 0, run.stdout.decode()[-4000:]
