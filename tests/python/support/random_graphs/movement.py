"""Recipes for views and copies, which the planner places inside each other."""

import math

from .arithmetic import binary, prefix, reduce, softmax
from .recipes import recipe
from .values import at_run, extent, fixed, require

FAR = 2**31 - 1


def anything(g, suits=lambda x: x.rank):
    return g.pick(suits, real=g.chance(0.7))


def touched(g, x):
    """Often an element-wise function of x, which needs a place of its own."""
    return g.emit(g.one_of("Relu", "Neg", "Tanh", "Abs"), x) if x.floating and g.chance(0.6) else x


def joined(g, extents):
    return extent(math.prod(at_run(extents, run)) for run in range(g.runs))


def regrouped(g, shape):
    shape = list(shape)
    for _ in range(g.between(1, 2)):
        at = g.between(0, len(shape))
        if at + 1 < len(shape) and g.chance(0.5):
            shape[at : at + 2] = [joined(g, shape[at : at + 2])]
        elif at < len(shape) and fixed(shape[at]) and shape[at]:
            factor = g.one_of(*(n for n in range(1, 9) if shape[at] % n == 0))
            shape[at : at + 1] = g.rng.sample([factor, shape[at] // factor], 2)
        else:
            shape.insert(at, 1)
    return shape


def inverse(order):
    return sorted(range(len(order)), key=order.__getitem__)


@recipe(1, 3, 5)
def reshape(g):
    x = anything(g, lambda x: True)
    return g.reshape(x, regrouped(g, x.shape))


@recipe(1, 3, 6)
def transpose(g):
    x = anything(g)
    return g.transpose(x, g.rng.sample(range(x.rank), x.rank))


@recipe(1, 1, 2, 0, 8)
def between_transposes(g):
    """Of what a transpose can be carried past. The second may not undo the first."""
    x = g.pick(lambda x: x.rank > 1)
    order, other = (g.rng.sample(range(x.rank), x.rank) for _ in "ab")
    g.results.append(g.transpose(x, order))
    try:
        y = g.one_of(binary, concat, cut, gather, pad, prefix, reduce, reshape, softmax)(g)
    finally:
        g.results.pop()
    return g.transpose(y, g.one_of(inverse(order), other)) if y.rank == x.rank else y


@recipe(2, 2, 3, 0.3, 2)
def there_and_back(g):
    x = anything(g)
    order = g.rng.sample(range(x.rank), x.rank)
    reshapes = g.chance(0.5)
    y = touched(g, g.reshape(x, regrouped(g, x.shape)) if reshapes else g.transpose(x, order))
    if y.real and g.chance(0.5):
        y = g.Mul(y, g.source([n if g.chance(0.5) else 1 for n in y.shape], y))
    y = g.reshape(y, x.shape) if reshapes else g.transpose(y, inverse(order))
    return g.Add(y, x) if y.real and g.chance(0.5) else y


@recipe(0.5, 1, 2)
def unit_axes(g):
    x = anything(g, lambda x: True)
    units = [axis for axis, n in enumerate(x.shape) if n == 1]
    if units and g.chance(0.6):
        return g.squeeze(x, sorted(g.some(units)))
    return g.unsqueeze(x, g.between(-x.rank - 1, x.rank))


@recipe(0.5, 1, 2)
def broadcast(g):
    x = anything(g)
    if g.chance(0.4):
        return g.Tile(x, [g.one_of(1, 1, 1, 2, 3) for _ in x.shape])
    lead = [g.between(1, 3)] * g.chance(0.3)
    return g.expand(x, lead + [g.between(1, 5) if n == 1 else n for n in x.shape])


@recipe(3, 3, 6, 0.5)
def cut(g):
    x, cuts = anything(g), {}
    for axis in g.some(range(x.rank))[: g.one_of(1, 1, 2, 4)]:
        size, step = x.least(axis), g.one_of(1, 1, 1, 1, 2, 3, -1, -2)
        first = g.between(0, max(size - 1, 0) // 2)
        last = g.between(first, max(size - 1, 0))
        if g.chance(0.04):
            cuts[axis] = first, first, 1
        elif step > 0:
            cuts[axis] = first, g.one_of(last + 1, FAR, last + 1 - size or FAR), step
        else:
            cuts[axis] = g.one_of(last, -1), g.one_of(-FAR, first - size - 1), step
    return g.slice(x, cuts)


def parts_of(g, x, axis):
    require(fixed(x.shape[axis]) and x.shape[axis] > 1)
    size, count = x.shape[axis], g.between(2, 4)
    if size % count == 0 and g.chance(0.6):
        return g.split(x, [size // count] * count, axis)
    ends = sorted({g.between(g.chance(0.9), size - 1) for _ in range(count - 1)})
    return g.split(x, [b - a for a, b in zip([0, *ends], [*ends, size], strict=True)], axis)


def likely_axis(g, x):
    return g.CHANNEL if x.rank > 2 and g.chance(0.5) else g.axis(x)


@recipe(2, 2, 3, 0.5)
def split(g):
    x = anything(g)
    return parts_of(g, x, likely_axis(g, x))


@recipe(2, 2, 3, 0.5)
def split_and_join(g):
    x = anything(g)
    axis = likely_axis(g, x)
    parts = [touched(g, part) for part in parts_of(g, x, axis)]
    if g.chance(0.5):
        parts = g.rng.choices(parts, k=g.between(2, 4))
    return g.concat(parts, axis)


@recipe(5, 4, 7, 2, 1)
def concat(g):
    x = anything(g)
    axis = likely_axis(g, x)

    def around(y, size):
        return [size if i == axis % x.rank else n for i, n in enumerate(y.shape)]

    fitting = [y for y in g.values if g.usable(y) and y.dtype == x.dtype and y.rank == x.rank]
    fitting = [y for y in fitting if around(y, 0) == around(x, 0)][-6:]
    parts = [x]
    for _ in range(g.one_of(0, 1, 1, 1, 1, 2, 2, 3)):
        if fitting and g.chance(0.75):
            parts.append(touched(g, g.one_of(*fitting)))
        else:
            parts.append(g.source(around(x, g.one_of(0, 1, 1, 2, 3, 5, 8)), x))
    return g.concat(g.rng.sample(parts, len(parts)), axis)


@recipe(1.5, 0.3, 0.5, 0.7, 2)
def shuffle(g):
    x = g.image()
    axis, groups = g.CHANNEL % x.rank, g.one_of(2, 2, 3, 4)
    require(x.shape[axis] % groups == 0)
    if g.chance(0.6):
        kept, changed = g.split(x, [x.shape[axis] // 2, x.shape[axis] - x.shape[axis] // 2], axis)
        ones = [1] * (x.rank - 2)
        changed = g.conv(changed, changed.shape[axis], 1, (ones, ones, ones, "valid"))
        x = g.concat([kept, changed], axis)
    shape = [*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]]
    order = [*range(axis), axis + 1, axis, *range(axis + 2, x.rank + 1)]
    return g.reshape(g.transpose(g.reshape(x, shape), order), x.shape)


@recipe(1.5, 1, 3, 0.5)
def pad(g):
    x = anything(g)
    fill = g.one_of(0, 0, 0, 1, -2, "reflect", "edge", "wrap")
    low = -1 if not isinstance(fill, str) and g.chance(0.2) else 0
    most = [min(x.least(i) - 1, 3) if isinstance(fill, str) else 3 for i in range(x.rank)]
    before, after = ([g.between(low, n) * g.chance(0.5) for n in most] for _ in "ab")
    require(all(x.least(i) + min(before[i], 0) + min(after[i], 0) > 0 for i in range(x.rank)))
    return g.pad(x, before, after, fill)


@recipe(0.7, 2, 3)
def gather(g):
    x = anything(g)
    axis = g.axis(x)
    shape = [g.between(1, 5) for _ in range(g.one_of(0, 1, 1, 2))]
    return g.gather(x, g.indices(shape, 0, x.least(axis) - 1), axis)


@recipe(1, 0, 0.5, 0.3)
def blocks(g):
    x, size = g.pick(lambda x: x.rank == 4 and not x.empty and fixed(*x.shape)), g.one_of(2, 2, 3)
    to_space = g.chance(0.5)
    axes, multiple = ([g.CHANNEL % 4], size * size) if to_space else (g.spatial(x), size)
    if any(extra := [-n % multiple * (axis in axes) for axis, n in enumerate(x.shape)]):
        x = g.pad(x, [0] * 4, extra)
    return g.blocks(x, size, to_space)
