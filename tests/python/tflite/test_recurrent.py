"""Quantized recurrent layers against LiteRT, over streams that let a small error grow."""

from dataclasses import replace

import numpy as np
import pytest
import rabbet
from support.backends import DEVICES, everywhere, on_the_host
from support.tflite_builder import LiteRT, Net, T, assert_as_litert, node, variable
from support.tflite_cases import RELU, TANH, f, i, lstm_weights, next_seed, q, qw, w

FRAMES = 300
FEATURES, CELLS = 9, 21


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


INTEGER_LSTMS = {
    "plain": {},
    "one step": {"shape": (3,), "cellClip": 10.0},
    "sequence": {"shape": (2, 3), "cellClip": 0.8},
    "time first": {"shape": (3, 2), "timeMajor": True},
    "saturated gates": {"loudness": 0.4},
    "coupled": {"coupled": True},
    "peepholes": {"peepholes": True},
    "projection": {"outputs": 10, "projClip": 0.7},
    "narrow peepholes": {"shape": (3, 2), "peepholes": True, "outputs": 10},
    "narrow peepholes, one step": {"shape": (3,), "peepholes": True, "outputs": 16},
    "narrow peepholes, time first": {
        "peepholes": True,
        "outputs": 8,
        "shape": (1, 2),
        "timeMajor": True,
    },
    "norms": {"norms": True},
    "norms of silence": {"norms": True, "loudness": 1e-5},
    "all": {"shape": (2,), "coupled": True, "peepholes": True, "norms": True, "outputs": 16},
    **{f"cell of {bits} whole bits": {"cell_bits": bits} for bits in (0, 1, 2, 3, 5, 6)},
}


@on_the_host
@pytest.mark.parametrize("name", INTEGER_LSTMS)
def test_integer_lstm_is_exact(name, backend):
    assert_as_litert(Net(integer_lstm(**INTEGER_LSTMS[name])), backend, runs=FRAMES)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["sequence", "all"])
def test_integer_lstm_is_exact_on_a_gpu(name, device):
    assert_as_litert(Net(integer_lstm(**INTEGER_LSTMS[name])), device, runs=FRAMES)


def test_an_lstm_with_gates_of_eight_bits_is_refused():
    *layer, options = integer_lstm((2,), norms=True, outputs=10)
    net = Net((*layer, options | {"intermediates": [q(0) for _ in range(12)]}))
    with pytest.raises(rabbet.Error, match="gates in 8 bits"):
        rabbet.load(net.bytes()).run(net.feeds())


@everywhere
@pytest.mark.parametrize("zero", [-128, 10])
def test_integer_svdf(zero, backend):
    state = variable(2, 12 * 7, dtype=np.int16, scale=0.0004)
    decay, offset = whole((12, 7), np.int16, 1e-4, 3000), whole((4,), np.int32, 1.0, 10**7)
    operands = [q(2, FEATURES), qw(12, FEATURES), decay, offset, state]
    layer = node("SVDF", *operands, rank=3, fusedActivationFunction=RELU, out=q(zero=zero))
    assert_as_litert(Net(layer), backend, runs=FRAMES, steps=1)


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


HYBRIDS = {
    "rnn": ("RNN", [w(8, FEATURES), w(8, 8), w(8), variable(2, 8)], {}),
    "svdf": ("SVDF", [w(12, FEATURES), w(12, 7), w(4), variable(2, 84)], {"rank": 3}),
    "lstm": ("LSTM", lstm(), {"cellClip": 3.0}),
    "coupled": ("UNIDIRECTIONAL_SEQUENCE_LSTM", lstm(coupled=True, peephole=True), {}),
    "norms": ("LSTM", lstm(10, peephole=True) + [w(CELLS) for _ in range(4)], {"projClip": 0.9}),
}


@on_the_host
@pytest.mark.parametrize(("dtype", "asymmetric"), [(np.int8, 0), (np.int8, 1), (np.uint8, 0)])
@pytest.mark.parametrize("name", HYBRIDS)
def test_hybrid_layer_does_not_drift(name, dtype, asymmetric, backend):
    """A float's last bit may move a value of the state to the next step, and that must fade."""
    op, operands, options = HYBRIDS[name]
    x = f(2, 1, FEATURES) if "SEQUENCE" in op else f(2, FEATURES)
    options = options | {"fusedActivationFunction": TANH, "asymmetricQuantizeInputs": asymmetric}
    net = Net(node(op, x, *hybrid(operands, dtype), **options))
    ours, theirs = rabbet.load(net.bytes(), backend), LiteRT(net.bytes())
    errors = []
    for seed in range(FRAMES):
        [found], [expected] = (each.run(net.feeds(seed)).values() for each in (ours, theirs))
        errors.append(np.abs(found - expected).max())
    assert np.median(errors) < 1e-5 and max(errors) < 2 / 127
