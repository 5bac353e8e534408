"""How time grows with the size of a graph, and memory with use."""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import rabbet
from numpy.typing import NDArray

from bench import graphs
from bench.race import memory_bytes
from bench.table import MIB

# Recursion on the depth of a graph would overflow it within a few thousand nodes.
STACK_BYTES = 128 << 10


def feed(shape: tuple[int, ...] = graphs.SHAPE) -> dict[str, NDArray[Any]]:
    return {"t0": np.random.default_rng(0).standard_normal(shape, np.float32)}


def once(file: Path) -> tuple[float, NDArray[Any]]:
    """Loads, runs and unloads a graph on a small stack. Gives the seconds and the result."""

    def work() -> tuple[float, NDArray[Any]]:
        start = time.thread_time()
        (result,) = rabbet.load(file, threads=1).run(feed()).values()
        return time.thread_time() - start, result

    threading.stack_size(STACK_BYTES)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def _growth_mib(count: int, step: Callable[[], object]) -> float:
    """From the end of the first tenth of the steps, in which caches fill, to the last."""
    for _ in range(count // 10):
        step()
    before = memory_bytes("VmRSS")
    for _ in range(count - count // 10):
        step()
    return (memory_bytes("VmRSS") - before) / MIB


def over_runs(file: Path, inputs: dict[str, NDArray[Any]], count: int) -> float:
    model = rabbet.load(file)
    return _growth_mib(count, lambda: model.run(inputs))


def over_loads(file: Path, inputs: dict[str, NDArray[Any]], count: int) -> float:
    return _growth_mib(count, lambda: rabbet.load(file).run(inputs))


def over_shapes(file: Path, count: int) -> float:
    """For one of `graphs`. The largest shape goes first, and the rest shuffled."""
    every = [(n, 8, h, 8) for n, h in itertools.product(range(1, 26), range(1, 41))][:count]
    shapes = iter([every.pop(), *map(tuple, np.random.default_rng(0).permutation(every))])
    model = rabbet.load(file)
    return _growth_mib(count, lambda: model.run(feed(next(shapes))))
