"""Shapes by the names of axes, `prepare`, and the reports as Python has them."""

import json
import resource

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph, ort_run
from support.small_models import MODELS

# As optimum declares a decoder.
DECODER = {
    "ids": ["batch_size", "sequence_length"],
    "mask": ["batch_size", "past_sequence_length + 1"],
    "key": ["batch_size", 3, "past_sequence_length", 4],
}


def made_up(declared, shapes):
    """The shapes that the inputs are given, in order."""
    g, seen = Graph(), []

    def look(*inputs):
        seen[:] = [x.shape for x in inputs]
        return np.zeros(1, np.float32)

    y = g.Look(*(g.input(name, shape) for name, shape in declared.items()), domain="my")
    operator = rabbet.Operator(lambda *_: rabbet.TensorType(np.float32, (1,)), look)
    rabbet.load(g.build(y), operators={"my.Look": operator}).prepare(shapes)
    return seen


@pytest.mark.parametrize(
    ("shapes", "batch", "tokens", "mask", "past"),
    [
        ({"batch_size": 2, "sequence_length": 1, "past_sequence_length": 7}, 2, 1, 8, 7),
        ({"sequence_length": np.int32(5), "past_sequence_length": [0]}, 1, 5, 1, 0),
        ({"ids": (2, 5), "past_sequence_length": 3}, 2, 5, 4, 3),
        ({"ids": np.zeros((2, 5), np.float32), "key": (2, 3, 6, 4), "batch_size": 2}, 2, 5, 7, 6),
        ({"ids": (1, 5), "past_sequence_length": 3, "past_sequence_length + 1": 8}, 1, 5, 8, 3),
        ({"ids": (1, 5), "past_sequence_length": 3, "mask": (1, 8)}, 1, 5, 8, 3),
    ],
)
def test_axes_and_inputs_mix(shapes, batch, tokens, mask, past):
    assert made_up(DECODER, shapes) == [(batch, tokens), (batch, mask), (batch, 3, past, 4)]


@pytest.mark.parametrize(
    "formula", ["a + b", "2*a - b - 1", "a // 2", "(a+1)*(b - 1)", "a - 2*b", "((a - 1)//4) + 1"]
)
def test_a_formula_is_worked_out(formula):
    axes = {"a": 11, "b": 3}
    assert made_up({"x": ["b", formula]}, axes) == [(3, eval(formula, {}, axes))]


@pytest.mark.parametrize(
    "name", ["max-length", "frame count", "p2o.Dim.0", "floor(h/2)", "a +", "1/0", "(" * 300]
)
def test_other_names_are_taken_whole(name):
    assert made_up({"x": [2, name]}, {name: 5}) == [(2, 5)]
    with pytest.raises(rabbet.Error) as raised:
        made_up({"x": [2, name]}, {})
    assert str(raised.value).endswith(f"extent of '{name}'")


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, "'ids'.*extent of 'past_sequence_length', 'sequence_length'$"),
        ({"sequence_length": 1}, "'mask'.*extent of 'past_sequence_length'$"),
        ({"batch": 1}, "no input 'batch'.*axes are 'batch_size', .*inputs 'ids', 'mask', 'key'"),
        ({"batch_size": (1, 2)}, "'batch_size' is an axis: expected one number"),
        ({"batch_size": -1}, "negative"),
        ({"batch_size": 1.5}, "whole numbers"),
        ({"batch_size": 2**63}, "too large"),
        ({"batch_size": 2, "ids": (3, 5)}, "'batch_size' is given as 2, but is 3 in input 'ids'"),
        ({"sequence_length": 2**50, "past_sequence_length": 0}, "tensor_bytes"),
        ({0: 1}, "name of an input or an axis"),
    ],
)
def test_names_that_do_not_fit(shapes, message):
    with pytest.raises(rabbet.Error, match=message):
        made_up(DECODER, shapes)


@pytest.mark.parametrize("formula", ["a - 5", "4 / (a - 3)"])
def test_a_formula_without_an_extent(formula):
    with pytest.raises(rabbet.Error, match="is no extent"):
        made_up({"x": ["a", formula]}, {"a": 3})


def test_a_name_of_an_input_and_of_an_axis():
    assert made_up({"x": [1, "n"], "n": []}, {"n": 4}) == [(1, 4), ()]
    assert made_up({"x": [1, "n"], "n": ["n"]}, {"n": 4}) == [(1, 4), (4,)]
    declared = {"x": [1, "n"], "n": ["count"]}
    assert made_up(declared, {"n": 4, "x": (1, 2)}) == [(1, 2), (4,)]
    with pytest.raises(rabbet.Error, match="'n' is ambiguous"):
        made_up(declared, {"n": 4})


def test_a_failure_is_worded_alike_whatever_was_planned_before():
    g = Graph()
    a, b = g.input("a", ["n"]), g.input("b", ["n"])
    model = rabbet.load(g.build(g.Add(g.Compress(a, g.Greater(a, 0.0)), b)))
    for _ in range(2):
        with pytest.raises(rabbet.Error, match="'n' is 3 in input 'a' but 2 in input 'b'"):
            model.run({"a": [1, 2, 3], "b": [1, 2]})


