"""Quantized TFLite and circle files, as LiteRT runs them and as the schemas read them."""

import io
import zipfile
from copy import deepcopy

import numpy as np
import pytest
import rabbet
from ai_edge_litert import schema_py_generated as tflite
from PIL import Image
from support import nnpackages
from support.arrays import assert_same
from support.plans import assert_stays_packed
from support.tflite_builder import LiteRT, Net, T, circle, given, node, pack, variable
from support.tflite_cases import CASES, RELU, RELU6, TANH, b, f, i, lstm_weights, qw, strides, w
from support.tflite_graphs import accumulator, result
from support.tflite_layers import sparse
from support.tflite_tables import find, s, table, with_table

slow = pytest.mark.slow(share=0.04)
Type = tflite.TensorType
NAMES = {code: name for name, code in vars(circle.BuiltinOperator).items() if name.isupper()}
# What small models of random weights keep, in dB, by the narrowest type in them.
LEAST_DECIBELS = {"int4": 15, "int8": 25, "f16": 60}


@pytest.fixture
def quantize(tmp_path):
    """From a model, its bytes or its path to the bytes of the result."""

    def run(source, weights="int8", activations=None, data=None):
        if isinstance(source, Net):
            data = [source.feeds(seed) for seed in range(16)] if activations else data
            source = source.bytes()
        if isinstance(source, bytes):
            (tmp_path / "source").write_bytes(source)
            source = tmp_path / "source"
        target = tmp_path / "target"
        # With a bound that is met, no layer is spared.
        rabbet.quantize(
            source, target, weights, activations, data, 1e9 if data else None, threads=1
        )
        return target.read_bytes()

    return run


def parsed(content):
    return (circle if content[4:8] == b"CIR0" else tflite).ModelT.InitFromPackedBuf(content, 0)


def operators(content, name, subgraph=0):
    """For each of that name: its version, and the tensors that it reads and writes."""
    model = parsed(content)
    graph, found = model.subgraphs[subgraph], []
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        number = code.builtinCode or code.deprecatedBuiltinCode
        if (code.customCode.decode() if code.customCode else NAMES[number]) == name:
            ends = [[graph.tensors[k] for k in x] for x in (operator.inputs, operator.outputs)]
            found.append((code.version, *ends))
    return found


def plain(value):
    """An object of the schema, in a form that can be compared."""
    if isinstance(value, np.ndarray | list):
        return [plain(x) for x in value]
    return {k: plain(x) for k, x in vars(value).items()} if hasattr(value, "__dict__") else value


def decibels(found, expected):
    """The worst output's signal to error."""
    assert list(found) == list(expected)
    pairs = [(np.float64(found[name]), np.float64(expected[name])) for name in expected]
    assert all(x.shape == y.shape for x, y in pairs)
    return min(10 * np.log10(np.sum(y**2) / (np.sum((x - y) ** 2) + 1e-30)) for x, y in pairs)


def shaped(net):
    """With the shapes of all tensors, without which XNNPACK takes few nodes."""
    for port in LiteRT(net.bytes()).interpreter.get_tensor_details():
        for tensor in net.model.subgraphs[0].tensors:
            if tensor.name == port["name"]:
                tensor.shape = list(port["shape"])
    return net


def layer(x, depth, rows=8, **options):
    weights = T((rows, depth), draw=lambda x: x / np.sqrt(depth)).constant(rows)
    return node("FULLY_CONNECTED", x, weights, w(rows), keepNumDims=True, **options)


def assert_near_source(content, net, least, kernels=tuple(LiteRT.KERNELS)):
    feeds = net.feeds()
    expected = LiteRT(net.bytes(), kernels[-1]).run(feeds)
    for runtime in [rabbet.load(content, threads=1), *(LiteRT(content, k) for k in kernels)]:
        assert decibels(runtime.run(feeds), expected) > least


