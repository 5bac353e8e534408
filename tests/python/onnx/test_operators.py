"""What ONNX's own suite leaves out, against ONNX Runtime."""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.backends import on_the_host
from support.onnx_builder import Graph, ort_run

MS = "com.microsoft."
f32, i32, u8, i8 = np.float32, np.int32, np.uint8, np.int8


class Fed:
    """An operand that is an input of the model. Any other is a constant."""

    def __init__(self, value):
        self.value = np.asarray(value)


def w(*shape, dtype=f32):
    return random_array(shape, dtype, seed=[1, *shape])


def x(*shape, dtype=f32, seed=0):
    return Fed(random_array(shape, dtype, seed=[2, seed, *shape]))


def qkv(*shapes):
    return [x(*shape, seed=seed) for seed, shape in enumerate(shapes)]


def case(op, *operands, opset=21, **attributes):
    return pytest.param(op, operands, opset, attributes, id=op)


def layer(op, *more, directions=1, **attributes):
    width = 5 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    weights = w(directions, width, 4), w(directions, width, 5) / 2, w(directions, 2 * width)
    outputs = 3 if op == "LSTM" else 2
    return case(op, x(6, 3, 4), *weights, *more, hidden_size=5, outputs=outputs, **attributes)


def resize(size, **attributes):
    return case("Resize", x(1, 3, 7, 10), None, None, [1, 3, *size], **attributes)


BOTH = {"directions": 2, "direction": "bidirectional"}
LENGTHS = Fed(i32([6, 2, 0]))
BOXES = Fed(f32([[0, 1, 6, 7], [-3, -2, 3.5, 4], [5, 5, 14, 12], [2, 2, 2, 2]]))
FLAGS = Fed(i32([[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]]))

