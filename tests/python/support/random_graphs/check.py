"""Compares `reference` with the peer, and each setting with `reference`."""

import os
import random
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from support.arrays import TOLERANCE

from .bad_values import bad_difference, bad_feeds, sound_outputs
from .generate import generate
from .runner import Runner, answer
from .shrink import pruned, shrink
from .values import largest

ISA_FLAGS = {"sse4": "sse4_2", "avx2": "avx2", "avx512": "avx512f"}


def instruction_sets():
    """Those of this processor. The empty name leaves the choice to rabbet."""
    flags = Path("/proc/cpuinfo").read_text().split()
    found = [isa for isa, flag in ISA_FLAGS.items() if flag in flags] or [""]
    return [os.environ["RABBET_CPU_ISA"]] if "RABBET_CPU_ISA" in os.environ else found


def difference(found, expected, tolerance, steps):
    """As assert_same, but in words, and quick."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"is {found.dtype}{list(found.shape)}, not {expected.dtype}{list(expected.shape)}"
    if found.tobytes() == expected.tobytes():
        return None
    bound = tolerance * largest(expected) if expected.dtype.kind == "f" else steps
    with np.errstate(invalid="ignore"):
        wrong = (found != expected) & ~(np.abs(np.float64(found) - np.float64(expected)) <= bound)
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"differs in {wrong.sum()} of {wrong.size}: at {at}, {found[at]} for {expected[at]}"


def compare(model, found, expected, tolerance):
    if isinstance(found, str):
        return found
    for number, results in enumerate(found[0]):
        for y in model.outputs:
            wanted = expected[number % len(expected)][y.name]
            steps = y.steps * bool(tolerance)
            if text := difference(results[y.name], wanted, tolerance, steps):
                return f"in run {number}, {y.name} {text}"
    return None


def compare_bad(outputs, found, expected, clean, tolerance):
    for y in outputs if found and expected else []:
        ours, theirs = ([results[y.name] for results in each] for each in (found, expected))
        if text := bad_difference(ours, theirs, clean[y.name], tolerance, y.steps):
            return f"{y.name}, {text}"
    return None


def compare_with_peer(model, found, tolerance):
    peer = [{y.name: y.data[run] for y in model.outputs} for run in model.runs]
    if text := compare(model, found, peer, tolerance):
        return text
    sound = pruned(model, list(dict.fromkeys(sound_outputs(model))))
    if not sound.nodes:
        return None
    # The peer's answers to the whole graph, which may round differently from those node by node.
    clean, with_nan = model.dialect.run(sound, [sound.feeds()[0], bad_feeds(sound.feeds()[0])[0]])
    return compare_bad(sound.outputs, found[1], [with_nan], clean, tolerance)


def same_bits(found, expected):
    """But for those of a NaN."""
    pairs = zip(found, expected, strict=False)
    return all(np.array_equal(a[name], b[name], equal_nan=True) for a, b in pairs for name in a)


@dataclass(frozen=True)
class Setting:
    backend: str
    isa: str
    threads: int = 1
    limit: object = None  # "min", or how many times the least limit.

    def __str__(self):
        limit = f"{self.limit} times the least" if isinstance(self.limit, float) else self.limit
        return f"{self.backend} ({self.isa}, threads {self.threads}, memory limit {limit})"


class Checker:
    def __init__(self, backends=("cpu",), precision="f32"):
        self.backends, self.precision = backends, precision
        self.runners = {isa: Runner(isa) for isa in instruction_sets()}
        self.reference = Setting("reference", list(self.runners)[-1])

    def close(self):
        for runner in self.runners.values():
            runner.close()

    def settings(self, seed):
        rng = random.Random(seed)
        for backend in self.backends:
            if backend != "cpu":
                yield replace(
                    self.reference, backend=backend, limit=rng.choice([None, None, "min"])
                )
                continue
            for isa in self.runners:
                yield Setting(backend, isa)
                yield Setting(backend, isa, rng.choice([1, 1, 2, 3, 4]), "min")
            isa = rng.choice(list(self.runners))
            yield Setting(backend, isa, rng.choice([2, 3, 4, 7]))
            yield Setting(backend, isa, rng.choice([1, 2, 3]), rng.choice([1.0, 1.1, 1.3, 1.6]))

    def run(self, model, setting, known):
        if setting not in known:
            options = {"backend": setting.backend, "threads": setting.threads}
            options["room" if isinstance(setting.limit, float) else "memory_limit"] = setting.limit
            if setting.backend not in ("cpu", "reference"):
                options["precision"] = self.precision
            runner, feeds = self.runners[setting.isa], model.feeds()
            known[setting] = runner(answer, model.content, feeds, bad_feeds(feeds[0]), options)
        return known[setting]

    def fault(self, model, setting, known):
        """What is wrong with the setting's answers. `known` keeps answers to this model."""
        tolerance = TOLERANCE["f16" if model.dialect.conditioner.half else "f32"]
        reference = self.run(model, self.reference, known)
        if setting == self.reference:
            text = compare_with_peer(model, reference, tolerance)
            return text and f"reference against the peer: {text}"
        if isinstance(reference, str):
            return None
        found = self.run(model, setting, known)
        clean, bad = reference
        text = compare(model, found, clean, tolerance)
        if text := text or compare_bad(model.outputs, found[1], bad, clean[0], tolerance):
            return f"{setting} against reference: {text}"
        if setting.threads > 1 and not setting.limit:
            alone = self.run(model, replace(setting, threads=1), known)
            if isinstance(alone, str):
                return None
            text = compare(model, found, alone[0], 0)
            text = text or (not same_bits(found[1], alone[1]) and "it differs with bad values")
            return text and f"{setting} against one thread: {text}"
        return None

    def check(self, seed):
        """None, or the report of a fault and the least model that shows it."""
        model, known = generate(seed, self.precision == "f16"), {}
        for setting in [self.reference, *self.settings(seed)]:
            if text := self.fault(model, setting, known):
                least, text = shrink(model, text, lambda m, s=setting: self.fault(m, s, {}))
                return f"seed {seed}: {text}\n{least}", least
        return None
