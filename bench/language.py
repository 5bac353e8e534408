"""Language models beside their peers, in turns as race.py takes them."""

import importlib
import importlib.util
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from multiprocessing.connection import Connection
from statistics import median

import numpy as np
import rabbet

from bench import language_files
from bench.language_runtimes import CONTEXT, GENAI, LLAMA_CPP, RABBET, LanguageRuntime
from bench.models import Unavailable
from bench.race import Runner, memory_bytes
from bench.table import MIB, Ratio, Row

FIRST, PROMPT, LONG = 16, 512, 4000  # Tokens before the first answer, and before decoding.
DECODED, READS = 16, 4  # In one turn: tokens, and passes over memory.
IDS: list[int] = np.random.default_rng(0).integers(100, 49000, CONTEXT).tolist()


@dataclass(frozen=True)
class Turns:
    loads: int
    prompts: int
    decodings: int


def _serve(pipe: Connection, runtime: LanguageRuntime, path: str, threads: int) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    module = importlib.import_module(runtime.module)
    before, start = memory_bytes("VmRSS"), time.perf_counter()
    feed = runtime.load(module, path, threads)
    feed(0, IDS[:FIRST])
    pipe.send(time.perf_counter() - start)

    def seconds(position: int, count: int) -> float:
        start = time.perf_counter()
        feed(position, IDS[position : position + count])
        return time.perf_counter() - start

    while True:
        request, length = pipe.recv()
        if request == "prompt":
            pipe.send(seconds(0, length))
        elif request == "decode":
            pipe.send(median([seconds(length + i, 1) for i in range(DECODED)]))
        else:
            pipe.send(memory_bytes("VmHWM") - before)


class MemoryReader:
    """Reads more than any cache holds, on so many threads."""

    def __init__(self, threads: int) -> None:
        self._parts = np.array_split(np.ones(512 * MIB // 4, np.float32), threads)

    def rate(self) -> float:
        """Bytes a second."""
        with ThreadPoolExecutor(len(self._parts)) as pool:
            start = time.perf_counter()
            list(pool.map(lambda part: [part.max() for _ in range(READS)], self._parts))
            return READS * 512 * MIB / (time.perf_counter() - start)


def _race(name: str, threads: int, length: int, turns: Turns) -> list[dict[str, list[float]]]:
    """Each measure's samples: rabbet's, and then those of each setting of the peer."""
    runtimes = [RABBET, *(GENAI if name == language_files.GENAI else LLAMA_CPP)]
    if not importlib.util.find_spec(runtimes[1].module):
        raise Unavailable(f"{runtimes[1].title} is not installed")
    path = str(language_files.path(name))
    language_files.weight_file(name).read_bytes()  # So that no runtime pays for the disk.
    results: list[dict[str, list[float]]] = [defaultdict(list) for _ in runtimes]
    reader = MemoryReader(threads)
    with ExitStack() as stack:
        for _ in range(turns.loads):
            stack.close()
            runners = []
            for runtime, result in zip(runtimes, results, strict=True):
                runner = Runner(runtime.title, _serve, runtime, path, threads)
                runners.append(stack.enter_context(closing(runner)))
                result["first"].append(runner.answer())
        for request in ["prompt"] * turns.prompts + ["decode"] * turns.decodings + ["growth"]:
            if request == "decode":
                results[0]["read rate"].append(reader.rate())
            for runner, result in zip(runners, results, strict=True):
                result[request].append(runner.turn((request, length)))
    return results


def _rates(results: Sequence[dict[str, list[float]]], measure: str, tokens: int) -> Row:
    ours, *peers = (result[measure] for result in results)
    theirs = min(peers, key=median)
    return {
        f"{measure}, tokens/s": tokens / median(ours),
        f"{measure}, the peer's": tokens / median(theirs),
        f"{measure}, speed-up": Ratio(median(np.divide(theirs, ours))),
    }


def measure(name: str, threads: int, turns: Turns) -> tuple[Row, Row]:
    """A prompt and the decoding after it; and the start and the memory."""
    ours, *peers = results = _race(name, threads, PROMPT, turns)
    size = language_files.weight_file(name).stat().st_size
    model = rabbet.load_language_model(language_files.path(name), context=CONTEXT)
    cache = model.cache_bytes * (PROMPT + DECODED) / CONTEXT
    speed = _rates(results, "prompt", PROMPT) | _rates(results, "decode", 1)
    readable = median(np.multiply(ours["read rate"], ours["decode"]))
    speed["memory GB/s"] = median(ours["read rate"]) / 1e9
    speed["% of that"] = 100 * (size + cache) / readable
    first = min(median(peer["first"]) for peer in peers)
    return speed, {
        "first token ms": 1000 * median(ours["first"]),
        "the peer's ms": 1000 * first,
        "speed-up": Ratio(first / median(ours["first"])),
        "file MiB": size / MIB,
        "cache MiB": cache / MIB,
        "growth MiB": ours["growth"][0] / MIB,
        "the peer's MiB": min(peer["growth"][0] for peer in peers) / MIB,
    }


def measure_long(name: str, threads: int, decodings: int) -> Row:
    return _rates(_race(name, threads, LONG, Turns(1, 1, decodings)), "decode", 1)
