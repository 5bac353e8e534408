"""Builds a network of the zoo with seeded random weights: `python -m bench.zoo NAME FILE`."""

import sys
from pathlib import Path

import torch
import torchvision
from torch import nn

from bench.export import calibrate, export


def _two_convolutions(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """Five levels of 16 to 256 channels."""

    def __init__(self) -> None:
        super().__init__()
        widths = [16, 32, 64, 128, 256]
        self.down = nn.ModuleList(map(_two_convolutions, [3, *widths], widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, stride=2) for w in widths[-2::-1])
        self.merge = nn.ModuleList(_two_convolutions(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for level in self.down:
            x = level(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([skip, up(x)], dim=1))
        return self.head(x)


def network(name: str) -> nn.Module:
    if name == "unet_small":
        return UNet()
    options = {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
    return torchvision.models.get_model(name, **options)


def build(name: str, path: Path) -> None:
    """A name that ends in `_batch` leaves the batch axis free."""
    torch.manual_seed(0)
    architecture = name.removesuffix("_batch")
    module = network(architecture)
    side = 256 if name == "unet_small" else 224
    images = torch.randn(4, 3, side, side)
    calibrate(module, images)
    free = {"input": {0: "batch"}} if name != architecture else None
    export(module, {"input": images[: 2 if free else 1]}, ["output"], path, free=free)


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
