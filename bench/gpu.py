"""The zoo on an NVIDIA GPU, beside PyTorch: `python -m bench.gpu [--alone]` prints the tables."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Literal
from unittest.mock import patch

import numpy as np
import rabbet

from bench import models
from bench.table import Ratio, Row, Table

Work = tuple[str, int]  # A model and its batch.
Figures = dict[str, float]

MAIN: list[Work] = [
    (name, 1) for name in ("mobilenet_v2", "resnet18", "resnet50", "efficientnet_b0", "minilm_l6")
]
OTHERS = (
    "vit_small",
    "convnext_tiny",
    "resnext50_32x4d",
    "unet_small",
    "ssdlite",
    "whisper_encoder",
)
COMPARED = (
    MAIN + [(name, 32) for name in ("resnet50", "minilm_l6")] + [(name, 1) for name in OTHERS]
)
ALL = COMPARED + [(name, 1) for name in models.ZOO if (name, 1) not in COMPARED]


def median_ms(run: Callable[[], object]) -> float:
    """By the host's clock, over a quarter of a second that follows a tenth untimed."""
    times: list[float] = []
    for seconds in (0.1, 0.25):
        times = []
        end = time.perf_counter() + seconds
        while len(times) < 5 or time.perf_counter() < end:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def exported(work: Work) -> Path:
    path = models.CACHE / "gpu" / f"{work[0]}_{work[1]}.onnx"
    if not path.exists():
        subprocess.run(_pytorch("export", *work, path), check=True, stdout=sys.stderr)
    return path


def measure(work: Work, device: str, precision: Literal["f32", "f16"]) -> Figures:
    path = exported(work)
    arrays = dict(np.load(path.with_suffix(".npz")))
    expected = arrays.pop("output")
    inputs = {name: rabbet.DeviceTensor.upload(device, x) for name, x in arrays.items()}
    out = {"output": rabbet.DeviceTensor.upload(device, np.zeros_like(expected))}
    start = time.perf_counter()
    model = rabbet.load(path, backend=device, precision=precision)
    model.run(inputs, out=out)
    first = time.perf_counter() - start
    milliseconds = median_ms(lambda: model.run(inputs, out=out))
    error = float(np.abs(out["output"].numpy() - expected).max() / np.abs(expected).max())
    launches = model.plan()["launches"]
    return {"ms": milliseconds, "launches": launches, "error": error, "warm cache s": first}


def on_cuda(work: Work) -> Figures:
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, RABBET_CACHE_DIR=cache):
        cold = measure(work, "cuda", "f16")["warm cache s"]
        return measure(work, "cuda", "f16") | {"empty cache s": cold}


def _pytorch(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "bench.gpu_torch", *map(str, arguments)]


def _prepare(work: Work) -> None:
    """OpenCL compiles one kernel at a time in a process, so each model gets its own."""
    plan = [sys.executable, "-m", "rabbet", "plan", str(exported(work)), "--backend", "opencl"]
    subprocess.run(plan, check=True, stdout=subprocess.DEVNULL)


def _baselines(workers: dict[Work, subprocess.Popen[bytes]]) -> dict[Work, Figures]:
    """All compile at once; then each is timed while the others wait."""
    for work, worker in workers.items():
        if not worker.stdout or worker.stdout.readline() != b"compiled\n":
            raise RuntimeError(f"PyTorch could not compile {work}")
    return {work: json.loads(worker.communicate(b"\n")[0]) for work, worker in workers.items()}


def _table(
    title: str, ours: Callable[[Work], Figures], peer: str, baselines: dict[Work, Figures]
) -> Table:
    table = Table(title)
    for work in ALL:
        figures = ours(work)
        row: Row = dict(figures)
        if work in baselines:
            row[f"{peer} ms"] = baselines[work][peer]
            speedup = baselines[work][peer] / figures["ms"]
            row["speed-up"] = Ratio(speedup) if work in MAIN else speedup
            row[f"{peer} error"] = baselines[work][f"{peer} error"]
        table.rows[work[0] + (f", batch {work[1]}" if work[1] > 1 else "")] = row
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="do not time PyTorch")
    # NVIDIA's driver has a cache of its own, which would hide the time to compile.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    pipe = subprocess.PIPE
    workers = {
        work: subprocess.Popen(_pytorch("time", *work), stdin=pipe, stdout=pipe, bufsize=0)
        for work in ([] if parser.parse_args().alone else COMPARED)
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(_prepare, ALL))
    baselines = _baselines(workers)
    on_opencl = partial(measure, device="opencl", precision="f32")
    print(*(f"{device['backend']}: {device['name']}\n" for device in rabbet.devices()), sep="")
    print(_table("CUDA, float16", on_cuda, "torch.compile", baselines).markdown(), flush=True)
    print(_table("OpenCL, float32", on_opencl, "eager", baselines).markdown())


if __name__ == "__main__":
    main()
