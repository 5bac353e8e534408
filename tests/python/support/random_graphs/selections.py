"""Recipes whose extents depend on data, and what lives across them. Only series have them."""

import numpy as np

from .extents import along, any_length, as_floats, computed, each_run, fits, floating, grid, varying
from .movement import touched
from .recipes import shape_recipe
from .values import fixed, require


def any_axis(g):
    x = g.pick(lambda x: x.rank and x.floating)
    return x, g.one_of(0, g.between(0, x.rank - 1))


def chosen(g, x, axis):
    """A mask along the axis. Of all runs, some may choose nothing and some everything."""
    if x.rank > 1 and not x.empty and g.chance(0.4):
        scores = g.reduce("Max", x, [i for i in range(x.rank) if i != axis], False)
        return g.Greater(scores, g.number(np.median(np.concatenate(scores.data)) + 0.01, x))
    shares = [0, 0.2, 0.5, 0.5, 0.8, 1]
    masks = [g.arrays.random(n) < g.one_of(*shares) for n in each_run(g, [x.shape[axis]])]
    if g.chance(0.6):
        for mask in masks:
            mask[-1:] = True
    return g.given(masks)


@shape_recipe(5)
def selected(g):
    x, axis = any_axis(g)
    mask = chosen(g, x, axis)
    if g.FORMAT == "onnx" and g.chance(0.4):
        return g.Compress(x, mask, axis=axis, roughness=0)
    return g.gather(x, g.squeeze(g.true_places(mask), [1]), axis)


@shape_recipe(5, only="onnx")
def experts(g):
    """Each takes some rows, and puts its results back."""
    y = x = g.pick(lambda x: x.floating and x.rank > 1 and fixed(x.shape[-1]) and x.shape[-1])
    shared = quantized_weights(g, x)
    for _ in range(g.between(1, 3)):
        places = g.true_places(chosen(g, x, 0))
        rows = g.gather(x, g.squeeze(places, [1]), 0)
        rows = g.MatMul(rows, shared) if g.chance(0.5) else g.dense(rows, x.shape[-1])
        y = g.ScatterND(y, places, touched(g, rows))
    return y


def quantized_weights(g, x):
    depth = x.shape[-1]
    require(x.dtype == np.float32)
    codes, scale = g.weight_codes([depth, depth], g.gain(x, depth), 1 if g.opset >= 13 else None)
    return g.dequantize(codes, scale, np.zeros(scale.shape, np.int8), 1)


@shape_recipe(2)
def distinct(g):
    x, axis = any_axis(g)
    keys = g.indices([x.shape[axis]], 0, g.one_of(0, 2, 5, 30))
    if g.FORMAT == "tflite":
        values, places = g.UNIQUE(keys, idxOutType=2, types=[keys, keys])
        return [places, as_floats(g, values, x)]
    _, first, inverse, amounts = g.Unique(keys, sorted=g.between(0, 1), outputs=4)
    y = g.gather(x, first, axis)
    y = g.Mul(y, along(g, as_floats(g, amounts, x), y, axis))
    return g.gather(y, inverse, axis) if g.chance(0.5) else y


@shape_recipe(2.5, only="onnx")
def suppressed(g):
    """Corners are whole and small, so that no overlap is near the threshold."""
    x, axis = any_axis(g)
    require(x.least(axis) and max(np.ravel(x.shape[axis])) < 300)
    boxes, scores = [], []
    for (n,) in each_run(g, [x.shape[axis]]):
        corners = g.arrays.integers(0, 6, [1, n, 2])
        boxes.append(np.float32(np.dstack([corners, corners + g.arrays.integers(1, 5, [1, n, 2])])))
        scores.append(np.float32(g.arrays.permutation(n).reshape(1, 1, n) + 1) / np.float32(n))
    most = g.vector([g.one_of(3, 100, computed(g, any_length(g), 1))])
    thresholds = np.float32([[0.3171], [0.2917]])
    kept = g.NonMaxSuppression(g.given(boxes), g.given(scores), most, *thresholds)
    return g.gather(x, g.Gather(kept, 2, axis=1), axis)


@shape_recipe(4)
def counted(g):
    """A number that is read from data decides an extent."""
    x, axis = any_axis(g)
    if g.chance(0.5):
        n = g.indices([], 0, 9)
    else:
        n = g.reduce("Sum", g.cast(chosen(g, x, axis), g.INDEX), [0], False)
    n = computed(g, n, 0)
    fits(g, *x.shape, 2 + int(n.top) // max(x.least(axis), 1))
    if g.chance(0.6):
        return g.slice_axis(x, axis, *g.one_of((0, n), (n, g.Add(n, 2)), (n, 1000)))
    return g.pad_axis(x, axis, 0, n)


@shape_recipe(2)
def durations(g):
    """As a voice does, repeats each row as often as the data says."""
    x = g.pick(lambda x: x.floating and x.rank == 2 and not x.empty)
    each = g.indices([x.shape[0]], g.between(0, 1), 3)
    total, ends = g.reduce("Sum", each, [0], False), g.cumsum(each, 0, 0, 0)
    fits(g, x.shape[0], int(total.top))
    frames = g.unsqueeze(g.Range(0, total, 1), 1)
    before = [g.cast(g.Less(frames, n), x.dtype) for n in (ends, g.Sub(ends, each))]
    return g.matmul(g.Sub(*before), x)


def in_between(g):
    """Some work that a run must stop for."""
    g.attempt(g.one_of(selected, selected, distinct, counted))
    g.grow(g.between(1, 2))


@shape_recipe(3)
def shapes_across(g):
    x, axis = varying(g, floating)
    n, shape = g.length(x, axis), g.shape_of(x)
    flat, distances = g.Reshape(touched(g, x), [-1]), grid(g, n, n) if g.chance(0.4) else None
    in_between(g)
    later = as_floats(g, g.Add(distances or n, any_length(g)), x)
    return [later, g.Reshape(flat, shape)]


@shape_recipe(2, only="onnx")
def weights_across(g):
    x = g.pick(lambda x: x.floating and x.rank and fixed(x.shape[-1]) and x.shape[-1])
    w = quantized_weights(g, x)
    g.results.append(g.MatMul(x, w))
    in_between(g)
    return g.MatMul(g.pick(lambda y: y.dtype == x.dtype and y.shape[-1:] == x.shape[-1:]), w)


@shape_recipe(3, only="onnx")
def sequence_across(g):
    x = g.pick(lambda x: x.floating and 0 < x.rank < 5)
    if g.chance(0.5):
        require(x.least(0) and max(np.ravel(x.shape[0])) < 40)
        items = g.sequence("SplitToSequence", x, keepdims=0)
    else:
        items = g.sequence("SequenceConstruct", x, touched(g, x))
    in_between(g)
    if g.chance(0.5):
        items = g.sequence("SequenceInsert", items, touched(g, g.SequenceAt(items, -1)))
    if g.chance(0.5):
        return g.ConcatFromSequence(items, axis=0, new_axis=1)
    return g.SequenceAt(items, g.remainder(any_length(g), g.SequenceLength(items)))
