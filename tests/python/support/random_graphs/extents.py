"""Recipes that compute with extents, as exporters do. Only series of shapes have them."""

import math

import numpy as np

from .control import branch, loop, while_loop
from .movement import FAR, joined, touched
from .recipes import shape_recipe
from .values import at_run, extent, fixed, require


def varying(g, suits=lambda x: True, real=True):
    """A value, and a free axis of it."""
    x = g.pick(lambda x: not fixed(*x.shape) and suits(x), real)
    return x, g.one_of(*(axis for axis, n in enumerate(x.shape) if not fixed(n)))


def any_length(g):
    return g.length(*varying(g, real=False))


def near(g, n):
    """A number that n is below, at or above, depending on the run."""
    return int(g.one_of(*n.data)) + g.one_of(-1, 0, 0, 1)


def comparison(g, n):
    op = g.one_of("Equal", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
    if g.chance(0.2):
        return g.Equal(g.remainder(n, g.between(2, 4)), 0)
    return g.emit(op, n, any_length(g) if g.chance(0.3) else g.one_of(near(g, n), near(g, n), 1))


def through_floats(g, n):
    """Each step is one correctly rounded operation, so all runtimes agree to the bit."""
    y, form = g.cast(n, np.float32), g.between(0, 3)
    if form == 0:
        y = g.Sqrt(g.Abs(y), roughness=0)
    elif form == 1:
        y = g.Mul(y, g.one_of(0.5, 0.1, 0.7, 1 / 3, 1.5, 2.0), roughness=0)
    elif form == 2:
        y = g.Div(y, g.one_of(2.0, 3.0, 7.0, 0.6), roughness=0)
    require(y.rank == 0)  # A slip may have broadcast it.
    return g.cast(g.one_of(g.Floor, g.Ceil, g.Round, lambda y: y)(y), g.INDEX)


def computed(g, n, least=None):
    """A whole number that follows from n, and perhaps from other extents."""
    for _ in range(g.one_of(0, 1, 1, 1, 2, 3)):
        form, small = g.between(0, 9), g.one_of(2, 2, 3, 4, 8)
        other = any_length(g) if g.chance(0.35) else None
        if form == 0:
            n = g.Add(n, other or g.between(-3, 3))
        elif form == 1:
            n = g.Sub(*g.rng.sample([n, other or near(g, n)], 2))
        elif form == 2:
            n = g.Mul(n, other or g.one_of(2, 3, -1, 0))
        elif form in (3, 4):
            divisor = g.Max(other, 1) if other else g.one_of(small, small, -small)
            n = (g.quotient if form == 3 else g.remainder)(n, divisor)
        elif form == 5:
            n = g.emit(g.one_of("Min", "Max"), n, other or near(g, n))
        elif form == 6:
            n = g.Where(comparison(g, n), *g.rng.sample([n, other or g.between(0, 5)], 2))
        elif form == 7:
            n = g.Mul(g.quotient(g.Add(n, small - 1), small), small)
        elif form == 8:
            n = g.one_of(g.Abs, g.Neg, lambda n: g.cast(g.cast(n, np.int32), g.INDEX))(n)
        else:
            n = through_floats(g, n)
    require(n.top <= 5000, "too large")
    return g.Max(n, least) if least is not None and min(n.data) < least else n


def counts(n):
    return extent(int(each) for each in n.data)


def fits(g, *extents):
    """Before the peer is asked to make it."""
    require(np.max(joined(g, extents)) <= g.most, "too large")


def with_axis(shape, axis, n):
    return [n if i == axis else each for i, each in enumerate(shape)]


def lengths(g, x):
    return [n if fixed(n) and g.chance(0.7) else g.length(x, i) for i, n in enumerate(x.shape)]


def along(g, vector, x, axis):
    """Turned so that it broadcasts with x along that axis."""
    return g.Reshape(vector, [-1] + [1] * (x.rank - axis - 1))


def as_floats(g, n, like):
    """Small enough to be of further use."""
    return g.Mul(g.cast(n, like.dtype), g.number(2.0 ** -math.ceil(math.log2(n.top + 1)), like))


def floating(x):
    return x.floating


@shape_recipe(2)
def numbers(g):
    """Extents as results."""
    x, axis = varying(g, real=False)
    n = computed(g, g.length(x, axis))
    return [g.one_of(n, g.vector([n, any_length(g)]), comparison(g, n)), touched(g, x)]


@shape_recipe(5)
def reshaped(g):
    x, _ = varying(g)
    shape, form = lengths(g, x), g.between(0, 3)
    at = g.between(0, x.rank - 1)
    if form == 0 and at + 1 < x.rank:
        shape[at : at + 2] = [g.Mul(shape[at], shape[at + 1])]
    elif form == 1:
        parts = g.one_of(*(n for n in (1, 2, 3, 4) if not np.any(np.mod(x.shape[at], n))))
        shape[at : at + 1] = g.rng.sample([parts, g.quotient(shape[at], parts)], 2)
    elif form == 2:
        g.rng.shuffle(shape)
    else:
        shape.insert(at, 1)
    if g.FORMAT == "onnx" and form != 2:
        shape[:at] = [0 if g.chance(0.4) else n for n in shape[:at]]
    if g.chance(0.5):
        shape[g.between(-len(shape), -1)] = -1
    y = touched(g, g.Reshape(x, g.vector(shape)))
    return g.Reshape(y, g.shape_of(x)) if g.chance(0.4) else y


@shape_recipe(2)
def flat_product(g):
    x, _ = varying(g, lambda x: x.rank > 1 and fixed(x.shape[-1]) and x.shape[-1])
    y = g.dense(g.Reshape(x, [-1, x.shape[-1]]), g.extent())
    return g.Reshape(y, g.vector([*lengths(g, x)[:-1], y.shape[-1]]))


@shape_recipe(2.5)
def in_windows(g):
    """Pads an axis to whole windows, works on each, and cuts the padding off."""
    (x, axis), size = varying(g, floating), g.one_of(2, 3, 4, 7, 8)
    n, shape = g.length(x, axis), lengths(g, x)
    extra = g.remainder(g.Sub(size, g.remainder(n, size)), size)
    y = g.pad_axis(x, axis, 0, extra)
    shape[axis : axis + 1] = g.quotient(g.length(y, axis), size), size
    windows = g.Reshape(y, g.vector(shape))
    windows = g.Sub(windows, g.reduce("Max", windows, [axis + 1], True))
    return g.slice_axis(g.Reshape(windows, g.shape_of(y)), axis, 0, n)


@shape_recipe(6)
def sliced(g):
    """The bounds may be negative, out of range or in the wrong order."""
    x, _ = varying(g, real=False)
    axis, step = g.between(0, x.rank - 1), g.one_of(1, 1, 1, 1, 2, 3, -1, -2)

    def bound(*usual):
        n = g.length(x, axis) if g.chance(0.6) else any_length(g)
        return g.one_of(computed(g, n), computed(g, n), near(g, n), -near(g, n), *usual)

    first, end = (bound(0, 0, 0, 1), bound(FAR, -1)) if step > 0 else (bound(-1), bound(-FAR, -FAR))
    return g.slice_axis(x, axis, first, end, step)


@shape_recipe(4)
def table(g):
    """Rows of a constant, by a length. It may be too short for some runs."""
    x, axis = varying(g, floating)
    n = g.length(x, axis)
    rest = [each if fixed(each) else 1 for each in x.shape[axis + 1 :]]
    size = g.one_of(*[max(x.shape[axis]) + g.one_of(0, 0, 1, 3, 40)] * 3, max(near(g, n), 1))
    rows = g.weights([size, *rest], x, 4, 0)
    if g.chance(0.3):
        rows = g.gather(rows, g.Range(0, n, 1), 0)
    else:
        bounds = g.one_of((0, n), (0, n), (g.Sub(size, n), FAR), (g.Neg(n), FAR))
        rows = g.slice_axis(rows, 0, *bounds)
    return g.Add(x, rows) if rows.shape[0] == x.shape[axis] else rows


@shape_recipe(4)
def positions(g):
    x, axis = varying(g, floating)
    n, form = g.length(x, axis), g.between(0, 2)
    if form == 0:
        first, step = g.one_of(0, 1, computed(g, n)), g.one_of(1, 1, 2, 3, -1)
        if step < 0 or g.chance(0.3):
            return as_floats(g, g.Range(*(n, 0) if step < 0 else (first, n), step), x)
        ends = (g.cast(each, np.float32) for each in (g.Min(first, n), n))
        return g.Range(*ends, step / 2, roughness=0)
    first = g.one_of(0, computed(g, any_length(g)))
    steps = as_floats(g, g.Range(first, g.Add(n, first), 1), x)
    return g.Mul(x, along(g, g.Cos(steps) if form == 1 else steps, x, axis))


def grid(g, rows, columns, first=0):
    """Column minus row, where the rows count from `first`."""
    fits(g, counts(rows), counts(columns))
    down = g.unsqueeze(g.Range(first, g.Add(rows, first), 1), 1)
    return g.Sub(g.unsqueeze(g.Range(0, columns, 1), 0), down)


def relative_bias(g, x, distances):
    reach = g.one_of(2, 5, 16)
    buckets = g.Add(g.Min(g.Max(distances, -reach), reach), reach)
    if g.chance(0.4):
        buckets = g.cast(g.Floor(g.Sqrt(g.cast(buckets, np.float32), roughness=0)), g.INDEX)
    return g.gather(g.input([2 * reach + 1], x.dtype, constant=True), buckets, 0)


def causal_bias(g, x, rows, columns):
    """The last row sees every column."""
    past, hidden, form = g.Sub(columns, rows), g.number(-1e4, x), g.between(0, 3)
    fits(g, counts(rows), counts(columns))
    if form == 0:
        return relative_bias(g, x, grid(g, rows, columns, past))
    if form == 1 and g.FORMAT == "onnx":
        return g.Trilu(g.filled([rows, columns], hidden), g.Add(past, 1))
    if form == 2:
        size = int(columns.top) + g.one_of(0, 2)
        fits(g, size, size)
        whole = g.constant(np.tri(size, dtype=bool))
        seen = g.slice_axis(g.slice_axis(whole, 0, past, columns), 1, 0, columns)
    else:
        seen = g.LessOrEqual(grid(g, rows, columns, past), 0)
    return g.Where(seen, g.number(0, x), hidden)


@shape_recipe(2)
def relative(g):
    x, axis = varying(g, floating)
    n = g.length(x, axis)
    return relative_bias(g, x, grid(g, n, g.one_of(n, any_length(g))))


@shape_recipe(5)
def decoder_attention(g):
    """Over a cache that grows by Concat, or over the queries alone."""
    x = g.pick(lambda x: x.floating and 1 < x.rank < 5 and fixed(x.shape[-1]) and x.shape[-1])
    require(not fixed(x.shape[-2]) or g.chance(0.3))
    keys = values = x
    if g.chance(0.6):
        past = [*x.shape[:-2], g.free(g.extent()), x.shape[-1]]
        keys, values = (g.concat([g.input(past, x.dtype), x], -2) for _ in "kv")
    fits(g, *x.shape[:-1], keys.shape[-2])
    scores = g.matmul(x, g.transpose(keys, [*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    depth = g.Sqrt(g.cast(g.length(x, x.rank - 1), x.dtype))
    scores = g.Div(scores, g.Mul(depth, g.number(max(x.top, 1), x)))
    bias = causal_bias(g, x, g.length(x, x.rank - 2), g.length(keys, x.rank - 2))
    scores = g.Add(scores, bias)
    if g.chance(0.4):
        kept = g.given([np.arange(n) % 3 != 1 for (n,) in each_run(g, keys.shape[-2:-1])])
        scores = g.Where(kept, scores, g.number(-1e4, x))
    return [keys] * g.chance(0.5) + [g.matmul(g.softmax(scores), values)]


def each_run(g, shape):
    return [at_run(shape, run) for run in range(g.runs)]


@shape_recipe(3)
def filled(g):
    x, axis = varying(g, floating)
    n = computed(g, g.length(x, axis), 0)
    fits(g, *with_axis(x.shape, axis, counts(n)))
    y = g.filled(with_axis(lengths(g, x), axis, n), g.number(g.one_of(0, 1, -0.5), x))
    return g.concat(g.rng.sample([x, y], 2), axis)


@shape_recipe(2, only="onnx")
def triangle(g):
    x, axis = varying(g, lambda x: x.rank > 1)
    return g.Trilu(x, computed(g, g.length(x, axis)), upper=g.between(0, 1))


@shape_recipe(4)
def repeated(g):
    x, n = g.pick(lambda x: x.rank < 5), computed(g, any_length(g), 0)
    fits(g, *x.shape, counts(n))
    axis = g.between(0, x.rank)
    if axis < x.rank and g.chance(0.4):
        return g.Tile(x, g.vector(with_axis([1] * x.rank, axis, n)))
    x = g.unsqueeze(x, axis)
    if g.chance(0.5):
        return g.broadcast(x, g.vector(with_axis(lengths(g, x), axis, n)))
    # How PyTorch writes expand(-1, n, -1).
    shape = g.vector(with_axis([-1] * x.rank, axis, n))
    kept = g.filled([x.rank], g.constant(1)) if g.FORMAT == "onnx" else g.shape_of(x)
    return g.broadcast(x, g.Where(g.Equal(shape, -1), kept, shape))


@shape_recipe(3)
def padded_by(g):
    x, axis = varying(g, floating)
    amounts = [computed(g, g.length(x, axis), 0), g.one_of(0, 1, any_length(g))]
    fits(g, *with_axis(x.shape, axis, int(amounts[0].top)))
    return g.pad_axis(x, axis, *g.rng.sample(amounts, 2))


@shape_recipe(3)
def resized_by(g):
    x = g.pick(lambda x: x.floating and x.rank == 4 and not x.empty and not fixed(*x.shape))
    sizes = [computed(g, g.one_of(g.length(x, axis), any_length(g)), 1) for axis in g.spatial(x)]
    fits(g, x.shape[0], x.shape[g.CHANNEL], *map(counts, sizes))
    return g.resize_to(x, sizes)


@shape_recipe(1, only="onnx")
def scaled_by(g):
    x = g.pick(lambda x: x.floating and x.rank == 4 and not x.empty)
    factor = g.Where(comparison(g, any_length(g)), *g.rng.sample([0.5, 1.0, 1.5, 2.0], 2))
    scales = g.vector([1.0, 1.0, factor, g.one_of(factor, 1.0)])
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g.Resize(x, None, scales, mode="nearest", roughness=0, **attributes)


@shape_recipe(3)
def best(g):
    x = g.pick(lambda x: x.rank and not x.shadow and not fixed(x.shape[-1]))
    n = g.length(x, x.rank - 1)
    return g.top_of(x, g.Min(g.one_of(max(near(g, n), 1), computed(g, n, 0)), n))[::-1]


@shape_recipe(3)
def strided_window(g):
    """Its padding, or whether its last window counts, goes by the extent's remainder."""
    x = g.image()
    require(not x.empty and not fixed(*x.shape[1:]))
    axes = x.rank - 2
    size, stride = g.one_of((2, 2), (3, 2), (3, 2), (3, 3), (4, 3), (5, 2))
    window = [size] * axes, [stride] * axes, [1] * axes, "same"
    if g.FORMAT == "tflite":
        return g.conv(x, g.extent(), 1, window) if g.chance(0.5) else g.pool("Max", x, window)
    attributes = {"kernel_shape": window[0], "strides": window[1]}
    same = {"auto_pad": g.one_of("SAME_UPPER", "SAME_LOWER")}
    if g.chance(0.4):
        w = g.weights([g.extent(), x.shape[1], *window[0]], x, x.shape[1] * size**axes, 0)
        return g.Conv(x, w, **attributes, **same)
    attributes |= g.one_of(same, {"ceil_mode": 1, "pads": [size // 2] * 2 * axes})
    if g.chance(0.5):
        return g.MaxPool(x, **attributes)
    return g.AveragePool(x, count_include_pad=g.between(0, 1), **attributes)


@shape_recipe(4)
def extent_as_operand(g):
    x, axis = varying(g, floating)
    n = g.cast(computed(g, g.length(x, axis), 1), x.dtype)
    form = g.between(0, 2)
    if form == 0:
        return g.Div(g.reduce("Sum", x, [axis], g.chance(0.5)), n)
    if form == 1:
        return g.Div(x, g.Sqrt(n))
    return g.emit(g.one_of("Add", "Mul", "Min"), x, as_floats(g, n, x))


@shape_recipe(5)
def broadcast_at_times(g):
    """In each run the other operand's axis is x's, or one of the two is 1."""
    x = g.pick(lambda x: x.rank and x.floating)

    def partner(n):
        runs = [each for (each,) in each_run(g, [n])]
        return extent(g.between(1, 4) if each == 1 else g.one_of(each, each, 1) for each in runs)

    shape = [partner(n) if g.chance(0.7) else n for n in x.shape[g.between(0, x.rank - 1) :]]
    if g.chance(0.2):
        return g.Where(g.input(shape, bool), x, g.number(0.5, x))
    other = g.input(shape, x.dtype)
    if g.FORMAT == "onnx" and g.chance(0.2):
        return g.Expand(x, g.Shape(other))
    return g.emit(g.one_of("Add", "Mul", "Sub", "Max"), *g.rng.sample([x, other], 2))


@shape_recipe(3)
def joined_and_parted(g):
    x, axis = varying(g, floating)
    other = g.input(with_axis(x.shape, axis, g.free(g.extent())), x.dtype)
    y = touched(g, g.concat([other, x], axis))
    if g.chance(0.4):
        return y
    sizes = [g.length(each, axis) for each in g.rng.sample([x, other], 2)]
    return g.split_by(y, sizes, axis)


@shape_recipe(4)
def branch_on_extent(g):
    return branch(g, lambda g: comparison(g, computed(g, any_length(g))))


@shape_recipe(2)
def loop_over_extent(g):
    n = g.Min(computed(g, any_length(g), 0), g.one_of(3, 4, 10))
    return (loop if g.FORMAT == "onnx" else while_loop)(g, n)


def on_a_row(g, a, b, counter):
    """A turn that reads rows by its counter and writes one. The old tensor may be wanted later."""
    require(a.floating and a.rank and a.shape == b.shape)
    n = g.length(a, 0)
    place, other = (g.remainder(g.Add(counter, ahead), n) for ahead in (0, g.between(0, 2)))
    source, form = g.one_of(a, b), g.between(0, 2)
    if form == 0:
        row = g.unsqueeze(g.gather(source, other, 0), 0)
    elif form == 1:
        row = g.slice_axis(source, 0, other, g.Add(other, 1))
    else:
        row = g.reduce("Max", g.slice_axis(source, 0, g.Min(place, other), FAR), [0], True)
    y = g.with_row(a, place, touched(g, row))
    return g.one_of([y, b], [y, b], [y, a], [b, y], [y, y], [y, g.Max(a, b)])


@shape_recipe(3)
def loop_over_rows(g):
    n = g.Min(any_length(g), g.one_of(5, 12))
    return (loop if g.FORMAT == "onnx" else while_loop)(g, n, on_a_row)


@shape_recipe(2, only="onnx")
def fused_decoder(g):
    """The standard's operators for a layer with a cache."""
    x = g.pick(lambda x: x.floating and x.rank == 4 and not x.empty and fixed(*x.shape[1::2]))
    require(g.opset >= 23)
    past = g.free(g.extent())
    require(np.min(past) > 0)
    keys, values = (g.input(with_axis(x.shape, 2, past), x.dtype) for _ in "kv")
    fits(g, *x.shape[:3], int(np.max(past) + np.max(x.shape[2])))
    q, first = g.Mul(x, g.number(g.gain(x, 8), x)), g.length(keys, 2)
    if x.shape[3] % 2 == 0:
        end = g.Add(first, g.length(x, 2))
        places = g.Expand(g.Range(first, end, 1), g.vector([g.length(x, 0), 1]))
        tables = (g.input([int(end.top), x.shape[3] // 2], x.dtype, constant=True) for _ in "cs")
        q = g.RotaryEmbedding(q, *tables, places, interleaved=g.between(0, 1))
    return g.Attention(q, q, x, None, keys, values, is_causal=g.between(0, 1), outputs=3)[::-1]