POOL = {"filterWidth": 2, "filterHeight": 2, **strides(2, 2)}
PADS = [[0, 0], [1, 2], [2, 1], [0, 0]]
# Each takes two tensors of [2,4,4,8].
LINKS = {
    "ADD": lambda x, y: node("ADD", x, y, fusedActivationFunction=RELU),
    "ADD constant": lambda x, _: node("ADD", x, w(4, 1, 8)),
    "AVERAGE_POOL_2D": lambda x, _: node("AVERAGE_POOL_2D", x, **POOL),
    "BATCH_TO_SPACE_ND": lambda x, _: node("BATCH_TO_SPACE_ND", x, [2, 1], [[0, 1], [0, 0]]),
    "BROADCAST_TO": lambda x, _: node("BROADCAST_TO", x, [2, 2, 4, 4, 8], version=2),
    "CONCATENATION": lambda x, y: node("CONCATENATION", x, y, axis=3),
    "CONV_2D": lambda x, _: node("CONV_2D", x, w(6, 3, 3, 8), w(6), **strides()),
    "CONV_2D in groups": lambda x, _: node("CONV_2D", x, w(6, 3, 3, 4), w(6), **strides()),
    "DEPTHWISE_CONV_2D": lambda x, _: node(
        "DEPTHWISE_CONV_2D", x, w(1, 3, 3, 16), w(16), depthMultiplier=2, **strides()
    ),
    "DEPTH_TO_SPACE": lambda x, _: node("DEPTH_TO_SPACE", x, blockSize=2),
    "EXPAND_DIMS": lambda x, _: node("EXPAND_DIMS", x, 1),
    "FULLY_CONNECTED": lambda x, _: node("FULLY_CONNECTED", x, w(6, 128), None),
    "GATHER": lambda x, _: node("GATHER", x, [3, 0], axis=1),
    "LEAKY_RELU": lambda x, _: node("LEAKY_RELU", x, alpha=0.2),
    "LOGISTIC": lambda x, _: node("LOGISTIC", x),
    "MAXIMUM": lambda x, y: node("MAXIMUM", x, y),
    "MAX_POOL_2D": lambda x, _: node("MAX_POOL_2D", x, **POOL),
    "MEAN": lambda x, _: node("MEAN", x, [1, 2], keepDims=True),
    "MINIMUM": lambda x, y: node("MINIMUM", x, y),
    "MIRROR_PAD": lambda x, _: node("MIRROR_PAD", x, PADS),
    "MUL": lambda x, y: node("MUL", x, y),
    "PACK": lambda x, y: node("PACK", x, y, valuesCount=2),
    "PAD": lambda x, _: node("PAD", x, PADS),
    "PRELU": lambda x, _: node("PRELU", x, w(1, 1, 8)),
    "REDUCE_MAX": lambda x, _: node("REDUCE_MAX", x, [1]),
    "REDUCE_MIN": lambda x, _: node("REDUCE_MIN", x, [1]),
    "RELU": lambda x, _: node("RELU", x),
    "RELU6": lambda x, _: node("RELU6", x),
    "RELU_N1_TO_1": lambda x, _: node("RELU_N1_TO_1", x),
    "RESHAPE": lambda x, _: node("RESHAPE", x, [-1, 16]),
    "RESIZE_BILINEAR": lambda x, _: node("RESIZE_BILINEAR", x, [7, 8], halfPixelCenters=True),
    "RESIZE_NEAREST_NEIGHBOR": lambda x, _: node("RESIZE_NEAREST_NEIGHBOR", x, [8, 8]),
    "REVERSE_V2": lambda x, _: node("REVERSE_V2", x, [1]),
    "SLICE": lambda x, _: node("SLICE", x, [0, 1, 0, 2], [-1, 2, 3, 5]),
    "SPACE_TO_BATCH_ND": lambda x, _: node("SPACE_TO_BATCH_ND", x, [2, 2], [[1, 1], [0, 2]]),
    "SPACE_TO_DEPTH": lambda x, _: node("SPACE_TO_DEPTH", x, blockSize=2),
    "SPLIT": lambda x, _: node("SPLIT", 3, x, out=[f(), f()], numSplits=2),
    "SPLIT_V": lambda x, _: node("SPLIT_V", x, [5, 3], 3, out=[f(), f()], numSplits=2),
    "SQUEEZE": lambda x, _: node("SQUEEZE", x),
    "STRIDED_SLICE": lambda x, _: node("STRIDED_SLICE", x, [0] * 4, [2, 4, 4, 8], [1, 2, 1, 2]),
    "SUB": lambda x, y: node("SUB", x, y),
    "TANH": lambda x, _: node("TANH", x),
    "TILE": lambda x, _: node("TILE", x, [1, 2, 1, 1]),
    "TRANSPOSE": lambda x, _: node("TRANSPOSE", x, [0, 3, 1, 2]),
    "UNPACK": lambda x, _: node("UNPACK", x, out=[f(), f()], num=2),
}
ONLY_BYTES = {"DEPTH_TO_SPACE", "PRELU", "RELU_N1_TO_1", "SPACE_TO_DEPTH", "TILE"}


