"""What the command writes: it loses neither its inputs, nor old files, nor results so far."""

import json
import os
import pty
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph

X, W = random_array((1, 3)), random_array((3, 3), seed=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = Graph()
    model = onnx.load_from_string(g.build(g.MatMul(g.input("x", [1, 3]), W, outputs=["y"])))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    os.mkdir("in")
    for name in "x.npy", "in/a.npy", "in/b.npy":
        np.save(name, X)
    Path("labels").write_text("a\nb\nc\n")
    Path("buffers.csv").write_text("id,lower,upper,size\na,0,1,8\n")
    return tmp_path


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("call", "victim"),
    [
        ("run m.onnx x.npy -o", "m.onnx"),
        ("run m.onnx x.npy -o", "weights"),
        ("run m.onnx x=x.npy -o", "x.npy"),
        ("run m.onnx x.npy --labels labels -o", "labels"),
        ("run m.onnx in -o", "in/b.npy"),
        ("run m.onnx in -o", "weights"),
        ("bench m.onnx x.npy --trace", "x.npy"),
        ("plan m.onnx --html", "weights"),
        ("pack buffers.csv -o", "buffers.csv"),
    ],
)
def test_no_input_is_replaced_under_any_name(cli, folder, call, victim):
    os.symlink(victim, "soft")
    os.link(victim, "hard")
    before = contents()
    for name in victim, f"{folder}/in/../{victim}", "soft", "hard":
        assert "overwritten" in cli(*call.split(), name, status=2).stderr
    assert contents() == before


def test_the_files_of_a_package_are_not_replaced(cli, models):
    Path("package/metadata").mkdir(parents=True)
    Path("package/first").write_bytes((models / "circle/while_000.circle").read_bytes())
    Path("package/metadata/MANIFEST").write_text('{"models": ["first"], "model-types": ["circle"]}')
    for name in "package/first", "package/metadata/MANIFEST":
        assert "overwritten" in cli("plan", "package", "--html", name, status=2).stderr


@pytest.mark.parametrize(
    "call",
    [
        *(f"run m.onnx x.npy -o y.{suffix}" for suffix in ["xlsx", "TXT", "wav", "tiff", "npy.gz"]),
        "bench m.onnx --trace y.html",
        "plan m.onnx --html y.png",
        "pack buffers.csv -o y.xlsx",
    ],
)
def test_a_suffix_of_another_format_is_refused(cli, call):
    before = contents()
    assert "end the name in" in cli(*call.split(), status=2).stderr
    assert contents() == before


@pytest.mark.parametrize("name", ["y", "y.NPZ", "y.tmp", "y.1", "link"])
def test_other_names_get_an_archive(cli, name):
    os.symlink("in/later", "link")
    cli("run", "m.onnx", "x.npy", "-o", name)
    assert_same(np.load(name)["y"], X @ W)
    assert os.path.islink("link")


@pytest.mark.parametrize(
    "call",
    [
        "run m.onnx bad -o",
        "run m.onnx in -o",
        "bench m.onnx bad --trace",
        "plan m.onnx bad --html",
        "pack bad -o",
    ],
)
def test_the_destination_is_checked_before_the_work(cli, call):
    for name in "bad", "in/bad":
        Path(name).write_text("?")
    os.symlink("loop", "loop")
    for name in "absent/y", "in", "new/", "x.npy/y", "loop", "y" * 300:
        [line] = cli(*call.split(), name, status=1).stderr.splitlines()
        assert line.startswith(f"rabbet: cannot write {name}: ")


def test_standard_output_is_appended_to(command):
    Path("log").write_text("old\n")
    with open("log", "a") as log:
        subprocess.run([command, "pack", "buffers.csv", "-o", "/dev/stdout"], stdout=log)
    assert Path("log").read_text() == "old\nid,lower,upper,size,offset\na,0,1,8,0\n"


def files_in(text):
    return [json.loads(line)["file"] for line in text.splitlines()]


def test_results_may_lie_in_their_folder(cli):
    for _ in range(2):
        cli("run", "m.onnx", "in", "-o", "in/y.jsonl")
        assert files_in(Path("in/y.jsonl").read_text()) == ["in/a.npy", "in/b.npy"]
    assert len(os.listdir("in")) == 3


@pytest.fixture
def interrupt(command):
    """Runs on a folder whose third file takes for ever, and gives standard error."""
    text = """<ir_version: 10, opset_import: ["": 21]>
        turns (int64 n) => (float y) <float x = {1}, bool go = {1}> {
            y = Loop(n, go, x) <body = turn (int64 i, bool c, float v) => (bool c, float w) {
                w = Cos(v)
            }>
        }"""
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    for name, turns in ("a", 1), ("b", 2), ("c", 2**60):
        np.save(f"in/{name}.npy", np.int64(turns))

    def run(results, number, *options):
        # A shell has its background jobs ignore SIGINT.
        call = ["env", "--default-signal=INT", command, "run", "m.onnx", "in", *options]
        with (
            open("printed", "w") as printed,
            subprocess.Popen(call, stdout=printed, stderr=subprocess.PIPE, text=True) as process,
        ):
            try:
                deadline = time.monotonic() + 60
                while not os.path.exists(results) or "b.npy" not in Path(results).read_text():
                    assert process.poll() is None and time.monotonic() < deadline
                    time.sleep(0.01)
                process.send_signal(number)
                assert process.wait(60) == -number
            finally:
                process.kill()
            return process.stderr.read()

    return run


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_results_so_far_survive_a_signal(interrupt, number):
    interrupt("y.jsonl", number, "-o", "y.jsonl")
    assert files_in(Path("y.jsonl").read_text()) == ["in/a.npy", "in/b.npy"]
    assert interrupt("printed", number) == ""
    assert Path("printed").read_text() == Path("y.jsonl").read_text()


def test_an_interrupted_list_is_closed(interrupt):
    interrupt("printed", signal.SIGTERM, "--json")
    assert len(json.loads(Path("printed").read_text())) == 2


def test_old_results_survive_beside_those_so_far(interrupt):
    for name in "y.jsonl", "y.part1.jsonl":
        Path(name).write_text("old")
    assert "y.part2.jsonl" in interrupt("y.part2.jsonl", signal.SIGTERM, "-o", "y.jsonl")
    assert files_in(Path("y.part2.jsonl").read_text()) == ["in/a.npy", "in/b.npy"]
    assert Path("y.jsonl").read_text() == Path("y.part1.jsonl").read_text() == "old"


def test_a_full_disk_leaves_whole_lines_and_the_old_file(cli):
    Path("y.jsonl").write_text("old")
    room = len(cli("run", "m.onnx", "in").stdout) - 5
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))}
    done = cli("run", "m.onnx", "in", "-o", "y.jsonl", status=1, **limited)
    assert "y.part1.jsonl" in done.stderr and Path("y.jsonl").read_text() == "old"
    assert files_in(Path("y.part1.jsonl").read_text()) == ["in/a.npy"]


def test_only_a_terminal_shows_progress(cli, command):
    assert cli("run", "m.onnx", "in").stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run([command, "run", "m.onnx", "in", "-o", "y.jsonl"], stderr=terminal, check=True)
    os.close(terminal)
    with open(screen, "rb", 0) as shown:
        assert b"] 1/2" in shown.read(1000)
