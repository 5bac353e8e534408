"""A node as a model's file, with the inputs to run it on."""

from dataclasses import replace
from typing import Any

import numpy as np

from bench.graphs import table, tflite_file
from bench.models import Feed
from bench.operators.draw import Node, Tensor

DOMAINS = {"": "", "ms": "com.microsoft", "ml": "ai.onnx.ml"}
# The scale and the zero point of a narrow integer that has none.
USUAL_SCALES = {"b": (0.05, 3), "B": (0.05, 15), "h": (0.05, 0)}
# Where the class of TFLite's options is not named after the operator.
OPTIONS = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "L2Norm": "L2_NORMALIZATION",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Random": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
    "": "RESHAPE",
}


def _tensor(operand: Any, integer: str) -> Tensor:
    """Python's numbers become float32, and the format's usual integer."""
    if isinstance(operand, Tensor):
        return operand
    array = np.asarray(operand)
    if not hasattr(operand, "dtype"):
        array = array.astype({"f": "f", "i": integer, "b": "?"}[array.dtype.kind])
    return Tensor(array, constant=True)


def onnx(root: Node) -> tuple[bytes, Feed]:
    from onnx import helper, numpy_helper

    nodes: list[Any] = []
    tensors: dict[str, Tensor] = {}

    def name(operand: Any) -> str:
        if operand is None or isinstance(operand, Node):
            return add(operand)[0] if operand else ""
        tensors[made := f"x{len(tensors)}"] = _tensor(operand, "l")
        return made

    def add(node: Node) -> list[str]:
        reads = [name(x) for x in node.operands]
        writes = [f"y{len(nodes)}_{i}" for i in range(node.results)]
        prefix, _, op = node.op.rpartition(".")
        nodes.append(helper.make_node(op, reads, writes, domain=DOMAINS[prefix], **node.attributes))
        return writes

    outputs = [helper.make_empty_tensor_value_info(y) for y in add(root)]
    feed = {key: x.data for key, x in tensors.items() if not x.constant}
    inputs = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for key, x in feed.items()
    ]
    constants = [numpy_helper.from_array(x.data, key) for key, x in tensors.items() if x.constant]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, constants)
    versions = {"": root.opset, "ms": 1, "ml": 3}
    opsets = [helper.make_opsetid(DOMAINS[prefix], version) for prefix, version in versions.items()]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString(), feed


def _options(schema: Any, node: Node) -> dict[str, Any]:
    if "custom" in node.attributes:
        return {"customOptions": list(node.attributes["custom"])}
    stem = next((key for key, names in OPTIONS.items() if node.op in names.split()), node.op)
    for suffix in "", "2":
        for name, tag in vars(getattr(schema, f"BuiltinOptions{suffix}")).items():
            if name.lower() == stem.replace("_", "").lower() + "options":
                options = table(name, **node.attributes)
                return {f"builtinOptions{suffix}Type": tag, f"builtinOptions{suffix}": options}
    return {}


def tflite(root: Node) -> tuple[bytes, Feed]:
    """A result has the first operand's type, unless the node says. LiteRT finds its shape."""
    from ai_edge_litert import interpreter
    from ai_edge_litert import schema_py_generated as schema

    graph = table("SubGraph", tensors=[], operators=[], inputs=[])
    buffers, feed = [table("Buffer")], {}
    codes: list[int | str] = []

    def declare(x: Tensor) -> int:
        made = table("Tensor", name=f"t{len(graph.tensors)}", shape=x.shape, isVariable=x.variable)
        made.type = getattr(schema.TensorType, x.data.dtype.name.upper())
        scale, zero = x.scale, x.zero
        if scale is None:
            scale, zero = USUAL_SCALES.get(x.data.dtype.char, (0, 0))
        if np.any(scale):
            scales = {"scale": np.ravel(scale).tolist(), "zeroPoint": [zero] * np.size(scale)}
            made.quantization = table("QuantizationParameters", **scales, quantizedDimension=x.axis)
        if x.constant:
            made.buffer = len(buffers)
            buffers.append(table("Buffer", data=x.data.ravel().view(np.uint8)))
        graph.tensors.append(made)
        return len(graph.tensors) - 1

    def index(operand: Any) -> int:
        if operand is None or isinstance(operand, Node):
            return add(operand)[0] if operand else -1
        made = declare(x := _tensor(operand, "i"))
        if not x.constant and not x.variable:
            graph.inputs.append(made)
            feed[graph.tensors[made].name] = x.data
        return made

    def add(node: Node) -> list[int]:
        reads, types = [index(x) for x in node.operands], node.results
        if isinstance(types, int):
            types = [node.operands[0].data.dtype.char] * types
        types = [Tensor(np.zeros((), y)) if isinstance(y, str) else y for y in types]
        writes = [declare(replace(y, constant=False)) for y in types]
        fields = {"opcodeIndex": len(codes), "inputs": reads, "outputs": writes}
        graph.operators.append(table("Operator", **fields, **_options(schema, node)))
        codes.append(getattr(schema.BuiltinOperator, node.op, node.op))
        return writes

    graph.outputs = add(root)
    plain = interpreter.Interpreter(
        model_content=tflite_file(codes, [graph], buffers),
        experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    plain.allocate_tensors()
    for found in plain.get_tensor_details()[: len(graph.tensors)]:
        graph.tensors[found["index"]].shape = found["shape"]
    return tflite_file(codes, [graph], buffers), feed
