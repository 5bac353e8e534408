"""Weights of few bits, in blocks or of GGML's types: the answers, and that they stay packed."""

from dataclasses import replace

import numpy as np
import pytest
import rabbet
from ai_edge_litert import schema_py_generated as tflite
from support.arrays import assert_same, random_array
from support.backends import everywhere, on_the_host
from support.needs import need_package
from support.plans import assert_stays_packed, step_kinds
from support.tflite_builder import LiteRT, Net, T, assert_as_litert, circle, constant, node
from support.tflite_cases import RELU, bias, f, i, q, qw, w
from support.tflite_graphs import result

TYPES = {2: tflite.TensorType.INT2, 4: tflite.TensorType.INT4, 8: tflite.TensorType.INT8}


def few_bits(*shape, bits=4, **quantization):
    """A constant as the file holds it, and its integers."""
    half = 1 << (bits - 1)
    values = np.random.default_rng(0).integers(-half, half, shape).astype(np.int8)
    each = np.unpackbits(values.view(np.uint8).reshape(-1, 1), 1, bitorder="little")[:, :bits]
    data = np.packbits(each, bitorder="little")
    return T(shape, np.int8, data=data, **quantization).with_fields(type=TYPES[bits]), values


def by_rows(*shape, bits=4):
    scale = np.linspace(0.01, 0.03, shape[0], dtype=np.float32)
    stored, values = few_bits(*shape, bits=bits, scale=scale)
    return stored, values * scale[:, None]


def output_of(net, backend="cpu"):
    """Its one input and output. On the CPU its weights must stay packed."""
    content, feeds = net.bytes(), net.feeds()
    if backend == "cpu":
        assert_stays_packed(content, feeds)
    (x,), (y,) = feeds.values(), rabbet.load(content, backend).run(feeds).values()
    return x, y


@on_the_host
def test_four_bit_weights_of_an_integer_layer(backend):
    x, (weights, _) = q(2, 15), few_bits(7, 15, scale=0.05)
    layer = node("FULLY_CONNECTED", x, weights, bias(7, x, weights), out=q(scale=0.2))
    assert_as_litert(Net(layer), backend, steps=1)


@everywhere
@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("depth", [512, 511])
def test_dynamic_range_with_four_bits(backend, asymmetric, depth):
    options = {"asymmetricQuantizeInputs": asymmetric, "fusedActivationFunction": RELU}
    net = Net(node("FULLY_CONNECTED", f(3, depth), by_rows(64, depth)[0], w(64), **options))
    assert_as_litert(net, backend)
    output_of(net, backend)


def test_dynamic_range_with_eight_bits_keeps_the_integer_kernel():
    net = Net(node("FULLY_CONNECTED", f(3, 64), qw(32, 64, axis=0), None))
    kinds = "".join(step_kinds(rabbet.load(net.bytes()).plan()))
    assert "matmul" in kinds
    assert "block_matmul" not in kinds


def rounded_rows(x):
    step = np.abs(x).max(-1, keepdims=True) / 127
    return np.round(x / step) * step


@pytest.mark.parametrize("bits", [2, 4])
@pytest.mark.parametrize("adjoint", [False, True])
def test_batched_products(bits, adjoint):
    weights, values = few_bits(*(3, 64, 512) if adjoint else (3, 512, 64), bits=bits, scale=0.02)
    x, y = output_of(Net(node("BATCH_MATMUL", f(3, 2, 512), weights, adjY=adjoint)))
    matrices = (values.swapaxes(1, 2) if adjoint else values) * np.float32(0.02)
    assert_same(y, rounded_rows(x) @ matrices)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_dequantize_before_a_product(bits):
    stored, matrix = by_rows(64, 512, bits=bits)
    weights = node("DEQUANTIZE", stored, out=f(64, 512))
    x, y = output_of(Net(weights, node("FULLY_CONNECTED", f(3, 512), result(weights), None)))
    assert_same(y, x @ matrix.T)


def lookup(operator, table):
    ids = i(5, low=0, high=table.shape[0])
    return node(operator, *(table, ids) if operator == "GATHER" else (ids, table), out=f())


@on_the_host
@pytest.mark.parametrize("bits", [2, 4])
def test_lookup_of_few_bits(backend, bits):
    table, matrix = by_rows(64, 256, bits=bits)
    net = Net(lookup("EMBEDDING_LOOKUP", table))
    assert_as_litert(net, backend)
    x, y = output_of(net, backend)
    assert_same(y, matrix[x])


