"""Recipes for branches and loops, whose subgraphs hold any other recipes.

The peer computes a subgraph's nodes one by one, for each turn. Choosing and repeating is done here.
"""

from dataclasses import replace

import numpy as np

from .arithmetic import either_way
from .recipes import recipe
from .shrink import pruned
from .values import Body, Node, Value, fixed, require


def enclosed(g, ports, make):
    """Takes the nodes that `make` adds out of the graph. It gives their outputs."""
    nodes, values, results = len(g.nodes), len(g.values), len(g.results)
    g.values += ports
    try:
        outputs = make()
        outputs = [g.passed(y, g.nodes[nodes:]) for y in outputs]
        return pruned(Body(g, g.nodes[nodes:], outputs, [], ports), outputs)
    finally:
        del g.nodes[nodes:], g.values[values:], g.results[results:]


def grown(g, x, suits):
    """A value of x's type, from a few recipes that start from x. It may be x itself."""
    y = x
    for _ in range(g.one_of(0, 3, 3, 3)):
        g.results.append(x)
        g.grow(g.one_of(1, 1, 2))
        if is_like(g.results[-1], x) and suits(g.results[-1]):
            y = g.results[-1]
            break
    return y if y.floating or y.scale is None else g.quantize(y, (x.scale, x.zero))


def is_like(y, x):
    return (y.dtype, y.rank) == (x.dtype, x.rank) and not y.steps


def control(g, op, operands, compute, **attributes):
    """`compute` gives the results from the operands, and from what the subgraphs capture."""
    bodies = [each for each in attributes.values() if isinstance(each, Body)]
    free = dict.fromkeys(x for body in bodies for x in body.sources if x not in body.ports)
    captures = [x for x in free if not x.constant or (g.FORMAT == "onnx" and g.chance(0.3))]
    for body in bodies:
        body.captures = captures

    def evaluate(node):
        node.results = compute(node.operands[: len(operands)], node.operands[len(operands) :])
        require(all(x.ndim == y.rank for y in node.results for x in y.data))
        return node

    node = evaluate(Node(op, operands + captures, attributes, evaluate=evaluate))
    g.keep(node)
    return list(node.results)


def call(body, arguments):
    """The outputs for other ports and captures."""
    known = {x: y for x, y in zip(body.inputs, arguments, strict=True) if x is not y}
    for node in body.nodes:
        if any(x in known for x in node.given):
            again = node.evaluate(replace(node, operands=[known.get(x, x) for x in node.operands]))
            for y, new in zip(node.results, again.results, strict=True):
                require(not new.steps and new.top <= 4 * max(y.top, 8), "ill conditioned")
                known[y] = replace(new, scale=y.scale, zero=y.zero)
    return [known.get(y, y) for y in body.outputs]


def by_run(values):
    """Takes each run's array from that run's value."""
    x, inexact = values[0], any(y.shadow for y in values)
    data = [y.data[run] for run, y in enumerate(values)]
    shadow = [(y.shadow or y.data)[run] for run, y in enumerate(values)] if inexact else None
    return Value(data, shadow=shadow, scale=None if x.floating else x.scale, zero=x.zero)


def condition(g):
    if g.chance(0.5):
        return g.input([1] * g.chance(0.5), bool, constant=g.chance(0.5))
    x = g.pick(lambda x: x.rank and x.floating and not x.empty)
    total = g.reduce("Sum", x, list(range(x.rank)), False)
    return g.Greater(total, g.number(np.mean(total.data) + g.one_of(-0.3, 0.3), x))


@recipe(3, 3, 4, 0.3, 3)
def branch(g, condition=condition):
    """The branches may differ in shape."""
    starts = [g.pick(real=g.chance(0.8)) for _ in range(g.one_of(1, 1, 2))]
    test = condition(g)
    bodies = [enclosed(g, [], lambda: [grown(g, x, bool) for x in starts]) for _ in "te"]

    def compute(operands, captures):
        taken = [call(body, captures) for body in bodies]
        by_output = zip(*(taken[not x.item()] for x in operands[0].data), strict=True)
        return [by_run(values) for values in by_output]

    return control(g, g.IF, [test], compute, **dict(zip(g.BRANCHES, bodies, strict=True)))


def port(g, x):
    """Stands for x in a body. Mostly it is drawn for as inexact, since later turns may be."""
    inexact = x.floating and g.chance(0.7)
    shadow = [g.conditioner.shaken(array) for array in x.data] if inexact else None
    return replace(x, constant=False, shadow=x.shadow or shadow)


def turn(g, a, b, counter=None):
    """The next a and b: they change, grow, swap places or pass through."""

    def is_no_smaller(y):
        return all(y.shape[i] == n or fixed(n) and y.least(i) > n for i, n in enumerate(x.shape))

    x = either_way(g, g.one_of("Add", "Sub", "Max"), a, b) if a.floating and g.chance(0.7) else a
    y = grown(g, x, is_no_smaller)
    return g.one_of([y, b], [y, b], [y, a], [b, y], [y, y], [y, x])


def history(body, most, state, arguments):
    """The state at first, and the body's outputs after each turn."""
    outputs = [state]
    for step in range(most):
        given = arguments(step, outputs[-1][: len(state)])
        require(all(x.shadow or not y.shadow for x, y in zip(body.ports, given, strict=False)))
        outputs.append(call(body, given))
    return outputs


