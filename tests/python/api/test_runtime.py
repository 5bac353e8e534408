"""Opening files, checking inputs, segments, backend lists and the reports."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import pytest
import rabbet
from onnx import TensorProto
from support.arrays import assert_same
from support.onnx_builder import Graph, ort_run


def add_model():
    g = Graph()
    return g, g.build(g.Add(g.input("a", ["n", 3]), g.input("b", ["n", 3]), outputs=["y"]))


def selecting_model():
    """Has two extents that only the data can give."""
    g = Graph()
    t = g.Tanh(g.MatMul(g.input("x", ["n", 8]), g.weight(8, 8)))
    flat = g.Reshape(t, [-1])
    chosen = g.Gather(flat, g.Reshape(g.NonZero(g.Greater(flat, 0.5)), [-1]))
    steps = g.Range(0.0, g.Ceil(g.ReduceSum(chosen, keepdims=0)), 1.0)
    return g, g.build(chosen, steps, g.Neg(t))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><html>", "HTML"),
    ],
)
def test_files_that_are_no_model(tmp_path, content, message):
    (path := tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(rabbet.Error, match=f"m.onnx.*{message}"):
        rabbet.load(path)


def test_paths_that_are_no_file(tmp_path):
    with pytest.raises(rabbet.Error, match="absent.onnx.*No such file"):
        rabbet.load(tmp_path / "absent.onnx")
    with pytest.raises(rabbet.Error, match="folder"):
        rabbet.load(tmp_path)


def test_unsupported_operators_are_listed_together(tmp_path, cli):
    g = Graph()
    model = g.build(g.Second(g.First(g.input("x", [1]), domain="my"), domain="my"))
    with pytest.raises(rabbet.Error, match="First.*Second"):
        rabbet.load(model)
    (path := tmp_path / "m.onnx").write_bytes(model)
    assert json.loads(cli("inspect", path, "--json").stdout)["unsupported"] == [
        "my.First",
        "my.Second",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"c": np.zeros(1)}, "no input 'c'.*'a', 'b'"),
        ({"b": None}, "'b' is missing"),
        ({"a": np.zeros((2, 3))}, r"'a'.*expected float32\[n,3\], found float64\[2,3\]"),
        ({"a": np.zeros((2, 4), np.float32)}, r"expected float32\[n,3\], found float32\[2,4\]"),
        ({"a": np.zeros((5, 3), np.float32)}, "'n' is 5 in input 'a' but 2 in input 'b'"),
    ],
)
def test_inputs_that_do_not_fit(change, message):
    g, content = add_model()
    model, feeds = rabbet.load(content), g.feeds(n=2)
    with pytest.raises(rabbet.Error, match=message):
        model.run({name: x for name, x in (feeds | change).items() if x is not None})
    assert_same(model.run(feeds), ort_run(content, feeds))


def test_named_axes_may_differ_where_the_model_allows():
    g, content = add_model()
    feeds = g.feeds(n=4) | {"b": np.ones((1, 3), np.float32)}
    assert_same(rabbet.load(content).run(feeds), ort_run(content, feeds))


@pytest.mark.parametrize("name", ["tpu", "", "cpu,", "cpu:1"])
def test_unknown_backends(name):
    with pytest.raises(rabbet.Error, match="unknown backend"):
        rabbet.load(add_model()[1], backend=name)


def test_extents_from_data(backend):
    g, content = selecting_model()
    model = rabbet.load(content, backend)
    for seed in [0, 1, 0, 2]:
        feeds = g.feeds(seed, n=2)
        assert_same(model.run(feeds), ort_run(content, feeds))
    nothing = {"x": np.zeros((2, 8), np.float32)}
    assert_same(model.run(nothing), ort_run(content, nothing))
    plan = model.plan(feeds)
    assert plan["segments"] == 3
    assert sum("MatMul_0" in step["nodes"] for step in plan["steps"]) == 1


def test_a_later_segment_is_lowered_for_another_shape_than_an_earlier_one():
    """SAME pads these widths differently, and the count asks for a new second segment."""
    g = Graph()
    x, count = g.input("x", [1, 1, "width"]), g.input("count", [1], np.int64)
    pooled = g.MaxPool(x, kernel_shape=[3], strides=[2], auto_pad="SAME_LOWER")
    third = g.Div(g.Shape(x, start=2), 3)
    content = g.build(pooled, g.Mul(third, 7), g.Expand(1.0, count), g.ConstantOfShape(third))
    model = rabbet.load(content)
    for width, times in (7, 2), (8, 1), (9, 1), (10, 3), (11, 0), (12, 0):
        feeds = g.feeds(width=width) | {"count": np.int64([times])}
        assert_same(model.run(feeds), ort_run(content, feeds))


def test_many_threads_on_one_model():
    g, content = selecting_model()
    model = rabbet.load(content, threads=2)
    feeds = [g.feeds(seed, n=1 + seed % 5) for seed in range(20)]
    expected = [ort_run(content, each) for each in feeds]
    with ThreadPoolExecutor(6) as pool:
        for found, wanted in zip(pool.map(model.run, feeds * 10), expected * 10, strict=True):
            assert_same(found, wanted)


def test_an_operator_of_the_users_runs_on_the_host(backend):
    g = Graph()
    total = rabbet.Operator(lambda x: x._replace(shape=x.shape[1:]), lambda x: x.sum(0))
    x = g.Exp(g.input("x", [2, 3]))
    model = rabbet.load(
        g.build(g.Add(g.Total(x, domain="my", name="total"), x, outputs=["y"])),
        backend,
        operators={"my.Total": total},
    )
    e = np.exp((feeds := g.feeds())["x"])
    assert_same(model.run(feeds)["y"], e + e.sum(0))
    (step,) = [step for step in model.plan()["steps"] if "total" in step["nodes"]]
    assert step["reason"] == "host code"
    assert not step["backend"].startswith("opencl")


def test_inner_tensors():
    g = Graph()
    content = g.build(g.Relu(g.Neg(g.input("x", [4]), outputs=["inner"]), outputs=["y"]))
    feeds = g.feeds()
    found = rabbet.load(content, extra_outputs=["inner"]).run(feeds)
    assert_same(found, {"y": np.maximum(-feeds["x"], 0), "inner": -feeds["x"]})
    with pytest.raises(rabbet.Error, match="no tensor 'outer'"):
        rabbet.load(content, extra_outputs=["outer"]).run(feeds)


def test_a_seed_repeats_random_numbers():
    g = Graph()
    content = g.build(g.RandomNormalLike(g.input("x", [16]), outputs=["y"]))
    context, feeds = rabbet.load(content, seed=7).context(), g.feeds()
    first, second = context.run(feeds)["y"], context.run(feeds)["y"]
    context.reset()
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(context.run(feeds)["y"], first)
    assert not np.array_equal(rabbet.load(content).run(feeds)["y"], first)


def test_names_that_are_not_text():
    g = Graph()
    content = g.build(g.Exp(g.input("x", [2]), name="bad~~", outputs=["y"]))
    model = rabbet.load(content.replace(b"bad~~", b'bad"\xff'))
    assert model.plan()["steps"][0]["nodes"] == ['bad"\ufffd']


def test_a_list_of_backends_shares_a_model():
    """No GPU kernel knows float8. Two such casts side by side cost one trip to the host."""
    g = Graph()
    x = g.Mul(g.input("x", [64]), 4.0)
    coarse = [g.Cast(x, to=to) for to in (TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2)]
    a, b = (g.Reshape(g.Cast(each, to=TensorProto.FLOAT), [8, 8]) for each in coarse)
    content = g.build(g.MatMul(a, b), x)
    model = rabbet.load(content, "opencl,cpu")
    for seed in range(2):
        assert_same(model.run(feeds := g.feeds(seed)), ort_run(content, feeds))
    places = [name for name, _ in groupby(step["backend"] for step in model.plan()["steps"])]
    assert places[-2:] == ["cpu", "opencl:0"]
    assert places.count("cpu") == 1
    with pytest.raises(rabbet.Error, match="opencl"):
        rabbet.load(content, "opencl").run(feeds)


def test_check_names_the_node_at_which_backends_part(tmp_path, cli):
    """`reference` sums in double precision, so it alone keeps the 1 beside 1e8."""
    g = Graph()
    total = g.ReduceSum(g.Neg(g.input("x", [3, 2])), [0], name="total")
    (path := tmp_path / "m.onnx").write_bytes(g.build(g.Exp(total)))
    np.save(tmp_path / "mild.npy", np.ones((3, 2), np.float32))
    np.save(tmp_path / "harsh.npy", np.array([[1e8] * 2, [1] * 2, [-1e8] * 2], np.float32))
    assert "agrees" in cli("check", path, tmp_path / "mild.npy").stdout
    assert "total" in cli("check", path, tmp_path / "harsh.npy", status=1).stderr
