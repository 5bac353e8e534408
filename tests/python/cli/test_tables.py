"""Tables in and out of `rabbet run`, against pandas, Python's csv and ONNX Runtime."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support.onnx_builder import Graph, ort_run

COLUMNS = {"the_name": object, "size": np.float32, "count": np.int64, "ok": np.bool_}
ROWS = [
    ["007", 1.5, 2**63 - 1, True],
    ['a "b", c;\td\né猫', -0.25, -3, False],
    ["NA", None, 0, True],
    [" 1e5 ", 1024.0, 7, False],
    ["", 0.125, 1, True],
]
HEADER = "the name,size,count,ok\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    echo("columns.onnx", {name: (["n", 1], dtype) for name, dtype in COLUMNS.items()})
    echo("matrix.onnx", {"x": (["n", 3], np.float32)})
    echo("text.onnx", {"x": (["n"], object)})


def echo(path, inputs):
    g = Graph()
    outputs = [g.Identity(g.input(n, *type_), outputs=[f"{n}'"]) for n, type_ in inputs.items()]
    Path(path).write_bytes(g.build(*outputs))


def fed(cli, model, content, *options):
    """The tensors that the model got, as lists."""
    Path("in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    done = cli("run", f"{model}.onnx", "in.csv", "--json", *options)
    return list(json.loads(done.stdout)["outputs"].values())


def rows_of(path, **options):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, strict=True, **options))


def table(header=("the name", "size", "count", "ok"), **options):
    frame = pd.DataFrame(ROWS, columns=header).assign(unused="x")
    return frame.iloc[:, ::-1].to_csv(**{"index": False, **options})


SAVED = {
    "clean": table(),
    "with an index": table(index=True),
    "excel": table(lineterminator="\r\n").encode("utf-8-sig"),
    "old mac": table(lineterminator="\r"),
    "german": table(sep=";", decimal=","),
    "quoted commas": table(decimal=","),
    "unicode text": table(sep="\t").encode("utf-16"),
    "all quoted": table(quoting=csv.QUOTE_ALL, na_rep="NA"),
    "blank lines": "\n" + table(lineterminator="\n \n\n"),
    "empty rows": table() + ",,,,\n,,,,\n",
    "no last break": table().removesuffix("\n"),
    "title": "Sales, 2024\n\n" + table(),
    "hint": "sep=|\r\n" + table(sep="|"),
    "capitals": table(["The Name", "SIZE", " count", "Ok"]),
}


@pytest.mark.parametrize("way", SAVED)
def test_columns_go_by_name_however_the_table_is_saved(cli, way):
    assert fed(cli, "columns", SAVED[way]) == [[[row[i]] for row in ROWS] for i in range(4)]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a,b,c\n1.5,,3\n,,\n", ""),
        ("1.5,nan,3\n,,", ""),
        ("1,5;;3\r\n;;\r\n", ""),
        ("PK\tBMI\tc\t\n+1.5\tN/A\t3e0\t\n\t\t\t\n", ""),
        ("0,1,2\n1.5,,3\n,,\n", "--header yes"),
        ("a;b;c\n1,500;;3\n;;\n", "--decimal comma"),
        ("c,id,a,b\n3,k,1.5,\n,l,,\n", "--column a --column x=b --column c"),
    ],
)
def test_one_input_takes_the_columns_in_order(cli, content, options):
    assert fed(cli, "matrix", content, *options.split()) == [[[1.5, None, 3], [None] * 3]]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('review\nGood, very\n""\n007\n', ""),
        ('"Good, very"\n""\n007\n', "--header no"),
        ('id,x\n1,"Good, very"\n2,\n3,007\n', ""),
        ("id;review\n1;Good, very\n2;\n3;007\n", "--column review"),
    ],
)
def test_a_text_model_takes_one_column(cli, content, options):
    assert fed(cli, "text", content, *options.split()) == [["Good, very", "", "007"]]


@pytest.mark.parametrize(
    ("model", "content", "words"),
    [
        ("columns", "the name,size,ok\na,1,1\n", ["line 1", "column 'count'"]),
        ("columns", "size," + HEADER, ["'size'", "column 1", "column 3"]),
        ("columns", "the_name," + HEADER, ["'the_name'", "'the name'"]),
        ("columns", HEADER + '"a\nb",1,2,1\nc,1,,1\n', ["line 4, column 3 ('count')", "empty"]),
        ("columns", HEADER + "a,1,2.5,1\n", ["line 2, column 3", "whole number", "'2.5'"]),
        ("columns", HEADER + f"a,1,{2**63},1\n", ["line 2, column 3", "int64"]),
        ("columns", HEADER + "a,1e39,2,1\n", ["line 2, column 2", "float32"]),
        ("columns", HEADER + "a,1,2,2\n", ["line 2, column 4", "true, false"]),
        ("columns", HEADER + "a,1,2\n", ["line 2, column 4", "4 cells, found 3"]),
        ("columns", HEADER + "a,1,5,2,1\n", ["line 2, column 5", "4 cells, found 5"]),
        ("columns", HEADER + 'a,"1,2,1\n', ["line 2", "never closed in column 2"]),
        ("columns", HEADER + '"a,1,2,1\n"b",1,2,1\n', ["line 2, column 1", "closing quote"]),
        ("columns", (HEADER + "é,1,2,1\n").encode("cp1252"), ["line 2", "UTF-8"]),
        ("columns", "size, the name, count, ok\n1, a, 2, 1\n", ["line 2, column 2", "padding"]),
        ("columns", HEADER + "a,1,2.5e-1,1\n", ["line 2, column 3", "whole number"]),
        ("columns", HEADER + "a,1,1.23457E+11,1\n", ["line 2, column 3", "whole number"]),
        ("text", "What a film\n", ["line 1", "--header no"]),
        ("matrix", "a,b\n1,2\n", ["'x' takes 3", "found 2"]),
        ("matrix", "1,2,3,4\n", ["'x' takes 3", "found 4"]),
        ("matrix", ",a,b\n0,1,2\n", ["column 1 has no name"]),
        ("matrix", "0,1,2\n4,5,6\n", ["line 1", "--header"]),
        ("matrix", "1,x,3\n4,5,6\n", ["line 1", "--header"]),
        ("matrix", "a;b;c\n1;2;1,234\n", ["line 2, column 3", "--decimal comma"]),
        ("matrix", "a;b;c\n1;2;1.234\n", ["line 2, column 3", "--decimal point"]),
        ("matrix", "a;b;c\n1,5;2;1.234\n", ["line 2, column 3", "'1,5'"]),
        ("matrix", 'a,b,c\n1,2,"1,234.5"\n', ["line 2, column 3", "thousands"]),
        ("matrix", "a,b,c\n1,2,\x1b[2J\n", [r"'\x1b[2J'"]),
        ("matrix", "\n\n", ["blank lines"]),
        ("text", "id,review\n1,a\n", ["column 'x'", "'review'", "--column"]),
    ],
)
def test_a_bad_table_is_explained_and_the_old_output_stays(cli, model, content, words):
    Path("in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    Path("out.csv").write_text("old")
    message = cli("run", f"{model}.onnx", "in.csv", "-o", "out.csv", status=1).stderr
    assert all(word in message for word in ["in.csv", *words]), message
    assert Path("out.csv").read_text() == "old"


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_numbers_as_numpy_saves_them(cli, dtype):
    echo("m.onnx", {"x": (["n", 3], dtype)})
    np.savetxt("x.txt", x := np.array([[5, -1, 0], [100_000, 2**31 - 1, 7]], dtype))
    cli("run", "m.onnx", "x.txt", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), x, strict=True)


def test_a_round_integer_as_r_saves_it(cli):
    assert fed(cli, "columns", HEADER + '"a",1,-1e+05,TRUE\n')[2] == [[-100_000]]


def test_a_table_is_not_written_over_its_input(cli):
    Path("in.csv").write_text("1,2,3\n")
    assert "overwritten" in cli("run", "matrix.onnx", "in.csv", "-o", "./in.csv", status=2).stderr


def test_a_table_goes_through_pipes(cli):
    done = cli("run", "matrix.onnx", "/dev/stdin", "-o", "/dev/stdout", input="1,2,3\n")
    assert list(csv.reader(io.StringIO(done.stdout))) == [["x'[0]", "x'[1]", "x'[2]"], list("123")]


def test_a_header_alone_gives_a_header_alone(cli):
    Path("in.csv").write_text(HEADER)
    cli("run", "columns.onnx", "in.csv", "-o", "out.csv")
    assert rows_of("out.csv") == [[f"{name}'" for name in COLUMNS]]


@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_text_stays_text(cli, suffix, delimiter):
    echo("m.onnx", {"=x": (["n"], object)})
    plain = ["007", "", "NA", 'a,"b"\r\n\tc', " é猫 ", "1=1"]
    formulas = ["=1+1", "+1", "-1", "@A1", "\t=1", "\r=1"]
    np.save("x.npy", plain + formulas)
    assert "apostrophe" in cli("run", "m.onnx", "x.npy", "-o", f"out.{suffix}").stderr
    rows = rows_of(f"out.{suffix}", delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    assert rows == [[text] for text in ["'=x'", *plain, *(f"'{f}" for f in formulas)]]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8", "u8"])
def test_numbers_read_back_exactly(cli, dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(4800), dtype).reshape(-1, 3)
    echo("m.onnx", {"x": (["n", 3], dtype)})
    np.save("x.npy", x)
    cli("run", "m.onnx", "x.npy", "-o", "out.csv")
    parse = float if x.dtype.kind == "f" else int
    np.testing.assert_equal([[parse(c) for c in row] for row in rows_of("out.csv")[1:]], x.tolist())
    cli("run", "m.onnx", "out.csv", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), x, strict=True)


def test_an_output_without_the_rows_is_refused_and_can_be_left_out(cli):
    g = Graph()
    x = g.input("x", ["n", 3])
    Path("m.onnx").write_bytes(g.build(g.ReduceSum(x, outputs=["sum"]), g.Neg(x, outputs=["y"])))
    Path("in.csv").write_text("1,2,3\n4,5,6\n")
    assert "'sum'" in cli("run", "m.onnx", "in.csv", "-o", "out.csv", status=1).stderr
    cli("run", "m.onnx", "in.csv", "-o", "out.csv", "--tensor", "y")
    assert rows_of("out.csv")[1:] == [["-1", "-2", "-3"], ["-4", "-5", "-6"]]


def test_a_model_of_one_row_runs_row_by_row(cli):
    echo("one.onnx", {name: ([1, 1], dtype) for name, dtype in COLUMNS.items()})
    assert fed(cli, "one", table()) == [[[row[i]] for row in ROWS] for i in range(4)]


def test_rows_go_in_together_unless_batches_are_asked_for(cli):
    g = Graph()
    x = g.input("x", ["n"])
    Path("sums.onnx").write_bytes(g.build(g.CumSum(x, 0)))
    assert fed(cli, "sums", "1\n2\n3\n4\n5\n") == [[1, 3, 6, 10, 15]]
    assert fed(cli, "sums", "1\n2\n3\n4\n5\n", "--batch", 2) == [[1, 3, 3, 7, 5]]
    Path("sum.onnx").write_bytes(g.build(g.ReduceSum(x)))
    assert "joined" in cli("run", "sum.onnx", "in.csv", "--batch", 2, status=1).stderr


def assert_predicts_as_onnx_runtime(cli, model, feeds, *options):
    Path("m.onnx").write_bytes(model.SerializeToString())
    cli("run", "m.onnx", "in.csv", "-o", "out.csv", *options)
    found = pd.read_csv("out.csv", dtype={"output_label": str}, keep_default_na=False)
    labels, maps = ort_run("m.onnx", feeds).values()
    expected = pd.DataFrame(maps).rename(columns="output_probability[{}]".format)
    assert found.pop("output_label").tolist() == labels.tolist()
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)


def test_a_pipeline_over_a_data_frame(cli):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "zip code": random.choice(["007", "7", "NA", "a,b"], 60),
            "Größe (°C)": random.normal(size=60).astype(np.float32),
            "2nd": random.integers(0, 3, 60),
        }
    )
    columns = make_column_transformer(
        (OneHotEncoder(), ["zip code"]), (OneHotEncoder(), ["2nd"]), remainder="passthrough"
    )
    pipeline = make_pipeline(columns, LogisticRegression())
    model = to_onnx(pipeline.fit(frame, random.choice(["01", "NA", "x y"], 60)), frame[:1])
    names = [port.name for port in model.graph.input]
    assert not set(names) & set(frame)
    frame.iloc[:, ::-1].to_csv("in.csv")
    feeds = {name: frame[[column]].to_numpy() for name, column in zip(names, frame, strict=True)}
    assert_predicts_as_onnx_runtime(cli, model, feeds)


def test_a_text_pipeline(cli):
    texts = ["good film", "bad, bad film", 'so "good"\nand fine', "dull and bad"]
    pipeline = make_pipeline(CountVectorizer(lowercase=False), LogisticRegression())
    pipeline.fit(texts, ["yes", "no", "yes", "no"])
    model = to_onnx(pipeline, initial_types=[("input", StringTensorType([None, 1]))])
    pd.DataFrame({"review": texts}).to_csv("in.csv")
    feeds = {"input": np.array(texts, object)[:, None]}
    assert_predicts_as_onnx_runtime(cli, model, feeds, "--column", "review", "--batch", 3)
