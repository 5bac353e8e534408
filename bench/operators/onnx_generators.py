"""ONNX's operators. Those of the domain com.microsoft have the prefix `ms.`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bench.operators.draw import (
    ANY,
    BYTES,
    FLOATS,
    INTEGERS,
    NUMBERS,
    Draw,
    Generators,
    Node,
    Tensor,
    replaced,
)

draws = Generators()
draws.leave_out("Constant SequenceEmpty", "it has no work to time")
draws.leave_out("SwiGLU CausalConvWithState LinearAttention", "ONNX Runtime lacks it")

TYPE_CODES = {"f": 1, "B": 2, "b": 3, "h": 5, "i": 6, "l": 7, "?": 9, "e": 10, "d": 11}
POSITIVE = 0.1, 3
DOMAINS = {"Acosh": (1, 5), "ReduceProd": (0.99, 1.01), "CumProd": (0.99, 1.01)}
DOMAINS |= dict.fromkeys(["Acos", "Asin", "Atanh", "Tan"], (-0.95, 0.95))
DOMAINS |= dict.fromkeys(["Log", "Sqrt", "Reciprocal", "ReduceLogSum"], POSITIVE)
OPSETS = {"Swish": 24, "CumProd": 26, "RandomNormalLike": 21, "RandomUniformLike": 21}


def _data(d: Draw, least: int = 1, most: int = 5) -> Tensor:
    return d.tensor(d.shape(least, most), "", *DOMAINS.get(d.op, (-3, 3)))


def _scaled(d: Draw, x: Any, scale: float = 0.05) -> list[Any]:
    """With a scale and a zero point."""
    return [x, scale, np.array(3, x.data.dtype if x else d.type)][x is None :]


# Element by element.


@draws("Abs Neg Sign Relu Shrink", NUMBERS)
@draws("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh Erf Exp Log Sqrt", FLOATS)
@draws("Ceil Floor Round Reciprocal IsInf IsNaN Celu Elu Selu LeakyRelu ThresholdedRelu", FLOATS)
@draws("HardSigmoid HardSwish Mish Sigmoid Softplus Softsign Swish Dropout", FLOATS)
@draws("ms.Gelu ms.FastGelu ms.QuickGelu RandomNormalLike RandomUniformLike")
@draws("Identity Shape Size", ANY)
@draws("BitwiseNot", INTEGERS)
@draws("Not", "?")
def _unary(d: Draw) -> Node:
    return d.node(_data(d), opset=OPSETS.get(d.op, 23))


@draws("Add Sub Mul Equal Less LessOrEqual Greater GreaterOrEqual Max Min", NUMBERS)
@draws("BitwiseAnd BitwiseOr BitwiseXor", INTEGERS)
@draws("And Or Xor", "?")
def _binary(d: Draw) -> Node:
    x = _data(d)
    return d.node(*[x, d.either(d.tensor(d.broadcast(x.shape)))][:: d.pick(1, 1, -1)])


@draws("Div Mod PRelu", NUMBERS)
def _division(d: Draw) -> Node:
    x = _data(d)
    more = {"fmod": int(d.type in FLOATS or d.chance())} if d.op == "Mod" else {}
    return d.node(x, d.either(d.tensor(d.broadcast(x.shape), "", *POSITIVE)), **more)


@draws("Pow", "fedil")
def _power(d: Draw) -> Node:
    x = d.tensor(d.shape(), "", *POSITIVE)
    exponent = d.either(d.tensor(d.broadcast(x.shape), "", 0, 3 if d.type in FLOATS else 0.4))
    return d.node(x, d.pick(exponent, np.array(d.pick(2, 3, 0.5, 1.5)).astype(d.type)))


@draws("BitShift", "BIL")
def _shift(d: Draw) -> Node:
    x = _data(d)
    by = d.either(d.indices(d.broadcast(x.shape), 8, d.type))
    return d.node(x, by, direction=d.pick("LEFT", "RIGHT"))


@draws("Sum Mean", FLOATS)
def _several(d: Draw) -> Node:
    x = _data(d)
    return d.node(x, *(d.tensor(d.broadcast(x.shape)) for _ in range(d.whole(1, 3))))


@draws("Where", NUMBERS)
def _where(d: Draw) -> Node:
    x = _data(d)
    return d.node(d.tensor(d.broadcast(x.shape), "?"), x, d.either(d.tensor(d.broadcast(x.shape))))


@draws("Cast CastLike", ANY)
def _cast(d: Draw) -> Node:
    x, to = d.tensor(d.shape(), "", 0, 9), d.pick(*ANY.replace(d.type, ""))
    return d.node(x, to=TYPE_CODES[to]) if d.op == "Cast" else d.node(x, np.zeros(1, to))


@draws("ImageScaler")
def _image_scaler(d: Draw) -> Node:
    return d.node(d.tensor(d.picture(2, 3)), scale=0.5, bias=[0.1, 0.2, 0.3], opset=7)


draws("Clip", NUMBERS)(lambda d: d.node(_data(d), np.array(0, d.type), np.array(2, d.type)))
draws("Gelu", FLOATS)(lambda d: d.node(_data(d), approximate=d.pick("none", "tanh")))
draws("ms.BiasGelu")(lambda d: d.node(x := _data(d), d.weights(x.shape[-1])))
draws("BitCast")(lambda d: d.node(_data(d), to=TYPE_CODES["i"], opset=26))
draws("Bernoulli")(lambda d: d.node(d.tensor(d.shape(), "", 0, 1), opset=21))
draws("RandomNormal RandomUniform")(lambda d: d.node(shape=d.shape(), opset=21))
draws("Multinomial")(lambda d: d.node(_data(d, 2, 2), sample_size=d.about(1, 16), opset=21))

# Quantized.


@draws("QuantizeLinear DequantizeLinear ms.QuantizeLinear ms.DequantizeLinear", "bBh")
def _quantize(d: Draw) -> Node:
    x = d.tensor(d.shape(), "f" if d.op == "QuantizeLinear" else "")
    axis = d.axis(x.shape)
    each = [x.shape[axis]] if d.chance() else []
    scale = replace(d.tensor(each, "f", 0.03, 0.1), constant=True)
    return d.node(x, scale, d.weights(*each), axis=axis)


@draws("ms.QLinearAdd ms.QLinearMul", BYTES)
def _quantized_binary(d: Draw) -> Node:
    x = _data(d)
    y = d.either(d.tensor(d.broadcast(x.shape)))
    return d.node(*_scaled(d, x), *_scaled(d, y, 0.03), *_scaled(d, None, 0.07))


@draws("ms.QLinearLeakyRelu ms.QLinearSigmoid", BYTES)
def _quantized_unary(d: Draw) -> Node:
    return d.node(*_scaled(d, _data(d)), *_scaled(d, None, 0.02))


@draws("ms.QLinearSoftmax", BYTES)
def _quantized_softmax(d: Draw) -> Node:
    x, zero = _data(d), np.array(np.iinfo(d.type).min, d.type)
    node = d.node(*_scaled(d, x), 1 / 256, zero, axis=d.pick(-1, d.axis(x.shape)))
    node.attributes["opset"] = 13
    return node


@draws("ms.QLinearWhere", BYTES)
def _quantized_where(d: Draw) -> Node:
    x = _data(d)
    y, condition = d.tensor(d.broadcast(x.shape)), d.tensor(d.broadcast(x.shape), "?")
    return d.node(condition, *_scaled(d, x), *_scaled(d, y, 0.03), *_scaled(d, None))


@draws("ms.QLinearConcat", BYTES)
def _quantized_concat(d: Draw) -> Node:
    joined = _concat(d)
    parts = [each for x in joined.operands for each in _scaled(d, x, d.pick(0.05, 0.03))]
    return d.node(*_scaled(d, None), *parts, **joined.attributes)


draws("DynamicQuantizeLinear")(lambda d: d.node(_data(d), results=3))

# Along axes.


@draws("ReduceMax ReduceMin", ANY)
@draws("ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare", "fedil")
@draws("ReduceProd ReduceLogSum ReduceLogSumExp", FLOATS)
def _reduce(d: Draw) -> Node:
    low, high = DOMAINS.get(d.op, (-1, 2))
    x = d.tensor(d.shape(), "", *((low / 50, high / 50) if d.type == "e" else (low, high)))
    return d.node(x, d.axes(x.shape), keepdims=d.flag())


@draws("ArgMax ArgMin", NUMBERS)
def _arg(d: Draw) -> Node:
    x = _data(d)
    return d.node(x, axis=d.axis(x.shape), keepdims=d.flag(), select_last_index=int(d.chance(0.2)))


@draws("Softmax LogSoftmax Hardmax LpNormalization", FLOATS)
def _softmax(d: Draw) -> Node:
    more = {"p": d.pick(1, 2, 2)} if d.op == "LpNormalization" else {}
    return d.node(x := _data(d), axis=d.axis(x.shape), **more)


@draws("CumSum CumProd", "fedil")
def _prefix(d: Draw) -> Node:
    x, opset = _data(d), OPSETS.get(d.op, 23)
    return d.node(x, d.axis(x.shape), exclusive=d.flag(), reverse=d.flag(), opset=opset)


@draws("TopK", NUMBERS)
def _top(d: Draw) -> Node:
    axis = d.axis((x := _data(d)).shape)
    return d.node(x, [d.about(1, x.shape[axis])], axis=axis, largest=d.flag(), results=2)


@draws("LayerNormalization RMSNormalization SimplifiedLayerNormalization", FLOATS)
def _layer_norm(d: Draw) -> Node:
    axis = d.pick(-1, d.axis((x := _data(d, 2, 4)).shape))
    weights = [d.weights(*x.shape[axis:]) for _ in range(1 + (d.op == "LayerNormalization"))]
    return d.node(x, *weights, axis=axis, epsilon=1e-2)


@draws("ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization", FLOATS)
def _skip_norm(d: Draw) -> Node:
    x = _data(d, 3, 3)
    weights = [d.weights(x.shape[-1]) for _ in range(d.whole(1, 2))]
    return d.node(x, d.tensor(x.shape), *weights, epsilon=1e-2)


@draws("BatchNormalization InstanceNormalization GroupNormalization", FLOATS)
def _channel_norm(d: Draw) -> Node:
    x = d.tensor(d.picture(d.pick(1, 2, 2, 3)))
    count = 4 if d.op == "BatchNormalization" else 2
    weights = [d.tensor([x.shape[1]], "", *POSITIVE).data for _ in range(count)]
    groups = math.gcd(x.shape[1], d.pick(1, 4, 32))
    return d.node(x, *weights, **({"num_groups": groups} if d.op[0] == "G" else {}))


@draws("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", FLOATS)
def _loss(d: Draw) -> Node:
    x = d.tensor(d.shape(2, 4), "", -3, 0)
    labels = d.indices(replaced(x.shape, 1), x.shape[1])
    return d.node(x, labels, reduction=d.pick("none", "mean"))


draws("MeanVarianceNormalization")(lambda d: d.node(d.tensor(d.picture()), axes=[0, 2, 3]))
draws("LRN")(lambda d: d.node(d.tensor(d.picture()), size=d.pick(3, 5), alpha=0.01))

# Movement.


@draws("Concat", ANY)
def _concat(d: Draw) -> Node:
    axis = d.axis(shape := d.shape())
    lengths = d.parts(max(shape[axis], 2))
    return d.node(*(d.tensor(replaced(shape, axis, n)) for n in lengths), axis=axis)


@draws("Split", ANY)
def _split(d: Draw) -> Node:
    axis = d.axis((x := _data(d)).shape)
    return d.node(x, lengths := d.parts(x.shape[axis]), axis=axis, results=len(lengths))


@draws("Slice", ANY)
def _slice(d: Draw) -> Node:
    axes = d.axes((x := _data(d)).shape)
    steps = [d.pick(1, 1, 1, 2, 3, -1) for _ in axes]
    ranges = [(d.whole(0, x.shape[a] // 3), x.shape[a] - d.whole(0, x.shape[a] // 3)) for a in axes]
    ranges = [(-1, -(2**31)) if step < 0 else r for r, step in zip(ranges, steps, strict=True)]
    return d.node(x, *map(list, zip(*ranges, strict=True)), axes, steps)


@draws("Pad", ANY)
def _pad(d: Draw) -> Node:
    axes = d.axes((x := _data(d)).shape)
    pads = [d.whole(0, min(4, x.shape[a] - 1)) for a in axes * 2]
    mode = d.pick("constant", "constant", "reflect", "edge", "wrap")
    return d.node(x, pads, None, axes, mode=mode)


@draws("Tile", ANY)
def _tile(d: Draw) -> Node:
    repeats = [d.pick(1, 1, 2, 3, 8) for _ in range(d.whole(1, 4))]
    shape = d.shape(len(repeats), len(repeats), d.size / math.prod(repeats))
    return d.node(d.tensor(shape), repeats)


@draws("Expand", ANY)
def _expand(d: Draw) -> Node:
    axes = d.axes(shape := d.shape())
    return d.node(d.tensor([1 if a in axes else n for a, n in enumerate(shape)]), shape)


@draws("DepthToSpace SpaceToDepth", "fedbB")
def _depth(d: Draw) -> Node:
    block = d.pick(2, 2, 3, 4)
    d.size //= block**2
    n, c, h, w = d.picture(least=2)
    if d.op == "SpaceToDepth":
        return d.node(d.tensor([n, c, h * block, w * block]), blocksize=block)
    return d.node(d.tensor([n, c * block**2, h, w]), blocksize=block, mode=d.pick("DCR", "CRD"))


@draws("ReverseSequence", ANY)
def _reverse_sequence(d: Draw) -> Node:
    x, time = _data(d, 2, 4), d.flag()
    lengths = d.indices([x.shape[1 - time]], x.shape[time]).data + 1
    return d.node(x, Tensor(lengths), time_axis=time, batch_axis=1 - time)


@draws("Transpose", ANY)
def _transpose(d: Draw) -> Node:
    return d.node(x := _data(d, 2, 6), perm=d.random.permutation(len(x.shape)).tolist())


@draws("CenterCropPad", NUMBERS)
def _crop(d: Draw) -> Node:
    return d.node(x := _data(d, 2, 4), [n + d.whole(-(n // 4), n // 4) for n in x.shape])


@draws("Range", "fdilh")
def _range(d: Draw) -> Node:
    limit = min(d.size, 30000) if d.type == "h" else d.size
    return d.node(*(Tensor(np.array(n, d.type)) for n in (0, limit, 1)))


draws("Reshape", ANY)(lambda d: d.node(x := _data(d), [-1, x.shape[0]]))
draws("Flatten", ANY)(lambda d: d.node(x := _data(d), axis=d.axis(x.shape)))
draws("Squeeze", ANY)(lambda d: d.node(d.tensor([1, *d.shape(1, 4)]), [0]))
draws("Unsqueeze", ANY)(lambda d: d.node(x := _data(d), [d.axis(x.shape)]))
draws("Trilu ms.Trilu", ANY)(lambda d: d.node(_data(d, 2, 4), d.whole(-2, 2), upper=d.flag()))
draws("EyeLike", "fdil")(lambda d: d.node(_data(d, 2, 2), k=d.whole(-2, 2)))
draws("ConstantOfShape")(lambda d: d.node(Tensor(np.array(d.shape()))))

# Indexing.


@draws("Gather", ANY)
def _gather(d: Draw) -> Node:
    axis = d.axis((x := _data(d, 1, 4)).shape)
    count = d.about(1, 2 * x.shape[axis])
    indices = d.indices(d.pick([count], [count], [2, count], []), x.shape[axis], d.pick(*"lli"))
    return d.node(x, d.either(indices), axis=axis)


@draws("GatherElements", ANY)
def _gather_elements(d: Draw) -> Node:
    axis = d.axis((x := _data(d, 1, 4)).shape)
    shape = replaced(x.shape, axis, d.pick(x.shape[axis], d.about(1, x.shape[axis])))
    return d.node(x, d.indices(shape, x.shape[axis], d.pick(*"lli")), axis=axis)


@draws("Scatter ScatterElements", NUMBERS)
def _scatter_elements(d: Draw) -> Node:
    axis = d.axis((x := _data(d, 1, 4)).shape)
    order = np.argsort(d.random.random(x.shape), axis)
    indices = Tensor(order.take(range(d.about(1, x.shape[axis])), axis))
    more = {"opset": 9} if d.op == "Scatter" else {"reduction": d.pick("none", "add", "max")}
    return d.node(x, indices, d.tensor(indices.shape), axis=axis, **more)


@draws("GatherND ScatterND", ANY)
def _by_coordinates(d: Draw) -> Node:
    depth = 1 + d.axis((x := _data(d, 1, 4)).shape)
    places = d.distinct_places(x.shape[:depth], math.prod(x.shape[:depth]) // d.about(1, 16) + 1)
    if d.op == "GatherND":
        return d.node(x, places)
    updates = d.tensor([places.shape[0], *x.shape[depth:]])
    return d.node(x, places, updates, reduction=d.pick("none", "none", "add"))


@draws("TensorScatter", FLOATS)
def _tensor_scatter(d: Draw) -> Node:
    cache = _data(d, 4, 4)
    rows = d.about(1, cache.shape[2])
    starts = d.indices(cache.shape[:1], cache.shape[2] - rows + 1)
    return d.node(cache, d.tensor(replaced(cache.shape, 2, rows)), starts, opset=24)


@draws("OneHot", "fil")
def _one_hot(d: Draw) -> Node:
    axis = d.axis(shape := d.shape(2, 4))
    indices = d.indices(replaced(shape, axis), shape[axis])
    return d.node(indices, shape[axis], np.array([0, 1], d.type), axis=axis)


@draws("Compress", ANY)
def _compress(d: Draw) -> Node:
    axis = d.axis((x := _data(d, 1, 4)).shape)
    return d.node(x, d.tensor([x.shape[axis]], "?"), axis=axis)


@draws("Unique", "lfb")
def _unique(d: Draw) -> Node:
    x = d.indices([d.size // 4], d.about(10, d.size), d.type)
    return d.node(x, sorted=d.flag(), results=d.pick(1, 4))


@draws("NonMaxSuppression")
def _suppression(d: Draw) -> Node:
    count, classes = d.about(100, 10000), d.about(1, 20)
    scores = d.random.permutation(classes * count).reshape(1, classes, -1) / (classes * count)
    boxes = Tensor(d.boxes(count)[None])
    return d.node(boxes, Tensor(scores.astype("f")), [d.about(10, 300)], [0.5], [d.pick(0.1, 0.9)])


@draws("TfIdfVectorizer", "li")
def _grams(d: Draw) -> Node:
    pairs = d.distinct_places([50, 50], 200).data.ravel().tolist()
    pool = {"pool_int64s": [*range(50), *pairs], "ngram_counts": [0, 50]}
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": d.flag()}
    x = d.indices([d.about(1, 64), d.about(100, 2000)], 60, d.type)
    return d.node(x, mode="TF", ngram_indexes=list(range(250)), **pool, **lengths)


@draws("ms.GatherBlockQuantized")
def _gather_blocks(d: Draw) -> Node:
    rows, blocks = d.about(100, 2000), d.about(1, 16)
    codes, scales = d.indices([rows, blocks * 16], 256, "B").data, d.weights(rows, blocks)
    return d.node(codes, d.indices([1, d.about(4, 512)], rows), scales, bits=4, block_size=32)


draws("NonZero", "?filB")(
    lambda d: d.node(Tensor(d.tensor(d.shape(1, 4), "?").data.astype(d.type)))
)

# Products.


def _factors(d: Draw, left: str = "", right: str = "") -> tuple[Tensor, Tensor]:
    rows, depth, columns = d.matrices()
    if d.chance(0.6):
        return d.tensor([rows, depth], left), d.either(d.weights(depth, columns, type=right))
    batch = d.shape(1, 2, d.about(2, max(2, 2e5 // (rows * depth + (rows + depth) * columns))))
    other = d.tensor([*d.broadcast(batch), depth, columns], right)
    return d.tensor([*batch, rows, depth], left), other


@draws("Gemm ms.FusedGemm ms.FusedMatMul ms.TransposeMatMul", FLOATS)
def _gemm(d: Draw) -> Node:
    (rows, depth, columns), left, right = d.matrices(), d.pick(1, 1, -1), d.pick(1, -1)
    operands = [d.tensor([rows, depth][::left]), d.either(d.weights(*[depth, columns][::right]))]
    operands += [d.weights(columns)] * ("Gemm" in d.op)
    more = {"activation": "Relu"} if d.op == "FusedGemm" else {}
    return d.node(*operands, transA=int(left < 0), transB=int(right < 0), **more)


@draws("QLinearMatMul MatMulInteger ms.MatMulIntegerToFloat ms.DynamicQuantizeMatMul", "Bb")
def _byte_product(d: Draw) -> Node:
    dynamic = d.op == "DynamicQuantizeMatMul"
    (x, w), zero = _factors(d, "f" if dynamic else "", "b"), np.array(3, d.type)
    if d.op == "QLinearMatMul":
        return d.node(*_scaled(d, x), w, 0.01, np.int8(0), *_scaled(d, None, 0.2))
    if dynamic:
        return d.node(x, w, 0.01)
    return d.node(x, w, zero) if d.op == "MatMulInteger" else d.node(x, w, 0.05, 0.01, zero)


@draws("ms.QGemm", "Bb")
def _byte_gemm(d: Draw) -> Node:
    rows, depth, columns = d.matrices()
    w = [d.weights(columns, depth, type="b"), 0.01, np.int8(0), d.weights(columns, type="i")]
    return d.node(*_scaled(d, d.tensor([rows, depth])), *w, *_scaled(d, None, 0.2), transB=1)


@draws("ms.MatMulNBits")
def _block_product(d: Draw) -> Node:
    rows, block, bits = d.about(1, 128), d.pick(32, 32, 64, 128), d.pick(4, 4, 8)
    blocks, columns = d.about(1, 1024 // block), d.length(d.about(16, 1024))
    codes = d.indices([columns, blocks, block * bits // 8], 256, "B").data
    x, sizes = d.tensor([rows, blocks * block]), {"K": blocks * block, "N": columns}
    return d.node(x, codes, d.weights(columns * blocks), bits=bits, block_size=block, **sizes)


@draws("Einsum", "fdil")
def _einsum(d: Draw) -> Node:
    equation = d.pick(
        *["bij,bjk->bik", "bhid,bhjd->bhij", "bid,hjd->bhij", "ij,j->i", "bi,bj->bij", "bij->jb"],
        *["bij,bij->bi", "bii->bi", "bi,ijk,bj->bk", "bchw,bkc->bkhw"],
    )
    terms = equation.partition("->")[0].split(",")
    letters = sorted(set("".join(terms)))
    work = d.size * (8 if len(letters) > 3 else 1) if len(terms) > 1 else d.size**0.75
    lengths = dict(zip(letters, d.shape(len(letters), len(letters), work), strict=True))
    return d.node(*(d.tensor([lengths[c] for c in term]) for term in terms), equation=equation)


@draws("Det")
def _determinant(d: Draw) -> Node:
    side = d.about(2, 64)
    noise = d.tensor([d.size // 4 // side**2 + 1, side, side], "", -0.1, 0.1).data
    return d.node(Tensor(noise + np.eye(side, dtype="f")))


draws("MatMul", "fedil")(lambda d: d.node(*_factors(d)))

# Windows.


def _window(d: Draw, rank: int, dilated: bool = True) -> dict[str, Any]:
    """It fits sides of 8."""
    size = d.pick(*{1: (3, 5, 7, 16, 31), 2: (1, 2, 3, 3, 3, 5, 7), 3: (1, 2, 3)}[rank])
    window = {"kernel_shape": [size] * rank, "strides": [min(size, d.pick(1, 1, 2, 3))] * rank}
    window["pads"] = [size // 2 if size > 7 or d.chance(0.7) else 0] * 2 * rank
    return window | ({"dilations": [2] * rank} if dilated and size == 3 and d.chance(0.2) else {})


def _convolution(d: Draw, type: str = "") -> tuple[Tensor, Tensor, dict[str, Any]]:
    d.size //= 4
    rank, kind = d.pick(1, 2, 2, 2, 3), d.pick("dense", "dense", "dense", "depthwise", "grouped")
    group = {"dense": 1, "depthwise": d.channels(), "grouped": d.pick(2, 4, 8)}[kind]
    inner, outer = (1 if kind == "depthwise" else d.channels(128 // group) for _ in range(2))
    d.size //= max(1, outer // inner // 4)
    x, window = d.tensor(d.picture(rank, group * inner)), _window(d, rank)
    shape = [group * inner, outer] if d.op == "ConvTranspose" else [group * outer, inner]
    return x, d.weights(*shape, *window["kernel_shape"], type=type), window | {"group": group}


@draws("Conv ConvTranspose ms.FusedConv", "fffe")
def _conv(d: Draw) -> Node:
    x, w, window = _convolution(d)
    outputs = w.shape[1] * window["group"] if d.op == "ConvTranspose" else w.shape[0]
    more = {"activation": d.pick("Relu", "Tanh", "Sigmoid")} if d.op == "FusedConv" else {}
    return d.node(x, replace(w, constant=d.chance(0.9)), d.weights(outputs), **window, **more)


@draws("ConvInteger QLinearConv", "Bb")
def _byte_conv(d: Draw) -> Node:
    x, w, window = _convolution(d, "b")
    if d.op == "ConvInteger":
        return d.node(x, w, np.array(3, d.type), **window)
    return d.node(*_scaled(d, x), w, 0.01, np.int8(0), *_scaled(d, None, 0.1), **window)


@draws("DeformConv")
def _deformed(d: Draw) -> Node:
    d.size //= 16
    n, c, h, w = (x := d.tensor(d.picture())).shape
    mask = d.pick(None, d.tensor([n, 9, h, w], "", 0, 1))
    weights = d.weights(d.channels(64), c, 3, 3)
    return d.node(x, weights, d.tensor([n, 18, h, w]), None, mask, pads=[1] * 4)


@draws("AveragePool LpPool", "fffe")
@draws("MaxPool", "fedbB")
@draws("ms.QLinearAveragePool", BYTES)
def _pool(d: Draw) -> Node:
    x = d.tensor(d.picture(rank := d.pick(1, 2, 2, 2, 3)))
    window = _window(d, rank, d.op == "MaxPool")
    window |= {"count_include_pad": d.flag()} if "Average" in d.op else {}
    if d.op == "QLinearAveragePool":
        return d.node(*_scaled(d, x), *_scaled(d, None, 0.03), **window)
    return d.node(x, **window, results=1 + (d.op == "MaxPool" and d.chance(0.2)))


@draws("GlobalAveragePool GlobalMaxPool GlobalLpPool", "fffe")
def _global_pool(d: Draw) -> Node:
    x = d.tensor(d.picture(d.pick(1, 2, 2, 3), least=2))
    return d.node(x, opset=21)


@draws("ms.QLinearGlobalAveragePool", BYTES)
def _byte_global_pool(d: Draw) -> Node:
    (n, c, h, w), last = d.picture(), d.flag()
    x = d.tensor([n, h, w, c] if last else [n, c, h, w])
    return d.node(*_scaled(d, x), *_scaled(d, None, 0.03), channels_last=last)


@draws("MaxUnpool")
def _unpool(d: Draw) -> Node:
    d.size //= 4
    n, c, h, w = shape = d.picture()
    corners = np.arange(n * c * h * w * 4).reshape(n, c, 2 * h, 2 * w)[:, :, ::2, ::2]
    places = Tensor(corners + d.indices(shape, 2).data + 2 * w * d.indices(shape, 2).data)
    return d.node(d.tensor(shape), places, kernel_shape=[2, 2], strides=[2, 2])


@draws("Col2Im")
def _columns(d: Draw) -> Node:
    size, stride = d.pick((2, 2), (3, 1), (3, 2), (4, 4), (7, 3), (8, 4))
    d.size //= size**2
    n, c, h, w = d.picture(least=2)
    sides = [(blocks - 1) * stride + size for blocks in (h, w)]
    return d.node(d.tensor([n, c * size**2, h * w]), sides, [size] * 2, strides=[stride] * 2)


@draws("Resize Upsample", "fffeB")
def _resize(d: Draw) -> Node:
    rank, mode = d.pick(1, 2, 2, 2, 3), d.pick("nearest", "linear", "linear", "cubic")
    factor = d.pick(2.0, 2.0, 4.0) if d.op == "Upsample" else d.pick(0.25, 0.5, 1.25, 2.0, 2.0, 4.0)
    d.size //= int(max(factor, 1) ** rank)
    x, scales = d.tensor(d.picture(rank)), [1.0, 1.0, *[factor] * rank]
    if d.op == "Upsample":
        return d.node(x, scales, mode=mode, opset=9)
    corners = mode != "nearest" and d.chance(0.3)
    more = {"coordinate_transformation_mode": "align_corners" if corners else "half_pixel"}
    smooth = int(mode != "nearest" and factor < 1 and not corners and d.chance(0.3))
    return d.node(x, None, scales, mode=mode, antialias=smooth, **more)


@draws("GridSample ms.GridSample", "fffd")
def _grid_sample(d: Draw) -> Node:
    d.size //= 2
    rank, prefix = (d.pick(2, 2, 2, 3), "") if d.name == d.op else (2, "bi")
    x = d.tensor(d.picture(rank))
    grid = d.tensor([x.shape[0], *x.shape[2:], rank], "", -1.1, 1.1)
    mode = d.pick(prefix + "linear", prefix + "linear", "nearest", prefix + "cubic")
    padding = d.pick("zeros", "zeros", "border", "reflection")
    return d.node(x, grid, mode=mode, padding_mode=padding, align_corners=d.flag())


@draws("AffineGrid")
def _affine_grid(d: Draw) -> Node:
    shape = d.picture(rank := d.pick(2, 2, 3), 3)
    return d.node(d.tensor([shape[0], rank, rank + 1]), shape, align_corners=d.flag())


@draws("RoiAlign MaxRoiPool")
def _regions(d: Draw) -> Node:
    x, side = d.tensor(d.picture()), d.pick(2, 7, 7, 14)
    count = min(d.size // (x.shape[1] * side**2) + 1, 300)
    boxes, owners = d.boxes(count, min(x.shape[2:]) - 1), d.indices([count], x.shape[0])
    if d.op == "MaxRoiPool":
        regions = Tensor(np.column_stack([owners.data, boxes]).astype("f"))
        return d.node(x, regions, pooled_shape=[side, side], opset=21)
    more = {"output_height": side, "output_width": side, "sampling_ratio": d.pick(0, 2, 2)}
    return d.node(x, Tensor(boxes), owners, **more, opset=21)


# Signals.


@draws("DFT", "fffd")
def _dft(d: Draw) -> Node:
    length, real = d.pick(2 ** d.whole(4, 14), d.about(16, 16384)), d.chance()
    x = d.tensor([d.size // 8 // length + 1, length, 1 if real else 2])
    return d.node(x, None, 1, **({"onesided": d.flag()} if real else {"inverse": d.flag()}))


@draws("STFT", "fffd")
def _stft(d: Draw) -> Node:
    frame = d.pick(64, 256, 320, 400, 512, 1024)
    x = d.tensor([d.pick(1, 1, 2), d.size // 16 + frame, 1])
    return d.node(x, frame // d.pick(2, 4), d.weights(frame), frame)


@draws("MelWeightMatrix")
def _mel(d: Draw) -> Node:
    bins = Tensor(np.array(d.pick(40, 64, 80, 128)))
    return d.node(bins, d.pick(400, 512, 1024, 2048), 16000, 20.0, 7600.0)


draws("BlackmanWindow HammingWindow HannWindow")(
    lambda d: d.node(Tensor(np.array(d.about(256, 16384))), periodic=d.flag())
)

# Sequences of tokens.


def _heads(d: Draw) -> tuple[int, int, int, int]:
    """Batch, heads, tokens and a head's width."""
    return d.pick(1, 1, 2, 4), d.pick(1, 2, 4, 8, 12), d.about(2, 256), d.pick(16, 32, 64, 80, 128)


