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
from pathlib import Path

import numpy as np

from bench import models
from bench.table import Ratio, Row, Table

Work = tuple[str, int]  # A model and its batch.
Figures = dict[str, float]

COMPARED: list[Work] = [
    *((name, 1) for name in ("mobilenet_v2", "resnet18", "resnet50", "efficientnet_b0")),
    ("minilm_l6", 1),
    ("resnet50", 32),
    ("minilm_l6", 32),
]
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


def _pytorch(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "bench.gpu_torch", *map(str, arguments)]


def exported(work: Work) -> Path:
    path = models.CACHE / "gpu" / f"{work[0]}_{work[1]}.onnx"
    if not path.exists():
        subprocess.run(_pytorch("export", *work, path), check=True, stdout=sys.stderr)
    return path


def measure(path: Path, device: str, precision: str) -> Figures:
    import rabbet

    arrays = dict(np.load(path.with_suffix(".npz")))
    expected = arrays.pop("output")
    inputs = {name: rabbet.DeviceTensor.upload(device, x) for name, x in arrays.items()}
    out = {"output": rabbet.DeviceTensor.upload(device, np.zeros_like(expected))}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["RABBET_CACHE_DIR"] = cache
        first = []
        for _ in ("empty cache", "warm cache"):
            start = time.perf_counter()
            model = rabbet.load(path, backend=device, precision=precision)
            model.run(inputs, out=out)
            first.append(time.perf_counter() - start)
    milliseconds = median_ms(lambda: model.run(inputs, out=out))
    with out["output"].map() as found:
        error = float(np.abs(found - expected).max() / np.abs(expected).max())
    figures = {"ms": milliseconds, "launches": model.plan()["launches"], "error": error}
    return figures | {"first s": first[0], "warm s": first[1]}


def _baselines() -> dict[Work, Figures]:
    """All compile at once; then each is timed while the others wait."""
    pipe = subprocess.PIPE
    workers = {
        work: subprocess.Popen(_pytorch("time", *work), stdin=pipe, stdout=pipe, bufsize=0)
        for work in COMPARED
    }
    for work, worker in workers.items():
        if not worker.stdout or worker.stdout.readline() != b"compiled\n":
            raise RuntimeError(f"PyTorch could not compile {work}")
    return {work: json.loads(worker.communicate(b"\n")[0]) for work, worker in workers.items()}


def _table(device: str, precision: str, peer: str, baselines: dict[Work, Figures]) -> Table:
    table = Table(f"{device}, {precision}")
    for work in ALL:
        figures = measure(exported(work), device, precision)
        row: Row = dict(figures)
        if work in baselines:
            row[f"PyTorch {peer} ms"] = baselines[work][peer]
            speedup = baselines[work][peer] / figures["ms"]
            row["speed-up"] = Ratio(speedup) if work[1] == 1 else speedup
        table.rows[work[0] + (f", batch {work[1]}" if work[1] > 1 else "")] = row
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="do not time PyTorch")
    alone = parser.parse_args().alone
    # NVIDIA's driver has a cache of its own, which would hide the time to compile.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(exported, ALL))
    baselines = {} if alone else _baselines()
    for setting in [("cuda", "f16", "compiled"), ("opencl", "f32", "eager")]:
        print(_table(*setting, baselines).markdown(), flush=True)


if __name__ == "__main__":
    main()
