"""rabbet.quantize: its arguments, its data, and what it promises about files."""

import os
import signal
import subprocess
import sys
import threading
import weakref
from html.parser import HTMLParser
from itertools import repeat
from pathlib import Path

import numpy as np
import onnx
import pytest
import rabbet
from support.arrays import random_array
from support.onnx_builder import Graph, ort_model

WIDTH = 64
MARKUP = '<script>alert("&lt;")</script>'


def network(width=WIDTH, names=(None, None)):
    g = Graph()
    hidden = g.Relu(g.MatMul(g.input("x", ["n", width]), g.weight(width, 64), name=names[0]))
    return g.build(g.Hardmax(g.MatMul(hidden, g.weight(64, 32)), name=names[1]), hidden)


def rows(number=20):
    return [random_array((1, WIDTH), seed=seed) for seed in range(number)]


def quantize(data, target="out.onnx", **options):
    return rabbet.quantize("m.onnx", target, activations="int8", data=data, threads=1, **options)


def folder_content():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(network())


def test_the_report_tells_what_was_written():
    report = quantize(random_array((20, 16, WIDTH)), Path("out.onnx"))
    assert [report[key] for key in ("format", "weights", "activations")] == ["onnx", "int8", "int8"]
    assert report["source_bytes"] == os.path.getsize("m.onnx")
    assert report["target_bytes"] == os.path.getsize("out.onnx") < report["source_bytes"] / 2
    assert report["samples"] == 20 and report["held_out"] > 0
    assert sorted(folder_content()) == ["m.onnx", "out.onnx"]
    feeds = {"x": random_array((200, WIDTH), seed=99)}
    expected, found = (ort_model(path)(feeds)["Relu_1:0"] for path in ("m.onnx", "out.onnx"))
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert error < 0.05 and 0.5 < report["outputs"][1]["error"] / error < 2


