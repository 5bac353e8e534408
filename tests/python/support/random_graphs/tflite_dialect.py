"""TFLite graphs, with LiteRT's reference kernels as the peer."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from support.tflite_builder import Net, T, tflite

from .builder import Builder
from .conditioning import SELECTS, key_of, names
from .peer_faults import coordinates_drift
from .values import Model, Node, Reject, Value, fixed, largest, require

# By their names in ONNX, where capitals are not all that differs.
RENAMED = {
    "Sigmoid": "LOGISTIC",
    "HardSwish": "HARD_SWISH",
    "LogSoftmax": "LOG_SOFTMAX",
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "Where": "SELECT_V2",
    "GreaterOrEqual": "GREATER_EQUAL",
    "LessOrEqual": "LESS_EQUAL",
    "And": "LOGICAL_AND",
    "Or": "LOGICAL_OR",
    "Not": "LOGICAL_NOT",
}
TESTS = names("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL")
# The operand that the result is typed as, where it is not the first.
TYPED_AS = {"SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}
# The scale and the int8 zero point that the format prescribes.
PRESCRIBED = {
    "LOGISTIC": (1 / 256, -128),
    "SOFTMAX": (1 / 256, -128),
    "TANH": (1 / 128, 0),
    "L2_NORMALIZATION": (1 / 128, 0),
}
REQUANTIZED = names("""
    ADD BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED GELU HARD_SWISH LEAKY_RELU MEAN MUL
    PRELU QUANTIZE RELU RELU6 RELU_N1_TO_1 SQUARED_DIFFERENCE SUB SUM TRANSPOSE_CONV