STANDARD = [
    case("Upsample", x(1, 2, 3, 4), f32([1, 1, 2, 1.5]), opset=9),
    case("Upsample", x(1, 2, 3, 4), scales=[1.0, 1.0, 2.0, 3.0], mode="linear", opset=7),
    case("Resize", x(1, 2, 9, 8), f32([1, 1, 0.6, 1.7]), opset=10),
    case("Resize", x(1, 2, 10), f32([]), f32([1, 1, 0.7]), mode="linear", opset=11),
    resize([19, 23], coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    resize([1, 23], coordinate_transformation_mode="pytorch_half_pixel", mode="linear"),
    resize([13, 4], coordinate_transformation_mode="align_corners", mode="cubic"),
    resize([3, 4], mode="linear", antialias=1, exclude_outside=1),
    case("Slice", x(5, 6), starts=[1, -4], ends=[100, -1], opset=9),
    case("Slice", x(5, 6), [-1, 2**63 - 1], [-(2**63), 1], [0, 1], [-2, -1]),
    case("Pad", x(2, 3), pads=[0, 1, 1, 2], value=1.5, opset=10),
    case("Pad", x(2, 3), [0, 1, 1, -1], Fed(f32(2))),
    case("Clip", x(9), min=-0.5, opset=10),
    case("Split", x(7, 2), split=[2, 0, 5], outputs=3, opset=11),
    case("Squeeze", x(1, 3, 1)),
    case("Hardmax", x(0, 8), axis=0),
    case("Range", Fed(f32(0.5)), Fed(f32(-2)), -0.3),
    case("ImageScaler", x(1, 3, 2, 2), scale=0.5, bias=[1.0, 2.0, 3.0], opset=8),
    case("TopK", x(3, 6), k=2, outputs=2, opset=9),
    case("LogSoftmax", x(2, 3, 4), opset=11),
    case("Hardmax", x(2, 3, 4), opset=11),
    case("ReduceSum", x(2, 3, 4), axes=[-1, 0], keepdims=0, opset=11),
    case(
        "BatchNormalization",
        x(2, 3, 4),
        w(3, 4),
        w(3, 4),
        w(3, 4),
        w(3, 4) ** 2,
        spatial=0,
        opset=7,
    ),
    case("GroupNormalization", x(2, 6, 3, 2), w(6), w(6), num_groups=3),
    case("LRN", x(1, 7, 2, 3), size=5, alpha=0.3),
    case("Conv", x(1, 4, 11), w(6, 2, 3), w(6), group=2, dilations=[2], pads=[4, 0]),
    case("Conv", x(1, 2, 4, 5, 6), w(3, 2, 2, 3, 2), strides=[1, 2, 3], auto_pad="SAME_LOWER"),
    case("ConvTranspose", x(2, 4, 5), w(4, 3, 4), w(6), group=2, strides=[2], pads=[1, 1]),
    case("ConvTranspose", x(1, 2, 3, 4), w(2, 3, 3, 3), strides=[2, 2], output_shape=[6, 8]),
    case("ConvTranspose", x(1, 2, 3, 4), w(2, 3, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"),
    case(
        "MaxPool", x(2, 3, 7, 6), kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 0], outputs=2
    ),
    case("GlobalLpPool", x(2, 3, 4, 5), p=3),
    case(
        "MaxRoiPool",
        x(2, 3, 9, 9),
        Fed(f32([[1, 0, 1, 6, 7], [0, 4, 4, 12, 5]])),
        pooled_shape=[2, 3],
    ),
    case("RoiAlign", x(2, 3, 9, 9), BOXES, Fed([0, 1, 1, 0]), output_height=2, output_width=3),
    case("GridSample", x(2, 3, 4, 5), x(2, 3, 6, 2), mode="cubic", padding_mode="reflection"),
    case("GridSample", x(2, 3, 4, 5), x(2, 3, 6, 2), padding_mode="border", align_corners=1),
    # The point lies 1.4999965 pixels outside.
    case(
        "GridSample",
        x(1, 1, 2, 80),
        Fed(f32([[[[-1.0379746, 0.9]]]])),
        mode="nearest",
        padding_mode="reflection",
        align_corners=1,
    ),
    case("Col2Im", x(2, 45, 12), [7, 9], [3, 3], strides=[2, 2]),
    case("Col2Im", x(1, 18, 12), [8, 10], [2, 3], strides=[2, 3]),
    case("Col2Im", x(1, 24, 12), [4, 6, 6], [2, 2, 3], strides=[2, 2, 3]),
    case("OneHot", Fed([2, -1, 2**32 + 1, -(2**32), 4]), np.int64(4), f32([0, 1])),
    case("Einsum", x(2, 3, 4), x(4, 5), x(2, 5), equation="bij,jk,bk->ib"),
    case("Einsum", x(2, 1, 3, 4), x(1, 5, 4, 3), equation="...ij,...jk"),
    case("Einsum", x(3, 2, 3), x(4), equation="iji,k->kji"),
    case("DFT", x(2, 1024, 2)),
    case("DFT", x(2, 9, 2), np.int64(16), inverse=1),
    case("STFT", x(2, 3000, 1), np.int64(160), w(1024), np.int64(1024)),
    case("Unique", Fed([3, 1, 3, 2**62 + 1, 2**62, 1]), sorted=0, outputs=4),
    case("NonZero", Fed(np.zeros((2, 3), f32))),
    case("MatMulInteger", x(3, 9, dtype=u8), w(9, 4, dtype=u8), Fed(u8(7)), w(4, dtype=u8)),
    layer("LSTM", **BOTH),
    layer("LSTM", LENGTHS, x(2, 3, 5), x(2, 3, 5, seed=1), **BOTH),
    layer("LSTM", None, None, None, w(1, 15), clip=0.7),
    layer("LSTM", input_forget=1),
    layer(
        "LSTM",
        activations=["HardSigmoid", "Tanh", "Relu"],
        activation_alpha=[0.3],
        activation_beta=[0.4],
    ),
    layer("GRU", linear_before_reset=1, **BOTH),
    layer("GRU", LENGTHS, direction="reverse"),
    layer("GRU", activations=["Sigmoid", "Softsign"]),
    layer("RNN", activations=["Relu", "Tanh"], **BOTH),
]

MICROSOFT = [
    case(
        MS + "FusedConv",
        x(1, 3, 5, 5),
        w(4, 3, 3, 3),
        w(4),
        activation="Clip",
        activation_params=[0.0, 2.0],
    ),
    case(MS + "FusedConv", x(1, 3, 5, 5), w(4, 3, 3, 3), w(4), x(1, 4, 3, 3), activation="Relu"),
    case(
        MS + "FusedGemm",
        x(3, 4),
        w(5, 4),
        w(5),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    case(MS + "FusedMatMul", x(2, 4, 3), x(2, 5, 4), transA=1, transB=1, alpha=0.5),
    case(MS + "FusedMatMul", x(3, 2, 4), x(5, 2, 4), transBatchA=1, transBatchB=1, transB=1),
    case(MS + "Gelu", x(33)),
    case(MS + "BiasGelu", x(3, 8), w(8)),
    case(MS + "FastGelu", x(3, 8), w(8)),
    case(MS + "QuickGelu", x(33)),
    case("SimplifiedLayerNormalization", x(2, 3, 8), w(8), opset=14),
    case("LayerNormalization", x(2, 3, 8), w(3, 8), axis=1, opset=11),
    case(
        MS + "SkipLayerNormalization",
        *qkv((2, 3, 8), (2, 3, 8)),
        w(8),
        w(8) + 1,
        w(8) * 2,
        outputs=["y", "", "", "sum"],
    ),
    case(MS + "SkipSimplifiedLayerNormalization", *qkv((2, 3, 8), (2, 3, 8)), w(8), w(8) * 2),
    case(
        MS + "EmbedLayerNormalization",
        Fed(i32([[1, 6, 3, 0, 0], [2, 2, 5, 4, 1]])),
        FLAGS,
        w(7, 8),
        w(9, 8),
        w(2, 8),
        w(8),
        w(8) + 1,
        FLAGS,
        outputs=2,
    ),
    case(MS + "Attention", x(2, 5, 8), w(8, 24), w(24), Fed(i32([5, 2])), num_heads=2),
    case(MS + "Attention", x(2, 5, 8), w(8, 24), w(24), Fed(i32([5, 4, 0, 2])), num_heads=2),
    case(
        MS + "Attention",
        x(2, 5, 8),
        w(8, 20),
        w(20),
        FLAGS,
        None,
        x(1, 2, 5, 5),
        num_heads=2,
        qkv_hidden_sizes=[4, 4, 12],
    ),
    case(
        MS + "Attention",
        x(2, 2, 8),
        w(8, 24),
        w(24),
        FLAGS,
        x(2, 2, 2, 3, 4),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    case(
        MS + "MultiHeadAttention",
        *qkv((2, 3, 8), (2, 5, 8), (2, 5, 4)),
        w(20),
        FLAGS,
        num_heads=2,
        scale=0.3,
    ),
    case(MS + "MultiHeadAttention", *qkv((2, 3, 8), (2, 2, 5, 4), (2, 2, 5, 4)), num_heads=2),
    case(
        MS + "MultiHeadAttention",
        *qkv(*[(2, 2, 8)] * 3),
        None,
        None,
        None,
        *qkv(*[(2, 2, 3, 4)] * 2),
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    case(MS + "RotaryEmbedding", x(2, 3, 16), Fed([[0, 1, 2], [4, 5, 6]]), w(9, 4), w(9, 4) + 1),
    case(
        MS + "RotaryEmbedding",
        x(2, 2, 3, 8),
        Fed([4]),
        w(9, 2),
        w(9, 2) + 1,
        interleaved=1,
        rotary_embedding_dim=4,
        num_heads=2,
    ),
    case(
        MS + "GroupQueryAttention",
        *qkv((1, 4, 64), (1, 4, 32), (1, 4, 32), (1, 2, 0, 16), (1, 2, 0, 16)),
        Fed(i32([3])),
        i32(4),
        num_heads=4,
        kv_num_heads=2,
        local_window_size=2,
        outputs=3,
    ),
    case(
        MS + "GroupQueryAttention",
        x(2, 1, 128),
        None,
        None,
        *qkv(*[(2, 2, 5, 16)] * 2),
        Fed(i32([5, 5])),
        i32(6),
        w(9, 8),
        w(9, 8) / 2,
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
        outputs=3,
    ),
    case(
        MS + "MatMulNBits", x(3, 64), w(5, 2, 16, dtype=u8), w(10), K=64, N=5, bits=4, block_size=32
    ),
    case(
        MS + "MatMulNBits",
        x(3, 40),
        w(5, 3, 8, dtype=u8),
        w(15),
        w(10, dtype=u8),
        None,
        w(5),
        K=40,
        N=5,
        bits=4,
        block_size=16,
    ),
    case(MS + "DynamicQuantizeMatMul", x(3, 9), w(9, 4, dtype=u8), w(4), w(4, dtype=u8), w(4)),
    case(
        MS + "MatMulIntegerToFloat",
        x(3, 9, dtype=u8),
        w(9, 4, dtype=u8),
        0.1,
        w(4),
        u8(3),
        w(4, dtype=u8),
    ),
]

A, B, Y = (
    (x(1, 4, 5, 6, dtype=u8), 0.05, u8(120)),
    (x(1, 4, 5, 6, dtype=u8, seed=1), 0.03, u8(90)),
    (0.07, u8(128)),
)
STEPS = np.linspace(0.002, 0.004, 3, dtype=f32)
QUANTIZED = [
    case(
        "QLinearConv",
        *A,
        w(3, 4, 3, 3, dtype=i8) // 2,
        STEPS,
        i8([0] * 3),
        *Y,
        i32([900, -70, 0]),
        pads=[1] * 4,
    ),
    case(
        MS + "QGemm",
        x(2, 9, dtype=u8),
        *A[1:],
        w(3, 9, dtype=i8) // 2,
        STEPS,
        i8([0] * 3),
        i32([900, -70, 0]),
        *Y,
        transB=1,
        alpha=0.5,
    ),
    case(MS + "QLinearAdd", *A, *B, *Y),
    case(MS + "QLinearMul", *A, *B, *Y),
    case(MS + "QLinearConcat", *Y, *A, *B, axis=1),
    case(MS + "QLinearWhere", x(1, 4, 5, 6, dtype=bool), *A, *B, *Y),
    case(MS + "QLinearLeakyRelu", *A, *Y, alpha=0.2),
    case(MS + "QLinearSigmoid", *A, 1 / 256, u8(0)),
    case(MS + "QLinearAveragePool", *A, *Y, kernel_shape=[2, 3], channels_last=1),
    case(MS + "QLinearGlobalAveragePool", *A, *Y),
]


def compare(op, operands, opset, attributes, backend, steps=0):
    g, feeds = Graph(opset), {}
    names = list(operands)
    for index, operand in enumerate(operands):
        if isinstance(operand, Fed):
            names[index] = g.input(f"x{index}", operand.value.shape, operand.value.dtype)
            feeds[names[index]] = operand.value
    domain, _, kind = op.rpartition(".")
    results = g.node(kind, *names, domain=domain, **attributes)
    results = [results] if isinstance(results, str) else [name for name in results if name]
    # Only the runtimes know the types that these operators give.
    source = g.build(*[g.Cast(name, to=1) if domain else name for name in results])
    found, expected = rabbet.load(source, backend=backend).run(feeds), ort_run(source, feeds)
    if steps:
        found, expected = ({k: v.astype(int) for k, v in o.items()} for o in (found, expected))
    assert_same(found, expected, steps=steps)


@on_the_host
@pytest.mark.parametrize(("op", "operands", "opset", "attributes"), STANDARD + MICROSOFT)
def test_agrees_with_onnx_runtime(op, operands, opset, attributes, backend):
    compare(op, operands, opset, attributes, backend)


@on_the_host
@pytest.mark.parametrize(("op", "operands", "opset", "attributes"), QUANTIZED)
def test_is_within_a_step_of_onnx_runtime(op, operands, opset, attributes, backend):
    compare(op, operands, opset, attributes, backend, steps=1)


def test_the_phase_of_silence_is_a_number():
    g = Graph()
    spectrum = g.STFT(g.input("x", [1, 8, 1]), np.int64(4), None, np.int64(4))
    phase = g.Atan(g.Div(g.Gather(spectrum, 1, axis=3), g.Gather(spectrum, 0, axis=3)))
    assert np.isfinite(rabbet.load(g.build(phase)).run({"x": np.ones((1, 8, 1), f32)})[phase]).all()


def test_random_numbers_have_their_distributions():
    g, n = Graph(), 40_000
    source = g.build(
        g.RandomNormal(shape=[n], mean=3.0, scale=2.0),
        g.RandomUniformLike(np.zeros(n, f32), low=-1.0, high=5.0),
        g.Bernoulli(np.full(n, 0.2, f32)),
        g.Multinomial(np.log(f32([[0.1, 0.6, 0.3]])), sample_size=n),
    )
    normal, uniform, coins, classes = rabbet.load(source, seed=1).run({}).values()
    assert [normal.mean(), normal.std()] == pytest.approx([3, 2], abs=0.05)
    assert np.mean(abs(normal - 3) < 2) == pytest.approx(0.683, abs=0.01)
    assert np.quantile(uniform, [0, 0.5, 1]) == pytest.approx([-1, 2, 5], abs=0.05)
    assert coins.mean() == pytest.approx(0.2, abs=0.01)
    assert np.bincount(classes[0]) / n == pytest.approx([0.1, 0.6, 0.3], abs=0.01)


def test_a_seed_repeats_the_series_of_runs():
    g = Graph()
    source = g.build(g.Sub(g.RandomNormal(shape=[8]), g.RandomNormal(shape=[8]), outputs=["y"]))

    def series(seed):
        model = rabbet.load(source, seed=seed)
        return [model.run({})["y"].tolist() for _ in range(2)]

    first, second = series(1)
    assert series(1) == [first, second] != series(2)
    assert first != second and all(first)


def test_causal_attention_of_unequal_lengths_is_refused():
    g = Graph()
    q, k = g.input("q", [1, 3, 8]), g.input("k", [1, 5, 8])
    y = g.MultiHeadAttention(q, k, k, num_heads=2, unidirectional=1, domain="com.microsoft")
    with pytest.raises(rabbet.Error, match="'unidirectional' .* 5 for 3"):
        rabbet.load(g.build(y)).run(g.feeds())
