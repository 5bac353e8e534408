"""Builds ONNX models for tests, and gives ONNX Runtime's answers to them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.arrays import random_array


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
        known = {info.name: info for info in [*inferred, *inputs] if info.type.WhichOneof("value")}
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
