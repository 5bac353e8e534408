"""One-node models: at least one for each operator that LiteRT can run alone."""

import os
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import count, product

import numpy as np
from flatbuffers import flexbuffers

from support.tflite_builder import T, constant, given, node, variable

SAME, VALID = 0, 1
RELU, RELU6, TANH = 1, 3, 4
CASES = []
_seeds = defaultdict(count)


def next_seed():
    """Each test counts from 0, so that its weights do not depend on which tests ran before."""
    return next(_seeds[os.environ.get("PYTEST_CURRENT_TEST")])


@dataclass
class Case:
    node: tuple
    kernels: str
    steps: int


def case(op, *operands, kernels="reference", steps=0, **more):
    CASES.append(Case(node(op, *operands, **more), kernels, steps))


def rounded(op, *operands, **more):
    """LiteRT's integer kernels round twice, so they may be one step away."""
    case(op, *operands, steps=1, **more)


def f(*shape):
    return T(shape)


def positive(*shape):
    return T(shape, draw=lambda x: np.abs(x) + 0.25)


def i(*shape, low=-9, high=10, dtype=np.int32):
    return T(shape, dtype, draw=lambda x: x % (high - low) + low)


def b(*shape):
    return T(shape, bool)


def q(*shape, scale=0.05, zero=3, dtype=np.int8):
    offset = {np.int8: zero, np.uint8: zero + 128, np.int16: 0}[dtype]
    return T(shape, dtype, scale / (256 if dtype is np.int16 else 1), offset)


def w(*shape):
    return T(shape, draw=lambda x: x / 2).constant(next_seed())


def qw(*shape, axis=None, dtype=np.int8):
    if dtype is np.uint8:
        return T(shape, dtype, 0.004, 120).constant(next_seed())
    scale = 0.004 if axis is None else np.linspace(0.002, 0.005, shape[axis])
    weights = T(shape, dtype, scale, axis=axis or 0, draw=lambda x: np.maximum(x, -127))
    return weights.constant(next_seed())


def bias(size, x, weights):
    dtype = np.int64 if x.dtype is np.int16 else np.int32
    tensor = replace(i(size, low=-3000, high=3000, dtype=dtype), scale=x.scale * weights.scale)
    return tensor.constant(next_seed())


def typed(dtype):
    return T((), dtype)


def strides(height=1, width=1):
    return {"strideH": height, "strideW": width}


def element_wise():
    for op in ("ABS", "CEIL", "COS", "EXP", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE"):
        case(op, T((3, 37), draw=lambda x: np.round(x * 8) / 4))
    for op in ["LOGISTIC", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "TANH", "ZEROS_LIKE"]:
        case(op, T((3, 37), draw=lambda x: x * 4))
    for op in ("ELU", "GELU", "HARD_SWISH"):
        case(op, T((3, 37), draw=lambda x: x * 3))
    for op in ["LOG", "RSQRT", "SQRT"]:
        case(op, positive(3, 7))
    case("GELU", f(40), approximate=True)
    case("LEAKY_RELU", f(40), alpha=1.5)
    case("PRELU", f(1, 4, 5, 6), w(1, 1, 6))
    for op in ["ADD", "SUB", "MUL", "DIV"]:
        case(op, f(2, 1, 5), f(3, 1), fusedActivationFunction=RELU6)
        case(op, i(2, 9), i(9, low=1))
    for op in ["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD"]:
        case(op, f(2, 1, 5), f(3, 1))
        case(op, i(9, 4), [-3, 2, 5, -1])
    case("ATAN2", f(3, 5), f(3, 5))
    case("POW", positive(3, 5), f(5))
    case("POW", i(9), i(9, low=0, high=4))
    case("ADD_N", f(2, 5), f(2, 5), f(2, 5))
    for op in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]:
        case(op, i(9, 8, low=0, high=3), i(8, low=0, high=3), out=b())
    case("LESS", q(50), q(50, scale=0.08, zero=-9), out=b())
    case("LOGICAL_AND", b(4, 5), b(5))
    case("LOGICAL_OR", b(4, 5), b(5))
    case("LOGICAL_NOT", b(9))
    for op in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM", "AND", "SHIFT_LEFT"):
        case(f"STABLEHLO_{op}", i(2, 9), i(2, 9, low=0), kernels="optimized")
    case("BITWISE_XOR", T((9,), np.int32), T((9,), np.int32))
    case("RIGHT_SHIFT", T((40,), np.int32), i(40, low=-2, high=36))
    case("SELECT", b(4), f(4, 4), f(4, 4), out=f())
    case("SELECT_V2", b(4), f(3, 4), f(), out=f())
    case("BUCKETIZE", i(30), boundaries=[-4.0, 0.0, 2.5], out=i())
    case("BUCKETIZE", f(9, 40), boundaries=np.linspace(-2, 2, 37).tolist(), out=i())
    case("FAKE_QUANT", f(50), min=-1.1, max=2.0, numBits=6)
    for x, dtype in [(f(20), np.int32), (i(20), np.float32), (f(9), bool), (b(9), np.int64)]:
        case("CAST", x, out=typed(dtype))
    case("BITCAST", f(3, 2), out=typed(np.int32))
    case("BITCAST", T((3,), np.uint32), out=typed(np.int8))
    case("BITCAST", T((3, 2), np.int16), out=typed(np.uint32))


