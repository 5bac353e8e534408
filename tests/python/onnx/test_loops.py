"""Loops that the host runs, and slices whose bounds are data, against ONNX Runtime."""

from itertools import product

import numpy as np
import onnx.parser
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.backends import everywhere, on_the_host
from support.onnx_builder import Graph, ort_model

LAST = np.iinfo(np.int64).max


def parsed(text):
    header = '<ir_version: 10, opset_import: ["": 21, "my": 1]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def looping(body, start="x", before="", after="y = Identity(last)"):
    """`body` turns s into t in each of n turns. `row` is x[i], `at` is [i] and `next` [i+1]."""
    return parsed(f"""
    main (float[?,4,3] x, int64 n) => (float[] y)
      <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64 unit = {{1}},
       float half = {{0.5}}> {{
      {before}
      last = Loop(n, "", {start}) <body = step (int64 i, bool c, s) => (bool more, t) {{
        more = Identity(c)
        row = Gather(x, i)
        at = Unsqueeze(i, zero)
        next = Add(at, one)
        {body}
      }}>
      {after}
    }}""")


def appending(body, before="empty = SequenceEmpty<dtype = 1>()", axis="axis = 0"):
    return looping(body, "empty", before, f"y = ConcatFromSequence<{axis}>(last)")


def continuing(body):
    """The sequence s starts with one row. `old` is its last."""
    first = "top = Gather(x, unit) empty = SequenceConstruct(top) back = Neg(unit)"
    return appending(f"old = SequenceAt(s, back) {body}", first)


APPEND_TO_SOME = """
    parity = Mod(at, two)
    even = Equal(parity, zero)
    t = If(even) <
      then_branch = yes () => (u) { v = SequenceInsert(s, row) u = SequenceInsert(v, row) },
      else_branch = no () => (w) { w = Identity(s) }>"""

LOOPS = {
    "row": looping("h = Tanh(row) t = ScatterND(s, at, h)"),
    "row from the last": looping("""
        before = Sub(i, unit) old = Gather(s, before) h = Add(old, row) t = ScatterND(s, at, h)"""),
    "row read after it is written": looping("""
        h = Tanh(row) u = ScatterND(s, at, h) old = Gather(s, i) t = Add(u, old)"""),
    "two rows": looping("""
        h = Tanh(row) u = ScatterND(s, at, h) mirror = Neg(next) t = ScatterND(u, mirror, row)"""),
    "one row twice": looping("h = Tanh(row) u = ScatterND(s, at, row) t = ScatterND(u, at, h)"),
    "added row": looping('t = ScatterND<reduction = "add">(s, at, row)'),
    "grown": looping("h = Unsqueeze(row, zero) t = Concat<axis = 0>(s, h)"),
    "grown by what it holds": looping("""
        sum = ReduceSum(s, zero) h = Tanh(sum) g = Unsqueeze(row, zero)
        t = Concat<axis = 0>(s, h, g)"""),
    "grown along a later axis": looping(
        "h = Unsqueeze(row, zero) t = Concat<axis = 1>(s, h)", "top", "top = Slice(x, zero, one)"
    ),
    "grown between its rows": looping("h = Slice(x, zero, one, two) t = Concat<axis = 2>(s, h)"),
    "unchanged": looping("t = Identity(s)"),
    "window over the end": looping("""
        end = Add(next, two) window = Slice(x, at, end)
        sum = ReduceSum(window, zero) t = Add(s, sum)"""),
    "windows of two axes": looping("""
        back = Neg(next) column = Slice(x, back, two, one) sum = ReduceSum(column)
        part = Slice(x, at, next) u = Add(s, part) t = Add(u, sum)"""),
    "window from the state": looping("""
        most = ReduceMax<keepdims = 0>(s) whole = Cast<to = 7>(most) start = Unsqueeze(whole, zero)
        window = Slice(x, start, next) sum = ReduceSum(window, zero)
        small = Tanh(sum) t = Add(s, small)"""),
    "captured product": looping(
        "t = MatMul(s, w)",
        before="v = Constant<value = float[3,3] {0,1,0,0,0,1,1,0,0}>() w = Transpose(v)",
    ),
    "nested": looping("""
        t = Loop(i, "", s) <body = inner (int64 j, bool d, a) => (bool e, b) {
          e = Identity(d) place = Unsqueeze(j, zero) old = Gather(a, j)
          new = Mul(old, half) b = ScatterND(a, place, new) }>"""),
    "stacked": appending("t = SequenceInsert(s, row)", axis="axis = -2, new_axis = 1"),
    "joined": appending("t = SequenceInsert(s, row)", axis="axis = -1"),
    "after a first element": appending(
        "t = SequenceInsert(s, row)", "top = Gather(x, unit) empty = SequenceConstruct(top)"
    ),
    "ragged": appending("part = Slice(row, zero, next) t = SequenceInsert(s, part)"),
    "appended to in some turns": appending(APPEND_TO_SOME),
    "appended to by an inner loop": appending("""
        t = Loop(unit, "", s) <body = first (int64 k, bool f, p) => (bool g, q) {
          g = Identity(f) r = SequenceInsert(p, row)
          q = Loop(i, "", r) <body = inner (int64 j, bool d, a) => (bool e, b) {
            e = Identity(d) other = Gather(x, j) b = SequenceInsert(a, other) }> }>"""),
    "read while it grows": appending("""
        u = SequenceInsert(s, row) old = SequenceAt(u, i) t = SequenceInsert(u, old)"""),
    "continued from its last": continuing("h = Add(old, row) t = SequenceInsert(s, h)"),
    "continued twice": continuing("""
        u = SequenceInsert(s, row) new = SequenceAt(u, back) early = SequenceAt(u, i)
        h = Sum(old, new, early) g = Tanh(h) t = SequenceInsert(u, g)"""),
    "a queue": continuing("""
        h = Add(old, row) u = SequenceInsert(s, h) front = Sub(unit, unit)
        t = SequenceErase(u, front)"""),
    "continued with ever longer elements": continuing(
        "h = Concat<axis = 0>(old, row) t = SequenceInsert(s, h)"
    ),
    "continued with a row for each element": continuing("""
        size = SequenceLength(s) end = Unsqueeze(size, zero) three = Add(one, two)
        most = Add(end, three) all = ConcatFromSequence<axis = 0>(s) h = Slice(all, zero, most)
        t = SequenceInsert(s, h)"""),
    "unbound": appending(
        "back = Neg(i) h = SequenceAt(rows, back) t = SequenceInsert(s, h)",
        "rows = SplitToSequence<keepdims = 0>(x, unit) empty = SequenceEmpty<dtype = 1>()",
        axis="axis = 1",
    ),
    "last element and length": looping(
        "t = SequenceInsert(s, row)",
        "first",
        "top = Gather(x, unit) first = SequenceConstruct(top)",
        """size = SequenceLength(last) end = Sub(size, unit) h = SequenceAt(last, end)
           count = Cast<to = 1>(size) y = Add(h, count)""",
    ),
}


