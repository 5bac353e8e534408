"""Weights that are quantized in blocks, or alone: the answers, and that they stay packed."""

import numpy as np
import onnx
import pytest
import rabbet
from ml_dtypes import float8_e4m3fn, int2, int4, uint2, uint4
from support.arrays import assert_same, random_array
from support.backends import everywhere, on_the_host
from support.onnx_builder import Graph, ort_run
from support.plans import assert_stays_packed, step_kinds

MS = {"domain": "com.microsoft"}
RANGES = {int2: (-2, 2), uint2: (0, 4), int4: (-8, 8), uint4: (0, 16)}


def codes(shape, dtype, seed=1):
    if dtype not in RANGES:
        return random_array(shape, dtype, seed)
    return np.random.default_rng(seed).integers(*RANGES[dtype], shape).astype(dtype)


def scales(shape, dtype=np.float32, seed=2):
    return np.asarray(np.random.default_rng(seed).uniform(0.01, 0.03, shape)).astype(dtype)


def few_bits(g, x, n, k, bits=4, block=32, zeros=None, bias=False, dtype=np.float32, **more):
    blocks, seed = -(-k // block), len(g.constants)
    zero = {
        None: None,
        "packed": codes((n, -(-blocks * bits // 8)), np.uint8, seed + 1),
        "float": (scales((n, blocks)) * 2**bits * 25).astype(dtype),
    }[zeros]
    weights = codes((n, blocks, block * bits // 8), np.uint8, seed)
    operands = weights, scales((n, blocks), dtype, seed), zero, None
    bias = g.weight(n, dtype=dtype) if bias else None
    return g.MatMulNBits(x, *operands, bias, K=k, N=n, bits=bits, block_size=block, **MS, **more)


def typed(g, y, dtype):
    """ONNX cannot infer the types of ONNX Runtime's own operators."""
    return g.Cast(y, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def check(g, *outputs, feeds=None, backend="cpu", packed=True, **limits):
    model, feeds = g.build(*outputs), feeds or g.feeds()
    assert_same(rabbet.load(model, backend).run(feeds), ort_run(model, feeds))
    return assert_stays_packed(model, feeds, **limits) if packed and backend == "cpu" else None


@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("k, block", [(256, 32), (200, 64), (77, 16), (40, 128)])
def test_matmul_of_few_bits(bits, zeros, k, block):
    g = Graph()
    y = few_bits(g, g.input("x", [2, 3, k]), 37, k, bits, block, zeros, bias=True)
    assert step_kinds(check(g, y, slack=3)) == ["block_matmul"]


@everywhere
@pytest.mark.parametrize("zeros, dtype", [("float", np.float32), ("packed", np.float16)])
def test_matmul_of_few_bits_with_other_floats(backend, zeros, dtype):
    g = Graph()
    x = g.input("x", [3, 512], dtype)
    y = few_bits(g, x, 64, 512, zeros=zeros, dtype=dtype)
    check(g, typed(g, y, dtype), backend=backend)


@on_the_host
@pytest.mark.parametrize("level", [0, 1, 2, 3, 4])
def test_only_accuracy_level_four_rounds_activations(backend, level):
    def product(x, level):
        g = Graph()
        y = few_bits(g, g.input("x", x.shape), 48, 128, accuracy_level=level)
        return g.build(y), {"x": x}

    x = random_array((5, 128))
    blocks = x.reshape(5, 4, 32)
    step = np.abs(blocks).max(-1, keepdims=True) / 127
    rounded = (np.round(blocks / step) * step).reshape(x.shape)
    model, feeds = product(x, level)
    expected = ort_run(*product(rounded if level == 4 else x, 0))
    assert_same(rabbet.load(model, backend).run(feeds), expected)


def test_weights_of_few_bits_as_inputs():
    g = Graph()
    given = [g.input("b", [8, 3, 16], np.uint8), g.input("s", [8, 3]), g.input("z", [8, 2], "u1")]
    y = g.MatMulNBits(g.input("x", [2, 96]), *given, K=96, N=8, block_size=32, **MS)
    check(g, y, packed=False)


def test_an_omitted_projection():
    g = Graph()
    empty = np.zeros((0, 1, 16), np.uint8), np.zeros((0, 1), np.float32)
    x, sizes = g.input("x", [2, 32]), {"K": 32, "N": 5, "block_size": 32}
    check(g, g.MatMulNBits(x, *empty, None, None, g.weight(5), **sizes, **MS), packed=False)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"bits": 3}, "'bits' is 3"),
        ({"N": 9}, "B must hold 9 rows of 32"),
        ({"K": 48}, "rows of 64 cannot multiply weights of 48"),
        ({"block_size": 16}, "scales must hold 8 rows of 4"),
        ({"block_size": 0}, "block_size"),
        ({"weight_prepacked": 1}, "weight_prepacked"),
    ],
)
def test_bad_products_are_refused(change, message):
    g, attributes = Graph(), {"K": 64, "N": 8, "block_size": 32} | change
    operands = codes((8, 2, 16), np.uint8), scales((8, 2))
    y = g.MatMulNBits(g.input("x", [1, 64]), *operands, **attributes, **MS)
    with pytest.raises(rabbet.Error, match=message):
        rabbet.load(g.build(y)).run(g.feeds())


def decoder_layer(g, x, width):
    q, k, v = (few_bits(g, x, n, width, bias=n == width) for n in (width, 64, 64))
    heads = [g.Reshape(part, np.array([1, 0, -1, 32])) for part in (q, k, v)]
    x = g.Add(x, few_bits(g, g.Mul(q, 0.5), width, width, bias=True))
    gate, up = few_bits(g, x, 192, width), few_bits(g, x, 192, width)
    return *heads, few_bits(g, g.Mul(g.Mul(gate, g.Sigmoid(gate)), up), width, 192)


@everywhere
@pytest.mark.parametrize("tokens", [1, 7])
def test_projections_merge_and_keep_their_epilogues(backend, tokens):
    g = Graph()
    outputs = decoder_layer(g, g.input("x", [1, tokens, 128]), 128)
    if plan := check(g, *outputs, backend=backend):
        # One Map scales the queries, and the others are epilogues.
        assert [step_kinds(plan).count(kind) for kind in ("block_matmul", "map")] == [5, 1]


def test_unlike_siblings_stay_apart():
    g = Graph()
    x = g.input("x", [2, 128])
    kinds = [{}, {}, {"bits": 8}, {"block": 64}, {"zeros": "packed"}, {"zeros": "float"}]
    plan = check(g, *(few_bits(g, x, 32, 128, **kind) for kind in kinds))
    assert step_kinds(plan).count("block_matmul") == 5


def dequantized(g, shape, dtype, axis=None, block=0, zeros=True, real=np.float32):
    extents = [] if axis is None else [shape[axis]]
    if block:
        extents = list(shape)
        extents[axis] = -(-shape[axis] // block)
    zero = codes(extents, dtype, 3) if zeros else None
    operands = codes(shape, dtype), scales(extents, real), zero
    return g.DequantizeLinear(*operands, axis=axis or 0, block_size=block)


SCHEMES = {
    "blocks": {"block": 32},
    "symmetric blocks": {"block": 64, "zeros": False},
    "ragged blocks": {"block": 96},
    "channels": {},
    "tensor": {"axis": None},
}


def matrix(g, shape, dtype, scheme, depth_axis, **more):
    options = SCHEMES[scheme]
    axis = depth_axis if "block" in options else 1 - depth_axis
    return dequantized(g, shape, dtype, **{"axis": axis} | options | more)


@pytest.mark.slow(share=0.5)
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("dtype", [int2, uint2, int4, uint4, np.int8, np.uint8])
@pytest.mark.parametrize("transposed", [False, True])
def test_dequantized_weights(dtype, scheme, transposed):
    g = Graph(25)
    x, shape = g.input("x", [3, 256]), (64, 256) if transposed else (256, 64)
    w = matrix(g, shape, dtype, scheme, int(transposed))
    plan = check(g, g.Gemm(x, w, g.weight(64), transB=transposed), slack=2)
    assert step_kinds(plan) == ["block_matmul"]


def product_of(g, x_shape, w, dtype=np.float32):
    return g.MatMul(g.input("x", x_shape, dtype), w)


def blocks_of(g, shape, axis, **more):
    return dequantized(g, shape, int4, axis, 32, **more)


ROUTES = {
    "transposed": lambda g: product_of(g, [2, 3, 256], g.Transpose(blocks_of(g, (64, 256), 1))),
    "odd rows": lambda g: g.Gemm(g.input("x", [2, 255]), blocks_of(g, (64, 255), 1), transB=1),
    "reshaped": lambda g: product_of(
        g, [256], g.Reshape(blocks_of(g, (256, 4, 16), 0), np.array([256, 64]))
    ),
    "cast": lambda g: product_of(g, [2, 256], g.Cast(blocks_of(g, (256, 64), 0), to=10), "f2"),
    "halves": lambda g: product_of(g, [2, 256], blocks_of(g, (256, 64), 0, real="f2"), "f2"),
    "on the left": lambda g: g.MatMul(blocks_of(g, (64, 256), 1), g.input("x", [2, 256, 3])),
    "batched": lambda g: product_of(g, [2, 3, 5, 256], blocks_of(g, (3, 256, 64), 1)),
    "one row for a batch": lambda g: product_of(g, [256], dequantized(g, (3, 256, 64), int4)),
    "scaled along the sum": lambda g: product_of(
        g, [2, 256], dequantized(g, (256, 64), np.int8, 0, zeros=False)
    ),
    "pointwise": lambda g: g.Conv(g.input("x", [1, 256, 3, 5]), blocks_of(g, (64, 256, 1, 1), 1)),
    "sliced": lambda g: product_of(
        g, [2, 224], g.Slice(blocks_of(g, (256, 80), 0), np.array([32, 16]), np.array([256, 80]))
    ),
}


@on_the_host
@pytest.mark.parametrize("route", ROUTES)
def test_routes_from_weights_to_a_product(backend, route):
    g = Graph()
    if plan := check(g, ROUTES[route](g), backend=backend, slack=1.5):
        assert "block_matmul" in "".join(step_kinds(plan))


@pytest.mark.parametrize("dtype", [int2, uint4])
@pytest.mark.parametrize("columns", [1200, 1201])
def test_large_weights_are_decoded_in_slices(dtype, columns):
    g = Graph(25)
    whole = dequantized(g, (512, columns), dtype, 0, 32)
    w = g.Slice(whole, np.array([0, 3]), np.array([512, columns]))
    check(g, product_of(g, [2, 512], w))


def test_packing_needs_no_room_for_a_byte_a_weight(tmp_path):
    g, path = Graph(), tmp_path / "model.onnx"
    y = product_of(g, [1, 2048], dequantized(g, (2048, 4096), int4, 0, 128, zeros=False))
    path.write_bytes(g.build(y))
    model = rabbet.load(path, threads=1, memory_limit=int(2.5 * path.stat().st_size))
    assert_same(model.run(g.feeds()), ort_run(path, g.feeds()))


@pytest.mark.parametrize("axis, block", [(1, 32), (0, 8), (0, 0)])
def test_scales_that_no_kernel_takes(axis, block):
    g = Graph()
    check(g, product_of(g, [2, 64], dequantized(g, (64, 64), uint4, axis, block)), packed=False)


def indices(g, extent):
    return g.input("ids", [2, 3], np.int64), {
        "ids": np.array([[0, extent - 1, 5], [-1, -extent, 5]])
    }


@pytest.mark.parametrize("dtype", [int2, uint4, int4, np.int8])
@pytest.mark.parametrize(
    "axis, block", [(None, 0), (0, 0), (1, 0), (1, 32), (1, 48), (0, 32), (0, 48)]
)
def test_lookup_in_dequantized_weights(dtype, axis, block):
    g = Graph(25)
    ids, feeds = indices(g, 200)
    check(g, g.Gather(dequantized(g, (200, 128), dtype, axis, block), ids), feeds=feeds)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("blocked", [0, 1, 2])
def test_lookup_along_any_axis(axis, blocked):
    g = Graph()
    ids, feeds = indices(g, 32)
    table = dequantized(g, (32, 32, 32), int4, blocked, 16)
    check(g, g.Gather(table, ids, axis=axis), feeds=feeds, packed=False)


@pytest.mark.parametrize("blocked", [0, 1])
def test_a_lookup_out_of_range_fails(blocked):
    g = Graph()
    y = g.Gather(blocks_of(g, (64, 64), blocked), g.input("ids", [1], np.int64))
    with pytest.raises(rabbet.Error, match="index 64 is out of range"):
        rabbet.load(g.build(y)).run({"ids": np.array([64])})


def gather_quantized(g, data, ids, scale, zero=None, **attributes):
    return g.GatherBlockQuantized(data, ids, scale, zero, **attributes, **MS)


@pytest.mark.parametrize("dtype, real", [(int4, np.float32), (uint4, np.float16)])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("axis, blocked", [(0, 2), (0, 0), (1, 0), (1, 2), (-1, -1), (2, 1)])
def test_gather_of_four_bit_types(dtype, real, zeros, axis, blocked):
    g, shape = Graph(), [20, 35, 41]
    ids, feeds = indices(g, shape[axis])
    blocks = [-(-n // 16) if i == blocked % 3 else n for i, n in enumerate(shape)]
    operands = (
        codes(shape, dtype),
        ids,
        scales(blocks, real),
        codes(blocks, dtype) if zeros else None,
    )
    y = gather_quantized(g, *operands, gather_axis=axis, quantize_axis=blocked, block_size=16)
    check(g, typed(g, y, real), feeds=feeds, packed=False)


@everywhere
@pytest.mark.parametrize("bits, zeros", [(2, True), (4, False), (4, True), (8, False), (8, True)])
def test_gather_of_packed_bytes(backend, bits, zeros):
    g = Graph()
    ids, feeds = indices(g, 300)
    feeds["ids"][:, 2] = 300, -301
    zero = codes((300, -(-5 * bits // 8)), np.uint8) if zeros else None
    operands = codes((300, 152 * bits // 8), np.uint8), ids, scales((300, 5)), zero
    check(g, gather_quantized(g, *operands, bits=bits, block_size=32), feeds=feeds, backend=backend)


def test_a_table_that_is_listed_as_numbers():
    g, table = Graph(), codes((64, 256), int4)
    ids, feeds = indices(g, 64)
    g.constants.append(onnx.helper.make_tensor("table", onnx.TensorProto.INT4, table.shape, table))
    y = gather_quantized(g, "table", ids, scales((64, 2)), block_size=128)
    assert check(g, y, feeds=feeds)["weight_bytes"] < 0.6 * table.size


def test_gather_of_small_floats():
    g = Graph()
    ids, feeds = indices(g, 30)
    table = random_array((30, 64)).astype(float8_e4m3fn)
    check(
        g, gather_quantized(g, table, ids, scales((1, 1)), block_size=0), feeds=feeds, packed=False
    )


def test_a_table_with_the_wrong_scales_is_refused():
    g = Graph()
    ids, feeds = indices(g, 30)
    y = gather_quantized(g, codes((30, 64), int4), ids, scales((29, 2)), block_size=32)
    with pytest.raises(rabbet.Error, match=r"the scales \[29,2\] do not match"):
        rabbet.load(g.build(y)).run(feeds)


def test_tied_embeddings():
    g = Graph()
    ids, feeds = indices(g, 256)
    weights, scale = g.constant(codes((256, 4, 16), np.uint8)), g.constant(scales((256, 4)))
    table = g.Reshape(weights, np.array([256, 64]))
    x = gather_quantized(g, table, ids, scale, bits=4, block_size=32)
    y = g.MatMulNBits(x, weights, scale, K=128, N=256, block_size=32, **MS)
    # The plan counts the table too, though it stays in the file.
    check(g, y, feeds=feeds, slack=2.3)


@pytest.mark.all_only
@pytest.mark.parametrize("form", ["QOperator", "QDQ"])
@pytest.mark.parametrize("symmetric", [False, True])
def test_files_of_onnx_runtimes_quantizer(form, symmetric):
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    g = Graph()
    ids, feeds = indices(g, 100)
    x = g.Gather(g.weight(100, 256), ids)
    y = g.MatMul(g.Relu(g.MatMul(x, g.weight(256, 192))), g.weight(192, 64))
    config = nbits.DefaultWeightOnlyQuantConfig(
        block_size=32,
        is_symmetric=symmetric,
        quant_format=QuantFormat[form],
        op_types_to_quantize=("MatMul", "Gather") if form == "QOperator" else ("MatMul",),
    )
    quantizer = nbits.MatMulNBitsQuantizer(onnx.load_from_string(g.build(y)), algo_config=config)
    quantizer.process()
    model = quantizer.model.model.SerializeToString()
    assert_same(rabbet.load(model).run(feeds), ort_run(model, feeds))
    assert "".join(step_kinds(assert_stays_packed(model, feeds))).count("block_matmul") == 2
