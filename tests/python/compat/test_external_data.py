"""The session options that say where weights are read from and written to."""

import shutil

import numpy as np
import onnx
import onnxruntime as real
import pytest
import rabbet.compat.onnxruntime as ours
from onnx import helper, numpy_helper
from support.arrays import assert_same, random_array

FOLDER = "session.model_external_initializers_file_folder_path"
DATA_NAME = "session.optimized_model_external_initializers_file_name"
X, W, INNER = (random_array(300, seed=seed) for seed in range(3))


def model():
    """y = x + w + inner, of which the last lies in a branch."""

    def port(name):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [300])

    def branch(name):
        add = helper.make_node("Add", ["sum", name], [f"{name}_y"])
        weights = [numpy_helper.from_array(INNER, name)]
        return helper.make_graph([add], name, [], [port(f"{name}_y")], weights)

    nodes = [
        helper.make_node("Add", ["x", "w"], ["sum"]),
        helper.make_node("If", ["yes"], ["y"], then_branch=branch("a"), else_branch=branch("b")),
    ]
    weights = [numpy_helper.from_array(W, "w"), numpy_helper.from_array(np.array(True), "yes")]
    graph = helper.make_graph(nodes, "g", [port("x")], [port("y")], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "source/m.onnx").parent.mkdir()
    onnx.save(model(), path, save_as_external_data=True, location="w.bin")
    return path


def options_of(ort, entries=(), copy=""):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(copy)
    for key, value in dict(entries).items():
        options.add_session_config_entry(key, str(value))
    return options


def check(session, w=W):
    assert_same(session.run(None, {"x": X})[0], X + w + INNER)


def test_bytes_with_a_folder(ort, path):
    session = ort.InferenceSession(path.read_bytes(), options_of(ort, {FOLDER: path.parent}))
    session.set_providers(["CPUExecutionProvider"])
    check(session)


def test_external_initializers(ort, path):
    def session(name, array):
        options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(array)
        options.add_external_initializers([name], [value])
        check(ort.InferenceSession(path, options), array)

    session("w", -W)
    for name, array in ("absent", W), ("w", W[:5]), ("w", W.view("i")), ("yes", np.array(True)):
        with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail):
            session(name, array)


@pytest.mark.parametrize("external", [False, True])
def test_a_copy_with_its_data_file_named(ort, path, tmp_path, external):
    source = path if external else model().SerializeToString()
    ort.InferenceSession(source, options_of(ort, {DATA_NAME: "o.bin"}, tmp_path / "o.onnx"))
    shutil.rmtree(path.parent)
    assert (tmp_path / "o.bin").stat().st_size >= W.nbytes
    for runtime in real, ours:
        check(runtime.InferenceSession(tmp_path / "o.onnx"))


def test_a_copy_needs_none_of_the_old_files(path, tmp_path):
    ours.InferenceSession(path, options_of(ours, copy=tmp_path / "o.onnx"))
    shutil.rmtree(path.parent)
    check(real.InferenceSession(tmp_path / "o.onnx"))


def test_a_copy_over_the_model_and_its_data(path):
    ours.InferenceSession(path, options_of(ours, {DATA_NAME: "w.bin"}, path))
    check(real.InferenceSession(path))


def test_the_ort_format_is_not_written(path, tmp_path):
    with pytest.raises(ours.NotImplemented, match="ORT format"):
        ours.InferenceSession(path, options_of(ours, copy=tmp_path / "o.ort"))
    assert not (tmp_path / "o.ort").exists()


def test_data_outside_the_folder_is_refused(path, tmp_path):
    (data := path.with_name("w.bin")).rename(tmp_path / "w.bin")
    options = options_of(ours, {FOLDER: path.parent})
    with pytest.raises(ours.NoSuchFile):
        ours.InferenceSession(path.read_bytes(), options)
    data.symlink_to(tmp_path / "w.bin")
    with pytest.raises(ours.Fail, match="under the model's folder"):
        ours.InferenceSession(path.read_bytes(), options)


def test_files_that_are_cut_off(path):
    options = options_of(ours, {FOLDER: path.parent})
    with pytest.raises(ours.InvalidProtobuf):
        ours.InferenceSession(path.read_bytes()[:40], options)
    path.with_name("w.bin").write_bytes(b"")
    with pytest.raises(ours.Fail, match="outside 'w.bin'"):
        ours.InferenceSession(path.read_bytes(), options)
