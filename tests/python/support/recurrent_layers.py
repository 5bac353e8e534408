"""ONNX's recurrent layers in their variants, with free extents of time and batch."""

import numpy as np

from support.arrays import random_array
from support.onnx_builder import Graph

FEATURES = 3
BOTH = {"direction": "bidirectional"}
HARD = {"activation_alpha": [0.3], "activation_beta": [0.4]}

VARIANTS = {
    "lstm": dict(op="LSTM"),
    "lstm_hard": dict(op="LSTM", activations=["HardSigmoid", "Tanh", "Tanh"], **HARD),
    "lstm_clip": dict(op="LSTM", clip=0.6, direction="reverse"),
    "lstm_peepholes": dict(op="LSTM", peepholes=True, states=True),
    "lstm_coupled": dict(op="LSTM", input_forget=1, peepholes=True, clip=0.9),
    "lstm_lengths": dict(op="LSTM", lengths=True, states=True, **BOTH),
    "lstm_fed": dict(op="LSTM", fed_weights=True, peepholes=True, **BOTH),
    "lstm_all": dict(
        op="LSTM",
        activations=["HardSigmoid", "Softsign", "Elu", "Sigmoid", "LeakyRelu", "ScaledTanh"],
        activation_alpha=[0.3, 0.9, 0.1, 1.2],
        activation_beta=[0.4, 0.7],
        clip=1.5,
        peepholes=True,
        lengths=True,
        states=True,
        **BOTH,
    ),
    "gru": dict(op="GRU", states=True),
    "gru_linear": dict(op="GRU", linear_before_reset=1, **BOTH),
    "gru_clip": dict(op="GRU", clip=0.6),
    "gru_linear_clip": dict(op="GRU", linear_before_reset=1, clip=0.6, bias=False),
    "gru_hard": dict(op="GRU", activations=["HardSigmoid", "Softsign"], **HARD),
    "gru_hard_tanh": dict(op="GRU", activations=["HardSigmoid", "Tanh"], clip=2.0, **HARD),
    "gru_lengths": dict(op="GRU", linear_before_reset=1, lengths=True, states=True, **BOTH),
    "gru_fed": dict(op="GRU", fed_weights=True),
    "rnn": dict(op="RNN", clip=0.8),
    "rnn_lengths": dict(op="RNN", activations=["Relu", "Tanh"], lengths=True, **BOTH),
    "rnn_fed": dict(op="RNN", activations=["Sigmoid"], fed_weights=True, states=True),
}


def layer(
    op,
    size=5,
    dtype=np.float32,
    bias=True,
    peepholes=False,
    lengths=False,
    states=False,
    fed_weights=False,
    constant_steps=None,
    **attributes,
):
    """The model's bytes, and a function from the numbers of steps and sequences to its inputs.

    All types get the same numbers, rounded.
    """
    g, weights = Graph(), {}
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    rows = size * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]

    def numbers(name, *shape):
        return random_array(shape, np.float32, seed=[ord(name[0]), *shape])

    def weight(name, *shape):
        array = (numbers(name, ways, *shape) / np.sqrt(shape[-1])).astype(dtype)
        if not fed_weights:
            return g.constant(array)
        weights[name] = array
        return g.input(name, array.shape, dtype)

    def fed(name, first, last):
        axes = ["batch", first] if attributes.get("layout") else [first, "batch"]
        return g.input(name, [*axes, last], dtype)

    operands = [
        numbers("x", constant_steps, 1, FEATURES)
        if constant_steps
        else fed("x", "steps", FEATURES),
        weight("W", rows, FEATURES),
        weight("R", rows, size),
        weight("B", 2 * rows) if bias else None,
        g.input("lengths", ["batch"], np.int32) if lengths else None,
        fed("h", ways, size) if states else None,
    ]
    if op == "LSTM":
        operands.append(fed("c", ways, size) if states else None)
        operands.append(weight("P", 3 * size) if peepholes else None)
    outputs = ["y", "last_h", "last_c"][: 3 if op == "LSTM" else 2]
    g.node(op, *operands, hidden_size=size, outputs=outputs, **attributes)

    def feeds(steps, batch):
        given = {
            "x": numbers("x", steps, batch, FEATURES).astype(dtype),
            "h": numbers("h", ways, batch, size).astype(dtype),
            "c": numbers("c", ways, batch, size).astype(dtype),
            "lengths": np.int32([steps // 2 + 1, steps, 0, 1, steps - 1])[np.arange(batch) % 5],
            **weights,
        }
        return {name: given[name] for name in g.inputs}

    return g.build(*outputs), feeds
