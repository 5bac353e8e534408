"""The ONNX files that the quantizer writes, as the checker and ONNX Runtime see them."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
import rabbet
from onnx import TensorProto, helper, numpy_helper
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph, ort_run
from support.plans import step_kinds

MODES = {
    "int8": {},
    "int4": {"weights": "int4"},
    "f16": {"weights": "f16"},
    "int8 throughout": {"activations": "int8"},
    "int16": {"activations": "int16"},
    "int4 by int8": {"weights": "int4", "activations": "int8"},
}
# The relative error that normal numbers get in a few layers, with room to spare. A wrong scale,
# axis or order of codes gives about 1.
MOST_ERROR = dict(zip(MODES, [0.03, 0.25, 0.002, 0.08, 0.03, 0.3], strict=True))
# Where activations are rounded, two runtimes may differ by a step here and there.
MOST_ROUNDING = 0.02


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def quantized(model, mode="int8", feeds=None):
    """The checked result. `feeds` gives the inputs for a seed."""
    if model is not None:
        Path("source.onnx").write_bytes(
            model if isinstance(model, bytes) else model.SerializeToString()
        )
    data = map(feeds, range(1, 33)) if "activations" in MODES[mode] else None
    rabbet.quantize("source.onnx", "target.onnx", data=data, threads=1, **MODES[mode])
    onnx.checker.check_model("target.onnx", full_check=True)
    return onnx.load("target.onnx")


def error(found, expected):
    assert [(name, x.dtype, x.shape) for name, x in found.items()] == [
        (name, x.dtype, x.shape) for name, x in expected.items()
    ]
    pairs = [(found[name].astype(float), x.astype(float)) for name, x in expected.items()]
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs)


def assert_runs_alike(result, feeds, mode):
    """Both runtimes give the result's answers, which are near the source's."""
    ours = rabbet.load("target.onnx", threads=1).run(feeds)
    theirs = ort_run("target.onnx", feeds)
    if operators(result).keys() & {"QuantizeLinear", "MatMulNBits"}:
        assert error(ours, theirs) < MOST_ROUNDING
    else:
        assert_same(ours, theirs)
    assert error(ort_run("target.onnx", feeds, optimize=True), theirs) < MOST_ROUNDING
    assert 0 < error(theirs, ort_run("source.onnx", feeds)) < MOST_ERROR[mode]


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def fused_operators():
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "fused.onnx"
    ort.InferenceSession("target.onnx", options, providers=["CPUExecutionProvider"])
    return operators(onnx.load("fused.onnx"))


def weight(g, *shape, dtype=np.float32):
    """Small enough to keep a gate or a softmax from saturating."""
    return g.constant(random_array(shape, dtype, len(g.constants)) / 8)


def convolutions(g, dtype=np.float32):
    def conv(x, *shape, **attributes):
        return g.Conv(
            x, weight(g, *shape, dtype=dtype), weight(g, shape[0], dtype=dtype), **attributes
        )

    x = conv(g.input("x", ["n", 32, 8, 8], dtype), 32, 32, 3, 3, pads=[1] * 4, strides=[1, 1])
    x = g.Clip(x, dtype(-1), dtype(50))
    x = g.Add(x, conv(x, 32, 1, 3, 3, pads=[1] * 4, group=32))
    x = g.MaxPool(g.Relu(conv(x, 64, 32, 1, 1)), kernel_shape=[2, 2], strides=[2, 2])
    rows = g.Concat(g.Slice(g.Shape(x), [0], [1]), [64], axis=0)
    x = g.Reshape(g.GlobalAveragePool(x), rows)
    y = g.Gemm(x, weight(g, 24, 64, dtype=dtype), weight(g, 24, dtype=dtype), transB=1)
    return [g.Reshape(y, [-1, 24])]


def products(g, dtype=np.float32, batch="n"):
    x = g.input("x", [batch, 5, 64], dtype)
    x = g.Relu(g.Add(g.MatMul(x, weight(g, 64, 96, dtype=dtype)), weight(g, 96, dtype=dtype)))
    x = g.Tanh(g.Add(g.MatMul(x, weight(g, 96, 64, dtype=dtype)), weight(g, 64, dtype=dtype)))
    return [g.MatMul(x, weight(g, 64, 24, dtype=dtype))]


def other_products(g):
    x = g.input("x", [32, 64])
    return [
        g.Gemm(x, weight(g, 32, 24), weight(g, 24), transA=1, alpha=0.5, beta=2.0),
        g.Gemm(x, weight(g, 64, 24), weight(g, 32, 24)),
        g.Gemm(x, weight(g, 64, 24), weight(g, 1, 24)),
        g.Gemm(weight(g, 32, 24), x, transA=1),
        g.MatMul(weight(g, 24, 32), x),
        g.MatMul(x, weight(g, 3, 64, 24)),
        g.MatMul(x, g.Transpose(weight(g, 24, 64))),
    ]


def other_layers(g):
    x = g.input("x", [3, 2, 32])
    picture = g.Reshape(x, [1, 32, 2, 3])
    return [
        g.LSTM(x, weight(g, 1, 128, 32), weight(g, 1, 128, 32), hidden_size=32),
        g.GRU(
            x, weight(g, 2, 24, 32), weight(g, 2, 24, 8), hidden_size=8, direction="bidirectional"
        ),
        g.ConvTranspose(picture, weight(g, 32, 4, 2, 2), group=2, strides=[2, 2]),
    ]


def fused_layers(g):
    x, vendor = g.input("x", [2, 4, 32]), {"domain": "com.microsoft"}
    results = [
        g.Attention(x, weight(g, 32, 96), weight(g, 96), num_heads=2, **vendor),
        g.FusedMatMul(x, weight(g, 32, 32), transB=1, alpha=0.5, **vendor),
        g.FusedConv(
            g.Reshape(x, [1, 32, 2, 4]), weight(g, 32, 32, 1, 1), activation="Relu", **vendor
        ),
    ]
    return [g.Add(g.Reshape(y, [2, 4, 32]), np.zeros((2, 4, 32), np.float32)) for y in results]


def tied_table(g, dtype=np.float32, transposes=False):
    """Bytes pick the rows, so half of them count from the end."""
    table = weight(g, 200, 64, dtype=dtype)
    rows = g.Gather(table, g.Cast(g.input("ids", ["n", 3], np.int8), to=TensorProto.INT64))
    flat = g.Reshape(rows, [-1, 64])
    return [
        rows,
        g.MatMul(flat, g.Transpose(table)) if transposes else g.Gemm(flat, table, transB=1),
    ]


NETWORKS = {
    "convolutions": convolutions,
    "products": products,
    "other products": other_products,
    "other layers": other_layers,
    "fused layers": fused_layers,
    "tied table": tied_table,
    "convolutions of halves": lambda g: convolutions(g, np.float16),
    "products of halves": lambda g: products(g, np.float16),
    "table of halves": lambda g: tied_table(g, np.float16),
    "products of doubles": lambda g: products(g, np.float64),
}


def built(make, opset=13):
    g = Graph(opset)
    model = onnx.load_from_string(g.build(*make(g)))
    for output in model.graph.output:
        if not output.type.tensor_type.HasField("shape"):
            feeds = g.feeds(n=2)
            rank = ort_run(model.SerializeToString(), feeds)[output.name].ndim
            output.type.tensor_type.shape.dim.extend([onnx.TensorShapeProto.Dimension()] * rank)
    return model, lambda seed: g.feeds(seed, n=2)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        pytest.param(name, mode, marks=[] if name == "products" else [pytest.mark.slow])
        for name in NETWORKS
        for mode in MODES
        if not (mode == "f16" and "halves" in name)
    ],
)
def test_both_runtimes_run_the_result(name, mode):
    model, feeds = built(NETWORKS[name])
    result = quantized(model, mode, feeds)
    assert result.graph.input == model.graph.input
    assert result.graph.output == model.graph.output
    assert_runs_alike(result, feeds(1), mode)
    assert result.ByteSize() < 0.6 * model.ByteSize()


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (convolutions, {"QLinearConv": 3, "QLinearAdd": 1, "QGemm": 1}),
        (products, {"MatMul": 0, "Gemm": 0, "FusedGemm": 0}),
        (lambda g: products(g, batch=2), {"MatMul": 0, "Gemm": 0, "FusedGemm": 0}),
    ],
)
def test_both_runtimes_take_integer_kernels(make, expected):
    model, feeds = built(make)
    quantized(model, "int8 throughout", feeds)
    fused = fused_operators()
    assert {name: fused[name] for name in expected} == expected
    plan = rabbet.load("target.onnx").plan(feeds(0))
    assert plan["weight_bytes"] < 0.5 * model.ByteSize()
    assert not [step for step in plan["steps"] if step["plain"] or step["kind"] == "block_matmul"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "mode", "opset"),
    [
        (products, "f16", 11),
        (products, "int4", 11),
        (tied_table, "int4", 11),
        (products, "int8", 13),
        (products, "int8 throughout", 13),
        (products, "int16", 21),
        (convolutions, "int4", 21),
    ],
)
def test_the_opset_rises_only_as_far_as_needed(make, mode, opset):
    model, feeds = built(make, 11)
    model.ir_version = 6
    result = quantized(model, mode, feeds)
    assert result.opset_import[0].version == opset
    assert result.ir_version == {11: 6, 13: 7, 21: 10}[opset]


@pytest.mark.parametrize(
    ("mode", "lookup", "bytes_each"), [("int8", "Gather", 1), ("int4", "GatherBlockQuantized", 0.5)]
)
@pytest.mark.parametrize("transposes", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_table_is_stored_once_and_decoded_by_rows(mode, lookup, bytes_each, transposes):
    model, feeds = built(lambda g: tied_table(g, transposes=transposes))
    result = quantized(model, mode)
    assert_runs_alike(result, feeds(0), mode)
    assert [len(x.raw_data) for x in result.graph.initializer].count(200 * 64 * bytes_each) == 1
    decoded = {node.output[0] for node in result.graph.node if node.op_type == "DequantizeLinear"}
    assert (
        next(node for node in result.graph.node if node.op_type == lookup).input[0] not in decoded
    )


def test_a_one_hot_product_stays_a_lookup():
    def make(g):
        hot = g.Equal(g.input("ids", [40, 1], np.int8), np.arange(100, dtype=np.int8))
        return [g.MatMul(g.Cast(hot, to=TensorProto.FLOAT), weight(g, 100, 32))]

    model, feeds = built(make, 19)
    quantized(model)
    assert_same(rabbet.load("target.onnx").run(feeds(0)), ort_run("target.onnx", feeds(0)))
    kinds = step_kinds(rabbet.load("target.onnx").plan())
    assert "gather" in kinds
    assert not {"matmul", "block_matmul"} & set(kinds)


def test_all_that_describes_the_model_is_kept():
    model, feeds = built(convolutions)
    model = onnx.shape_inference.infer_shapes(model)
    model.doc_string, model.graph.doc_string, model.producer_name = "model", "graph", "maker"
    model.model_version, model.domain = 7, "org.example"
    helper.set_model_props(model, {"licence": "none"})
    for node in model.graph.node:
        node.doc_string = f"about {node.name}"
        node.metadata_props.add(key="scope", value=node.name)
    result = quantized(model, "int8 throughout", feeds)

    named = {node.name: node for node in result.graph.node if node.name}
    assert named.keys() >= {node.name for node in model.graph.node if node.op_type == "Conv"}
    for name, node in named.items():
        assert (node.doc_string, node.metadata_props[0].value) == (f"about {name}", name)
    given = {name for node in result.graph.node for name in node.output}
    kept = [info for info in model.graph.value_info if info.name in given]
    assert kept
    assert list(result.graph.value_info) == kept
    for each in (model, result):
        for field in ("node", "initializer", "value_info"):
            each.graph.ClearField(field)
    assert result == model


@pytest.mark.parametrize(("ir_version", "inputs"), [(3, ["x"]), (7, ["x", "c1"])])
def test_an_initializer_stays_an_input_only_where_it_is_a_default(ir_version, inputs):
    model, _ = built(lambda g: [g.Pow(g.MatMul(g.input("x", [2, 64]), weight(g, 64, 8)), 2.0)], 8)
    model.ir_version = ir_version
    for tensor in model.graph.initializer:
        model.graph.input.append(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )
    assert [info.name for info in quantized(model).graph.input] == inputs


def test_constant_nodes_go_or_are_shared():
    model, feeds = built(lambda g: [g.Pow(g.Pow(products(g)[0], 2.0), 2.0)])
    constants = [
        helper.make_node("Constant", [], [tensor.name], value=tensor)
        for tensor in model.graph.initializer
    ]
    nodes = [*constants, *model.graph.node]
    model.graph.CopyFrom(helper.make_graph(nodes, "g", model.graph.input, model.graph.output))
    result = quantized(model, "f16")
    assert "Constant" not in operators(result)
    assert len({node.input[1] for node in result.graph.node if node.op_type == "Pow"}) == 1
    assert_runs_alike(result, feeds(0), "f16")


def looped(g):
    """The body has short names, and reads an outer activation, an outer weight and its own."""
    info = helper.make_tensor_value_info
    shared = weight(g, 64, 64)
    x = g.MatMul(g.Relu(g.MatMul(g.input("x", [4, 64]), weight(g, 64, 64))), shared)
    nodes = [
        helper.make_node("MatMul", ["c", shared], ["d"]),
        helper.make_node("MatMul", ["d", "e"], ["f"]),
        helper.make_node("Add", ["f", x], ["g"]),
        helper.make_node("Identity", ["b"], ["h"]),
    ]
    carried = [info(name, TensorProto.FLOAT, [4, 64]) for name in "cg"]
    goes_on = [info(name, TensorProto.BOOL, []) for name in "bh"]
    body = helper.make_graph(
        nodes,
        "body",
        [info("a", TensorProto.INT64, []), goes_on[0], carried[0]],
        [goes_on[1], carried[1]],
        [numpy_helper.from_array(random_array((64, 64), seed=9) / 16, "e")],
    )
    return [g.Loop(np.int64(2), np.True_, x, body=body)]


@pytest.mark.parametrize("mode", ["int4", "int8 throughout"])
def test_weights_in_a_loop_shrink_too(mode):
    model, feeds = built(looped)
    result = quantized(model, mode, feeds)
    assert_runs_alike(result, feeds(1), mode)
    assert result.ByteSize() < (0.18 if mode == "int4" else 0.38) * model.ByteSize()


def test_external_data_comes_inline():
    model, feeds = built(lambda g: [g.Pow(g.Abs(weight(g, 5, 24)), products(g)[0])])
    onnx.save(
        model, "source.onnx", save_as_external_data=True, location="weights", size_threshold=0
    )
    result = quantized(None, "f16")
    assert_runs_alike(result, feeds(0), "f16")
    assert {path.name for path in Path().iterdir()} == {"source.onnx", "weights", "target.onnx"}
    Path("weights").unlink()
    ort_run("target.onnx", feeds(0))


@pytest.mark.all_only
def test_a_result_of_over_2_gb_has_one_side_file():
    rows, width = 1 << 16, (1 << 13) + 1
    g = Graph(13)
    picked = g.Gather(g.constant(np.zeros((1, width), np.int32)), g.input("i", [1], np.int64))
    model = onnx.load_from_string(g.build(picked, *products(g)))
    table = model.graph.initializer[0]
    table.dims[0], table.data_location = rows, TensorProto.EXTERNAL
    table.ClearField("raw_data")
    table.external_data.add(key="location", value="table")
    onnx.save(model, "source.onnx")
    last = np.arange(width, dtype=np.int32)
    with Path("table").open("wb") as file:
        file.seek((rows - 1) * last.nbytes)
        file.write(last.tobytes())
    rabbet.quantize("source.onnx", "target.onnx", threads=1)
    try:
        feeds = g.feeds(n=1) | {"i": np.array([-1])}
        theirs = ort_run("target.onnx", feeds)
        assert_same(theirs[picked][0], last)
        assert_same(rabbet.load("target.onnx").run(feeds), theirs)
    finally:
        Path("target.onnx.data").unlink()


@pytest.mark.parametrize(
    ("mode", "operator"), [("int8", "DequantizeLinear"), ("int4", "com.microsoft.MatMulNBits")]
)
def test_a_quantized_model_is_refused(mode, operator):
    result = quantized(built(products)[0], mode)
    with pytest.raises(rabbet.Error, match=f"is quantized already: it has {operator}"):
        quantized(result)


REAL_MODELS = {
    "mnist/mnist.onnx": {},
    "dtln/model_1.onnx": {},
    "fastestdet/FastestDet.onnx": {},
    "gtcrn/gtcrn.onnx": {},
    "ultraface/version-RFB-320.onnx": {},
    "magika/magika_standard_v3_3.onnx": {"bytes": np.arange(2048, dtype=np.int32)[None] % 251},
    "silero-vad/silero_vad.onnx": {
        "input": random_array((1, 576)),
        "state": np.zeros((2, 1, 128), np.float32),
        "sr": np.array(16000),
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["int8", "int4", "f16"])
@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models_run_alike_in_both_runtimes(models, name, mode):
    source = models / name
    result = quantized(source.read_bytes(), mode)
    feeds = REAL_MODELS[name] or {
        info.name: abs(random_array(info.shape)) for info in rabbet.load(source).inputs
    }
    ours, theirs = rabbet.load("target.onnx").run(feeds), ort_run("target.onnx", feeds)
    if "MatMulNBits" in operators(result):
        assert error(ours, theirs) < MOST_ROUNDING
    else:
        assert_same(ours, theirs)
    assert result.ByteSize() < 0.7 * source.stat().st_size
