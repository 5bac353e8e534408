"""PyTorch's side of the GPU benchmark, one model a process.

`export NAME BATCH FILE` writes the model as ONNX, and beside it inputs and PyTorch's answer.
`time NAME BATCH` compiles, says so, and when it reads a line prints its timings as JSON.
"""

import copy
import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from timeit import timeit

import numpy as np
import torch
import torchvision
from torch import nn

from bench import models, zoo
from bench.export import calibrate, export
from bench.gpu import FREE, SIZES, median_ms, sized

Inputs = dict[str, torch.Tensor]


class _MiniLM(nn.Module):
    """all-MiniLM-L6-v2's architecture with random weights, for machines without the hub."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        config = transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        additive = (mask[:, None, None, :] - 1).to(self.bert.dtype) * 1e4
        return self.bert.encoder(self.bert.embeddings(ids, types), attention_mask=additive)[0]


class _Encoder(nn.Module):
    """ViT-Small, or the encoder of Whisper tiny, with random weights."""

    def __init__(self, name: str) -> None:
        import transformers

        super().__init__()
        if name == "vit_small":
            sizes = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
            self.network = transformers.ViTModel(transformers.ViTConfig(**sizes), False)
        else:
            self.network = transformers.WhisperModel(transformers.WhisperConfig()).encoder

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(x)[0]


class _SSDLite(nn.Module):
    """The detector up to its boxes and scores."""

    def __init__(self) -> None:
        super().__init__()
        ssd = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
        self.backbone, self.head = ssd.backbone, ssd.head

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat(list(self.head(list(self.backbone(x).values())).values()), dim=2)


def _network(name: str) -> tuple[nn.Module, tuple[int, ...]]:
    """With the shape of one input."""
    if name == "ssdlite":
        return _SSDLite(), (3, 320, 320)
    if name == "whisper_encoder":
        return _Encoder(name), (80, 3000)
    if name == "convnext_tiny":
        return torchvision.models.convnext_tiny(layer_scale=0.5), (3, 224, 224)
    side = 256 if name == "unet_small" else 224
    return _Encoder(name) if name == "vit_small" else zoo.network(name), (3, side, side)


def _build(name: str, batch: int) -> tuple[nn.Module, Inputs]:
    torch.manual_seed(0)
    if name == "minilm_l6":
        tokens = models.tokens(np.random.default_rng(0), batch)
        return _MiniLM().eval(), {key: torch.from_numpy(value) for key, value in tokens.items()}
    network, shape = _network(name)
    calibrate(network, torch.randn(4, *shape))
    return network, {"input": torch.randn(batch, *shape)}


def _export(name: str, batch: int, path: Path) -> None:
    network, inputs = _build(name, max(batch, 1))
    output = network(*inputs.values()).numpy()
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path.with_suffix(".npz"), output=output, **{k: v.numpy() for k, v in inputs.items()})
    axes = {1: "length"} if name == "minilm_l6" else {2: "height", 3: "width"}
    free = dict.fromkeys(inputs, axes) if batch == FREE else None
    export(network, inputs, ["output"], path, free=free)


def _on_device(
    network: nn.Module, inputs: Inputs, dtype: torch.dtype
) -> Callable[[], torch.Tensor]:
    layout = torch.channels_last if dtype == torch.float16 else torch.contiguous_format
    network.to("cuda", dtype, memory_format=layout)
    operands = [x.to("cuda", dtype) if x.is_floating_point() else x.cuda() for x in inputs.values()]
    operands = [x.contiguous(memory_format=layout) if x.ndim == 4 else x for x in operands]
    return lambda: network(*operands)


def _time_sizes(name: str) -> None:
    """The eager mode in float16, which has met the first size only."""
    network = _build(name, 1)[0]

    def seconds_for(size: int) -> float:
        inputs = {key: torch.from_numpy(x) for key, x in sized(name, size).items()}
        run = _on_device(network, inputs, torch.float16)
        torch.cuda.synchronize()
        return timeit(lambda: (run(), torch.cuda.synchronize()), number=1)

    seconds_for(SIZES[name][0])
    print("compiled", flush=True)
    input()
    print(
        json.dumps(
            {"eager, new size ms": 1000 * statistics.median(map(seconds_for, SIZES[name][1::9]))}
        )
    )


def _time(name: str, batch: int) -> None:
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    network, inputs = _build(name, batch)
    expected = network(*inputs.values())
    eager = _on_device(copy.deepcopy(network), inputs, torch.float32)
    network.compile()
    compiled = _on_device(network, inputs, torch.float16)
    compiled()
    print("compiled", flush=True)
    input()

    figures = {
        f"{peer} error": ((run().cpu() - expected).abs().max() / expected.abs().max()).item()
        for peer, run in [("eager", eager), ("torch.compile", compiled)]
    }
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        compiled()

    def to_the_end(launch: Callable[[], object]) -> float:
        stream = torch.cuda.current_stream()
        return median_ms(lambda: (launch(), stream.synchronize()))

    figures |= {"eager": to_the_end(eager), "torch.compile": to_the_end(graph.replay)}
    print(json.dumps(figures))


if __name__ == "__main__":
    with torch.no_grad():
        if sys.argv[1] == "export":
            _export(sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]))
        elif int(sys.argv[3]) == FREE:
            _time_sizes(sys.argv[2])
        else:
            _time(sys.argv[2], int(sys.argv[3]))
