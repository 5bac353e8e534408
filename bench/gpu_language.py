"""Language models on an NVIDIA GPU, beside transformers with `torch.compile` and a CUDA graph.

Each model gets ready in a process of its own, all at once. Then they are timed one at a time.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import rabbet

from bench import random_language
from bench.gpu import median_ms
from bench.models import CACHE
from bench.race import Failed, Runner
from bench.table import Row, Table

SHORT, LONG, TOKENS = 128, 2048, 128  # Two prompts, and the tokens that follow them.
DECODINGS: dict[str, tuple[int, dict[str, Any]]] = {
    "decode": (SHORT, {}),
    "long": (LONG, {}),
    "sampled": (SHORT, {"temperature": 1, "top_p": 0.9, "seed": 0}),
}
TITLES = {
    "decode": f"Greedy decoding after {SHORT} tokens, a token",
    "long": f"Greedy decoding after {LONG:,} tokens, a token",
    "sampled": "Sampling at a temperature of 1 and a top_p of 0.9, a token; the peer is greedy",
    "prompt": f"A prompt of {LONG:,} tokens",
    "error": "Error of the logits against transformers in float32",
    "start": f"Load to the first token after {SHORT}, with an empty kernel cache",
}
# The tokens whose logits are compared: the last of each prompt, and one more that is fed alone.
CHECKED = {"short": SHORT - 1, "short + 1": SHORT, "long": LONG - 1, "long + 1": LONG}

Figures = dict[str, float]


def _expected(name: str) -> Path:
    return CACHE / "random_language" / f"{name}.npy"


def _median(measure: Callable[[], float]) -> float:
    samples, end = [measure()], time.perf_counter() + 0.4
    while len(samples) < 9 and time.perf_counter() < end:
        samples.append(measure())
    return statistics.median(samples)


def _token_ms(lm: rabbet.LanguageModel, name: str, part: str) -> float:
    length, settings = DECODINGS[part]
    generation = lm.generate(random_language.prompt(name, length), TOKENS + 1, **settings)
    next(generation)
    before, start = len(generation.tokens), time.perf_counter()
    "".join(generation)
    return 1000 * (time.perf_counter() - start) / (len(generation.tokens) - before)


def _prompt_ms(sequence: rabbet.Sequence, ids: list[int]) -> float:
    """As the peer's is taken: for long enough that the card's power limit tells."""

    def feed() -> None:
        sequence.truncate(0)
        sequence.feed(ids)

    return median_ms(feed)


def _checked_logits(sequence: rabbet.Sequence, ids: list[int]) -> list[Any]:
    found = []
    for length in SHORT, LONG:
        sequence.truncate(0)
        found += [sequence.feed(ids[:length]), sequence.feed([ids[length]])]
    return found


def _ours(pipe: Connection, name: str, options: dict[str, Any], parts: list[str]) -> None:
    lm = rabbet.load_language_model(random_language.path(name), **options)
    sequence, ids = lm.sequence(), random_language.prompt(name, LONG + 1)
    timings = {part: partial(_token_ms, lm, name, part) for part in parts if part in DECODINGS}
    if "prompt" in parts:
        timings["prompt"] = partial(_prompt_ms, sequence, ids[:LONG])
    for timing in timings.values():
        timing()
    logits = _checked_logits(sequence, ids) if "error" in parts else []
    pipe.send((logits, lm.cache_bytes / lm.context))
    while True:
        pipe.send(_median(timings[pipe.recv()]))


def _start(pipe: Connection, name: str, options: dict[str, Any]) -> None:
    path, ids = random_language.path(name), random_language.prompt(name, SHORT)
    with tempfile.TemporaryDirectory() as os.environ["RABBET_CACHE_DIR"]:
        start = time.perf_counter()
        lm = rabbet.load_language_model(path, **options)
        loaded = time.perf_counter()
        next(lm.generate(ids))
        figures = {"s": time.perf_counter() - start, "of which the load": loaded - start}
    pipe.send(figures)


def _peer(pipe: Connection, job: str, *arguments: Any) -> None:
    from bench import gpu_language_torch

    measures = getattr(gpu_language_torch, job)(*arguments)
    pipe.send(list(measures))
    while True:
        pipe.send(measures[pipe.recv()]())


def _peer_key(name: str, part: str) -> str:
    """Every type of a shape is held to the peer's float16."""
    return f"{name.partition('_')[0]} {'decode' if part == 'sampled' else part}"


def _peer_jobs(arguments: argparse.Namespace) -> dict[str, tuple[Any, ...]]:
    device = "cuda" if arguments.backend == "cuda" else "cpu"
    jobs: dict[str, tuple[Any, ...]] = {}
    for name in arguments.models:
        halves = f"{name.partition('_')[0]}_f16"
        for part in arguments.parts:
            if part == "error" and not _expected(name).exists():
                rows = list(CHECKED.values())
                jobs[f"{name} logits"] = "logits", name, device, rows, _expected(name)
            elif part == "prompt" and arguments.peer:
                jobs[_peer_key(name, part)] = "prompt", halves, device, LONG
            elif part in DECODINGS and arguments.peer:
                jobs[_peer_key(name, part)] = "decoding", halves, device, DECODINGS[part][0], TOKENS
                jobs["memory"] = "memory", device
    return jobs


