"""Keras's SimpleRNN with `return_sequences`, in the form that TFLite's converter gives it.

That is a WHILE whose body rewrites the whole result with two SLICEs and a CONCATENATION.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.graphs import table, tflite_file
from bench.models import CACHE

STEPS, WIDTH = 2000, 16


class _Writer:
    """Adds to the last of its subgraphs."""

    def __init__(self) -> None:
        from ai_edge_litert import schema_py_generated

        self.schema = schema_py_generated
        self.codes: list[int] = []
        self.subgraphs: list[Any] = []
        self.buffers = [table("Buffer")]

    def subgraph(self) -> Any:
        self.subgraphs.append(table("SubGraph", tensors=[], operators=[]))
        return self.subgraphs[-1]

    def tensor(self, kind: str, *shape: int, **fields: Any) -> int:
        tensors = self.subgraphs[-1].tensors
        fields = {"name": f"t{len(self.subgraphs)}_{len(tensors)}", "shape": list(shape)} | fields
        tensors.append(table("Tensor", type=getattr(self.schema.TensorType, kind), **fields))
        return len(tensors) - 1

    def constant(self, array: NDArray[Any]) -> int:
        self.buffers.append(table("Buffer", data=array.ravel().view(np.uint8)))
        return self.tensor(array.dtype.name.upper(), *array.shape, buffer=len(self.buffers) - 1)

    def ints(self, values: int | list[int]) -> int:
        return self.constant(np.array(values, np.int32))

    def node(self, name: str, inputs: list[int], *outputs: int, **options: Any) -> int:
        node = table("Operator", opcodeIndex=len(self.codes), inputs=inputs, outputs=list(outputs))
        self.codes.append(getattr(self.schema.BuiltinOperator, name))
        kind = name.title().replace("_", "") + "Options"
        if hasattr(self.schema.BuiltinOptions, kind) and name != "RESHAPE":
            node.builtinOptionsType = getattr(self.schema.BuiltinOptions, kind)
            node.builtinOptions = table(kind, **options)
        self.subgraphs[-1].operators.append(node)
        return outputs[0]

    def rows(self, count: int = 1, **fields: Any) -> int:
        return self.tensor("FLOAT32", count, WIDTH, **fields)

    def carried(self) -> list[int]:
        """The counter, the result, the state and the input."""
        return [self.tensor("INT32"), self.rows(STEPS), self.rows(), self.rows(STEPS)]


def _body(w: _Writer) -> None:
    random, graph = np.random.default_rng(0), w.subgraph()
    graph.inputs = i, result, h, x = w.carried()

    def dense(row: int) -> int:
        weights = w.constant(random.standard_normal((WIDTH, WIDTH), np.float32) / 8)
        return w.node("FULLY_CONNECTED", [row, weights, -1], w.rows())

    def pair(first: int, second: int) -> int:
        return w.node("CONCATENATION", [first, w.ints([second])], w.tensor("INT32", 2))

    def part(start: int, size: int) -> int:
        return w.node("SLICE", [result, start, size], w.rows(shapeSignature=[-1, WIDTH]))

    following = w.node("ADD", [i, w.ints(1)], w.tensor("INT32"))
    at, after = (w.node("RESHAPE", [n, w.ints([1])], w.tensor("INT32", 1)) for n in (i, following))
    total = w.node("ADD", [dense(w.node("GATHER", [x, at], w.rows())), dense(h)], w.rows())
    h = w.node("TANH", [total], w.rows())
    parts = [part(w.ints([0, 0]), pair(at, -1)), h, part(pair(after, 0), w.ints([-1, -1]))]
    graph.outputs = [following, w.node("CONCATENATION", parts, w.rows(STEPS)), h, x]


def _build() -> bytes:
    w = _Writer()
    main = w.subgraph()
    main.inputs, results = [w.rows(STEPS, name="input")], w.carried()
    zeros = [w.constant(np.zeros((rows, WIDTH), np.float32)) for rows in (STEPS, 1)]
    first = [w.ints(0), *zeros, *main.inputs]
    w.node("WHILE", first, *results, condSubgraphIndex=1, bodySubgraphIndex=2)
    main.outputs = [results[1]]
    condition = w.subgraph()
    condition.inputs = w.carried()
    condition.outputs = [w.node("LESS", [condition.inputs[0], w.ints(STEPS)], w.tensor("BOOL"))]
    _body(w)
    return tflite_file(w.codes, w.subgraphs, w.buffers)


def path() -> Path:
    file = CACHE / "changing" / "keras_loop.tflite"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(_build())
    return file
