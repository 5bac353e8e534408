"""Small models that take the runtime down its different paths."""

from support.onnx_builder import Graph
from support.onnx_graphs import GROWING_LOOP, SCAN, parsed
from support.tflite_builder import node
from support.tflite_cases import f, i
from support.tflite_graphs import accumulate, accumulator, loop, result


def network(side=12, channels=32):
    g = Graph()
    x = g.input("x", [1, channels, side, side])
    x = g.Relu(g.Conv(x, g.weight(channels, channels, 3, 3), pads=[1] * 4))
    x = g.Conv(x, g.weight(channels, 1, 3, 3), group=channels, pads=[1] * 4)
    x = g.Flatten(g.GlobalAveragePool(x))
    return g.build(g.Tanh(g.MatMul(g.Mul(x, 0.01), g.weight(channels, 100))), purpose="test")


def mapped_blocks():
    """Its weights and its arena are large enough to be mapped, and its steps to be shared."""
    g = Graph()
    x = g.MatMul(g.input("x", [256, 2]), g.weight(2, 160))
    return g.build(
        g.ReduceMax(g.Softmax(x, axis=0), [1]), g.MatMul(g.input("v", [1, 64]), g.weight(64, 600))
    )


def selection(rows=3):
    """Has an extent that only the data gives, and draws random numbers."""
    g = Graph()
    x = g.Reshape(g.Tanh(g.MatMul(g.input("x", [rows, 8]), g.weight(8, 8))), [-1])
    chosen = g.Gather(x, g.Reshape(g.NonZero(g.Greater(x, 0.0)), [-1]))
    return g.build(g.Add(chosen, g.RandomNormalLike(chosen)))


def while_with_state():
    """A loop that the host runs, and which adds to a variable."""

    def body(_, x):
        nodes = accumulate(x)
        return [*nodes, node("TANH", result(nodes[2]), out=f(3))]

    return loop(i(), body, stop=3).bytes()


MODELS = {
    "network": lambda: network(6, 8),
    "mapped_blocks": mapped_blocks,
    "selection": selection,
    "onnx_loop": lambda: parsed(GROWING_LOOP),
    "onnx_scan": lambda: parsed(SCAN),
    "tflite_variable": lambda: accumulator().bytes(),
    "tflite_while": while_with_state,
}