@draws("RNN GRU LSTM")
def _recurrent(d: Draw) -> Node:
    gates, ways = {"RNN": 1, "GRU": 3, "LSTM": 4}[d.op], d.pick(1, 1, 2)
    width, cells = d.length(d.about(4, 256)), d.length(d.about(8, 256))
    x = d.tensor([d.about(4, 100), d.about(1, 16), width], "", -1, 1)
    w, r = (d.weights(ways, gates * cells, n).data / 4 for n in (width, cells))
    more = {"linear_before_reset": d.flag()} if d.op == "GRU" else {}
    bias, direction = d.weights(ways, 2 * gates * cells), ["forward", "bidirectional"][ways - 1]
    return d.node(x, w, r, bias, hidden_size=cells, direction=direction, **more)


@draws("Attention", "fffe")
def _attention(d: Draw) -> Node:
    batch, heads, tokens, width = _heads(d)
    queries, shared = d.pick(tokens, tokens, 1), math.gcd(heads, d.pick(2, 24))
    keys, values = (d.tensor([batch, shared, tokens, width], "", -1, 1) for _ in range(2))
    x, mask = d.tensor([batch, heads, queries, width]), d.tensor([queries, tokens])
    return d.node(x, keys, values, d.pick(None, mask), is_causal=d.flag())


