"""A checkpoint gives a run back, and is written whole or not at all."""

import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import rabbet
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support.onnx_builder import Graph
from support.trainer_cases import (
    assert_same_bits,
    batch_for_classifier,
    classifier,
    saved,
    weights_of,
)

# Written by `sample_trainer` after three steps. It is never written again: each version adds one.
SAMPLE = Path(__file__).with_name("checkpoint_v1.safetensors")
SAMPLE_BATCH = {"x": np.float32([1, -2, 0.5, 3, 2, -1]).reshape(1, 2, 1, 3)}, np.ones((1, 2, 1, 2))


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path, classifier())


def sample_trainer(folder):
    g = Graph()
    filters, bias = np.arange(8, dtype=np.float32).reshape(2, 2, 1, 2) / 8, np.float32([0.5, -1])
    path = saved(folder, g.build(g.Conv(g.input("x", [1, 2, 1, 3]), filters, bias)))
    return rabbet.Trainer(path, loss="mse", learning_rate=0.125, accumulate=2, backend="reference")


def test_the_first_version_opens(tmp_path):
    restored, unbroken = sample_trainer(tmp_path), sample_trainer(tmp_path)
    restored.restore(SAMPLE)
    assert restored.steps == 3
    assert_same_bits(weights_of(restored, tmp_path), load_file(SAMPLE))
    for trainer in restored, unbroken:
        while trainer.steps < 6:
            trainer.step(*SAMPLE_BATCH)
    found = weights_of(restored, tmp_path)
    for name, expected in weights_of(unbroken, tmp_path).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    "options",
    [{}, {"optimizer": "sgd", "momentum": 0.9}, {"accumulate": 2}, {"lora": 2}, {"classes": 6}],
    ids=str,
)
def test_a_resumed_run_has_the_same_bits(options, path, tmp_path):
    unbroken = rabbet.Trainer(path, threads=1, **options)
    for step in range(3):
        unbroken.step(*batch_for_classifier(step))
    unbroken.checkpoint(tmp_path / "run.safetensors")
    resumed = rabbet.Trainer(path, threads=2, **options)
    resumed.restore(tmp_path / "run.safetensors")
    for step in range(3, 6):
        batch = batch_for_classifier(step)
        assert resumed.step(*batch) == unbroken.step(*batch)
    assert_same_bits(weights_of(resumed, tmp_path), weights_of(unbroken, tmp_path))


def rewritten(change):
    def spoil(file):
        with safe_open(file, "numpy") as opened:
            metadata = opened.metadata()
        tensors = load_file(file)
        change(tensors, metadata)
        save_file(tensors, file, metadata)

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-9]), "cut off"),
        (lambda file: file.write_bytes(classifier()), "not safetensors"),
        (rewritten(lambda t, m: m.pop("rabbet_checkpoint")), "no checkpoint"),
        (rewritten(lambda t, m: m.update(rabbet_checkpoint="2")), "version is 2"),
        (rewritten(lambda t, m: m.update(steps="many")), "'steps' is 'many'"),
        (rewritten(lambda t, m: m.update(optimizer="sgd")), "optimizer is 'sgd'"),
        (rewritten(lambda t, m: m.update(summed="1")), "accumulate is 1"),
        (rewritten(lambda t, m: t.pop("optimizer/mean/c5")), "no tensor 'optimizer/mean/c5'"),
        (rewritten(lambda t, m: t.update(more=t["c1"])), "no use for its tensor 'more'"),
        (rewritten(lambda t, m: t.update(c5=t["c1"])), r"'c5' is float32\[8\]"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(spoil, message, path, tmp_path):
    trainer, file = rabbet.Trainer(path), tmp_path / "run.safetensors"
    trainer.checkpoint(file)
    trainer.step(*batch_for_classifier())
    before = weights_of(trainer, tmp_path)
    spoil(file)
    with pytest.raises(rabbet.Error, match=message):
        trainer.restore(file)
    assert_same_bits(weights_of(trainer, tmp_path), before)
    assert trainer.steps == 1


@pytest.mark.parametrize("method", ["checkpoint", "save"])
def test_a_write_that_fails_keeps_the_old_file(method, path, tmp_path):
    write, file = getattr(rabbet.Trainer(path), method), tmp_path / "out" / "file"
    file.parent.mkdir()
    file.write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(rabbet.Error, match="cannot write"):
            write(file)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [each.read_bytes() for each in file.parent.iterdir()] == [b"old"]
    with pytest.raises(rabbet.Error, match="never overwritten"):
        write(path)
