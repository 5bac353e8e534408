"""Steps of plain SGD in float32, beside PyTorch in eager mode.

`python -m bench.training [--models NAME...] [--threads N] [--sets N] [--turns N]`
"""

import argparse
import importlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import models, probes
from bench.models import Feed
from bench.race import Effort, Runner, Timings, difference, memory_bytes
from bench.table import MIB, Ratio, Row, Table

BATCH = 8
RATE = 1e-4  # Random networks stay finite at it.
EFFORT = Effort(sets=2, turns=10, seconds=60)
# Such a file has its batch norms folded into the filters, as exporters do by default. The others
# hold the very weights that PyTorch trains.
FOLDED = "_folded"
# Each token has a label, so every row of the last layer counts.
TAGGER = "_tagger"


@dataclass(frozen=True)
class Network:
    last_layers: tuple[str, ...]  # Patterns for the last block and the classifier.
    example: tuple[int, ...] = (3, 224, 224)  # With one axis, it is tokens.
    classes: int = 1000


_MOBILENET = Network(("features.17.*", "features.18.*", "classifier.*"))
_RESNET = Network(("layer4.1.*", "fc.*"))
NETWORKS = {
    "mobilenet_v2": _MOBILENET,
    "resnet18": _RESNET,
    "minilm_l6": Network(("*.layer.5.*", "*.pooler.*", "*.classifier.*"), (128,), 2),
    "minilm_l6" + TAGGER: Network(("*.layer.5.*", "*.classifier.*"), (128,), 9),
    "mobilenet_v2" + FOLDED: _MOBILENET,
    "resnet18" + FOLDED: _RESNET,
    "efficientnet_b0": Network(("features.7.*", "features.8.*", "classifier.*")),
    "vit_small": Network(("*.11.*", "*.vit.layernorm.*", "*.classifier.*")),
    "lstm": Network(("last.*", "classifier.*"), (100, 80), 35),
}

OURS, LEAST = "rabbet", "rabbet at min"
CONTIGUOUS, CHANNELS_LAST = "PyTorch", "PyTorch, channels last"

Step = Callable[[], float]


def batch(name: str) -> tuple[Feed, NDArray[np.int64]]:
    random, network = np.random.default_rng(0), NETWORKS[name]
    shape = (BATCH, *network.example) if name.endswith(TAGGER) else (BATCH,)
    labels = random.integers(0, network.classes, shape)
    if len(network.example) == 1:
        return models.tokens(random, BATCH, *network.example), labels
    return {"input": random.standard_normal((BATCH, *network.example), np.float32)}, labels


def _rabbet_step(way: str, path: Path, threads: int, feed: Feed, labels: NDArray[Any]) -> Step:
    import rabbet

    limit = "min" if way == LEAST else None
    trainer = rabbet.Trainer(
        path, optimizer="sgd", learning_rate=RATE, threads=threads, memory_limit=limit
    )
    return lambda: trainer.step(feed, labels)


def _torch_step(way: str, path: Path, threads: int, feed: Feed, labels: NDArray[Any]) -> Step:
    import torch
    from safetensors.torch import load_model

    from bench.training_networks import network, sgd_step

    torch.set_num_threads(threads)
    module = network(path.stem)
    load_model(module, path.with_suffix(".safetensors"))
    inputs, target = list(map(torch.from_numpy, feed.values())), torch.from_numpy(labels)
    if way == CHANNELS_LAST:
        module.to(memory_format=torch.channels_last)
        inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
    return sgd_step(module, inputs, target)


def _serve(pipe: Connection, way: str, path: Path, threads: int) -> None:
    is_ours = way in (OURS, LEAST)
    # Imports are no part of the growth. An optimizer would import the second when it is made.
    for module in ["rabbet"] if is_ours else ["bench.training_networks", "torch._dynamo"]:
        importlib.import_module(module)
    feed, labels = batch(path.stem)
    before, start = memory_bytes("VmRSS"), time.perf_counter()
    step = (_rabbet_step if is_ours else _torch_step)(way, path, threads, feed, labels)
    first_loss = step()
    first_ms = 1000 * (time.perf_counter() - start)
    losses = np.array([first_loss, step()])
    pipe.send((first_ms, memory_bytes("VmHWM") - before, [losses]))
    # A step is far longer than it takes to refill the caches, so none goes untimed.
    while pipe.recv():
        start = time.perf_counter()
        step()
        pipe.send(1000 * (time.perf_counter() - start))


