"""Runs models in a process of its own, which has one instruction set and is free to crash."""

import ctypes
import mmap
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import rabbet

SECONDS = 600
protect = ctypes.CDLL(None).mprotect
protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(array, writable=False):
    """A copy that ends where a page ends, so that an access past it is a crash."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    copy = pages[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    protect(pages.ctypes.data + size, mmap.PAGESIZE, 0)
    if not writable:
        protect(pages.ctypes.data, size, mmap.PROT_READ)
    return copy


def spoiled(array):
    return np.full_like(array, np.nan if array.dtype.kind == "f" else 85)


def run_all(model, feeds, plain):
    """The results of each run, and of the first again, written into arrays that hold rubbish."""
    if plain:
        return [model.run(each) for each in feeds]
    with suppress(rabbet.Error):  # This leaves NaN all over the arena.
        model.run({k: spoiled(x) if x.dtype.kind == "f" else x for k, x in feeds[0].items()})
    results = [model.run(each) for each in feeds]
    out = {name: fenced(spoiled(y), writable=True) for name, y in results[0].items()}
    model.run(feeds[0], out=out)
    return [*results, out]


def run_bad(model, feeds):
    """Nothing if a bad value makes an index or a shape invalid."""
    with suppress(rabbet.Error):
        return [model.run(each) for each in feeds]
    return []


def answer(content, feeds, bad_feeds, options):
    """The results of both, or an error's text. A `room` is so many times the least limit."""
    feeds = [{name: fenced(x) for name, x in each.items()} for each in feeds]
    room = options.pop("room", None)
    limit = options.pop("memory_limit", 1 if room else None)
    while True:
        try:
            model = rabbet.load(content, memory_limit=limit, **options)
            results = run_all(model, feeds, options["backend"] == "reference")
            return results, run_bad(model, bad_feeds)
        except rabbet.Error as error:
            least = re.search(r"the least that would do is (\d+) bytes", str(error))
            if not (room and least and int(least[1]) > limit):
                return str(error)
            limit = int(int(least[1]) * room)


def in_series(content, feeds, options):
    """For each of the feeds, the outputs or the error of a fresh model, of one that has run those
    before, and of one that several threads run them on, each from another start.
    """

    def attempt(model, inputs):
        try:
            return model.run(inputs)
        except rabbet.Error as error:
            return f"{error.kind}: {error}"

    def from_start(first):
        ready.wait()
        order = [*range(first, len(feeds)), *range(first)]
        return {place: attempt(shared, feeds[place]) for place in order}

    feeds = [{name: fenced(x) for name, x in each.items()} for each in feeds]
    try:
        used, shared = (rabbet.load(content, **options) for _ in "us")
    except rabbet.Error as error:
        return str(error)
    answers = [[attempt(rabbet.load(content, **options), x), attempt(used, x)] for x in feeds]
    starts = 0, 0, len(feeds) // 2
    ready = threading.Barrier(len(starts))
    with ThreadPoolExecutor(len(starts)) as pool:
        by_thread = list(pool.map(from_start, starts))
    return [each + [found[place] for found in by_thread] for place, each in enumerate(answers)]


class Runner:
    def __init__(self, isa):
        self.isa, self.process = isa, None

    def __call__(self, function, *arguments):
        """Calls a function of this file there."""
        self.process = self.process or subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"RABBET_CPU_ISA": self.isa},
        )
        try:
            pickle.dump((function.__name__, arguments), self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            return f"the process ended with status {self.close()}"

    def close(self):
        process, self.process = self.process, None
        if process:
            process.communicate()
            return process.returncode


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A driver may print.
    while sys.stdin.buffer.peek(1):
        signal.alarm(SECONDS)
        name, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(globals()[name](*arguments), replies)
        replies.flush()
        signal.alarm(0)
