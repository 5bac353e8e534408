"""Each rule against finite differences in float64, and the kernels against that in float32."""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph
from support.trainer_cases import differences_along, saved

SHAPE = (2, 3, 4)
INDICES = np.array([2, 0, -1, 2])


class Case(Graph):
    """`w` is a weight of the case's type."""

    def __init__(self, dtype):
        super().__init__(opset=23)
        self.dtype, self.names = dtype, []

    def w(self, *shape, low=None, high=None, zeros=()):
        array = random_array(shape, np.float32, len(self.names)).astype(self.dtype)
        if low is not None:
            array = (low + (high - low) / (1 + np.exp(-array))).astype(self.dtype)
        array.flat[list(zeros)] = 0
        self.names.append(self.constant(array))
        return self.names[-1]

    def number(self, value):
        return self.constant(value, self.dtype)


def unary(op, low=None, high=None, **attributes):
    return lambda g: g.node(op, g.w(*SHAPE, low=low, high=high), **attributes)


def binary(op, low=None, high=None, **attributes):
    return lambda g: g.node(
        op, g.w(2, 1, 4, low=low, high=high), g.w(3, 1, low=low, high=high), **attributes
    )


def conv(op, x, w, **attributes):
    return lambda g: g.node(op, g.w(*x), g.w(*w), **attributes)


def pool(op, x=(2, 3, 7, 6), **attributes):
    return lambda g: g.node(op, g.w(*x), **attributes)


def scatter(reduction):
    return lambda g: g.ScatterND(
        g.w(3, 4), np.array([[2], [0], [2]]), g.w(3, 4), reduction=reduction
    )


def resize(mode, sizes):
    return lambda g: g.Resize(g.w(1, 2, 4, 5), None, None, np.array([1, 2, *sizes]), mode=mode)


def recurrent(op, gates, outputs=2, lengths=None, **attributes):
    def build(g):
        ways = 2 if attributes.get("direction") == "bidirectional" else 1
        weights = g.w(ways, gates * 3, 4), g.w(ways, gates * 3, 3), g.w(ways, gates * 6)
        given = None if lengths is None else np.array(lengths, np.int32)
        first = g.w(ways, 2, 3)
        y, *last = g.node(
            op, g.w(5, 2, 4), *weights, given, first, outputs=outputs, hidden_size=3, **attributes
        )
        return g.Sum(y, *last)

    return build


def attention(mask=None, groups=4, **attributes):
    def build(g):
        heads = g.w(2, 4, 5, 8), g.w(2, groups, 5, 8), g.w(2, groups, 5, 6)
        return g.Attention(*heads, mask(g) if mask else None, **attributes)

    return build


def shared(g):
    w = g.w(4, 4)
    return g.MatMul(g.Tanh(g.Gather(w, INDICES)), g.Transpose(w))


def overlapping_slices(g):
    w = g.w(6, 3)
    parts = [g.Slice(w, [start], [start + 3], [0]) for start in (0, 2, 3, 0)]
    return g.Mul(g.Sum(*parts), g.Slice(g.Slice(w, [1], [4], [0]), [1], [2], [1]))


def scaled_conv(g):
    y = g.Conv(g.w(2, 3, 6, 6), g.w(4, 3, 3, 3), g.w(4), pads=[1] * 4)
    statistics = g.number([0.1, -0.2, 0.3, 0]), g.number([0.5, 1, 2, 4])
    return g.Relu(g.BatchNormalization(y, g.w(4), g.w(4), *statistics))


ANYWHERE = """Abs Neg Exp Sin Cos Atan Sinh Cosh Tanh Asinh Erf Sigmoid Softplus Softsign Relu
    LeakyRelu Elu Selu Celu HardSigmoid HardSwish Mish Gelu ThresholdedRelu Softmax LogSoftmax
    Transpose Flatten LpNormalization"""
