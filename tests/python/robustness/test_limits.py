"""Small files that ask for too much are refused, by the limit's name, before the work is done."""

import io
import json
import resource
import struct
import zipfile
import zlib

import flatbuffers
import numpy as np
import pytest
import rabbet
from onnx import TensorProto, helper, parser
from support.backends import on_the_host
from support.onnx_builder import Graph
from support.onnx_graphs import identity_model
from support.tflite_builder import Net, T, node, tflite
from support.tflite_cases import f

HEAD = '<ir_version: 10, opset_import: ["": 21, "own": 1]>'


def onnx_text(body, functions="", ports="(float[1] x) => (float[1] y)"):
    return parser.parse_model(f"{HEAD} main {ports} {{ {body} }} {functions}").SerializeToString()


def calls(levels, times):
    """Each function calls the next one so many times."""
    head = '<domain: "own", opset_import: ["": 21, "own": 1]>'
    functions = f"{head} f{levels} (v0) => (y) {{ y = Neg(v0) }}"
    for level in range(levels):
        body = " ".join(f"v{i + 1} = own.f{level + 1}(v{i})" for i in range(times))
        functions += f"{head} f{level} (v0) => (v{times}) {{ {body} }}"
    return onnx_text("y = own.f0(x)", functions)


def subgraph_calls(levels, times):
    def nodes(level):
        x = [f(1) for _ in range(times + 1)]
        call = {"name": "a", "decompositionSubgraphIndex": level + 1}
        return [node("STABLEHLO_COMPOSITE", x[i], out=x[i + 1], **call) for i in range(times)]

    net = Net(*nodes(0))
    for level in range(1, levels):
        net.subgraph(*nodes(level))
    return net.subgraph(node("NEG", f(1))).bytes()


def growing_sequence(condition):
    return onnx_text(f"""
        n = Constant<value_int = 1000000000>() go = Constant<value = bool {{1}}>()
        empty = SequenceEmpty()
        all = Loop(n, {condition}, empty) <body = step (i, c, s) => (c, t) {{
            front = Constant<value_int = 0>() t = SequenceInsert(s, x, front) }}>
        y = ConcatFromSequence<axis = 0>(all)""")


def long_sequence():
    return onnx_text("""
        size = Constant<value_ints = [2000000]>() long = Expand(x, size)
        all = SplitToSequence(long) fewer = SequenceErase(all)
        y = ConcatFromSequence<axis = 0>(fewer)""")


