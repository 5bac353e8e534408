"""Recipes for operators that only ONNX has."""

import math
from functools import partial

import numpy as np

from .layers import batch_norm, window
from .movement import anything
from .recipes import recipe
from .values import fixed, require

onnx = partial(recipe, only="onnx")


def floats(g, suits):
    """Not empty, since ONNX Runtime crashes on that in Einsum and the recurrent layers."""
    return g.pick(lambda x: x.floating and not x.empty and suits(x))


def like(g, shape, x):
    return g.input(shape, x.dtype, constant=True)


@onnx(1.5, 1.5, 4, 0.7)
def function(g):
    x = g.pick()
    op, attributes = g.one_of(
        *[(op, {}) for op in ("Atan", "Asinh", "Sinh", "Cosh", "Softsign", "Mish", "Selu")],
        *[(op, {"alpha": 0.25}) for op in ("LeakyRelu", "Elu", "Celu", "ThresholdedRelu")],
        ("HardSigmoid", {"alpha": g.one_of(0.2, 1 / 6)}),
        ("Gelu", {"approximate": "tanh"}),
        ("Shrink", {"lambd": 0.5, "bias": 0.25}),
        ("com.microsoft.QuickGelu", {"alpha": g.one_of(1.0, 1.702)}),
        ("com.microsoft.FastGelu", {}),
        ("Identity", {}),
        ("Dropout", {}),
    )
    return g.emit(op, x, **attributes)


@onnx(1, 1, 2, 0.5)
def several(g):
    x = g.pick()
    if g.chance(0.3):
        return g.PRelu(x, g.source([n if g.chance(0.5) else 1 for n in x.shape], x))
    others = [g.partner(x) for _ in range(g.between(0, 3))]
    return g.emit(g.one_of("Sum", "Mean", "Max", "Min"), x, *others)


@onnx(0.3, 0.5, 2)
def integers(g):
    x = g.cast(g.pick(lambda x: not x.shadow and x.top < 127, real=False), np.int32)
    x = g.cast(x, g.one_of(np.int8, np.uint8, np.int16, np.int32, np.int64, np.uint32))
    op = g.one_of("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod", "Div", "Mul", "Sub", "BitShift")
    if op in ("Mod", "Div", "BitShift"):
        number = g.number(g.one_of(2, 3, 7, -3 if x.dtype.kind == "i" else 1), x)
        fmod = g.between(0, 1) if op == "Mod" else None
        direction = g.one_of("LEFT", "RIGHT") if op == "BitShift" else None
        return g.emit(op, x, number, fmod=fmod, direction=direction)
    return g.emit(op, x, g.partner(x))


