"""What the user docs name exists. test_examples.py runs the programs that they show."""

import inspect
import os
import pkgutil
import re
import sys
from importlib.util import find_spec

import rabbet
from support.paths import ROOT

FOR_DEVELOPERS = "architecture.md", "building.md", "performance.md"
PAGES = [
    ROOT / "README.md",
    ROOT / "SECURITY.md",
    *(page for page in (ROOT / "docs").glob("*.md") if page.name not in FOR_DEVELOPERS),
]


def named(pattern, pages=PAGES):
    found = {name for page in pages for name in re.findall(pattern, page.read_text())}
    assert found
    return found


def test_python_names():
    for name in named(r"`(rabbet(?:\.(?!h\b|hpp\b|pc\b)\w+)+)"):
        if not name.startswith("rabbet.ray") or find_spec("ray"):
            assert pkgutil.resolve_name(name)


def test_the_options_of_load():
    assert set(inspect.signature(rabbet.load).parameters) >= {
        *("backend", "threads", "precision", "memory_limit", "copy_file", "seed"),
        *("extra_outputs", "limits", "signature", "operators", "timeout", "pins"),
    }


def test_c_and_cpp_names():
    headers = "".join(path.read_text() for path in (ROOT / "include/rabbet").iterdir())
    names = named(
        r"\brabbet_(?:model|context|tensor|options|info|call|language|sequence|generat|quant|sample|train)\w*"
    )
    names |= named(r"\b(?:rabbet|Model|Context|Options|Precision)::(\w+)")
    assert names - set(re.findall(r"\w+", headers)) == set()


def test_the_commands_flags(cli):
    subcommands = "run", "generate", "bench", "inspect", "plan", "check", "pack", "devices"
    subcommands += "chat", "serve", "quantize", "train"
    with_python = os.environ | {"PATH": os.path.dirname(sys.executable)}
    helps = "".join(cli(subcommand, "--help", env=with_python).stdout for subcommand in subcommands)
    shown = named(
        r"`(--[\w-]+)",
        [ROOT / f"docs/{page}.md" for page in ("command", "options", "language", "chat")],
    )
    for call in named(r"`rabbet ([^`]*)`"):
        shown.update(re.findall(r"--[\w-]+", call))
    assert shown - set(re.findall(r"--[\w-]+", helps)) == set()
