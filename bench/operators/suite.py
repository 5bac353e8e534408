"""Runs each draw in rabbet and in the peer, compares their answers, and times them by turns."""

import importlib
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from bench.models import Feed
from bench.operators import extra_generators, files, onnx_generators, tflite_generators
from bench.operators.draw import Generators, Node
from bench.race import Failed, Runner, difference
from bench.runtimes import PEERS, RABBET, Run, Runtime
from bench.table import Ratio, Row, Table

DRAWS, WORST = 4, 25
ATTEMPTS = 12  # At a draw that the peer takes: it lacks many types and ranks.
TURNS, TURN_SECONDS = 4, 5e-4
LONG_SECONDS = 0.05  # No more turns are begun after this time.
NOTICEABLE_MS = 0.1
CLIFF = 2 / 3
# The peers round quantized values twice, and LiteRT takes int16's functions from tables.
STEPS = {"b": 1, "B": 1, "h": 16}
QUANTIZING = "Linear", "QGemm", "Resize", "Upsample"
# ONNX Runtime's transforms of odd lengths lose three digits, and it rounds this LSTM's state.
ROUGH = "DFT", "ms.DynamicQuantizeLSTM"
RANDOM = "RANDOM", "MULTINOMIAL", "BERNOULLI"


@dataclass(frozen=True)
class Format:
    title: str
    peer: str
    generators: Generators
    write: Callable[[Node], tuple[bytes, Feed]]


FORMATS = {
    "onnx": Format("ONNX", "onnxruntime", onnx_generators.draws, files.onnx),
    "extras": Format("ONNX, tables and tools", "onnxruntime", extra_generators.draws, files.onnx),
    "tflite": Format("TFLite", "litert", tflite_generators.draws, files.tflite),
}


@dataclass
class Result:
    operator: str
    draw: str
    ms: float = 0
    peer_ms: float = 0
    fault: str = ""

    @property
    def speedup(self) -> float:
        return self.peer_ms / self.ms


def _disagreement(node: Node, ours: list[Any], theirs: list[Any]) -> str:
    for found, expected in zip(ours, theirs, strict=True):
        if (found.dtype, found.shape) != (expected.dtype, expected.shape):
            return f"gives {found.dtype}{found.shape} for {expected.dtype}{expected.shape}"
        if any(word in node.op.upper() for word in RANDOM) or np.array_equal(found, expected):
            continue
        if found.dtype.kind == "f":
            rough = found.itemsize < 4 or node.op in ROUGH
            apart, allowed = difference([found], [expected]), 2e-2 if rough else 1e-4
        else:
            quantized = node.op.isupper() or any(word in node.op for word in QUANTIZING)
            apart = np.abs(found.astype(float) - expected).max()
            allowed = STEPS.get(found.dtype.char, 0) if quantized else 0
        if not apart <= allowed:
            return f"differs by {apart:.2g}"
    return ""


def _fastest_ms(runs: list[Run], feed: Feed) -> list[float]:
    best, end = [float("inf")] * len(runs), time.perf_counter() + LONG_SECONDS
    for turn in range(TURNS):
        if turn >= 2 and time.perf_counter() > end:
            break
        for side, run in enumerate(runs):
            count, stop = 0, time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < stop or count < 2:
                run(feed)
                best[side], count = min(best[side], time.perf_counter() - start), count + 1
    return [1000 * seconds for seconds in best]


def _load(runtime: Runtime, path: str, feed: Feed) -> tuple[Run, list[Any]]:
    run = runtime.load(importlib.import_module(runtime.module), path, 1, feed)
    return run, [np.array(y) for y in run(feed).values()]


def _serve(pipe: Connection, name: str, keep: str) -> None:
    """Answers twice for a draw, first when the peer has run, so that a crash can be blamed."""
    for stream in 1, 2:  # The peers log what they refuse.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    format = FORMATS[name]
    while True:
        operator, seed, index, attempt = pipe.recv()
        node = format.generators.draw(operator, seed, index, attempt)
        with tempfile.NamedTemporaryFile(suffix=f".{name}") as file:
            try:
                content, feed = format.write(node)
                file.write(content)
                file.flush()
                theirs, expected = _load(PEERS[format.peer], file.name, feed)
            except Exception as error:
                pipe.send((str(node), f"the peer refuses: {error}"))
                continue
            if keep:
                Path(keep).mkdir(parents=True, exist_ok=True)
                Path(keep, f"{operator}_{index}.{name}").write_bytes(content)
                np.savez(Path(keep, f"{operator}_{index}.npz"), allow_pickle=False, **feed)
            pipe.send((str(node), ""))
            pipe.recv()
            try:
                ours, found = _load(RABBET, file.name, feed)
            except Exception as error:
                pipe.send((0, 0, f"refused: {error}"))
                continue
            pipe.send((*_fastest_ms([ours, theirs], feed), _disagreement(node, found, expected)))


def measure(
    name: str, operators: Iterable[str], seed: int, draws: int, keep: str = ""
) -> Iterator[Result]:
    runner = Runner("the run", _serve, name, keep)
    try:
        for operator, index in ((each, index) for each in operators for index in range(draws)):
            for attempt in range(ATTEMPTS):
                result, taken = Result(operator, f"{operator} #{index}"), False
                try:
                    text, result.fault = runner.ask((operator, seed, index, attempt))
                    result.draw = f"{text} #{index}"
                    if taken := not result.fault:
                        result.ms, result.peer_ms, result.fault = runner.ask(True)
                except Failed as error:
                    result.fault = str(error)
                    runner.close()
                    runner = Runner("the run", _serve, name, keep)
                if taken:
                    break
            yield result
    finally:
        runner.close()


def summary(results: list[Result]) -> Row:
    timed = [result for result in results if result.ms]
    row: Row = {"draws": len(results), "faults": sum(bool(result.fault) for result in results)}
    if timed:
        long = [result.speedup for result in timed if result.ms > NOTICEABLE_MS]
        row["speed-up"] = Ratio(float(np.exp(np.log([r.speedup for r in timed]).mean())))
        row[f"over {NOTICEABLE_MS} ms"] = len(long)
        row[f"of those, under {CLIFF:.2f}"] = sum(speedup < CLIFF for speedup in long)
    return row


def tables(
    results: dict[str, list[Result]], worst: int = WORST, least_ms: float = NOTICEABLE_MS
) -> Iterator[Table]:
    rows = {FORMATS[name].title: summary(each) for name, each in results.items()}
    yield Table("Single operators on 1 thread", rows)
    for name, each in results.items():
        format = FORMATS[name]
        slowest = sorted((r for r in each if r.ms > least_ms), key=lambda r: r.speedup)[:worst]
        peer = f"{PEERS[format.peer].title} ms"
        rows = {
            r.draw: {"rabbet ms": r.ms, peer: r.peer_ms, "speed-up": r.speedup} for r in slowest
        }
        yield Table(f"{format.title}: the worst draws that take over {least_ms} ms", rows)
        rows = {f"{r.draw}: {' '.join(r.fault.split())[:200]}": {} for r in each if r.fault}
        yield Table(f"{format.title}: draws that fail, or whose answers differ", rows)
