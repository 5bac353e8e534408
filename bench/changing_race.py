"""Times runtimes against each other on requests that their processes have never seen."""

import importlib
import statistics
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import islice
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from bench import changing_rows
from bench.models import Feed
from bench.race import Effort, Runner, Timings, difference
from bench.runtimes import RABBET, Run, Runtime
from bench.table import Ratio, Row


class _Timed:
    """A run that adds up its CPU time. With `repeat`, each feed is run untimed first."""

    def __init__(self, run: Run, repeat: bool = False) -> None:
        self._run, self._repeat, self.ms = run, repeat, 0.0

    def __call__(self, feed: Feed) -> Mapping[str, Any]:
        if self._repeat:
            self._run(feed)
        start = time.process_time()
        outputs = self._run(feed)
        self.ms += 1000 * (time.process_time() - start)
        return outputs


def load(runtime: Runtime, name: str) -> list[Run]:
    module = importlib.import_module(runtime.module)
    return [runtime.load(module, str(file()), 1, {}) for file in changing_rows.ROWS[name].files]


def _serve(pipe: Connection, runtime: Runtime, name: str, seed: int) -> None:
    row, runs = changing_rows.ROWS[name], load(runtime, name)
    new, again = (changing_rows.requests(name, seed) for _ in range(2))
    row.answer(runs, next(new))  # The first request packs the weights.
    next(again)
    pipe.send(None)
    while True:
        repeat = pipe.recv()
        timed = [_Timed(run, repeat) for run in runs]
        answers = []
        for request in islice(again if repeat else new, row.in_a_turn):
            # Copies, since a caller seldom keeps a runtime's own tensors for long.
            answers += [array.copy() for array in row.answer(timed, request)]
        pipe.send((sum(run.ms for run in timed) / row.in_a_turn, answers))


def measure(runtimes: Sequence[Runtime], name: str, effort: Effort) -> Row:
    """The runtimes are rabbet and at most one peer."""
    for file in changing_rows.ROWS[name].files:
        file()
    new, repeated = ([Timings() for _ in runtimes] for _ in range(2))
    worst = [0.0]
    for seed in range(effort.sets):
        with ExitStack() as stack:
            runners = []
            for runtime in runtimes:
                runner = Runner(runtime.title, _serve, runtime, name, seed)
                runners.append(stack.enter_context(closing(runner)))
                runner.answer()
            for results in new, repeated:
                end = time.perf_counter() + effort.seconds
                for turn in range(effort.turns):
                    if turn >= 3 and time.perf_counter() > end:
                        break
                    turns = [runner.ask(results is repeated) for runner in runners]
                    for result, (ms, _) in zip(results, turns, strict=True):
                        result.turn_ms.append(ms)
                    worst.append(difference(turns[0][1], turns[-1][1]))
    row: Row = {"rabbet ms": statistics.mean(new[0].turn_ms)}
    if len(runtimes) > 1:
        row["the peer's ms"] = statistics.mean(new[1].turn_ms)
        row["speed-up"] = Ratio(new[0].speedup_over(new[1]))
        row["at a repeated shape"] = Ratio(repeated[0].speedup_over(repeated[1]))
        row["difference"] = float(np.max(worst))
    return row


def extra_time(name: str) -> Row:
    """Over all of a row's requests, each of which is one run."""
    (run,) = load(RABBET, name)

    def ms(feed: Feed) -> float:
        timed = _Timed(run)
        timed(feed)
        return timed.ms

    feeds = changing_rows.requests(name)
    run(next(feeds))
    extra = [ms(feed) - statistics.median(ms(feed) for _ in range(3)) for feed in feeds]
    return {
        "extra ms, median": statistics.median(extra),
        "90th percentile": float(np.percentile(extra, 90)),
    }
