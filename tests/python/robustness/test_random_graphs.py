"""A quick set of the graphs that compare_graphs.py runs, and tests of the comparison itself."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.needs import need_package
from support.onnx_builder import Graph
from support.random_graphs.check import Checker
from support.random_graphs.generate import generate
from support.random_graphs.runner import in_series
from support.random_graphs.series import SeriesChecker, unlike
from support.random_graphs.shrink import shrink


def assert_agree(seeds, backend, kind=Checker):
    for package in "ai_edge_litert", "circle_schema":  # Without them, every graph is ONNX.
        need_package(package)
    with closing(kind([backend])) as checker:
        reports = [failure[0] for failure in map(checker.check, seeds) if failure]
    assert not reports, "\n\n".join(reports)


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(80, 960, 80))]
)
def test_the_cpu_agrees(first):
    assert_agree(range(first, first + 80), "cpu")


@pytest.mark.parametrize(
    "first",
    [0, *(pytest.param(n, marks=pytest.mark.slow(group="series")) for n in range(12, 240, 12))],
)
def test_no_answer_depends_on_earlier_shapes(first):
    assert_agree(range(first, first + 12), "cpu", SeriesChecker)


# Small graphs, since each kernel takes half a second to compile.
@pytest.mark.slow(group="opencl")
@pytest.mark.parametrize("seed", [3, 4, 7, 8, 9, 10, 11, 18])
def test_opencl_agrees(seed):
    assert_agree([seed], "opencl")


def test_a_seed_gives_one_graph():
    assert all(generate(seed).content == generate(seed).content for seed in range(8))


def test_a_wrong_node_is_found_and_shrunk_to():
    models = (generate(seed) for seed in range(0, 400, 2))
    model, node = next(
        (model, node)
        for model in models
        for node in model.nodes[10:]
        if node.op == "Relu" and node.results[0] in model.outputs
    )
    wrong = replace(node, op="Neg")
    model = replace(model, nodes=[wrong if each is node else each for each in model.nodes])
    with closing(Checker()) as checker:

        def fault(model):
            return checker.fault(model, checker.reference, {})

        least, text = shrink(model, fault(model), fault)
    assert least.nodes == [wrong]
    assert f"{node.results[0].name} differs" in text


def test_an_answer_that_depends_on_earlier_runs_is_found():
    g = Graph()
    content = g.build(g.RandomNormalLike(g.input("x", ["n"])))
    first, second = in_series(content, [g.feeds(n=3)] * 2, {"seed": 1})
    assert not unlike(first[1], first[0]) and "differs" in unlike(second[1], second[0])


def test_pairs_of_bytes_are_summed_as_by_numpy():
    g, w = Graph(), random_array((260, 40), np.int8)
    y = g.MatMulInteger(g.input("x", [15, 260], np.uint8), w)
    feeds = g.feeds()
    assert_same(rabbet.load(g.build(y)).run(feeds)[y], np.int32(feeds["x"]) @ w)