def between_layers(make):
    """The operands are outputs too, so that a clamp cannot become a narrower range."""
    x = f(2, 4, 4, 8)
    first, second = layer(x, 8), node("FULLY_CONNECTED", x, w(8, 8), None, keepNumDims=True)
    nodes = [first, second, make(result(first), result(second))]
    alone = Net(*nodes)
    depth = next(iter(LiteRT(alone.bytes()).run(alone.feeds()).values())).shape[-1]
    last = layer(result(nodes[-1]), depth)
    return shaped(Net(*nodes, last, outputs=[result(last), result(first), result(second)]))


@slow
@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("link", LINKS)
def test_operators_on_integers(quantize, link, activations):
    net, name = between_layers(LINKS[link]), link.split()[0]
    content = quantize(net, "int8", activations)
    lacks_kernel = activations == "int16" and name in ONLY_BYTES
    expected = Type.FLOAT32 if lacks_kernel else getattr(Type, activations.upper())
    # A MUL of floats by a constant scales channels.
    own = [
        y[0]
        for _, x, y in operators(content, name)
        if name != "MUL" or not (x[1].buffer and x[1].type == Type.FLOAT32)
    ]
    assert {y.type for y in own} == {expected}
    assert_near_source(content, net, LEAST_DECIBELS["int8"])


@slow
@pytest.mark.parametrize(
    "make",
    [
        lambda x, _: node("SOFTMAX", x, beta=1.0),
        lambda x, _: node("HARD_SWISH", x),
        lambda x, _: node("PADV2", x, PADS, 0.5),
        lambda x, _: node("MAXIMUM", x, w(8)),
        lambda x, _: node("CONCATENATION", x, w(2, 4, 4, 8), axis=3),
        lambda x, y: node("BATCH_MATMUL", x, y, adjY=True),
    ],
)
def test_operators_that_stay_float(quantize, make):
    net = between_layers(make)
    content = quantize(net, "int8", "int8")
    ((_, _, outputs),) = operators(content, make(f(), f())[0])
    assert outputs[0].type == Type.FLOAT32
    assert_near_source(content, net, LEAST_DECIBELS["int8"])


def test_a_fused_tanh_stays_float(quantize):
    net = Net(layer(f(4, 32), 32, fusedActivationFunction=TANH))
    content = quantize(net, "int8", "int8")
    assert operators(content, "FULLY_CONNECTED")[0][2][0].type == Type.FLOAT32
    found, expected = (rabbet.load(x).run(net.feeds()) for x in (content, net.bytes()))
    assert decibels(found, expected) > LEAST_DECIBELS["int8"]


def test_a_shape_is_read_from_integers(quantize):
    first = layer(f(4, 32), 32)
    shape, last = node("SHAPE", result(first), out=i(), outType=Type.INT32), layer(result(first), 8)
    net = shaped(Net(first, shape, last, outputs=[result(last), result(shape)]))
    content = quantize(net, "int8", "int8")
    assert operators(content, "SHAPE")[0][1][0].type == Type.INT8
    assert_near_source(content, net, LEAST_DECIBELS["int8"])


def small_network(schema=tflite):
    x = f(1, 6, 6, 16)
    wide = node("CONV_2D", x, w(8, 3, 3, 16), w(8), fusedActivationFunction=RELU, **strides())
    deep = node("DEPTHWISE_CONV_2D", result(wide), w(1, 3, 3, 8), w(8), **strides())
    return Net(wide, deep, node("FULLY_CONNECTED", result(deep), w(64, 288), w(64)), schema=schema)


