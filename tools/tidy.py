"""Runs clang-tidy on each source of a Ninja build folder, unless it has passed as it now is.

A pass is kept in the user's cache folder, under a hash of the tool, its settings, the file's
flags, and the content of the file and of all that it includes.
"""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rabbet-tidy"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def includes(build: Path) -> dict[str, list[Path]]:
    """The files that each object was made from, as Ninja recorded them."""
    records = [
        text.splitlines() for text in output_of("ninja", "-C", build, "-t", "deps").split("\n\n")
    ]
    return {
        lines[0].partition(": #deps")[0]: [build / line.strip() for line in lines[1:]]
        for lines in records
        if lines
    }


def passes(build: Path, source: str, stamp: Path) -> bool:
    done = subprocess.run(
        ["clang-tidy", "--quiet", "-p", build, source], capture_output=True, text=True
    )
    if done.returncode:
        print(done.stdout + done.stderr, flush=True)
    else:
        stamp.touch()
    return done.returncode == 0


def main(build: Path) -> int:
    settings = output_of("clang-tidy", "--version").partition("Host CPU")[0]
    made_from = includes(build)
    stamps = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, command = Path(entry["file"]), entry["command"]
        if not source.is_relative_to(ROOT) or source.relative_to(ROOT).parts[0] in (
            "build",
            ".venv",
        ):
            continue
        target = command.partition(" -o ")[2].partition(" -c ")[0]
        contents = [digest(path) for path in [ROOT / ".clang-tidy", *made_from[target]]]
        key = "\n".join([settings, command.replace(str(ROOT), ""), *contents])
        stamps[str(source)] = PASSES / hashlib.sha256(key.encode()).hexdigest()
    due = {source: stamp for source, stamp in stamps.items() if not stamp.exists()}
    print(f"clang-tidy: {len(due)} of {len(stamps)} files to check", flush=True)
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(partial(passes, build), due, due.values())).count(False) > 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
