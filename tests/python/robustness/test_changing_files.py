"""Whatever happens to a loaded model's files, a run gives the old answers or an error."""

import os
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import rabbet
from rabbet.compat import litert, onnxruntime
from support.arrays import assert_same, random_array
from support.backends import everywhere
from support.nnpackages import package
from support.onnx_builder import Graph, ort_run
from support.tflite_builder import LiteRT, Net, T, constant, node

ROWS, WIDTH = 1000, 256
# Other rows of the table each time, and another shape.
ASKED = [[1, 999], [500, 7], list(range(0, ROWS, 9))]


def weights(seed):
    return random_array((ROWS, WIDTH), seed=seed), random_array((WIDTH, WIDTH), seed=seed + 1)


def lookup_onnx(seed):
    g, (table, matrix) = Graph(), weights(seed)
    return g.build(g.MatMul(g.Gather(table, g.input("ids", ["n"], np.int32)), matrix))


def lookup_net(seed):
    table, matrix = weights(seed)
    ids, rows = T((2,), np.int32).with_fields(shapeSignature=[-1]), T((2, WIDTH))
    return Net(
        node("GATHER", constant(table), ids, out=rows),
        node("FULLY_CONNECTED", rows, constant(matrix.T.copy()), None, out=T((2, WIDTH))),
    )


def save_onnx(folder, seed):
    (folder / "m").write_bytes(lookup_onnx(seed))
    return SimpleNamespace(model=folder / "m", weights=folder / "m")


def save_external(folder, seed):
    model = onnx.load_from_string(lookup_onnx(seed))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="data")
    return SimpleNamespace(model=folder / "m.onnx", weights=folder / "data")


def save_tflite(folder, seed):
    (folder / "m").write_bytes(lookup_net(seed).bytes())
    return SimpleNamespace(model=folder / "m", weights=folder / "m")


def save_package(folder, seed):
    package(folder / "p", [lookup_net(seed)], {})
    return SimpleNamespace(model=folder / "p", weights=folder / "p/model0")


def save_zip(folder, seed):
    archive = Path(shutil.make_archive(folder / "p", "zip", save_package(folder, seed).model))
    return SimpleNamespace(model=archive, weights=archive)


@pytest.fixture(params=[save_onnx, save_external, save_tflite, save_package, save_zip])
def saved(request, tmp_path):
    """A model's files, and in `other` what its file of weights would be with other numbers."""
    for name in "old", "new":
        (tmp_path / name).mkdir()
    files = request.param(tmp_path / "old", 0)
    files.other = request.param(tmp_path / "new", 5).weights.read_bytes()
    return files


def overwrite(files):
    files.weights.write_bytes(files.other)


def overwrite_and_set_the_time_back(files):
    before = files.weights.stat()
    with files.weights.open("r+b") as file:
        file.write(files.other)
    os.utime(files.weights, ns=(before.st_atime_ns, before.st_mtime_ns))


def cut_short(files):
    os.truncate(files.weights, 100)


def replace(files):
    files.weights.with_name("next").write_bytes(files.other)
    files.weights.with_name("next").replace(files.weights)


def delete(files):
    files.weights.unlink()


def move(files):
    files.weights.rename(files.weights.with_name("elsewhere"))


def protect(files):
    files.weights.chmod(0o400)


WRITES = [overwrite, overwrite_and_set_the_time_back, cut_short]


def check_old_answer(model, ids):
    table, matrix = weights(0)
    (found,) = model.run({model.inputs[0].name: np.int32(ids)}).values()
    assert_same(found, table[ids] @ matrix)


def check_old_answers_or_errors(model):
    for ids in ASKED:
        try:
            check_old_answer(model, ids)
        except rabbet.Error as error:
            assert error.kind == "file"
            assert "has changed since the model was loaded" in str(error)


@everywhere
@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("change", WRITES)
def test_a_written_file_gives_old_answers_or_an_error(saved, change, has_run, backend):
    model = rabbet.load(saved.model, backend)
    if has_run:
        check_old_answer(model, ASKED[0])
    change(saved)
    check_old_answers_or_errors(model)


