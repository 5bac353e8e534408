"""The classifiers that are trained, with seeded random weights, in PyTorch and as ONNX files.

`python -m bench.training_networks NAME FILE` writes one, and beside it PyTorch's weights.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from safetensors.torch import save_model
from torch import nn
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    BertForTokenClassification,
    ViTConfig,
    ViTForImageClassification,
)

from bench.export import calibrate, export
from bench.training import FOLDED, NETWORKS, RATE, TAGGER, batch


class Logits(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.net(*inputs).logits
        return logits


class Recurrent(nn.Module):
    """Two layers of 256 units."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first = nn.LSTM(features, 256, batch_first=True)
        self.last = nn.LSTM(256, 256, batch_first=True)
        self.classifier = nn.Linear(256, classes)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.classifier(self.last(self.first(frames)[0])[0][:, -1])
        return logits


def network(name: str) -> nn.Module:
    """In evaluation mode: batch norms keep their statistics, and there is no dropout."""
    classes = NETWORKS[name].classes
    small = {"hidden_size": 384, "intermediate_size": 1536, "num_labels": classes}
    if name.removesuffix(TAGGER) == "minilm_l6":
        bert = BertConfig(num_hidden_layers=6, num_attention_heads=12, **small)
        kind = (
            BertForTokenClassification if name.endswith(TAGGER) else BertForSequenceClassification
        )
        return Logits(kind(bert)).eval()
    if name == "vit_small":
        return Logits(ViTForImageClassification(ViTConfig(num_attention_heads=6, **small))).eval()
    if name == "lstm":
        return Recurrent(batch(name)[0]["input"].shape[-1], classes).eval()
    return torchvision.models.get_model(name.removesuffix(FOLDED)).eval()


def build(name: str, path: Path) -> None:
    torch.manual_seed(0)
    module = network(name)
    inputs = {key: torch.from_numpy(array) for key, array in batch(name)[0].items()}
    # An exporter makes one weight of those that are equal, as new biases are.
    for parameter in module.parameters():
        if parameter.squeeze().ndim == 1:
            parameter.data += 0.02 * torch.randn_like(parameter)
    calibrate(module, *inputs.values())
    path.parent.mkdir(parents=True, exist_ok=True)
    save_model(module, str(path.with_suffix(".safetensors")))
    export(module, inputs, ["output"], path, "dynamo" if name.endswith(FOLDED) else "unfolded")


def sgd_step(
    module: nn.Module, inputs: list[torch.Tensor], target: torch.Tensor
) -> Callable[[], float]:
    """PyTorch's step on one batch, which gives the loss before it."""
    optimizer = torch.optim.SGD(module.parameters(), lr=RATE)

    def step() -> float:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(module(*inputs).flatten(0, -2), target.ravel())
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