def feeds_of(length, turns):
    return {"x": random_array((length, 4, 3), seed=length), "n": np.array(turns)}


@on_the_host
@pytest.mark.parametrize("name", LOOPS)
def test_agrees_with_onnx_runtime(name, backend):
    ours, theirs = rabbet.load(LOOPS[name], backend), ort_model(LOOPS[name])
    # Nothing can be joined from an empty sequence.
    none = [] if b"SequenceEmpty" in LOOPS[name] else [(5, 0)]
    for length, turns in [(21, 21), (3, 1), *none, (21, 21), (12, 10)]:
        feeds = feeds_of(length, turns)
        assert_same(ours.run(feeds), theirs(feeds))
        assert_same(feeds, feeds_of(length, turns))


@everywhere
def test_a_turn_that_fails_changes_nothing(backend):
    ours, good = rabbet.load(LOOPS["row"], backend), feeds_of(10, 10)
    with pytest.raises(rabbet.Error, match="out of range"):
        ours.run(good | {"n": np.array(11)})
    assert_same(good, feeds_of(10, 10))
    assert_same(ours.run(good), ort_model(LOOPS["row"])(good))


def test_a_sum_that_fails_outside_a_loop_leaves_its_input():
    g = Graph()
    at = g.input("at", [2, 1], np.int64)
    y = g.ScatterND(g.input("x", [4, 3]), at, g.weight(2, 3), reduction="add")
    x = np.zeros((4, 3), np.float32)
    with pytest.raises(rabbet.Error, match="out of range"):
        rabbet.load(g.build(y)).run({"x": x, "at": np.array([[1], [4]])}, out={y: x})
    assert not x.any()


@pytest.mark.parametrize("name", ["row", "row from the last", "two rows", "added row"])
def test_rows_are_written_in_place(name):
    feeds = feeds_of(20_000, 5)
    assert rabbet.load(LOOPS[name]).plan(feeds)["arena_bytes"] < 1.1 * feeds["x"].nbytes


