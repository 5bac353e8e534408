"""Runs clang-tidy on each unit of a Ninja build folder, unless it has passed as it now is.

A pass is kept in the user's cache folder, under a hash of the tool, its settings, the unit's
flags, and the content of all the files that it was made from.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rabbet-tidy"
TIDY = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
# Clang cannot read GCC's precompiled header, and lacks these options.
ONLY_GCC = re.compile(
    r"-include .*cmake_pch.hxx\"?|--param=\S+|-falign-jumps=1"
    r"|-fno-(reorder-blocks-and-partition|gcse|move-loop-invariants)"
)


class Job(NamedTuple):
    sources: list[Path]
    flags: list[str]
    stamp: Path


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


def sources_of(unit: Path) -> list[Path]:
    """The project's own sources in it: itself, or those that a unity file includes."""
    if "unity" in unit.parts[-3:]:
        names = re.findall(r'#include "(.*)"', unit.read_text())
        return [(unit.parent / name).resolve() for name in names]
    ours = unit.is_relative_to(ROOT) and unit.relative_to(ROOT).parts[0] not in ("build", ".venv")
    return [unit] if ours else []


def jobs(build: Path) -> list[Job]:
    """One for each unit, also if it is compiled several times. The largest come first."""
    version = output_of("clang-tidy", "--version").partition("Host CPU")[0]
    made_from = includes(build)
    found: dict[Path, Job] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if not (sources := sources_of(Path(entry["file"]))) or sources[0] in found:
            continue
        command, _, rest = entry["command"].partition(" -o ")
        flags = shlex.split(ONLY_GCC.sub("", command))[1:]
        target = rest.partition(" -c ")[0]
        if target not in made_from:
            sys.exit(
                f"{target} is not built, so what it includes is unknown: run `ninja -C {build}`"
            )
        files = [ROOT / ".clang-tidy", *made_from[target]]
        key = (
            version
            + " ".join([*map(str, sources), *flags]).replace(str(ROOT), "")
            + "".join(sorted(set(map(digest, files))))
        )
        found[sources[0]] = Job(sources, flags, PASSES / hashlib.sha256(key.encode()).hexdigest())
    return sorted(found.values(), key=lambda job: -len(job.sources))


def passes(job: Job) -> bool:
    """Joins the sources' texts, since some checks pass over what a file includes."""
    texts = [source.read_text() for source in job.sources]
    origins = [
        f"{source}:{number}"
        for source, text in zip(job.sources, texts, strict=True)
        for number in range(1, text.count("\n") + 1)
    ]
    with tempfile.NamedTemporaryFile("w", suffix=job.sources[0].suffix) as joined:
        joined.write("".join(texts))
        joined.flush()
        command = [*TIDY, joined.name, "--", *job.flags, f"-iquote{job.sources[0].parent}"]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 0:
        job.stamp.touch()
        return True
    place = re.escape(joined.name) + r":(\d+)"
    print(re.sub(place, lambda at: origins[int(at[1]) - 1], done.stdout + done.stderr), flush=True)
    return False


def main(build: Path) -> bool:
    due = [job for job in jobs(build) if not job.stamp.exists()]
    print(f"clang-tidy: {len(due)} units to check", flush=True)
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(passes, due)))


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]).resolve()) else 1)