def quantized_element_wise():
    for dtype in (np.int8, np.uint8, np.int16):
        x, y = q(5, 41, dtype=dtype), q(41, scale=0.03, zero=-7, dtype=dtype)
        for op, scale in [("ADD", 0.07), ("SUB", 0.07), ("MUL", 0.15)]:
            rounded(op, x, y, out=q(scale=scale, dtype=dtype), fusedActivationFunction=RELU)
        rounded("QUANTIZE", f(99), out=q(scale=0.02, dtype=dtype))
        rounded("QUANTIZE", x, out=q(scale=0.06, zero=-4))
        case("DEQUANTIZE", x, out=f())
        case("MAXIMUM", x, replace(x))
        rounded("RELU", x, out=q(scale=0.03, zero=-100, dtype=dtype))
        rounded("LEAKY_RELU", x, alpha=0.25)
    rounded("LOGISTIC", q(300), out=q(scale=1 / 256, zero=-128))
    rounded("TANH", q(300), out=q(scale=1 / 128, zero=0))
    rounded("HARD_SWISH", q(300), out=q(scale=0.03, zero=-100))
    rounded("GELU", q(300), out=q(scale=0.03, zero=-100))
    rounded("PRELU", q(1, 4, 5, 6), qw(1, 1, 6))
    rounded("SQUARED_DIFFERENCE", q(40), q(40, zero=9), out=q(scale=0.6, zero=-128))
    case("DEQUANTIZE", T((9,), np.float16), out=f())
    case("DEQUANTIZE", T((2, 3, 4), np.int8, [0.1, 0.2, 0.3], [1, 2, 3], axis=1), out=f())


def reductions():
    for op in ["SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"]:
        case(op, f(2, 3, 4, 5), [1, -2, 1], keepDims=True)
        case(op, i(3, 4), 0)
    case("REDUCE_ANY", b(9, 2), [1])
    case("REDUCE_ALL", b(9, 2), [1], keepDims=True)
    rounded("MEAN", q(1, 7, 7, 19), [1, 2], out=q(scale=0.02, zero=-5))
    rounded("SUM", q(4, 7), [1], out=q(scale=0.2))
    case("REDUCE_MAX", q(4, 7), [0])
    case("ARG_MAX", i(5, 30), [-1], out=i(), outputType=2)
    case("ARG_MIN", q(5, 30), 0, out=typed(np.int64), outputType=4)
    case("CUMSUM", f(3, 5), 1, exclusive=True, reverse=True)
    case("TOPK_V2", i(3, 20), 4, out=[i(), i()])
    case("SOFTMAX", f(2, 3, 19), beta=0.5)
    rounded("SOFTMAX", q(4, 19), beta=1.0, out=q(scale=1 / 256, zero=-128))
    case("LOG_SOFTMAX", f(3, 19))
    case("L2_NORMALIZATION", f(2, 3, 9))
    rounded("L2_NORMALIZATION", q(2, 19), out=q(scale=1 / 128, zero=0))
    # The reference kernel's window lacks its last channel.
    window = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    case("LOCAL_RESPONSE_NORMALIZATION", f(1, 2, 3, 9), **window, kernels="optimized")


