"""Recipes for element-wise work and reductions, with the forms that exporters write out."""

import math

import numpy as np

from .recipes import recipe
from .values import fixed, require


def either_way(g, op, a, b):
    return g.emit(op, *g.rng.sample([a, b], 2))


def positive(g, x):
    return g.Add(g.Abs(x), g.number(0.5, x))


def activation(g, x):
    if g.chance(0.25):
        return g.clip(x, *g.one_of((0, 6), (0, 6), (-1, 1), (-0.5, 2), (1, 0.25)))
    return g.emit(g.one_of("Relu", "Relu", "Relu", "Sigmoid", "Tanh", "HardSwish"), x)


@recipe(5, 3, 3, 3)
def activate(g):
    return activation(g, g.pick())


@recipe(2, 2, 5, 0.7)
def unary(g):
    x = g.pick()
    if g.chance(0.3):
        return g.emit(g.one_of("Sqrt", "Log", "Reciprocal", "Rsqrt"), positive(g, x))
    return g.emit(g.one_of("Abs", "Neg", "Exp", "Sin", "Cos", "Elu", "Gelu", "Erf", "Softplus"), x)


@recipe(5, 6, 10, 2.5)
def binary(g):
    x = g.pick(real=g.chance(0.8))
    op = g.one_of("Add", "Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Div")
    y = x if g.chance(0.05) else g.partner(x)
    if op == "Div":
        require(x.dtype.kind in "fi" and x.dtype.itemsize > 1)
        return g.Div(x, g.Add(g.Abs(y), g.number(1, x)))
    return either_way(g, op, x, y)


def affine_chain(g, x, axis, least=1):
    for _ in range(g.between(least, 4)):
        along = axis if g.chance(0.85) else g.axis(x)
        shape = [x.shape[along]] + [1] * (x.rank - 1 - along % x.rank)
        op = g.one_of("Add", "Mul", "Sub", "Div")
        if fixed(*shape) and op != "Div" and g.chance(0.6):
            k = g.floats(shape, x)
        else:
            k = g.number(g.one_of(0, 1, -1, 2, 0.5, 3, -0.3), x)
        x = either_way(g, op, x, k) if g.chance(0.3) else g.emit(op, x, k)
    return x


@recipe(1, 2, 2, 0.5)
def affine(g):
    return affine_chain(g, g.rows(), -1)


@recipe(0.5, 1, 2, 0, 1)
def power(g):
    x, exponent = g.pick(), g.one_of(0, 1, 2, 2, 3, 4, 0.5, -0.5, -1, 1.5)
    return g.Pow(x if exponent in range(5) else positive(g, x), g.number(exponent, x))


@recipe(0.5, 0.5, 1.5, 0.3, 3)
def bounds(g):
    x = g.pick()
    for _ in range(g.between(2, 3)):
        x = either_way(g, g.one_of("Min", "Max"), x, g.number(g.one_of(-1, 0, 0.5, 2), x))
    return x


@recipe(2, 3, 2, 1, 14)
def gated(g):
    """SiLU, hard swish and both forms of GELU."""
    x, form = g.pick(lambda x: x.floating), g.between(0, 3)
    if form == 0:
        return either_way(g, "Mul", x, g.Sigmoid(g.Mul(x, g.number(1, x)) if g.chance(0.3) else x))
    if form == 1:
        gate, factor = g.clip(g.Add(x, g.number(3, x)), 0, g.one_of(6, 6, 6, 5)), 1 / 6
    else:
        if form == 2:
            core = g.Erf(g.Div(x, g.number(math.sqrt(2), x)))
        else:
            cube = g.Pow(x, g.number(3, x)) if g.chance(0.5) else g.Mul(g.Mul(x, x), x)
            inner = either_way(g, "Add", x, g.Mul(cube, g.number(0.044715, x)))
            core = g.Tanh(g.Mul(inner, g.number(math.sqrt(2 / math.pi), x)))
        gate, factor = either_way(g, "Add", core, g.number(1, x)), 0.5
    a, b, c = g.rng.sample([x, gate, g.number(factor, x)], 3)
    # Even where each step is exact, the one function that they may become is not.
    return either_way(g, "Mul", g.Mul(a, b, roughness=1), c)