def blockwise(nodes, bits=4, block=32):
    """A model of `nodes(weights)`, and the real matrix that those weights stand for."""
    stored, values = few_bits(64, 512, bits=bits)
    scales = np.linspace(0.01, 0.08, values.size // block).reshape(64, -1).astype(np.float16)
    parameters = tflite.QuantizationParametersT()
    parameters.detailsType, parameters.details = 2, tflite.BlockwiseQuantizationT()
    net = Net(*nodes(stored.with_fields(quantization=parameters)))
    tensors = net.model.subgraphs[0].tensors
    vars(parameters.details).update(scales=len(tensors), zeroPoints=-1, blockSize=block)
    tensors.append(net._tensor(constant(scales), "scales"))
    return net, values * np.repeat(scales.astype(np.float32), block, 1)


def after_dequantize(reader):
    def nodes(stored):
        weights = node("DEQUANTIZE", stored, out=f(*stored.shape))
        return [weights, reader(result(weights))]

    return nodes


def layer(weights):
    return node("FULLY_CONNECTED", f(3, 512), weights, None)


PRODUCTS = {
    "layer": lambda weights: [layer(weights)],
    "batch": lambda weights: [node("BATCH_MATMUL", f(2, 3, 512), weights, adjY=True)],
    "dequantized": after_dequantize(layer),
}
LOOKUPS = {
    "embedding": lambda table: [lookup("EMBEDDING_LOOKUP", table)],
    "gather": lambda table: [lookup("GATHER", table)],
    "dequantized": after_dequantize(lambda table: lookup("GATHER", table)),
}


@pytest.mark.parametrize("bits, block", [(4, 32), (2, 128), (8, 64)])
@pytest.mark.parametrize("form", PRODUCTS)
def test_blockwise_products(form, bits, block):
    net, matrix = blockwise(PRODUCTS[form], bits, block)
    x, y = output_of(net)
    assert_same(y, x @ matrix.T)


def test_blockwise_products_differ_from_litert_by_its_rounding():
    net, _ = blockwise(PRODUCTS["layer"])
    content, feeds = net.bytes(), net.feeds()
    assert_same(rabbet.load(content).run(feeds), LiteRT(content, "xnnpack").run(feeds), "f16")


@on_the_host
@pytest.mark.parametrize("form", LOOKUPS)
def test_blockwise_lookups(backend, form):
    net, matrix = blockwise(LOOKUPS[form])
    x, y = output_of(net, backend)
    assert_same(y, matrix[x])
    if form == "embedding":
        assert_as_litert(net, backend)


def ggml(name):
    """A constant of circle's type, and the real matrix that it stands for."""
    need_package("gguf")
    import gguf

    kind = gguf.GGMLQuantizationType["Q8_0" if name == "Q8_1" else name]
    data = gguf.quantize(random_array((64, 512)), kind)
    matrix = gguf.dequantize(data, kind)
    if name == "Q8_1":
        # The package cannot write it. It is Q8_0 with each block's scaled sum after the scale.
        sums = matrix.reshape(-1, 32).sum(1, keepdims=True).astype(np.float16).view(np.uint8)
        blocks = data.reshape(-1, 34)
        data = np.hstack([blocks[:, :2], sums, blocks[:, 2:]])
    stored = T(matrix.shape, np.uint8, data=data)
    return stored.with_fields(type=getattr(circle.TensorType, f"GGML_{name}")), matrix


@everywhere
@pytest.mark.parametrize("name", ["Q4_0", "Q4_1", "Q8_0", "Q8_1"])
def test_ggml_types(backend, name):
    stored, matrix = ggml(name)
    x, y = output_of(Net(layer(stored), schema=circle), backend)
    assert_same(y, x @ matrix.T)
    x, y = output_of(Net(lookup("GATHER", stored), schema=circle), backend)
    assert_same(y, matrix[x])


def test_other_operators_see_ggml_types_as_floats():
    stored, matrix = ggml("Q4_0")
    x, y = output_of(Net(*PRODUCTS["dequantized"](stored), schema=circle))
    assert_same(y, x @ matrix.T)
    x, y = output_of(Net(node("ADD", f(64, 512), stored), schema=circle), "reference")
    assert_same(y, x + matrix)


@pytest.mark.parametrize(
    "shape, message",
    [((64, 480), r"Q4_0\[64,480\] takes 17280 bytes"), ((2048, 16), "not whole blocks of 32")],
)
def test_ggml_tensors_of_the_wrong_size(shape, message):
    stored = replace(ggml("Q4_0")[0], shape=shape)
    with pytest.raises(rabbet.Error, match=message):
        rabbet.load(Net(layer(stored), schema=circle).bytes())