@draws("ms.Attention ms.MultiHeadAttention ms.GroupQueryAttention")
def _fused_attention(d: Draw) -> Node:
    batch, heads, tokens, width = _heads(d)
    x, all = d.tensor([batch, tokens, heads * width], "", -1, 1), heads * width
    if d.op == "Attention":
        weights = d.weights(all, 3 * all).data / 4
        return d.node(x, weights, d.weights(3 * all), num_heads=heads, unidirectional=d.flag())
    if d.op == "MultiHeadAttention":
        return d.node(x, d.tensor(x.shape), d.tensor(x.shape), num_heads=heads)
    shared = math.gcd(heads, 2)
    new = [d.tensor([batch, tokens, shared * width]) for _ in range(2)]
    lengths = Tensor(np.full(batch, tokens - 1, "i")), Tensor(np.array(tokens, "i"))
    return d.node(x, *new, None, None, *lengths, num_heads=heads, kv_num_heads=shared, results=3)


@draws("RotaryEmbedding ms.RotaryEmbedding", "fffe")
def _rotary(d: Draw) -> Node:
    batch, _, tokens, width = shape = _heads(d)
    tables, places = [d.weights(512, width // 2) for _ in range(2)], d.indices([batch, tokens], 512)
    operands = [*tables, places] if d.name == d.op else [places, *tables]
    return d.node(d.tensor(shape), *operands, interleaved=d.flag())


@draws("ms.EmbedLayerNormalization")
def _embedding(d: Draw) -> Node:
    shape, width = [d.pick(1, 1, 4), d.about(8, 256)], d.pick(128, 384, 768)
    tables = [d.weights(rows, width) for rows in (1000, 256, 2)]
    words, kinds = d.indices(shape, 1000, "i"), d.indices(shape, 2, "i")
    mask = Tensor(np.ones(shape, "i"))
    return d.node(words, kinds, *tables, d.weights(width), d.weights(width), mask, results=2)


# What holds or gives something other than a tensor is drawn with what makes or reads that.


def _graph(text: str) -> Any:
    from onnx import parser

    return parser.parse_graph(text)


@draws("SplitToSequence SequenceConstruct ConcatFromSequence SequenceAt SequenceLength")
@draws("SequenceErase SequenceInsert SequenceMap")
def _sequence(d: Draw) -> Node:
    parts = [d.tensor(shape) for shape in [d.shape(1, 4, d.size / 4)] * 4]
    axis, items = d.axis(parts[0].shape), Node("SequenceConstruct", *parts)
    if d.op in ("SequenceAt", "SequenceLength"):
        return d.node(items, *[2] * (d.op == "SequenceAt"))
    changed = {
        "SplitToSequence": d.node(parts[0], -(-parts[0].shape[axis] // 4), axis=axis),
        "SequenceErase": d.node(items, 1),
        "SequenceInsert": d.node(items, parts[0], 1),
        "SequenceMap": d.node(items, body=_graph("g (float[] a) => (float[] b) { b = Relu(a) }")),
    }
    return Node("ConcatFromSequence", changed.get(d.op, items), axis=axis, new_axis=d.flag())


@draws("Optional OptionalGetElement OptionalHasElement")
def _optional(d: Draw) -> Node:
    return Node("OptionalGetElement" if d.op == "Optional" else d.op, Node("Optional", _data(d)))


@draws("If")
def _branch(d: Draw) -> Node:
    yes, no = (_graph(f"g () => (b) {{ b = {op}(x0) }}") for op in ("Relu", "Neg"))
    return Node("Add", _data(d), d.node(d.tensor([], "?"), then_branch=yes, else_branch=no))


@draws("Loop Scan")
def _loop(d: Draw) -> Node:
    state = d.tensor(d.shape(1, 3, d.size / (turns := d.about(2, 200))))
    if d.op == "Loop":
        body = _graph("g (int64 i, bool c, a) => (bool e, b) { e = Identity(c) b = Tanh(a) }")
        return d.node(Tensor(np.array(turns)), True, state, body=body)
    body = _graph("g (a, x) => (b, y) { b = Add(a, x) y = Relu(b) }")
    return d.node(state, d.tensor([turns, *state.shape]), body=body, num_scan_inputs=1, results=2)
