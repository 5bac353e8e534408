"""ONNX's own suites, through `rabbet.onnx_backend`: each case is right, or is refused by name."""

import copy
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import rabbet
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from rabbet import onnx_backend
from support.arrays import assert_same
from support.backends import DEVICES, on_the_host
from support.onnx_builder import ort_run

SUITES = ["node", "pytorch-converted", "pytorch-operator", "simple"]
SHARDS = 80
REFUSED = {"ImageDecoder"}
# Their expected values hold NumPy's own rounding errors, beyond the suite's tolerance: the exact 0
# of a Nyquist bin as 2e-7, and a softmax that is summed in float16.
ROUNDED = {"test_dft_inverse", "test_dft_inverse_opset19", "test_attention_4d_causal_fp16_expanded"}
# Exporters and ONNX Runtime agree on other values than the suite's.
AS_EXPORTED = {
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


def stored_arrays(folder, kind):
    return [onnx.load_tensor(file) for file in sorted(folder.glob(f"{kind}_*.pb"))]


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [case for suite in SUITES for case in load_model_tests(kind=suite)]
    for case in found:
        if case.model is None:
            case.model = onnx.load(Path(case.model_dir) / "model.onnx")
            case.data_sets = [
                (stored_arrays(folder, "input"), stored_arrays(folder, "output"))
                for folder in Path(case.model_dir).glob("test_data_set_*")
            ]
    return found


def obstacles(case):
    """The operators, one of which a refusal must name. With none, the model must run."""
    return [node.op_type for node in case.model.graph.node if node.op_type in REFUSED]


def as_array(value):
    """A sequence stays a list, and an empty optional None."""
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None or isinstance(value, list) else np.asarray(value)


def check(case, backend):
    prepared = onnx_backend.prepare(case.model, backend=backend, threads=1)
    assert case.data_sets
    for inputs, outputs in case.data_sets:
        found, expected = prepared.run(inputs), [as_array(output) for output in outputs]
        if "bernoulli" in case.name:
            assert found[0].dtype == expected[0].dtype and set(found[0].flat) <= {0, 1}
        elif case.name in AS_EXPORTED:
            names = [port.name for port in case.model.graph.input]
            feeds = dict(zip(names, map(as_array, inputs), strict=True))
            [meant] = ort_run(case.model.SerializeToString(), feeds).values()
            assert not np.allclose(meant, expected[0], case.rtol, case.atol)
            assert_same(found[0], meant)
        elif case.name in ROUNDED:
            assert_same(found[0], expected[0])
        elif isinstance(expected[0], list):
            # The suite's own comparison fails on a scalar in a sequence.
            assert_same(dict(enumerate(found)), dict(enumerate(expected)))
        else:
            Runner.assert_similar_outputs(expected, found, case.rtol, case.atol)


def failures(cases, backend):
    found = {}
    for case in cases:
        try:
            check(case, backend)
        except (AssertionError, rabbet.Error) as error:
            found[case.name] = str(error)
    return found


@pytest.fixture(scope="module")
def runnable(cases):
    return [case for case in cases if not obstacles(case)]


@on_the_host
def test_every_case_passes(runnable, backend):
    assert len(runnable) > 2000
    assert failures(runnable, backend) == {}


def with_free_axes(case):
    case = copy.copy(case)
    case.model = copy.deepcopy(case.model)
    for port in case.model.graph.input:
        for axis, extent in enumerate(port.type.tensor_type.shape.dim):
            extent.dim_param = f"{port.name}{axis}"
    return case


@on_the_host
def test_they_pass_with_every_axis_free(runnable, backend):
    assert failures(map(with_free_axes, runnable), backend) == {}


def has_tiny_floats(case):
    """Whether a port has a float type of 8 or 4 bits, which no GPU kernel knows."""
    graph = case.model.graph
    codes = [port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]]
    return any(onnx.TensorProto.DataType.Name(x).startswith(("FLOAT8", "FLOAT4")) for x in codes)


@pytest.mark.all_only  # PoCL compiles for half a minute for one shard.
@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("device", DEVICES)
def test_the_gpu_alone_passes_all_but_tiny_floats(runnable, device, shard):
    """A backend that is named alone hands no node to another. It fails if it cannot run one."""
    cases = runnable[shard::SHARDS]
    tiny = list(filter(has_tiny_floats, cases))
    assert len(tiny) < len(cases) / 2
    failed = failures(cases, device)
    for case in tiny:
        assert "cannot run" in failed.pop(case.name, ""), f"{case.name} is not refused"
    assert failed == {}
    assert failures(tiny, f"{device},reference") == {}


def test_the_rest_is_refused_by_name(cases):
    rest = [case for case in cases if obstacles(case)]
    assert rest
    for case in rest:
        with pytest.raises(rabbet.Error) as refusal:
            check(case, "cpu")
        assert any(name in str(refusal.value) for name in obstacles(case)), case.name


def test_runs_one_node_and_names_its_outputs():
    node = helper.make_node("Softmax", ["x"], ["y"], axis=0)
    x = np.zeros((2, 4), np.float32)
    assert_same(onnx_backend.run_node(node, [x])["y"], x + 1 / 2)
    assert_same(onnx_backend.run_node(node, [x], opset_version=11)[0], x + 1 / 8)


def test_knows_its_devices():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("TPU")
    with pytest.raises(rabbet.Error, match="'TPU'"):
        onnx_backend.prepare(onnx.ModelProto(), "TPU")
