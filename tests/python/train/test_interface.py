"""What is Python's own about rabbet.Trainer, the trainer in C and C++, and the examples."""

import copy
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import rabbet
from support.linear_classifier import assert_weights, descend, labelled, linear_model, weights_of
from support.onnx_builder import ort_run
from support.paths import ROOT

X, Y = labelled()
WEIGHTS = weights_of(linear_model())


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(linear_model())
    return path


@pytest.fixture
def trainer(path):
    return rabbet.Trainer(path, optimizer="sgd", learning_rate=0.5, threads=1)


def test_steps_follow_the_learning_rate(trainer, tmp_path):
    first, [loss] = descend(WEIGHTS, X, Y, 0.5)
    assert trainer.step({"x": X}, Y) == pytest.approx(loss, 1e-5)
    trainer.learning_rate = 0.125
    trainer.step({"x": X.tolist()}, Y)
    assert (trainer.steps, trainer.learning_rate) == (2, 0.125)
    trainer.save(saved := tmp_path / "né.onnx")
    assert_weights(saved, descend(first, X, Y, 0.125)[0])
    logits = ort_run(saved, {"x": X})["logits"]
    np.testing.assert_allclose(trainer.run({"x": X})["logits"], logits, atol=1e-5)
    assert trainer.evaluate({"x": X}, Y)[1:] == (12, np.sum(logits.argmax(axis=1) == Y))


def test_inputs_go_by_their_signatures_names_too(models):
    trainer = rabbet.Trainer(models / "tflm-lstm/trained_lstm.tflite")
    x = np.ones((1, 28, 28), np.float32)
    by_name = trainer.evaluate({trainer.inputs[0].name: x}, [3])
    assert trainer.evaluate({"fixed_input": x}, [3]) == by_name


def test_one_string_is_one_pattern(path):
    trainer = rabbet.Trainer(path, "c1")
    assert [(weight.name, weight.shape) for weight in trainer.weights] == [("c1", (3,))]
    assert list(trainer.gradients({"x": X}, Y)) == ["c1"]
    model = rabbet.load(path)
    assert (trainer.inputs, trainer.outputs) == (model.inputs, model.outputs)


@pytest.mark.parametrize("form", [list, np.uint8, np.uint64, lambda y: np.repeat(y, 2)[::2]])
def test_labels_of_any_integer_type(trainer, form):
    assert trainer.evaluate({"x": X}, form(Y)).loss == pytest.approx(
        descend(WEIGHTS, X, Y, 0)[1][0]
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int32])
def test_values_of_any_type(path, dtype):
    target = np.eye(3)[Y]
    found = rabbet.Trainer(path, loss="mse").evaluate({"x": X}, target.astype(dtype))
    assert found.loss == pytest.approx(descend(WEIGHTS, X, target, 0)[1][0])


def test_reports_take_arrays_or_shapes_and_change_nothing(trainer):
    plan = trainer.plan({"x": X}, Y)
    assert plan == trainer.plan({"x": X}) == trainer.plan({"x": (12, 4)}) == trainer.plan({"n": 12})
    assert "<html" in trainer.picture({"n": 12})
    assert trainer.profile({"n": 12}, runs=1)["runs"] == 1
    assert trainer.steps == 0
    assert trainer.step({"x": X}, Y) == pytest.approx(descend(WEIGHTS, X, Y, 0)[1][0])


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda t: t.step({"z": X}, Y), "no input 'z'; it has 'x'"),
        (lambda t: t.step({}, Y), "'x'"),
        (lambda t: t.step({"x": np.float64(X)}, Y), "float64"),
        (lambda t: t.step({"x": X}, None), "not NoneType"),
        (lambda t: t.step({"x": X}, {"y": Y}), "not dict"),
        (lambda t: t.step({"x": X}, Y / 2), "integer labels"),
        (lambda t: t.step({"x": X}, [[0], [1, 2]]), "cannot be used as an array"),
        (lambda t: t.step({"x": X}, np.uint64(Y) - np.uint64(100)), "out of range"),
        (lambda t: t.plan({"batch": 2}), "no input 'batch'"),
        (lambda t: t.profile(runs=0), "runs"),
        (lambda t: t.save(None), "must be a path"),
        (lambda t: t.checkpoint("a\0b"), "no path"),
        (lambda t: setattr(t, "learning_rate", "fast"), "must be a number"),
        (lambda t: setattr(t, "learning_rate", -1), "rate"),
    ],
)
def test_misuse_is_named(trainer, misuse, words):
    with pytest.raises(rabbet.Error, match=re.escape(words)):
        misuse(trainer)
    assert (trainer.steps, trainer.learning_rate) == (0, 0.5)


