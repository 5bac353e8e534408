"""Recipes for convolutions, pools, resizes, products and attention."""

import math

import numpy as np

from .arithmetic import activation, affine_chain, either_way
from .movement import FAR, joined
from .recipes import recipe
from .values import fixed, require

MOST_PRODUCTS = 200  # For each element that a tensor of the graph may have.


def square(x, size, stride=1, padding="same"):
    return [size] * (x.rank - 2), [stride] * (x.rank - 2), [1] * (x.rank - 2), padding


def window(g, x):
    """Size, strides, dilations and padding."""
    padding = g.one_of("same", "same", "same", "valid", "any")
    if g.chance(0.65):
        size, strides, dilations, _ = square(x, g.one_of(1, 2, 3, 3, 3, 5), g.one_of(1, 1, 1, 2))
    else:
        size = [g.one_of(1, 1, 2, 3, 3, 4, 5, 7) for _ in g.spatial(x)]
        strides = [g.one_of(1, 1, 2, 3) for _ in size]
        dilations = [g.one_of(1, 1, 1, 2, 3) for _ in size]
    for axis, n, dilation in zip(g.spatial(x), size, dilations, strict=True):
        require(x.least(axis) > (padding != "same") * (n - 1) * dilation)
    return size, strides, dilations, padding


def pixels(g, x):
    return x.size // max(x.shape[g.CHANNEL], 1)


def convolve(g, x, window, filters=None, groups=1):
    require(x.real and x.shape[g.CHANNEL] and all(x.least(axis) for axis in g.spatial(x)))
    filters = filters or g.channels(pixels(g, x))
    products = x.size // groups * filters * math.prod(window[0]) // math.prod(window[1])
    require(products <= MOST_PRODUCTS * g.most, "too large")
    return g.conv(x, filters, groups, window)


def batch_norm(g, x):
    scale, shift, mean, spread = (g.draw([x.shape[1]], x.dtype) for _ in range(4))
    return g.BatchNormalization(x, scale, shift, mean, np.abs(spread) + x.dtype.type(0.5))


def followed(g, y, axis):
    """With what a product's kernel may take in."""
    if y.floating and axis == 1 and g.chance(0.15):
        y = batch_norm(g, y)
    if y.floating and y.rank and g.chance(0.25):
        y = affine_chain(g, y, axis)
    if y.floating and g.chance(0.2):
        y = either_way(g, "Add", y, g.partner(y))
    return activation(g, y) if y.floating and g.chance(0.4) else y


def groups_of(g, x):
    return g.one_of(*(n for n in (1, 1, 1, 1, 2, 3, 4) if x.shape[g.CHANNEL] % n == 0))


@recipe(8, 0.7, 1, 4)
def conv(g):
    x = g.image()
    groups = groups_of(g, x)
    filters = groups * g.channels(pixels(g, x) * groups)
    return followed(g, convolve(g, x, window(g, x), filters, groups), g.CHANNEL)


@recipe(6, 0.3, 0.5, 5, 2)
def usual_conv(g):
    x = g.image()
    return followed(g, convolve(g, x, square(x, g.one_of(1, 3))), g.CHANNEL)


@recipe(5, 0.5, 0.5, 3)
def depthwise(g):
    x = g.image()
    channels = x.shape[g.CHANNEL]
    y = convolve(g, x, window(g, x), channels * g.one_of(1, 1, 1, 1, 2, 3), channels)
    return followed(g, y, g.CHANNEL)


@recipe(2, 0, 0, 4)
def residual(g):
    x = g.image()
    y = g.finish(activation(g, convolve(g, x, square(x, g.one_of(1, 1, 3)))))
    if g.chance(0.6):
        wide = y.shape[g.CHANNEL]
        y = g.finish(convolve(g, y, square(x, g.one_of(3, 3, 5)), wide, wide))
    y = g.finish(convolve(g, y, square(x, g.one_of(1, 1, 3)), x.shape[g.CHANNEL]))
    return either_way(g, "Add", x, y)


@recipe(2, 0, 0, 3)
def branches(g):
    x = g.image()
    parts = [convolve(g, x, square(x, g.one_of(1, 3)), g.extent()) for _ in range(g.between(1, 2))]
    parts.append(x if g.chance(0.6) else g.pool("Max", x, square(x, 3)))
    return g.concat([g.finish(part) for part in g.rng.sample(parts, len(parts))], g.CHANNEL)


