"""The CPU time that a model takes at a camera's pace, and when it is left alone."""

import time

import rabbet

from bench import models
from bench.table import Ratio, Row

PERIOD = 1 / 30
ROUNDS, FRAMES = 5, 10


def frames(name: str, threads: int) -> Row:
    """The work is what one thread takes at the same pace, where caches go just as cold."""
    feed = models.inputs(name)
    alone, model = (rabbet.load(models.path(name), threads=count) for count in (1, threads))

    def cpu_ms(runner: rabbet.Model, period: float) -> float:
        runner.run(feed)
        total = 0.0
        for _ in range(FRAMES):
            due, start = time.perf_counter() + period, time.process_time()
            runner.run(feed)
            if period:
                time.sleep(max(0, due - time.perf_counter()))
            total += time.process_time() - start
        return 1000 * total / FRAMES

    cases = (model, PERIOD), (alone, PERIOD), (model, 0)
    rounds = [[cpu_ms(*case) for case in cases] for _ in range(ROUNDS)]
    paced, work, unpaced = map(min, zip(*rounds, strict=True))
    time.sleep(PERIOD)
    start = time.process_time()
    time.sleep(1)
    return {
        "CPU ms a frame": paced,
        "of one thread's": Ratio(paced / work),
        "of a run's without pauses": Ratio(paced / unpaced),
        "CPU ms in an idle second": 1000 * (time.process_time() - start),
    }
