"""The GPU's recurrent kernel against ONNX Runtime and LiteRT, on every GPU device."""

import json

import numpy as np
import pytest
import rabbet
from support import drivers
from support.arrays import assert_same
from support.backends import CUDA, DEVICES
from support.onnx_builder import ort_run
from support.plans import step_kinds
from support.recurrent_layers import VARIANTS, layer
from support.tflite_builder import LiteRT, Net, assert_as_litert
from support.tflite_layers import LAYERS

on_each_device = pytest.mark.parametrize("device", DEVICES)


def slow_but(quick, names):
    return [pytest.param(name, marks=() if name == quick else pytest.mark.slow) for name in names]


@on_each_device
@pytest.mark.parametrize("name", slow_but("rnn_lengths", VARIANTS))
def test_variant(name, device):
    source, feeds = layer(**VARIANTS[name], size=70)
    model, given = rabbet.load(source, backend=device), feeds(6, 5)
    assert_same(model.run(given), ort_run(source, given))
    assert step_kinds(model.plan(given)).count("recurrent") == ort_run(source, given)["y"].shape[1]


@pytest.mark.slow
@on_each_device
@pytest.mark.parametrize("name", LAYERS)
def test_tflite_layer(name, device):
    assert_as_litert(Net(LAYERS[name](7)), device)


@pytest.mark.slow
@on_each_device
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_other_float_types(dtype, device):
    (source, feeds), (single, single_feeds) = (
        layer(**VARIANTS["lstm_peepholes"], dtype=each) for each in (dtype, np.float32)
    )
    precision = "f32" if dtype == np.float64 else "f16"
    expected = {k: y.astype(dtype) for k, y in ort_run(single, single_feeds(6, 3)).items()}
    found = rabbet.load(source, backend=device, precision=precision).run(feeds(6, 3))
    assert_same(found, expected, precision)


@pytest.mark.slow
@on_each_device
def test_more_cells_than_threads_or_local_memory(device):
    source, feeds = layer(**VARIANTS["lstm_peepholes"], size=1100)
    given = feeds(30, 2)
    assert_same(rabbet.load(source, backend=device).run(given), ort_run(source, given))


@pytest.mark.slow
@on_each_device
def test_a_long_sequence_takes_several_launches(device):
    source, feeds = layer(**VARIANTS["lstm_lengths"])
    model, given = rabbet.load(source, backend=device), feeds(100_000, 4)
    assert_same(model.run(given), ort_run(source, given))
    plan = model.plan(given)
    assert plan["launches"] > len(plan["steps"]) == len(model.plan(feeds(6, 4))["steps"])


@on_each_device
def test_a_bad_length_fails_the_run(device):
    source, feeds = layer(**VARIANTS["rnn_lengths"], size=70)
    model, given = rabbet.load(source, backend=device), feeds(6, 5)
    for bad in (-1, 7):
        with pytest.raises(rabbet.Error, match=f"a sequence has length {bad}, of 6 steps"):
            model.run(given | {"lengths": np.int32([2, 6, bad, 0, 1])})
    assert_same(model.run(given), ort_run(source, given))


def simulated(name):
    """A model, its inputs and its outputs."""
    if name in VARIANTS:
        source, feeds = layer(**VARIANTS[name], size=12)
        return source, feeds(3, 3), ort_run(source, feeds(3, 3))
    net = Net(LAYERS[name](2))
    return net.bytes(), net.feeds(), LiteRT(net.bytes()).run(net.feeds())


SIMULATED = ["gru", "lstm_all", "many cells", "hybrid", "integer, all"]


@pytest.mark.parametrize("name", slow_but("gru", SIMULATED))
def test_has_no_races_or_stray_accesses(name, tmp_path, command):
    source, feeds, expected = simulated(name)
    (tmp_path / "model").write_bytes(source)
    assert_same(drivers.simulate(command, tmp_path / "model", feeds, tmp_path), expected)


@pytest.mark.skipif(bool(CUDA), reason="the other tests compile it")
@pytest.mark.parametrize("name", slow_but("gru", SIMULATED))
def test_nvrtc_compiles_it(name, idle_cuda, cli, tmp_path):
    (tmp_path / "model").write_bytes(simulated(name)[0])
    shapes = ["--shape=steps=3", "--shape=batch=3"] if name in VARIANTS else []
    done = cli("plan", tmp_path / "model", *shapes, "--backend=cuda", "--json", env=idle_cuda)
    assert "recurrent" in step_kinds(json.loads(done.stdout))