def one_node(op, *operands, shape=(1,), **attributes):
    """Of the input, which is "x" among the operands. Shape inference would itself take long."""
    g = Graph()
    g.node(op, *operands, outputs=["y"], **attributes)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(g.nodes, "one", [x], [y], g.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()


def shared_tables(name_bytes=1 << 16, copies=20_000):
    """A list that names one tensor, with a long name, again and again."""
    builder = flatbuffers.Builder()

    def vector(tables):
        builder.StartVector(4, len(tables), 4)
        for table in tables:
            builder.PrependUOffsetTRelative(table)
        return builder.EndVector()

    name = builder.CreateString("n" * name_bytes)
    tflite.TensorStart(builder)
    tflite.TensorAddName(builder, name)
    tensors = vector([tflite.TensorEnd(builder)] * copies)
    tflite.SubGraphStart(builder)
    tflite.SubGraphAddTensors(builder, tensors)
    subgraphs = vector([tflite.SubGraphEnd(builder)] * copies)
    tflite.ModelStart(builder)
    tflite.ModelAddVersion(builder, 3)
    tflite.ModelAddSubgraphs(builder, subgraphs)
    builder.Finish(tflite.ModelEnd(builder), b"TFL3")
    return bytes(builder.Output())


def archive(files, stated=None):
    """`stated` is the size that the last file claims to have."""
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as written:
        for name, data in files.items():
            written.writestr(name, data)
        written.filelist[-1].file_size = stated or written.filelist[-1].file_size
    return content.getvalue()


def package(model, stated=None):
    return archive({"metadata/MANIFEST": json.dumps({"models": ["m"]}), "m": model}, stated)


def phases(stride):
    """Each phase of the stride counts as a node."""
    w = np.ones((1, 1, 1), np.float32)
    return one_node("ConvTranspose", "x", w, shape=(1, 1, 2), strides=[stride])


BOMBS = {
    "nested functions": ("nesting", lambda: calls(200, 1)),
    "nested subgraphs": ("nesting", lambda: subgraph_calls(200, 1)),
    "declared axes": ("rank", lambda: identity_model([1] * 100)),
    "computed axes": ("rank", lambda: one_node("Reshape", "x", [1] * 100_000)),
    "axes in TFLite": ("rank", lambda: Net(node("NEG", T((1,) * 100))).bytes()),
    "doubling functions": ("nodes", lambda: calls(60, 2)),
    "doubling subgraphs": ("nodes", lambda: subgraph_calls(60, 2)),
    "counted sequence": ("nodes", lambda: growing_sequence('""')),
    "endless sequence": ("nodes", lambda: growing_sequence("go")),
    "split": ("nodes", long_sequence),
    "shared tables": ("nodes", shared_tables),
    "shared lists": ("nodes", lambda: shared_tables(1)),
    "input": ("tensor_bytes", lambda: identity_model([1 << 20, 1 << 20])),
    "broadcast": ("tensor_bytes", lambda: one_node("Expand", "x", [1 << 33])),
    "overflow": ("tensor_bytes", lambda: one_node("Expand", "x", [1 << 62, 1 << 62])),
    "empty": ("tensor_bytes", lambda: one_node("Expand", "x", [0, 1 << 60])),
    "fill": ("tensor_bytes", lambda: Net(node("FILL", [1 << 30] * 2, f(), out=f())).bytes()),
    "zeros": ("folded_bytes", lambda: one_node("ConstantOfShape", [1 << 30])),
    "range": ("folded_bytes", lambda: one_node("Range", 0, 1 << 30, 1)),
    "resize": ("folded_bytes", lambda: one_node("Resize", "x", None, None, [1 << 30])),
    "window": (
        "folded_bytes",
        lambda: one_node(
            "MaxPool", "x", shape=[1] * 4, kernel_shape=[1 << 15] * 2, auto_pad="SAME_UPPER"
        ),
    ),
    "archive": ("unpacked_bytes", lambda: package(b"0" * 100, stated=3 << 30)),
}


def within_a_gibibyte():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.mark.parametrize("name", BOMBS)
def test_a_model_past_a_limit_is_refused(cli, tmp_path, name):
    limit, make = BOMBS[name]
    (tmp_path / "model").write_bytes(make())
    done = cli("plan", tmp_path / "model", "--threads=1", status=1, preexec_fn=within_a_gibibyte)
    assert f"past the limit {limit}=" in done.stderr
    assert f"--limit {limit}=N" in done.stderr


@pytest.mark.parametrize(
    ("limit", "make", "too_low", "enough"),
    [
        ("nesting", lambda: calls(120, 1), 121, 122),
        ("nesting", lambda: subgraph_calls(120, 1), 120, 121),
        ("rank", lambda: identity_model([1] * 70), 69, 70),
        ("nodes", lambda: phases(160), 160, 161),
        ("tensor_bytes", lambda: one_node("Expand", "x", [1000]), 3999, 4000),
        ("folded_bytes", lambda: one_node("ConstantOfShape", [100_000]), 300_000, 400_000),
        (
            "unpacked_bytes",
            lambda: package(Net(node("NEG", f(1))).bytes() + bytes(99999)),
            9,
            10**6,
        ),
    ],
)
def test_each_limit_can_be_changed(cli, tmp_path, limit, make, too_low, enough):
    (path := tmp_path / "model").write_bytes(make())
    with pytest.raises(rabbet.Error, match=f"past the limit {limit}={too_low};"):
        rabbet.load(path, limits={limit: too_low}).plan()
    assert rabbet.load(path, limits={limit: enough}).plan()["steps"]
    cli("plan", path, "--limit", f"{limit}={too_low}", status=1)
    cli("plan", path, "--limit", f"{limit}={enough}")


def test_a_limit_must_be_known_and_positive(cli):
    with pytest.raises(rabbet.Error, match="unknown limit 'node': expected one of nesting, rank"):
        rabbet.load(identity_model([1]), limits={"node": 5})
    with pytest.raises(rabbet.Error, match="limit rank: expected 1 or more"):
        rabbet.load(identity_model([1]), limits={"rank": 0})
    assert "expected NAME=N" in cli("plan", "model", "--limit", "5", status=2).stderr


def test_short_loops_in_each_other_are_not_unrolled_without_end():
    body = "v9 = Neg(u9)"
    for i in reversed(range(9)):
        step = f"step (i{i}, c{i}, u{i + 1}) => (c{i}, v{i + 1})"
        body = f'v{i} = Loop(n, "", u{i}) <body = {step} {{ {body} }}>'
    source = onnx_text(f"n = Constant<value_int = 8>() {body}", "", "(float u0) => (float v0)")
    with pytest.raises(rabbet.Error, match="timeout"):
        rabbet.load(source, timeout=0.5, limits={"nodes": 100_000}).run({"u0": np.float32(1)})


def test_what_a_loop_stacks_is_one_tensor():
    source = onnx_text("""
        n = Constant<value_int = 1000000000>()
        y = Loop(n, "") <body = step (i, c) => (c, z) { z = Neg(x) }>""")
    with pytest.raises(rabbet.Error, match="stacked output .* past the limit tensor_bytes"):
        rabbet.load(source, limits={"tensor_bytes": 1 << 20}).run({"x": np.ones(1, np.float32)})


def png(side, data):
    chunks = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0), b"IDAT" + data, b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def wav_of_one_hertz(samples):
    form = b"WAVEfmt " + struct.pack("<IHHIIHH", 16, 1, 1, 1, 1, 1, 8)
    body = form + b"data" + struct.pack("<I", samples) + bytes(samples)
    return b"RIFF" + struct.pack("<I", len(body)) + body


