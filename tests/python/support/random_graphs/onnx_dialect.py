"""ONNX graphs, with ONNX Runtime as the peer."""

import math
from functools import lru_cache

import numpy as np
import onnxruntime as ort
from onnx import helper, numpy_helper

from .builder import Builder
from .values import Reject, Value, fixed, require

OPTIONS = ort.SessionOptions()
OPTIONS.intra_op_num_threads, OPTIONS.log_severity_level = 1, 4
OPTIONS.enable_cpu_mem_arena = OPTIONS.enable_mem_pattern = False
OPTIONS.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL

# A session of one node would need sequences at its edges, so NumPy works on their tensors, stacked.
ON_SEQUENCES = {
    "SequenceConstruct": lambda *items: np.stack(items),
    "SplitToSequence": lambda x: x,
    "SequenceInsert": lambda items, x: np.concatenate([items, x[None]]),
    "SequenceAt": lambda items, place: items[place],
    "SequenceLength": lambda items: np.int64(len(items)),
    "ConcatFromSequence": lambda items: items,
}


def type_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def port(name, dtype, shape=None):
    return helper.make_tensor_value_info(name, type_of(dtype), shape)


def make_node(op, operands, results, attributes):
    domain, _, op = op.rpartition(".")
    if op == "ConstantOfShape" and attributes:
        attributes = {"value": numpy_helper.from_array(np.array(*attributes["value"], ndmin=1))}
    return helper.make_node(op, operands, results, domain=domain, **attributes)


def write_node(node):
    operands = node.operands
    graphs = {
        key: write_graph(body, body.ports, lambda n: None) for key, body in node.bodies.items()
    }
    for body in node.bodies.values():
        operands = node.operands[: len(node.operands) - len(body.captures)]
    names = ([x.name if x else "" for x in values] for values in (operands, node.results))
    return make_node(node.op, *names, node.attributes | graphs)


def write_graph(model, inputs, declared):
    """`declared` gives what the file says of an input's extent."""
    constants = [x for x in model.sources if x.constant and x not in model.inputs]
    return helper.make_graph(
        [write_node(node) for node in model.nodes],
        "random",
        [port(x.name, x.dtype, [declared(n) for n in x.shape]) for x in inputs],
        [port(y.name, y.dtype) for y in model.outputs],
        [numpy_helper.from_array(x.data[0], x.name) for x in constants],
    )


def declared(n):
    """A free axis has a name of its own, none, or one that axes of other extents have too."""
    return n if fixed(n) else [f"n{hash(n) % 997}", f"n{hash(n) % 997}", None, "n"][hash(n) % 4]


def serialize(opset, graph):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


@lru_cache(1500)
def session(opset, op, attributes, dtypes, count):
    """One node whose operands are all inputs, so that it serves many graphs."""
    names = ["" if dtype is None else f"x{i}" for i, dtype in enumerate(dtypes)]
    results = [f"y{i}" for i in range(count)]
    graph = helper.make_graph(
        [make_node(op, names, results, dict(attributes))],
        op,
        [port(name, dtype) for name, dtype in zip(names, dtypes, strict=True) if name],
        [helper.make_empty_tensor_value_info(name) for name in results],
    )
    content = serialize(opset, graph)
    try:
        return ort.InferenceSession(content, OPTIONS, providers=["CPUExecutionProvider"])
    except Exception as error:
        return str(error)