class Report:
    """Tells of each figure and each failure as it comes, and keeps the tables."""

    def __init__(self) -> None:
        self.tables = {part: Table(title) for part, title in TITLES.items()}
        self.failed = False
        self._start = time.perf_counter()

    def tell(self, text: str) -> None:
        print(f"[{time.perf_counter() - self._start:3.0f} s] {text}", file=sys.stderr, flush=True)

    def add(self, part: str, title: str, figures: Figures) -> None:
        row: Row = dict(figures)
        self.tables[part].rows[title] = row
        self.tell(f"{title}, {part}: " + ", ".join(f"{k} {x:.4g}" for k, x in figures.items()))

    def attempt(self, work: Callable[[], Any]) -> Any:
        """None if it fails; the rest is still measured."""
        try:
            return work()
        except Failed as error:
            self.failed = True
            self.tell(f"failed: {error}")
            return None


def _time_peers(report: Report, peers: dict[str, tuple[Runner, Any]]) -> Figures:
    """The milliseconds of each one's best way."""
    times = defaultdict(list)
    for key, (runner, ways) in peers.items():
        for way in ways or []:
            if (ms := report.attempt(partial(runner.turn, way))) is None:
                break
            times[key].append(ms)
            report.tell(f"peer, {key}, {way}: {ms:.4g} ms")
    return {key: min(each) for key, each in times.items()}


def _time_ours(
    report: Report, title: str, runner: Runner, ready: Any, parts: list[str], peers: Figures
) -> None:
    name, (logits, token_bytes) = title.partition(",")[0], ready
    if logits and _expected(name).exists():
        expected = np.load(_expected(name))
        errors = np.abs(logits - expected).max(axis=1) / np.abs(expected).max(axis=1)
        report.add("error", title, dict(zip(CHECKED, map(float, errors), strict=True)))
    for part in (part for part in parts if part in (*DECODINGS, "prompt")):
        figures = {"ms": runner.turn(part)}
        if peer := peers.get(_peer_key(name, part)):
            figures |= {"the peer's ms": peer, "speed-up": peer / figures["ms"]}
        if part in DECODINGS:
            cached = token_bytes * (DECODINGS[part][0] + TOKENS / 2)
            figures["GB/s"] = (random_language.weight_bytes(name) + cached) / figures["ms"] / 1e6
            if "memory" in peers:
                rate = 1000 / peers["memory"]
                figures[f"% of {rate:.0f} GB/s"] = 100 * figures["GB/s"] / rate
        report.add(part, title, figures)


def _measure(report: Report, arguments: argparse.Namespace) -> None:
    cases = {
        f"{name}, {precision}": (name, {"backend": arguments.backend, "precision": precision})
        for name in arguments.models
        for precision in arguments.precisions
    }
    with ExitStack() as stack:

        def launch(title: str, *job: Any) -> Runner:
            return stack.enter_context(closing(Runner(title, *job)))

        peers = {key: launch(key, _peer, *job) for key, job in _peer_jobs(arguments).items()}
        with ProcessPoolExecutor(len(arguments.models), get_context("spawn")) as pool:
            list(pool.map(random_language.path, arguments.models))
        report.tell("the files are written")
        warm = cases if arguments.parts != ["start"] else {}
        ours = {title: launch(title, _ours, *case, arguments.parts) for title, case in warm.items()}
        ready = {title: report.attempt(runner.answer) for title, runner in ours.items()}
        report.tell("rabbet is ready")
        ways = {key: (runner, report.attempt(runner.answer)) for key, runner in peers.items()}
        best = _time_peers(report, ways)
        for title, runner in ours.items():
            if ready[title]:
                job = report, title, runner, ready[title], arguments.parts, best
                report.attempt(partial(_time_ours, *job))
    for title, case in cases.items() if "start" in arguments.parts else ():
        with closing(Runner(title, _start, *case)) as runner:
            if figures := report.attempt(runner.answer):
                report.add("start", title, figures)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_language", description=__doc__)
    add, names = parser.add_argument, random_language.NAMES
    add("--models", nargs="+", choices=names + random_language.TINY, default=names)
    add("--precisions", nargs="+", choices=["f16", "f32"], default=["f16", "f32"])
    add("--parts", nargs="+", choices=TITLES, default=list(TITLES), help="default: all")
    add("--no-peer", dest="peer", action="store_false", help="do not time transformers")
    add("--backend", default="cuda", help="with another, the peer runs on the CPU")
    arguments = parser.parse_args()
    # NVIDIA's driver has a cache of its own, which would hide the time to compile.
    os.environ |= {"CUDA_CACHE_DISABLE": "1", "OPENBLAS_NUM_THREADS": "1"}
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    report = Report()
    _measure(report, arguments)
    print(*(table.markdown() for table in report.tables.values() if table.rows), sep="\n")
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
