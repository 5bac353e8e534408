"""Steps of plain SGD in float32 on an NVIDIA GPU, beside PyTorch in eager mode with TF32 off.

`python -m bench.gpu_training [--models NAME...] [--backends NAME...] [--top N]`
"""

import argparse
import copy
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import rabbet
import torch
from safetensors.torch import load_model

from bench import models
from bench.gpu import Figures, median_ms
from bench.models import Feed
from bench.table import MIB, Ratio, Table
from bench.training import BATCH, NETWORKS, RATE, batch
from bench.training_networks import network, sgd_step

MODELS = ("resnet18", "mobilenet_v2", "minilm_l6")
BATCHES = (BATCH, 8 * BATCH)


def _pytorch(module: torch.nn.Module, feed: Feed, labels: np.ndarray) -> tuple[float, float]:
    """The time of a step in the better layout, and the loss after one."""
    target = torch.from_numpy(labels).cuda()

    def measure(layout: torch.memory_format) -> tuple[float, float]:
        own = copy.deepcopy(module).to("cuda", memory_format=layout)
        for layer in own.modules():
            layer.training = isinstance(layer, torch.nn.RNNBase)  # cuDNN has no gradient otherwise.
        inputs = [torch.from_numpy(x).cuda() for x in feed.values()]
        inputs = [x.contiguous(memory_format=layout) if x.ndim == 4 else x for x in inputs]
        step = sgd_step(own, inputs, target)
        step()
        second = step()
        return median_ms(step), second

    return min(map(measure, (torch.contiguous_format, torch.channels_last)))


def _print_profile(steps: list[dict[str, Any]], top: int) -> None:
    kinds: Counter[str] = Counter()
    for step in steps:
        kinds[step["kind"]] += step["ms"]
    print("  " + ", ".join(f"{kind} {ms:.2f}" for kind, ms in kinds.most_common()))
    for step in sorted(steps, key=lambda step: -step["ms"])[:top]:
        rates = f"{step['flops'] / step['ms'] / 1e9:5.1f} TFLOP/s"
        rates += f" {step['bytes'] / step['ms'] / 1e6:5.0f} GB/s"
        print(f"  {step['ms']:.3f} ms {rates}  {step['kind']}  {', '.join(step['nodes'][:2])}")


def _rabbet(
    path: Path, device: str, feed: Feed, labels: np.ndarray, top: int
) -> tuple[Figures, float]:
    """With the loss after one step."""
    inputs = {name: rabbet.DeviceTensor.upload(device, x) for name, x in feed.items()}
    start = time.perf_counter()
    trainer = rabbet.Trainer(path, optimizer="sgd", learning_rate=RATE, backend=device)
    trainer.step(inputs, labels)
    first = time.perf_counter() - start
    second = trainer.step(inputs, labels)
    milliseconds = median_ms(lambda: trainer.step(inputs, labels))
    plan = trainer.plan(inputs, labels)
    if top:
        print(f"{path.stem}, batch {len(labels)}, {device}: {milliseconds:.2f} ms")
        _print_profile(trainer.profile(inputs, labels)["steps"], top)
    memory = sum(plan[f"{part}_bytes"] for part in ("weight", "arena", "scratch")) / MIB
    return {
        "ms": milliseconds,
        "launches": plan["launches"],
        "MiB": memory,
        "first step s": first,
    }, second


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_training", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NETWORKS, default=MODELS)
    parser.add_argument("--backends", nargs="+", default=["cuda"])
    parser.add_argument("--top", type=int, default=5, help="of our longest steps to print")
    arguments = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    tables = {device: Table(f"Training on {device}, float32") for device in arguments.backends}
    for name in arguments.models:
        path, module = models.built("training_networks", name), network(name)
        load_model(module, path.with_suffix(".safetensors"))
        for size in BATCHES:
            feed, labels = batch(name)
            feed = {key: np.concatenate([x] * (size // BATCH)) for key, x in feed.items()}
            labels = np.concatenate([labels] * (size // BATCH))
            eager, expected = _pytorch(module, feed, labels)
            for device, table in tables.items():
                row, loss = _rabbet(path, device, feed, labels, arguments.top)
                table.rows[f"{name}, batch {size}"] = {
                    **row,
                    "eager ms": eager,
                    "speed-up": Ratio(eager / row["ms"]),
                    "difference in loss": abs(loss / expected - 1),
                }
    print(*(f"{device['backend']}: {device['name']}\n" for device in rabbet.devices()), sep="")
    for table in tables.values():
        print(table.markdown())


if __name__ == "__main__":
    main()
