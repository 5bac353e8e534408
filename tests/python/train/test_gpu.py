"""Training on each device that is there, against the host."""

import os
import subprocess
import sys

import numpy as np
import pytest
import rabbet
from safetensors.numpy import load_file
from support import drivers
from support.arrays import assert_same, random_array
from support.backends import CUDA, DEVICES, need_fused_kernels
from support.gpu_cases import weight
from support.language_models import tiny_model
from support.needs import need_tool
from support.onnx_builder import Graph

on_each_device = pytest.mark.parametrize("device", DEVICES)
# With no GPU, each kernel takes half a second to compile, and a step has dozens.
long = pytest.mark.all_only
WORDS, CLASSES = 40, 5
OPTIMIZERS = {
    "sgd": {"optimizer": "sgd", "learning_rate": 0.1},
    "momentum": {"optimizer": "sgd", "learning_rate": 0.1, "momentum": 0.9, "weight_decay": 0.1},
    "adamw": {"optimizer": "adamw", "weight_decay": 0.1},
    "clipped": {"optimizer": "sgd", "learning_rate": 1.0, "clip": 0.1, "accumulate": 2},
    "least": {"optimizer": "sgd", "learning_rate": 0.1, "memory_limit": "min"},
}


def classify(g, x, features):
    return g.Gemm(x, weight(g, CLASSES, features), g.weight(CLASSES), transB=1)


def conv(g, x, *shape, **attributes):
    return g.Conv(x, weight(g, *shape), g.weight(shape[0]), pads=[shape[2] // 2] * 4, **attributes)


def convolutional(g, batch):
    x = g.Relu(conv(g, g.input("x", [batch, 3, 35, 38]), 16, 3, 3, 3))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = g.Relu(g.Add(conv(g, x, 16, 1, 3, 3, group=16), x))
    x = g.HardSwish(conv(g, x, 32, 16, 3, 3, strides=[2, 2]))
    x = conv(g, conv(g, x, 32, 1, 5, 5, group=32, strides=[2, 1]), 12, 16, 3, 3, group=2)
    x = g.ConvTranspose(x, weight(g, 12, 6, 2, 2), strides=[2, 2])
    return classify(g, g.Flatten(g.GlobalAveragePool(g.Tanh(x))), 6)


def embedded(g, batch, length, size):
    return g.Gather(g.weight(WORDS, size), g.input("ids", [batch, length], np.int64))


def words(g, batch):
    return g.Gather(g.weight(WORDS, 16), g.input("ids", [batch], np.int64))


def attention(g, batch):
    g.opsets[""] = 23
    x = embedded(g, batch, 37, 32)
    q, k, v = (g.MatMul(x, weight(g, 32, size)) for size in (32, 16, 12))
    heads = g.Attention(q, k, v, g.input("mask", [37, 37]), q_num_heads=4, kv_num_heads=2)
    x = g.Add(g.Gelu(g.Add(g.MatMul(heads, weight(g, 24, 32)), g.weight(32))), x)
    x = g.LayerNormalization(x, g.weight(32), g.weight(32))
    return classify(g, g.ReduceMean(x, [1], keepdims=0), 32)


def recurrent(g, batch):
    x = g.Transpose(g.input("x", [batch, 4, 6]), perm=[1, 0, 2])
    weights = weight(g, 1, 32, 6), weight(g, 1, 32, 8), g.weight(1, 64)
    _, last = g.LSTM(x, *weights, hidden_size=8, outputs=2)
    return classify(g, g.Squeeze(last, [0]), 8)


def lesson(name, folder, batch=4):
    """A model's path, its options, the inputs and the labels."""
    random = np.random.default_rng(0)
    if name == "lora":
        path = tiny_model("llama", "Q4_1", num_hidden_layers=1).write_gguf(folder / "model.gguf")
        ids = random.integers(0, WORDS, (1, 24))
        return path, {"lora": 4, "seed": 0}, {"input_ids": ids[:, :-1]}, ids[:, 1:]
    g = Graph()
    (path := folder / "model.onnx").write_bytes(g.build(globals()[name](g, batch)))
    feeds = {key: x % WORDS if key == "ids" else x for key, x in g.feeds().items()}
    if name == "words":
        return path, {"loss": "mse"}, feeds, random_array((batch, 16))
    return path, {}, feeds, random.integers(0, CLASSES, batch)


def state(trainer, folder):
    trainer.checkpoint(path := folder / "state.safetensors")
    return dict(sorted(load_file(path).items()))


def trainers(path, backends, feeds, labels, **options):
    """Half of an adapter starts at zero, and the other has no gradient until that has moved."""
    ours, theirs = (rabbet.Trainer(path, backend=backend, **options) for backend in backends)
    if "lora" in options:
        theirs.learning_rate = 0.05
        theirs.step(feeds, labels)
        theirs.learning_rate = ours.learning_rate
        theirs.checkpoint(start := path.with_name("start.safetensors"))
        ours.restore(start)
    return ours, theirs


def learns_as_the_cpu_does(device, folder, name, optimizer="sgd", batch=4):
    path, options, feeds, labels = lesson(name, folder, batch)
    ours, theirs = trainers(
        path, (device, "cpu"), feeds, labels, **options, **OPTIMIZERS[optimizer]
    )
    assert {step["backend"] for step in ours.plan(feeds, labels)["steps"]} == {device}
    for _ in range(4):
        assert ours.step(feeds, labels) == pytest.approx(theirs.step(feeds, labels), 1e-4)
    assert_same(state(ours, folder), state(theirs, folder))
    return ours, feeds, labels


@on_each_device
def test_a_table_is_updated_in_place_unless_an_index_fails(device, tmp_path):
    trainer, feeds, labels = learns_as_the_cpu_does(device, tmp_path, "words", batch=300)
    before = state(trainer, tmp_path)
    feeds["ids"][-1] = WORDS
    with pytest.raises(rabbet.Error, match="out of range"):
        trainer.step(feeds, labels)
    np.testing.assert_equal(state(trainer, tmp_path), before)


@long
@on_each_device
@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("convolutional", {"filter_gradient", "pool_gradient"}),
        ("attention", {"filter_gradient", "attention_gradient"}),
        ("recurrent", {"filter_gradient"}),
        ("lora", {"block_gradient", "attention_gradient"}),
    ],
)
def test_gradients_are_those_of_the_reference(name, kernels, device, tmp_path):
    path, options, feeds, labels = lesson(name, tmp_path)
    ours, theirs = trainers(path, (device, "reference"), feeds, labels, **options)
    assert_same(ours.gradients(feeds, labels), theirs.gradients(feeds, labels))
    if name in ("attention", "lora"):
        need_fused_kernels(device)
    assert kernels <= {step["kind"] for step in ours.plan(feeds, labels)["steps"]}