@pytest.mark.parametrize(
    ("weights", "activations", "bias", "versions"),
    [
        ("int8", "int8", Type.INT32, [3, 3, 4]),
        ("int8", "int16", Type.INT64, [4, 5, 7]),
        ("int4", "int8", Type.INT32, [7, 3, 10]),
        ("int4", "int16", Type.INT64, [7, 5, 13]),
    ],
)
def test_products_follow_the_specification(quantize, weights, activations, bias, versions):
    net = shaped(small_network())
    content = quantize(net, weights, activations)
    axes = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}
    for (name, axis), expected in zip(axes.items(), versions, strict=True):
        ((version, (x, filters, biases), _),) = operators(content, name)
        assert (version, biases.type) == (expected, bias)
        scales = filters.quantization
        assert (scales.quantizedDimension, len(scales.scale)) == (axis, filters.shape[axis])
        assert not scales.zeroPoint.any()
        np.testing.assert_allclose(biases.quantization.scale, scales.scale * x.quantization.scale)
    assert_near_source(content, net, LEAST_DECIBELS[weights])
    assert len(content) < len(net.bytes()) * {"int8": 0.3, "int4": 0.18}[weights]
    assert not [step for step in rabbet.load(content).plan()["steps"] if step["plain"]]


def recurrent(op, *operands, **options):
    return node(op, *operands, fusedActivationFunction=TANH, **options)


def rnn_operands():
    return [w(16, 16), T((16, 16), draw=lambda x: x / 8).constant(), w(16), variable(2, 16)]


def lstm_state():
    return [variable(2, 16), variable(2, 16)]


VOLUME = {"strideD": 1, **strides()}
WEIGHTED = {
    "CONV_2D": lambda: node("CONV_2D", f(1, 5, 5, 32), w(8, 3, 3, 32), w(8), **strides()),
    "DEPTHWISE_CONV_2D": lambda: node(
        "DEPTHWISE_CONV_2D", f(1, 5, 5, 32), w(1, 5, 5, 32), w(32), **strides()
    ),
    "CONV_3D": lambda: node("CONV_3D", f(1, 3, 4, 4, 8), w(2, 3, 3, 8, 6), w(6), **VOLUME),
    "CONV_3D_TRANSPOSE": lambda: node(
        "CONV_3D_TRANSPOSE", [1, 3, 4, 4, 6], w(2, 3, 3, 6, 8), f(1, 3, 4, 4, 8), out=f(), **VOLUME
    ),
    "TRANSPOSE_CONV": lambda: node(
        "TRANSPOSE_CONV", [1, 8, 8, 6], w(6, 3, 3, 16), f(1, 4, 4, 16), out=f(), **strides(2, 2)
    ),
    "FULLY_CONNECTED": lambda: layer(f(3, 64), 64, 16),
    "FULLY_CONNECTED of two rows": lambda: layer(f(9, 512), 512, 2),
    "BATCH_MATMUL": lambda: node("BATCH_MATMUL", f(2, 3, 64), w(64, 16)),
    "BATCH_MATMUL adjoint": lambda: node("BATCH_MATMUL", f(2, 3, 64), w(2, 16, 64), adjY=True),
    "BATCH_MATMUL left": lambda: node("BATCH_MATMUL", w(16, 64), f(2, 64, 3)),
    "EMBEDDING_LOOKUP": lambda: node("EMBEDDING_LOOKUP", given([7, 0, 39]), w(40, 64), out=f()),
    "GATHER": lambda: node("GATHER", w(40, 64), given([[7, 0], [39, 7]], np.int64)),
    "GATHER of one matrix": lambda: node("GATHER", w(20, 4, 64), given(7)),
    "RNN": lambda: recurrent("RNN", f(2, 16), *rnn_operands()),
    "UNIDIRECTIONAL_SEQUENCE_RNN": lambda: recurrent(
        "UNIDIRECTIONAL_SEQUENCE_RNN", f(2, 3, 16), *rnn_operands()
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": lambda: recurrent(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        *[f(2, 3, 16), *rnn_operands(), *rnn_operands(), None, None, None],
        mergeOutputs=True,
    ),
    "LSTM": lambda: recurrent("LSTM", f(2, 32), *lstm_weights(32, 16, 16), *lstm_state()),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda: recurrent(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        *[f(2, 3, 32), *lstm_weights(32, 16, 16, peephole=True), *lstm_state()],
    ),
    "BIDIRECTIONAL_SEQUENCE_LSTM": lambda: recurrent(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        *[f(3, 2, 32), *lstm_weights(32, 16, 16), *lstm_weights(32, 16, 16)],
        *[*lstm_state(), *lstm_state(), *[None] * 9],
        mergeOutputs=True,
    ),
    "SVDF": lambda: node("SVDF", f(2, 64), w(16, 64), w(16, 8), w(8), variable(2, 128), rank=2),
}
IN_BLOCKS = {"FULLY_CONNECTED", "EMBEDDING_LOOKUP"}


