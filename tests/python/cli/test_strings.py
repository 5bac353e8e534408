"""Strings, sequences, maps and optionals in the command's files, output and reports."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.onnx_builder import Graph, ort_run

WORDS = np.array([["007", "", "é猫🐈"], ["a\0b", " x ", 'q"\n']])
FLOAT, STRING = TensorProto.FLOAT, TensorProto.STRING


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    echo(["n"])
    floats = helper.make_tensor_type_proto(FLOAT, [])
    scores = helper.make_map_type_proto(STRING, floats)
    words = helper.make_sequence_type_proto(helper.make_tensor_type_proto(STRING, ["n"]))
    maybe = helper.make_optional_type_proto(helper.make_tensor_type_proto(FLOAT, [2]))
    ml = {"domain": "ai.onnx.ml"}
    nodes = [
        helper.make_node("DictVectorizer", ["map"], ["row"], string_vocabulary=["a", "b"], **ml),
        helper.make_node("ZipMap", ["row"], ["maps"], classlabels_strings=["p", "q"], **ml),
        helper.make_node("Identity", ["words"], ["same"]),
        helper.make_node("Identity", ["maybe"], ["perhaps"]),
    ]
    inputs = {"map": scores, "words": words, "maybe": maybe}
    outputs = {"maps": helper.make_sequence_type_proto(scores), "same": words, "perhaps": maybe}
    ports = [[helper.make_value_info(*port) for port in side.items()] for side in (inputs, outputs)]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph(nodes, "containers", *ports)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    Path("containers.onnx").write_bytes(model.SerializeToString())


def echo(shape):
    g = Graph()
    Path("m.onnx").write_bytes(g.build(g.Identity(g.input("x", shape, object), outputs=["y"])))


def outputs(cli, *arguments):
    return json.loads(cli("run", *arguments, "--json").stdout)["outputs"]


@pytest.mark.parametrize(
    "x",
    [WORDS, WORDS.T, WORDS.astype(">U9"), np.char.encode(WORDS), WORDS[:0], np.array("one")],
    ids=["plain", "fortran", "big-endian", "bytes", "empty", "scalar"],
)
def test_numpys_strings(cli, x):
    echo(x.shape)
    expected = (np.char.decode(x) if x.dtype.kind == "S" else x).tolist()
    np.save("x.npy", x)
    np.savez_compressed("x.npz", x=x)
    assert outputs(cli, "m.onnx", "x.npy", "-o", "y.npz") == {"y": expected}
    cli("run", "m.onnx", "x.npz", "-o", "y.npy")
    assert np.load("y.npy").tolist() == np.load("y.npz")["y"].tolist() == expected


def test_bytes_that_are_no_text_stay_bytes(cli):
    np.save("x.npy", x := np.array([b"\xff\xfe", b"a"]))
    assert outputs(cli, "m.onnx", "x.npy", "-o", "y.npy") == {"y": ["\ufffd\ufffd", "a"]}
    np.testing.assert_array_equal(np.load("y.npy"), x, strict=True)


@pytest.mark.parametrize(
    ("x", "word"),
    [
        (np.array(["a"], object), "astype(str)"),
        (np.zeros(1, "V32"), "V32"),
        (np.zeros(1, "f4"), "float32"),
        (np.array([0xD800], "u4").view("U1"), "Unicode"),
    ],
)
def test_other_arrays_are_no_strings(cli, x, word):
    np.save("x.npy", x)
    assert word in cli("run", "m.onnx", "x.npy", status=1).stderr


@pytest.mark.parametrize(
    ("shape", "expected"),
    [(["n"], ["a, b", "", "é"]), (["n", 1], [["a, b"], [""], ["é"]]), ([1], ["a, b\n\né"])],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_text_file(cli, shape, expected, encoding):
    echo(shape)
    Path("x.txt").write_bytes("a, b\r\n\r\né\r\n".encode(encoding))
    assert outputs(cli, "m.onnx", "x.txt") == {"y": expected}


def test_literal_texts(cli):
    texts = ["--text", "x=a=b", "--text", "1=1", "--text", "x=", "--text", "[a,b]"]
    assert outputs(cli, "m.onnx", *texts) == {"y": ["a=b", "1=1", "", "[a,b]"]}
    echo([])
    assert outputs(cli, "m.onnx", *texts[:2]) == {"y": "a=b"}
    assert "cannot take 4" in cli("run", "m.onnx", *texts, status=1).stderr


def test_strings_cannot_steer_a_terminal(cli):
    text = "\x1b[2J\x9b2J\n°"
    assert cli("run", "m.onnx", "--text", text).stdout == (
        r"y  string [1]  '\x1b[2J\u009b2J\x0a°'" + "\n"
    )
    printed = cli("run", "m.onnx", "--text", text, "--json").stdout
    assert printed[:-1].isprintable() and json.loads(printed)["outputs"] == {"y": [text]}


def test_strings_are_no_pictures_and_no_scores(cli):
    echo([2, 3])
    np.save("x.npy", WORDS)
    assert "string [2, 3]" in cli("run", "m.onnx", "x.npy", "-o", "y.png", status=1).stderr
    Path("labels").write_text("a\nb\n")
    echo([2])
    call = "run", "m.onnx", "--text", "a", "--text", "b", "--labels", "labels"
    assert "string [2]" in cli(*call, status=1).stderr


@pytest.mark.parametrize("maybe", [None, [1.5, 2.0]])
def test_containers_from_json(cli, maybe):
    given = {"map": {"b": 0.5, "z": 2}, "words": [["a", "b"], ["é"]], "maybe": maybe}
    feeds = {
        "map": {"b": 0.5, "z": 2.0},
        "words": [np.array(item, object) for item in given["words"]],
        "maybe": maybe and np.float32(maybe),
    }
    expected = json.loads(json.dumps(ort_run("containers.onnx", feeds), default=np.ndarray.tolist))
    for name, value in {**given, "all": given}.items():
        Path(f"{name}.json").write_text(json.dumps(value))
    assert outputs(cli, "containers.onnx", "all.json") == expected
    assert outputs(cli, "containers.onnx", "maybe=maybe.json", "map.json", "words.json") == expected

    printed = cli("run", "containers.onnx", "all.json", "-o", "out.npz").stdout
    assert "'p': 0, 'q': 0.5" in printed and "string [2]  'a' 'b'" in printed
    assert ("no tensor" in printed) == (maybe is None)
    assert {key: array.tolist() for key, array in np.load("out.npz").items()} == {
        "maps/keys": ["p", "q"],
        "maps/values": [[0, 0.5]],
        "same/0": ["a", "b"],
        "same/1": ["é"],
        **({"perhaps": maybe} if maybe else {}),
    }
    call = "run", "containers.onnx", "all.json", "--tensor", "same", "-o", "out.npy"
    assert "sequence of 2" in cli(*call, status=1).stderr


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"map": {"a": "1"}}', ["'map'", "float32", "the string '1'"]),
        ('{"words": [[1]]}', ["'words'", "a string, found 1"]),
        ('{"maybe": [[1, 2], [3]]}', ["'maybe'", "a list of 2", "a list of 1"]),
        ('{"other": []}', ["no input 'other'"]),
        ('{"map":\n {"a": 1', ["line 2"]),
        ('{"maybe": ' + "[" * 100_000 + "]" * 100_000 + "}", ["64 levels"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_bad_json_is_explained(cli, content, words):
    Path("x.json").write_text(content)
    message = cli("run", "containers.onnx", "x.json", status=1).stderr
    assert all(word in message for word in ["x.json", *words]), message


def test_inspect_shows_containers(cli):
    lines = cli("inspect", "containers.onnx").stdout.splitlines()
    assert {
        "  map  map from string to float32",
        "  words  sequence of string [n]",
        "  maybe  optional float32 [2]",
        "  maps  sequence of maps from string to float32",
    } <= set(lines)


@pytest.mark.parametrize("call", ["containers.onnx", "m.onnx", "m.onnx --text a"])
def test_reports(cli, call):
    def report(subcommand, *options):
        return json.loads(cli(subcommand, *call.split(), "--json", *options).stdout)

    assert report("check")["agree"]
    assert report("bench", "--runs", 2, "--trace", "t.json")["runs"] == 2
    assert report("plan", "--html", "p.html")["segments"] >= 1
