"""The command: tensors in files, reports, and exit statuses."""

import io
import json
import os
import resource
import stat

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph
from support.onnx_graphs import identity_model

A, B = random_array((2, 3, 4)), random_array((2, 3, 4), seed=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    g = Graph()
    difference = g.Sub(
        g.input("a", ["n", 3, 4]), g.input("b=c", ["n", 3, 4]), outputs=["inner"], name="minus"
    )
    (tmp_path / "m.onnx").write_bytes(g.build(g.Relu(difference, outputs=["out/put"], name="relu")))
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)
    return tmp_path


def saved(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "files",
    [
        ["a.npy", "b.npy"],
        ["b=c=b.npy", "a=a.npy"],
        ["b.npy", "a=a.npy"],
        ["named.npz"],
        ["plain.npz"],
        ["a=named.npz", "b.npy"],
    ],
)
def test_files_go_to_inputs_by_name_and_then_in_order(cli, files):
    np.savez_compressed("named.npz", **{"b=c": B, "a": A})
    np.savez("plain.npz", A, B)
    cli("run", "m.onnx", *files, "-o", "out.npz")
    assert_same(dict(np.load("out.npz")), {"out/put": np.maximum(A - B, 0)})


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f2", ">i8", "u1", "?"])
@pytest.mark.parametrize("order", "CF")
def test_npy_in_either_order_and_endianness(cli, folder, dtype, order):
    native = np.dtype(dtype).newbyteorder("=")
    x = random_array((2, 3, 4), native)
    (folder / "m.onnx").write_bytes(identity_model(x.shape, native))
    (folder / "x.npy").write_bytes(saved(x.astype(dtype, order), version=(2 + (order == "F"), 0)))
    printed = cli("run", "m.onnx", "x.npy", "-o", "y.npy", "--json").stdout
    np.testing.assert_array_equal(np.load("y.npy"), x, strict=True)
    assert json.loads(printed) == {"outputs": {"y": x.tolist()}}


@pytest.mark.parametrize("shape", [(), (0, 2), (5,)])
def test_scalars_and_empty_arrays(cli, folder, shape):
    (folder / "m.onnx").write_bytes(identity_model(shape))
    np.save("x.npy", x := random_array(shape))
    cli("run", "m.onnx", "x.npy", "-o", "y.npz")
    assert_same(np.load("y.npz")["y"], x)


def test_an_inner_tensor(cli):
    cli("run", "m.onnx", "a.npy", "b.npy", "--tensor", "inner", "-o", "out.npz")
    assert_same(np.load("out.npz")["inner"], A - B)


@pytest.mark.parametrize("name", ["first", "inner", "last"])
def test_an_npy_file_holds_the_tensor_that_is_named(cli, folder, name):
    g = Graph()
    first = g.Neg(g.input("a", A.shape), outputs=["first"])
    last = g.Sign(g.Abs(first, outputs=["inner"]), outputs=["last"])
    (folder / "m.onnx").write_bytes(g.build(first, last))
    cli("run", "m.onnx", "a.npy", "--tensor", name, "-o", "out.npy")
    assert_same(np.load("out.npy"), {"first": -A, "inner": abs(A), "last": np.ones_like(A)}[name])


@pytest.mark.parametrize("seed", [0, 2**64 - 1])
def test_a_seed_gives_the_librarys_numbers(cli, folder, seed):
    g = Graph()
    (folder / "m.onnx").write_bytes(g.build(g.RandomUniform(shape=[5])))
    cli("run", "m.onnx", "--seed", seed, "-o", "out.npz")
    assert_same(dict(np.load("out.npz")), rabbet.load("m.onnx", seed=seed).run({}))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", ["bad", "empty"]),
        (b"1,2,3\n", ["bad", ".npy"]),
        (saved(B)[:20], ["bad", "cut off"]),
        (saved(B)[:-4], ["bad", "96", "92"]),
        (saved(B).replace(b"(2, 3, 4)", b"(2,-3, 4)"), ["bad", "-3"]),
        (saved(np.array([{}])), ["bad", "float32", "|O"]),
        (saved(np.zeros(2, [("x", "f4")])), ["bad", "plain array"]),
        (saved(B.astype(np.float64)), ["b=c", "float32", "float64"]),
        (saved(B[0]), ["b=c", "3", "4"]),
        (b"PK\3\4" + bytes(40), ["bad", "cut off"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_bad_input_is_named_and_the_old_output_stays(cli, folder, content, words):
    (folder / "bad").write_bytes(content)
    (folder / "out.npz").write_text("old")
    message = cli("run", "m.onnx", "a.npy", "bad", "-o", "out.npz", status=1).stderr
    assert all(word in message for word in words) and message.count("\n") == 1, message
    assert (folder / "out.npz").read_text() == "old"


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"", "empty"),
        (identity_model([3])[:30], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "LFS"),
        (b"<!DOCTYPE html><html></html>", "HTML"),
    ],
    ids=["empty", "cut", "lfs", "html"],
)
def test_a_file_that_is_no_model_is_named(cli, folder, content, word):
    (folder / "m.onnx").write_bytes(content)
    for subcommand in "run", "inspect":
        message = cli(subcommand, "m.onnx", status=1).stderr
        assert "m.onnx" in message and word in message, message


