"""Runs clang-tidy on each source of a Ninja build folder, unless it has passed as it now is.

A pass is kept in the user's cache folder, under a hash of the tool, its settings, the file's
flags, and the content of the file and of all that it includes.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rabbet-tidy"


class Job(NamedTuple):
    command: list[str]
    stamp: Path

    def passes(self) -> bool:
        done = subprocess.run(self.command, capture_output=True, text=True)
        if done.returncode:
            print(done.stdout + done.stderr, flush=True)
        else:
            self.stamp.touch()
        return done.returncode == 0


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def includes(build: Path) -> dict[str, list[Path]]:
    """The files that each object was made from, as Ninja recorded them."""
    records = output_of("ninja", "-C", build, "-t", "deps").strip().split("\n\n")
    return {
        target.partition(": #deps")[0]: [
            build / line.strip() for line in lines if "cmake_pch" not in line
        ]
        for target, *lines in map(str.splitlines, records)
    }


def jobs(build: Path) -> list[Job]:
    """One for each of the project's sources, also if it is compiled several times."""
    version = output_of("clang-tidy", "--version").partition("Host CPU")[0]
    made_from = includes(build)
    found = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if not source.is_relative_to(ROOT) or source.relative_to(ROOT).parts[0] in (
            "build",
            ".venv",
        ):
            continue
        flags, _, rest = entry["command"].partition(" -o ")
        # Clang cannot read GCC's precompiled header, and without it a missing include shows.
        flags = re.sub(r"-include .*cmake_pch.hxx\"?", "", flags)
        command = ["clang-tidy", "--quiet", str(source), "--", *shlex.split(flags)[1:]]
        target = rest.partition(" -c ")[0]
        if target not in made_from:
            sys.exit(
                f"{source} is not built, so what it includes is unknown: run `ninja -C {build}`"
            )
        files = [ROOT / ".clang-tidy", *made_from[target]]
        key = (
            version
            + " ".join(command).replace(str(ROOT), "")
            + "".join(sorted(set(map(digest, files))))
        )
        found[source] = Job(command, PASSES / hashlib.sha256(key.encode()).hexdigest())
    return list(found.values())


def main(build: Path) -> bool:
    due = [job for job in jobs(build) if not job.stamp.exists()]
    print(f"clang-tidy: {len(due)} files to check", flush=True)
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(Job.passes, due)))


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]).resolve()) else 1)
