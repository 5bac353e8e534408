"""Tokens a second from `rabbet serve`, for one client and for eight, through the openai package.

Each client is a process, so that none waits for another's interpreter.
"""

import argparse
import importlib.util
import itertools
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

from bench import language_files, random_language
from bench.race import Failed
from bench.table import Ratio, Row, Table

CLIENTS = 8
WAYS = {
    "greedy": (0, False),
    "greedy-streamed": (0, True),
    "sampled": (1, False),
    "sampled-streamed": (1, True),
}
_SUBJECTS = "Rivers", "Bridges", "Bees", "Clocks", "Deserts", "Ships", "Glass", "Bread", "Maps"


@cache
def _client(port: int) -> tuple[Any, str]:
    import openai

    client = openai.OpenAI(
        base_url=f"http://127.0.0.1:{port}/v1",
        api_key="none",
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),  # No proxy.
    )
    return client, client.models.list().data[0].id


def _ask(port: int, tokens: int, way: str, number: int) -> int:
    """Gives the number of tokens in the answer. No two prompts begin alike."""
    import openai

    temperature, stream = WAYS[way]
    text = f"{number}. {_SUBJECTS[number % len(_SUBJECTS)]}: write a long essay on their history."
    try:
        client, model = _client(port)
        create = partial(
            client.chat.completions.create,
            model=model,
            messages=[{"role": "user", "content": text}],
            max_tokens=tokens,
            temperature=temperature,
            seed=number,
        )
        if stream:
            *_, answer = create(stream=True, stream_options={"include_usage": True})
        else:
            answer = create()
    except openai.OpenAIError as error:
        raise Failed(f"rabbet serve: {error}") from None
    return int(answer.usage.completion_tokens)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _server(model: Path, options: Sequence[str]) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "rabbet", "serve", str(model), "--port", str(port)]
    command += ["--parallel", str(CLIENTS), *options]
    with subprocess.Popen(command, stdout=sys.stderr) as server:
        try:
            while not _listens(port):
                if server.poll() is not None:
                    raise Failed(f"rabbet serve ended with the status {server.returncode}")
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


def measure(
    model: Path, options: Sequence[str], ways: Sequence[str], tokens: int, turns: int
) -> dict[str, Row]:
    """One client and eight take turns. An untimed turn lets the server make its plans."""
    numbers, rows = itertools.count(), {}
    if not importlib.util.find_spec("openai"):
        raise Failed("openai is not installed")
    pool = get_context("spawn").Pool(CLIENTS, importlib.import_module, ["openai"])
    with pool, _server(model, options) as port:

        def rate(way: str, clients: int) -> float:
            ask, start = partial(_ask, port, tokens, way), time.perf_counter()
            counts = pool.map(ask, itertools.islice(numbers, clients), chunksize=1)
            return sum(counts) / (time.perf_counter() - start)

        for way in ways:
            pairs = [(rate(way, 1), rate(way, CLIENTS)) for _ in range(1 + turns)][1:]
            one, many = map(median, zip(*pairs, strict=True))
            ratio = median(many / one for one, many in pairs)
            row: Row = {"1 client": one, f"{CLIENTS} clients": many, "ratio": Ratio(ratio)}
            rows[way] = row
            print(f"{model.name}, {way}: {one:.0f}, {many:.0f}, {ratio:.2f}x", file=sys.stderr)
    return rows


def table(title: str, results: dict[str, dict[str, Row]]) -> Table:
    rows = {f"{name}, {way}": row for name, ways in results.items() for way, row in ways.items()}
    return Table(f"{title}: tokens/s", rows)


def _path(model: str) -> Path:
    if model in random_language.NAMES + random_language.TINY:
        return random_language.path(model)
    return language_files.path(model) if model in language_files.NAMES else Path(model)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.serve", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="a path, or a name from the other benchmarks")
    add("--backend", default="cpu")
    add("--precision", default="f32")
    add("--threads")
    add("--ways", nargs="+", choices=WAYS, default=list(WAYS), help="default: all")
    add("--tokens", type=int, help="of an answer; default: 128, and 256 on CUDA")
    add("--turns", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's pool would spin beside the server's.
    on_cuda = arguments.backend == "cuda"
    tokens = arguments.tokens or (256 if on_cuda else 128)
    options = ["--backend", arguments.backend, "--precision", arguments.precision]
    options += ["--threads", arguments.threads] if arguments.threads else []
    models = arguments.models or (random_language.NAMES[:3] if on_cuda else language_files.NAMES)
    results = {}
    for model in models:
        try:
            results[model] = measure(_path(model), options, arguments.ways, tokens, arguments.turns)
        except Failed as error:
            print(f"left out {model}: {error}", file=sys.stderr)
    print(table(f"Serving on {arguments.backend}, {arguments.precision}", results).markdown())
    return int(len(results) < len(models))


if __name__ == "__main__":
    sys.exit(main())
