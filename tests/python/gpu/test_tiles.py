"""Tiles in local memory and on integer tensor cores, on seeded random shapes."""

import subprocess

import numpy as np
import pytest
import rabbet
from support import drivers
from support.arrays import assert_same, random_array
from support.backends import CUDA, DEVICES
from support.gpu_cases import weight
from support.onnx_builder import Graph, ort_run

# With no GPU, each kernel takes half a second to compile.
SEEDS = range(24 if CUDA else 2)


def picker(seed):
    random = np.random.default_rng(seed)
    return lambda *choices: choices[random.integers(len(choices))]


def conv_sizes(pick):
    """The shapes of the input and the filters, and the attributes."""
    group, size, channels = pick(1, 1, 1, 3), pick(1, 1, 2, 3), pick(3, 6, 16, 24, 64, 144)
    x = [pick(1, 2, 9), group * channels, pick(7, 20, 45), pick(9, 33)]
    w = [group * pick(18, 32, 63, 136, 256), channels, size, size]
    pads = [pick(0, size - 1) for _ in range(4)]
    return x, w, {"group": group, "pads": pads, "strides": [pick(1, 2), 1]}


def conv(g, pick):
    x, w, attributes = conv_sizes(pick)
    y = g.Conv(g.input("x", x), weight(g, *w), g.weight(w[0]), **attributes)
    return g.Relu(y)


def matmul(g, pick):
    rows, depth, columns = pick(50, 333, 2100), pick(21, 64, 200, 1000), pick(37, 64, 130, 384)
    a = g.input("a", [2, rows, depth])
    b = pick(weight, lambda g, *shape: g.input("b", [2, *shape]))(g, depth, columns)
    return g.Add(g.MatMul(pick(g.Abs, g.Identity)(a), b), g.input("c", [2, rows, columns]))


def attention(g, pick):
    g.opsets[""] = 23
    queries, size, sources = pick(40, 129, 700), pick(8, 32, 40, 64, 128), pick(1, 4)
    keys = pick(queries, 19, 150)
    q, k = g.input("q", [2, 4, queries, size]), g.input("k", [2, sources, keys, size])
    v = g.input("v", [2, sources, keys, pick(size, 12)])
    mask = g.input("mask", [queries, keys]) if pick(False, True) else None
    return g.Attention(q, k, v, mask, is_causal=pick(0, int(keys == queries)))


def zero_points(g, pick, name, dtype, shape):
    """Zero, which a kernel skips, or any; a constant, or an input."""
    shape = pick([], shape)
    values = random_array(shape, dtype, seed=len(name)) * dtype(pick(0, 1, 1))
    return pick(lambda: g.constant(np.asarray(values)), lambda: g.input(name, shape, dtype))()


def byte_conv(g, pick):
    x, w, attributes = conv_sizes(pick)
    left, right = pick(np.uint8, np.int8), pick(np.uint8, np.int8)
    zeros = zero_points(g, pick, "zx", left, []), zero_points(g, pick, "zero", right, w[:1])
    return g.ConvInteger(g.input("x", x, left), g.weight(*w, dtype=right), *zeros, **attributes)


def byte_matmul(g, pick):
    rows, depth, columns = pick(1, 50, 333, 4100), pick(21, 64, 200, 2000), pick(37, 64, 130, 384)
    left, right = pick(np.uint8, np.int8), pick(np.uint8, np.int8)
    a = g.input("a", [2, rows, depth], left)
    varying = pick(False, False, True)
    b = (
        g.input("b", [2, depth, columns], right)
        if varying
        else g.weight(depth, columns, dtype=right)
    )
    za = zero_points(g, pick, "za", left, [2, rows, 1])
    zb = zero_points(g, pick, "zero", right, [2, 1, columns] if varying else [columns])
    return g.Add(g.MatMulInteger(a, b, za, zb), g.input("c", [2, rows, columns], np.int32))


def made(build, seed):
    g = Graph()
    return g.build(build(g, picker(seed))), g.feeds()


def disguised(driver, check, *arguments):
    driver.is_gpu, driver.local_units = 1, 16
    check(*arguments)


def in_local_memory(folder, check, *arguments):
    """With no GPU, the driver says that its processor is one."""
    if CUDA:
        check(*arguments)
    else:
        drivers.under("opencl", folder, disguised, check, *arguments)


def agrees_with_onnx_runtime(device, build):
    for seed in SEEDS:
        source, feeds = made(build, seed)
        assert_same(rabbet.load(source, device).run(feeds), ort_run(source, feeds), name=str(seed))