@pytest.mark.parametrize(
    ("call", "status", "word"),
    [
        ("", 2, "subcommand"),
        ("fly", 2, "fly"),
        ("run", 2, "MODEL"),
        ("run m.onnx --fast", 2, "--fast"),
        ("run m.onnx --backend tpu", 2, "tpu"),
        ("run m.onnx --threads 0", 2, "--threads"),
        ("run m.onnx --seed -1", 2, "from 0"),
        ("run m.onnx --precision f8", 2, "f8"),
        ("run m.onnx --mean 1/0", 2, "1/0"),
        ("run m.onnx a.npy b.npy -o ./m.onnx", 2, "overwritten"),
        ("plan m.onnx --memory-limit 5parsecs", 2, "5parsecs"),
        ("plan m.onnx --shape 1x3x4", 2, "NAME="),
        ("plan m.onnx --shape a=1xx4", 2, "1xx4"),
        ("bench m.onnx --runs -1", 2, "--runs"),
        ("run absent.onnx", 1, "absent.onnx"),
        ("run m.onnx a.npy", 1, "b=c"),
        ("run m.onnx a.npy absent.npy", 1, "absent.npy"),
        ("run m.onnx a.npy b.npy a.npy", 1, "no input is left"),
        ("run m.onnx a=a.npy a=b.npy", 1, "twice"),
        ("run m.onnx z=a.npy", 1, "no input 'z'"),
        ("run m.onnx a.npy b.npy --backend opencl:99", 1, "99"),
        ("run m.onnx a.npy b.npy -o absent/out.npz", 1, "absent/out.npz"),
        ("run m.onnx a.npy b.npy --tensor nowhere", 1, "nowhere"),
        ("run m.onnx . -o OUT.NPZ", 1, "JSON Lines"),
        ("plan m.onnx --shape z=1", 1, "no input 'z'"),
        ("plan m.onnx --shape n=1 --shape n=2", 2, "twice"),
        ("bench m.onnx --shape n=1x2", 1, "one number"),
        ("run m.onnx . --shape z=1", 1, "its axes are 'n'"),
        ("run m.onnx a.npy b.npy --shape n=5", 1, "given as 5, but is 2"),
        ("plan m.onnx a.npy b.npy --shape a=5x3x4", 1, "[5,3,4]"),
    ],
)
def test_exit_statuses(cli, call, status, word):
    done = cli(*call.split(), status=status)
    assert word in done.stderr and not done.stdout


def test_an_output_appears_whole_or_not_at_all(cli, folder):
    (folder / "out.npz").write_text("old")
    before = sorted(folder.iterdir())
    cli(
        "run",
        "m.onnx",
        "a.npy",
        "b.npy",
        "-o",
        "out.npz",
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert (folder / "out.npz").read_text() == "old"
    assert sorted(folder.iterdir()) == before


def test_links_modes_and_pipes_stay_what_they_are(cli, folder):
    (folder / "real.npz").touch(0o600)
    (folder / "link.npz").symlink_to("real.npz")
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        for output in "link.npz", "pipe":
            cli("run", "m.onnx", "a.npy", "b.npy", "-o", output)
        assert_same(dict(np.load(io.BytesIO(pipe.read()))), dict(np.load("real.npz")))
    assert stat.S_IMODE((folder / "real.npz").stat().st_mode) == 0o600


SHAPES = ["--shape", "a=2x3x4", "--shape", "b=c=2x3x4"]


def test_bench(cli, folder):
    report = json.loads(
        cli(
            "bench", "m.onnx", *SHAPES, "--runs", 7, "--json", "--profile", "--trace", "t.json"
        ).stdout
    )
    assert report["runs"] == 7 and 0 < report["median_ms"] <= report["p90_ms"]
    assert min(report["load_ms"], report["first_run_ms"], report["peak_rss_bytes"]) > 0
    events = json.loads((folder / "t.json").read_text())["traceEvents"]
    assert events
    assert [event["args"]["nodes"] for event in events] == [
        step["nodes"] for step in report["profile"]["steps"]
    ]
    assert "minus" in cli("bench", "m.onnx", *SHAPES, "--runs", 1, "--profile").stdout


def test_plan(cli, folder):
    plan = json.loads(cli("plan", "m.onnx", *SHAPES, "--json", "--memory-limit", "1.5MiB").stdout)
    assert [node for step in plan["steps"] for node in step["nodes"]] == ["minus", "relu"]
    assert "arena" in cli("plan", "m.onnx", "a.npy", "b.npy", "--html", "p.html").stdout
    assert (folder / "p.html").read_text().startswith("<!DOCTYPE html>")


def test_inspect_lists_all_unsupported_operators_and_names_stay_text(cli, folder):
    g = Graph()
    (folder / "m.onnx").write_bytes(
        g.build(g.Two(g.One(g.input("\x1b[2J", ["n"]), domain="my"), domain="my"))
    )
    text = cli("inspect", "m.onnx").stdout
    assert all(word in text for word in ["my.One", "my.Two", r"\x1b[2J  float32 [n]"]), text
    assert json.loads(cli("inspect", "m.onnx", "--json").stdout)["inputs"][0]["name"] == "\x1b[2J"


def test_check_devices_and_help(cli):
    assert "cpu agrees with reference" in cli("check", "m.onnx", "a.npy", "b.npy").stdout
    backends = [device["backend"] for device in json.loads(cli("devices", "--json").stdout)]
    assert "cpu" in backends
    assert [line.split()[0] for line in cli("devices").stdout.splitlines()] == backends
    assert "rabbet run mobilenet.tflite" in cli("run", "--help").stdout
