"""The smallest model that can be trained, and its steps of plain SGD in NumPy."""

import numpy as np
import onnx
from onnx import numpy_helper

from support.arrays import random_array
from support.onnx_builder import Graph


def linear_model(shape=("n", 4), classes=3):
    """logits = flat(x) w + b. The weights are named c0 and c1."""
    g = Graph()
    w, b = g.weight(np.prod(shape[1:]), classes), g.weight(classes)
    return g.build(g.Gemm(g.Flatten(g.input("x", shape)), w, b, outputs=["logits"]))


def weights_of(model):
    """Of a path or of bytes, in the file's order."""
    parsed = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
    return [numpy_helper.to_array(tensor) for tensor in parsed.graph.initializer]


def labelled(rows=12, classes=3):
    return random_array((rows, 4)), np.arange(rows) % classes


def descend(weights, x, target, rate, steps=1):
    """The weights after the steps, and the loss before each. Float targets mean mse."""
    (w, b), losses = (each.astype(np.float64) for each in weights), []
    x = x.reshape(len(x), -1)
    for _ in range(steps):
        y = x @ w + b
        if target.dtype.kind == "f":
            losses.append(np.mean((y - target) ** 2))
            slope = 2 * (y - target) / y.size
        else:
            chances = np.exp(y) / np.exp(y).sum(axis=1, keepdims=True)
            losses.append(-np.log(chances[np.arange(len(x)), target]).mean())
            slope = (chances - np.eye(len(b))[target]) / len(x)
        w, b = w - rate * x.T @ slope, b - rate * slope.sum(axis=0)
    return [w, b], losses


def assert_weights(model, expected):
    for found, wanted in zip(weights_of(model), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5)