@recipe(1, 0, 0, 0.3)
def excite(g):
    x = g.image()
    require(not x.empty)
    mean = g.finish(g.reduce("Mean", x, g.spatial(x), True))
    return either_way(g, "Mul", x, g.Sigmoid(convolve(g, mean, square(x, 1), x.shape[g.CHANNEL])))


@recipe(2.5, 0.3, 0.5, 1, 20)
def padded(g):
    x = g.image()
    axes = g.spatial(x) + [g.one_of(0, g.CHANNEL % x.rank)] * g.chance(0.25)
    low = -1 if g.chance(0.15) and min(map(x.least, axes)) > 2 else 0
    before, after = ([g.between(low, 2) * (i in axes) for i in range(x.rank)] for _ in "ab")
    x = g.pad(x, before, after, g.one_of(0, 0, 0, 0, 0, 0, 1, "edge"))
    if g.chance(0.2):
        order = dict(zip(g.spatial(x), g.spatial(x)[::-1], strict=True))
        turned = [order.get(axis, axis) for axis in range(x.rank)]
        x = g.transpose(x, turned) if g.chance(0.6) else g.slice(x, {2: (1, FAR, 1)})
    shape = square(x, g.between(2, 3), g.between(1, 2), g.one_of("valid", "same"))
    shape = window(g, x) if g.chance(0.3) else shape
    require(all(x.least(axis) > 2 for axis in g.spatial(x)))
    kind = g.one_of("Conv", "Average", "Average", "Average", "Max")
    return convolve(g, x, shape) if kind == "Conv" else g.pool(kind, x, shape)


@recipe(5, 0.5, 1, 3)
def pool(g):
    x, kind = g.image(), g.one_of("Max", "Max", "Max", "Average", "Average", "Average", "Lp")
    require(all(map(x.least, range(1, x.rank))))
    return g.pool(kind, x, window(g, x))


@recipe(1, 0.1, 0.2, 0.5, 4)
def whole_pool(g):
    """The window is the image, or nearly."""
    x = g.image()
    size = [x.least(axis) - g.chance(0.15) for axis in g.spatial(x)]
    require(min(size) > 0 and x.shape[g.CHANNEL])
    _, strides, dilations, _ = square(x, 1, g.one_of(1, 2, max(size)))
    padding = g.one_of("valid", "valid", "any")
    return g.pool(g.one_of("Max", "Average"), x, (size, strides, dilations, padding))


@recipe(3, 0.3, 0.5, 1, 2)
def deconv(g):
    x = g.image()
    require(x.shape[g.CHANNEL])
    groups, step = groups_of(g, x), g.between(2, 3)
    shape = square(x, step, step, "valid") if g.chance(0.35) else window(g, x)
    filters = groups * g.channels(pixels(g, x) * groups * math.prod(shape[1]))
    require(x.size * filters * math.prod(shape[0]) <= MOST_PRODUCTS * g.most, "too large")
    return followed(g, g.deconv(x, filters, groups, shape), g.CHANNEL)


@recipe(0.3, 0, 0, 0, 4)
def narrow_deconv(g):
    """Its windows tile the result, or nearly."""
    x = g.image()
    require(not x.empty)
    size = [g.between(2, 3) for _ in g.spatial(x)]
    strides, dilations = [n - g.chance(0.1) for n in size], [1 + g.chance(0.1) for _ in size]
    groups, padding = g.one_of(1, groups_of(g, x)), g.one_of("valid", "valid", "any")
    return g.deconv(x, groups * g.between(1, 3), groups, (size, strides, dilations, padding))


@recipe(0.5, 0.5, 0.3, 0, 8)
def scaled_product(g):
    """With sums and products of constants after it, and perhaps before."""
    is_dense = g.chance(0.4)
    x, axis = (g.rows(), -1) if is_dense else (g.image(), g.CHANNEL)
    require(x.floating and not x.empty)
    shape, x = x.shape, affine_chain(g, x, axis) if g.chance(0.3) else x
    require(x.shape == shape)
    if is_dense:
        y = project(g, x, g.extent())
    else:
        groups = groups_of(g, x)
        y = g.one_of(g.conv, g.deconv)(x, groups * g.between(1, 4), groups, window(g, x))
    return affine_chain(g, batch_norm(g, y) if axis == 1 and g.chance(0.4) else y, axis, 2)


@recipe(3, 0.3, 0.5, 1.5)
def resize(g):
    x = g.image()
    factors = [g.one_of(0.5, 0.75, 1, 1.5, 2, 2, 2.5, 3) for _ in g.spatial(x)]
    return g.resize(x, [2] * len(factors) if g.chance(0.4) else factors)