COUNTED = {
    "slice": looping("part = Slice(x, at, next) h = my.Same(part) t = Add(s, h)"),
    "sequence": appending("h = my.Same(row) t = SequenceInsert(s, h)"),
    "captured sequence": looping(
        "part = SequenceAt(rows, i) h = my.Same(part) t = Add(s, h)",
        before="rows = SplitToSequence(x)",
    ),
}


@pytest.mark.parametrize("name", COUNTED)
def test_a_body_is_lowered_once(name):
    lowered = []
    same = rabbet.Operator(lambda x: lowered.append(x) or x, lambda x: x)
    model = rabbet.load(COUNTED[name], operators={"my.Same": same})
    for turns in 100, 60:
        model.run(feeds_of(100, turns))
    assert len(lowered) == 1


def test_a_sequence_that_is_read_is_not_unrolled():
    source = continuing("h = Add(old, row) t = SequenceInsert(s, h)")
    feeds = feeds_of(2000, 2000)
    found = rabbet.load(source, limits={"nodes": 500}).run(feeds)
    assert_same(found, ort_model(source)(feeds))


@on_the_host
def test_bags_of_any_size_as_pytorch_writes_them(backend):
    source = parsed("""main (float[9,3] table, int64[?] x, int64[?] offsets) => (float[] y)
      <int64[1] zero = {0}, int64[1] one = {1}> {
      size = Shape(x) bags = Size(offsets) starts = Concat<axis = 0>(offsets, size)
      y = Loop(bags, "") <body = step (int64 i, bool c) => (bool more, sum) {
        more = Identity(c) at = Unsqueeze(i, zero) next = Add(at, one)
        start = Gather(starts, at) end = Gather(starts, next) bag = Slice(x, start, end, zero)
        rows = Gather(table, bag) sum = ReduceSum<keepdims = 0>(rows, zero) }> }""")
    ours, theirs, random = rabbet.load(source, backend), ort_model(source), np.random.default_rng(0)
    for bags in 30, 1, 12:
        sizes = random.integers(0, 6, bags)
        feeds = {"table": random_array((9, 3)), "x": random.integers(0, 9, sizes.sum())}
        feeds["offsets"] = sizes.cumsum() - sizes
        assert_same(ours.run(feeds), theirs(feeds))


def test_layers_of_two_shapes_are_not_stacked():
    source = parsed("""main (float[?,4,3] x, int64 n) => (float[] y) <int64[1] zero = {0}> {
      y = Loop(n, "") <body = step (int64 i, bool c) => (bool more, part) {
        more = Identity(c) end = Unsqueeze(i, zero) part = Slice(x, zero, end) }> }""")
    with pytest.raises(rabbet.Error, match=r"both float32\[0,4,3\] and float32\[1,4,3\]"):
        rabbet.load(source).run(feeds_of(5, 3))


@pytest.mark.parametrize("split", [1, 2, 3])
def test_a_long_axis_splits_to_a_sequence(split):
    g = Graph()
    pieces = g.SplitToSequence(g.input("x", [2, 31, 3]), split, axis=1)
    source = g.build(g.ConcatFromSequence(pieces, axis=1), g.SequenceAt(pieces, -1))
    assert_same(rabbet.load(source).run(g.feeds()), ort_model(source)(g.feeds()))


@pytest.mark.parametrize("steps", [[1, 1], [2, -1], [-3, LAST]])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_slice_takes_its_bounds_from_data(steps, dtype):
    g = Graph()
    x, start, end = (
        g.input("x", [2, 5, 6]),
        g.input("start", [1], dtype),
        g.input("end", [2], dtype),
    )
    starts = g.Concat(start, np.array([4], dtype), axis=0)
    most = np.iinfo(dtype).max
    steps = np.minimum(steps, most).astype(dtype)
    source = g.build(g.Slice(x, starts, end, np.array([-1, 1], dtype), steps))
    ours, theirs = rabbet.load(source), ort_model(source)
    # Going backward, ONNX Runtime takes the largest integer for the smallest.
    bounds = [-most - 1, -7, -6, -1, 0, 2, 5, 6, most - 1]
    for first, last in product(bounds, bounds):
        feeds = {"x": random_array((2, 5, 6))}
        feeds |= {"start": np.array([first], dtype), "end": np.array([last, first], dtype)}
        assert_same(ours.run(feeds), theirs(feeds))
