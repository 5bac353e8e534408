"""Indices and heads that an Expand only repeats are read once, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same
from support.onnx_builder import Graph, ort_run

SHAPE = (3, 4, 5)
REPEATS = list(itertools.product([False, True], repeat=3))


def indexed(axis, repeats, whole):
    """A graph, its data and expanded indices, the indices' shape, and inputs."""
    g, random = Graph(), np.random.default_rng(0)
    shape = [6 if i == axis else n - (not whole) for i, n in enumerate(SHAPE)]
    few = [1 if repeat else n for repeat, n in zip(repeats, shape, strict=True)]
    feeds = {
        "x": random.standard_normal(SHAPE, np.float32),
        "i": random.integers(-SHAPE[axis], SHAPE[axis], few),
    }
    return g, g.input("x", SHAPE), g.Expand(g.input("i", few, np.int64), shape), shape, feeds


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("axis", range(3))
def test_gather_and_scatter_elements(axis, whole):
    for repeats in REPEATS:
        g, x, indices, shape, feeds = indexed(axis, repeats, whole)
        picked = g.GatherElements(x, indices, axis=axis)
        updates = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        summed = g.ScatterElements(x, indices, updates, axis=axis, reduction="add")
        turned = g.Transpose(g.GatherElements(g.Neg(x), indices, axis=axis), perm=[0, 2, 1])
        source = g.build(picked, summed, turned)
        model = rabbet.load(source, "cpu")
        assert_same(model.run(feeds), ort_run(source, feeds))
        with pytest.raises(rabbet.Error, match="index"):
            model.run(feeds | {"i": np.full_like(feeds["i"], SHAPE[axis])})


@pytest.mark.parametrize("form", ["plain", "in three axes", "interleaved"])
@pytest.mark.parametrize("queries", [1, 7])
def test_attention_reads_each_group_of_heads_where_it_lies(form, queries):
    g, random = Graph(), np.random.default_rng(0)
    shapes = {"q": (2, 6, queries, 16), "k": (2, 2, 9, 16), "v": (2, 2, 9, 16)}
    q, k, v = (g.input(name, shape) for name, shape in shapes.items())
    # Interleaved heads are no groups: head h has the keys h % 2.
    axis, spread = (1, [2, 3, 2, 9, 16]) if form == "interleaved" else (2, [2, 2, 3, 9, 16])
    k, v = (g.Reshape(g.Expand(g.Unsqueeze(x, [axis]), spread), [2, 6, 9, 16]) for x in (k, v))
    if form == "in three axes":
        k = g.Reshape(g.Transpose(g.Reshape(k, [12, 9, 16]), perm=[0, 2, 1]), [2, 6, 16, 9])
    else:
        k = g.Transpose(k, perm=[0, 1, 3, 2])
    source = g.build(g.MatMul(g.Softmax(g.MatMul(q, k)), v))
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    model = rabbet.load(source, "cpu")
    assert_same(model.run(feeds), ort_run(source, feeds))
    if form != "interleaved":
        assert [step["kind"] for step in model.plan(feeds)["steps"]] == ["attention"]
