"""Runs clang-tidy on each source of a Ninja build folder, unless it has passed as it now is.

A pass is kept in the user's cache folder, under a hash of the tool, its settings, the file's
flags, and the content of the file and of all that it includes.

Most of a check's time goes to the standard headers. So when many sources are due, those of one
folder are joined and checked as one. If that fails, each is checked alone.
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
# Up to this many are checked alone, where a neighbour cannot hide a missing include.
FEW = 24
# What a line declares at namespace scope, which clang-format does not indent. Macros are left out.
DECLARED = re.compile(r"^(?!namespace|[A-Z_]+\()\w[^({=\[\n]*?([\w:]+) ?[({=\[]", re.MULTILINE)


class Job(NamedTuple):
    source: Path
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
        command, _, rest = entry["command"].partition(" -o ")
        # Clang cannot read GCC's precompiled header.
        flags = shlex.split(re.sub(r"-include .*cmake_pch.hxx\"?", "", command))[1:]
        target = rest.partition(" -c ")[0]
        if target not in made_from:
            sys.exit(
                f"{source} is not built, so what it includes is unknown: run `ninja -C {build}`"
            )
        files = [ROOT / ".clang-tidy", *made_from[target]]
        key = (
            version
            + " ".join([str(source), *flags]).replace(str(ROOT), "")
            + "".join(sorted(set(map(digest, files))))
        )
        found[source] = Job(source, flags, PASSES / hashlib.sha256(key.encode()).hexdigest())
    return list(found.values())


def batches(due: list[Job]) -> list[list[Job]]:
    """Groups that share their folder and flags, and in which no two sources declare one name."""
    groups: list[tuple[list[Job], set[str]]] = []
    for job in due:
        names = set(DECLARED.findall(job.source.read_text()))
        for batch, taken in groups:
            alike = batch[0].source.parent == job.source.parent and batch[0].flags == job.flags
            if alike and taken.isdisjoint(names):
                batch.append(job)
                taken.update(names)
                break
        else:
            groups.append(([job], names))
    return sorted((batch for batch, _ in groups), key=len, reverse=True)


def passes_joined(batch: list[Job]) -> bool:
    """Joins the texts, since some checks pass over what a file includes."""
    with tempfile.NamedTemporaryFile(suffix=".cpp") as joined:
        Path(joined.name).write_bytes(b"".join(job.source.read_bytes() for job in batch))
        flags = [*batch[0].flags, f"-iquote{batch[0].source.parent}"]
        return (
            subprocess.run([*TIDY, joined.name, "--", *flags], capture_output=True).returncode == 0
        )


def passes_alone(job: Job) -> bool:
    done = subprocess.run([*TIDY, job.source, "--", *job.flags], capture_output=True, text=True)
    if done.returncode:
        print(done.stdout + done.stderr, flush=True)
    return done.returncode == 0


def passes(batch: list[Job]) -> bool:
    together = len(batch) > 1 and passes_joined(batch)
    passed = [job for job in batch if together or passes_alone(job)]
    for job in passed:
        job.stamp.touch()
    return passed == batch


def main(build: Path) -> bool:
    due = [job for job in jobs(build) if not job.stamp.exists()]
    print(f"clang-tidy: {len(due)} files to check", flush=True)
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(passes, batches(due) if len(due) > FEW else [[j] for j in due])))


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]).resolve()) else 1)
