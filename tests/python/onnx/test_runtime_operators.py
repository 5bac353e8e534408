"""Single operators of ONNX Runtime's own domain, against it or, where its CPU lacks one, NumPy."""

import math

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.backends import everywhere, on_the_host
from support.onnx_builder import Graph, ort_run

MS = "com.microsoft"


def agrees(g, outputs, backend, feeds=None, precision="f32"):
    model = g.build(*([outputs] if isinstance(outputs, str) else outputs))
    feeds = g.feeds() | (feeds or {})
    assert_same(rabbet.load(model, backend).run(feeds), ort_run(model, feeds), precision)
    return model


def steps(*shape, seed=0):
    return np.abs(random_array(shape, seed=seed)) / 50 + 0.01


GROUPS = {
    "in_order": np.arange(96) // 32,
    "shuffled": np.random.default_rng(0).permutation(96) // 32,
    "uneven": np.random.default_rng(0).integers(0, 3, 96),
}


@on_the_host
@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("zeros", [None, "packed", "float"])
def test_few_bits_with_a_group_for_each_column(groups, zeros, backend):
    def build(points):
        g = Graph()
        operands = random_array([24, 3, 16], np.uint8), steps(24 * 3), points
        x, index = g.input("x", [2, 5, 96]), GROUPS[groups].astype(np.int32)
        y = g.MatMulNBits(x, *operands, index, domain=MS, K=96, N=24, bits=4, block_size=32)
        return g.build(y), g.feeds()

    packed = random_array([24, 2], np.uint8)
    floats = np.float32(np.stack([packed & 15, packed >> 4], 2).reshape(24, 4)[:, :3]).ravel()
    source, feeds = build({"packed": packed, "float": floats}.get(zeros))
    model = rabbet.load(source, backend)
    # Beside g_idx, ONNX Runtime overlooks zero points that are packed.
    assert_same(model.run(feeds), ort_run(*build(floats if zeros else None)))
    if backend == "cpu":
        kinds = [step["kind"] for step in model.plan()["steps"]]
        assert ("block_matmul" in kinds) == (groups != "uneven")


@on_the_host
@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("n", "k"), [(8, 64), (7, 21)])
def test_four_bits_from_a_table(kind, n, k, backend):
    g = Graph()
    operands = random_array([(n * k + 1) // 2], np.uint8), steps(-(-n * k // 16))
    x = g.input("x", [3, k])
    agrees(
        g, g.MatMulBnb4(x, *operands, domain=MS, K=k, N=n, block_size=16, quant_type=kind), backend
    )


@on_the_host
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_an_lstm_with_byte_weights(direction, per_channel, backend):
    g, ways = Graph(), 1 if direction == "forward" else 2
    shape = [ways, 48] if per_channel else [ways]
    w, r = (random_array([ways, n, 48], np.int8, seed=n) // 2 for n in (10, 12))
    rest = (
        steps(*shape) / 4,
        np.zeros(shape, np.int8),
        steps(*shape, seed=1) / 8,
        np.zeros(shape, np.int8),
    )
    operands = g.input("x", [6, 3, 10]), w, r, g.weight(ways, 96), None, None, None, None, *rest
    outputs = g.DynamicQuantizeLSTM(
        *operands, domain=MS, hidden_size=12, direction=direction, outputs=3
    )
    # ONNX Runtime also rounds the state to bytes, in each step.
    agrees(g, outputs, backend, precision="f16")


@on_the_host
@pytest.mark.parametrize("with_past", [False, True])
def test_attention_with_byte_weights(with_past, backend):
    g = Graph()
    x, w = g.input("x", [2, 5, 16], np.uint8), random_array([16, 48], np.int8) // 2
    past = g.input("past", [2, 2, 4, 3, 4]) if with_past else None
    zeros = np.uint8(120), np.zeros(48, np.int8)
    operands = x, w, g.weight(48), 0.01, steps(48) / 2, np.int32([5, 3]), *zeros, past
    outputs = g.QAttention(
        *operands, domain=MS, num_heads=4, unidirectional=int(with_past), outputs=1 + with_past
    )
    agrees(g, outputs, backend)


@on_the_host
def test_embeddings_of_bytes(backend):
    g = Graph()
    ids = [g.input(name, [2, 5], np.int32) for name in ("ids", "segments", "mask")]
    tables = [g.weight(*shape, dtype=np.uint8) for shape in ([9, 8], [6, 8], [2, 8], [8], [8])]
    rest = *steps(5), *random_array([5], np.uint8)
    y = g.QEmbedLayerNormalization(
        *ids[:2], *tables, ids[2], *rest, domain=MS, epsilon=1e-5, outputs=2
    )
    bits = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 0]])
    agrees(
        g, y[:1], backend, {"ids": np.int32([[1, 8, 3, 0, 2]] * 2), "segments": bits, "mask": bits}
    )