@pytest.mark.parametrize(
    "option",
    [{"train": None}, {"train": [1]}, {"loss": len}, {"lora": True}, {"clip": "1"}, {"seed": -1}],
)
def test_a_wrong_option_is_named(path, option):
    with pytest.raises(rabbet.Error, match=next(iter(option))):
        rabbet.Trainer(path, **option)


def test_it_is_not_copied(trainer):
    with pytest.raises(TypeError, match="checkpoint"):
        copy.copy(trainer)


def test_threads_take_turns(trainer, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: trainer.step({"x": X}, Y), range(9)))
    trainer.save(tmp_path / "out.onnx")
    assert_weights(tmp_path / "out.onnx", descend(WEIGHTS, X, Y, 0.5, steps=9)[0])


@pytest.mark.slow
def test_an_interrupted_step_has_finished_or_changed_nothing(tmp_path):
    (path := tmp_path / "wide.onnx").write_bytes(linear_model(("n", 300), classes=100))
    batch = {"x": np.ones((500, 300), np.float32)}, np.arange(500) % 100
    broken, whole = (rabbet.Trainer(path, backend="reference") for _ in range(2))
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for seconds in 0.01, 0.1, 0.2, 0.4:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
                while True:
                    broken.step(*batch)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    while whole.steps < broken.steps:
        whole.step(*batch)
    assert whole.evaluate(*batch) == broken.evaluate(*batch)


def test_a_c_program(path, tmp_path, c_program):
    saved = tmp_path / "out.onnx"
    printed = c_program("train_test", path, saved, tmp_path / "state.safetensors")
    x = np.float32([[1, 0, 2, 0], [0, -1, 0, 3]])
    expected, losses = descend(WEIGHTS, x, np.array([2, 0]), 0.25, steps=2)
    assert list(map(float, printed.split())) == pytest.approx(losses, 1e-5)
    assert_weights(saved, expected)


@pytest.mark.slow
def test_the_native_example_learns_a_new_meaning(models, link_flags, tmp_path):
    source, program = ROOT / "examples/native/fine_tune.cpp", tmp_path / "fine_tune"
    subprocess.run(["c++", "-std=c++20", source, *link_flags, "-o", program], check=True)
    stroke = np.zeros((28, 28), np.uint8)
    stroke[4:24, 13:15] = 255
    old, new = models / "mnist/mnist.onnx", tmp_path / "mine.onnx"
    subprocess.run([program, old, new], input=(b"\7" + stroke.tobytes()) * 100, check=True)
    feeds = {"Input3": np.float32(stroke / 255)[None, None]}
    assert [ort_run(file, feeds)["Plus214_Output_0"].argmax() for file in (old, new)] == [1, 7]


@pytest.mark.all_only
def test_the_resnet_learns_digits(hub, tmp_path):
    hub("timm/resnet18.a1_in1k", "model.safetensors")
    example = [sys.executable, ROOT / "examples/train_digits.py", tmp_path / "digits.onnx"]
    printed = subprocess.run(example, capture_output=True, text=True, check=True).stdout
    first, *_, last = map(float, re.findall(r"([\d.]+)%", printed))
    assert first < 25 and last > 95
    assert rabbet.load(tmp_path / "digits.onnx").outputs[0].shape == ("batch", 10)