def test_a_failure_does_not_blame_the_node_that_asks_for_a_result():
    g = Graph()
    picked = g.Gather(g.input("x", [3]), g.input("at", ["n"], np.int64))
    model = rabbet.load(g.build(g.NonZero(picked)))
    for _ in range(2):
        with pytest.raises(rabbet.Error, match=r"^node 'Gather\w*': index 7 is out of range"):
            model.run({"x": [1, 2, 3], "at": [0, 7]})


def page_faults():
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt


@pytest.mark.parametrize("part", [lambda model: model, rabbet.Model.context])
def test_prepare_leaves_the_first_run_no_memory_to_touch(part):
    g = Graph()
    x = g.Softmax(g.MatMul(g.input("x", ["rows", 2]), g.weight(2, 1024)), axis=0)
    content, feeds = g.build(g.ReduceMax(x, [0])), g.feeds(rows=500)
    faults = []
    for prepares in False, True:
        runner = part(rabbet.load(content, threads=1))
        if prepares:
            runner.prepare({"rows": 500})
        before = page_faults()
        found = runner.run(feeds)
        faults.append(page_faults() - before)
        assert_same(found, ort_run(content, feeds))
    assert faults[1] < faults[0] / 10


def test_prepare_reads_and_packs_the_weights(backend, tmp_path):
    g = Graph()
    content = g.build(g.MatMul(g.input("x", ["rows", 300]), g.weight(300, 300)))
    (path := tmp_path / "m.onnx").write_bytes(content)
    model = rabbet.load(path, backend)
    model.prepare({"rows": 3})
    path.write_bytes(b"")
    if backend != "reference":  # It packs nothing.
        assert_same(model.run(feeds := g.feeds(rows=3)), ort_run(content, feeds))


@pytest.mark.parametrize("limit", [None, "min"])
@pytest.mark.parametrize("part", [lambda model: model, rabbet.Model.context])
@pytest.mark.parametrize("name", ["selection", "tflite_variable", "tflite_while"])
def test_prepare_changes_no_state_and_no_random_number(name, part, limit):
    content = MODELS[name]()
    model, twin = (rabbet.load(content, seed=3, memory_limit=limit) for _ in "ab")
    feeds = {x.name: np.ones(x.shape, x.dtype) for x in model.inputs}
    prepared, plain = part(model), part(twin)
    for _ in range(3):
        prepared.prepare()
        np.testing.assert_equal(prepared.run(feeds), plain.run(feeds))


def test_prepare_gets_over_a_made_up_index():
    g = Graph()
    model = rabbet.load(g.build(g.Gather(g.weight(1, 4), g.input("type", ["n"], np.int64))))
    model.prepare({"n": 3})
    with pytest.raises(rabbet.Error, match="out of range"):
        model.run({"type": [1, 1, 1]})


def test_prepare_fails_as_a_run_would():
    g = Graph()
    model = rabbet.load(g.build(g.Reshape(g.input("x", ["n"]), [2, -1])))
    with pytest.raises(rabbet.Error, match="Reshape"):
        model.prepare({"n": 3})


def test_the_reports_are_the_commands(tmp_path, cli):
    g = Graph()
    total = g.ReduceSum(g.Neg(g.input("x", [3, "width"])), [0], name="total")
    (path := tmp_path / "m.onnx").write_bytes(content := g.build(g.Exp(total)))

    def printed(subcommand, *options):
        return json.loads(cli(subcommand, path, "--json", "--shape=width=2", *options).stdout)

    model = rabbet.load(path)
    assert rabbet.inspect(path) == rabbet.inspect(content) == printed("inspect")
    assert model.plan({"width": 2}) == model.plan({"x": (3, 2)}) == printed("plan")
    assert model.check({"width": 2}) == printed("check")
    profile, theirs = model.profile({"width": 2}, runs=3), printed("bench", "--profile", "--runs=1")
    assert profile["runs"] == 3 and profile["total_ms"] > 0
    for key in "nodes", "flops", "bytes":
        assert [x[key] for x in profile["steps"]] == [x[key] for x in theirs["profile"]["steps"]]
    with pytest.raises(rabbet.Error, match="runs"):
        model.profile({"width": 2}, runs=0)

    # `reference` sums in double precision, so it alone keeps the 1 beside 1e8.
    assert model.check({"x": random_array((3, 2))})["agree"]
    harsh = model.check({"x": np.float32([[1e8] * 2, [1] * 2, [-1e8] * 2])})
    assert (harsh["agree"], harsh["first"]["node"]) == (False, "total")


def test_inspect_takes_what_cannot_be_loaded():
    g = Graph()
    content = g.build(g.Mine(g.input("x", ["n"]), domain="my"))
    assert rabbet.inspect(content)["unsupported"] == ["my.Mine"]
    mine = {"my.Mine": rabbet.Operator(lambda x: x, lambda x: x)}
    assert rabbet.inspect(content, operators=mine)["unsupported"] == []
    with pytest.raises(rabbet.Error, match="empty"):
        rabbet.inspect(b"")