@everywhere
@pytest.mark.parametrize(("tokens", "past", "beams"), [(1, 4, 0), (1, 4, 2), (3, 0, 0), (3, 2, 0)])
def test_attention_over_a_shared_buffer(tokens, past, beams, backend):
    g = Graph()
    qkv = [g.input(name, [4, tokens, 16]) for name in "qkv"]
    caches = [g.input(name, [4, 2, 7, 8]) for name in ("keys", "values")]
    sources = np.random.default_rng(0).integers(0, 2, [2, 2, 7], np.int32) if beams else None
    length = g.input("length", [1], np.int32)
    operands = *qkv, g.weight(48), None, None, *caches, length, sources
    outputs = g.MultiHeadAttention(*operands, domain=MS, num_heads=2, unidirectional=1, outputs=3)
    model, feeds = g.build(*outputs), g.feeds() | {"length": np.int32([past])}
    found, expected = rabbet.load(model, backend).run(feeds), ort_run(model, feeds)
    assert_same(found[outputs[0]], expected[outputs[0]])
    # ONNX Runtime writes only the new rows, since it counts on one memory for both.
    for name, cache in zip(outputs[1:], caches, strict=True):
        feeds[cache][:, :, past : past + tokens] = expected[name][:, :, past : past + tokens]
        assert_same(found[name], feeds[cache])


@on_the_host
def test_attention_gives_its_scores(backend):
    g = Graph()
    qkv = g.input("q", [2, 3, 16]), g.input("k", [2, 5, 16]), g.input("v", [2, 5, 16])
    outputs = g.MultiHeadAttention(
        *qkv, None, None, g.weight(1, 2, 3, 5), domain=MS, num_heads=2, outputs=4
    )
    agrees(g, outputs, backend)


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
ACTIVATIONS = [
    {},
    {"activation_type": "gelu"},
    {"activation_type": "silu"},
    {"activation_type": "identity"},
    SWIGLU,
    SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.5},
]


@everywhere
@pytest.mark.parametrize("attributes", ACTIVATIONS, ids=str)
@pytest.mark.parametrize("normalize", [0, 1])
def test_a_mixture_of_experts(attributes, normalize, backend):
    g, rows = Graph(), 48 if "swiglu_fusion" in attributes else 24
    x, scores = g.input("x", [2, "n", 16]), g.input("scores", ["rows", 5])
    # Weights may be inputs too.
    down = g.input("down", [5, 16, 24]) if normalize else g.weight(5, 16, 24)
    operands = g.weight(5, rows, 16), g.weight(5, rows), down, g.weight(5, 16)
    y = g.MoE(
        x, scores, *operands, domain=MS, k=2, normalize_routing_weights=normalize, **attributes
    )
    model = g.build(y)
    loaded = rabbet.load(model, backend)
    for n in 1, 9, 4:
        feeds = g.feeds(n, n=n, rows=2 * n)
        assert_same(loaded.run(feeds), ort_run(model, feeds))


