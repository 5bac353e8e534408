"""Builds a model with one of PyTorch's exporters: `python -m bench.exported NAME_EXPORTER FILE`."""

import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
import transformers
from torch import nn

from bench.export import Exporter, calibrate, export


def _vit(path: Path, exporter: Exporter) -> None:
    """ViT-Tiny with 16x16 patches."""
    config = transformers.ViTConfig(
        hidden_size=192, num_attention_heads=3, intermediate_size=768, num_labels=1000
    )
    network = FirstOutput(transformers.ViTForImageClassification(config))
    export(network, {"input": torch.randn(1, 3, 224, 224)}, ["output"], path, exporter)


def _convnext(path: Path, exporter: Exporter) -> None:
    # The default layer scale of 1e-6 would hide every block from the output.
    network = torchvision.models.convnext_tiny(layer_scale=0.5)
    export(network, {"input": torch.randn(1, 3, 224, 224)}, ["output"], path, exporter)


def _whisper_encoder(path: Path, exporter: Exporter) -> None:
    network = FirstOutput(transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder)
    export(network, {"input": torch.rand(1, 80, 3000) - 0.5}, ["output"], path, exporter)


def _detector(path: Path, exporter: Exporter) -> None:
    network = _Detector()
    calibrate(network, torch.rand(4, 3, 320, 320), torch.tensor(1.0))
    inputs = {"input": torch.rand(1, 3, 320, 320), "threshold": torch.tensor(0.9)}
    export(network, inputs, ["boxes", "scores", "labels"], path, exporter)


def _distilgpt2(path: Path, exporter: Exporter) -> None:
    network = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    export_decoder(network, 6, 12, path, exporter)


def export_decoder(
    network: nn.Module, layers: int, heads: int, path: Path, exporter: Exporter
) -> None:
    """With a cache that grows by Concat. Its heads are 64 wide."""
    caches = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    past = {f"past.{cache}": torch.randn(1, heads, 5, 64) for cache in caches}
    inputs = {
        "input_ids": torch.tensor([[464, 3797, 3332]]),
        "attention_mask": torch.ones(1, 8, dtype=torch.int64),
    }
    free = {"input_ids": {1: "length"}, "attention_mask": {1: "total"}}
    free |= {name: {2: "past"} for name in past}
    outputs = ["logits", *(f"present.{cache}" for cache in caches)]
    export(_Decoder(network), inputs | past, outputs, path, exporter, free)


class FirstOutput(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(x)[0]


class _Decoder(nn.Module):
    """Spells the key/value cache as plain tensors, a key and a value for each layer."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, tokens: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        logits = self.network(tokens, attention_mask=mask, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


class _Detector(nn.Module):
    """SSDlite with box decoding and NMS. A threshold of 1 makes it find nothing.

    torchvision's own post-processing branches on the data, which only one exporter accepts.
    """

    def __init__(self) -> None:
        super().__init__()
        ssd = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
            weights_backbone=None, num_classes=21
        ).eval()
        self.backbone, self.head = ssd.backbone, ssd.head
        image = torch.zeros(1, 3, 320, 320)
        images = torchvision.models.detection.image_list.ImageList(image, [(320, 320)])
        corners = ssd.anchor_generator(images, list(self.backbone(image).values()))[0]
        self.anchors = nn.Buffer(torchvision.ops.box_convert(corners, "xyxy", "cxcywh"))

    def forward(self, image: torch.Tensor, threshold: torch.Tensor) -> tuple[torch.Tensor, ...]:
        heads = self.head(list(self.backbone(2 * image - 1).values()))
        shifts = heads["bbox_regression"][0]
        centres = self.anchors[:, :2] + 0.1 * shifts[:, :2] * self.anchors[:, 2:]
        halves = 0.5 * self.anchors[:, 2:] * torch.exp(0.2 * shifts[:, 2:])
        boxes = torch.cat([centres - halves, centres + halves], dim=1).clamp(0, 320)
        scores, labels = heads["cls_logits"][0, :, 1:].sigmoid().max(dim=1)
        found = scores > threshold
        boxes, scores, labels = boxes[found], scores[found], labels[found]
        kept = torchvision.ops.nms(boxes, scores, 0.5)
        return boxes[kept], scores[kept], labels[kept]


_BUILDERS: dict[str, Callable[[Path, Exporter], None]] = {
    "vit": _vit,
    "convnext": _convnext,
    "detector": _detector,
    "whisper_encoder": _whisper_encoder,
    "distilgpt2": _distilgpt2,
}


def build(name: str, path: Path) -> None:
    torch.manual_seed(0)
    model, _, exporter = name.rpartition("_")
    _BUILDERS[model](path, "dynamo" if exporter == "dynamo" else "script")


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
