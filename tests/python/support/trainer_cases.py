"""Small models for the trainer, and ways to look at its weights."""

import numpy as np
import onnx
import rabbet
from onnx import numpy_helper

from support.arrays import random_array
from support.onnx_builder import Graph


def saved(folder, content, name="model.onnx"):
    (folder / name).write_bytes(content)
    return folder / name


def weights_of(trainer, folder):
    """Every tensor of its checkpoint."""
    from safetensors.numpy import load_file

    trainer.checkpoint(folder / "now.safetensors")
    return load_file(folder / "now.safetensors")


def assert_same_bits(found, expected):
    assert sorted(found) == sorted(expected)
    for name in expected:
        assert found[name].tobytes() == expected[name].tobytes(), name


def initializers(content):
    model = onnx.load_from_string(content)
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def scaled(g, *shape):
    """A weight that keeps the size of what it multiplies."""
    weight = random_array(shape, seed=len(g.constants))
    return g.constant(weight / np.float32(np.sqrt(np.prod(shape[1:]))))


def classifier(batch="n", side=8, blocks=1, channels=8):
    """A small residual network that ends in Softmax, with five classes."""
    g = Graph()
    x = g.input("x", [batch, 3, side, side])
    x = g.Relu(g.Conv(x, scaled(g, channels, 3, 3, 3), g.weight(channels), pads=[1] * 4))
    for _ in range(blocks):
        y = g.Conv(x, scaled(g, channels, channels, 3, 3), g.weight(channels), pads=[1] * 4)
        x = g.Relu(g.Add(x, y))
    x = g.Flatten(g.GlobalAveragePool(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])))
    return g.build(g.Softmax(g.Gemm(x, scaled(g, 5, channels), g.weight(5), transB=1)))


def batch_for_classifier(seed=0, size=4, side=8):
    labels = np.random.default_rng(seed).integers(0, 5, size)
    return {"x": random_array([size, 3, side, side], seed=seed)}, labels


def differences_along(content, feeds, target, directions, step=1e-6):
    """The slope of the mean squared error along one direction for each of some weights."""

    def loss(name, distance):
        model = onnx.load_from_string(content)
        (tensor,) = (each for each in model.graph.initializer if each.name == name)
        moved = np.asarray(numpy_helper.to_array(tensor) + distance * directions[name])
        tensor.CopyFrom(numpy_helper.from_array(moved, name))
        outputs = rabbet.load(model.SerializeToString(), backend="reference").run(feeds)
        return np.mean((next(iter(outputs.values())) - target) ** 2)

    return {name: (loss(name, step) - loss(name, -step)) / (2 * step) for name in directions}
