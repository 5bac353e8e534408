"""rabbet quantize. Its files must give the model that the same samples give in Python."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rabbet
from PIL import Image
from support.arrays import random_array
from support.language_models import tiny_model
from support.onnx_builder import Graph
from support.scripted_models import VOCABULARY, llama_tokenizer

X = random_array((12, 32))
CALL = "quantize", "m.onnx", "-o", "out.onnx", "--activations", "int8", "--threads", "1"


def write_model(*shape, with_gain=False):
    g = Graph()
    x = g.input("x", shape)
    if with_gain:
        x = g.Mul(x, g.input("gain", shape))
    y = g.MatMul(x, g.weight(shape[-1], 64), name="first")
    Path("m.onnx").write_bytes(g.build(g.MatMul(g.Sin(y, name="wave"), g.weight(64, 16))))


def assert_as_in_python(cli, samples, *arguments):
    done = cli(*CALL, *arguments, "--json")
    rabbet.quantize("m.onnx", "expected.onnx", activations="int8", data=samples, threads=1)
    assert json.loads(done.stdout)["samples"] == len(samples)
    assert Path("out.onnx").read_bytes() == Path("expected.onnx").read_bytes()
    return done


def folder_content():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(1, 32)
    np.save("x.npy", X)
    Path("data").mkdir()


def test_a_folder_of_mixed_files_and_more(cli):
    np.save("data/a.npy", X[:1])
    np.savez("data/b.npz", x=X[1:4])
    Path("data/c.json").write_text(json.dumps({"x": X[4:5].tolist()}))
    Path("data/.DS_Store").write_text("hidden")
    Path("data/d").mkdir()
    np.savetxt("data/d/e.csv", X[5:9], delimiter=",")
    np.save("more.npy", X[9:, None])
    assert_as_in_python(cli, X[:, None], "--data", "data", "--data", "x=more.npy")


def test_pictures_are_prepared_as_for_a_run(cli):
    write_model(1, 1, 8, 32)
    pixels = random_array((6, 8, 32), np.uint8)
    for number, picture in enumerate(pixels):
        Image.fromarray(picture).save(f"data/{number}.png")
    samples = (pixels[:, None, None].astype(np.float32) - 128) / 64
    assert_as_in_python(cli, samples, "--data", "data", "--mean", "128", "--scale", "1/64")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("axis", "options", "samples"),
    [
        ("batch_size", (), X[:, None]),
        ("batch_size", ("--batch", 5), [X[:5], X[5:10], X[10:]]),
        ("time", (), [X]),
        ("time", ("--batch", 6), [X[:6], X[6:]]),
        (12, (), [X]),
    ],
)
def test_only_a_batch_is_cut_into_rows(cli, axis, options, samples):
    write_model(axis, 32)
    done = assert_as_in_python(cli, samples, "--data", "x.npy", *options)
    assert ("--batch" in done.stderr) == (len(samples) == len(X))


@pytest.mark.slow
def test_a_long_table_gives_several_rows_to_a_sample(cli):
    write_model("rows", 32)
    table = random_array((2001, 32))
    np.savetxt("x.csv", table, delimiter=";", header=";".join(f"f{i}" for i in range(32)))
    assert_as_in_python(cli, table.reshape(-1, 3, 32), "--data", "x.csv")


@pytest.mark.slow
def test_several_inputs(cli):
    write_model(1, 32, with_gain=True)
    np.savez("both.npz", gain=X[::-1], x=X)
    pairs = [{"x": x, "gain": gain} for x, gain in zip(X[:, None], X[::-1, None], strict=True)]
    assert_as_in_python(cli, pairs, "--data", "both.npz")
    np.save("gain.npy", X[:1])
    shared = [{"x": x, "gain": X[:1]} for x in X[:, None]]
    assert_as_in_python(cli, shared, "--data", "x.npy", "gain=gain.npy")
    np.savez("uneven.npz", gain=X[:5], x=X)
    assert "stacks 5" in cli(*CALL, "--data", "uneven.npz", status=1).stderr
    assert re.search("x.npy.*'gain'", cli(*CALL, "--data", "x.npy", status=1).stderr)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 1, "need data"),
        ("--data empty", 1, "empty: .*no file"),
        ("--data absent", 1, "cannot read absent"),
        ("--data data", 1, "data/notes.md"),
        ("--data x.npy --data nan.npy", 1, "nan.npy, row 4: .*NaN"),
        ("--data inf.npy --data x.npy", 1, "inf.npy, row 4: .*infinite"),
        ("--data none.npy", 1, "none.npy: .*no values"),
        ("--data header.csv", 1, "header.csv: .*no values"),
        ("--data narrow.npy", 1, "narrow.npy: .*'x'"),
        ("--data x.npy --batch 2", 1, "x.npy: .*--batch 2"),
        ("--data x.npy --max-error 1e-12", 1, r"^rabbet: [^:]*max_error"),
        ("--data x.npy --max-error 0", 2, "--max-error"),
        ("--data x.npy --weights int3", 2, "--weights"),
        ("x.npy", 2, "--data"),
        ("--data x.npy -o link", 2, "overwritten"),
        ("--data x.npy -o x.npy", 2, "overwritten"),
        ("--data data -o data/a.npy", 2, "overwritten"),
        ("--data x.npy --html link", 2, "overwritten"),
        ("--data data --html data/a.npy", 2, "overwritten"),
        ("--data x.npy -o new --html ./new", 2, "same file"),
        ("--data x.npy -o new --html ahead.html", 2, "same file"),
        ("--data nan.npy --html absent/page.html", 1, "cannot write absent/page.html"),
    ],
)
def test_a_failure_names_its_cause_and_changes_no_file(cli, arguments, status, message):
    Path("out.onnx").write_text("older")
    Path("empty").mkdir()
    np.save("data/a.npy", X)
    Path("data/notes.md").write_text("These are from the first batch.")
    for value in np.nan, np.inf:
        np.save(f"{value}.npy", np.where(np.arange(12)[:, None] == 3, value, X))
    np.save("none.npy", X[:0])
    Path("header.csv").write_text(",".join(f"f{i}" for i in range(32)))
    np.save("narrow.npy", X[:1, :5])
    os.symlink("m.onnx", "link")
    os.symlink("new", "ahead.html")
    before = folder_content()
    assert re.search(message, cli(*CALL, *arguments.split(), status=status).stderr)
    assert folder_content() == before


def test_it_needs_a_target(cli):
    assert "-o FILE" in cli("quantize", "m.onnx", status=2).stderr


def test_the_plain_report(cli):
    call = *CALL, "--data", "x.npy", "--max-error", "0.02"
    report = json.loads(cli(*call, "--json").stdout)
    done = cli(*call, "--html", "page.html")
    error = report["error"]
    assert f"{error:.3g} ({-20 * np.log10(error):.1f} dB) on held-out inputs" in done.stdout
    assert re.search(r"size .*KiB -> .*\ntime .* ms -> .* ms", done.stdout)
    _, _, wider, floats = done.stdout.split("\n\n")
    assert "first" in wider and "Sin: " in floats and "wave" in floats
    assert "<td>first" in Path("page.html").read_text()


@pytest.mark.slow
def test_through_python_and_without_data():
    call = [sys.executable, "-m", "rabbet", "quantize", "m.onnx", "-o", "out.onnx"]
    assert "on made-up inputs" in subprocess.check_output(call, text=True)


def test_a_terminal_gets_a_bar(command):
    screen, terminal = pty.openpty()
    call = [command, *CALL, "--data", "x.npy", "--json"]
    with subprocess.Popen(call, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError), open(screen, "rb", 0) as file:  # Once it has no writer.
            while True:
                shown += file.read(4096)
        assert json.load(process.stdout)["samples"] == len(X)
    assert b"[####" in shown and shown.endswith(b"\r\x1b[K")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing_behind(command, number):
    Path("out.onnx").write_text("older")
    os.mkfifo("pipe")
    before = folder_content()
    process = subprocess.Popen(
        [command, *CALL, "--data", "x.npy", "--data", "pipe"],
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    with open("pipe", "wb"):  # The command now waits for its second file.
        assert any(Path().glob(".rabbet-*"))
        while process.poll() is None:
            process.send_signal(number)
    assert process.returncode == -number
    assert folder_content() == before


@pytest.fixture
def quantize_language(cli):
    model = tiny_model(vocab_size=VOCABULARY, num_hidden_layers=1)
    model.write_folder(Path("tiny"), tokenizer=llama_tokenizer())
    call = "quantize", "tiny", "-o", "out.gguf", "--threads", "1", "--data", "book.txt"
    return lambda *more, **options: cli(*call, *more, **options)


def test_the_page_never_replaces_a_tokenizer(quantize_language):
    Path("book.txt").write_text("a cat")
    os.symlink("tiny/tokenizer.json", "page.html")
    assert "overwritten" in quantize_language("--html", "page.html", status=2).stderr
    with pytest.raises(rabbet.Error, match="never overwritten"):
        rabbet.quantize("tiny", "out.gguf", html="tiny/tokenizer.json")


def test_text_comes_in_paragraphs_whatever_its_encoding(quantize_language):
    paragraphs = [
        (line * 300)[:2100] + ".\n\n" for line in ("the cat\nsat ", "a dog ran ", "né 😀 ")
    ]
    paragraphs[2] = paragraphs[2][:600]
    rabbet.quantize("tiny", "expected.gguf", data=paragraphs, threads=1)
    for encoding, newline in ("utf-8-sig", "\r\n"), ("utf-16", "\n"):
        Path("book.txt").write_text("".join(paragraphs), encoding, newline=newline)
        assert "divergence" in quantize_language().stdout
        assert Path("out.gguf").read_bytes() == Path("expected.gguf").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_without_breaks_is_cut_between_characters(quantize_language, encoding):
    """One of them also lies across the end of a block that is read."""
    text = "a" * 2 + "😀" * 17_000
    Path("book.txt").write_text(text, encoding)
    pieces = [text[:1025], *(text[at : at + 1024] for at in range(1025, len(text), 1024))]
    assert json.loads(quantize_language("--json").stdout)["samples"] == len(pieces)
    rabbet.quantize("tiny", "expected.gguf", data=pieces, threads=1)
    assert Path("out.gguf").read_bytes() == Path("expected.gguf").read_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \r\n", "book.txt: expected text"),
        (b"one\r\ntwo\r\ncaf\xe9 au lait", "book.txt, line 3: expected UTF-8"),
        (b"cut \xe2\x82", "book.txt, line 1: expected UTF-8"),
        ("no mark".encode("utf-16-le"), "book.txt, line 1: expected UTF-8"),
    ],
)
def test_what_is_not_text_is_refused(quantize_language, content, message):
    Path("book.txt").write_bytes(content)
    assert message in quantize_language(status=1).stderr