@on_the_host
@pytest.mark.parametrize(("bits", "block"), [(2, 0), (4, 0), (4, 32), (8, 0)])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(("normalize", "shares"), [(0, False), (1, False), (0, True), (1, True)])
def test_a_mixture_of_quantized_experts(bits, block, zeros, normalize, shares, backend):
    g, layers, points = Graph(), [], []
    for rows in 128, 64:
        scales = steps(5, rows, 64 // block) if block else steps(5, rows)
        layers += [
            g.weight(5, rows, 64 * bits // 8, dtype=np.uint8),
            scales * 8 / 2**bits,
            g.weight(5, rows),
        ]
        packed = [*scales.shape[:-1], math.ceil(scales.shape[-1] * bits / 8)]
        points.append(g.weight(*packed, dtype=np.uint8) if zeros else None)
    given = g.input("shares", [6, 5]) if shares else None
    operands = (
        g.input("x", [6, 64]),
        g.input("scores", [6, 5]),
        *layers,
        None,
        None,
        None,
        *points,
        None,
        given,
    )
    attributes = SWIGLU | ({"block_size": block} if block else {})
    y = g.QMoE(
        *operands,
        domain=MS,
        k=2,
        expert_weight_bits=bits,
        normalize_routing_weights=normalize,
        **attributes,
    )
    agrees(g, y, backend, {"shares": steps(6, 5)} if shares else {})


def silu(x):
    return x / (1 + np.exp(-x))


@on_the_host
def test_experts_with_a_third_matrix(backend):
    g = Graph()
    first, down, third = (random_array([3, 8, 8], seed=seed) for seed in range(3))
    operands = g.input("x", [4, 8]), g.input("scores", [4, 3]), first, None, down, None, third
    y = g.MoE(*operands, domain=MS, k=1, activation_type="silu", normalize_routing_weights=1)
    feeds = g.feeds()
    best = zip(feeds["x"], feeds["scores"].argmax(1), strict=True)
    expected = np.stack([down[e] @ (silu(first[e] @ x) * (third[e] @ x)) for x, e in best])
    assert_same(rabbet.load(g.build(y), backend).run(feeds)[y], expected)


@on_the_host
def test_the_fusions_for_diffusion_models(backend):
    """Each is compared with the standard operators that it stands for."""
    g = Graph()
    x, skip, rows = g.input("x", [2, 3, 5, 8]), g.input("skip", [2, 8]), g.input("rows", [2, 3, 8])
    scale, shift, bias, w, matrix = (
        g.weight(8),
        g.weight(8),
        g.weight(8),
        g.weight(4, 3, 3, 8),
        g.weight(8, 8),
    )
    first = lambda value: g.Transpose(value, perm=[0, 3, 1, 2])  # noqa: E731
    last = lambda value: g.Transpose(value, perm=[0, 2, 3, 1])  # noqa: E731
    total = g.Add(g.Add(x, g.Unsqueeze(skip, [1, 2])), bias)
    normal = last(g.GroupNormalization(first(total), scale, shift, num_groups=4))
    left, right = g.Split(g.Add(rows, bias), axis=2, num_outputs=2, outputs=2)
    plain = [
        normal,
        g.Mul(normal, g.Sigmoid(normal)),
        g.Mul(left, g.Gelu(right)),
        g.Add(g.Add(rows, bias), rows),
        last(g.Conv(first(x), first(w), pads=[1] * 4)),
        g.Gelu(g.Add(g.MatMul(rows, matrix), bias), approximate="tanh"),
    ]
    feeds = g.feeds()
    expected = ort_run(g.build(*plain), feeds)
    fused = [
        g.GroupNorm(total, scale, shift, domain=MS, groups=4, activation=0),
        g.SkipGroupNorm(x, scale, shift, skip, bias, domain=MS, groups=4, activation=1),
        g.BiasSplitGelu(rows, bias, domain=MS),
        g.BiasAdd(rows, bias, rows, domain=MS),
        g.NhwcConv(x, w, domain=MS, pads=[1] * 4),
        g.GemmFastGelu(rows, matrix, bias, domain=MS),
    ]
    found = rabbet.load(g.build(*fused), backend).run(feeds)
    assert_same(list(found.values()), list(expected.values()))


@on_the_host
@pytest.mark.parametrize("both_ways", [0, 1])
def test_t5s_relative_position_bias(both_ways, backend):
    g, table, buckets = Graph(), random_array([32, 3]), 32 >> both_ways
    lengths = g.input("queries", [], np.int64), g.input("keys", [], np.int64)
    stored = table.T.reshape(32, 3)
    y = g.RelativePositionBias(
        stored, *lengths, domain=MS, is_bidirectional=both_ways, max_distance=128
    )
    offset = np.arange(200) - np.arange(200)[:, None]
    exact = buckets // 2
    firsts = [*range(1, exact), *np.geomspace(exact, 128, exact + 1)[:-1].round(6)]
    bucket = np.digitize(np.abs(offset) if both_ways else -offset, firsts)
    expected = table[bucket + both_ways * buckets * (offset > 0)].transpose(2, 0, 1)[None]
    found = rabbet.load(g.build(y), backend).run({"queries": 200, "keys": 200})
    assert_same(found[y], expected)


def test_blocks_of_channels_for_another_processor_are_refused():
    g = Graph()
    y = g.Conv(g.input("x", [1, 3, 4, 4]), g.weight(12, 3, 1, 1), domain=f"{MS}.nchwc")
    with pytest.raises(rabbet.Error, match="optimized for another kind of processor"):
        rabbet.load(g.build(y)).run(g.feeds())
