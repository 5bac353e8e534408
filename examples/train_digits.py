"""Teaches a ResNet-18 that knows ImageNet to read scikit-learn's handwritten digits.

pip install huggingface_hub onnx safetensors scikit-learn
python examples/train_digits.py digits.onnx
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import rabbet
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from safetensors.numpy import load_file
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

EPOCHS, BATCH, RATE = 5, 24, 2e-3
ZOOM = 4  # The digits have 8x8 pixels, which is too few for a network that halves them five times.


def resnet18() -> onnx.ModelProto:
    """The hub has only the weights, so this gives them their graph."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], **attributes))
        return f"t{len(nodes) - 1}"

    def convolve(x: str, filters: str, norm: str, stride: int) -> str:
        pad = weights[f"{filters}.weight"].shape[-1] // 2
        x = add("Conv", x, f"{filters}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = "weight", "bias", "running_mean", "running_var"
        return add("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", convolve("pixels", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = add("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = convolve(y, f"{block}.conv2", f"{block}.bn2", 1)
        if shrinks:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = add("Relu", add("Add", x, y))
    x = add("Flatten", add("GlobalAveragePool", x))
    nodes.append(helper.make_node("Gemm", [x, "fc.weight", "fc.bias"], ["logits"], transB=1))
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("pixels", onnx.TensorProto.FLOAT, ["batch", 3, "h", "w"])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(array, name) for name, array in weights.items() if array.ndim],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def pictures(digits: NDArray[Any]) -> dict[str, NDArray[np.float32]]:
    """Grey levels of 0 to 16 become three larger channels, from -1 to 1."""
    large = digits.repeat(ZOOM, axis=1).repeat(ZOOM, axis=2)
    return {"pixels": np.stack([large / 8 - 1] * 3, axis=1, dtype=np.float32)}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output", type=Path, nargs="?", help="where to save the trained model")
arguments = parser.parse_args()

start = time.perf_counter()
data = load_digits()
x, held_x, y, held_y = train_test_split(
    data.images, data.target, test_size=0.2, stratify=data.target, random_state=0
)


def report(title: str) -> None:
    found = trainer.evaluate(pictures(held_x), held_y)
    seconds = time.perf_counter() - start
    print(f"{title}: {found.correct / found.labels:.1%} of {len(held_y)} held out, {seconds:.0f} s")


with TemporaryDirectory() as folder:
    onnx.save(resnet18(), source := Path(folder, "resnet18.onnx"))
    trainer = rabbet.Trainer(source, classes=10, seed=0)
    report("before")
    random, steps = np.random.default_rng(0), len(x) // BATCH
    for epoch in range(EPOCHS):
        for batch in random.permutation(len(x))[: steps * BATCH].reshape(steps, BATCH):
            # The rate rises for a tenth of the steps, and then falls to nothing.
            done = (trainer.steps + 0.5) / (EPOCHS * steps)
            trainer.learning_rate = RATE * min(10 * done, 1 - done)
            trainer.step(pictures(x[batch]), y[batch])
        report(f"epoch {epoch + 1}")
    if arguments.output:
        trainer.save(arguments.output)
