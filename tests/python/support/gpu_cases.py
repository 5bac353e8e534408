"""Small graphs that between them reach every path of the GPU kernels."""

import numpy as np

from support.arrays import random_array
from support.onnx_builder import Graph

CASES = {}


def case(**variants):
    """Registers a function that adds to a graph and returns its outputs, once for each variant."""

    def register(build):
        for name, arguments in variants.items():
            CASES[f"{build.__name__}_{name}"] = (build, arguments)
        if not variants:
            CASES[build.__name__] = (build, {})

    return register


def make(name):
    """The model's bytes, and a function from a seed to its inputs."""
    build, arguments = CASES[name]
    g = Graph()
    outputs = build(g, **arguments)
    return g.build(*([outputs] if isinstance(outputs, str) else outputs)), g.feeds


def weight(g, *shape):
    """Scaled so that a product keeps its operand's magnitude."""
    values = random_array(shape, seed=len(g.constants)) / np.sqrt(max(1, np.prod(shape[1:])))
    return g.constant(values.astype(np.float32))


@case(
    padded=dict(x=[1, 8, 9, 7], w=[12, 8, 3, 3], pads=[1, 1, 1, 1]),
    first=dict(x=[2, 3, 15, 15], w=[16, 3, 7, 7], pads=[3, 3, 3, 3], strides=[2, 2]),
    odd=dict(x=[1, 6, 5, 5], w=[7, 6, 1, 1]),
    deep=dict(x=[1, 256, 4, 4], w=[24, 256, 3, 3], pads=[1, 0, 1, 2]),
    grouped=dict(x=[1, 8, 6, 6], w=[6, 4, 3, 2], group=2, dilations=[2, 1]),
    depthwise=dict(x=[2, 8, 7, 7], w=[8, 1, 3, 3], group=8, pads=[1] * 4, strides=[2, 2]),
    wide_groups=dict(x=[2, 48, 7, 7], w=[72, 16, 3, 3], group=3, pads=[1] * 4),
    wide_depthwise=dict(x=[1, 96, 9, 11], w=[96, 1, 7, 7], group=96, pads=[3] * 4),
    multiplied=dict(x=[1, 3, 5, 5], w=[6, 1, 3, 3], group=3),
    line=dict(x=[1, 4, 19], w=[8, 4, 5], pads=[2, 1]),
    volume=dict(x=[1, 2, 4, 5, 6], w=[4, 2, 2, 3, 2], pads=[1, 0, 1, 0, 1, 0]),
)
def conv(g, x, w, **attributes):
    return g.Relu(g.Conv(g.input("x", x), weight(g, *w), g.weight(w[0]), **attributes))


@case()
def residual_block(g):
    """A prologue under padding, a residual sum, and results written into a Concat."""
    x = g.Conv(g.input("x", [1, 8, 6, 6]), weight(g, 16, 8, 1, 1))
    gated = g.Mul(x, g.Sigmoid(g.GlobalAveragePool(x)))
    y = g.Add(g.Conv(g.Add(gated, 1.0), weight(g, 16, 16, 3, 3), pads=[1] * 4), x)
    return [g.Conv(g.Concat(g.HardSwish(y), x, axis=1), weight(g, 8, 32, 1, 1)), y]


@case(
    thin=dict(channels=16, columns=8, size=3, strides=[1, 1]),
    wide=dict(channels=144, columns=24, size=3, strides=[2, 2]),
    odd=dict(channels=7, columns=5, size=5, strides=[1, 2]),
)
def separable(g, channels, columns, size, strides):
    x = g.Conv(g.input("x", [2, 8, 9, 7]), weight(g, channels, 8, 1, 1))
    filters, pads = weight(g, channels, 1, size, size), [size // 2] * 4
    x = g.Conv(x, filters, g.weight(channels), group=channels, pads=pads, strides=strides)
    return g.Conv(g.Relu(x), weight(g, columns, channels, 1, 1), g.weight(columns))


@case()
def cancelling_stem(g):
    """Filters that sum to zero, over a picture that is nearly flat: halves would lose it all."""
    x = g.Add(g.Mul(g.input("x", [1, 3, 12, 12]), 0.01), 1.0)
    x = g.Conv(x, g.constant(np.abs(random_array((16, 3, 3, 3)))))
    filters = random_array((16, 1, 3, 3))
    x = g.Conv(x, g.constant(filters - filters.mean((2, 3), keepdims=True)), group=16)
    return g.Conv(x, weight(g, 8, 16, 1, 1))


@case(
    doubling=dict(w=[8, 4, 2, 2], strides=[2, 2]),
    cropped=dict(w=[8, 3, 3, 3], strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 1], group=2),
)
def conv_transpose(g, w, **attributes):
    return g.ConvTranspose(g.input("x", [1, 8, 5, 4]), weight(g, *w), **attributes)