def test_a_file_that_its_writer_has_mapped(saved):
    """Stores to a page that is already dirty leave the file's times alone."""
    mapped = np.memmap(saved.weights, np.uint8, "r+")
    mapped[:] = mapped.copy()
    model = rabbet.load(saved.model)
    mapped[len(mapped) // 8 : -len(mapped) // 8] = 0
    check_old_answers_or_errors(model)


@pytest.mark.parametrize("parent", [None, "/dev/shm"])
def test_a_file_that_is_mapped_and_written_later(parent):
    """On tmpfs, a store to a page that was first read leaves the times alone."""
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        saved = save_external(Path(folder), 0)
        model = rabbet.load(saved.model)
        mapped = np.memmap(saved.weights, np.float32, "r+")
        mapped[:] = 2 * mapped
        del mapped
        check_old_answers_or_errors(model)


@pytest.mark.parametrize("change", [replace, delete, move, protect])
def test_a_change_that_leaves_the_bytes_alone_does_no_harm(saved, change):
    model = rabbet.load(saved.model)
    change(saved)
    for ids in ASKED:
        check_old_answer(model, ids)


@everywhere
@pytest.mark.parametrize("change", [overwrite, cut_short])
def test_a_copy_always_gives_the_old_answers(saved, change, backend):
    model = rabbet.load(saved.model, backend, copy_file=True)
    change(saved)
    for ids in ASKED:
        check_old_answer(model, ids)


def test_the_drop_ins_always_give_the_old_answers(tmp_path):
    (tmp_path / "a").write_bytes(lookup_onnx(0))
    (tmp_path / "b").write_bytes(lookup_net(0).bytes())
    session = onnxruntime.InferenceSession(str(tmp_path / "a"))
    interpreter = litert.Interpreter(str(tmp_path / "b"))
    for name in "ab":
        os.truncate(tmp_path / name, 0)

    ids = np.int32(ASKED[0])
    (expected,) = ort_run(lookup_onnx(0), {"ids": ids}).values()
    assert_same(session.run(None, {"ids": ids})[0], expected)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], ids)
    interpreter.invoke()
    assert_same(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), expected)


def convolutions(dtype):
    """Small and large pictures want other kernels, and so other forms of the weights."""
    g = Graph()
    x = g.input("x", [1, 64, "side", "side"], dtype)
    for window in 3, 5, 1:
        x = g.Conv(x, g.weight(64, 64, window, window, dtype=dtype), pads=[window // 2] * 4)
        x = g.Tanh(g.Mul(x, g.constant(0.03 * random_array((64, 1, 1)), dtype)))
    x = g.ConvTranspose(x, g.weight(64, 32, 4, 4, dtype=dtype), strides=[2, 2])
    return g.build(x), [g.feeds(side=side) for side in (40, 3, 9, 1, 40)]


def products_and_cells(dtype):
    g = Graph()
    x = g.input("x", ["steps", 1, 128], dtype)
    tied, gates = (g.constant(0.1 * random_array(s), dtype) for s in [(128, 128), (1, 512, 128)])
    x = g.MatMul(g.Tanh(g.MatMul(x, tied)), g.Transpose(tied))
    query, key = (
        g.MatMul(x, g.constant(0.1 * random_array((128, 128), seed=s), dtype)) for s in (1, 2)
    )
    x = g.LSTM(g.Concat(query, key, axis=0), gates, gates, hidden_size=128)
    return g.build(x), [g.feeds(steps=steps) for steps in (1, 50, 2)]


def overlapping_slices(dtype):
    g = Graph()
    x, start = g.input("x", ["n", 256], dtype), g.input("start", [1], np.int64)
    rows = g.Slice(g.weight(512, 256, dtype=dtype), start, g.Add(start, g.Shape(x, end=1)))
    spans = [(100, 50), (120, 50), (110, 20), (160, 70), (90, 200), (0, 512), (3, 400)]
    return g.build(g.Add(x, rows)), [g.feeds(n=n) | {"start": np.array([k])} for k, n in spans]


@everywhere
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("make", [convolutions, products_and_cells, overlapping_slices])
def test_weights_that_a_copy_has_let_go_of_come_back_to_the_bit(tmp_path, make, dtype, backend):
    content, all_feeds = make(dtype)
    (path := tmp_path / "m.onnx").write_bytes(content)
    copy, original = rabbet.load(path, backend, copy_file=True), rabbet.load(path, backend)
    for feeds in all_feeds:
        np.testing.assert_equal(copy.run(feeds), original.run(feeds))


def test_eight_bit_weights_come_back_too():
    x = T((1, 512), np.int8, 0.05).with_fields(shapeSignature=[-1, 512])
    matrix = T((300, 512), np.int8, 0.01, draw=lambda drawn: np.maximum(drawn, -127)).constant()
    rows = T((1, 300), np.int8, 2.0)
    net = Net(node("FULLY_CONNECTED", x, matrix, None, out=rows))
    model = rabbet.load(net.bytes())
    feeds = net.feeds()
    assert_same(model.run(feeds), expected := LiteRT(net.bytes()).run(feeds), steps=1)
    many = lambda tensors: {name: value.repeat(70, 0) for name, value in tensors.items()}  # noqa: E731
    assert_same(model.run(many(feeds)), many(expected), steps=1)
