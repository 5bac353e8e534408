"""Runs that fail: for lack of memory, by a timeout, or by being cancelled."""

import asyncio
import time

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.long_runs import LONG_RUNS, X
from support.nnpackages import chain
from support.onnx_builder import Graph
from support.onnx_graphs import WHILE_LOOP, endless_model, parsed
from support.small_models import MODELS

EVERY = 10**6


@pytest.mark.parametrize("trials", [150, pytest.param(EVERY, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", MODELS)
def test_each_allocation_may_fail(program, tmp_path, name, trials):
    (path := tmp_path / name).write_bytes(MODELS[name]())
    assert int(program("faults", path, "cpu", 2, trials)) > 150


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("mnist/mnist.onnx", "cpu"),
        ("micro-kws/micro_kws_m_static_qdq.onnx", "cpu"),
        ("micro-wake-word/okay_nabu.tflite", "cpu"),
        ("mlperf-kws/kws_ref_model.tflite", "cpu"),
        ("tflm-lstm/trained_lstm.tflite", "cpu"),
        ("circle/while_000.circle", "reference"),
    ],
)
def test_allocations_may_fail_in_real_models(program, models, name, backend):
    assert int(program("faults", models / name, backend, 2, 150)) > 150


def test_each_allocation_may_fail_in_a_package(program, tmp_path):
    assert int(program("faults", chain(tmp_path), "cpu", 1, EVERY)) > 150


def test_a_failed_run_draws_no_random_numbers():
    g = Graph()
    content = g.build(g.Gather(g.RandomNormal(shape=[1]), g.input("i", [1], np.int64)))
    model = rabbet.load(content, seed=1)
    good, bad = {"i": np.array([0])}, {"i": np.array([5])}
    unharmed = model.context()
    expected = [unharmed.run(good) for _ in range(3)]
    for runner in model, model.context():
        for outputs in expected:
            assert_same(runner.run(good), outputs)
            with pytest.raises(rabbet.Error, match="out of range"):
                runner.run(bad)


@pytest.mark.parametrize("threads", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LONG_RUNS)
def test_a_timeout_ends_a_run(name, threads):
    content, feeds = LONG_RUNS[name]()
    model = rabbet.load(content, threads=threads, timeout=0.2)
    start = time.process_time()
    with pytest.raises(rabbet.Error, match="timeout of 0.2 s") as failure:
        model.run(feeds)
    assert failure.value.kind == "cancelled"
    assert time.process_time() - start < 5


def test_each_run_has_its_own_time():
    model = rabbet.load(parsed(WHILE_LOOP), timeout=0.3)
    for runner in model, model.context():
        with pytest.raises(rabbet.Error, match="timeout"):
            runner.run({"x": random_array((12, 3)), "n": np.array(2**62)})
        assert runner.run({"x": random_array((12, 3)), "n": np.array(3)})["left"] == 1


@pytest.mark.parametrize("seconds", [0, -1, float("nan")])
def test_a_timeout_must_be_positive(seconds):
    with pytest.raises(rabbet.Error, match="timeout: expected more than 0"):
        rabbet.load(endless_model(), timeout=seconds)


@pytest.mark.parametrize("subcommand", ["run", "bench", "plan", "check"])
def test_the_command_takes_a_timeout(cli, tmp_path, subcommand):
    (tmp_path / "m.onnx").write_bytes(endless_model())
    np.save(tmp_path / "x.npy", X["x"])
    call = subcommand, tmp_path / "m.onnx", tmp_path / "x.npy", "--timeout"
    assert "timeout of 0.05 s" in cli(*call, 0.05, status=1).stderr
    cli(*call, 0, status=2)


def test_cancelling_a_task_ends_its_run():
    model = rabbet.load(endless_model(), timeout=30)
    start = time.monotonic()
    for runner in model, model.context():
        with pytest.raises(TimeoutError):
            asyncio.run(asyncio.wait_for(runner.run_async(X), 0.05))  # It waits for its threads.
    assert time.monotonic() - start < 30