@slow
@pytest.mark.parametrize("weights", ["int8", "int4", "f16"])
@pytest.mark.parametrize("name", WEIGHTED)
def test_weights_alone(quantize, name, weights):
    net = shaped(Net(WEIGHTED[name]()))
    content = quantize(net, weights)
    narrowest = "int8" if weights == "int4" and name not in IN_BLOCKS else weights
    stored = {"int4": Type.INT4, "int8": Type.INT8, "f16": Type.FLOAT16}[narrowest]
    constants = [x for x in parsed(content).subgraphs[0].tensors if x.buffer]
    assert {x.type for x in constants if np.prod(x.shape) >= 128} == {stored}
    if stored == Type.INT4 and name == "FULLY_CONNECTED":
        # LiteRT's reference kernels take no blocks, and its others round the input.
        assert_near_source(content, net, LEAST_DECIBELS["int4"], ["optimized", "xnnpack"])
        return
    assert_near_source(content, net, LEAST_DECIBELS[narrowest])
    for kernels in LiteRT.KERNELS:
        assert_same(
            LiteRT(content, kernels).run(net.feeds()), rabbet.load(content).run(net.feeds())
        )


def test_the_transposed_convolution_of_mediapipe(quantize):
    options = {"out": f(1, 8, 8, 8), "custom": np.int32([1, 2, 2]).tobytes()}
    net = Net(node("Convolution2DTransposeBias", f(1, 4, 4, 16), w(8, 2, 2, 16), w(8), **options))
    content = quantize(net)
    assert operators(content, "DEQUANTIZE")[0][1][0].type == Type.INT8
    assert_near_source(content, net, LEAST_DECIBELS["int8"], ["xnnpack"])


@pytest.mark.parametrize("weights", ["int8", "f16"])
@pytest.mark.parametrize("name", ["GATHER", "EMBEDDING_LOOKUP"])
def test_a_table_is_never_widened_whole(quantize, name, weights):
    operands = [w(500, 64), given([7, 0, 499])]
    net = shaped(Net(node(name, *operands[:: 1 if name == "GATHER" else -1], out=f())))
    content = quantize(net, weights)
    for port in LiteRT(content).interpreter.get_tensor_details():
        assert port["dtype"] != np.float32 or np.prod(port["shape"]) <= 500
    assert_stays_packed(content, net.feeds())


def test_a_table_that_is_also_a_layer_is_stored_once(quantize):
    table, indices = w(200, 64), i(1, 1, low=0, high=200).with_fields(shapeSignature=[1, -1])
    rows = node("GATHER", table, indices, out=f(1, 1, 64).with_fields(shapeSignature=[1, -1, 64]))
    scores = f(1, 1, 200).with_fields(shapeSignature=[1, -1, 200])
    net = Net(
        rows, node("FULLY_CONNECTED", result(rows), table, None, keepNumDims=True, out=scores)
    )
    content, feeds = quantize(net), {"g0t1": np.int32([[5, 199, 0]])}
    assert len(content) < 0.35 * table.data.nbytes
    found, expected = (LiteRT(x, "xnnpack").run(feeds) for x in (content, net.bytes()))
    assert decibels(found, expected) > LEAST_DECIBELS["int8"]


@pytest.mark.parametrize(("weights", "activations"), [("int8", "int8"), ("int4", None)])
def test_a_free_batch_stays_free(quantize, weights, activations):
    x, y = (f(1, n).with_fields(shapeSignature=[-1, n]) for n in (64, 8))
    net = Net(layer(x, 64, out=y))
    data = [{"g0t0": f(5, 64).random(seed)} for seed in range(8)]
    content = quantize(net.bytes(), weights, activations, data)
    ((_, inputs, outputs),) = operators(content, "FULLY_CONNECTED")
    assert [list(x.shapeSignature) for x in (inputs[0], outputs[0])] == [[-1, 64], [-1, 8]]
    found, expected = (LiteRT(x, "xnnpack").run(data[0]) for x in (content, net.bytes()))
    assert decibels(found, expected) > LEAST_DECIBELS[weights]