class OnnxBuilder(Builder):
    FORMAT, CHANNEL, IMAGE_RANKS, INDEX = "onnx", 1, (3, 4, 5), np.int64
    IF, BRANCHES = "If", ("then_branch", "else_branch")

    def __init__(self, rng, theme, runs, most, half):
        narrow = rng.random() < 0.04
        super().__init__(rng, theme, runs, most, half or narrow)
        if narrow:
            self.float, self.code = np.float16, None
        elif self.chance(0.02) and not half:
            self.float, self.code = np.float64, None
        self.opset = self.one_of(13 if self.code or self.series else 11, 17, 21, 21, 23, 23)

    def __str__(self):
        return f"ONNX, opset {self.opset}"

    def write(self, model):
        return serialize(self.opset, write_graph(model, model.inputs, declared))

    def run(self, model, feeds):
        """The peer's outputs by name, for each of the feeds."""
        peer = ort.InferenceSession(model.content, OPTIONS, providers=["CPUExecutionProvider"])
        names = [y.name for y in model.outputs]
        return [dict(zip(names, peer.run(names, each), strict=True)) for each in feeds]

    def peer(self, node, count):
        if node.op in ON_SEQUENCES:
            return lambda arrays: [np.asarray(ON_SEQUENCES[node.op](*arrays))]
        attributes = [
            (k, tuple(v) if isinstance(v, list) else v) for k, v in node.attributes.items()
        ]
        dtypes = tuple(x and x.dtype for x in node.operands)
        made = session(self.opset, node.op, tuple(attributes), dtypes, count)
        require(not isinstance(made, str), made)

        def run(arrays):
            try:
                return made.run(None, {f"x{i}": x for i, x in enumerate(arrays) if x is not None})
            except Exception as error:
                raise Reject(str(error)) from None

        return run

    def emit(self, op, *operands, outputs=1, roughness=None, **attributes):
        return self.keep(self.evaluate(self.node(op, operands, attributes), outputs, roughness))

    def passed(self, y, nodes):
        """As an output of the subgraph of `nodes`, which must not be an outer value."""
        return y if any(y in node.results for node in nodes) else self.Identity(y)

    def start(self, shape):
        if self.code and self.chance(0.5):
            scale = np.float32(self.mantissa / 64)
            zero = np.iinfo(self.code).min + self.between(100, 150)
            return self.dequantize(self.input(shape, self.code), scale, self.code(zero))
        return self.finish(self.input(shape, self.float))

    def finish(self, y, x=None):
        """Quantizes a recipe's result, if this is such a graph; perhaps as x was."""
        if not self.code or y.dtype != np.float32 or y.scale is not None or self.chance(0.1):
            return y
        if x and x.scale is not None and not np.ndim(x.scale) and y.top <= x.top:
            scale, zero = x.scale, x.zero
        else:
            wide = self.opset >= 21 and self.chance(0.04)
            dtype = self.one_of(np.int16, np.uint16) if wide else self.code
            scale, zero = self.parameters(y, dtype)
            zero = dtype(zero)
        codes = self.QuantizeLinear(y, scale, zero)
        return codes if codes.steps else self.dequantize(codes, scale, zero)

    def dequantize(self, codes, scale, zero, axis=None):
        y = self.DequantizeLinear(codes, scale, zero, axis=axis if np.ndim(scale) else None)
        y.scale, y.zero = scale, zero
        return y

    def weights(self, shape, x, depth, axis):
        if not self.code or x.dtype != np.float32 or self.chance(0.08):
            return self.floats(shape, x, self.gain(x, depth))
        codes, scale = self.weight_codes(shape, self.gain(x, depth), axis)
        if self.opset >= 21 and len(shape) == 2 and self.chance(0.1):
            return self.in_blocks(codes, scale.max(), 1 - axis)
        zero = self.arrays.integers(-9, 9, scale.shape, np.int8) * np.int8(self.chance(0.3))
        if self.chance(0.3):
            codes, zero = (np.asarray(each).view(np.uint8) ^ 128 for each in (codes, zero))
        return self.dequantize(codes, scale, zero, axis)

    def in_blocks(self, codes, scale, axis):
        size = self.one_of(2, 16, 32)
        shape = [-(-n // size) if i == axis else n for i, n in enumerate(codes.shape)]
        scales = scale * self.arrays.choice(np.float32([0.5, 1]), shape)
        return self.DequantizeLinear(codes, scales, axis=axis, block_size=size)

    def bias(self, size, x, w):
        if self.chance(0.25):
            return None
        if x.scale is None or w.scale is None or np.ndim(x.scale) or self.chance(0.1):
            return self.floats([size], x)
        scale = x.scale * w.scale * np.float32(self.one_of(1, 1, 1, 1, 2))
        require(scale.size in (1, size))
        return self.dequantize(self.arrays.integers(-900, 900, size, np.int32), scale, None, 0)

    def with_axes(self, op, x, axes, since=13, **attributes):
        if self.opset < since:
            return self.emit(op, x, axes=axes, **attributes)
        return self.emit(op, x, axes, **attributes)

    def extents_from(self, shape, x):
        """Computed from x's shape, as exporters do."""
        if fixed(*shape) or not all(fixed(n) or n in x.shape for n in shape):
            return self.extents(shape)
        whole = self.Shape(x)
        parts = [[n] if fixed(n) else self.Gather(whole, [x.shape.index(n)]) for n in shape]
        return self.Concat(*parts, axis=0)

    def reshape(self, x, shape):
        free = [n for n in shape if not fixed(n)]
        if len(free) == 1 and not x.empty and self.chance(0.7):
            return self.Reshape(x, [n if fixed(n) else -1 for n in shape])
        return self.Reshape(x, self.extents_from(shape, x), allowzero=1 if x.empty else None)

    def transpose(self, x, order):
        return self.Transpose(x, perm=order)

    def unsqueeze(self, x, axis):
        return self.with_axes("Unsqueeze", x, [axis])

    def squeeze(self, x, axes):
        return self.with_axes("Squeeze", x, axes)

    def expand(self, x, shape):
        return self.Expand(x, self.extents_from(shape, x))

    def concat(self, parts, axis):
        return self.Concat(*parts, axis=axis)

    def split(self, x, sizes, axis):
        if self.opset < 13:
            return self.Split(x, split=sizes, axis=axis, outputs=len(sizes))
        return self.Split(x, sizes, axis=axis, outputs=len(sizes))

    def slice(self, x, cuts):
        """`cuts` has start, end and step by axis."""
        starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
        return self.Slice(x, starts, ends, list(cuts), steps)

    def pad(self, x, before, after, fill=0):
        mode = fill if isinstance(fill, str) else None
        value = None if mode or fill == 0 else self.number(fill, x)
        return self.Pad(x, before + after, value, mode=mode)

    def gather(self, x, indices, axis):
        return self.Gather(x, indices, axis=axis)

    def clip(self, x, low, high):
        return self.Clip(x, self.number(low, x), self.number(high, x))

    def cast(self, x, dtype):
        return self.Cast(x, to=type_of(dtype))

    def reduce(self, kind, x, axes, keep):
        since = 13 if kind == "Sum" else 18
        return self.with_axes(f"Reduce{kind}", x, axes, since, keepdims=int(keep))

    def argmax(self, x, axis):
        last = self.between(0, 1) if self.opset > 11 else None
        op = self.one_of("ArgMax", "ArgMin")
        return self.emit(op, x, axis=axis, keepdims=self.between(0, 1), select_last_index=last)

    def top(self, x, count):
        axis = self.one_of(-1, self.axis(x))
        return self.TopK(x, [count], axis=axis, largest=self.between(0, 1), outputs=2)

    def cumsum(self, x, axis, exclusive, reverse):
        return self.CumSum(x, axis, exclusive=exclusive, reverse=reverse)

    def softmax(self, x, axis=-1):
        return self.Softmax(x, axis=axis)

    def matmul(self, a, b):
        return self.MatMul(a, b)

    def dense(self, x, units):
        depth = x.shape[-1]
        if x.rank == 2 and self.chance(0.5):
            flip = self.between(0, 1)
            w = self.weights([units, depth] if flip else [depth, units], x, depth, 1 - flip)
            alpha, beta = (self.one_of(None, None, None, 0.5, -1.5) for _ in "ab")
            return self.Gemm(x, w, self.bias(units, x, w), transB=flip, alpha=alpha, beta=beta)
        w = self.weights([depth, units], x, depth, 1)
        y, bias = self.MatMul(x, w), self.bias(units, x, w)
        return self.Add(*self.rng.sample([y, bias], 2)) if bias else y

    def window(self, size, strides, dilations, padding):
        attributes = {"kernel_shape": size, "strides": strides}
        reach = [(n - 1) * d for n, d in zip(size, dilations, strict=True)]
        if max(dilations) > 1:
            attributes["dilations"] = dilations
        elif padding == "same" and self.chance(0.2):
            return attributes | {"auto_pad": self.one_of("SAME_UPPER", "SAME_LOWER")}
        if padding == "same":
            attributes["pads"] = [n // 2 for n in reach] + [n - n // 2 for n in reach]
        elif padding == "any":
            attributes["pads"] = [self.between(0, n) for n in reach * 2]
        return attributes

    def conv(self, x, filters, groups, window):
        shape = [filters, x.shape[1] // groups, *window[0]]
        w = self.weights(shape, x, math.prod(shape[1:]), 0)
        integers = x.scale is not None and w.scale is not None and not np.ndim(x.scale)
        winograd = window[0] == [3, 3] and window[1] == [1, 1] and groups == 1 and not integers
        attributes = self.window(*window) | {"group": groups, "roughness": 4 if winograd else None}
        return self.Conv(x, w, self.bias(filters, x, w), **attributes)

    def deconv(self, x, filters, groups, window):
        shape = [x.shape[1], filters // groups, *window[0]]
        w = self.weights(shape, x, x.shape[1] // groups * window[0][0], None)
        attributes = self.window(*window)
        if "auto_pad" not in attributes and self.chance(0.3):
            attributes["output_padding"] = [self.between(0, n - 1) for n in window[1]]
        return self.ConvTranspose(x, w, self.bias(filters, x, w), group=groups, **attributes)

    def pool(self, kind, x, window):
        attributes = self.window(*window) | {"ceil_mode": int(self.chance(0.25))}
        if kind == "Average":
            attributes["count_include_pad"] = self.between(0, 1)
        return self.emit(f"{kind}Pool", x, **attributes)

    def resampling(self):
        mode = self.one_of("nearest", "nearest", "linear", "linear", "cubic")
        attributes = {
            "mode": mode,
            "coordinate_transformation_mode": self.one_of(
                "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
            ),
        }
        if mode == "nearest":
            ties = self.one_of("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
            attributes |= {"nearest_mode": ties, "roughness": 0}
        elif self.opset >= 18 and self.chance(0.1):
            attributes["antialias"] = 1
        return attributes

    def resize(self, x, factors):
        attributes = self.resampling()
        none = np.zeros(0, np.float32) if self.opset < 13 else None
        if fixed(*x.shape) and self.chance(0.4):
            sizes = [max(1, round(n * f)) for n, f in zip(x.shape[2:], factors, strict=True)]
            return self.Resize(x, none, none, x.shape[:2] + sizes, **attributes)
        return self.Resize(x, none, np.float32([1, 1, *factors]), **attributes)

    def blocks(self, x, size, to_space):
        if to_space:
            return self.DepthToSpace(x, blocksize=size, mode=self.one_of("DCR", "CRD"))
        return self.SpaceToDepth(x, blocksize=size)

    # The rest take extents as values: scalars, or Python's numbers.

    def shape_of(self, x):
        return self.Shape(x)

    def length(self, x, axis):
        form = self.between(0, 3)
        if form == 0 and self.opset >= 15:
            return self.squeeze(self.Shape(x, start=axis, end=axis + 1), [0])
        if form == 1:
            return self.squeeze(self.Slice(self.Shape(x), [axis], [axis + 1]), [0])
        if form == 2 and x.rank == 1:
            return self.Size(x)
        return self.Gather(self.Shape(x), self.one_of(axis, axis - x.rank))

    def vector(self, numbers):
        parts = [self.unsqueeze(n, 0) if isinstance(n, Value) else [n] for n in numbers]
        return self.Concat(*parts, axis=0)

    def quotient(self, a, b):
        return self.Div(a, b)

    def remainder(self, a, b):
        return self.Mod(a, b)

    def filled(self, shape, value):
        return self.ConstantOfShape(self.vector(shape), value=(value.data[0].item(), value.dtype))

    def broadcast(self, x, shape):
        return self.Expand(x, shape)

    def slice_axis(self, x, axis, first, end, step=1):
        return self.Slice(x, self.vector([first]), self.vector([end]), [axis], [step])

    def pad_axis(self, x, axis, before, after):
        amounts = [n if i == axis else 0 for n in (before, after) for i in range(x.rank)]
        mode = "edge" if not x.empty and self.chance(0.2) else None
        return self.Pad(x, self.vector(amounts), mode=mode)

    def with_row(self, x, place, row):
        return self.ScatterND(x, self.Reshape(place, [1, 1]), row, roughness=0)

    def split_by(self, x, sizes, axis):
        return self.Split(x, self.vector(sizes), axis=axis, outputs=len(sizes))

    def resize_to(self, x, sizes):
        shape = self.Concat(self.Slice(self.Shape(x), [0], [2]), self.vector(sizes), axis=0)
        return self.Resize(x, None, None, shape, **self.resampling())

    def top_of(self, x, count):
        return self.TopK(x, self.vector([count]), outputs=2)

    def true_places(self, mask):
        return self.Transpose(self.NonZero(mask))

    def sequence(self, op, *operands, **attributes):
        """No other recipe may pick it."""
        items = self.emit(op, *operands, **attributes)
        items.sequence = True
        return self.values.pop()