@onnx(3, 0.3, 1, 1)
def image_norm(g):
    x = g.image()
    require(not x.empty)
    size, form = x.shape[1], g.between(0, 6)
    scale, shift = like(g, [size], x), like(g, [size], x)
    if form < 3:
        return batch_norm(g, x)
    if form == 3:
        return g.InstanceNormalization(x, scale, shift, epsilon=1e-3)
    if form == 4:
        return g.LRN(x, size=g.one_of(1, 3, 5), alpha=0.3, beta=g.one_of(0.75, 0.5))
    if form == 5:
        return g.emit(g.one_of("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"), x)
    groups = g.one_of(*(n for n in (1, 2, 3, 4, size) if size % n == 0))
    y = g.reshape(x, [x.shape[0], groups, size // groups, *x.shape[2:]])
    y = g.InstanceNormalization(g.Reshape(y, [0, groups, -1]), *[like(g, [groups], x)] * 2)
    return g.reshape(y, x.shape)


@onnx(0.7, 4, 2)
def norm(g):
    x = g.pick(lambda x: x.rank and x.floating and x.least(-1))
    axis = g.one_of(-1, -1, g.axis(x))
    scale, form = g.source(x.shape[axis:], x), g.between(0, 5)
    if form < 3:
        shift = g.source(x.shape[axis:], x) if g.chance(0.7) else None
        return g.LayerNormalization(x, scale, shift, axis=axis, outputs=g.one_of(1, 1, 1, 3))
    if form == 3:
        return g.RMSNormalization(x, scale, axis=axis)
    if form == 4:
        return g.LpNormalization(x, axis=axis, p=g.between(1, 2))
    operands = g.source(x.shape, x), g.source(x.shape[-1:], x), g.source(x.shape[-1:], x)
    return g.emit("com.microsoft.SkipLayerNormalization", x, *operands, epsilon=1e-5)


@onnx(0.5, 1, 4)
def index(g):
    x = anything(g, lambda x: x.rank and not x.empty)
    axis, form = g.axis(x), g.between(0, 4)
    size = x.least(axis)
    if form == 0:
        shape = [g.between(1, x.least(i)) for i in range(x.rank)]
        return g.GatherElements(x, g.indices(shape, -size, size - 1), axis=axis)
    if form == 1:
        return g.Gather(x, g.indices([g.extent()], -size, size - 1), axis=axis)
    if form == 2:
        depth = g.between(1, x.rank)
        return g.GatherND(x, g.indices([g.extent(), depth], 0, min(map(x.least, range(depth))) - 1))
    if form == 3:
        rows = g.some(range(x.least(0)))
        return g.ScatterND(x, [[row] for row in rows], g.source([len(rows), *x.shape[1:]], x))
    shape = [g.between(1, x.least(i)) for i in range(x.rank)]
    reduction = g.one_of("add", "max", "min")
    updates = g.indices(shape, -size, size - 1), g.source(shape, x)
    return g.ScatterElements(x, *updates, axis=axis, reduction=reduction)


@onnx(0.5, 1, 2)
def rearrange(g):
    x, form = anything(g), g.between(0, 3)
    if form == 0:
        return g.Flatten(x, axis=g.between(-x.rank, x.rank))
    if form == 1:
        return g.Trilu(x, g.between(-2, 2), upper=g.between(0, 1))
    if form == 2:
        return g.Hardmax(x, axis=g.axis(x))
    return g.Add(x, g.cast(g.ConstantOfShape(g.Shape(x)), x.dtype))


@onnx(0.3, 0.7, 2)
def found(g):
    """Shapes that depend on the data."""
    x = g.pick(lambda x: x.rank and not x.empty)
    test = g.Greater(x, g.number(g.one_of(0.3, 1.1, 300), x))
    if g.chance(0.4):
        return g.GatherND(x, g.Transpose(g.NonZero(test)))
    axis = g.axis(x)
    return g.Compress(x, g.input([x.shape[axis]], bool), axis=axis, roughness=0)


@onnx(0.3, 2, 2)
def einsum(g):
    x = floats(g, lambda x: x.rank)
    extents = dict(zip("abcdef", x.shape, strict=False)) | {"y": g.extent(), "z": g.between(1, 3)}
    first, second = "abcdef"[: x.rank], "".join(g.some(list(extents))[:3])
    result = g.some(sorted(set(first + second)))[g.chance(0.1) :]
    other = g.source([extents[letter] for letter in second], x)
    return g.Einsum(x, other, equation=f"{first},{second}->{''.join(result)}")


@onnx(0.1, 2, 0.5)
def recurrent(g):
    x = floats(g, lambda x: x.rank == 3 and fixed(x.shape[2]) and x.size < 3000)
    op, gates = g.one_of(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, size = g.one_of("forward", "reverse", "bidirectional"), g.one_of(1, 5, 8, 17, 32)
    ways, depth = 1 + (direction == "bidirectional"), x.shape[2]
    operands = [
        g.floats([ways, gates * size, depth], x, g.gain(x, 4 * depth)),
        g.floats([ways, gates * size, size], x, 0.3 / math.sqrt(size)),
        like(g, [ways, 2 * gates * size], x) if g.chance(0.7) else None,
        None,
        g.source([ways, x.shape[1], size], x) if g.chance(0.5) else None,
    ]
    attributes = {"hidden_size": size, "direction": direction, "outputs": g.between(1, 2)}
    reset = g.between(0, 1) if op == "GRU" else None
    return g.emit(op, x, *operands, linear_before_reset=reset, **attributes)


@onnx(0.5, 3, 0.5)
def fused_attention(g):
    q = floats(g, lambda x: x.rank in (3, 4) and fixed(x.shape[1], x.shape[-1]))
    keys = g.channels()
    if q.rank == 3:
        heads = g.one_of(*(n for n in (1, 2, 3, 4) if q.shape[2] % n == 0))
        k, v = (g.input([q.shape[0], keys, q.shape[2]], q.dtype) for _ in "kv")
        return g.emit("com.microsoft.MultiHeadAttention", q, k, v, num_heads=heads)
    heads = g.one_of(*(n for n in (1, 2, q.shape[1]) if q.shape[1] % n == 0))
    k, v = (g.input([q.shape[0], heads, keys, n], q.dtype) for n in (q.shape[3], g.extent()))
    mask = g.source([q.shape[2], keys], q) if g.chance(0.4) else None
    return g.Attention(q, k, v, mask, is_causal=g.between(0, 1))


@onnx(1, 2, 1, 0.3, 1)
def integer_product(g):
    """QLinear operators, and the dynamic form."""
    is_conv = g.chance(0.5)
    x = g.image() if is_conv else g.rows()
    require(x.dtype == np.float32 and not x.empty)
    columns = g.channels(x.size // x.shape[1 if is_conv else -1])
    attributes = g.window(*window(g, x)) if is_conv else {}
    shape = (
        [columns, x.shape[1], *attributes["kernel_shape"]] if is_conv else [x.shape[-1], columns]
    )
    w, w_scale = g.weight_codes(shape, g.gain(x, math.prod(shape) // columns), None)
    signed = w // g.one_of(1, 2, 2), np.int8(g.one_of(0, 3))
    w, w_zero = g.one_of(signed, (w.view(np.uint8) ^ 128, np.uint8(125)))
    if g.chance(0.4):
        codes, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    else:
        scale, zero = g.parameters(x, np.uint8)
        zero = np.uint8(zero)
        codes = g.QuantizeLinear(x, scale, zero)
        if g.coarse and g.chance(0.5):
            result = np.float32(scale * 2), np.uint8(g.between(100, 150))
            operands = codes, scale, zero, w, w_scale, w_zero, *result
            y = g.emit("QLinearConv" if is_conv else "QLinearMatMul", *operands, **attributes)
            return g.dequantize(y, *result)
    y = g.emit("ConvInteger" if is_conv else "MatMulInteger", codes, w, zero, w_zero, **attributes)
    return g.Mul(g.cast(y, np.float32), g.Mul(scale, w_scale))


@onnx(0.7, 0, 0.2)
def sample(g):
    x = floats(g, lambda x: x.rank == 4)
    if g.chance(0.4):
        require(not x.shadow)
        return g.MaxPool(x, outputs=2, storage_order=g.between(0, 1), **g.window(*window(g, x)))
    grid = g.source([x.shape[0], g.extent(), g.extent(), 2], x)
    padding = g.one_of("zeros", "border", "reflection")
    return g.GridSample(x, grid, padding_mode=padding, align_corners=g.between(0, 1))


@onnx(0.2, 1.5, 0.3)
def narrow_weights(g):
    x = floats(g, lambda x: x.rank > 1 and fixed(x.shape[-1]))
    depth, columns, size = x.shape[-1], g.channels(), g.one_of(16, 32)
    blocks = -(-depth // size)
    codes = g.draw([columns, blocks, size // 2], np.uint8)
    scales = g.constant(g.draw([columns, blocks], x.dtype) * g.gain(x, depth) / 4)
    attributes = {"K": depth, "N": columns, "bits": 4, "block_size": size}
    return g.emit("com.microsoft.MatMulNBits", x, codes, scales, **attributes)
