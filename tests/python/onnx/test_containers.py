"""Sequences, maps and optionals as inputs and outputs."""

import numpy as np
import pytest
import rabbet
from onnx import parser
from support.arrays import assert_same, random_array
from support.backends import everywhere
from support.onnx_builder import ort_run


def parsed(graph):
    header = '<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 1]>'
    return parser.parse_model(f"{header} g {graph}").SerializeToString()


APPEND = """(seq(float) list, float[2] x) => (seq(float) longer, int64 size, float last) {
  longer = SequenceInsert(list, x)
  size = SequenceLength(list)
  at = Constant<value_int = 0>()
  first = SequenceAt(longer, at)
  last = ReduceSum<keepdims = 0>(first)
}"""


@everywhere
def test_each_run_may_bring_other_elements(backend):
    source = parsed(APPEND)
    model = rabbet.load(source, backend)
    for shapes in [[3]], [[2]] * 300, [[1, 2], [0], [4], [4], []], [[5]], []:
        feeds = {
            "list": [random_array(shape, seed=i) for i, shape in enumerate(shapes)],
            "x": random_array([2]),
        }
        assert_same(model.run(feeds), ort_run(source, feeds))


def passes(kind):
    return rabbet.load(parsed(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}"))


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("map(string, float)", {"é": 1.5, "": -2.0}),
        ("map(int64, string)", {7: "seven", -1: ""}),
        ("map(int64, double)", {}),
        ("seq(map(int64, float))", [{2: 0.5, 1: 1.0}, {1: 3.0, 2: 4.0}]),
        ("seq(map(string, float))", []),
        ("optional(float[2])", None),
        ("optional(seq(float))", None),
        ("optional(seq(float))", []),
    ],
)
def test_a_container_comes_back_as_it_went(kind, value):
    assert passes(kind).run({"x": value}) == {"y": value}


def test_a_sequence_of_strings():
    found = passes("seq(string)").run({"x": [["a", "b"], [["c"]]]})["y"]
    assert [array.tolist() for array in found] == [["a", "b"], [["c"]]]


def test_an_optional_may_be_left_out():
    model = rabbet.load(parsed("(optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }"))
    assert [model.run(feeds)["y"] for feeds in ({}, {"x": [1, 2]}, {"x": None})] == [
        False,
        True,
        False,
    ]


def test_ports_say_what_they_are():
    [port] = passes("optional(seq(map(string, float)))").inputs
    assert (port.kind, port.key_dtype, port.dtype, port.optional) == (
        "maps",
        object,
        np.float32,
        True,
    )


def test_reports_take_containers():
    model, feeds = rabbet.load(parsed(APPEND)), {"list": [random_array([3]), random_array([4])]}
    assert model.check(feeds)["agree"]
    assert model.profile(feeds, runs=1)["steps"]


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("seq(float)", np.zeros(2, np.float32), "must be a list, not a .*ndarray"),
        ("seq(float)", [np.zeros(2)], r"is a sequence of float32, but holds float64\[2\]"),
        ("seq(float)", None, "'x' is missing"),
        ("map(int64, float)", [1.0], "must be a dict"),
        ("map(int64, float)", {"a": 1.0}, "'x' has type"),
        ("seq(map(int64, float))", [{1: 1.0}, {2: 1.0}], "same keys"),
    ],
)
def test_the_wrong_container_is_refused(kind, value, message):
    with pytest.raises(rabbet.Error, match=message):
        passes(kind).run({"x": value})


def test_a_container_of_containers_is_refused():
    with pytest.raises(rabbet.Error, match="input 'x': it is a container of containers"):
        passes("seq(seq(float))")


def test_a_scalar_may_come_as_one_element():
    source = parsed("(int64 rate) => (int64 y) { y = Neg(rate) }")
    feeds = {"rate": np.int64([8])}
    assert_same(rabbet.load(source).run(feeds), ort_run(source, feeds))
    with pytest.raises(rabbet.Error, match="wrong shape"):
        rabbet.load(source).run({"rate": np.int64([8, 9])})


def test_an_ort_file_is_named(tmp_path):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    ort.InferenceSession(parsed("(float x) => (float y) { y = Neg(x) }"), options)
    with pytest.raises(rabbet.Error, match=r"\.ort format.*open the \.onnx file"):
        rabbet.load(tmp_path / "model.ort")
