"""Runs one loaded model over a series of shapes: no answer may depend on those that came before."""

import random
from dataclasses import dataclass

import numpy as np

from support.arrays import TOLERANCE

from .check import difference, instruction_sets
from .generate import generate
from .runner import Runner, in_series
from .shrink import shrink
from .values import Model, fixed

RUNS, STRAYS = 12, 8


@dataclass(frozen=True)
class Stray:
    """A run with another extent for a free axis. It may be invalid, and the peer is not asked."""

    run: int
    axis: tuple  # Its extents in the proper runs.
    extent: int
    only: str = None  # The one input that changes.

    def feed(self, x):
        array = x.data[self.run]
        if self.only not in (None, x.name):
            return array
        pairs = zip(x.shape, array.shape, strict=True)
        return np.resize(array, [self.extent if n == self.axis else old for n, old in pairs])

    def __repr__(self):
        change = f"{self.axis[self.run]} -> {self.extent}"
        return f"{self.run} ({change}{f' in {self.only}' if self.only else ''})"


class Series(Model):
    """Its runs may repeat, and some are strays."""

    def feeds(self):
        return [
            {x.name: run.feed(x) if isinstance(run, Stray) else x.data[run] for x in self.inputs}
            for run in self.runs
        ]


def generate_series(seed):
    model, rng = generate(seed, runs=RUNS), random.Random(seed)
    runs = model.runs + rng.sample(model.runs, 3)
    axes = [(x, n) for x in model.inputs for n in x.shape if not fixed(n)]
    extents = [n for x in model.inputs for n in x.data[0].shape if n < 50]
    for x, axis in rng.choices(axes, k=STRAYS) if axes else []:
        run = rng.choice(model.runs)
        extent = rng.choice([0, 1, 2, axis[run] + 1, max(axis) + 1, rng.choice([3, *extents])])
        stray = Stray(run, axis, extent, rng.choice([None, None, x.name]))
        runs.insert(rng.randint(0, len(runs)), stray)
    return Series(model.dialect, model.nodes, model.outputs, runs)


def cause(answer):
    return answer if isinstance(answer, str) else "an answer"


def unlike(found, fresh):
    """Each is the outputs, or the text of an error."""
    if isinstance(found, str) or isinstance(fresh, str):
        return cause(found) != cause(fresh) and f"gives '{cause(found)}' for '{cause(fresh)}'"
    for name, y in fresh.items():
        if (found[name].shape, found[name].tobytes()) != (y.shape, y.tobytes()):
            return f"{name} {difference(found[name], y, 0, 0) or 'differs in the sign of a zero'}"
    return None


def unlike_peer(model, run, found):
    if isinstance(found, str):
        return found
    tolerance = TOLERANCE["f16" if model.dialect.conditioner.half else "f32"]
    for y in model.outputs:
        if text := difference(found[y.name], y.data[run], tolerance, y.steps):
            return f"{y.name} {text}"
    return None


class SeriesChecker:
    def __init__(self, backends=("cpu",)):
        self.backends, self.runner = backends, Runner(instruction_sets()[-1])

    def close(self):
        self.runner.close()

    def fault(self, model, options):
        answers = self.runner(in_series, model.content, model.feeds(), options)
        if isinstance(answers, str):
            return answers
        for run, (fresh, used, *threads) in zip(model.runs, answers, strict=True):
            too_large = "limits" in options and "tensor_bytes" in cause(fresh)
            if not (isinstance(run, Stray) or too_large) and (
                text := unlike_peer(model, run, fresh)
            ):
                return f"in run {run}, a fresh model against the peer: {text}"
            if text := unlike(used, fresh):
                return f"in run {run}, a used model against a fresh one: {text}"
            if text := next(filter(None, (unlike(each, fresh) for each in threads)), None):
                return f"in run {run}, a model that threads share against a fresh one: {text}"
        return None

    def check(self, seed):
        """None, or the report of a fault and the least model and series that show it."""
        model, rng = generate_series(seed), random.Random(seed)
        for backend in self.backends:
            options = {"backend": backend, "threads": rng.choice([1, 1, 1, 2])}
            options["memory_limit"] = rng.choice([None, None, None, None, "min", "1GiB"])
            if rng.random() < 0.15:  # Some of the runs pass it.
                sizes = [max(x.data[run].nbytes for x in model.values) for run in range(RUNS)]
                options["limits"] = {"tensor_bytes": max(sorted(sizes)[RUNS // 2], 64)}
            if text := self.fault(model, options):
                least, text = shrink(model, text, lambda m, o=options: self.fault(m, o))
                return f"series {seed}, {options}: {text}\n{least}", least
        return None
