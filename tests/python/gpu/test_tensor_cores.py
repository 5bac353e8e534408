"""The kernels that only large tensors reach on CUDA, at seeded random shapes."""

import numpy as np
import pytest
import rabbet
from support import drivers
from support.arrays import assert_same
from support.backends import CUDA
from support.gpu_cases import weight
from support.onnx_builder import Graph, ort_run


def window(random, most):
    size, strides, dilations = (random.integers(1, top + 1, 2).tolist() for top in (most, 2, 2))
    pads = random.integers(0, 4, 4).tolist()
    return size, {"strides": strides, "dilations": dilations, "pads": pads}


def perceptron(g, random):
    """A bias, an activation, and a residual of halves."""
    rows, inner = int(random.integers(3000, 20000)), int(random.integers(4, 24)) * 32
    size = int(random.choice([128, 160, 328, 384]))
    x = g.MatMul(g.input("x", [2, rows // 2, 24]), weight(g, 24, size))
    y = g.Gelu(g.Add(g.MatMul(x, weight(g, size, inner)), g.weight(inner)))
    return g.Add(g.MatMul(y, weight(g, inner, size)), x)


def convolution(g, random):
    channels, columns = int(random.choice([128, 192])), int(random.integers(1, 10)) * 32
    x = g.input("x", [7, 8, *random.integers(40, 70, 2).tolist()])
    size, attributes = window(random, 3)
    x = g.Conv(x, weight(g, channels, 8, 1, 1))
    x = g.Relu(g.Conv(x, weight(g, columns, channels, *size), g.weight(columns), **attributes))
    return g.Conv(x, weight(g, 8, columns, 1, 1))


def picture(g, random):
    channels, columns = int(random.integers(1, 5)), int(random.integers(1, 25)) * 4
    x = g.input("x", [int(random.choice([1, 9])), channels, *random.integers(90, 200, 2).tolist()])
    size, attributes = window(random, 5)
    filters = weight(g, columns, channels, size[0] + 1, size[1])
    return g.Relu(g.Conv(x, filters, g.weight(columns), **attributes))


def attention(g, random):
    heads, queries, keys = (int(random.integers(2, top)) for top in (12, 900, 900))
    size, value_size = (int(random.choice([32, 48, 64, 64, 80, 128])) for _ in range(2))
    shapes = {"q": (queries, size), "k": (keys, size), "v": (keys, value_size)}
    q, k, v = (g.input(name, [2, heads, *shape]) for name, shape in shapes.items())
    kind = random.integers(3)
    mask = g.input("mask", [queries, keys]) if kind == 0 else None
    return g.Attention(q, k, v, mask, is_causal=int(kind == 1))


def drawn(build, seed):
    g = Graph(opset=23)
    return g.build(build(g, np.random.default_rng(seed))), g.feeds()


@pytest.mark.skipif(not CUDA, reason="there is no CUDA device")
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("build", [perceptron, convolution, picture, attention])
def test_large_tensors(build, seed):
    source, feeds = drawn(build, seed)
    expected = ort_run(source, feeds)
    for precision in ("f16", "bf16"):
        found = rabbet.load(source, backend="cuda", precision=precision).run(feeds)
        # A picture's convolution keeps the digits of two halves.
        assert_same(found, expected, "f32" if build is picture else precision)


@pytest.mark.parametrize(
    ("build", "major", "precision", "mark"),
    [
        (perceptron, 9, "bf16", "copy_rows(row_tile"),
        (convolution, 9, "f16", "copy_windows(row_tile"),
        (picture, 8, "bf16", "PATCH_WIDE"),
        (attention, 9, "bf16", "multiply_columns(score"),
        (attention, 8, "f16", "load_transposed(b, value_tile"),
    ],
)
@pytest.mark.slow
def test_nvrtc_compiles_them(build, major, precision, mark, command, cli, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(drawn(build, 4)[0])
    options = ["--backend", "cuda", "--precision", precision, "--kernels", tmp_path / "kernels"]
    cli("plan", path, *options, env=drivers.idle_cuda(tmp_path, command, major))
    assert any(mark in kernel.read_text() for kernel in (tmp_path / "kernels").iterdir())
