"""Products that are wide and deep enough to be multiplied by pairs, where the processor suits that.

Each element must keep the error bound of a plain sum: a small share of the sum of |a| |b|.
"""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same
from support.onnx_builder import Graph

ROWS = 23


def product(a, b, residual=None):
    g = Graph()
    y = g.MatMul(g.input("a", ["rows", len(b)]), g.constant(b))
    feeds = {"a": a}
    if residual is not None:
        y = g.Add(y, g.Neg(g.input("residual", ["rows", b.shape[1]])))
        feeds["residual"] = -residual
    (found,) = rabbet.load(g.build(y), threads=1).run(feeds).values()
    return found


def magnitudes(random, decades, *shape):
    return 10 ** random.uniform(-decades, decades, shape)


def compensated(random, a, b):
    scales = magnitudes(random, 5, len(b))
    return a * scales, b / scales[:, None]


def banded(random, a, b):
    k, n = np.indices(b.shape)
    return a**2 * magnitudes(random, 8, len(b)), np.where(abs(k - n) < 4, abs(b), 0)


def huge_beside_zeros(random, a, b):
    a[::2, 5], b[5, ::3] = 1e12, 0
    return a, b


def with_zero_rows_and_columns(random, a, b):
    a[::4], b[:, ::5] = 0, 0
    return a, b


FACTORS = {
    "normal": lambda random, a, b: (a, b),
    "positive": lambda random, a, b: (abs(a) + 1, abs(b)),
    "rectified": lambda random, a, b: (np.maximum(a, 0), b / 30),
    "rows of any size": lambda random, a, b: (a * magnitudes(random, 25, len(a), 1), b),
    "columns of any size": lambda random, a, b: (a, b * magnitudes(random, 13, b.shape[1])),
    "near overflow": lambda random, a, b: (a * 1e37, b / 1000),
    "huge weights": lambda random, a, b: (a, b * 1e20),
    "features that their weights compensate": compensated,
    "a bank of filters": banded,
    "a huge value with weights of zero": huge_beside_zeros,
    "zeros": with_zero_rows_and_columns,
}


@pytest.mark.parametrize(("depth", "columns"), [(70, 133), (330, 96), (2050, 108)])
@pytest.mark.parametrize("kind", FACTORS)
def test_error(kind, depth, columns):
    random = np.random.default_rng(depth)
    a, b = random.standard_normal((ROWS, depth)), random.standard_normal((depth, columns))
    a, b = (x.astype(np.float32) for x in FACTORS[kind](random, a, b))
    exact, bound = a.astype(float) @ b, abs(a).astype(float) @ abs(b)
    assert (abs(product(a, b) - exact) <= 2e-6 * bound).all()


@pytest.mark.parametrize("side", [0, 1])
def test_an_offset_that_the_other_factor_cancels(side):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((ROWS, 2048)), random.standard_normal((2048, 64))
    a, b = (a + 100, b - b.mean(0)) if side == 0 else (a - a.mean(1, keepdims=True), b + 100)
    a, b = a.astype(np.float32), b.astype(np.float32)
    exact = a.astype(float) @ b
    assert abs(product(a, b) - exact).max() < 5e-5 * abs(exact).max()


def test_rows_that_are_not_finite_change_no_others():
    random = np.random.default_rng(0)
    a, b, residual = (
        random.standard_normal(shape, np.float32)
        for shape in [(ROWS, 200), (200, 150), (ROWS, 150)]
    )
    expected = product(a, b, residual)
    wild = [2, 3, 11, 22]
    a[wild, [0, 77, 199, 8]] = np.inf, np.nan, -np.inf, np.inf
    expected[wild] = [a[row, k] * b[k] for row, k in zip(wild, [0, 77, 199, 8], strict=True)]
    np.testing.assert_array_equal(product(a, b, residual), expected)


@pytest.mark.parametrize("sides", [(60, 3), (3, 60)])
def test_filters_come_back_from_their_balanced_form(sides):
    """A model from bytes keeps no copy of them, and a small map takes other panels."""
    g = Graph()
    y = g.Conv(g.input("x", [1, 32, "side", "side"]), g.weight(80, 32, 5, 5), pads=[1] * 4)
    content = g.build(g.Mul(y, g.weight(80, 1, 1)))
    model, reference = rabbet.load(content), rabbet.load(content, backend="reference")
    for side in sides:
        assert_same(model.run(g.feeds(side=side)), reference.run(g.feeds(side=side)))
