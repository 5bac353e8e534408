"""Graphs of any number of nodes, each of which strains another part of loading, in both formats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import models

# The input's. Channels may be first or last, and the first and third axes are free.
SHAPE = (1, 8, 8, 8)
ORDER = (0, 2, 3, 1)  # Of each Transpose.


@dataclass
class Graph:
    """Tensors are numbered, from the input on. Operators have ONNX's names."""

    shapes: list[tuple[int, ...]] = field(default_factory=lambda: [SHAPE])
    constants: dict[int, NDArray[Any]] = field(default_factory=dict)
    nodes: list[tuple[str, tuple[int, ...], int]] = field(default_factory=list)
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def constant(self, array: NDArray[Any]) -> int:
        self.constants[len(self.shapes)] = array
        self.shapes.append(array.shape)
        return len(self.shapes) - 1

    def noise(self, *shape: int) -> int:
        return self.constant(self.random.uniform(-0.1, 0.1, shape).astype(np.float32))

    def node(self, operator: str, *operands: int, shape: tuple[int, ...] = SHAPE) -> int:
        self.nodes.append((operator, operands, len(self.shapes)))
        self.shapes.append(shape)
        return len(self.shapes) - 1


def _fusable(g: Graph, nodes: int, x: int = 0) -> int:
    for _ in range(nodes // 2):
        x = g.node("Tanh", g.node("Add", x, g.noise(8)))
    return x


def _unfusable(g: Graph, nodes: int) -> int:
    x = 0
    for _ in range(nodes):
        x = g.node("Softmax", x)
    return x


def _residual(g: Graph, nodes: int) -> int:
    x = 0
    for _ in range(nodes // 4):
        inner = g.node("Conv", x, g.noise(8, 3, 3, 8))
        x = g.node("Tanh", g.node("Add", x, g.node("Conv", inner, g.noise(8, 1, 1, 8))))
    return x


def _branches(g: Graph, count: int) -> list[int]:
    return [g.node("Softmax", g.node("Add", 0, g.noise(8))) for _ in range(count)]


def _fan_out(g: Graph, nodes: int) -> int:
    total, *rest = _branches(g, nodes // 3)
    for branch in rest:
        total = g.node("Add", total, branch)
    return total


def _concat(g: Graph, nodes: int) -> int:
    return g.node("Concat", *_branches(g, nodes // 2), shape=(nodes // 2, *SHAPE[1:]))


def _duplicates(g: Graph, nodes: int) -> int:
    return g.node("Concat", *(g.node("Tanh", 0) for _ in range(nodes)), shape=(nodes, *SHAPE[1:]))


def _views(g: Graph, nodes: int) -> int:
    x, cube = 0, g.constant(np.array(SHAPE))
    for _ in range(nodes // 4):
        x = g.node("Reshape", x, g.constant(np.array([1, 4, 64, 2])), shape=(1, 4, 64, 2))
        x = g.node("Transpose", x, shape=(1, 64, 2, 4))
        x = g.node("Transpose", g.node("Reshape", x, cube))
    return x


def _constants(g: Graph, nodes: int) -> int:
    return g.node("Add", 0, _fusable(g, nodes, g.noise(*SHAPE)))


KINDS: dict[str, Callable[[Graph, int], int]] = {
    "fusable": _fusable,
    "unfusable": _unfusable,
    "residual": _residual,
    "fan_out": _fan_out,
    "concat": _concat,
    "duplicates": _duplicates,
    "views": _views,
    "constants": _constants,
}


def _onnx(graph: Graph, output: int) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    filters = {operands[1] for operator, operands, _ in graph.nodes if operator == "Conv"}
    constants = [
        numpy_helper.from_array(np.moveaxis(array, -1, 1) if i in filters else array, f"t{i}")
        for i, array in graph.constants.items()
    ]
    attributes: dict[str, dict[str, Any]] = {
        "Concat": {"axis": 0},
        "Conv": {"auto_pad": "SAME_UPPER"},
        "Transpose": {"perm": ORDER},
    }
    nodes = [
        helper.make_node(op, [f"t{i}" for i in reads], [f"t{y}"], f"n{y}", **attributes.get(op, {}))
        for op, reads, y in graph.nodes
    ]
    x = helper.make_tensor_value_info("t0", TensorProto.FLOAT, ["n", 8, "h", 8])
    y = helper.make_tensor_value_info(f"t{output}", TensorProto.FLOAT, None)
    body = helper.make_graph(nodes, "graph", [x], [y], constants)
    model = helper.make_model(body, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def table(kind: str, **fields: Any) -> Any:
    """One of TFLite's schema."""
    from ai_edge_litert import schema_py_generated as schema

    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


def _operator_code(code: int | str) -> Any:
    """A custom operator is given by its name."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator as Codes

    number, name = (Codes.CUSTOM, code) if isinstance(code, str) else (code, None)
    short = min(number, Codes.PLACEHOLDER_FOR_GREATER_OP_CODES)
    fields = {"builtinCode": number, "deprecatedBuiltinCode": short, "customCode": name}
    return table("OperatorCode", **fields, version=2 if number == Codes.BROADCAST_TO else 1)


def tflite_file(codes: Sequence[int | str], subgraphs: list[Any], buffers: list[Any]) -> bytes:
    import flatbuffers

    rows = [_operator_code(code) for code in codes]
    model = table("Model", version=3, operatorCodes=rows, subgraphs=subgraphs, buffers=buffers)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _tflite(graph: Graph, output: int) -> bytes:
    from ai_edge_litert import schema_py_generated as schema

    # Each operator's name, the kind of its options, and those.
    operators: dict[str, tuple[str, str, dict[str, Any]]] = {
        "Add": ("ADD", "AddOptions", {}),
        "Concat": ("CONCATENATION", "ConcatenationOptions", {}),
        "Conv": ("CONV_2D", "Conv2DOptions", {"strideH": 1, "strideW": 1}),
        "Reshape": ("RESHAPE", "", {}),
        "Softmax": ("SOFTMAX", "SoftmaxOptions", {"beta": 1}),
        "Tanh": ("TANH", "", {}),
        "Transpose": ("TRANSPOSE", "", {}),
    }
    last = {
        "Conv": (graph.constant(np.zeros(8, np.float32)),),
        "Transpose": (graph.constant(np.array(ORDER)),),
    }
    tensors = [table("Tensor", name=f"t{i}", shape=list(s)) for i, s in enumerate(graph.shapes)]
    tensors[0].shapeSignature = [-1, 8, -1, 8]
    buffers = [table("Buffer")]
    for i, array in graph.constants.items():
        whole = array.dtype.kind == "i"
        tensors[i].buffer = len(buffers)
        tensors[i].type = schema.TensorType.INT32 if whole else schema.TensorType.FLOAT32
        stored = array.astype(np.int32) if whole else array
        buffers.append(table("Buffer", data=stored.ravel().view(np.uint8)))

    @cache
    def common(operator: str) -> dict[str, Any]:
        _, kind, options = operators[operator]
        return {
            "opcodeIndex": list(operators).index(operator),
            "builtinOptionsType": getattr(schema.BuiltinOptions, kind or "NONE"),
            "builtinOptions": table(kind, **options) if kind else None,
        }

    nodes = [
        table("Operator", inputs=[*reads, *last.get(op, ())], outputs=[y], **common(op))
        for op, reads, y in graph.nodes
    ]
    numbers = [getattr(schema.BuiltinOperator, name) for name, _, _ in operators.values()]
    body = table("SubGraph", tensors=tensors, inputs=[0], outputs=[output], operators=nodes)
    return tflite_file(numbers, [body], buffers)


FORMATS = {"onnx": _onnx, "tflite": _tflite}
NAMES = [f"{kind}.{suffix}" for suffix in FORMATS for kind in KINDS]


def build(name: str, nodes: int) -> bytes:
    """The file for one of NAMES."""
    kind, suffix = name.split(".")
    graph = Graph()
    return FORMATS[suffix](graph, KINDS[kind](graph, nodes))


def path(name: str, nodes: int) -> Path:
    file = models.CACHE / "graphs" / f"{nodes}_{name}"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            file.with_suffix(".part").write_bytes(build(name, nodes))
        except ImportError as error:
            raise models.Unavailable(str(error)) from error
        file.with_suffix(".part").rename(file)
    return file
