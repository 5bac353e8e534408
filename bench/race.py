"""Times runtimes against each other on a machine whose speed drifts.

Each is loaded in its own process. They take short turns, so that a pair of timings sees the same
machine, and a process is stopped between its turns, so that its spinning threads slow no other.
"""

import importlib
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from bench import models
from bench.runtimes import Runtime

TURN_SECONDS = 0.02


class Failed(Exception):
    """A runtime raised an error or died."""


@dataclass(frozen=True)
class Effort:
    sets: int  # Of fresh processes.
    turns: int  # In each set,
    seconds: float  # or as many as fit in this time, but at least three.

    def each_turn(self) -> Iterator[int]:
        end = time.perf_counter() + self.seconds
        for turn in range(self.turns):
            if turn >= 3 and time.perf_counter() > end:
                return
            yield turn


@dataclass
class Timings:
    turn_ms: list[float] = field(default_factory=list)
    first_ms: float = float("inf")  # Load and first run; the best of the sets.
    growth_bytes: int = 0  # From before the load to the peak; the worst of the sets.
    outputs: list[Any] = field(default_factory=list)

    @property
    def ms(self) -> float:
        return statistics.median(self.turn_ms)

    def add_start(self, first_ms: float, growth_bytes: int, outputs: list[Any]) -> None:
        """What a fresh process reports."""
        self.first_ms = min(self.first_ms, first_ms)
        self.growth_bytes = max(self.growth_bytes, growth_bytes)
        self.outputs = outputs

    def speedup_over(self, other: "Timings") -> float:
        pairs = zip(self.turn_ms, other.turn_ms, strict=True)
        return statistics.median(theirs / ours for ours, theirs in pairs)


def difference(ours: Sequence[Any], theirs: Sequence[Any]) -> float:
    """The largest difference, relative to its output's largest magnitude."""
    worst = [0.0]
    for found, expected in zip(ours, theirs, strict=True):
        if found.shape != expected.shape:
            return float("inf")
        scale = np.abs(expected.astype(float)).max(initial=0) or 1
        worst.append(np.abs(found.astype(float) - expected).max(initial=0) / scale)
    return float(np.max(worst))


def memory_bytes(key: str) -> int:
    """A figure of /proc/self/status, such as VmRSS."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition(f"\n{key}:")[2].split()[0])


def _serve(pipe: Connection, runtime: Runtime, name: str, path: str, threads: int) -> None:
    module = importlib.import_module(runtime.module)
    feed, state = models.inputs(name), models.MODELS[name].state.items()
    before, start = memory_bytes("VmRSS"), time.perf_counter()
    run = runtime.load(module, path, threads, feed)
    run(feed)
    first_ms = 1000 * (time.perf_counter() - start)
    outputs = [np.asarray(value) for value in run(feed).values()]
    # After two runs, since ONNX Runtime allocates its planned arena in the second.
    pipe.send((first_ms, memory_bytes("VmHWM") - before, outputs))

    def timed_run() -> float:
        start = time.perf_counter()
        outputs = run(feed)
        for source, target in state:
            feed[target] = outputs[source]
        return time.perf_counter() - start

    while pipe.recv():
        timed_run()  # Refills the caches and wakes the threads.
        end = time.perf_counter() + TURN_SECONDS
        times = [timed_run()]
        while time.perf_counter() < end:
            times.append(timed_run())
        pipe.send(1000 * statistics.median(times))


def _serve_or_report(pipe: Connection, title: str, serve: Callable[..., None], *job: Any) -> None:
    os.dup2(2, 1)  # Standard output is for the tables alone.
    try:
        serve(pipe, *job)
    except Exception as error:
        pipe.send(Failed(f"{title}: {error}"))


class Runner:
    """A process that holds one loaded model, and is stopped except while it answers."""

    def __init__(self, title: str, serve: Callable[..., None], *job: Any) -> None:
        self._title = title
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve_or_report, args=(theirs, title, serve, *job))
        self._process.start()
        theirs.close()

    def answer(self) -> Any:
        try:
            answer = self._pipe.recv()
        except EOFError:
            raise Failed(f"{self._title}: its process died") from None
        if isinstance(answer, Failed):
            raise answer
        self._signal(signal.SIGSTOP)
        return answer

    def ask(self, request: Any) -> Any:
        self._signal(signal.SIGCONT)
        self._pipe.send(request)
        return self.answer()

    def turn(self, request: Any = True) -> float:
        return float(self.ask(request))

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _signal(self, number: int) -> None:
        assert self._process.pid is not None
        os.kill(self._process.pid, number)


def race(
    runtimes: Sequence[Runtime], name: str, threads: int, effort: Effort, paths: Sequence[Path] = ()
) -> list[Timings]:
    """`paths` gives each runtime a file of its own, in place of the model's."""
    paths = paths or [models.path(name)] * len(runtimes)
    for path in set(paths):
        path.read_bytes()  # So that no runtime pays for the disk.
    results = [Timings() for _ in runtimes]
    for _ in range(effort.sets):
        with ExitStack() as stack:
            runners = []
            for runtime, path, result in zip(runtimes, paths, results, strict=True):
                runner = Runner(runtime.title, _serve, runtime, name, str(path), threads)
                runners.append(stack.enter_context(closing(runner)))
                result.add_start(*runners[-1].answer())
            for _ in effort.each_turn():
                for runner, result in zip(runners, results, strict=True):
                    result.turn_ms.append(runner.turn())
    return results
