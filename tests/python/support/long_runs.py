"""Models and inputs whose run does not end in any time that a test would wait."""

import numpy as np

from support.onnx_builder import Graph
from support.onnx_graphs import endless_model, parsed
from support.tflite_builder import node
from support.tflite_cases import f
from support.tflite_graphs import loop

X = {"x": np.ones(3, np.float32)}


def unrolled_loops(depth=14):
    """Each loop is short enough to be unrolled, and the innermost body adds no node."""
    inner = "Identity(s0)"
    for k in range(depth):
        inner = f"""Loop(n, c{k + 1}, s{k + 1}) <body = g{k} (int64 i{k}, bool c{k}, float[3] s{k})
            => (bool d{k}, float[3] t{k}) {{ d{k} = Identity(c{k})  t{k} = {inner} }}>"""
    text = f"""main (float[3] x) => (float[3] y) <int64 n = {{8}}, bool c{depth} = {{1}}> {{
        s{depth} = Identity(x)  y = {inner} }}"""
    return parsed(text), X


def endless_while():
    body = lambda _, x: [node("TANH", x, out=f(3))]  # noqa: E731
    net = loop(0, body, stop=2**31 - 1)
    return net.bytes(), net.feeds()


def one_step(op, *shapes, dtype=np.float32, **attributes):
    """A step of a minute or more, on little memory."""
    g = Graph()
    inputs = [g.input(f"x{k}", shape, dtype) for k, shape in enumerate(shapes)]
    return g.build(g.node(op, *inputs, **attributes)), g.feeds()


def long_recurrence():
    g = Graph()
    x = g.input("x", [4000, 1, 1])
    _, last = g.RNN(x, g.weight(1, 2048, 1), g.weight(1, 2048, 2048), hidden_size=2048, outputs=2)
    return g.build(last), g.feeds()


def long_sort():
    g = Graph()
    values, _ = g.TopK(g.input("x", [20_000_000]), [20_000_000], outputs=2)
    return g.build(values), g.feeds()


def long_map():
    g = Graph()
    x = g.input("x", [5_000_000], np.float64)
    for _ in range(60):
        x = g.Tan(x)
    return g.build(x), g.feeds()


LONG_RUNS = {
    "loop": lambda: (endless_model(), X),
    "unrolled loops": unrolled_loops,
    "while": endless_while,
    "convolution": lambda: one_step("Conv", [1, 8, 200_000], [64, 8, 20_000]),
    "plain convolution": lambda: one_step("Conv", [1, 1, 10**6], [1, 1, 10**5], dtype=np.float64),
    "pool": lambda: one_step("MaxPool", [1, 16, 1000, 1000], kernel_shape=[300, 300]),
    "pool of one channel": lambda: one_step("MaxPool", [1, 1, 1000, 1000], kernel_shape=[300, 300]),
    "recurrence": long_recurrence,
    "unique": lambda: one_step("Unique", [5_000_000]),
    "sort": long_sort,
    "map": long_map,
}