class Exported:
    """As a tensor of torch's is seen."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def in_one_buffer(arrays):
    buffer = np.empty_like(arrays[0])
    for array in arrays:
        buffer[:] = array
        yield buffer


def test_every_form_of_the_data_gives_the_same_file():
    quantize([{"x": x} for x in rows()], "expected.onnx")
    for data in (
        np.stack(rows()),
        in_one_buffer(rows()),
        ({"x": x.tolist()} for x in rows()),
        ({"x": np.repeat(x, 2, 1)[:, ::2]} for x in rows()),
        map(Exported, rows()),
    ):
        quantize(data)
        assert Path("out.onnx").read_bytes() == Path("expected.onnx").read_bytes()


def test_no_earlier_item_is_held():
    given = []

    def make(seed):
        assert not any(each() is not None for each in given)
        x = random_array((1, WIDTH), seed=seed).copy()
        given.append(weakref.ref(x))
        return {"x": x}

    assert quantize(map(make, range(10)))["samples"] == 10


def with_value(value):
    data = rows()
    data[7][0, 5] = value
    return data


FAILURES = {
    "no data": ({"activations": "int8"}, "need data"),
    "no items": ({"activations": "int8", "data": []}, "data"),
    "max_error without data": ({"max_error": 0.1}, "needs data"),
    "NaN": ({"activations": "int8", "data": with_value(np.nan)}, "sample 8.*NaN"),
    "infinity": ({"activations": "int8", "data": with_value(np.inf)}, "sample 8"),
    "max_error too low": ({"data": rows(), "max_error": 1e-12}, "max_error"),
    "max_error NaN": ({"data": rows(), "max_error": np.nan}, "max_error"),
    "a bare dict": ({"data": {"x": rows()[0]}}, "iterable of input dicts.*one dict"),
    "a bare text": ({"data": "photos/"}, "iterable of input dicts.*one str"),
    "a path": ({"data": Path("photos")}, "iterable of input dicts"),
    "texts": ({"data": ["a cat"]}, "text"),
    "a wrong name": ({"data": [*rows(2), {"y": 1}]}, "sample 3 .*no input 'y'"),
    "a wrong shape": ({"data": [np.ones((1, 3), np.float32)]}, "'x'"),
    "weights": ({"weights": "int3"}, "int8, int4 or f16"),
    "weights as a number": ({"weights": 8}, "'int8', 'int4' or 'f16'"),
    "activations": ({"activations": True}, "'int8', 'int16' or None"),
    "threads": ({"threads": -1}, "threads"),
    "progress": ({"progress": "bar"}, "progress"),
    "page on the source": ({"html": "m.onnx"}, "never overwritten"),
    "page on the target": ({"html": "./out.onnx"}, "same file"),
    "page in no folder": ({"html": "none/page.html"}, "cannot write 'none/page.html'"),
}


@pytest.mark.parametrize(("options", "message"), FAILURES.values(), ids=FAILURES)
def test_a_failure_names_its_cause_and_changes_no_file(options, message):
    Path("out.onnx").write_bytes(b"older")
    before = folder_content()
    with pytest.raises(rabbet.Error, match=message):
        rabbet.quantize("m.onnx", "out.onnx", **{"html": "page.html"} | options)
    assert folder_content() == before


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"weights": "int4"}, {"activations": "int8"}], ids=str)
def test_a_quantized_model_is_refused(options):
    rabbet.quantize("m.onnx", "out.onnx", data=rows(), **options)
    with pytest.raises(rabbet.Error, match="quantized already"):
        rabbet.quantize("out.onnx", "again.onnx")
    assert not Path("again.onnx").exists()


@pytest.mark.parametrize("name", ["m.onnx", "./m.onnx", "soft", "hard", "weights.bin"])
def test_the_source_is_never_overwritten(name):
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="weights.bin")
    os.symlink("m.onnx", "soft")
    os.link("m.onnx", "hard")
    before = folder_content()
    for files in {"target": name}, {"target": "out.onnx", "html": name}:
        with pytest.raises(rabbet.Error, match="never overwritten"):
            rabbet.quantize("m.onnx", **files)
    assert folder_content() == before


@pytest.mark.parametrize("error", [ValueError("mine"), rabbet.Error("mine"), KeyboardInterrupt()])
def test_what_the_data_raises_passes_through(error):
    def data():
        yield from rows(3)
        raise error

    with pytest.raises(type(error)) as raised:
        quantize(data())
    assert raised.value is error
    assert list(folder_content()) == ["m.onnx"]


@pytest.mark.slow
def test_the_work_can_fail_at_each_stage_and_leave_nothing():
    calls = []
    quantize(rows(), progress=lambda *call: calls.append(call))
    assert all(0 <= done <= total or total == 0 for _, done, total in calls)
    stages = {stage for stage, _, _ in calls}
    assert len(stages) > 2
    Path("out.onnx").write_bytes(b"older")
    before = folder_content()
    for last in stages:
        with pytest.raises(ZeroDivisionError):
            quantize(rows(), progress=lambda stage, *_, last=last: 1 / (stage != last))
        assert folder_content() == before


def test_other_threads_run_and_ctrl_c_ends_it():
    """No line of Python runs for the endless data, so the thread needs the GIL to be released."""
    interrupter = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    data = repeat(rows(1)[0])
    try:
        with pytest.raises(KeyboardInterrupt):
            interrupter.start()
            quantize(data, progress=False)
    finally:
        interrupter.cancel()
    assert list(folder_content()) == ["m.onnx"]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_gets_a_bar(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    quantize(rows(), progress=False)
    assert capsys.readouterr() == ("", "")
    quantize(rows())
    shown = capsys.readouterr().err
    assert "[####" in shown and shown.endswith("\r\x1b[K") if is_terminal else not shown


def test_names_stay_text_on_the_page():
    Path("m.onnx").write_bytes(network(names=(MARKUP, MARKUP + "2")))
    quantize(rows(), html=Path("page.html"))
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed(Path("page.html").read_text())
    assert "script" not in tags and MARKUP in texts


PEAK = """
import re, sys, numpy as np, rabbet
rng = np.random.default_rng(0)
data = (rng.random((1024, 64), np.float32) for _ in range(int(sys.argv[1])))
rabbet.quantize("m.onnx", "out.onnx", activations="int8", data=data, threads=1)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_samples():
    few, many = (
        int(subprocess.check_output([sys.executable, "-c", PEAK, number]))
        for number in ("200", "1000")
    )
    assert many - few < 10 * 1024  # In KiB. The further samples take 200 MiB.


@pytest.mark.slow
def test_from_c(c_program):
    g = Graph()
    Path("m.onnx").write_bytes(g.build(g.MatMul(g.input("x", [1, WIDTH]), g.weight(WIDTH, 32))))
    c_program("quantize_test", "m.onnx", "out.onnx")
    assert "QuantizeLinear" in {node.op_type for node in onnx.load("out.onnx").graph.node}
