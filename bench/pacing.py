"""The CPU time that a model takes at a camera's pace, and when it is left alone."""

import time

import numpy as np
import rabbet

from bench import models
from bench.table import Ratio, Row

PERIOD = 1 / 30
FRAMES = 60


def frames(name: str, threads: int) -> Row:
    """A frame's CPU time, against its run's time on all threads and against one thread's frame."""
    feed = models.inputs(name)
    alone, model = (rabbet.load(models.path(name), threads=count) for count in (1, threads))

    def frame(runner: rabbet.Model) -> tuple[float, float]:
        start, cpu_start = time.perf_counter(), time.process_time()
        runner.run(feed)
        run = time.perf_counter() - start
        time.sleep(max(0, PERIOD - run))
        return run, time.process_time() - cpu_start

    (_, cpu_alone), (run, cpu) = (
        np.median([frame(runner) for _ in range(FRAMES)], axis=0) for runner in (alone, model)
    )
    start = time.process_time()
    time.sleep(1)
    return {
        "run ms": 1000 * run,
        "CPU ms": 1000 * cpu,
        "CPU / (run x threads)": Ratio(cpu / run / threads),
        "CPU / one thread's": Ratio(cpu / cpu_alone),
        "CPU ms in an idle second": 1000 * (time.process_time() - start),
    }
