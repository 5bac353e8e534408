"""What more threads gain, beside what they gain for work that shares nothing."""

import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from bench.models import Feed
from bench.race import Effort, race
from bench.runtimes import RABBET, Run, Runtime
from bench.table import Ratio, Row

SIDE, PRODUCTS, TURNS = 256, 200, 7  # A product's matrices stay in a core's own cache.


def _load(threads: int, rabbet: Any, path: str, _: int, sample: Feed) -> Run:
    return RABBET.load(rabbet, path, threads, sample)


def network(name: str, counts: Sequence[int], effort: Effort) -> Row:
    runtimes = [Runtime(f"{count} threads", "rabbet", partial(_load, count)) for count in counts]
    timings = dict(zip(counts, race(runtimes, name, 0, effort), strict=True))
    row: Row = {f"ms ({count})": timings[count].ms for count in counts}
    for few, many in pairwise(counts):
        row[f"gain from {few} to {many}"] = Ratio(timings[many].speedup_over(timings[few]))
    return row


def multiply_adds(counts: Sequence[int]) -> dict[str, float]:
    """Each thread multiplies matrices of its own."""

    def rate(_: int) -> float:
        factor, result = np.ones((2, SIDE, SIDE), np.float32)
        start = time.perf_counter()
        for _ in range(PRODUCTS):
            np.matmul(factor, factor, out=result)
        return 1 / (time.perf_counter() - start)

    with ThreadPoolExecutor(max(counts)) as pool:
        turns = [{n: sum(pool.map(rate, range(n))) for n in counts} for _ in range(TURNS)]
    return {
        f"gain from {few} to {many}": statistics.median(turn[many] / turn[few] for turn in turns)
        for few, many in pairwise(counts)
    }
