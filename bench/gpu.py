"""The zoo on an NVIDIA GPU, beside PyTorch: `python -m bench.gpu` prints the tables."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Literal
from unittest.mock import patch

import numpy as np
import rabbet

from bench import models
from bench.table import Ratio, Row, Table

Work = tuple[str, int]  # A model and its batch, or FREE.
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
FREE = 0  # A batch of one, with a length, or a picture's sides, that the file leaves open.
SIZES = {"minilm_l6": range(8, 513), "resnet18": range(64, 513, 2)}
REPEATED = (64, 128, 512)
QUANTIZED = [(name, batch) for batch in (1, 32) for name in ("resnet50", "minilm_l6")]
TABLES = ("cuda", "sizes", "opencl", "quantized")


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


def quantized(work: Work) -> Path:
    """Static for a picture and dynamic for tokens. The answer beside it is that of our CPU."""
    path = exported(work).with_stem(f"{work[0]}_{work[1]}_int8")
    if not path.with_suffix(".npz").exists():
        from bench.quantized import quantize

        arrays = dict(np.load(exported(work).with_suffix(".npz")))
        del arrays["output"]
        quantize(exported(work), path, None if work[0] == "minilm_l6" else [arrays])
        np.savez(path.with_suffix(".npz"), **arrays, output=rabbet.load(path).run(arrays)["output"])
    return path


def measure(path: Path, device: str, precision: Literal["f32", "f16"]) -> Figures:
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


@contextmanager
def _empty_cache() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, RABBET_CACHE_DIR=cache):
        yield cache


def on_cuda(work: Work) -> Figures:
    with _empty_cache():
        cold = measure(exported(work), "cuda", "f16")["warm cache s"]
        return measure(exported(work), "cuda", "f16") | {"empty cache s": cold}


def on_opencl(work: Work) -> Figures:
    return measure(exported(work), "opencl", "f32")


def _title(work: Work) -> str:
    return work[0] + (f", batch {work[1]}" if work[1] > 1 else "")


def _quantized_table() -> Table:
    table = Table("CUDA, quantized")
    with ThreadPoolExecutor() as pool:
        paths = list(pool.map(quantized, QUANTIZED))
    for work, path in zip(QUANTIZED, paths, strict=True):
        row: Row = dict(measure(path, "cuda", "f32"))
        del row["warm cache s"]
        table.rows[_title(work)] = row | {
            "float32 ms": measure(exported(work), "cuda", "f32")["ms"]
        }
    return table


def sized(name: str, size: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(size)
    if name == "minilm_l6":
        return models.tokens(random, 1, size)
    return {"input": random.standard_normal((1, 3, size, size), np.float32)}


def _through(name: str, sizes: Sequence[int], answers: dict[int, bytes]) -> Row:
    """A fresh model meets each size once, and then repeats a few, which must give the `answers`."""
    model = rabbet.load(exported((name, FREE)), backend="cuda", precision="f16")

    def run_for(size: int) -> tuple[Callable[[], object], rabbet.DeviceTensor]:
        inputs = {
            key: rabbet.DeviceTensor.upload("cuda", x) for key, x in sized(name, size).items()
        }
        shape = (1, size, 384) if name == "minilm_l6" else (1, 1000)
        output = rabbet.DeviceTensor.upload("cuda", np.zeros(shape, np.float32))
        return partial(model.run, inputs, out={"output": output}), output

    row: Row = {}
    with _empty_cache() as cache:
        times = [timeit(run_for(size)[0], number=1) for size in sizes]
        if len(sizes) > 1:
            row |= {"kernels": len(os.listdir(cache)), "all s": sum(times)}
            row["new size ms"] = 1000 * statistics.median(times)
        for size in (size for size in REPEATED if size in sizes):
            run, output = run_for(size)
            row[f"{size} ms"] = median_ms(run)
            if answers.setdefault(size, found := output.numpy().tobytes()) != found:
                raise RuntimeError(f"the answer of {name} at {size} depends on the sizes before")
    return row


def _sizes_table(baselines: dict[Work, Figures]) -> Table:
    table = Table("Changing sizes on CUDA, float16")
    for name, sizes in SIZES.items():
        answers: dict[int, bytes] = {}
        shuffled = np.random.default_rng(0).permutation(sizes).tolist()
        alone = [_through(name, [size], answers) for size in REPEATED]
        for title, order in {"rising": sizes, "falling": sizes[::-1], "shuffled": shuffled}.items():
            table.rows[f"{name}, {title}"] = _through(name, order, answers)
        table.rows[f"{name}, shuffled"] |= baselines.get((name, FREE), {})
        table.rows[f"{name}, one size alone"] = {
            key: ms for row in alone for key, ms in row.items()
        }
    return table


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
    title: str,
    works: list[Work],
    ours: Callable[[Work], Figures],
    peer: str,
    baselines: dict[Work, Figures],
) -> Table:
    table = Table(title)
    for work in works:
        figures = ours(work)
        row: Row = dict(figures)
        if work in baselines:
            row[f"{peer} ms"] = baselines[work][peer]
            speedup = baselines[work][peer] / figures["ms"]
            row["speed-up"] = Ratio(speedup) if work in MAIN else speedup
            row[f"{peer} error"] = baselines[work][f"{peer} error"]
        table.rows[_title(work)] = row
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="do not time PyTorch")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="default: all")
    parser.add_argument("--models", nargs="+", help="only these in the tables cuda and opencl")
    arguments = parser.parse_args()
    tables = arguments.tables
    # NVIDIA's driver has a cache of its own, which would hide the time to compile.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    chosen = [work for work in ALL if not arguments.models or work[0] in arguments.models]
    fixed = chosen if "cuda" in tables or "opencl" in tables else []
    free = [(name, FREE) for name in SIZES if "sizes" in tables]
    pipe = subprocess.PIPE
    workers = {
        work: subprocess.Popen(_pytorch("time", *work), stdin=pipe, stdout=pipe, bufsize=0)
        for work in fixed + free
        if not arguments.alone and work in COMPARED + free
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        prepared = fixed if "opencl" in tables else []
        jobs: list[Future[Path | None]] = [pool.submit(_prepare, work) for work in prepared]
        jobs += [pool.submit(exported, work) for work in fixed + free if work not in prepared]
    for job in jobs:
        job.result()
    baselines = _baselines(workers)
    print(*(f"{device['backend']}: {device['name']}\n" for device in rabbet.devices()), sep="")
    if "cuda" in tables:
        print(
            _table("CUDA, float16", fixed, on_cuda, "torch.compile", baselines).markdown(),
            flush=True,
        )
    if "sizes" in tables:
        print(_sizes_table(baselines).markdown(), flush=True)
    if "opencl" in tables:
        print(
            _table("OpenCL, float32", fixed, on_opencl, "eager", baselines).markdown(), flush=True
        )
    if "quantized" in tables:
        print(_quantized_table().markdown(), flush=True)


if __name__ == "__main__":
    main()