def convolutions():
    for padding, stride in product((SAME, VALID), ((1, 1), (2, 3))):
        window = strides(*stride) | {"padding": padding}
        case("CONV_2D", f(2, 8, 9, 3), w(5, 3, 2, 3), w(5), **window, fusedActivationFunction=RELU)
        case("DEPTHWISE_CONV_2D", f(2, 8, 9, 3), w(1, 3, 2, 6), w(6), **window, depthMultiplier=2)
        x = f(1, *(-(-(n - padding * 2) // s) for n, s in zip((8, 9), stride, strict=True)), 4)
        case("TRANSPOSE_CONV", [1, 8, 9, 5], w(5, 3, 3, 4), x, w(5), **window, out=f(), version=3)
        case("CONV_3D", f(1, 4, 5, 6, 2), w(2, 3, 2, 2, 3), w(3), **window, strideD=2)
    case("CONV_2D", f(1, 9, 9, 6), w(4, 3, 3, 3), w(4), **strides(), dilationHFactor=2)
    case("DEPTHWISE_CONV_2D", f(1, 9, 9, 6), w(1, 3, 3, 6), w(6), **strides(), dilationWFactor=3)
    case("TRANSPOSE_CONV", [2, 8, 15, 2], w(2, 2, 3, 4), f(2, 4, 5, 4), **strides(2, 3), out=f())
    x, weights = f(1, 2, 3, 3, 2), w(2, 3, 3, 4, 2)
    case("CONV_3D_TRANSPOSE", [1, 4, 6, 3, 4], weights, x, **strides(2, 1), strideD=2, out=f())
    for dtype in (np.int8, np.uint8, np.int16):
        x, y = q(2, 7, 8, 5, dtype=dtype), q(scale=0.1, dtype=dtype)
        stored = np.uint8 if dtype is np.uint8 else np.int8
        weights = qw(19, 3, 3, 5, axis=0, dtype=stored)
        more = strides(2, 1) | {"fusedActivationFunction": RELU6, "out": y}
        rounded("CONV_2D", x, weights, bias(19, x, weights), **more)
        weights = qw(1, 3, 3, 5, axis=3, dtype=stored)
        rounded("DEPTHWISE_CONV_2D", x, weights, bias(5, x, weights), **more, depthMultiplier=1)
        weights = qw(3, 3, 3, 5, axis=0, dtype=stored)
        rounded("TRANSPOSE_CONV", [2, 14, 16, 3], weights, x, **strides(2, 2), out=y)
        weights = qw(7, 40, dtype=stored)
        rounded("FULLY_CONNECTED", x, weights, bias(7, x, weights), out=y)
    case("CONV_2D", f(2, 5, 5, 4), qw(6, 3, 3, 4), w(6), **strides())
    case("CONV_2D", f(2, 5, 5, 4), qw(6, 3, 3, 4, axis=0), w(6), **strides())
    case("DEPTHWISE_CONV_2D", f(2, 5, 5, 4), qw(1, 3, 3, 4, axis=3), w(4), **strides())


def products():
    case("FULLY_CONNECTED", f(2, 3, 4), w(5, 12), w(5), fusedActivationFunction=RELU)
    case("FULLY_CONNECTED", f(2, 3, 4), f(5, 4), None, keepNumDims=True)
    x, weights = q(3, 20), qw(7, 20, axis=0)
    rounded("FULLY_CONNECTED", x, weights, bias(7, x, weights), out=q(scale=0.1))
    for asymmetric, axis in product((False, True), (None, 0)):
        weights = qw(7, 20, axis=axis)
        case("FULLY_CONNECTED", f(3, 20), weights, w(7), asymmetricQuantizeInputs=asymmetric)
    case("FULLY_CONNECTED", f(3, 20), T((7, 20), np.uint8, 0.01, draw=lambda x: x | 1).constant())
    case("BATCH_MATMUL", f(2, 1, 3, 4), f(5, 4, 6))
    case("BATCH_MATMUL", f(2, 4, 3), w(6, 4), adjX=True, adjY=True)
    case("BATCH_MATMUL", f(2, 3, 8), qw(8, 5))
    rounded("BATCH_MATMUL", q(2, 3, 8), q(2, 8, 5, zero=-9), out=q(scale=0.8))


def images():
    for op, padding in product(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), (SAME, VALID)):
        window = strides(2, 3) | {"padding": padding, "filterHeight": 3, "filterWidth": 4}
        case(op, f(2, 8, 9, 5), **window)
        if op != "L2_POOL_2D":
            case(op, q(2, 8, 9, 5), **window, fusedActivationFunction=padding)
            case(op, q(2, 8, 9, 5, dtype=np.uint8), **window)
    for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        for more in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
            case(op, f(2, 4, 9, 3), [7, 5], **more)
        rounded(op, q(1, 4, 5, 3), [8, 10])
    case("SPACE_TO_DEPTH", f(2, 4, 6, 3), blockSize=2)
    case("DEPTH_TO_SPACE", q(2, 2, 3, 18), blockSize=3)
    case("SPACE_TO_BATCH_ND", q(2, 5, 4, 3), [2, 3], [[1, 0], [0, 2]])
    case("SPACE_TO_BATCH_ND", f(2, 5, 3), [2], [[1, 2]])
    case("BATCH_TO_SPACE_ND", f(12, 3, 2, 3), [2, 3], [[1, 0], [0, 2]])


def shapes():
    case("RESHAPE", f(2, 3, 4), [4, -1])
    case("RESHAPE", q(2, 3, 4), newShape=[6, 4])
    case("RESHAPE", f(2, 3, 4), given([3, 8]))
    case("SQUEEZE", f(1, 3, 1, 1), squeezeDims=[0, -1])
    case("SQUEEZE", f(1, 3, 1))
    case("EXPAND_DIMS", f(2, 3), -1)
    case("TRANSPOSE", f(2, 3, 4), [2, 0, 1])
    case("SHAPE", f(2, 3), outType=4, out=typed(np.int64))
    case("RANK", f(2, 3), out=i())
    case("FILL", [2, 3], f(), out=f())
    case("RANGE", given(9), -2, -3)
    case("RANGE", given(0.5), 2.0, 0.4)
    case("BROADCAST_TO", f(3, 1), [2, 3, 4], version=2)
    case("BROADCAST_ARGS", given([3, 1]), [2, 1, 4])
    case("TILE", f(2, 3), [2, 3])
    case("CONCATENATION", f(2, 3), f(2, 1), w(2, 2), axis=-1)
    rounded("CONCATENATION", q(2, 9, dtype=np.uint8), q(3, 9, scale=0.02, dtype=np.uint8))
    case("PACK", f(2, 3), f(2, 3), valuesCount=2, axis=-1)
    case("UNPACK", f(2, 3), num=3, axis=1, out=[f(), f(), f()])
    case("SPLIT", 1, f(2, 6), numSplits=2, out=[f(), f()])
    case("SPLIT_V", f(2, 6), [1, -1, 2], -1, numSplits=3, out=[f(), f(), f()])
    case("SLICE", f(4, 5, 6), [1, 0, 2], [2, -1, 3])
    case("SLICE", f(4, 5), i(2, low=0, high=3), [2, 3])
    x = f(4, 5, 6)
    case("STRIDED_SLICE", x, [1, -1, 0], [9, 0, -1], [2, -2, 1])
    case("STRIDED_SLICE", x, [1, 1, 1], [2, 2, 2], [1, -1, 1], beginMask=2, endMask=6)
    case("STRIDED_SLICE", x, [-1, 3], [0, 1], [1, 1], shrinkAxisMask=1)
    case("STRIDED_SLICE", x, [0, 0, 2], [0, 0, 5], [1, 1, 2], ellipsisMask=2, newAxisMask=1)
    case("STRIDED_SLICE", x, [1, 2, 1], [2, 2, 3], [1, 1, 1], offset=True)
    case("STRIDED_SLICE", x, i(1, low=-4, high=4), [0], [1], shrinkAxisMask=1)
    case("REVERSE_V2", f(2, 3, 4), [1])
    case("PAD", q(1, 3, 4, 2), [[0, 0], [1, 2], [0, 1], [0, 3]])
    case("PADV2", f(3, 4), [[1, 2], [0, 1]], 2.5)
    case("PADV2", f(3, 4), [[1, 2], [0, 1]], f())
    case("MIRROR_PAD", f(3, 4), [[1, 2], [3, 1]], mode=0)
    case("MIRROR_PAD", f(3, 4), [[1, 3], [2, 1]], mode=1)
    amounts = {"edgePaddingLow": [1, -2], "edgePaddingHigh": [0, 3], "interiorPadding": [2, 1]}
    case("STABLEHLO_PAD", f(3, 4), 1.5, **amounts, kernels="optimized")
    case("DILATE", f(3, 4), [2, 3], 1.5, kernels="optimized")


def indexing():
    case("GATHER", f(3, 4, 5), i(2, 3, low=0, high=4), axis=1)
    case("GATHER", q(2, 3, 4, 5), i(2, 6, low=0, high=4), axis=2, batchDims=1)
    case("GATHER_ND", f(3, 4, 5), i(6, 2, low=0, high=3))
    for table in (w(6, 8), qw(6, 8), qw(6, 8, axis=0)):
        case("EMBEDDING_LOOKUP", i(5, low=0, high=6), table, out=f())
    case("HASHTABLE_LOOKUP", i(9, low=0), [1, 4, 5, 8], w(4, 3), out=[f(), typed(np.uint8)])
    case("HASHTABLE_LOOKUP", i(99), list(range(-7, 7, 2)), w(7, 3), out=[f(), typed(np.uint8)])
    case("SCATTER_ND", i(7, 1, low=0, high=4), f(7, 3), [4, 3], out=f())
    case("SPARSE_TO_DENSE", given([[0, 1], [2, 2]]), [3, 4], f(2), -1.0, out=f())
    case("SPARSE_TO_DENSE", given([1, 3]), [5], f(), 0.0, out=f())
    case("ONE_HOT", i(2, 5, low=-1, high=5), 4, 2.0, -1.0, axis=1, out=f())
    case("REVERSE_SEQUENCE", f(5, 3, 2), i(3, low=0, high=6), seqDim=0, batchDim=1)
    case("MATRIX_DIAG", f(2, 3))
    case("MATRIX_SET_DIAG", f(2, 4, 3), f(2, 3))
    case("SEGMENT_SUM", f(5, 2), given([0, 0, 1, 2, 2]))
    for kind in ("SUM", "PROD", "MAX", "MIN"):
        case(f"UNSORTED_SEGMENT_{kind}", i(7, 2), i(7, low=-1, high=3), 4)
    case("DYNAMIC_UPDATE_SLICE", f(4, 5, 3), f(2, 2, 3), i(3, low=-1, high=5))
    case("DYNAMIC_UPDATE_SLICE", f(4, 9), f(3, 5), i(2, low=-1, high=9))
    # The float32 that is nearest to 1 / 0.1 is 10, but the quotient is less.
    case("FLOOR_DIV", T((4,), draw=np.ones_like), T((4,), draw=lambda x: np.full_like(x, 0.1)))
    axes = {"offsetDims": [2, 3], "collapsedSliceDims": [0], "startIndexMap": [1, 0]}
    more = {"indexVectorDim": 2, "sliceSizes": [1, 2, 2], "kernels": "optimized"}
    case(
        "STABLEHLO_GATHER", f(3, 4, 2), i(2, 3, 2, low=0, high=4), **axes, **more, out=f(2, 3, 2, 2)
    )
    case("WHERE", b(3, 4), out=typed(np.int64))
    case("WHERE", b(3, 120, 101), out=typed(np.int64))
    case("UNIQUE", i(20), out=[i(), i()])


def stray_scales():
    """Converters leave scales where nothing is quantized."""
    for dtype in np.int32, np.int64:
        x, y = (replace(i(2, 5, low=1, dtype=dtype), scale=scale, zero=1) for scale in (0.5, 3.0))
        for op in "ADD", "SUB", "MUL", "MAXIMUM":
            case(op, x, y, out=T((), dtype, 7.0))
        case("LESS", x, y, out=b())
        case("SUM", x, [1], out=typed(dtype))
        case("CONCATENATION", x, y)
        case("PAD", x, [[0, 1], [2, 0]])
    for dtype in np.int8, np.int16:
        x = replace(i(1, 4, 4, 2, low=1, dtype=dtype), scale=0.0)
        case("CAST", x, out=f())
        case("FLOOR_DIV", x, x.constant())
        case("MINIMUM", x, replace(x, data=np.zeros(x.shape, dtype)))
        case("MAX_POOL_2D", x, filterHeight=2, filterWidth=2, **strides())
        case("TRANSPOSE", x, [3, 1, 2, 0])
    case("BATCH_MATMUL", q(2, 3), q(3, 4), out=T((), np.int32, 0.3), kernels="optimized")
    for table in qw(6, 4), qw(6, 4, axis=0):
        mistyped = replace(table, dtype=np.uint8, data=table.data.view(np.uint8))
        case("EMBEDDING_LOOKUP", i(5, low=0, high=6), mistyped, out=f())


def lstm_weights(features, cells, outputs, coupled=False, peephole=False):
    """The 17 operands after the input."""

    def gates(*shape):
        return [None if coupled else w(*shape), w(*shape), w(*shape), w(*shape)]

    peepholes = gates(cells)[:3] if peephole else [None] * 3
    projection = [w(outputs, cells), w(outputs)] if outputs != cells else [None] * 2
    return gates(cells, features) + gates(cells, outputs) + peepholes + gates(cells) + projection


def recurrent():
    def rnn():
        return [w(4, 3), w(4, 4), w(4), variable(2, 4)]

    def lstm(outputs=4, **more):
        return [*lstm_weights(3, 4, outputs, **more), variable(2, outputs), variable(2, 4)]

    tanh = {"fusedActivationFunction": TANH}
    case("RNN", f(2, 3), *rnn(), fusedActivationFunction=RELU)
    case("UNIDIRECTIONAL_SEQUENCE_RNN", f(2, 5, 3), *rnn(), **tanh)
    op = "BIDIRECTIONAL_SEQUENCE_RNN"
    case(op, f(5, 2, 3), *rnn(), *rnn(), None, None, None, **tanh, timeMajor=True, out=[f(), f()])
    aux = [f(2, 5, 2), w(4, 2), w(4, 2)]
    case(op, f(2, 5, 3), *rnn(), *rnn(), *aux, fusedActivationFunction=RELU, mergeOutputs=True)
    case("LSTM", f(2, 3), *lstm(), **tanh)
    case("LSTM", f(2, 3), *lstm(2, peephole=True), w(4), w(4), w(4), w(4), **tanh, projClip=0.3)
    op = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    case(op, f(2, 5, 3), *lstm(), **tanh)
    case(op, f(2, 9, 3), *lstm(), **tanh, cellClip=0.4)
    case(op, f(5, 2, 3), *lstm(3, coupled=True, peephole=True), **tanh, timeMajor=True)
    case(op, f(2, 5, 3), *lstm(), fusedActivationFunction=RELU)
    op, forward, backward = "BIDIRECTIONAL_SEQUENCE_LSTM", lstm(), lstm()
    both = forward[:17] + backward[:17] + forward[17:] + backward[17:]
    case(op, f(5, 2, 3), *both, *[None] * 9, **tanh, out=[f(), f()])
    case(op, f(5, 2, 3), *both, f(5, 2, 3), *[None] * 8, **tanh, mergeOutputs=True)
    aux = [f(5, 2, 2)] + [w(4, 2) for _ in range(8)]
    case(op, f(5, 2, 3), *both, *aux, **tanh, mergeOutputs=True)
    case(op, f(2, 5, 3), *both, *[None] * 9, **tanh, timeMajor=False, out=[f(), f()])
    case("SVDF", f(2, 3), w(8, 3), w(8, 5), w(4), variable(2, 40), rank=2)

    def dynamic(operands):
        """The matrices become int8."""
        return [
            qw(*x.shape) if x and x.data is not None and x.data.ndim == 2 else x for x in operands
        ]

    for asymmetric in (False, True):
        more = tanh | {"asymmetricQuantizeInputs": asymmetric}
        case("UNIDIRECTIONAL_SEQUENCE_RNN", f(2, 5, 3), *dynamic(rnn()), **more)
        case("UNIDIRECTIONAL_SEQUENCE_LSTM", f(2, 5, 3), *dynamic(lstm(3)), **more, cellClip=10.0)
    case("SVDF", f(2, 3), qw(8, 3), qw(8, 5), w(4), variable(2, 40), rank=2)
    state, decay = (
        variable(2, 40, dtype=np.int16, scale=0.001),
        T((8, 5), np.int16, 2e-5).constant(),
    )
    operands = q(2, 3), qw(8, 3), decay, bias(4, state, decay), state
    rounded("SVDF", *operands, rank=2, fusedActivationFunction=RELU, out=q(scale=0.1, zero=-128))


def detection():
    def corners(x):
        return np.concatenate([x[:, :2] / 4, x[:, :2] / 4 + np.abs(x[:, 2:]) + 0.5], 1)

    boxes, scores = T((40, 4), draw=corners), positive(40)
    case("NON_MAX_SUPPRESSION_V4", boxes, scores, 30, 0.4, 0.5, out=[i(), i()])
    for sigma in (0.0, 0.5):
        case("NON_MAX_SUPPRESSION_V5", boxes, scores, 30, 0.6, 0.5, sigma, out=[i(), f(), i()])
    settings = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    settings |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.5, "num_classes": 3}
    settings |= {"max_detections": 6, "max_classes_per_detection": 1, "detections_per_class": 3}
    floats = f(1, 40, 4), positive(1, 40, 4), positive(40, 4).constant()
    anchors = constant(np.arange(160).reshape(40, 4) * 37 % 200 + 20, np.uint8)
    integers = q(1, 40, 4, dtype=np.uint8), T((1, 40, 3), np.uint8, 1 / 256)
    for operands, more in [
        (floats, {}),
        (floats, {"max_classes_per_detection": 2}),
        (floats, {"use_regular_nms": True}),
        (floats, {"use_regular_nms": True, "max_detections": 12}),
        ((*integers, replace(anchors, scale=0.01)), {}),
    ]:
        custom, out = flexbuffers.Dumps(settings | more), [f(), f(), f(), f()]
        case("TFLite_Detection_PostProcess", *operands, custom=custom, out=out)


element_wise()
quantized_element_wise()
reductions()
convolutions()
products()
images()
shapes()
indexing()
recurrent()
detection()
stray_scales()
