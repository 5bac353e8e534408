"""What counts as the same answer, where tests run, and small ONNX models for tests."""

from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
TOLERANCE = {"f32": 1e-4, "f16": 2e-2}

# A GPU takes a second to compile a few kernels, so only some tests run on one.
on_the_host = pytest.mark.parametrize("backend", ["reference", "cpu"])
everywhere = pytest.mark.parametrize(
    "backend", ["reference", "cpu", pytest.param("opencl", marks=pytest.mark.slow)]
)


def loaded_library():
    """The path of the shared library under the module."""
    import_module("rabbet")
    mapped = Path("/proc/self/maps").read_text().splitlines()
    return Path(next(line.split(maxsplit=5)[5] for line in mapped if "/librabbet." in line))


def benchmark_model(name):
    """The path of one of the benchmark's models. The test is skipped if it cannot be had."""
    from bench import models

    try:
        return models.path(name)
    except models.Unavailable as reason:
        pytest.skip(str(reason))


def assert_same(found, expected, precision="f32", steps=0, name="the output"):
    """Compares arrays, or dicts of them.

    Floats agree relative to the largest expected magnitude, and integers within `steps`.
    """
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        for key in expected:
            assert_same(found[key], expected[key], precision, steps, key)
        return
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
    if expected.dtype.kind in "iub" and not steps:
        np.testing.assert_array_equal(found, expected, err_msg=name)
        return
    wide = expected.astype(np.float64)
    largest = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    tolerance = TOLERANCE["f16" if expected.dtype.itemsize < 4 else precision] * largest
    bound = steps if expected.dtype.kind in "iu" else tolerance
    np.testing.assert_allclose(found.astype(np.float64), wide, rtol=0, atol=bound, err_msg=name)


def ort_model(model, optimize=False):
    """A function from inputs to ONNX Runtime's outputs by name, for a path or for bytes."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def ort_run(model, feeds, optimize=False):
    return ort_model(model, optimize)(feeds)


def random_array(shape, dtype=np.float32, seed=0):
    """Normal floats, or integers and booleans over their whole range."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


class Graph:
    """Builds an ONNX model. Each operator is a method, and values are names.

    g = Graph()
    x = g.input("x", [1, 3, "height", 8])
    model = g.build(g.Relu(g.Conv(x, g.weight(4, 3, 3, 3), pads=[1] * 4)))
    assert_same(rabbet.load(model).run(feeds := g.feeds(height=5)), ort_run(model, feeds))

    An operand that is not a name becomes a constant (Python floats as float32), and None leaves
    it out. `outputs` is a count or a list of names; `name` and `domain` are the node's.
    """

    def __init__(self, opset=21):
        self.opsets = {"": opset}
        self.inputs, self.nodes, self.constants = {}, [], []

    def input(self, name, shape, dtype=np.float32):
        self.inputs[name] = (list(shape), np.dtype(dtype))
        return name

    def constant(self, value, dtype=None):
        array = np.asarray(value, dtype)
        if dtype is None and array.dtype == np.float64 and not hasattr(value, "dtype"):
            array = array.astype(np.float32)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weight(self, *shape, dtype=np.float32):
        return self.constant(random_array(shape, dtype, seed=1000 + len(self.constants)))

    def node(self, op, *operands, outputs=1, name=None, domain="", **attributes):
        name = name or f"{op}_{len(self.nodes)}"
        if isinstance(outputs, int):
            outputs = [f"{name}:{index}" for index in range(outputs)]
        names = [
            "" if x is None else x if isinstance(x, str) else self.constant(x) for x in operands
        ]
        self.opsets.setdefault(domain, 1)
        self.nodes.append(helper.make_node(op, names, outputs, name, domain=domain, **attributes))
        return outputs[0] if len(outputs) == 1 else outputs

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *operands, **attributes: self.node(op, *operands, **attributes)

    def build(self, *outputs, **metadata):
        """The model's bytes. Output types are inferred, and float32 where they cannot be."""
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
            for name, (shape, dtype) in self.inputs.items()
        ]
        graph = helper.make_graph(self.nodes, "test", inputs, [], self.constants)
        opsets = [helper.make_opsetid(*opset) for opset in self.opsets.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        helper.set_model_props(model, metadata)
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        known = {
            info.name: info for info in [*inferred, *inputs] if info.type.HasField("tensor_type")
        }
        for tensor in self.constants:
            known[tensor.name] = helper.make_tensor_value_info(
                tensor.name, tensor.data_type, tensor.dims
            )
        for name in outputs:
            unknown = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            model.graph.output.append(known.get(name, unknown))
        return model.SerializeToString()

    def feeds(self, seed=0, **extents):
        """Random inputs, with the extents of free axes given by name."""
        return {
            name: random_array([extents.get(axis, axis) for axis in shape], dtype, [seed, index])
            for index, (name, (shape, dtype)) in enumerate(self.inputs.items())
        }


def endless_model():
    """Negates its input "x", three floats, for ever."""
    info = helper.make_tensor_value_info
    types = {"i": onnx.TensorProto.INT64, "go": onnx.TensorProto.BOOL}
    counter, go = (info(name, dtype, []) for name, dtype in types.items())
    before, after = (info(name, onnx.TensorProto.FLOAT, [3]) for name in ("before", "after"))
    negate = helper.make_node("Neg", ["before"], ["after"])
    body = helper.make_graph([negate], "body", [counter, go, before], [go, after])
    g = Graph()
    return g.build(g.Loop(2**62, True, g.input("x", [3]), body=body))


def identity_model(shape, dtype=np.float32, **metadata):
    """Gives its input "x" as "y"."""
    g = Graph()
    return g.build(g.Identity(g.input("x", shape, dtype), outputs=["y"]), **metadata)
