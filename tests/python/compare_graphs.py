"""Runs seeded random graphs in every way, and prints each that fails, shrunk."""

import argparse
import faulthandler
import sys
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from support.random_graphs.check import Checker, instruction_sets
from support.random_graphs.generate import HAS_LITERT
from support.random_graphs.series import SeriesChecker

local = threading.local()


@cache
def checker(series, backends, precision):
    """One for each process."""
    return SeriesChecker(backends) if series else Checker(backends, precision)


def check(options, seed):
    """Whether the graph fails."""
    failure = checker(options.series, tuple(options.backends), options.precision).check(seed)
    if not failure:
        return False
    report, model = failure
    print(report, end="\n\n", flush=True)
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        (options.save / f"{seed}.{model.dialect.FORMAT}").write_bytes(model.content)
        for run, feeds in enumerate(model.feeds()):
            np.savez(options.save / f"{seed}.{run}.npz", **feeds)
    return True


def check_apart(options, seed):
    """In this thread's own process, so that a peer that crashes costs one graph."""
    if not getattr(local, "process", None):
        local.process = ProcessPoolExecutor(1, get_context("spawn"), faulthandler.enable)
    try:
        return local.process.submit(check, options, seed).result()
    except Exception:
        print(f"seed {seed}: the generator failed\n{traceback.format_exc()}", flush=True)
        local.process = None
        return True


def seeds(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=seeds, nargs="+", help="a seed, or FIRST:END")
    parser.add_argument("--series", action="store_true", help="run each over a series of shapes")
    parser.add_argument("--backends", nargs="*", default=["cpu"], help="besides reference")
    parser.add_argument("--precision", choices=["f32", "f16"], default="f32", help="on a GPU")
    parser.add_argument("--processes", "-j", type=int, default=1)
    parser.add_argument("--save", type=Path, help="a folder for failing models and their inputs")
    options = parser.parse_args()
    wanted = [seed for each in options.seeds for seed in each]
    failed = []
    with ThreadPoolExecutor(options.processes) as pool:
        for done, fails in enumerate(pool.map(partial(check_apart, options), wanted)):
            failed += [wanted[done]] * fails
            if done % 500 == 499:
                print(f"{done + 1} done", file=sys.stderr)
    formats = "ONNX and TFLite" if HAS_LITERT else "ONNX"
    ways = ["reference", *options.backends, *instruction_sets()]
    ways = ", ".join(["series of shapes", *options.backends] if options.series else ways)
    print(f"{len(wanted)} {formats} graphs ({ways}): {len(failed)} failed", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
