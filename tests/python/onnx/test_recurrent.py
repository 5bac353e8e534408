"""Every variant of RNN, GRU and LSTM against ONNX Runtime, each as one step for each direction."""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same
from support.backends import on_the_host
from support.onnx_builder import ort_model, ort_run
from support.plans import step_kinds
from support.recurrent_layers import VARIANTS, layer


@on_the_host
@pytest.mark.parametrize("size", [1, 21, 144])
@pytest.mark.parametrize("name", VARIANTS)
def test_variant(name, size, backend):
    source, feeds = layer(**VARIANTS[name], size=size)
    model, oracle = rabbet.load(source, backend=backend), ort_model(source)
    for steps, batch in [(1, 1), (6, 5)]:
        assert_same(model.run(feeds(steps, batch)), oracle(feeds(steps, batch)))


@pytest.mark.parametrize("name", VARIANTS)
def test_the_plan_does_not_grow_with_the_length(name):
    source, feeds = layer(**VARIANTS[name])
    model = rabbet.load(source)
    short, long = (model.plan(feeds(steps, 2)) for steps in (7, 100_000))
    directions = 2 if VARIANTS[name].get("direction") == "bidirectional" else 1
    assert step_kinds(short) == step_kinds(long)
    assert [step["plain"] for step in long["steps"] if step["kind"] == "recurrent"] == [
        False
    ] * directions


@on_the_host
def test_a_long_sequence(backend):
    source, feeds = layer(**VARIANTS["lstm_hard"], size=2)
    given = feeds(100_000, 1)
    assert_same(rabbet.load(source, backend=backend).run(given), ort_run(source, given))


@on_the_host
@pytest.mark.parametrize("name", ["lstm_lengths", "gru_lengths", "rnn_lengths"])
def test_a_batch_of_many_lengths_on_several_threads(name, backend):
    source, feeds = layer(**VARIANTS[name])
    given = feeds(9, 130)
    assert_same(rabbet.load(source, backend, threads=3).run(given), ort_run(source, given))


@on_the_host
def test_lengths_are_data(backend):
    source, feeds = layer(**VARIANTS["lstm_lengths"])
    model, given = rabbet.load(source, backend=backend), feeds(6, 2)
    plans = [model.plan(given | {"lengths": np.int32(each)}) for each in ([6, 6], [0, 3])]
    assert plans[0]["steps"] == plans[1]["steps"]
    for bad in (-1, 7):
        with pytest.raises(rabbet.Error, match=f"a sequence has length {bad}, of 6 steps"):
            model.run(given | {"lengths": np.int32([2, bad])})
    assert_same(model.run(given), ort_run(source, given))


@on_the_host
@pytest.mark.parametrize("name", ["lstm_all", "gru_lengths", "rnn_fed"])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_float_types(name, dtype, backend):
    """ONNX Runtime has kernels for float32 alone."""
    source, feeds = layer(**VARIANTS[name], dtype=dtype)
    single, single_feeds = layer(**VARIANTS[name])
    model = rabbet.load(source, backend=backend)
    expected = {k: y.astype(dtype) for k, y in ort_run(single, single_feeds(6, 3)).items()}
    assert_same(model.run(feeds(6, 3)), expected, "f16" if dtype == np.float16 else "f32")
    steps = model.plan(feeds(6, 3))["steps"]
    assert backend != "cpu" or not any(s["plain"] for s in steps if s["kind"] == "recurrent")


@on_the_host
@pytest.mark.parametrize("name", ["lstm_all", "gru_lengths"])
def test_batch_first(name, backend):
    """ONNX Runtime refuses this layout, so it gets the same tensors with time first."""
    time_first, feeds = layer(**VARIANTS[name])
    given = feeds(6, 3)
    expected = {k: np.moveaxis(y, -2, 0).copy() for k, y in ort_run(time_first, given).items()}
    turned = {k: x.swapaxes(0, 1).copy() if x.ndim == 3 else x for k, x in given.items()}
    source, _ = layer(**VARIANTS[name], layout=1)
    assert_same(rabbet.load(source, backend=backend).run(turned), expected)


def test_a_layer_over_constants_is_folded():
    source, _ = layer(**VARIANTS["lstm_hard"], size=2, constant_steps=20_000)
    model = rabbet.load(source)
    assert "recurrent" not in step_kinds(model.plan())
    assert_same(model.run({}), ort_run(source, {}))
