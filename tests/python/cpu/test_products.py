"""Products of other types than float32, and of odd shapes, against NumPy."""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph

TYPES = [np.float32, np.float64, np.int32, np.int64, np.uint32, np.uint64]


def found_by_kernels(source, feeds):
    """The one result, which is the same on any number of threads."""
    model = rabbet.load(source, threads=1)
    (found,) = model.run(feeds).values()
    assert not any(step["plain"] for step in model.plan(feeds)["steps"])
    np.testing.assert_array_equal(*rabbet.load(source, threads=3).run(feeds).values(), found)
    return found


def assert_near(found, expected):
    assert_same(found, expected)
    if expected.dtype == np.float64:
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12 * np.abs(expected).max())


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("dtype", TYPES)
def test_matmul(dtype, seed):
    random, g = np.random.default_rng([seed, TYPES.index(dtype)]), Graph()
    m, k, n = (int(random.choice([1, 1, 2, 3, 5, 8, 13, 33, 70, 211, 450])) for _ in range(3))
    if seed % 10 == 0:
        m, k, n = min(m, 13), 4500, min(n, 33)
    batches = [2, 3] if m * k * n > 1000 else [5, 130]
    a_shape, b_shape = ([int(random.choice([1, e, e])) for e in batches] for _ in range(2))
    feeds = {"a": random_array([*a_shape, m, k], dtype)}
    b = random_array([*b_shape, k, n], dtype, 1)
    if seed % 3 == 0:
        second = b
    elif seed % 3 == 1:
        feeds["b"], second = b, g.input("b", b.shape, dtype)
    else:
        feeds["b"] = b.swapaxes(2, 3)
        second = g.Transpose(g.input("b", feeds["b"].shape, dtype), perm=[0, 1, 3, 2])
    y, expected = g.MatMul(g.input("a", feeds["a"].shape, dtype), second), feeds["a"] @ b
    if random.random() < 0.3:
        bias = random_array([n], dtype, 2)
        y, expected = g.Add(y, bias), expected + bias
    if random.random() < 0.3:
        y, expected = g.Concat(y, y, axis=3), np.concatenate([expected] * 2, 3)
    source = g.build(y)
    assert_near(found_by_kernels(source, feeds), expected)
    assert_near(*rabbet.load(source, memory_limit="min").run(feeds).values(), expected)


def test_sizes_that_change_from_run_to_run():
    g = Graph()
    model = rabbet.load(g.build(g.MatMul(g.input("a", [2, "m", "k"]), g.input("b", [2, "k", "n"]))))
    for m, k, n in [(3, 5, 7), (90, 100, 110), (40, 300, 2), (2, 200, 300), (70, 90, 80)] * 2:
        feeds = g.feeds(m=m, k=k, n=n)
        assert_same(*model.run(feeds).values(), feeds["a"] @ feeds["b"])


@pytest.mark.parametrize("equation", ["ij,i->j", "ij,ij->j", "ij,ji->i", "bcw,bc->wb", "ibi,b->bi"])
def test_einsum_of_vectors(equation):
    g, extents = Graph(), {"i": 37, "j": 50, "b": 3, "c": 20, "w": 70}
    terms = equation.partition("->")[0].split(",")
    inputs = (g.input(f"x{i}", [extents[label] for label in t]) for i, t in enumerate(terms))
    source = g.build(g.Einsum(*inputs, equation=equation))
    assert_same(found_by_kernels(source, g.feeds()), np.einsum(equation, *g.feeds().values()))


def test_a_transposed_matrix_by_a_column():
    g = Graph()
    source = g.build(g.Gemm(g.input("a", [30, 70]), g.input("b", [30, 1]), transA=1))
    a, b = g.feeds().values()
    assert_same(found_by_kernels(source, g.feeds()), a.T @ b)


@pytest.mark.parametrize("n", [1, 2, 5, 8, 19])
def test_determinant(n):
    g = Graph()
    model = rabbet.load(g.build(g.Det(g.input("x", [6, n, n], np.float64))))
    x = g.feeds()["x"]
    x[0, :, 0], x[1, 0, 0] = 0, 0
    np.testing.assert_allclose(*model.run({"x": x}).values(), np.linalg.det(x), rtol=1e-11)