""")
# These compute on the codes as they are.
ON_CODES = names("ARG_MAX ARG_MIN AVERAGE_POOL_2D TOPK_V2")
TAKE_EMPTY = names("ADD CONCATENATION LOGISTIC MUL RELU RESHAPE STRIDED_SLICE TRANSPOSE")


def tensor(x, name):
    fields = {"name": name}
    if not fixed(*x.shape):
        fields["shapeSignature"] = [n if fixed(n) else -1 for n in x.shape]
    data = x.data[0] if x.constant else None
    return T(x.data[0].shape, x.dtype, x.scale, int(x.zero), x.axis, data, fields=fields)


def codes_of(x, scale, zero, dtype):
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(np.round(x / scale) + zero, limits.min, limits.max), dtype)


class TfliteBuilder(Builder):
    FORMAT, CHANNEL, IMAGE_RANKS, INDEX = "tflite", -1, (4,), np.int32
    IF, BRANCHES = "IF", ("thenSubgraphIndex", "elseSubgraphIndex")

    def __str__(self):
        return "TFLite"

    def write(self, model):
        graphs, net = [model], None
        for graph in graphs:
            made, nodes = {x: tensor(x, x.name) for x in graph.values} | {None: None}, []
            for n in graph.nodes:
                options = n.attributes | {key: len(graphs) + i for i, key in enumerate(n.bodies)}
                graphs += n.bodies.values()
                operands, results = ([made[x] for x in each] for each in (n.operands, n.results))
                nodes.append((n.op, operands, results, options))
            inputs, outputs = ([made[x] for x in each] for each in (graph.inputs, graph.outputs))
            net = (net.subgraph if net else Net)(*nodes, inputs=inputs, outputs=outputs)
        return net.bytes()

    def run(self, model, feeds):
        """The peer's outputs by name, for each of the feeds."""
        call = self.interpreted(model)
        names = [y.name for y in model.outputs]
        return [dict(zip(names, call(list(each.values())), strict=True)) for each in feeds]

    def peer(self, node, types):
        """`types` are values that the results are typed as."""
        operands = [x and replace(x, name=f"x{i}") for i, x in enumerate(node.operands)]
        results = [replace(y, data=[np.zeros((), y.dtype)], constant=False) for y in types]
        model = Model(self, [Node(node.op, operands, node.attributes, results)], results, [])
        places = [i for i, x in enumerate(operands) if x and not x.constant]
        call = self.interpreted(model)
        return lambda arrays: call([arrays[place] for place in places])

    def interpreted(self, model):
        """A function from the inputs' arrays to the outputs'."""
        kernels = OpResolverType.BUILTIN_REF
        peer = Interpreter(model_content=model.content, experimental_op_resolver_type=kernels)
        ports = [port["index"] for port in peer.get_input_details()]
        outputs = [port["index"] for port in peer.get_output_details()]

        def run(arrays):
            try:
                for port, array in zip(ports, arrays, strict=True):
                    peer.resize_tensor_input(port, array.shape)
                peer.allocate_tensors()
                for port, array in zip(ports, arrays, strict=True):
                    peer.set_tensor(port, array)
                peer.invoke()
                return [peer.get_tensor(port) for port in outputs]
            except (RuntimeError, ValueError) as error:
                raise Reject(str(error)) from None

        return run

    def emit(self, op, *operands, types=None, roughness=None, **options):
        op = RENAMED.get(op, op.upper())
        require(hasattr(tflite.BuiltinOperator, op), "no such operator")
        node = self.node(op, operands, options)
        require(op in TAKE_EMPTY or not any(x.empty for x in node.given))
        x = node.operands[TYPED_AS.get(op, 0)]
        if x.scale is not None and (op in REQUANTIZED or op in PRESCRIBED):
            return self.keep(self.requantized(node))
        if x.scale is not None and op != "DEQUANTIZE":
            same = all((y.scale, y.zero) == (x.scale, x.zero) for y in node.given if y.real)
            require(same and (key_of(node) in SELECTS - {"abs", "neg"} or op in ON_CODES))
        types = [self.constant(False) if op in TESTS else x] if types is None else types
        self.evaluate(node, types, roughness)
        for y, like in zip(node.results, types, strict=True):
            y.scale, y.zero = like.scale, like.zero
        return self.keep(node)

    def requantized(self, node, parameters=None):
        """The answer is the peer's in floats, rounded once. Its integer kernel must be a step away
        at most, and has the last word otherwise.
        """
        twins = [y and (self.conditioner.dequantized(y) if y.real else y) for y in node.operands]
        if node.op == "QUANTIZE":
            real = node.operands[0] if node.operands[0].floating else twins[0]
        else:
            require(all(y.scale is not None or not y.real for y in node.given))
            twin = Node(node.op, twins, node.attributes)
            (real,) = self.evaluate(twin, [self.constant(0.0)]).results
        if node.op in PRESCRIBED:
            scale, zero = PRESCRIBED[node.op]
            parameters = np.float32(scale), zero + 128 * (self.code is np.uint8)
        scale, zero = parameters or self.parameters(real, self.code)
        y = Value([codes_of(r, scale, zero, self.code) for r in real.data], scale=scale, zero=zero)
        for low, high in self.conditioner.margins(real):
            ends = [np.int32(codes_of(end, scale, zero, self.code)) for end in (low, high)]
            y.steps = max(y.steps, int(largest(ends[1] - ends[0])))
        require(y.steps <= 1, "ill conditioned")
        peer = self.peer(node, [y])
        theirs = [peer([x and x.data[run] for x in node.operands])[0] for run in range(self.runs)]
        apart = max(largest(np.int32(a) - b) for a, b in zip(theirs, y.data, strict=True))
        if apart > 1 and not coordinates_drift(node):
            y.data, y.steps = theirs, 1
        node.results, node.evaluate = [y], partial(self.requantized, parameters=(scale, zero))
        return node

    def quantize(self, x, parameters=None):
        if x.scale is not None and parameters == (x.scale, x.zero):
            return x
        require(not x.empty and not x.steps)
        return self.keep(self.requantized(Node("QUANTIZE", [x], {}), parameters))

    def input(self, shape, dtype, constant=False):
        x = super().input(shape, dtype, constant)
        if dtype == self.code and self.code:
            x.scale = np.float32(self.mantissa / self.one_of(32, 64, 128))
            x.zero = np.iinfo(dtype).min + self.between(100, 150)
        return x

    def passed(self, y, nodes):
        return y

    def start(self, shape):
        if self.code and self.chance(0.8):
            return self.input(shape, self.code)
        return self.finish(self.input(shape, np.float32))

    def finish(self, y, x=None):
        if self.code and y.floating and not y.empty and self.chance(0.7):
            return self.quantize(y)
        if y.scale is not None and not y.steps and not y.empty and self.chance(0.06):
            return self.DEQUANTIZE(y, types=[self.constant(0.0)])
        return y

    def number(self, value, like):
        if like.scale is None:
            return super().number(value, like)
        require(math.isfinite(value))
        scale = np.float32(abs(value) / 4 or 1)
        zero = np.iinfo(like.dtype).min + 100
        return self.constant(codes_of(value, scale, zero, like.dtype), scale=scale, zero=zero)

    def floats(self, shape, x, gain=1):
        if not x.floating:
            return self.input(shape, x.dtype, True)
        w = super().floats(shape, x, gain)
        if w.constant and self.chance(0.05):
            return self.DEQUANTIZE(np.float16(w.data[0]), types=[w], roughness=0)
        return w

    def weights(self, shape, x, depth, axis):
        require(x.real)
        if x.floating:
            return self.floats(shape, x, self.gain(x, depth))
        unsigned = x.dtype == np.uint8
        codes, scale = self.weight_codes(shape, self.gain(x, depth), None if unsigned else axis)
        if unsigned:
            zero = self.one_of(128, self.between(110, 140))
            return self.constant(codes.view(np.uint8) ^ 128, scale=scale, zero=zero)
        return self.constant(codes, scale=scale, axis=axis or 0)

    def bias(self, size, x, w):
        if x.floating:
            return self.floats([size], x)
        codes = self.arrays.integers(-900, 900, size, np.int32)
        return self.constant(codes, scale=x.scale * w.scale)

    def fused(self):
        return {"fusedActivationFunction": self.one_of(0, 0, 0, 1, 1, 2, 3)}

    def reshape(self, x, shape):
        if sum(not fixed(n) for n in shape) == 1 and not x.empty:
            shape = [n if fixed(n) else -1 for n in shape]
        require(shape)
        return self.RESHAPE(x, self.extents(shape))

    def transpose(self, x, order):
        return self.TRANSPOSE(x, order)

    def unsqueeze(self, x, axis):
        return self.EXPAND_DIMS(x, axis)

    def squeeze(self, x, axes):
        return self.SQUEEZE(x, squeezeDims=axes)

    def expand(self, x, shape):
        return self.BROADCAST_TO(x, self.extents(shape), version=2)

    def alike(self, parts):
        x = parts[0]
        require(all(y.dtype == x.dtype for y in parts))
        return parts if x.scale is None else [self.quantize(y, (x.scale, x.zero)) for y in parts]

    def concat(self, parts, axis):
        return self.CONCATENATION(*self.alike(parts), axis=axis)

    def split(self, x, sizes, axis):
        if len(set(sizes)) == 1:
            return self.SPLIT(axis, x, numSplits=len(sizes), types=[x] * len(sizes))
        return self.SPLIT_V(x, sizes, axis, numSplits=len(sizes), types=[x] * len(sizes))

    def slice(self, x, cuts):
        cuts = {axis % x.rank: cut for axis, cut in cuts.items()}
        whole = sum(1 << axis for axis in range(x.rank) if axis not in cuts)
        columns = zip(*(cuts.get(axis, (0, 0, 1)) for axis in range(x.rank)), strict=True)
        return self.STRIDED_SLICE(x, *columns, beginMask=whole, endMask=whole)

    def pad(self, x, before, after, fill=0):
        require(min(before + after) >= 0 and fill != "wrap")
        amounts = list(zip(before, after, strict=True))
        if isinstance(fill, str):
            return self.MIRROR_PAD(x, amounts, mode=int(fill == "edge"))
        return self.PADV2(x, amounts, self.number(fill, x)) if fill else self.PAD(x, amounts)

    def gather(self, x, indices, axis):
        return self.GATHER(x, indices, axis=axis)

    def clip(self, x, low, high):
        if op := {(0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}.get((low, high)):
            return self.emit(op, x)
        return self.Min(self.Max(x, self.number(low, x)), self.number(high, x))

    def cast(self, x, dtype):
        require(np.dtype(dtype).itemsize > 2 or dtype is bool)  # The narrow types are for codes.
        return self.CAST(x, types=[self.constant(0, dtype)])

    def reduce(self, kind, x, axes, keep):
        op = kind if kind in ("Sum", "Mean") else f"REDUCE_{kind}"
        return self.emit(op, x, axes, keepDims=keep)

    def argmax(self, x, axis):
        op = self.one_of("ARG_MAX", "ARG_MIN")
        return self.emit(op, x, axis, outputType=2, types=[self.constant(0)])

    def top(self, x, count):
        return self.TOPK_V2(x, count, types=[x, self.constant(0)])

    def cumsum(self, x, axis, exclusive, reverse):
        return self.CUMSUM(x, axis, exclusive=exclusive, reverse=reverse)

    def softmax(self, x, axis=-1):
        return self.SOFTMAX(x, beta=self.one_of(1.0, 1.0, 0.5))

    def matmul(self, a, b):
        require(a.rank > 1 and b.rank > 1 and a.dtype == b.dtype)
        if self.chance(0.3):
            order = [*range(b.rank - 2), b.rank - 1, b.rank - 2]
            return self.BATCH_MATMUL(a, self.transpose(b, order), adjY=True)
        return self.BATCH_MATMUL(a, b)

    def dense(self, x, units):
        w = self.weights([units, x.shape[-1]], x, x.shape[-1], 0)
        bias = self.bias(units, x, w) if self.chance(0.8) else None

        return self.FULLY_CONNECTED(x, w, bias, keepNumDims=self.chance(0.8), **self.fused())

    def window(self, size, strides, dilations, padding):
        return {"strideH": strides[0], "strideW": strides[1], "padding": int(padding == "valid")}

    def conv(self, x, filters, groups, window):
        size, strides, dilations, _ = window
        options = self.window(*window) | self.fused()
        options |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
        if groups == x.shape[-1] and groups > 1:
            w = self.weights([1, *size, filters], x, math.prod(size), 3)
            options["depthMultiplier"] = filters // groups
            return self.DEPTHWISE_CONV_2D(x, w, self.bias(filters, x, w), **options)
        shape = [filters, *size, x.shape[-1] // groups]
        w = self.weights(shape, x, math.prod(shape[1:]), 0)
        roughness = 4 if size == [3, 3] and strides == [1, 1] and groups == 1 else None
        return self.CONV_2D(x, w, self.bias(filters, x, w), roughness=roughness, **options)

    def deconv(self, x, filters, groups, window):
        size, strides, _, padding = window
        require(fixed(*x.shape))
        extents = [
            (n - 1) * s + (k if padding == "valid" else self.one_of(s, s, self.between(1, s)))
            for n, s, k in zip(x.shape[1:3], strides, size, strict=True)
        ]
        w = self.weights([filters, *size, x.shape[-1]], x, x.shape[-1] * size[0], 0)
        operands = [x.shape[0], *extents, filters], w, x, self.bias(filters, x, w)
        return self.TRANSPOSE_CONV(*operands, version=3, **self.window(*window))

    def pool(self, kind, x, window):
        options = self.window(*window) | self.fused()
        op = {"Lp": "L2"}.get(kind, kind) + "_POOL_2D"
        return self.emit(op, x, filterHeight=window[0][0], filterWidth=window[0][1], **options)

    def resize(self, x, factors):
        sizes = [max(1, round(x.least(1 + i) * factor)) for i, factor in enumerate(factors)]
        options = self.one_of({}, {"alignCorners": True}, {"halfPixelCenters": True})
        if self.chance(0.5):
            return self.RESIZE_NEAREST_NEIGHBOR(x, sizes, **options)
        if x.scale is None:
            return self.RESIZE_BILINEAR(x, sizes, **options)
        require(not x.empty)
        node = self.node("RESIZE_BILINEAR", [x, sizes], options)
        return self.keep(self.requantized(node, (x.scale, x.zero)))

    def blocks(self, x, size, to_space):
        return self.emit("DEPTH_TO_SPACE" if to_space else "SPACE_TO_DEPTH", x, blockSize=size)

    # The rest take extents as values: scalars, or Python's numbers.

    def shape_of(self, x):
        return self.SHAPE(x, outType=2, types=[self.constant(0)])

    def length(self, x, axis):
        if self.chance(0.3):
            return self.GATHER(self.shape_of(x), axis, axis=0)
        return self.STRIDED_SLICE(self.shape_of(x), [axis], [axis + 1], [1], shrinkAxisMask=1)

    def vector(self, numbers):
        return self.PACK(*numbers, valuesCount=len(numbers), axis=0)

    def quotient(self, a, b):
        return self.FLOOR_DIV(a, b)

    def remainder(self, a, b):
        return self.FLOOR_MOD(a, b)

    def filled(self, shape, value):
        return self.FILL(self.vector(shape), value, types=[value])

    def broadcast(self, x, shape):
        return self.BROADCAST_TO(x, shape, version=2)

    def slice_axis(self, x, axis, first, end, step=1):
        whole = 2**x.rank - 1 - 2**axis
        bounds = (self.vector([n if i == axis else 0 for i in range(x.rank)]) for n in (first, end))
        steps = [step if i == axis else 1 for i in range(x.rank)]
        return self.STRIDED_SLICE(x, *bounds, steps, beginMask=whole, endMask=whole)

    def pad_axis(self, x, axis, before, after):
        amounts = [n if i == axis else 0 for i in range(x.rank) for n in (before, after)]
        return self.PAD(x, self.RESHAPE(self.vector(amounts), [x.rank, 2]))

    def with_row(self, x, place, row):
        starts = self.vector([place] + [0] * (x.rank - 1))
        return self.DYNAMIC_UPDATE_SLICE(x, row, starts, roughness=0)

    def split_by(self, x, sizes, axis):
        parts = len(sizes)
        return self.SPLIT_V(x, self.vector(sizes), axis, numSplits=parts, types=[x] * parts)

    def resize_to(self, x, sizes):
        options = self.one_of({}, {"alignCorners": True}, {"halfPixelCenters": True})
        op = self.one_of("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR")
        return self.emit(op, x, self.vector(sizes), **options)

    def top_of(self, x, count):
        return self.top(x, count)

    def true_places(self, mask):
        return self.cast(self.WHERE(mask, types=[self.constant(0, np.int64)]), np.int32)
