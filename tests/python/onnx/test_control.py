"""Branches, loops, sequences and functions, against ONNX Runtime."""

import numpy as np
import onnx.parser
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.backends import everywhere, on_the_host
from support.onnx_builder import ort_run
from support.onnx_graphs import GROWING_LOOP, SCAN, WHILE_LOOP, parsed

X = random_array((12, 3))

NESTED_IF = """
main (float[12,3] x, int64 n) => (float[?,?] y) <int64 zero = {0}, int64 five = {5}> {
  t = Relu(x)
  some = Greater(n, zero)
  y = If(some) <
    then_branch = outer () => (float[?,?] a) {
      many = Greater(n, five)
      a = If(many) <
        then_branch = inner () => (float[?,?] b) { b = Concat<axis = 1>(t, x) },
        else_branch = other () => (float[?,?] c) { c = Mul(t, x) }>
    },
    else_branch = none () => (float[?,?] d) { d = Transpose(t) }>
}"""


SEQUENCE_LOOP = """
main (float[12,3] x, int64 n) => (float[?,3] y, int64 size) <int64 front = {0}> {
  go = Constant<value = bool {1}>()
  rows = SplitToSequence(x)
  start = SequenceErase(rows)
  all = Loop(n, go, start) <
    body = step (int64 i, bool c, seq(float[1,3]) s) => (bool more, seq(float[1,3]) next) {
      more = Identity(c)
      row = SequenceAt(rows, i)
      changed = Exp(row)
      next = SequenceInsert(s, changed, front)
    }>
  doubled = SequenceMap(all) <body = twice (float[1,3] a) => (float[1,3] b) { b = Add(a, a) }>
  y = ConcatFromSequence<axis = 0>(doubled)
  size = SequenceLength(all)
}"""


FUNCTIONS = """
main (float[12,3] x, int64 n) => (float[12,3] a, float[12,3] b) {
  a = local.Twice<slope = 0.5>(x)
  b = local.Leaky(x)
}
<domain: "local", opset_import: ["": 21, "local": 1]>
Twice<slope>(x) => (y) {
  t = local.Leaky<alpha: float = @slope>(x)
  y = local.Leaky<alpha: float = @slope>(t)
}
<domain: "local", opset_import: ["": 21]>
Leaky<alpha: float = 0.125>(x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }"""

OPTIONAL = """
main (float[12,3] x, int64 n) => (float[12,3] y, bool has) {
  full = Optional(x)
  has = OptionalHasElement(full)
  y = OptionalGetElement(full)
}"""

GRAPHS = {
    "nested_if": NESTED_IF,
    "growing_loop": GROWING_LOOP,
    "while_loop": WHILE_LOOP,
    "sequence_loop": SEQUENCE_LOOP,
    "scan": SCAN,
    "functions": FUNCTIONS,
    "optional": OPTIONAL,
}


@everywhere
@pytest.mark.parametrize("name", GRAPHS)
def test_agrees_with_onnx_runtime(name, backend):
    source = parsed(GRAPHS[name])
    model = rabbet.load(source, backend=backend)
    for seed, n in enumerate([3, 0, 11, 3] if backend != "opencl" else [2, 0, 2]):
        feeds = {"x": random_array(X.shape, seed=seed), "n": np.array(n)}
        assert_same(model.run(feeds), ort_run(source, feeds))


def run_both(source, feeds, backend):
    assert_same(rabbet.load(source, backend=backend).run(feeds), ort_run(source, feeds))


@on_the_host
@pytest.mark.parametrize("count", ["n", "few", '""'], ids=["on the host", "unrolled", "uncounted"])
def test_a_body_ends_a_loop_that_has_no_first_condition(count, backend):
    source = parsed(f"""
    main (float x, int64 n) => (float y, float[?] all) <int64 few = {{6}}, float one = {{1}}> {{
      y, all = Loop({count}, "", x) <
        body = step (int64 i, bool c, float s) => (bool more, float t, float seen) {{
          t = Sub(s, one)
          more = Greater(t, one)
          seen = Identity(s)
        }}>
    }}""")
    for x in 0, 4.5, 30:
        run_both(source, {"x": np.array(x, np.float32), "n": np.array(12)}, backend)


@on_the_host
@pytest.mark.parametrize("start", ["n, yes", "zero, yes", "few, no", "many, no"])
def test_a_loop_of_no_steps_stacks_the_shape_of_a_step(start, backend):
    source = parsed(f"""
    main (float[12,3] x, int64 n) => (float[?,?,?] y, int64[?,?] z)
      <int64 zero = {{0}}, int64 few = {{2}}, int64 many = {{99}},
       bool yes = {{1}}, bool no = {{0}}> {{
      y, z = Loop({start}) <body = step (int64 i, bool c) => (bool more, turned, places) {{
        more = Identity(c)
        turned = Transpose(x)
        row = Gather(x, i)
        places = Cast<to = 7>(row)
      }}>
    }}""")
    run_both(source, {"x": X, "n": np.array(0)}, backend)


def test_a_scan_of_nothing_stacks_the_shape_of_a_step():
    text = SCAN.replace("12", "?").replace("float[3] out", "out")
    found = rabbet.load(parsed(text)).run({"x": X[:0], "n": np.array(2)})
    assert_same(found, {"last": np.float32([1, 2, 3]), "y": X[:0].T})


def test_a_step_whose_shape_needs_data_is_stacked_as_declared():
    source = parsed("""
    main (float[12,3] x, int64 n) => (int64[?,2,?] y) {
      y = Loop(n, "") <body = step (int64 i, bool c) => (bool more, int64[2,?] places) {
        more = Identity(c)
        places = NonZero(x)
      }>
    }""")
    run_both(source, {"x": X, "n": np.array(0)}, "cpu")


@pytest.mark.parametrize("n", [0, 2, 20])
def test_old_bodies_list_their_initializers_as_inputs(n):
    source = onnx.parser.parse_model("""<ir_version: 3, opset_import: ["": 9]>
    main (float[12,3] x, int64 n, bool go) => (float[12,3] y) {
      y = Loop(n, go, x) <
        body = step (int64 i, bool c, float[12,3] s, float a = {1.5}) => (bool d, float[12,3] t) {
          d = Identity(c)
          t = If(c) <
            then_branch = yes (float b = {0.25}) => (float[12,3] u) { u = Sum(s, a, b) },
            else_branch = no () => (float[12,3] v) { v = Neg(s) }>
        }>
    }""").SerializeToString()
    run_both(source, {"x": X, "n": np.array(n), "go": np.array(True)}, "cpu")


def test_an_error_in_a_body_names_both_nodes():
    model = rabbet.load(parsed(SEQUENCE_LOOP))
    with pytest.raises(rabbet.Error, match=r"'Loop_3'.*'SequenceAt_\d': index 12 .* of 12"):
        model.run({"x": X, "n": np.array(13)})


def test_a_function_that_calls_itself_is_refused():
    text = FUNCTIONS.replace("y = LeakyRelu<", "y = local.Leaky<")
    with pytest.raises(rabbet.Error, match="function 'Leaky' calls itself"):
        rabbet.load(parsed(text))