def project(g, x, units=None):
    return g.dense(x, units or g.channels(x.size // max(x.shape[-1], 1)))


@recipe(1.5, 10, 4, 0, 2)
def dense(g):
    return followed(g, project(g, g.rows()), -1)


@recipe(0.3, 3, 1, 0, 2)
def siblings(g):
    x = g.rows()
    return [project(g, x) for _ in range(g.one_of(2, 2, 3, 3, 5))]


@recipe(1, 5, 4, 0, 2)
def matmul(g):
    x = g.pick(lambda x: x.rank)
    if x.rank > 1 and g.chance(0.3):
        turned = g.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])
        y = g.matmul(*g.rng.sample([x, turned], 2))
    else:
        batch = [n if g.chance(0.7) else g.between(1, 2) for n in x.shape[:-2]]
        batch = batch[g.between(0, len(batch)) * g.chance(0.4) :]
        if x.rank > 1 and g.chance(0.3):
            y = g.matmul(g.source([*batch, g.extent(), x.shape[-2]], x), x)
        else:
            shape = [*batch, x.shape[-1], g.channels()] if g.chance(0.9) else x.shape[-1:]
            y = g.matmul(x, g.source(shape, x))
    return followed(g, g.Mul(y, g.number(0.125, y)) if y.top > 16 else y, -1)


def masked(g, scores):
    shape = [n if g.chance(0.5) else 1 for n in scores.shape[:-1]] + scores.shape[-1:]
    shape = shape[g.between(0, scores.rank - 1) :]
    fill = g.number(g.one_of(-np.inf, np.finfo(g.float).min, -1e4, -3, -3), scores)
    if g.chance(0.3):
        return either_way(g, "Add", scores, g.source(shape, scores))
    keep = g.input(shape, bool, constant=fixed(*shape) and g.chance(0.5))
    for array in keep.data if g.chance(0.8) else []:
        array[..., 0] = True
    if g.chance(0.4):
        return either_way(g, "Add", scores, g.Where(keep, g.number(0, scores), fill))
    return g.Where(keep, scores, fill) if g.chance(0.5) else g.Where(g.Not(keep), fill, scores)


@recipe(0.3, 7, 1, 0, 10)
def attention(g):
    x = g.pick(lambda x: x.rank in (2, 3) and x.floating and not x.empty and fixed(x.shape[-1]))
    memory = x if g.chance(0.7) else g.input([*x.shape[:-2], g.channels(), x.shape[-1]], x.dtype)
    heads, size = g.between(1, 4), g.one_of(1, 3, 4, 8, 8, 16, 17, 32)
    shared = g.one_of(heads, heads, heads, 1)
    swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2, x.rank]

    def split(source, count, size):
        if g.chance(0.4):
            return g.input([*source.shape[:-2], count, source.shape[-2], size], x.dtype)
        y = project(g, source, count * size)
        return g.transpose(g.reshape(y, [*source.shape[:-1], count, size]), swap)

    q, k = split(x, heads, size), split(memory, shared, size)
    v = split(memory, shared, g.one_of(size, size, g.extent()))
    early = g.chance(0.3)
    q = g.Mul(q, g.number(size**-0.5, q)) if early else q
    scores = g.matmul(q, g.transpose(k, [*range(k.rank - 2), k.rank - 1, k.rank - 2]))
    changes = ["scale"] * (not early) + ["mask"] * g.one_of(0, 1, 1, 2)
    for change in g.rng.sample(changes, len(changes)):
        if change == "mask":
            scores = masked(g, scores)
        else:
            scores = g.Div(scores, g.number(size**0.5 * g.one_of(1, 1, 1, 2, -1), q))
    weights = g.LogSoftmax(scores) if g.chance(0.1) else g.softmax(scores, g.one_of(*[-1] * 5, -2))
    if g.FORMAT == "onnx" and g.chance(0.2):
        weights = g.Where(g.IsNaN(weights), g.number(0, weights), weights)
    y = g.transpose(g.matmul(weights, v), swap)
    return g.reshape(y, [*y.shape[:-2], joined(g, y.shape[-2:])]) if g.chance(0.7) else y


@recipe(0.1, 1, 0.5, 0, 2)
def lookup(g):
    x, rows = g.rows(), g.extent()
    index = g.indices([*x.shape[:-1], 1], -1, rows)
    classes = np.arange(rows, dtype=g.INDEX) + g.INDEX(g.chance(0.3))
    hot = g.cast(either_way(g, "Equal", index, classes), g.float)
    return g.matmul(hot, g.input([rows, x.shape[-1]], g.float, constant=True))