@pytest.mark.parametrize(
    ("weights", "activations"), [("int8", None), ("int4", None), ("f16", None), ("int8", "int8")]
)
def test_circle_stays_circle(quantize, weights, activations):
    first = layer(f(3, 64), 64, 32)
    norm = node("RMS_NORM", result(first), w(32), epsilon=0.25)
    net = Net(first, norm, layer(result(norm), 32), schema=circle)
    content = quantize(net, weights, activations)
    model = parsed(content)
    assert (content[4:8], model.version) == (b"CIR0", 0)
    options = [x.builtinOptions for x in model.subgraphs[0].operators]
    assert [x.epsilon for x in options if isinstance(x, circle.RmsNormOptionsT)] == [0.25]
    if weights == "int4":
        details = operators(content, "FULLY_CONNECTED")[0][1][1].quantization.details
        assert (type(details), details.blockSize) == (circle.BlockwiseQuantizationT, 32)
    found, expected = (rabbet.load(x).run(net.feeds()) for x in (content, net.bytes()))
    assert decibels(found, expected) > LEAST_DECIBELS[weights]


def test_all_options_are_kept(quantize):
    def is_float(each):
        return all(x is None or x.scale is None for x in [*each[1], *each[2]])

    nodes = [case.node for case in CASES if is_float(case.node)]
    nodes.append(node("RANDOM_UNIFORM", [3], out=f(3), seed=1 << 40, seed2=-5))
    nodes.append(node("CAST", f(3), out=i(), inDataType=Type.FLOAT32, outDataType=Type.INT32))
    nodes.append(node("SPARSE_TO_DENSE", given([1]), [3], [2], 0, validateIndices=True))
    source = Net(*nodes, outputs=[x for each in nodes for x in each[2]]).bytes()

    def described(content):
        model = parsed(content)
        return [
            plain(model.operatorCodes[each.opcodeIndex])
            | {k: v for k, v in plain(each).items() if "Options" in k and v != []}
            for each in model.subgraphs[0].operators
            if model.operatorCodes[each.opcodeIndex].builtinCode
            != tflite.BuiltinOperator.DEQUANTIZE
        ]

    assert described(quantize(source, "f16")) == described(source)


def with_metadata(net, **entries):
    net.model.metadata = []
    for name, data in entries.items():
        entry, buffer = tflite.MetadataT(), tflite.BufferT()
        entry.name, entry.buffer = name, len(net.model.buffers)
        buffer.data = np.frombuffer(data, np.uint8)
        net.model.metadata.append(entry)
        net.model.buffers.append(buffer)
    return net


def metadata_of(content):
    model = parsed(content)
    return {x.name.decode(): model.buffers[x.buffer].data.tobytes() for x in model.metadata}


@pytest.mark.parametrize(("old", "new"), [(b"1.5.0", b"2.8.0"), (b"2.10.1", b"2.10.1")])
def test_metadata_is_kept_while_it_is_true(quantize, old, new):
    net = with_metadata(
        small_network(), note=b"\0kept", min_runtime_version=old, OfflineMemoryAllocation=b"1234"
    )
    net.model.description, net.model.subgraphs[0].name = "a model", "main"
    net.model.metadataBuffer = [net.model.metadata[0].buffer]
    content = quantize(net)
    found, model = metadata_of(content), parsed(content)
    assert found.pop("min_runtime_version").rstrip(b"\0") == new
    assert found == {"note": b"\0kept"}
    assert (model.description, model.subgraphs[0].name) == (b"a model", b"main")
    assert model.buffers[model.metadataBuffer[0]].data.tobytes() == b"\0kept"