@pytest.mark.parametrize(
    ("shape", "content"),
    [
        ([1], archive({"x.npy": b"0" * 100}, stated=3 << 30)),
        ([1, 8, 8, 3], png(30_000, bytes(4))),
        ([1, "samples"], wav_of_one_hertz(100_000)),
    ],
    ids=["npz", "png", "wav"],
)
def test_an_input_past_the_limit_is_refused(cli, tmp_path, shape, content):
    (tmp_path / "model").write_bytes(identity_model(shape, sample_rate="16000"))
    (tmp_path / "input").write_bytes(content)
    arguments = ["run", "model", "input", "--threads=1"]
    done = cli(*arguments, status=1, cwd=tmp_path, preexec_fn=within_a_gibibyte)
    assert "past the limit unpacked_bytes=" in done.stderr


@pytest.mark.parametrize(("spare_bytes", "status"), [(1000, 0), (16 << 20, 1)])
def test_a_png_inflates_little_further_than_its_pixels(cli, tmp_path, spare_bytes, status):
    (tmp_path / "model").write_bytes(identity_model([1, 8, 8, 3]))
    (tmp_path / "input").write_bytes(png(8, zlib.compress(bytes(8 * 9 + spare_bytes))))
    done = cli("run", "model", "input", status=status, cwd=tmp_path)
    assert ("8x8 pixels is damaged" in done.stderr) == bool(status)


def soft_suppression(boxes=200_000):
    limits = [np.int32(boxes), np.float32(2), np.float32(-np.inf), np.float32(1e9)]
    results = [T((boxes,), np.int32), f(boxes), T((), np.int32)]
    return Net(node("NON_MAX_SUPPRESSION_V5", f(boxes, 4), f(boxes), *limits, out=results)).bytes()


LONG_HOST_CODE = {
    "Det": lambda: one_node("Det", "x", shape=[4000, 4000]),
    "RoiAlign": lambda: one_node(
        "RoiAlign",
        "x",
        [[0.0, 0.0, 1.0, 1.0]],
        [0],
        shape=[1, 1, 2, 2],
        output_height=500,
        output_width=500,
        sampling_ratio=1000,
        mode="max",
    ),
    "TfIdfVectorizer": lambda: one_node(
        "TfIdfVectorizer",
        np.zeros(200_000, np.int32),
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=200_000,
        ngram_counts=[0, 0],
        ngram_indexes=[0],
        pool_int64s=[0, 0],
    ),
    "soft suppression": soft_suppression,
}


@pytest.mark.parametrize("name", LONG_HOST_CODE)
def test_a_timeout_ends_long_work_on_the_host(cli, tmp_path, name):
    (tmp_path / "model").write_bytes(LONG_HOST_CODE[name]())
    arguments = ["bench", tmp_path / "model", "--threads=1", "--timeout=0.2"]
    assert "timeout" in cli(*arguments, status=1, preexec_fn=within_a_gibibyte).stderr


@on_the_host
@pytest.mark.parametrize("index", [4, -5, 2**31, 2**32, -(2**63), 2**63 - 1])
@pytest.mark.parametrize(
    "op", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"]
)
def test_indices_that_come_as_data_are_checked(op, index, backend):
    g = Graph()
    shape = [1, 2] if op.endswith("ND") else [2, 1]
    operands = [g.input("x", [4, 3]), g.input("at", shape, np.int64)]
    if op.startswith("Scatter"):
        operands.append(g.weight(*([1] if op.endswith("ND") else shape)))
    model = rabbet.load(g.build(g.node(op, *operands)), backend)
    with pytest.raises(rabbet.Error, match="out of range"):
        model.run(g.feeds() | {"at": np.int64([index, 0]).reshape(shape)})
