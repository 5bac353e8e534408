"""The benchmark's PyTorch models, for tests that have no PyTorch.

exports/ holds each graph as its exporter wrote it, with only the mean and the deviation of each
weight. New weights are drawn from those. After a change to the benchmark's models, or for a new
release of PyTorch, `PYTHONPATH=tests/python python -m support.weightless` writes the folder anew.
"""

import gzip
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench import models
from support.onnx_builder import ort_run

EXPORTS = Path(__file__).with_name("exports")
NAMES = [name for name in models.ZOO | models.EXPORTED if name != "minilm_l6"]
# A tensor of more elements counts as a weight whatever it holds, so that the files stay small.
MOST_KEPT = 100_000
# The mean of a calibrated channel, in deviations. At 0 a deep network magnifies rounding more.
CHANNEL_MEAN = 0.5


def is_weight(tensor):
    """Learnt numbers seldom repeat, while those of masks and anchor boxes do."""
    if tensor.data_type != onnx.TensorProto.FLOAT:
        return False
    numbers = numpy_helper.to_array(tensor).ravel()
    first = numbers[:32]
    is_varied = first.size >= 8 and np.unique(first).size > 0.75 * first.size
    return is_varied or numbers.size > MOST_KEPT


def without_weights(model):
    graph = model.graph
    for tensor in filter(is_weight, graph.initializer):
        array = numpy_helper.to_array(tensor)
        tensor.ClearField("raw_data")
        tensor.doc_string = f"{array.mean():.3g} {array.std():.3g}"
    # The exporters' notes hold paths of the machine.
    for part in graph, *graph.node, *graph.initializer, *graph.input, *graph.output:
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    return model


def with_new_weights(name):
    model = onnx.load_from_string(gzip.decompress((EXPORTS / f"{name}.onnx.gz").read_bytes()))
    random = np.random.default_rng(0)
    arrays, drawn = {}, []
    for tensor in model.graph.initializer:
        if tensor.doc_string:
            mean, deviation = map(float, tensor.doc_string.split())
            # Uniform numbers are the quickest to draw. Their deviation is 1 / sqrt(12).
            array = random.random(tuple(tensor.dims), np.float32)
            array *= deviation * 12**0.5
            array += mean - deviation * 3**0.5
            drawn.append(tensor)
        else:
            array = numpy_helper.to_array(tensor)
        arrays[tensor.name] = array
    calibrate(model, arrays | models.inputs(name), {tensor.name for tensor in drawn})
    for tensor in drawn:
        tensor.raw_data = arrays.pop(tensor.name).tobytes()
    return model


def run_node(model, node, arrays):
    feeds = {name: arrays[name] for name in node.input if name}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([node], "node", inputs, outputs)
    alone = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return ort_run(alone.SerializeToString(), feeds)


def channel_moments(maps):
    axes = (0, *range(2, maps.ndim))
    return maps.mean(axes), maps.var(axes)


def calibrate(model, arrays, drawn):
    """Changes the `drawn` arrays in place, as batch norms with one picture's statistics would.

    Without this, a deep network of random weights gives one answer whatever its input.
    """
    nodes = list(model.graph.node)
    readers = Counter(name for node in nodes for name in node.input)
    while nodes and nodes[-1].op_type not in ("Conv", "BatchNormalization"):
        nodes.pop()
    for node in nodes:
        if node.op_type == "BatchNormalization":
            x, _, _, mean, variance = (arrays[name] for name in node.input)
            mean[:], variance[:] = channel_moments(x)
        arrays |= run_node(model, node, arrays)
        own = [arrays[name] for name in node.input if name in drawn and readers[name] == 1]
        y = arrays[node.output[0]]
        # A map of a few pixels has no statistics to speak of.
        if node.op_type == "Conv" and len(own) == 2 and y[0, 0].size >= 16:
            (filters, bias), (mean, variance) = own, channel_moments(y)
            gain = 1 / np.sqrt(variance)
            filters.T[:] *= gain
            bias[:] = (bias - mean) * gain + CHANNEL_MEAN
            arrays |= run_node(model, node, arrays)


if __name__ == "__main__":
    for name in NAMES:
        content = without_weights(onnx.load(models.path(name))).SerializeToString()
        (EXPORTS / f"{name}.onnx.gz").write_bytes(gzip.compress(content, mtime=0))