@case(
    vector=dict(a=[1, 512], b=[512, 10]),
    tails=dict(a=[3, 11, 13], b=[13, 70]),
    large=dict(a=[300, 136], b=[136, 200]),
    empty=dict(a=[4, 0], b=[0, 4]),
)
def linear(g, a, b):
    return g.Gelu(g.Add(g.MatMul(g.input("a", a), g.weight(*b)), g.weight(b[1])))


@case(shallow=dict(depth=8), deep=dict(depth=72), odd=dict(depth=37))
def batched_matmul(g, depth):
    a, b = g.input("a", [2, 1, 5, depth]), g.input("b", [1, 3, 22, depth])
    return g.MatMul(g.Tanh(g.MatMul(a, g.Transpose(b, perm=[0, 1, 3, 2]))), b)


@case()
def integer_matmul(g):
    a, zeros = g.input("a", [5, 64], np.uint8), g.weight(12, dtype=np.uint8)
    return g.MatMulInteger(a, g.weight(64, 12, dtype=np.uint8), np.uint8(200), zeros)


@case(dense=dict(w=[8, 4, 3, 3]), depthwise=dict(w=[4, 1, 3, 3], group=4))
def integer_conv(g, w, **attributes):
    x, w = g.input("x", [1, 4, 6, 6], np.uint8), g.weight(*w, dtype=np.uint8)
    return g.ConvInteger(x, w, np.uint8(131), np.uint8(7), pads=[1] * 4, **attributes)


@case(
    max=dict(op="MaxPool", pads=[1] * 4, ceil_mode=1),
    average=dict(op="AveragePool", pads=[1, 0, 1, 0]),
    padding_counts=dict(op="AveragePool", pads=[1] * 4, ceil_mode=1, count_include_pad=1),
)
def pool(g, op, **attributes):
    return g.node(op, g.input("x", [2, 4, 8, 6]), kernel_shape=[3, 3], strides=[2, 2], **attributes)


@case(nearest=dict(mode="nearest"), linear=dict(mode="linear"), cubic=dict(mode="cubic"))
def resize(g, mode):
    return g.Resize(g.input("x", [1, 4, 5, 6]), None, [1.0, 1.0, 2.0, 1.5], mode=mode)


@case(
    rows=dict(op="ReduceSum", x=[3, 1000], axes=[1]),
    columns=dict(op="ReduceMean", x=[2, 300, 12], axes=[1]),
    apart=dict(op="ReduceMax", x=[5, 3, 7], axes=[0, 2]),
    nothing=dict(op="ReduceProd", x=[2, 0], axes=[1]),
)
def reduce(g, op, x, axes):
    return g.Neg(g.node(op, g.Abs(g.input("x", x)), axes))


@case(last=dict(op="Softmax", axis=2), inner=dict(op="LogSoftmax", axis=1))
def softmax(g, op, axis):
    return g.node(op, g.input("x", [3, 37, 132]), axis=axis)


@case()
def layer_norm(g):
    x = g.Add(g.input("x", [2, 5, 384]), g.input("y", [5, 384]))
    return g.LayerNormalization(x, g.weight(384), g.weight(384))


@case(
    masked=dict(queries=70, keys=150, size=32, masked=True),
    long=dict(queries=200, keys=200, size=64, is_causal=1),
    causal=dict(queries=9, keys=9, size=16, is_causal=1, sources=1),
    odd=dict(queries=3, keys=5, size=6),
)
def attention(g, queries, keys, size, masked=False, sources=2, **attributes):
    g.opsets[""] = 23
    q = g.input("q", [2, 2, queries, size])
    k, v = (g.input(name, [2, sources, keys, size]) for name in "kv")
    return g.Attention(q, k, v, g.input("mask", [queries, keys]) if masked else None, **attributes)


