"""Gradient, against finite differences of what ONNX's own evaluator computes."""

import math

import numpy as np
import onnx
import pytest
import rabbet
from onnx.reference import ReferenceEvaluator
from support.arrays import assert_same
from support.backends import on_the_host
from support.onnx_builder import Graph

TRAINING = "ai.onnx.preview.training"
FORMULAS = {
    "arithmetic": lambda g, a, b: g.Div(g.Sub(g.Mul(a, a), b), g.Add(g.Abs(b), g.Exp(g.Neg(a)))),
    "functions": lambda g, a, b: g.Pow(g.Sqrt(g.Softplus(a)), g.Sin(g.Log(g.Sigmoid(g.Cos(b))))),
    "pieces": lambda g, a, b: g.Mul(g.LeakyRelu(a), g.Max(g.Relu(a), g.Min(a, g.Tanh(b)))),
    "gates": lambda g, a, b: g.Mul(
        g.HardSwish(g.Mul(a, np.float64(4))), g.Gelu(g.Add(a, b), approximate="tanh")
    ),
    "tangents": lambda g, a, b: g.Mul(g.Tan(g.Sin(a)), g.Add(g.Atan(b), g.Floor(b))),
    "layer": lambda g, a, b: g.Mul(
        g.Exp(g.Softmax(g.Gemm(a, g.Mul(a, b), transB=1))), g.ReduceMax(a, [1])
    ),
    "norm": lambda g, a, b: g.Tanh(
        g.LayerNormalization(g.Transpose(a), g.ReduceMean(g.Mul(a, b), [1], keepdims=0))
    ),
    "moves": lambda g, a, b: g.Exp(
        g.Gather(g.Pad(g.Concat(g.Reshape(a, [-1]), b, b, axis=0), [1, 2]), [0, 3, 3, 14, -4])
    ),
    "running sum": lambda g, a, b: g.Sin(g.CumSum(g.Mul(a, b), 1)),
    "unused": lambda g, a, b: g.Slice(a, [3], [0], [1], [-2]),
}


@on_the_host
@pytest.mark.parametrize("name", FORMULAS)
def test_gradients(name, backend):
    g = Graph()
    y = FORMULAS[name](g, g.input("a", [3, 4], np.float64), g.input("b", [4], np.float64))
    feeds, oracle = g.feeds(), ReferenceEvaluator(onnx.load_from_string(g.build(y)))
    expected = {}
    for key, x in feeds.items():
        steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
        ends = [
            [oracle.run(None, feeds | {key: x + sign * step})[0].sum() for step in steps]
            for sign in (1, -1)
        ]
        expected[f"d{key}"] = np.subtract(*ends).reshape(x.shape) / 2e-6
    outputs = g.Gradient("a", "b", domain=TRAINING, xs=["a", "b"], y=y, outputs=["da", "db"])
    assert_same(rabbet.load(g.build(*outputs), backend).run(feeds), expected)


def test_the_gradient_of_gelu():
    """The evaluator's erf is float32, which is too coarse for differences."""
    g = Graph()
    slope = g.Gradient("x", domain=TRAINING, xs=["x"], y=g.Gelu(g.input("x", [9], np.float64)))
    x, gelu = np.linspace(-4, 4, 9), np.vectorize(lambda x: x * math.erfc(-x / 2**0.5) / 2)
    found = rabbet.load(g.build(slope)).run({"x": x})[slope]
    assert_same(found, (gelu(x + 1e-6) - gelu(x - 1e-6)) / 2e-6)


def test_a_gradient_is_taken_at_its_own_inputs():
    g = Graph()
    y = g.Mul(g.Mul(g.input("a", [1]), "a"), g.input("b", [1]))
    slope = g.Gradient([3.0], [5.0], domain=TRAINING, xs=["a"], zs=["b"], y=y)
    assert rabbet.load(g.build(slope)).run(g.feeds())[slope] == 30


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (
            lambda g, x: g.Gradient(x, domain=TRAINING, xs=[x], y=g.Sin(x)),
            "gradient of a gradient",
        ),
        (
            lambda g, x: g.Loop(
                20,
                None,
                x,
                body=onnx.parser.parse_graph(
                    "b (int64 i, bool c, float[2] s) => (bool c, float[2] t) { t = Neg(s) }"
                ),
            ),
            "gradient of a loop",
        ),
    ],
)
def test_what_has_no_rule_is_refused(formula, message):
    g = Graph()
    y = formula(g, g.input("x", [2]))
    with pytest.raises(rabbet.Error, match=message):
        rabbet.load(g.build(g.Gradient("x", domain=TRAINING, xs=["x"], y=y))).run(g.feeds())
