"""Prints rabbet beside its peers, as Markdown tables."""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import platform
import sys
from pathlib import Path

from bench import changing_rows, graphs, language_files, models, training
from bench.runtimes import PEERS
from bench.suites import SUITES, Choice


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, found {text}")
    return int(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--suites", nargs="+", choices=SUITES, default=list(SUITES), help="default: all")
    names = [*models.MODELS, *changing_rows.ROWS, *graphs.NAMES, *language_files.NAMES]
    names += [name for name in training.NETWORKS if name not in names]
    add("--models", nargs="+", choices=names, metavar="NAME", help="only these models")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="default: all installed")
    add("--threads", nargs="+", type=_count, default=[1, 2], help="default: 1 2")
    add("--quick", action="store_true", help="fewer turns, for a rough figure")
    add("--json", type=argparse.FileType("w"), metavar="FILE", help="write the figures here too")
    return parser.parse_args()


def _machine(peers: list[str]) -> str:
    name = Path("/proc/cpuinfo").read_text().partition("model name\t: ")[2].partition("\n")[0]
    packages = {PEERS[peer].title: PEERS[peer].package for peer in peers}
    for module, package in (
        ("llama_cpp", "llama-cpp-python"),
        ("onnxruntime_genai", "onnxruntime-genai"),
    ):
        if importlib.util.find_spec(module):
            packages[package] = package
    versions = (f"{title} {importlib.metadata.version(name)}" for title, name in packages.items())
    cores = len(os.sched_getaffinity(0))
    return "; ".join([f"{name or platform.machine()}, {cores} logical cores", *versions])


def main() -> int:
    arguments = _arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's pool would spin beside the runtimes'.
    peers = [peer for peer in arguments.peers if PEERS[peer].installed()]
    for peer in sorted(set(arguments.peers) - set(peers)):
        print(f"left out {PEERS[peer].title}: it is not installed", file=sys.stderr)
    choice = Choice(arguments.threads, peers, arguments.models, arguments.quick)
    machine, tables = _machine(peers), {}
    print(machine, end="\n\n", flush=True)
    for suite in arguments.suites:
        for table in SUITES[suite](choice):
            if table.rows:
                print(table.markdown(), flush=True)
                tables[table.title] = table.figures()
    if arguments.json:
        json.dump({"machine": machine, "tables": tables}, arguments.json, indent=2)
    if choice.failures:
        print(f"failed: {', '.join(dict.fromkeys(choice.failures))}", file=sys.stderr)
    elif not tables:
        print("nothing was measured: no chosen model is available in these suites", file=sys.stderr)
    return 1 if choice.failures or not tables else 0


if __name__ == "__main__":
    sys.exit(main())