@case(
    token=dict(tokens=1, local_window_size=70),
    masked=dict(tokens=9, masked=True),
    window=dict(tokens=40, local_window_size=20),
)
def cached_attention(g, tokens, masked=False, **attributes):
    q, k, v = (g.input(name, [1, tokens, size]) for name, size in dict(q=96, k=32, v=32).items())
    past = [g.input(name, [1, 1, 90, 32]) for name in ("keys", "values")]
    total = 90 + tokens
    bias = [None, None, None, g.input("bias", [1, 3, tokens, total])] if masked else []
    operands = [q, k, v, *past, np.int32([total - 1]), np.array(total, np.int32), *bias]
    sizes = {"num_heads": 3, "kv_num_heads": 1, "domain": "com.microsoft"}
    return g.GroupQueryAttention(*operands, outputs=["y", "all_k", "all_v"], **sizes, **attributes)


@case()
def attention_chosen(g):
    q, k, v = (g.input(name, [2, 70, 32]) for name in "qkv")
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), 0.2)
    weights = g.Softmax(g.Where(np.tri(70, k=-1, dtype=bool), scores, -np.inf))
    return g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights), v)


@case()
def encoder_layer(g):
    x = g.input("x", [2, 20, 64])
    q, k, v = (
        g.Transpose(g.Reshape(g.MatMul(x, weight(g, 64, 64)), [2, 20, 2, 32]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    heads = g.MatMul(g.Softmax(g.Mul(g.MatMul(q, k), 0.2)), v)
    joined = g.Reshape(g.Transpose(heads, perm=[0, 2, 1, 3]), [2, 20, 64])
    return g.LayerNormalization(g.Add(g.MatMul(joined, weight(g, 64, 64)), x), g.weight(64))


@case(rows=dict(axis=0), elements=dict(axis=1))
def gather(g, axis):
    indices = g.Mod(g.input("indices", [2, 3], np.int64), 8)
    return g.Gather(g.input("x", [8, 12]), g.Sub(indices, 4), axis=axis)


@case()
def indexed_elements(g):
    indices = g.Sub(g.Mod(g.input("indices", [3, 20, 7], np.int64), 18), 9)
    x = g.input("x", [4, 9, 8])
    picked = g.GatherElements(x, indices, axis=1)
    return g.ScatterElements(x, indices, g.Neg(picked), axis=1, reduction="add")


@case(replace=dict(reduction="none"), add=dict(reduction="add"))
def scatter(g, reduction):
    indices = [[4], [0], [4 if reduction == "add" else 2]]
    return g.ScatterND(g.input("x", [5, 3]), indices, g.input("y", [3, 3]), reduction=reduction)


@case()
def ordering(g):
    x = g.Round(g.input("x", [3, 40]))
    return [
        *g.TopK(x, [5], outputs=2),
        g.ArgMax(x, axis=1, select_last_index=1),
        g.CumSum(x, 1, exclusive=1, reverse=1),
    ]


@case()
def movement(g):
    x = g.input("x", [3, 4, 8])
    backward = g.Slice(x, [-1], [-9], [2], [-1])
    return g.Pad(g.Concat(x, g.Neg(backward), axis=2), [0, 1, 2, 0, 0, 1], 0.5)


@case(
    **{name: dict(dtype=name) for name in ["int8", "uint16", "int32", "uint64", "int64"]},
)
def integers(g, dtype):
    a, b = g.input("a", [24], dtype), g.input("b", [24], dtype)
    odd = g.BitwiseOr(b, np.array(1, dtype))
    return [g.Add(g.Mul(a, b), g.Div(a, odd)), g.Mod(a, odd), g.Less(g.BitwiseNot(a), b)]


@case(half=dict(dtype="float16"), single=dict(dtype="float32"), double=dict(dtype="float64"))
def reals(g, dtype):
    x = g.input("x", [5, 8], dtype)
    large = g.Mul(x, np.array(64, dtype))
    return [g.Add(g.Tanh(large), g.Sigmoid(large)), g.Max(g.Sin(x), g.Exp(x)), g.Cast(large, to=6)]
