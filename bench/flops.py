"""The arithmetic that a model asks for."""

import math

import onnx
import onnxruntime

from bench import models


def gflop(name: str) -> float:
    """Twice the multiplications of the convolutions and matrix products, done directly."""
    model = onnx.load(models.path(name))
    heavy = [
        n for n in model.graph.node if n.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")
    ]
    shapes: dict[str, tuple[int, ...]] = {
        weight.name: tuple(weight.dims) for weight in model.graph.initializer
    }
    # Shape inference gives up on computed shapes, so the model is run to see them.
    wanted = sorted({x for node in heavy for x in (*node.input[:2], node.output[0])} - set(shapes))
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=value) for value in wanted)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for value, array in zip(wanted, session.run(wanted, models.inputs(name)), strict=True):
        shapes[value] = array.shape

    def multiplications(node: onnx.NodeProto) -> int:
        x, weight, y = shapes[node.input[0]], shapes[node.input[1]], shapes[node.output[0]]
        if node.op_type == "Conv":
            return math.prod(y) * math.prod(weight[1:])
        if node.op_type == "ConvTranspose":
            return math.prod(x) * math.prod(weight[1:])
        return math.prod(x) * y[1] if node.op_type == "Gemm" else math.prod(y) * x[-1]

    return 2e-9 * sum(map(multiplications, heavy))
