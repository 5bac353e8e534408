"""Keeps graphs well conditioned, so that the usual tolerances are enough.

A value is exact if every correct runtime gives the same bits. Any other has a shadow, computed
from shadows with rounding errors some ten times too large, and is rejected if that strays far.
A discontinuous operator takes only exact values, or ones that are well clear of its jumps.
"""

import numpy as np

from .values import Value, largest, require


def names(text):
    return set(text.split())


# ONNX's and TFLite's operators, in lower case and without underscores. The rest are smooth.
SELECTS = names("""
    abs batchtospacend broadcastto clip concat concatenation depthtospace dropout expand expanddims
    flatten gather gatherelements gathernd globalmaxpool identity max maximum maxpool maxpool2d min
    minimum mirrorpad neg pack pad padv2 reducemax reducemin relu relu6 relun1to1 reshape
    resizenearestneighbor reversesequence reversev2 selectv2 shape slice spacetobatchnd spacetodepth
    split splitv squeeze stridedslice tile transpose trilu unpack unsqueeze where constantofshape
    concatfromsequence fill sequenceat sequenceconstruct sequenceinsert splittosequence
""")
SUMS = names("add addn cumsum reducesum sub sum")
PRODUCTS = names("""
    batchmatmul conv conv2d convtranspose depthwiseconv2d dequantizelinear fullyconnected matmul mul
    transposeconv
""")
# Their errors are relative to each element, so a mask does not drown its neighbours.
ARITHMETIC = names("add dequantizelinear dequantize div mul sub")
MONOTONE = names("cast ceil floor greater less quantizelinear round sign")
JUMPY = names("""
    argmax argmin dynamicquantizelinear equal floordiv floormod greaterequal greaterorequal hardmax
    lessequal lessorequal mod nonmaxsuppression nonzero notequal shrink thresholdedrelu topk topkv2
    unique
""")

NOISE = np.random.default_rng(0).uniform(-1, 1, 1 << 21).astype(np.float32)


def key_of(node):
    return node.op.lower().replace("_", "").split(".")[-1]


def exact(node):
    """Whether floats hold every partial sum of the node, in any order."""
    grains = [x.grain for x in node.given if x.real]
    if key_of(node) in PRODUCTS and len(grains) > 1:
        grains.append(grains[0] * grains[1])
    return max(x.top for x in node.given + node.results if x.real) < 2**22 * min(grains, default=0)


class Conditioner:
    def __init__(self, rng, half):
        self.rng, self.half = rng, half
        self.error, self.bound = (1e-3, 1e-2) if half else (1e-6, 3e-5)

    def noise(self, like):
        start = self.rng.randrange(NOISE.size - like.size)
        return self.error * NOISE[start : start + like.size].reshape(like.shape)

    def shaken(self, x):
        return np.asarray(x * (1 + self.noise(x)), x.dtype) if x.dtype.kind == "f" else x

    def margins(self, x):
        """For each run, what x lies between in any runtime."""
        for data, shadow in zip(x.data, x.shadow or x.data, strict=True):
            margin = 3 * max(largest(shadow - data), self.error * largest(data)) * bool(x.shadow)
            yield np.asarray(data - margin), np.asarray(data + margin)

    def judge(self, node, peer, roughness):
        """Gives the results their shadows. `peer` computes the node from arrays.

        A `roughness` is the node's own error against the usual one, and 0 if it only selects.
        """
        key, certain = key_of(node), not any(x.shadow for x in node.given)
        if key in JUMPY or (key in MONOTONE and certain):
            require(certain, "ill conditioned")
        elif key in MONOTONE:
            self._clear_of_jumps(node, peer)
        elif not any(y.floating for y in node.results):
            return
        elif key in SELECTS or roughness == 0:
            if not certain:
                self._follow(node, peer, 0)
        elif self.half or roughness or not (certain and key in SUMS | PRODUCTS and exact(node)):
            self._follow(node, peer, roughness or 1)
        for y in node.results:
            if self.half and y.floating and not y.shadow:
                y.shadow = [self.shaken(x) for x in y.data]

    def _clear_of_jumps(self, node, peer):
        first, (y,) = node.operands[0], node.results
        ranges = [list(self.margins(x)) if x and x.shadow else None for x in node.operands]
        for run, data in enumerate(y.data):
            for side in (0, 1):
                arrays = [
                    x and (ends[run][side == (x is first)] if ends else x.data[run])
                    for x, ends in zip(node.operands, ranges, strict=True)
                ]
                apart = largest(np.float64(peer(arrays)[0]) - data)
                require(apart <= (key_of(node) == "quantizelinear"), "ill conditioned")
                y.steps = max(y.steps, int(apart))

    def _follow(self, node, peer, roughness):
        key, shadows = key_of(node), []
        for run in range(len(node.results[0].data)):
            arrays = [x and (x.shadow or x.data)[run] for x in node.operands]
            if roughness:
                moved = [x and x.floating and (not x.constant or x.size > 8) for x in node.operands]
                arrays = [self.shaken(a) if m else a for a, m in zip(arrays, moved, strict=True)]
            shadows.append(peer(arrays))
        for y, arrays in zip(node.results, zip(*shadows, strict=True), strict=True):
            if y.floating:
                pairs = zip(y.data, arrays, strict=True)
                y.shadow = [self._rounded(key, data, shadow, roughness) for data, shadow in pairs]

    def _rounded(self, key, data, shadow, roughness):
        require(shadow.shape == data.shape and not np.isnan(shadow).any(), "ill conditioned")
        top = largest(data)
        if key in ARITHMETIC:
            shadow = self.shaken(shadow)
        elif roughness:
            # Approximations of smooth functions err by some 1e-7 even where they are near 0.
            floor = 0 if key in SUMS | PRODUCTS or key.endswith("mean") else 0.2
            error = self.noise(data)
            error = np.copysign(self.error, error) if data.size < 16 else error
            shadow = np.asarray(shadow + error * roughness * max(top, floor), data.dtype)
        require(largest(shadow - data) <= self.bound * top, "ill conditioned")
        return shadow

    def dequantized(self, x):
        y = Value(x.reals, x.constant)
        if self.half or y.top > 2**22 * y.grain:
            y.shadow = [self.shaken(data) for data in y.data]
        return y