def last(outputs, trips):
    return [by_run([outputs[n][i] for n in trips]) for i in range(len(outputs[0]))]


def stacked(outputs, trips, axis=0, order=1):
    """The last output of each turn."""
    layers = [each[-1] for each in outputs[1:]]
    require(len({tuple(y.shape) for y in layers}) == 1)

    def stack(arrays):
        return [np.stack([each[run] for each in arrays[:n]][::order], axis) for run, n in trips]

    trips, inexact = list(enumerate(trips)), any(y.shadow for y in layers)
    shadow = stack([y.shadow or y.data for y in layers]) if inexact else None
    return Value(stack([y.data for y in layers]), shadow=shadow)


def small(g):
    return g.pick(lambda x: not x.empty and x.rank < 5 and x.size < g.most / 10)


def count(g):
    """Loops that are short and known beforehand are unrolled."""
    return g.constant(g.one_of(0, 1, 2, 3, 9)) if g.chance(0.5) else g.indices([], 0, 4)


@recipe(3, 3, 4, 0, 3, only="onnx")
def loop(g, turns=None, turn=turn):
    """It ends by its count, by its condition, or by whichever comes first."""
    x, most, limit = small(g), turns or count(g), count(g)
    most, limit = g.one_of((most, None), (most, None), (turns, limit), (most, limit))
    ends = [each.data for each in (most, limit) if each]
    trips = [int(min(counts)) for counts in zip(*ends, strict=True)]
    go = g.Less(0, limit) if limit else g.constant(True)
    state = [go, x, g.source(x.shape, x)]
    i, *ports = (port(g, y) for y in (g.constant(0), *state))

    def make():
        on = g.Less(g.Add(i, 1), limit) if limit else ports[0]
        a = g.Add(ports[1], g.cast(i, x.dtype)) if g.chance(0.2) else ports[1]
        carried = turn(g, a, ports[2], i)
        return [on, *carried] + [g.one_of(*carried, a)] * stacks

    def compute(operands, captures):
        def arguments(step, state):
            return [g.constant(step), *state, *captures]

        require(not most or operands[0].data == most.data)
        outputs = history(body, max(trips), [go, *operands[2:]], arguments)
        return last(outputs, trips)[1:] + ([stacked(outputs, trips)] if stacks else [])

    stacks = min(trips) > 0 and g.chance(0.5)
    body = enclosed(g, [i, *ports], make)
    operands = [most, go if limit or g.chance(0.5) else None, *state[1:]]
    return control(g, "Loop", operands, compute, body=body)


@recipe(1.5, 2, 3, 0, 2, only="onnx")
def scan(g):
    x = small(g)
    axis, back_axis, order, back_order = g.axis(x), g.axis(x), g.one_of(1, -1), g.one_of(1, -1)
    require(fixed(x.shape[axis]) and x.shape[axis] < 13)

    def rows(x):
        def row(arrays, step):
            return arrays and [np.asarray(array.take(step, axis)) for array in arrays]

        steps = range(x.least(axis))[::order]
        return [Value(row(x.data, step), shadow=row(x.shadow, step)) for step in steps]

    def compute(operands, captures):
        require(operands[1].shape == x.shape)
        scanned = rows(operands[1])
        outputs = history(
            body, len(scanned), operands[:1], lambda i, s: s + [scanned[i], *captures]
        )
        trips = [len(scanned)] * g.runs
        return [*last(outputs, trips), stacked(outputs, trips, back_axis, back_order)]

    first = g.source(rows(x)[0].shape, x)
    ports = [port(g, first), port(g, rows(x)[0])]
    body = enclosed(g, ports, lambda: turn(g, *ports))
    require(all(y.shape == first.shape for y in body.outputs))
    ways = {"scan_input_axes": [axis], "scan_input_directions": [int(order < 0)]}
    ways |= {"scan_output_axes": [back_axis], "scan_output_directions": [int(back_order < 0)]}
    return control(g, "Scan", [first, x], compute, body=body, num_scan_inputs=1, **ways)


@recipe(3, 3, 4, 0, 3, only="tflite")
def while_loop(g, turns=None, turn=turn):
    """What the subgraphs capture is carried too."""
    x, limit = small(g), turns or count(g)
    trips = [int(n) for n in limit.data]
    state = [g.constant(0), x, g.source(x.shape, x) if x.floating else x]
    ports, tested = ([port(g, y) for y in state] for _ in "bc")
    body = enclosed(g, ports, lambda: [g.Add(ports[0], 1), *turn(g, *ports[1:], ports[0])])
    test = enclosed(g, tested, lambda: [g.Less(tested[0], limit)])

    def compute(operands, captures):
        require(
            all(
                y.data == limit.data
                for x, y in zip(test.captures, captures, strict=True)
                if x is limit
            )
        )
        outputs = history(body, max(trips), operands + captures, lambda _, state: state)
        return last(outputs, trips)

    free = dict.fromkeys(y for each in (test, body) for y in each.sources if y not in each.ports)
    body = replace(body, outputs=body.outputs + [y for y in free if not y.constant])
    return control(g, "WHILE", state, compute, condSubgraphIndex=test, bodySubgraphIndex=body)[1:3]
