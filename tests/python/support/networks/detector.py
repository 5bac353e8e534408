"""A single-shot detector on MobileNetV3, with box decoding and non-maximum suppression."""

from itertools import product

import numpy as np

from support.networks.network import TO_THE_END
from support.networks.zoo import mobilenet_v3_features

SIDE, CLASSES = 320, 21
# The width and the height of each anchor box, in cells of its map.
ANCHORS = [(3, 3), (4, 4), (4, 3), (3, 4)]


def anchor_boxes(cells):
    """Rows of x, y, width and height."""
    grid = product(range(cells), range(cells), ANCHORS)
    return np.float32([(x + 0.5, y + 0.5, *size) for y, x, size in grid]) * (SIDE / cells)


def head(g, maps, width):
    """[anchors of all maps, width]"""
    parts = []
    for x in maps:
        y = g.conv(g.relu6(g.depthwise(x, 3)), len(ANCHORS) * width)
        y = g.Transpose(g.reshape(y, [1, -1, width, *g.shape(x)[2:]]), perm=[0, 3, 4, 1, 2])
        parts.append(g.reshape(y, [1, -1, width]))
    return g.Gather(g.Concat(*parts, axis=1), 0)


def columns(g, x, start, end=TO_THE_END):
    return g.Slice(x, [start], [end], [1], [1])


def corners(g, shifts, anchors):
    if g.is_script:
        centres, sizes = anchors[:, :2], anchors[:, 2:]
    else:
        centres, sizes = columns(g, anchors, 0, 2), columns(g, anchors, 2)
    centres = g.Add(centres, g.Mul(g.Mul(columns(g, shifts, 0, 2), 0.1), sizes))
    halves = g.Mul(g.Mul(sizes, 0.5), g.Exp(g.Mul(columns(g, shifts, 2), 0.2)))
    boxes = g.Concat(g.Sub(centres, halves), g.Add(centres, halves), axis=1)
    return g.Clip(boxes, 0.0, float(SIDE))


def rows_where(g, condition, tensors):
    def indices():
        return g.Transpose(g.NonZero(condition), perm=[1, 0])

    if g.is_script:  # It searches again for each tensor.
        return [g.GatherND(x, indices()) for x in tensors]
    flat = g.Squeeze(indices(), [1])
    rows = g.Unsqueeze(g.Expand(flat, g.Shape(g.Max(flat))), [-1])
    return [g.GatherND(x, rows) for x in tensors]


def suppress(g, boxes, scores, labels):
    candidates = g.Unsqueeze(boxes, [0]), g.Unsqueeze(scores, [0, 1])
    if g.is_script:
        kept = g.NonMaxSuppression(*candidates, [TO_THE_END], [0.5])
        rows = g.Squeeze(g.Gather(kept, [2], axis=1), [1])
        return [g.Gather(x, rows) for x in (boxes, scores, labels)]
    kept = g.NonMaxSuppression(*candidates, TO_THE_END, 0.5)
    rows = g.Unsqueeze(g.Reshape(columns(g, kept, 2, 3), [-1]), [-1])
    return [g.GatherND(x, rows) for x in (boxes, scores, labels)]


def detector(g):
    shape = [1, 3, SIDE, SIDE]
    image = g.input("input", shape, g.random.random(shape, np.float32))
    threshold = g.input("threshold", [], np.array(0.8, np.float32))
    maps = [mobilenet_v3_features(g, g.Sub(g.Mul(image, 2.0), 1.0))]
    for width in 256, 128:
        smaller = g.relu6(g.depthwise(g.relu6(g.conv(maps[-1], width // 2)), 3, 2))
        maps.append(g.relu6(g.conv(smaller, width)))

    anchors = np.concatenate([anchor_boxes(g.shape(x)[-1]) for x in maps])
    boxes = corners(g, head(g, maps, 4), anchors)
    chances = g.Sigmoid(columns(g, head(g, maps, CLASSES), 1))  # Class 0 is the background.
    if g.is_script:
        scores = g.ReduceMax(chances, axes=[1], keepdims=0)
    else:
        scores = g.ReduceMax(chances, [1], keepdims=0)
    labels = g.ArgMax(chances, axis=1, keepdims=0)
    found = rows_where(g, g.Greater(scores, threshold), [boxes, scores, labels])
    boxes, scores, labels = suppress(g, *found)
    return g.finish({"boxes": boxes, "scores": scores, "labels": labels})
