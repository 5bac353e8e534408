"""TFLite's recurrent layers in their variants."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from support.tflite_builder import T, node, variable
from support.tflite_cases import RELU, TANH, f, i, lstm_weights, next_seed, q, qw, w

FEATURES, CELLS = 9, 21


def sparse(dense, block):
    """The matrix in compressed rows of blocks."""
    (rows, columns), (height, width) = dense.shape, block
    blocks = dense.reshape(rows // height, height, columns // width, width).transpose(0, 2, 1, 3)
    kept = blocks.any((2, 3))
    levels = [tflite.DimensionMetadataT() for _ in range(4)]
    for level, size in zip(levels, blocks.shape, strict=True):
        level.denseSize = size
    segments, indices = tflite.Int32VectorT(), tflite.Uint8VectorT()
    segments.values, indices.values = [0, *kept.sum(1).cumsum()], list(kept.nonzero()[1])
    vars(levels[1]).update(format=1, arraySegmentsType=1, arraySegments=segments)
    vars(levels[1]).update(arrayIndicesType=3, arrayIndices=indices)
    sparsity = tflite.SparsityParametersT()
    vars(sparsity).update(traversalOrder=[0, 1, 2, 3], blockMap=[0, 1], dimMetadata=levels)
    return T(dense.shape, dense.dtype, data=blocks[kept]).with_fields(sparsity=sparsity)


def whole(shape, dtype, scale, most):
    numbers = i(*shape, low=-most, high=most + 1, dtype=np.int32).constant(next_seed()).data
    return T(shape, dtype, scale, data=numbers.astype(dtype))


def integer_lstm(
    shape=(2, 1),
    coupled=False,
    peepholes=False,
    norms=False,
    outputs=None,
    cell_bits=4,
    loudness=0.05,
    **options,
):
    """`shape` is what comes before the features; `outputs` asks for a projection."""

    def gates(make, count=4):
        return [None if coupled and gate == 0 else make(1 + gate / 7) for gate in range(count)]

    batch, width = shape[1 if options.get("timeMajor") else 0], outputs or CELLS
    x, h = q(*shape, FEATURES, scale=loudness, zero=-20), q(batch, width, scale=0.0077, zero=-4)
    operands = [
        *gates(lambda k: whole((CELLS, FEATURES), np.int8, 0.007 * k, 127)),
        *gates(lambda k: whole((CELLS, width), np.int8, 0.011 / k, 127)),
        *gates(lambda k: whole((CELLS,), np.int16, 2e-5 * k, 32767) if peepholes else None, 3),
        *gates(lambda k: whole((CELLS,), np.int32, 1e-4, 10**7 if norms else 5000)),
        whole((width, CELLS), np.int8, 0.004, 127) if outputs else None,
        whole((width,), np.int32, 1e-4, 5000) if outputs else None,
        h.with_fields(isVariable=True),
        variable(batch, CELLS, dtype=np.int16, scale=2.0 ** (cell_bits - 15)),
        *gates(lambda k: whole((CELLS,), np.int16, 4e-5 * k, 32767) if norms else None),
    ]
    sums = [T((0,), np.int16, 0.0007 + gate / 1e4) for gate in range(4)]
    hidden = replace(h, shape=(0,), **({"scale": 0.009, "zero": 5} if outputs else {}))
    return node(
        "LSTM" if len(shape) == 1 else "UNIDIRECTIONAL_SEQUENCE_LSTM",
        x,
        *operands,
        out=replace(h, shape=()),
        intermediates=[*sums, hidden],
        fusedActivationFunction=TANH,
        **options,
    )


def hybrid(operands, dtype):
    """Matrices and peepholes become int8, which the first converters called uint8."""

    def stored(x):
        weights = qw(*x.shape)
        return replace(weights, dtype=dtype, data=weights.data.view(dtype))

    is_lstm = len(operands) > 10
    return [
        stored(x) if x and x.data is not None and (len(x.shape) == 2 or is_lstm and k < 11) else x
        for k, x in enumerate(operands)
    ]


def lstm(outputs=CELLS, **more):
    state = [variable(2, outputs), variable(2, CELLS)]
    return [*lstm_weights(FEATURES, CELLS, outputs, **more), *state]


def over_time(op, operands, **options):
    """A function from the number of steps to the layer's node."""
    options = {"fusedActivationFunction": TANH} | options
    name = f"UNIDIRECTIONAL_SEQUENCE_{op}"
    return lambda steps: node(name, f(2, steps, FEATURES), *operands, **options)


def diagonal(operands):
    return [*operands[:4], *(w(CELLS) for _ in range(4)), *operands[8:]]


NORMS = [w(CELLS) for _ in range(4)]
MANY_CELLS = [*lstm_weights(FEATURES, 600, 2), variable(2, 2), variable(2, 600)]
EVERYTHING = {"coupled": True, "peepholes": True, "norms": True, "outputs": 16}
LAYERS = {
    "rnn": over_time(
        "RNN", [w(8, FEATURES), w(8, 8), w(8), variable(2, 8)], fusedActivationFunction=RELU
    ),
    "clip": over_time("LSTM", lstm(peephole=True), cellClip=0.4),
    "coupled": over_time("LSTM", lstm(coupled=True, peephole=True)),
    "projection": over_time("LSTM", lstm(10), projClip=0.3),
    "norms": over_time("LSTM", lstm(10, peephole=True) + NORMS, projClip=0.9),
    "diagonal": over_time("LSTM", diagonal(lstm()), diagonalRecurrentTensors=True),
    "many cells": over_time("LSTM", MANY_CELLS, projClip=0.3),
    "wide hybrid": over_time(
        "RNN", hybrid([w(70, FEATURES), w(70, 70), w(70), variable(2, 70)], np.int8)
    ),
    "hybrid": over_time("LSTM", hybrid(lstm(10), np.int8), asymmetricQuantizeInputs=True),
    "integer": lambda steps: integer_lstm((2, steps), cellClip=0.8),
    "integer, all": lambda steps: integer_lstm((steps, 2), timeMajor=True, **EVERYTHING),
}