@pytest.mark.parametrize("is_concatenated", [False, True])
def test_appended_files_still_open(quantize, is_concatenated):
    model, files = small_network().bytes(), {"labels.txt": b"cat\ndog\n", "words": b"a" * 999}
    stream = io.BytesIO(b"" if is_concatenated else model)
    with zipfile.ZipFile(stream, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = b"a comment"
        for name, data in files.items():
            archive.writestr(name, data)
    content = quantize((model if is_concatenated else b"") + stream.getvalue())
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == files
        # Some readers do not search, and take the offset as it is.
        offset = int.from_bytes(content[-len(archive.comment) - 6 :][:4], "little")
        assert (offset, archive.comment) == (archive.start_dir, b"a comment")
    assert len(content) < len(model) / 2


@pytest.mark.parametrize("activations", [None, "int8"])
def test_signatures_are_kept(quantize, activations):
    net = Net(layer(f(2, 32), 32)).subgraph(layer(f(5, 64), 64, 16))
    net.signature("first", 0, ["a"], ["b"]).signature("second", 1, ["c"], ["d"])
    content = quantize(net, "int8", activations)
    before, after = (LiteRT(x).interpreter for x in (net.bytes(), content))
    assert after.get_signature_list() == before.get_signature_list()
    for subgraph, (key, name) in enumerate([("first", "a"), ("second", "c")]):
        (x,) = net.feeds(0, subgraph).values()
        found, expected = (each.get_signature_runner(key)(**{name: x}) for each in (after, before))
        assert decibels(found, expected) > LEAST_DECIBELS["int8"]
    assert operators(content, "DEQUANTIZE", 1)[0][1][0].type == Type.INT8


def test_the_weights_in_a_loop(quantize):
    counter, carried, first = i(), f(2, 32), layer(f(2, 32), 32, 32)
    graphs = {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
    loop = node("WHILE", 0, result(first), out=[i(), f(2, 32)], **graphs)
    body = [node("ADD", counter, 1), layer(carried, 32, 32, fusedActivationFunction=RELU6)]
    net = Net(first, loop).subgraph(node("LESS", counter, 3, out=b()), inputs=[counter, carried])
    net.subgraph(*body, inputs=[counter, carried], outputs=[result(x) for x in body])
    content = quantize(net, "int8", "int8")
    assert operators(content, "DEQUANTIZE", 2)[0][1][0].type == Type.INT8
    assert_near_source(content, net, LEAST_DECIBELS["int8"])


def with_a_layer(net):
    """Adds a subgraph that has something to quantize, and that nothing calls."""
    return net.subgraph(layer(f(2, 32), 32))


def hash_table():
    made = table()
    return with_table(made, find(made, s(9)), keys=["a", "ab"], values=np.int64([4, 5]))


def splice():
    x = f(6, 3)
    head, tail = (node("SLICE", x, [at, 0], [n, 3]) for at, n in [(0, 2), (3, 3)])
    return Net(head, tail, node("CONCATENATION", result(head), f(1, 3), result(tail), axis=0))


def sparse_addend():
    dense = node("DENSIFY", sparse(np.triu(w(6, 8).data), (1, 4)), out=f(6, 8))
    return Net(dense, node("ADD", f(6, 8), result(dense)))


@pytest.mark.parametrize("make", [accumulator, hash_table, splice, sparse_addend])
def test_other_graphs_run_as_before(quantize, make):
    net = with_a_layer(make())
    before, after = LiteRT(net.bytes()), LiteRT(quantize(net))
    for seed in range(3):
        np.testing.assert_equal(after.run(net.feeds(seed)), before.run(net.feeds(seed)))


def test_sparse_float16_weights_count_as_float(quantize):
    halves = sparse(np.triu(w(16, 64).data).astype(np.float16), (1, 4))
    dense = node("DENSIFY", halves, out=T((16, 64), np.float16))
    wide = node("DEQUANTIZE", result(dense), out=f(16, 64))
    net = shaped(Net(dense, wide, node("FULLY_CONNECTED", f(3, 64), result(wide), None)))
    content = quantize(net, "int8", "int8")
    assert Type.FLOAT16 not in {x.type for x in parsed(content).subgraphs[0].tensors}
    assert [x[1].type for _, x, _ in operators(content, "FULLY_CONNECTED")] == [Type.INT8]
    assert_near_source(content, net, LEAST_DECIBELS["int8"])


def test_buffers_are_aligned_shared_and_used(quantize):
    x, first = f(2, 64), w(16, 64)
    nodes = [node("FULLY_CONNECTED", x, each, None) for each in (first, deepcopy(first))]
    net = Net(*nodes, outputs=[result(each) for each in nodes])
    net.model.subgraphs[0].tensors.append(net._tensor(w(999), "unused"))
    content = quantize(net)
    (data,) = (x.data for x in parsed(content).buffers[1:])
    assert content.index(data.tobytes()) % 16 == 0
    names = [x.name for x in parsed(content).subgraphs[0].tensors]
    assert b"unused" not in names
    assert len(set(names)) == len(names)


def test_buffers_after_the_flatbuffer_move_into_it(quantize):
    net = with_metadata(Net(layer(f(2, 32), 32)), buffer_location=b"outside flatbuffers", a=b"b")
    model, rest = deepcopy(net.model), b""
    for buffer in model.buffers[1:]:
        data = buffer.data.tobytes()
        vars(buffer).update(data=None, offset=2048 + len(rest), size=len(data))
        rest += data
    content = quantize(pack(model).ljust(2048, b"\0") + rest)
    assert metadata_of(content) == {"a": b"b"}
    assert_near_source(content, net, LEAST_DECIBELS["int8"])


def test_an_unknown_field_is_refused(quantize):
    net = Net(layer(f(2, 32), 32))
    net.model.externalBufferGroups = [tflite.ExternalBufferGroupT()]
    with pytest.raises(rabbet.Error, match="field 8 of the model is not understood"):
        quantize(net)


def test_a_quantized_model_is_refused(quantize):
    net = Net(node("FULLY_CONNECTED", f(2, 32), qw(8, 32), None))
    with pytest.raises(rabbet.Error, match="is quantized already: 'g0t1'"):
        quantize(net)
    for weights in ("int8", "int4"):
        with pytest.raises(rabbet.Error, match="is quantized already"):
            quantize(quantize(small_network(), weights))


def test_a_package_is_refused(quantize, tmp_path):
    nnpackages.chain(tmp_path / "package")
    with pytest.raises(rabbet.Error, match="name a model file inside it"):
        quantize(tmp_path / "package")


def samples(model, photos, count):
    """Crops of photographs for a model of pictures, and noise for another."""
    (port,), rng = model.inputs, np.random.default_rng(0)
    shape, paths = [axis or 1 for axis in port.shape], sorted(photos.glob("*.jpg"))
    for k in range(count):
        if shape[-1] != 3:
            yield {port.name: rng.random(shape, np.float32)}
            continue
        image = Image.open(paths[k % len(paths)]).convert("RGB")
        left, top, right, bottom = rng.uniform(0, 0.2, 4) * (image.size * 2)
        image = image.crop((left, top, image.width - right, image.height - bottom))
        yield {port.name: np.asarray(image.resize(shape[2:0:-1]), np.float32)[None] / 255}


# With the share of its size that is left with int8 weights. MediaPipe's have 16 bits.
REAL = {
    "mlperf-vww/vww_96_float.tflite": 0.31,
    "tflm-lstm/trained_lstm.tflite": 0.36,
    "mediapipe/face_detection_short_range.tflite": 0.7,
    "mediapipe/face_landmark.tflite": 0.6,
    "mediapipe/selfie_segmentation.tflite": 0.8,
    "circle/test_onnx.circle": 0.62,
}


@slow
@pytest.mark.parametrize("activations", [None, "int8", "int16"])
@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize("name", REAL)
def test_real_models(quantize, models, name, weights, activations):
    """What LiteRT computes is as far from the source as what rabbet computes, give or take."""
    source = rabbet.load(models / name, threads=1)
    data = list(samples(source, models / "photos", 8))
    content = quantize(models / name, weights, activations, data if activations else None)
    assert len(content) < REAL[name] * (models / name).stat().st_size
    model = rabbet.load(content, threads=1)
    for ours, theirs in [(model.inputs, source.inputs), (model.outputs, source.outputs)]:
        assert [(x.name, x.dtype, x.shape) for x in ours] == [
            (x.name, x.dtype, x.shape) for x in theirs
        ]
    if name.endswith(".circle"):
        as_tflite = parsed(content)
        as_tflite.version = 3
        content = pack(as_tflite)

    def answers(runtime):
        each = [runtime.run(feeds) for feeds in data]
        return {key: np.stack([x[key] for x in each]) for key in each[0]}

    expected = answers(source)
    found = decibels(answers(LiteRT(content, "xnnpack")), expected)
    assert found > min(decibels(answers(model), expected) - 6, 60)


@pytest.mark.parametrize("name", ["circle/while_000.circle", "nnpkg_add/add.tflite"])
def test_real_models_without_weights_are_refused(quantize, models, name):
    with pytest.raises(rabbet.Error, match="no layer"):
        quantize(models / name)