@recipe(0.7, 1, 3)
def choose(g):
    x = g.pick(real=g.chance(0.7))
    op = g.one_of("Greater", "Less", "Greater", "Less", "Equal", "GreaterOrEqual", "LessOrEqual")
    test = x if x.dtype == bool else g.emit(op, x, g.partner(x))
    if g.chance(0.3):
        test = (
            g.Not(test) if g.chance(0.4) else g.emit(g.one_of("And", "Or"), test, g.partner(test))
        )
    if g.chance(0.25):
        return g.cast(test, g.float) if g.chance(0.5) else test
    return g.Where(test, *g.rng.sample([x, g.partner(x)], 2))


@recipe(0.5, 0.5, 2)
def step(g):
    return g.emit(g.one_of("Floor", "Ceil", "Round", "Sign"), g.pick(lambda x: x.floating))


@recipe(0.5, 0.7, 3, 0, 1)
def cast(g):
    x = g.pick(lambda x: x.top < 127, real=False)
    for _ in range(g.one_of(1, 1, 2)):
        x = g.cast(x, g.one_of(g.float, g.float, np.int32, np.int64, np.int8, np.int16, bool))
    return x


@recipe(2, 3, 6)
def reduce(g):
    x = g.pick(lambda x: x.rank, real=g.chance(0.85))
    kind = g.one_of("Sum", "Sum", "Mean", "Mean", "Max", "Min", "Prod", "L2", "L1", "LogSumExp")
    axes = g.some(range(x.rank))[: g.one_of(1, 1, 2, 5)]
    require(x.real or (kind in ("Sum", "Max", "Min") and x.dtype.itemsize >= 4))
    require(kind != "Mean" or all(x.least(axis) for axis in axes))
    y = g.reduce(kind, x, [axis - x.rank * g.chance(0.3) for axis in axes], g.chance(0.6))
    return g.emit(g.one_of("Sub", "Mul"), x, y) if y.rank == x.rank and g.chance(0.4) else y


@recipe(0.7, 1.5, 3)
def order(g):
    x = g.pick(lambda x: x.rank and not x.shadow and not x.empty, real=False)
    return g.argmax(x, g.axis(x)) if g.chance(0.5) else g.top(x, g.between(1, x.least(-1)))


@recipe(0.3, 0.7, 1.5)
def prefix(g):
    x = g.pick(lambda x: x.rank, real=False)
    return g.cumsum(x, g.axis(x), g.between(0, 1), g.between(0, 1))


@recipe(1, 3, 3, 0, 1)
def softmax(g):
    x = g.pick(lambda x: x.rank)
    if x.floating and not x.empty and g.chance(0.3):
        axes = [g.axis(x)]
        powers = g.Exp(g.Sub(x, g.reduce("Max", x, axes, True)))
        return g.Div(powers, g.reduce("Sum", powers, g.one_of(axes, axes, [-1]), True))
    return g.LogSoftmax(x) if g.chance(0.25) else g.softmax(x, g.one_of(-1, g.axis(x)))


@recipe(1, 6, 3, 0, 10)
def written_norm(g):
    x = g.pick(lambda x: x.rank and x.floating)
    axes = [-1] if g.chance(0.6) else sorted(g.some(range(x.rank)))

    def mean(y):
        kind = "Mean" if g.chance(0.93) else "Sum"
        return g.reduce(kind, y, axes if g.chance(0.85) else [g.axis(x)], g.chance(0.95))

    centre = mean(x if g.chance(0.9) else g.Abs(x)) if g.chance(0.7) else None
    deviation = g.Sub(x, centre) if centre else x
    if g.chance(0.5):
        square = g.Mul(deviation, deviation if g.chance(0.8) else g.Tanh(deviation))
    else:
        square = g.Pow(deviation, g.number(g.one_of(2, 2, 2, 2, 4), x))
    variance = either_way(g, "Add", mean(square), g.number(g.one_of(1e-5, 1e-3, 0.5), x))
    form = g.between(0, 3)
    if form == 0:
        return g.Div(deviation if g.chance(0.9) else x, g.Sqrt(variance))
    if g.chance(0.3):
        factor = g.Pow(variance, g.number(g.one_of(-0.5, -0.5, -0.5, 0.5, -1), x))
    else:
        factor = g.Rsqrt(variance) if g.CHANNEL < 0 else g.Div(g.number(1, x), g.Sqrt(variance))
    if form == 1:
        return either_way(g, "Mul", deviation, factor)
    factor = either_way(g, "Mul", factor, g.source(x.shape[-1:] if g.chance(0.8) else [2, 1], x))
    if form == 2 or not centre:
        return either_way(g, "Mul", deviation, factor)
    rest = g.Sub(g.source(x.shape[-1:], x), either_way(g, "Mul", centre, factor))
    return g.Add(either_way(g, "Mul", x, factor), rest)
