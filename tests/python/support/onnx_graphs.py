"""Small ONNX models that several test files run."""

import numpy as np
import onnx.parser
from onnx import helper

from support.onnx_builder import Graph

HEADER = '<ir_version: 10, opset_import: ["": 21, "local": 1]>'

GROWING_LOOP = """
main (float[12,3] x, int64 n) => (float[?,3] y, float[?] sums) <float half = {0.5}> {
  go = Constant<value = bool {1}>()
  row = Tanh(x)
  y, sums = Loop(n, go, x) <
    body = step (int64 i, bool c, float[?,3] s) => (bool more, float[?,3] next, float total) {
      more = Identity(c)
      scaled = Mul(s, half)
      next = Concat<axis = 0>(scaled, row)
      sum = ReduceSum<keepdims = 0>(next)
      count = Cast<to = 1>(i)
      total = Add(sum, count)
    }>
}"""


WHILE_LOOP = """
main (float[12,3] x, int64 n) => (float[12,3] y, int64 left) <int64 one = {1}> {
  go = Greater(n, one)
  y, left = Loop("", go, x, n) <
    body = step (int64 i, bool c, float[12,3] s, int64 k) => (bool more, float[12,3] t, int64 m) {
      t = Sin(s)
      m = Sub(k, one)
      more = Greater(m, one)
    }>
}"""


SCAN = """
main (float[12,3] x, int64 n) => (float[3] last, float[3,12] y) <float[3] start = {1, 2, 3}> {
  factor = Cast<to = 1>(n)
  last, y = Scan(start, x) <
    num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
    body = step (float[3] s, float[3] row) => (float[3] next, float[3] out) {
      next = Add(s, row)
      out = Mul(next, factor)
    }>
}"""


def parsed(text):
    return onnx.parser.parse_model(HEADER + text).SerializeToString()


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