@pytest.mark.slow
@pytest.mark.parametrize("build", [conv, matmul, attention])
@pytest.mark.parametrize("device", DEVICES)
def test_floats_agree_with_onnx_runtime(device, build, tmp_path):
    in_local_memory(tmp_path, agrees_with_onnx_runtime, device, build)


@pytest.mark.slow
@pytest.mark.parametrize("build", [byte_conv, byte_matmul])
@pytest.mark.parametrize("device", DEVICES)
def test_integer_sums_are_those_of_the_cpu(device, build):
    for seed in SEEDS:
        source, feeds = made(build, seed)
        found = rabbet.load(source, device).run(feeds)
        assert_same(found, rabbet.load(source, "cpu").run(feeds), name=str(seed))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize("device", CUDA)
def test_quantizing_rounds_as_a_division_does(device, dtype):
    g = Graph()
    steps = np.float32([*np.exp(5 * random_array([6])), 2 - 2**-23, 1e-30])
    names = [g.input(f"x{i}", [20_005]) for i in range(len(steps))]
    source = g.build(
        *(g.QuantizeLinear(x, step, dtype(3)) for x, step in zip(names, steps, strict=True))
    )
    limits = np.iinfo(dtype)
    ties = np.linspace(limits.min - 9, limits.max + 9, 4000).round() + 0.5
    feeds = {}
    for name, step in zip(names, steps, strict=True):
        near = np.float32(ties * step).view(np.int32)[:, None] + np.int32([-2, -1, 0, 1, 2])
        feeds[name] = np.append(
            near.view(np.float32), np.float32([np.inf, -np.inf, 3e38, 1e-44, 0])
        )
    for name, step, found in zip(
        names, steps, rabbet.load(source, device).run(feeds).values(), strict=True
    ):
        with np.errstate(over="ignore"):
            expected = np.clip(np.rint(feeds[name] / step) + 3, limits.min, limits.max)
        assert_same(found, expected.astype(dtype))


@pytest.mark.slow(group="rows")
@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ReduceSum"])
@pytest.mark.parametrize("device", DEVICES)
def test_few_long_rows_are_reduced_in_two_steps(device, op):
    g = Graph()
    source = g.build(g.node(op, g.Abs(g.input("x", [300, 2, 40, 6])), [0, 2, 3]))
    model = rabbet.load(source, device)
    assert [step["kind"] for step in model.plan()["steps"]] == ["reduce", "reduce"]
    assert_same(model.run(g.feeds()), ort_run(source, g.feeds()))


def sliced(g):
    x = g.Conv(g.input("x", [1, 14, 5, 6]), weight(g, 62, 14, 3, 3), pads=[1] * 4)
    return g.Add(x, g.input("y", [1, 62, 5, 6]))


def unsliced(g):
    return g.MatMul(g.input("x", [124, 46]), weight(g, 46, 124))


def causal(g):
    g.opsets[""] = 23
    return g.Attention(*(g.input(name, [1, 1, 50, 8]) for name in "qkv"), is_causal=1)


@pytest.mark.slow
@pytest.mark.parametrize("build", [sliced, unsliced, causal])
def test_has_no_races_in_local_memory(build, tmp_path, command):
    g = Graph()
    source, path = g.build(build(g)), tmp_path / "model.onnx"
    path.write_bytes(source)
    found = drivers.simulate(command, path, g.feeds(), tmp_path)
    assert_same(found, ort_run(source, g.feeds()))
    plan = [command, "plan", path, "--backend", "opencl", "--kernels", tmp_path / "kernels"]
    subprocess.run(["oclgrind", *plan], check=True, capture_output=True)
    assert any("local Four" in kernel.read_text() for kernel in (tmp_path / "kernels").iterdir())


def spreads_as_the_cpu_does(device):
    for masked in (False, True):
        g = Graph()
        g.opsets[""] = 23
        operands = [g.input(name, [1, 3, 150, 8]) for name in "qkv"]
        mask = g.input("mask", [150, 150]) if masked else None
        source = g.build(g.Attention(*operands, mask, is_causal=int(not masked)))
        feeds = g.feeds()
        feeds["q"][0, 0, 40, 1] = feeds["v"][0, 1, 140, 2] = np.nan
        feeds["v"][0, 2, 3, 5] = np.inf
        if masked:
            feeds["mask"][7] = feeds["mask"][9, :100] = -np.inf
        assert_same(rabbet.load(source, device).run(feeds), rabbet.load(source, "cpu").run(feeds))


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_attention_spreads_what_is_not_finite(device, tmp_path):
    in_local_memory(tmp_path, spreads_as_the_cpu_does, device)