@long
@on_each_device
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", ["convolutional", "attention", "recurrent", "lora"])
def test_steps_are_those_of_the_cpu(name, optimizer, device, tmp_path):
    learns_as_the_cpu_does(device, tmp_path, name, optimizer)


def disguised(driver, *arguments):
    driver.is_gpu, driver.local_units = 1, 16
    learns_as_the_cpu_does(*arguments)


@long
@on_each_device
@pytest.mark.parametrize("name", ["convolutional", "attention", "recurrent"])
def test_a_large_batch_with_the_tiles_of_a_gpu(name, device, tmp_path):
    arguments = device, tmp_path, name, "momentum", 64
    if CUDA:
        learns_as_the_cpu_does(*arguments)
    else:
        drivers.under("opencl", tmp_path, disguised, *arguments)


@long
@on_each_device
@pytest.mark.parametrize("name", ["convolutional", "attention", "lora"])
def test_a_run_that_resumes_has_the_same_bits(name, device, tmp_path):
    path, options, feeds, labels = lesson(name, tmp_path)
    options |= OPTIMIZERS["adamw"]
    first, second = (rabbet.Trainer(path, backend=device, **options) for _ in range(2))
    first.step(feeds, labels)
    first.profile(feeds, labels, runs=1)
    first.checkpoint(tmp_path / "saved")
    second.restore(tmp_path / "saved")
    for _ in range(3):
        assert first.step(feeds, labels) == second.step(feeds, labels)
    np.testing.assert_equal(state(first, tmp_path), state(second, tmp_path))


def run_apart(statement, folder, *prefix):
    """In a new process that has this module's names, and its `folder`."""
    code = f"import pathlib, runpy; globals().update(runpy.run_path({__file__!r}))\n"
    code += f"folder = pathlib.Path({str(folder)!r})\n{statement}"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    environment["RABBET_CACHE_DIR"] = str(folder)
    subprocess.run([*prefix, sys.executable, "-c", code], env=environment, check=True)


@long
@pytest.mark.parametrize("name", ["convolutional", "attention", "lora"])
def test_has_no_races_or_stray_accesses(name, tmp_path):
    need_tool("oclgrind")
    statement = f"""path, options, feeds, labels = lesson({name!r}, folder, 1)
rabbet.Trainer(path, backend="opencl", **options, **OPTIMIZERS["sgd"]).step(feeds, labels)"""
    run_apart(statement, tmp_path, "oclgrind", "--data-races", "--log", tmp_path / "log")
    assert (log := (tmp_path / "log").read_text()) == "", log[:2000]
