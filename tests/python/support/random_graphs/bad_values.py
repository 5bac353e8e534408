"""Runs with NaN, infinities and huge values in a few places of the inputs.

The run with NaN shows which outputs depend on those places. Those may be ill conditioned in the
other runs. All the rest must be what they are with the clean inputs.
"""

import zlib

import numpy as np

from .conditioning import key_of, names
from .values import largest

# The peers' answers for a NaN are not the formula's, or the formats give it none.
UNSOUND = names("""
    argmax argmin cast dynamicquantizelinear globalmaxpool gru hardmax if loop lstm maximum maxpool
    maxpool2d minimum quantize quantizelinear reducemax reducemin resize rnn scan scatterelements
    scatternd topk topkv2 while
""")


def places(x, rng):
    """One element, one line along an axis, or a block."""
    chosen = np.zeros(x.shape, bool)
    at = [slice(i, i + 1) for i in rng.integers(x.shape)] if x.ndim else []
    for axis in rng.permutation(x.ndim)[: rng.choice([0, 0, 1, 1, 2, 3])]:
        start = at[axis].start
        at[axis] = (
            slice(None) if rng.random() < 0.5 else slice(start, start + x.shape[axis] // 3 + 1)
        )
    chosen[tuple(at)] = True
    return chosen


def bad_feeds(feeds):
    """Three copies, which are bad in the same places. An input's data alone decide those."""
    copies = [dict(feeds) for _ in range(3)]
    for name, x in feeds.items():
        rng = np.random.default_rng(zlib.crc32(x.tobytes()))
        if x.dtype.kind != "f" or x.size < 8 or rng.random() < 0.3:
            continue
        chosen, limits = places(x, rng), np.finfo(x.dtype)
        huge = rng.choice([min(1e6, float(limits.max)), limits.min])
        for copy, value in zip(copies, [np.nan, rng.choice([-np.inf, np.inf]), huge], strict=True):
            copy[name] = np.where(chosen, x.dtype.type(value), x)
    return copies


def is_sound(node):
    """Whether the peer is a judge of where a NaN goes."""
    on_codes = any(x.scale is not None and not x.floating for x in node.given + node.results)
    # LiteRT leaves out the taps on padding, where ONNX Runtime multiplies a NaN weight by 0.
    bad_weights = node.op.endswith("CONV_2D") and not node.operands[1].constant
    return not (key_of(node) in UNSOUND or on_codes or bad_weights)


def sound_outputs(model):
    doubtful = set()
    for node in model.nodes:
        if not is_sound(node) or doubtful.intersection(node.given):
            doubtful.update(node.results)
    return [y for y in model.outputs if y not in doubtful]


def first_of(wrong, what, found, expected):
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{what} in {wrong.sum()} of {wrong.size}: at {at}, {found[at]} for {expected[at]}"


def bad_difference(found, expected, clean, tolerance, steps):
    """`found` and `expected` are one output's arrays in the bad runs, or the first of those."""
    for kind, ours, theirs in zip(
        ["NaN", "infinity", "a huge value"], found, expected, strict=False
    ):
        overflows = kind == "a huge value"  # Perhaps in float32 and not in the reference's sums.
        if ours.shape != theirs.shape and not overflows:
            return f"with {kind}, is {list(ours.shape)}, not {list(theirs.shape)}"
        # An integer cannot show that it depends on the NaN.
        hidden = clean.dtype.kind != "f" and kind != "NaN"
        if hidden or not ours.shape == theirs.shape == clean.shape == expected[0].shape:
            continue
        if not overflows:
            misplaced = np.isfinite(ours) != np.isfinite(theirs)
            if kind == "NaN":
                misplaced |= np.isnan(ours) != np.isnan(theirs)
            if text := first_of(misplaced, f"with {kind}, is misplaced", ours, theirs):
                return text
        bound = tolerance * largest(clean) if clean.dtype.kind == "f" else steps
        apart = (theirs == clean) & (expected[0] == clean) & (ours != theirs)
        with np.errstate(invalid="ignore", over="ignore"):
            apart &= ~(np.abs(np.float64(ours) - np.float64(theirs)) <= bound)
        if text := first_of(apart, f"with {kind} elsewhere, differs", ours, theirs):
            return text
    return None