REDUCTIONS = "Sum Mean Max Min Prod L1 L2 LogSumExp SumSquare"
CASES = {
    **{op: unary(op) for op in ANYWHERE.split()},
    **{op: unary(op, -0.9, 0.9) for op in ("Tan", "Asin", "Acos", "Atanh")},
    **{op: unary(op, 1.2, 3) for op in ("Sqrt", "Log", "Acosh", "Reciprocal")},
    **{op: binary(op) for op in ("Add", "Sub", "Mul", "Min", "Max", "Mean")},
    **{op: binary(op, 0.5, 3) for op in ("Div", "Pow")},
    **{
        f"Reduce{op}": lambda g, op=op: g.node(f"Reduce{op}", g.w(*SHAPE), [0, 2])
        for op in REDUCTIONS.split()
    },
    **{f"scatter {kind}": scatter(kind) for kind in ("none", "add", "mul", "max", "min")},
    "fmod": binary("Mod", 0.5, 3, fmod=1),
    "gelu by tanh": unary("Gelu", approximate="tanh"),
    "wide hard swish": unary("HardSwish", -8, 8),
    "silu": lambda g: g.Mul(w := g.w(*SHAPE), g.Sigmoid(w)),
    "prelu": lambda g: g.PRelu(g.w(*SHAPE), g.w(3, 1)),
    "clip": lambda g: g.Clip(g.w(*SHAPE), g.w(low=-1, high=0), g.w(low=0, high=1)),
    "where": lambda g: g.Where(g.Less(a := g.w(*SHAPE), b := g.w(4)), g.Mul(a, a), b),
    "beside floor": lambda g: g.Mul(w := g.w(*SHAPE), g.Floor(w)),
    "product with zeros": lambda g: g.ReduceProd(g.w(3, 4, zeros=[1, 4, 6]), [1]),
    "cumulative sum": lambda g: g.CumSum(g.w(*SHAPE), 1, exclusive=1, reverse=1),
    "top k": lambda g: g.TopK(g.w(*SHAPE), [2], axis=1, outputs=2)[0],
    "slice": lambda g: g.Slice(g.w(5, 6, 7), [4, 1, 6], [0, 6, 0], [0, 1, 2], [-2, 3, -1]),
    "overlapping slices": overlapping_slices,
    "expand": lambda g: g.Transpose(g.Expand(g.w(3, 1), SHAPE), perm=[2, 0, 1]),
    "tile": lambda g: g.Tile(g.w(2, 3), [2, 3]),
    "concat": lambda g: g.Concat(w := g.w(2, 3), g.w(2, 1), w, axis=1),
    "split": lambda g: g.Mul(*g.Split(g.w(2, 6), axis=1, num_outputs=3, outputs=3)[::2]),
    "pad": lambda g: g.Pad(g.w(*SHAPE), [0, 1, -1, 1, 0, 2]),
    "reflect": lambda g: g.Pad(g.w(*SHAPE), [0, 1, 2, 1, 0, 2], mode="reflect"),
    "gather": lambda g: g.Gather(g.w(*SHAPE), INDICES.reshape(2, 2), axis=1),
    "gather elements": lambda g: g.GatherElements(g.w(3, 4), INDICES[None]),
    "tied": shared,
    "depth to space": lambda g: g.DepthToSpace(g.w(1, 8, 2, 3), blocksize=2),
    "nearest": resize("nearest", [9, 3]),
    "linear": resize("linear", [8, 7]),
    "cubic": resize("cubic", [3, 11]),
    "grid sample": lambda g: g.GridSample(g.w(2, 3, 4, 5), g.w(2, 3, 2, 2, low=-1.1, high=1.1)),
    "matmul": lambda g: g.MatMul(g.w(*SHAPE), g.w(4, 5)),
    "batched matmul": lambda g: g.MatMul(g.w(2, 1, 3, 4), g.w(3, 4, 5)),
    "matrix by vector": lambda g: g.MatMul(g.w(3, 4), g.w(4)),
    "gemm": lambda g: g.Gemm(g.w(4, 3), g.w(5, 4), g.w(5), transA=1, transB=1, alpha=0.5),
    "einsum": lambda g: g.Einsum(g.w(*SHAPE), g.w(4, 2, 5), equation="abc,cad->db"),
    "conv": conv("Conv", (2, 3, 7, 6), (4, 3, 3, 2), pads=[1, 0, 2, 1]),
    "conv with wide padding": conv("Conv", (1, 2, 3, 3), (2, 2, 1, 2), pads=[2, 0, 1, 3]),
    "strided conv": conv(
        "Conv", (2, 4, 8, 9), (6, 2, 3, 3), strides=[2, 3], group=2, dilations=[2, 1]
    ),
    "depthwise": conv(
        "Conv", (2, 8, 6, 6), (8, 1, 3, 3), strides=[2, 2], group=8, auto_pad="SAME_UPPER"
    ),
    "depth multiplier": conv("Conv", (2, 3, 5, 5), (6, 1, 3, 3), group=3),
    "conv of a line": conv("Conv", (2, 3, 9), (4, 3, 4), strides=[2]),
    "conv of a volume": conv("Conv", (1, 2, 4, 5, 3), (3, 2, 2, 3, 2), pads=[1] * 6),
    "batch norm": scaled_conv,
    "transposed": conv(
        "ConvTranspose", (2, 4, 3, 4), (4, 3, 3, 3), strides=[2, 2], pads=[1, 0, 1, 1]
    ),
    "transposed in groups": conv(
        "ConvTranspose", (1, 4, 3, 3), (4, 3, 2, 3), strides=[3, 2], group=2, output_padding=[2, 1]
    ),
    "max pool": pool("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
    "dilated max pool": pool("MaxPool", kernel_shape=[2, 3], dilations=[2, 1]),
    "average": pool("AveragePool", kernel_shape=[3, 2], strides=[2, 1], pads=[1] * 4),
    "padded average": pool(
        "AveragePool",
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=[1] * 4,
        ceil_mode=1,
        count_include_pad=1,
    ),
    "global max": pool("GlobalMaxPool"),
    "response norm": pool("LRN", size=3, alpha=0.5),
    "layer norm": lambda g: g.LayerNormalization(g.w(*SHAPE), g.w(4), g.w(4)),
    "rms norm": lambda g: g.RMSNormalization(g.w(*SHAPE), g.w(3, 4), axis=1),
    "group norm": lambda g: g.GroupNormalization(g.w(2, 6, 3, 3), g.w(6), g.w(6), num_groups=2),
    "attention": attention(),
    "causal attention in groups": attention(groups=2, is_causal=1),
    "attention with a trained bias": attention(lambda g: g.w(4, 5, 5)),
    "masked attention": attention(lambda g: np.triu(np.ones((5, 5), bool), -1)),
    "rnn": recurrent("RNN", 1),
    "gru": recurrent("GRU", 3, linear_before_reset=1, direction="reverse", lengths=[5, 2]),
    "lstm": recurrent("LSTM", 4, outputs=3, direction="bidirectional", lengths=[3, 5]),
}


def prepared(name, dtype, folder):
    g = Case(dtype)
    content = g.build(g.Add(CASES[name](g), g.input("x", [], dtype)))
    feeds = {"x": np.array(0.25, dtype)}
    (y,) = rabbet.load(content, backend="reference").run(feeds).values()
    target = random_array(y.shape, np.float32, 99).astype(dtype)
    return content, saved(folder, content, f"{dtype.__name__}.onnx"), g.names, feeds, target


@pytest.mark.parametrize("name", CASES)
def test_each_rule(name, tmp_path):
    content, path, names, feeds, target = prepared(name, np.float64, tmp_path)
    exact = rabbet.Trainer(path, names, "mse", backend="reference").gradients(feeds, target)
    directions = {n: random_array(exact[n].shape, np.float64, 7) for n in names}
    for n, slope in differences_along(content, feeds, target, directions).items():
        assert np.sum(exact[n] * directions[n]) == pytest.approx(slope, rel=1e-6, abs=1e-8), n

    _, path, names, feeds, target = prepared(name, np.float32, tmp_path)
    found = rabbet.Trainer(path, names, "mse", threads=1).gradients(feeds, target)
    assert_same(found, {n: exact[n].astype(np.float32) for n in found})