def _race(ways: Sequence[str], path: Path, threads: int, effort: Effort) -> dict[str, Timings]:
    results = {way: Timings() for way in ways}
    for _ in range(effort.sets):
        with ExitStack() as stack:
            runners = {}
            for way, result in results.items():
                runners[way] = stack.enter_context(closing(Runner(way, _serve, way, path, threads)))
                result.add_start(*runners[way].answer())
            for _ in effort.each_turn():
                for way, result in results.items():
                    result.turn_ms.append(runners[way].turn())
    return results


def _plans(path: Path, threads: int) -> dict[str, dict[str, Any]]:
    import rabbet

    feed, labels = batch(path.stem)

    def plan(**options: Any) -> dict[str, Any]:
        return rabbet.Trainer(path, optimizer="sgd", threads=threads, **options).plan(feed, labels)

    return {
        "default": plan(),
        "least": plan(memory_limit="min"),
        "last": plan(train=NETWORKS[path.stem].last_layers),
        "inference": rabbet.load(path, threads=threads).plan(feed),
    }


def measure(name: str, threads: int, effort: Effort) -> tuple[Row, Row, Row]:
    """A row for each of `tables`. PyTorch gets its better layout, for time and for memory apart."""
    path = models.built("training_networks", name)
    layouts = [CONTIGUOUS] + [CHANNELS_LAST] * (len(NETWORKS[name].example) == 3)
    ours, least, *peers = _race([OURS, LEAST, *layouts], path, threads, effort).values()
    leanest = min(peer.growth_bytes for peer in peers)
    plans = probes.apart(_plans, path, threads)
    arena = {key: plan["arena_bytes"] / MIB for key, plan in plans.items()}
    plain = {key: sum(step["plain"] for step in plan["steps"]) for key, plan in plans.items()}
    every: Row = {
        "rabbet ms": ours.ms,
        "PyTorch ms": min(peer.ms for peer in peers),
        "speed-up": Ratio(min(ours.speedup_over(peer) for peer in peers)),
        "rabbet MiB": ours.growth_bytes / MIB,
        "PyTorch MiB": leanest / MIB,
        "of PyTorch's growth": Ratio(ours.growth_bytes / leanest),
        "plain steps": plain["default"],
        "difference in loss": difference(ours.outputs, peers[0].outputs),
    }
    at_min: Row = {
        "arena MiB": arena["default"],
        "at min": arena["least"],
        "arena at min / default": Ratio(arena["least"] / arena["default"]),
        "scratch MiB at min": plans["least"]["scratch_bytes"] / MIB,
        "growth MiB at min": least.growth_bytes / MIB,
        "time at min / default": Ratio(ours.speedup_over(least)),
        "plain steps": plain["least"],
    }
    last: Row = {
        "arena MiB": arena["last"],
        "of inference": arena["inference"],
        "ratio": Ratio(arena["last"] / arena["inference"]),
        "plain steps": plain["last"],
    }
    return every, at_min, last


def tables(results: Mapping[str, Sequence[Row]], threads: int) -> Iterator[Table]:
    title = f"Training, batch {BATCH}, on {threads} thread{'s' * (threads > 1)}"
    parts = "every weight", 'every weight at memory_limit="min"', "the last block and classifier"
    for index, part in enumerate(parts):
        yield Table(f"{title}: {part}", {name: rows[index] for name, rows in results.items()})


def main() -> int:
    from bench.suites import Choice

    parser = argparse.ArgumentParser(prog="python -m bench.training", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=NETWORKS, metavar="NAME", help=", ".join(NETWORKS))
    add("--threads", type=int, default=2)
    add("--sets", type=int, default=EFFORT.sets, help="of fresh processes")
    add("--turns", type=int, default=EFFORT.turns, help="steps that each process is timed for")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.sets, arguments.turns) < 1:
        parser.error("--threads, --sets and --turns must be 1 or more")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's pool would spin beside the runtimes'.
    effort = Effort(arguments.sets, arguments.turns, float("inf"))
    choice = Choice([arguments.threads], [], arguments.models, quick=False)
    results = choice.each(NETWORKS, lambda name: measure(name, arguments.threads, effort))
    for table in tables(results, arguments.threads):
        print(table.markdown())
    return 1 if choice.failures or not results else 0


if __name__ == "__main__":
    sys.exit(main())
