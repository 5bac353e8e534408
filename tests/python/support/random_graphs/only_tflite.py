"""Recipes for operators that only TFLite has."""

from functools import partial

from .movement import anything
from .recipes import recipe
from .values import fixed, require

tflite = partial(recipe, only="tflite")


@tflite(3, 3, 5, 1.5)
def function(g):
    x, form = g.pick(), g.between(0, 6)
    if form < 3:
        return g.emit(g.one_of("ADD", "SUB", "MUL"), x, g.partner(x), **g.fused())
    if form == 3:
        return g.LEAKY_RELU(x, alpha=g.one_of(0.25, 0.1, 1.5))
    if form == 4:
        require(x.rank == 4 and fixed(x.shape[-1]))
        return g.PRELU(x, g.input([1, 1, x.shape[-1]], x.dtype, constant=True))
    if form == 5:
        return g.SQUARED_DIFFERENCE(x, g.partner(x))
    return g.one_of(g.SQUARE, g.L2_NORMALIZATION, partial(g.GELU, approximate=True))(x)


@tflite(1, 1, 1, 0.5)
def requantize(g):
    return g.quantize(g.pick(lambda x: x.scale is not None))


@tflite(1.5, 2, 5)
def rearrange(g):
    x = anything(g)
    axis, form = g.axis(x), g.between(0, 4)
    if form == 0:
        parts = g.alike([x, *(g.one_of(x, g.source(x.shape, x)) for _ in range(g.between(0, 2)))])
        return g.PACK(*parts, valuesCount=len(parts), axis=axis)
    if form == 1:
        require(fixed(x.shape[axis]) and 0 < x.shape[axis] < 6)
        return g.UNPACK(x, num=x.shape[axis], axis=axis, types=[x] * x.shape[axis])
    if form == 2:
        return g.REVERSE_V2(x, [axis])
    if form == 3:
        return g.GATHER_ND(x, g.indices([g.extent(), 1], 0, x.least(0) - 1))
    starts = [g.between(0, x.least(i) // 2) for i in range(x.rank)]
    sizes = [g.one_of(-1, g.between(1, x.least(i) - start)) for i, start in enumerate(starts)]
    return g.SLICE(x, starts, sizes)


@tflite(1, 0, 0.3, 0.3)
def through_batches(g):
    """How TensorFlow writes a dilated convolution."""
    x, size = g.image(), g.between(2, 3)
    require(fixed(*x.shape[1:]) and not x.empty)
    extra = [-n % size for n in x.shape[1:3]]
    y = g.SPACE_TO_BATCH_ND(x, [size] * 2, [[size, size + n] for n in extra])
    y = g.conv(y, g.extent(), 1, ([3, 3], [1, 1], [1, 1], "valid"))
    return g.BATCH_TO_SPACE_ND(y, [size] * 2, [[0, n] for n in extra])


@tflite(0.3, 1.5, 0.5)
def dynamic_range(g):
    """Ties are common on a coarse grid, and a float's last bit would decide them."""
    x = g.pick(lambda x: x.rank and x.floating and not x.shadow and fixed(x.shape[-1]))
    require(not g.coarse)
    codes, scale = g.weight_codes([g.channels(), x.shape[-1]], g.gain(x, x.shape[-1]), None)
    w = g.constant(codes, scale=scale)
    return g.FULLY_CONNECTED(x, w, None, keepNumDims=True, asymmetricQuantizeInputs=g.chance(0.5))
