"""rabbet.compat.onnxruntime beside the real one."""

import builtins
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as real
import pytest
import rabbet.compat.onnxruntime as ours
from onnxruntime.capi import onnxruntime_pybind11_state as real_state
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph
from support.onnx_graphs import endless_model

X = random_array((2, 3))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    g = Graph()
    x = g.input("x", ["n", 3])
    path = tmp_path_factory.mktemp("compat") / "m.onnx"
    path.write_bytes(
        g.build(g.Neg(x, outputs=["z"]), g.ArgMax(x, axis=1, outputs=["a"]), key="value")
    )
    return path


def test_descriptions(ort, path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(path, options, providers=[("CPUExecutionProvider", {})])
    assert [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()] == [
        ("x", "tensor(float)", ["n", 3]),
        ("z", "tensor(float)", ["n", 3]),
        ("a", "tensor(int64)", ["n", 1]),
    ]
    assert [x.name for x in session._inputs_meta + session._outputs_meta] == ["x", "z", "a"]
    metadata = session.get_modelmeta()
    assert (metadata.custom_metadata_map, metadata.graph_name) == ({"key": "value"}, "test")
    assert metadata.version == 2**63 - 1
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_a_star_import_hides_no_builtin(ort):
    exec(f"from {ort.__name__} import *", names := {})
    assert "InferenceSession" in names and not names.keys() & vars(builtins).keys()
    assert issubclass(ort.capi._pybind_state.NotImplemented, Exception)


def test_runs(ort, path):
    session = ort.InferenceSession(path.read_bytes())
    z, a = session.run(None, {"x": X.tolist()})
    assert_same(z, -X)
    assert_same(session.run(["a", "z"], {"x": X}, ort.RunOptions())[0], a)
    [value] = session.run_with_ort_values(["z"], {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert_same(session.run(["z"], {"x": value})[0], X)


def test_io_binding(ort, path):
    session, z = ort.InferenceSession(path), np.zeros_like(X)
    x = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("a")
    binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
    for data in X, X[::-1].copy():
        x.update_inplace(data)
        session.run_with_iobinding(binding)
        assert_same(z, -data)
        assert_same(binding.copy_outputs_to_cpu()[0], data.argmax(axis=1, keepdims=True))


def test_exceptions(ort, path):
    state = real_state if ort is real else ours.capi.onnxruntime_pybind11_state
    with pytest.raises(state.NoSuchFile):
        ort.InferenceSession(path.with_name("absent.onnx"))
    with pytest.raises(state.InvalidProtobuf):
        ort.InferenceSession(path.read_bytes()[:40])
    session = ort.InferenceSession(path)
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {"y": X})
    for names, feeds in (None, {"x": X.T}), (None, {"x": X, "y": X}), (["y"], {"x": X}):
        with pytest.raises(state.InvalidArgument):
            session.run(names, feeds)
    with pytest.warns(UserWarning, match="CoreML"):
        session.set_providers(["CoreMLExecutionProvider", "CPUExecutionProvider"])


def test_run_async(path):
    results = queue.Queue()
    session = ours.InferenceSession(path)
    for x in X, X.T:
        session.run_async(["z"], {"x": x}, lambda *result: results.put(result), "mine")
        outputs, user_data, error = results.get(timeout=30)
        assert (user_data, bool(error), len(outputs)) == ("mine", x is not X, x is X)


def test_terminate_ends_a_run():
    session, options = ours.InferenceSession(endless_model()), ours.RunOptions()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(session.run, None, {"x": X[0]}, options)
        with pytest.raises(TimeoutError):
            run.result(0.1)
        options.terminate = True
    assert isinstance(run.exception(), ours.Fail)


def test_a_session_outlives_its_file(tmp_path):
    g = Graph()
    (path := tmp_path / "m.onnx").write_bytes(
        g.build(g.MatMul(g.input("x", ["n", 3]), g.weight(3, 4096)))
    )
    expected, session = real.InferenceSession(path).run(None, {"x": X}), ours.InferenceSession(path)
    path.write_bytes(b"")
    assert_same(session.run(None, {"x": X})[0], expected[0])


def test_options_that_would_change_the_answer_are_refused():
    options = ours.SessionOptions()
    with pytest.raises(ours.NotImplemented, match="add_initializer"):
        options.add_initializer("w", ours.OrtValue.ortvalue_from_numpy(X))
    with pytest.raises(ours.NotImplemented, match="gelu"):
        options.add_session_config_entry("optimization.enable_gelu_approximation", "1")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "providers, options",
    [
        (["CUDAExecutionProvider"], {"device_id": 0}),
        (["CPUExecutionProvider"], [{}, {}]),
        ([("CPUExecutionProvider", {})], [{}]),
        ({"CPUExecutionProvider"}, None),
        ("CPUExecutionProvider", [{}]),
    ],
)
def test_malformed_providers_fall_back_to_the_cpu(ort, path, providers, options):
    session = ort.InferenceSession(path, None, providers, options)
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(ValueError):
        ort.InferenceSession(path, None, providers, options, enable_fallback=0)
    with pytest.raises(ValueError):
        session.set_providers(providers, options)


def test_none_leaves_an_input_out(ort, path):
    assert_same(ort.InferenceSession(path).run(["z"], {"x": X, "unused": None})[0], -X)


def test_a_capsule_is_shared_and_can_be_written(ort):
    array = X.copy()
    value = ort.OrtValue.from_dlpack(array.__dlpack__())
    value.update_inplace(-X)
    assert_same(array, -X)
    del array
    assert_same(value.numpy(), -X)
    with pytest.raises(TypeError):
        ort.OrtValue.from_dlpack(3)


def test_bound_outputs_before_a_run(ort, path):
    session = ort.InferenceSession(path)
    binding = session.io_binding()
    binding.bind_output("a")
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(X.copy()))
    assert [value.has_value() for value in binding.get_outputs()] == [False, True]
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.bind_cpu_input("x", X)
    session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(2 * X))
    assert_same(binding.copy_outputs_to_cpu()[1], 2 * X)
