"""Measurements of rabbet alone."""

import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import rabbet

from bench import models
from bench.race import Failed, memory_bytes
from bench.table import MIB, Ratio, Row

T = TypeVar("T")


def apart(probe: Callable[..., T], *arguments: Any) -> T:
    """Runs a probe in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(probe, *arguments).result()
        except models.Unavailable:
            raise
        except Exception as error:
            raise Failed(f"rabbet: {error}") from error


def _profile(name: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rabbet", "bench", str(models.path(name))]
        for index, (key, value) in enumerate(models.inputs(name).items()):
            file = Path(folder, f"{index}.npy")
            np.save(file, value)
            command.append(f"{key}={file}")
        options = ["--threads", "1", "--runs", "1", "--profile", "--json"]
        return json.loads(subprocess.check_output(command + options))["profile"]


def plain_share(name: str) -> float:
    """The share of a run's time that is spent on the plain evaluator."""
    steps = _profile(name)["steps"]
    return float(sum(s["ms"] for s in steps if s["plain"]) / sum(s["ms"] for s in steps))


def peak_gflops(name: str) -> float:
    """One core's rate in independent multiply-adds, at best: the clock speed varies."""
    return max(float(_profile(name)["core_gflops"]) for _ in range(10))


def planned_memory(name: str) -> Row:
    shapes = {key: value.shape for key, value in models.inputs(name).items()}
    plan, least = (
        rabbet.load(models.path(name), threads=1, memory_limit=limit).plan(shapes)
        for limit in (None, "min")
    )
    return {
        "weights MiB": plan["weight_bytes"] / MIB,
        "arena MiB": plan["arena_bytes"] / MIB,
        "arena / lower bound": Ratio(
            max(1, plan["arena_bytes"]) / max(1, plan["lower_bound_bytes"])
        ),
        "with scratch MiB": (plan["arena_bytes"] + plan["scratch_bytes"]) / MIB,
        "the same at min MiB": (least["arena_bytes"] + least["scratch_bytes"]) / MIB,
    }


def new_shapes(name: str, count: int) -> Row:
    """What MiniLM's first run at a new length costs, and how the process grows over many shapes."""
    random = np.random.default_rng(0)
    model = rabbet.load(models.path(name), threads=1)

    def run_ms(batch: int, length: int) -> float:
        feed = models.tokens(random, batch, length)
        start = time.perf_counter()
        model.run(feed)
        return 1000 * (time.perf_counter() - start)

    # The smallest shapes keep this short. The largest of them goes first, and the rest shuffled.
    every = ((batch, length) for batch in range(1, 65) for length in range(2, 513))
    *rest, largest = sorted(every, key=lambda shape: shape[0] * shape[1])[:count]
    extra_ms, resident = [], []
    for batch, length in [largest, *random.permutation(rest)]:
        first_ms = run_ms(batch, length)
        if batch == 1 and length <= 64:
            extra_ms.append(first_ms - np.median([run_ms(batch, length) for _ in range(3)]))
        resident.append(memory_bytes("VmRSS"))
    return {
        "extra ms at a new length, median": float(np.median(extra_ms)),
        "90th percentile": float(np.percentile(extra_ms, 90)),
        "shapes": count,
        "growth after the first 100, MiB": (resident[-1] - resident[99]) / MIB,
    }
