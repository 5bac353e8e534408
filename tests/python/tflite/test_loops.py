"""Loops that write rows as converters do, and slices whose bounds are data, against LiteRT."""

from itertools import product

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same
from support.backends import on_the_host
from support.tflite_builder import LiteRT, Net, T, assert_as_litert, given, node
from support.tflite_cases import RELU, b, f, i, w
from support.tflite_graphs import result


def free(like):
    """A result whose extents only a run can tell."""
    tensor = T((1,) * len(like.shape), like.dtype, like.scale, like.zero)
    return tensor.with_fields(shapeSignature=[-1] * len(like.shape))


def splice(x, row, end, start, axis=0, op="SLICE"):
    """The nodes of x[:end], row, x[start:] along an axis of a matrix."""
    nodes = []

    def bounds(own, other):
        nodes.append(node("PACK", *[own, other][:: 1 - 2 * axis], out=i(2), valuesCount=2))
        return result(nodes[-1])

    if op == "SLICE":
        head = node(op, x, [0, 0], bounds(end, -1), out=free(x))
        tail = node(op, x, bounds(start, 0), [-1, -1], out=free(x))
    else:
        head = node(op, x, [0, 0], bounds(end, 0), [1, 1], out=free(x), endMask=2 - axis)
        tail = node(op, x, bounds(start, 0), [0, 0], [1, 1], out=free(x), endMask=3)
    whole = node("CONCATENATION", result(head), row, result(tail), out=free(x), axis=axis)
    return [*nodes, head, tail, whole]


def recurrence(steps, axis=0, op="SLICE"):
    """As Keras writes a layer that returns its sequence; the weights pass through the loop."""
    shape = (steps, 4) if axis == 0 else (4, steps)

    def variables():
        return [i(), f(*shape), f(1, 4), f(4, 4)]

    outputs = variables()
    first = [0, f(*shape), f(1, 4), w(4, 4)]
    loop = node("WHILE", *first, out=outputs, condSubgraphIndex=1, bodySubgraphIndex=2)
    net = Net(loop, outputs=outputs[:3])
    tested = variables()
    net.subgraph(node("LESS", tested[0], steps, out=b()), inputs=tested)
    at, rows, h, weights = carried = variables()
    after, product = node("ADD", at, 1), node("FULLY_CONNECTED", h, weights, None, out=f(1, 4))
    new = node("TANH", result(product), out=f(1, 4))
    row_shape = [1, 4][:: 1 - 2 * axis]
    row = node("RESHAPE", result(new), row_shape, out=f(*row_shape))
    written = splice(rows, result(row), at, result(after), axis, op)
    nexts = [result(after), result(written[-1]), result(new), weights]
    return net.subgraph(after, product, new, row, *written, inputs=carried, outputs=nexts)


@on_the_host
@pytest.mark.parametrize("op", ["SLICE", "STRIDED_SLICE"])
@pytest.mark.parametrize(("steps", "axis"), [(1, 0), (8, 0), (9, 0), (30, 1)])
def test_a_loop_writes_rows(steps, axis, op, backend):
    assert_as_litert(recurrence(steps, axis, op), backend)


@pytest.mark.parametrize(("axis", "op"), [(0, "SLICE"), (1, "STRIDED_SLICE")])
def test_rows_are_written_in_place(axis, op):
    plan = rabbet.load(recurrence(5000, axis, op).bytes()).plan()
    assert plan["arena_bytes"] < 1.1 * 5000 * 4 * 4


@pytest.mark.parametrize("keeps_axes", [False, True])
@pytest.mark.parametrize("read_again", [False, True])
def test_a_product_of_each_row_is_made_before_the_loop(keeps_axes, read_again):
    def variables():
        return [i(), f(12, 2, 3), f(2, 3)]

    outputs, tested, (at, x, h) = variables(), variables(), variables()
    first = [0, f(12, 2, 3), f(2, 3)]
    loop = node("WHILE", *first, out=outputs, condSubgraphIndex=1, bodySubgraphIndex=2)
    net = Net(loop).subgraph(node("LESS", tested[0], 11, out=b()), inputs=tested)
    row, after = node("GATHER", x, at, out=f(2, 3)), node("ADD", at, 1)
    options = {"keepNumDims": keeps_axes, "fusedActivationFunction": RELU, "version": 5}
    product = node("FULLY_CONNECTED", result(row), w(3, 3), w(3), out=f(2, 3), **options)
    total = node("SUB", result(product), result(row) if read_again else h, out=f(2, 3))
    nexts = [result(after), x, result(total)]
    net.subgraph(row, after, product, total, inputs=[at, x, h], outputs=nexts)
    assert_as_litert(net)
    kinds = [step["kind"] for step in rabbet.load(net.bytes()).plan()["steps"]]
    assert ("matmul" in kinds) != read_again


@pytest.mark.parametrize(("steps", "segments"), [(8, 1), (9, 2)])
def test_only_a_short_loop_is_unrolled(steps, segments):
    assert rabbet.load(recurrence(steps).bytes()).plan()["segments"] == segments


@pytest.mark.parametrize("op", ["SLICE", "STRIDED_SLICE"])
@pytest.mark.parametrize("like", [T(), T((), np.uint8, 0.5, 3)], ids=["float", "quantized"])
def test_slices_that_do_not_meet_are_concatenated(op, like):
    x, end, start = T((6, 3), like.dtype, like.scale, like.zero), i(), i()
    rows = T((2, 3), like.dtype, like.scale and 2 * like.scale, like.zero)
    net = Net(*splice(x, rows, end, start, op=op), inputs=[end, start, x, rows])
    ours, theirs = rabbet.load(net.bytes()), LiteRT(net.bytes())
    names, beyond = list(net.inputs[0])[:2], op == "STRIDED_SLICE"
    for bounds in product(range(-1, 7 + beyond), range(-2 * beyond, 7 + beyond)):
        feeds = net.feeds() | dict(zip(names, map(np.int32, bounds), strict=True))
        assert_same(ours.run(feeds), theirs.run(feeds))


@pytest.mark.parametrize(("end", "start"), [(6, 7), (7, 8), (-2, -1), (2, -1)])
def test_a_row_outside_the_tensor_fails(end, start):
    net = Net(*splice(f(6, 3), f(1, 3), given(end), given(start)))
    with pytest.raises(rabbet.Error, match="cannot take|out of range"):
        rabbet.load(net.bytes()).run(net.feeds())


@pytest.mark.parametrize(
    "options", [{}, {"beginMask": 1, "endMask": 2}, {"shrinkAxisMask": 1}, {"newAxisMask": 1}]
)
@pytest.mark.parametrize("steps", [[1, 1], [1, -1], [2, -3]])
def test_a_strided_slice_takes_its_bounds_from_data(options, steps):
    x = f(9, 5)
    begin, end = i(2, low=-8, high=8), i(2, low=-11, high=11)
    part = node("STRIDED_SLICE", x, begin, end, steps, out=free(x), **options)
    shape = node("SHAPE", result(part), out=i(2), outType=2)
    # LiteRT cannot give an empty tensor.
    flat = node("RESHAPE", result(part), [-1], out=free(f(1)))
    longer = node("CONCATENATION", result(flat), w(1), out=free(f(1)))
    net = Net(part, shape, flat, longer, outputs=[result(shape), result(longer)])
    assert_as_litert(net, runs=25)
