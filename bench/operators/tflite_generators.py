"""TFLite's operators. Their int8, uint8 and int16 tensors are quantized."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bench.operators import onnx_generators
from bench.operators.draw import BYTES, Draw, Generators, Node, Tensor, replaced

draws = Generators()
draws.leave_out("GRU INSTANCE_NORM RMS_NORM ROPE", "it is circle's, and LiteRT lacks it")
draws.leave_out(
    "BatchMatMulV2 Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D",
    "LiteRT has no kernel of its own for it",
)
draws.leave_out(
    "IF WHILE CALL_ONCE STABLEHLO_CASE STABLEHLO_COMPOSITE STABLEHLO_WHILE STABLEHLO_SCATTER",
    "its work is a subgraph's; the suite `changing` times a loop",
)
draws.leave_out("VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE", "it only names, reads or keeps state")
draws.leave_out(
    "HASHTABLE HASHTABLE_IMPORT HASHTABLE_FIND HASHTABLE_SIZE",
    "it needs the others, in two subgraphs",
)
draws.leave_out("DENSIFY", "it unpacks a constant, once")

QUANTIZED, NUMBERS, ANY = "fbbBh", "fbBhil", "febBhil?"
POSITIVE = 0.4, 3
DOMAINS = dict.fromkeys(["LOG", "SQRT", "RSQRT"], POSITIVE) | {"REDUCE_PROD": (0.99, 1.01)}
# The scale that a quantized result must have, and its zero point as int8.
RANGES = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "LOG_SOFTMAX": (1 / 16, 127)}
RANGES |= {"TANH": (1 / 128, 0), "L2_NORMALIZATION": (1 / 128, 0)}
ATTRIBUTES = {"LEAKY_RELU": {"alpha": 0.2}, "SOFTMAX": {"beta": 1.0}}
SAME, VALID = 0, 1
NONE, RELU, RELU6, TANH = 0, 1, 3, 4


def _data(d: Draw, least: int = 1, most: int = 5) -> Tensor:
    return d.tensor(d.shape(least, most), "", *DOMAINS.get(d.op, (-3, 3)))


def _result(d: Draw, scale: float = 0.07) -> list[Tensor]:
    """With a scale of its own, if it is quantized."""
    result, (scale, zero) = Tensor(np.zeros((), d.type)), RANGES.get(d.op, (scale, -5))
    if d.type == "h":
        return [replace(result, scale=2**-15 if d.op in RANGES else scale)]
    offset = 128 * (d.type == "B")
    return [replace(result, scale=scale, zero=zero + offset) if d.type in BYTES else result]


def _as_onnx(d: Draw, op: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    node = onnx_generators.draws.rows[op][1](d)
    return node.operands, node.attributes


def _picture(d: Draw, rank: int = 2, channels: int = 0, least: int = 8) -> list[int]:
    batch, channels, *sides = d.picture(rank, channels, least)
    return [batch, *sides, channels]


# Element by element.


@draws("ABS EXP LOG SQRT RSQRT ELU HARD_SWISH LOGISTIC TANH L2_NORMALIZATION", QUANTIZED)
@draws("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 LEAKY_RELU SOFTMAX LOG_SOFTMAX", QUANTIZED)
@draws("CEIL FLOOR ROUND COS SIN SQUARE")
@draws("NEG SIGN ZEROS_LIKE", "fil")
@draws("LOGICAL_NOT", "?")
def _unary(d: Draw) -> Node:
    x, more = _data(d), ATTRIBUTES.get(d.op, {})
    if d.type == "h":  # LiteRT's tables span all of int16, so the data must too.
        return d.node(Tensor(x.data * 1000, scale=1e-4), results=_result(d, 1e-3), **more)
    return d.node(x, results=_result(d), **more)


@draws("ADD SUB MUL SQUARED_DIFFERENCE", NUMBERS)
def _arithmetic(d: Draw) -> Node:
    more = {} if d.op == "SQUARED_DIFFERENCE" else {"fusedActivationFunction": d.pick(NONE, RELU)}
    return d.node(*_as_onnx(d, "Add")[0], results=_result(d), **more)


@draws("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", NUMBERS)
@draws("LOGICAL_AND LOGICAL_OR", "?")
def _comparison(d: Draw) -> Node:
    return d.node(*_as_onnx(d, "Add")[0], results=["?"])


@draws("ADD_N STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM", "fi")
@draws("STABLEHLO_AND", "i")
@draws("ATAN2", "fd")
def _same_shapes(d: Draw) -> Node:
    shape = d.shape()
    return d.node(*(d.tensor(shape) for _ in range(d.whole(2, 4) if d.op == "ADD_N" else 2)))


@draws("RIGHT_SHIFT STABLEHLO_SHIFT_LEFT", "i")
def _shift(d: Draw) -> Node:
    x = _data(d, 1, 4)
    return d.node(x, d.indices(d.broadcast(x.shape) if d.op[0] == "R" else x.shape, 8, "i"))


@draws("SELECT SELECT_V2", NUMBERS)
def _select(d: Draw) -> Node:
    condition, x, y = _as_onnx(d, "Where")[0]
    if d.op == "SELECT":
        condition, y = d.tensor(d.pick(x.shape, x.shape[:1]), "?"), d.tensor(x.shape)
    return d.node(condition, x, y, results=[x])


@draws("CAST", "fedilbBh?")
def _cast(d: Draw) -> Node:
    to = Tensor(np.zeros((), d.pick(*"fedilbBh?".replace(d.type, ""))), scale=0)
    return d.node(replace(d.tensor(d.shape(), "", 0, 9), scale=0), results=[to])


@draws("QUANTIZE", "bBh")
def _quantize(d: Draw) -> Node:
    return d.node(d.tensor(d.shape(), d.pick(*"ffbB")), results=_result(d))


@draws("BUCKETIZE", "fdil")
def _buckets(d: Draw) -> Node:
    return d.node(_data(d), boundaries=np.linspace(-3, 3, d.about(2, 100)).tolist(), results=["i"])


draws("MAXIMUM MINIMUM", NUMBERS)(lambda d: d.node(*_as_onnx(d, "Add")[0]))
draws("BITWISE_XOR", "iI")(lambda d: d.node(*_as_onnx(d, "Add")[0]))
draws("DIV FLOOR_DIV FLOOR_MOD", "fi")(lambda d: d.node(*_as_onnx(d, "Div")[0]))
draws("POW", "fi")(lambda d: d.node(*_as_onnx(d, "Pow")[0]))
draws("PRELU", "fbB")(lambda d: d.node(x := _data(d, 2, 4), d.weights(x.shape[-1])))
draws("GELU", QUANTIZED)(lambda d: d.node(_data(d), approximate=d.chance(), results=_result(d)))
draws("DEQUANTIZE", "bBhe")(lambda d: d.node(_data(d), results=["f"]))
draws("FAKE_QUANT")(lambda d: d.node(_data(d), min=-2.0, max=2.0, numBits=8))
draws("BITCAST")(lambda d: d.node(_data(d), results=["i"]))
draws("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL")(lambda d: d.node(d.shape(), results=["f"]))
draws("MULTINOMIAL")(lambda d: d.node(_data(d, 2, 2), d.about(1, 16), results=["l"]))

# Along axes.


@draws("SUM MEAN REDUCE_MAX REDUCE_MIN", NUMBERS)
@draws("REDUCE_PROD")
@draws("REDUCE_ANY REDUCE_ALL", "?")
def _reduce(d: Draw) -> Node:
    x = d.tensor(d.shape(), "", *DOMAINS.get(d.op, (-1, 2)))
    results = _result(d, 1 if d.op == "SUM" else 0.03) if d.op in ("SUM", "MEAN") else 1
    return d.node(x, d.axes(x.shape), keepDims=d.chance(), results=results)


@draws("ARG_MAX ARG_MIN", "fbBi")
def _arg(d: Draw) -> Node:
    type, code = d.pick(("i", 2), ("l", 4))
    return d.node(x := _data(d), [d.axis(x.shape)], outputType=code, results=[type])


@draws("CUMSUM", "fil")
def _prefix(d: Draw) -> Node:
    return d.node(x := _data(d), d.axis(x.shape), exclusive=d.chance(), reverse=d.chance())


@draws("LOCAL_RESPONSE_NORMALIZATION")
def _response(d: Draw) -> Node:
    return d.node(d.tensor(_picture(d)), radius=d.pick(1, 2, 5), bias=1.0, alpha=0.01, beta=0.75)


draws("TOPK_V2", NUMBERS)(
    lambda d: d.node(x := _data(d, 1, 3), d.about(1, x.shape[-1]), results=[x, "i"])
)

# Movement.


@draws("CONCATENATION", ANY)
def _concat(d: Draw) -> Node:
    parts, attributes = _as_onnx(d, "Concat")
    return d.node(*parts, **attributes)


@draws("PACK UNPACK SPLIT", ANY)
def _equal_parts(d: Draw) -> Node:
    axis = d.axis(shape := d.shape(1, 4, d.size / (count := d.whole(2, 4))))
    if d.op == "PACK":
        parts = [d.tensor(shape) for _ in range(count)]
        return d.node(*parts, valuesCount=count, axis=d.whole(0, len(shape)))
    if d.op == "UNPACK":
        shape.insert(axis := d.whole(0, len(shape)), count)
        return d.node(d.tensor(shape), num=count, axis=axis, results=count)
    x = d.tensor(replaced(shape, axis, count * shape[axis]))
    return d.node(axis, x, numSplits=count, results=[x] * count)


@draws("SPLIT_V", ANY)
def _split(d: Draw) -> Node:
    (x, lengths), attributes = _as_onnx(d, "Split")
    return d.node(x, lengths, attributes["axis"], numSplits=len(lengths), results=len(lengths))


@draws("SLICE STRIDED_SLICE DYNAMIC_UPDATE_SLICE", ANY)
def _slice(d: Draw) -> Node:
    shape = np.array((x := _data(d)).shape)
    starts, left = ([d.whole(0, n // 3) * d.flag() for n in shape] for _ in range(2))
    lengths = (shape - starts - left).tolist()
    if d.op == "SLICE":
        return d.node(x, starts, lengths)
    if d.op == "DYNAMIC_UPDATE_SLICE":
        return d.node(x, d.tensor(lengths), Tensor(np.array(starts, "i")))
    return d.node(x, starts, (shape - left).tolist(), [d.pick(1, 1, 1, 2, 3) for _ in shape])


@draws("PAD PADV2 MIRROR_PAD STABLEHLO_PAD", NUMBERS)
def _pad(d: Draw) -> Node:
    axes = d.axes((x := _data(d, 1, 4)).shape)
    pads = [[d.whole(0, min(4, n - 1)) * (a in axes) for _ in "ab"] for a, n in enumerate(x.shape)]
    if d.op == "STABLEHLO_PAD":
        low, high = map(list, zip(*pads, strict=True))
        gaps = [int(a == axes[0] and d.chance()) for a in range(len(pads))]
        return d.node(
            x, d.weights(), edgePaddingLow=low, edgePaddingHigh=high, interiorPadding=gaps
        )
    more = {"mode": d.flag()} if d.op == "MIRROR_PAD" else {}
    return d.node(x, pads, *[d.weights()] * (d.op == "PADV2"), **more)


@draws("DILATE", "fi")
def _dilate(d: Draw) -> Node:
    d.size //= 4
    axes = d.axes((x := _data(d, 1, 4)).shape)[:2]
    return d.node(x, [1 + (a in axes) for a in range(len(x.shape))], d.weights())


@draws("DEPTH_TO_SPACE SPACE_TO_DEPTH SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", NUMBERS)
def _blocks(d: Draw) -> Node:
    block = d.pick(2, 2, 3, 4)
    d.size //= block**2
    n, h, w, c = _picture(d, least=2)
    shapes = {"D": [n, h, w, c * block**2], "S": [n, h * block, w * block, c]}
    x = d.tensor(shapes.get(d.op[0], [n * block**2, h, w, c]))
    if "DEPTH" in d.op:
        return d.node(x, blockSize=block)
    return d.node(x, [block] * 2, [[1, block - 1] if d.chance() else [0, 0]] * 2)


@draws("REVERSE_SEQUENCE", "fBil")
def _reverse_sequence(d: Draw) -> Node:
    operands, axes = _as_onnx(d, "ReverseSequence")
    return d.node(*operands, seqDim=axes["time_axis"], batchDim=axes["batch_axis"])


@draws("MATRIX_DIAG MATRIX_SET_DIAG", "fil")
def _diagonal(d: Draw) -> Node:
    side = d.about(2, 256)
    x = d.tensor([d.size // side**2 + 1, side])
    return d.node(x) if d.op == "MATRIX_DIAG" else d.node(d.tensor([*x.shape, side]), x)


draws("TRANSPOSE", ANY)(
    lambda d: d.node(x := _data(d, 2), d.random.permutation(x.data.ndim).tolist())
)
draws("REVERSE_V2", ANY)(lambda d: d.node(x := _data(d), [d.axis(x.shape)]))
draws("TILE", ANY)(lambda d: d.node(*_as_onnx(d, "Tile")[0]))
draws("BROADCAST_TO", ANY)(lambda d: d.node(*_as_onnx(d, "Expand")[0]))
draws("RESHAPE", ANY)(lambda d: d.node(*_as_onnx(d, "Reshape")[0]))
draws("SQUEEZE", ANY)(lambda d: d.node(d.tensor([1, *d.shape(1, 4)]), squeezeDims=[0]))
draws("EXPAND_DIMS", ANY)(lambda d: d.node(x := _data(d), d.axis(x.shape)))
draws("RANGE", "fi")(lambda d: d.node(*_as_onnx(d, "Range")[0]))
draws("FILL", "fil?")(lambda d: d.node(d.shape(), x := d.tensor([]), results=[x]))
draws("SHAPE")(lambda d: d.node(_data(d), outType=2, results=["i"]))
draws("RANK")(lambda d: d.node(_data(d), results=["i"]))
draws("BROADCAST_ARGS")(lambda d: d.node(Tensor(np.array(d.shape(), "i")), [1]))

# Indexing.


@draws("GATHER", ANY)
def _gather(d: Draw) -> Node:
    operands, attributes = _as_onnx(d, "Gather")
    return d.node(*operands, **attributes)


@draws("GATHER_ND SCATTER_ND SPARSE_TO_DENSE", "fil")
def _by_coordinates(d: Draw) -> Node:
    x = _data(d, 1, 4)
    outer = x.shape if d.op == "SPARSE_TO_DENSE" else x.shape[: 1 + d.axis(x.shape)]
    places = d.distinct_places(outer, math.prod(outer) // d.about(1, 16) + 1, "i")
    updates = d.tensor([places.shape[0], *x.shape[len(outer) :]])
    if d.op == "SPARSE_TO_DENSE":
        return d.node(places, list(x.shape), updates, d.weights(), results=[x])
    if d.op == "SCATTER_ND":
        return d.node(places, updates, list(x.shape), results=[x])
    return d.node(x, places)


@draws("EMBEDDING_LOOKUP HASHTABLE_LOOKUP STABLEHLO_GATHER")
def _rows(d: Draw) -> Node:
    rows, width = d.about(100, 4000), d.length(d.about(4, 512))
    wanted = d.indices([d.size // width + 1], rows, "i")
    if d.op == "EMBEDDING_LOOKUP":
        table = d.pick(d.weights(rows, width), _filters(d, "b", rows, width))
        return d.node(wanted, table, results=["f"])
    if d.op == "HASHTABLE_LOOKUP":
        keys, hits = np.arange(rows, dtype="i") * 2, Tensor(np.zeros((), "B"), scale=0)
        return d.node(wanted, keys, d.weights(rows, width), results=["f", hits])
    axes = {"offsetDims": [1], "collapsedSliceDims": [0], "startIndexMap": [0], "indexVectorDim": 1}
    x, result = d.tensor([rows, width]), d.tensor([*wanted.shape, width])
    return d.node(x, Tensor(wanted.data[:, None]), sliceSizes=[1, width], **axes, results=[result])


@draws("SEGMENT_SUM UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN", "fi")
@draws("UNSORTED_SEGMENT_PROD")
def _segments(d: Draw) -> Node:
    x = d.tensor(d.shape(1, 3), "", *((0.999, 1.001) if "PROD" in d.op else (-3, 3)))
    count = d.about(1, x.shape[0])
    owners = np.arange(x.shape[0], dtype="i") * np.int64(count) // x.shape[0]
    if d.op == "SEGMENT_SUM":
        return d.node(x, Tensor(owners.astype("i")))
    return d.node(x, Tensor(d.random.permutation(owners).astype("i")), count)


@draws("ONE_HOT", "fil")
def _one_hot(d: Draw) -> Node:
    (indices, depth, values), attributes = _as_onnx(d, "OneHot")
    return d.node(indices, depth, values[1], values[0], **attributes, results=[d.type])


@draws("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def _suppression(d: Draw) -> Node:
    count = d.about(100, 10000)
    scores = Tensor((d.random.permutation(count) / count).astype("f"))
    operands = Tensor(d.boxes(count)), scores, d.about(10, 300), 0.5, d.pick(0.1, 0.9)
    if d.op.endswith("4"):
        return d.node(*operands, results=["i", "i"])
    return d.node(*operands, d.pick(0.0, 0.5), results=["i", "f", "i"])


@draws("TFLite_Detection_PostProcess")
def _detections(d: Draw) -> Node:
    from flatbuffers import flexbuffers

    count, classes = d.about(500, 10000), d.about(1, 90)
    settings: dict[str, Any] = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    settings |= {"nms_score_threshold": d.pick(0.3, 0.9), "nms_iou_threshold": 0.5}
    settings |= {"num_classes": classes, "max_detections": d.pick(10, 25, 100)}
    settings |= {"max_classes_per_detection": 1, "use_regular_nms": d.chance(0.3)}
    scores = d.random.permutation(count * classes).reshape(1, count, classes) / (count * classes)
    anchors = d.tensor([count, 4], "", 0.05, 0.9).data
    operands = d.tensor([1, count, 4]), Tensor((scores**16).astype("f")), anchors
    return d.node(*operands, custom=flexbuffers.Dumps(settings), results=["f"] * 4)


draws("WHERE", "?")(lambda d: d.node(_data(d, 1, 4), results=["l"]))
draws("UNIQUE", "ifl")(lambda d: d.node(*_as_onnx(d, "Unique")[0], results=[d.type, "i"]))

# Products and windows.


def _filters(d: Draw, type: str, *shape: int, axis: int | None = None) -> Tensor:
    """int8 ones have a scale for each index of `axis`, if that is given."""
    filters = d.weights(*shape, type="b" if type == "h" else type)
    if type in "bh":
        scale = 0.004 if axis is None else np.linspace(0.002, 0.005, shape[axis])
        return replace(filters, scale=scale, axis=axis or 0)
    return replace(filters, scale=0.004, zero=15) if type == "B" else filters


def _bias(d: Draw, filters: Tensor, count: int) -> Tensor:
    if d.type == "f":
        return d.weights(count)
    return replace(d.weights(count, type="l" if d.type == "h" else "i"), scale=0.05 * filters.scale)


def _strides(stride: int, sides: str = "HW") -> dict[str, int]:
    return {f"stride{side}": stride for side in sides}


@draws("FULLY_CONNECTED", QUANTIZED)
def _dense(d: Draw) -> Node:
    rows, depth, columns = d.matrices()
    w = _filters(d, d.type, columns, depth)
    return d.node(d.tensor([rows, depth]), w, _bias(d, w, columns), results=_result(d))


@draws("BATCH_MATMUL", "fb")
def _product(d: Draw) -> Node:
    (x, w), turned = _as_onnx(d, "MatMul")[0], d.chance()
    w = replace(w, data=w.data.swapaxes(-1, -2).copy() if turned else w.data)
    w = replace(w, scale=0.004) if d.type == "b" else w
    return d.node(x, w, adjY=turned, results=_result(d))


@draws("CONV_2D DEPTHWISE_CONV_2D", QUANTIZED)
def _conv(d: Draw) -> Node:
    d.size //= 4
    size, inner, outer = d.pick(1, 3, 3, 3, 5, 7), d.channels(128), d.channels(128)
    options = _strides(d.pick(1, 1, 2)) | {"padding": d.pick(SAME, SAME, VALID)}
    if size == 3 and d.chance(0.2):
        options |= {"dilationHFactor": 2, "dilationWFactor": 2}
    if d.op == "CONV_2D":
        d.size //= max(1, outer // inner // 4)
        w = _filters(d, d.type, outer, size, size, inner, axis=0)
    else:
        options["depthMultiplier"] = d.pick(1, 1, 1, 2)
        outer = inner * options["depthMultiplier"]
        w = _filters(d, d.type, 1, size, size, outer, axis=3)
    x, activation = d.tensor(_picture(d, 2, inner)), d.pick(NONE, RELU, RELU6)
    operands = x, w, _bias(d, w, outer)
    return d.node(*operands, **options, fusedActivationFunction=activation, results=_result(d))


@draws("TRANSPOSE_CONV", "fbB")
@draws("CONV_3D CONV_3D_TRANSPOSE")
def _other_conv(d: Draw) -> Node:
    (size, stride), inner = d.pick((2, 2), (3, 1), (3, 2), (4, 2)), d.channels(64)
    outer, sides = d.channels(64), "HW" if d.op == "TRANSPOSE_CONV" else "DHW"
    d.size //= 8 * max(1, outer // inner)
    x, strides = d.tensor(_picture(d, len(sides), inner, 4)), _strides(stride, sides)
    if d.op == "CONV_3D":
        return d.node(x, d.weights(*[size] * 3, inner, outer), d.weights(outer), **strides)
    shape = [x.shape[0], *(stride * n for n in x.shape[1:-1]), outer]
    if d.op == "CONV_3D_TRANSPOSE":
        return d.node(shape, d.weights(*[size] * 3, outer, inner), x, **strides, results=[x])
    w = _filters(d, d.type, outer, size, size, inner, axis=0)
    return d.node(shape, w, x, **strides, results=_result(d))


@draws("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", QUANTIZED)
def _pool(d: Draw) -> Node:
    size = d.pick(2, 2, 3, 3, 5, 7)
    window = {"filterHeight": size, "filterWidth": size, "padding": d.pick(SAME, VALID)}
    return d.node(d.tensor(_picture(d)), **window, **_strides(d.pick(1, 2, size)))


@draws("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "fbB")
def _resize(d: Draw) -> Node:
    factor = d.pick(0.5, 0.7, 1.3, 2, 2, 4)
    d.size //= int(max(factor, 1) ** 2)
    x, more = d.tensor(_picture(d)), d.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    return d.node(x, [int(n * factor) for n in x.shape[1:3]], **more)


@draws("RFFT2D REAL IMAG COMPLEX_ABS")
def _fourier(d: Draw) -> Node:
    """A complex tensor is neither taken nor given, so each is drawn with another."""
    sides = [d.pick(1, 1, 16, 64), 2 ** d.whole(4, 10)]
    x = d.tensor([d.size // 4 // math.prod(sides) + 1, *sides])
    op = "COMPLEX_ABS" if d.op == "RFFT2D" else d.op
    return Node(op, Node("RFFT2D", x, sides, results=["F"]), results=["f"])


# Recurrent layers.


@draws("RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN SVDF")
@draws("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM")
def _recurrent(d: Draw) -> Node:
    batch, width, cells = d.about(1, 16), d.length(d.about(4, 256)), d.length(d.about(8, 256))
    x = d.tensor([batch, *[d.about(4, 100)] * ("SEQUENCE" in d.op), width], "", -1, 1)
    ways = 2 if d.op.startswith("BI") else 1

    def weights(count: int, *shape: int) -> list[Any]:
        return [d.weights(*shape).data / 4 for _ in range(count)]

    def state(count: int, length: int = cells) -> list[Any]:
        return [Tensor(np.zeros([batch, length], "f"), variable=True)] * count

    if d.op == "SVDF":
        memory = d.about(4, 32)
        operands = [*weights(1, cells, width), *weights(1, cells, memory), *weights(1, cells)]
        return d.node(x, *operands, *state(1, cells * memory), rank=1)
    gates = 4 if "LSTM" in d.op else 1
    layer = weights(gates, cells, width) + weights(gates, cells, cells)
    if gates == 1:
        operands = (layer + weights(1, cells) + state(1)) * ways + [None] * 3 * (ways - 1)
    else:
        layer += [None] * 3 + weights(4, cells) + [None] * 2
        operands = layer * ways + state(2 * ways) + [None] * 9 * (ways - 1)
    more = {"timeMajor": False} if "SEQUENCE" in d.op else {}
    return d.node(x, *operands, fusedActivationFunction=TANH, **more, results=ways)
