"""Recurrent layers against LiteRT; quantized ones over streams that let a small error grow."""

import numpy as np
import pytest
import rabbet
from support.backends import DEVICES, everywhere, on_the_host
from support.plans import step_kinds
from support.tflite_builder import LiteRT, Net, assert_as_litert, node, variable
from support.tflite_cases import RELU, TANH, f, q, qw, w
from support.tflite_layers import CELLS, FEATURES, LAYERS, hybrid, integer_lstm, lstm, whole

FRAMES = 300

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


@on_the_host
@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, backend):
    assert_as_litert(Net(LAYERS[name](7)), backend)


@pytest.mark.parametrize("name", LAYERS)
def test_a_long_layer_is_one_step_on_the_kernel(name):
    short, long = (rabbet.load(Net(LAYERS[name](n)).bytes()).plan() for n in (7, 100_000))
    assert step_kinds(short) == step_kinds(long)
    assert [step["plain"] for step in long["steps"] if step["kind"] == "recurrent"] == [False]
