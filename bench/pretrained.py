"""Exports a network of the hub with its own weights: `python -m bench.pretrained NAME FILE`."""

import sys
from pathlib import Path

import torch
import torchvision
import transformers
from safetensors.torch import load_file

from bench.export import export
from bench.models import published


class _Logits(torch.nn.Module):
    def __init__(self, classifier: torch.nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.classifier(pixels).logits
        return logits


def network(name: str) -> torch.nn.Module:
    if name == "vit_base":
        repository = "google/vit-base-patch16-224"
        return _Logits(transformers.ViTForImageClassification.from_pretrained(repository))
    module: torch.nn.Module = torchvision.models.get_model(name)
    module.load_state_dict(load_file(published(f"timm/{name}.a1_in1k", "model.safetensors")))
    return module


if __name__ == "__main__":
    torch.manual_seed(0)
    pixels = torch.randn(1, 3, 224, 224)
    export(network(sys.argv[1]).eval(), {"input": pixels}, ["output"], Path(sys.argv[2]), "script")
