"""Builds a model with free extents and random weights: `python -m bench.changing NAME FILE`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
import transformers
from torch import nn
from torchvision.models import detection

from bench.export import calibrate, export
from bench.exported import FirstOutput, export_decoder


def _export(network: nn.Module, sample: torch.Tensor, path: Path, *free: int) -> None:
    axes = {"input": {axis: f"axis{axis}" for axis in free}}
    export(network, {"input": sample}, ["output"], path, "script", axes)


def _cnn(path: Path) -> None:
    network = torchvision.models.mobilenet_v3_small()
    calibrate(network, torch.randn(4, 3, 224, 224))
    _export(network, torch.randn(1, 3, 224, 224), path, 2, 3)


class _Crnn(nn.Module):
    """Reads a line of text that is 32 pixels high, four columns at a time."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs, across in (1, 16, 2), (16, 32, 2), (32, 64, 1), (64, 64, 1):
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)]
            layers += [nn.ReLU(), nn.MaxPool2d((2, across))]
        self.features = nn.Sequential(*layers)
        self.recurrent = nn.LSTM(128, 96, num_layers=2, bidirectional=True)
        self.head = nn.Linear(192, 97)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        columns = self.features(x).flatten(1, 2).permute(2, 0, 1)
        return self.head(self.recurrent(columns)[0]).log_softmax(-1)


def _crnn(path: Path) -> None:
    network = _Crnn()
    calibrate(network, torch.randn(4, 1, 32, 128))
    _export(network, torch.randn(1, 1, 32, 128), path, 3)


def _llama(path: Path) -> None:
    config = transformers.LlamaConfig(
        vocab_size=4000,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    export_decoder(transformers.LlamaForCausalLM(config), 4, 2, path, "script")


class _Experts(nn.Module):
    """Mixtral's block: each token goes to two of eight gated experts."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.router = nn.LayerNorm(width), nn.Linear(width, 8, bias=False)
        self.gates, self.ups, self.downs = (
            nn.ModuleList(nn.Linear(a * width, b * width, bias=False) for _ in range(8))
            for a, b in ((1, 2), (1, 2), (2, 1))
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normal = self.norm(x)
        weights, chosen = self.router(normal).softmax(-1).topk(2)
        weights = weights / weights.sum(-1, keepdim=True)
        routes = nn.functional.one_hot(chosen, 8).permute(2, 1, 0)
        total = torch.zeros_like(x)
        for expert, gate in enumerate(self.gates):
            ranks, tokens = torch.where(routes[expert])
            rows = normal[tokens]
            y = self.downs[expert](nn.functional.silu(gate(rows)) * self.ups[expert](rows))
            y = y * weights[tokens, ranks, None]
            total = total.scatter_add(0, tokens[:, None].expand_as(y), y)
        return x + total


def _experts(path: Path) -> None:
    _export(nn.Sequential(*(_Experts(128) for _ in range(4))), torch.randn(64, 128), path, 0)


def _mask_rcnn(path: Path) -> None:
    backbone = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1))
    backbone.out_channels = 8
    network = detection.MaskRCNN(
        backbone,
        min_size=96,
        max_size=160,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((16, 32),), ((0.5, 1.0, 2.0),)),
        rpn_post_nms_top_n_test=60,
        box_detections_per_img=30,
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 3, 2),
        mask_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 4, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(72, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 3),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(8, (8,), 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(8, 8, 3),
    ).eval()
    network.rpn.head.cls_logits.weight.data *= 100  # So that the scores are far from ties.
    sample = ([4 * torch.rand(3, 96, 120)],)
    torch.onnx.export(network, sample, path, dynamo=False, opset_version=16, input_names=["input"])


def _encoder(network: nn.Module, path: Path) -> None:
    _export(FirstOutput(network), torch.randint(5, 1000, (1, 16)), path, 1)


_ENCODER = {
    "vocab_size": 1000,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def _deberta(path: Path) -> None:
    config = transformers.DebertaV2Config(
        **_ENCODER,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        position_biased_input=False,
    )
    _encoder(transformers.DebertaV2Model(config), path)


def _mpnet(path: Path) -> None:
    config = transformers.MPNetConfig(**_ENCODER, max_position_embeddings=4096)
    _encoder(transformers.MPNetModel(config), path)


def _t5(path: Path) -> None:
    config = transformers.T5Config(
        vocab_size=1000, d_model=128, d_kv=32, d_ff=256, num_layers=2, num_heads=4
    )
    _encoder(transformers.T5EncoderModel(config), path)


def _embedding_bag(path: Path) -> None:
    _export(nn.EmbeddingBag(1000, 64), torch.randint(1000, (10, 20)), path, 0)


@torch.jit.script_if_tracing
def _write_rows(x: torch.Tensor) -> torch.Tensor:
    h, y = torch.zeros_like(x[0]), torch.zeros_like(x)
    for i in range(x.size(0)):
        h = torch.tanh(x[i] + h)
        y[i] = h
    return y


class _RowWrites(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return _write_rows(x)


def _row_writes(path: Path) -> None:
    _export(_RowWrites(), torch.randn(3, 4, 64), path, 0)


def _lstm(path: Path, peepholes: bool = False, **attributes: Any) -> None:
    random, helper = np.random.default_rng(0), onnx.helper
    shapes = {"W": (1, 128, 8), "R": (1, 128, 32), "B": (1, 256), "P": (1, 96)}
    operands = ["input", "W", "R", "B", *(["", "", "", "P"] if peepholes else [])]
    weights = [
        onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32) / 6, name)
        for name, shape in shapes.items()
        if name in operands
    ]
    node = helper.make_node("LSTM", operands, ["output"], hidden_size=32, **attributes)
    x = helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, ["steps", 1, 8])
    y = helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "lstm", [x], [y], weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)


BUILDERS: dict[str, Callable[[Path], None]] = {
    "cnn": _cnn,
    "crnn": _crnn,
    "llama": _llama,
    "experts": _experts,
    "mask_rcnn": _mask_rcnn,
    "deberta": _deberta,
    "mpnet": _mpnet,
    "t5": _t5,
    "embedding_bag": _embedding_bag,
    "row_writes": _row_writes,
    "lstm_hard_sigmoid": partial(_lstm, activations=["HardSigmoid", "Tanh", "Tanh"]),
    "lstm_clip": partial(_lstm, clip=1.0),
    "lstm_peepholes": partial(_lstm, peepholes=True),
}


def build(name: str, path: Path) -> None:
    torch.manual_seed(0)
    path.parent.mkdir(parents=True, exist_ok=True)
    BUILDERS[name](path)


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
