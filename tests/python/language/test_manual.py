"""The examples of docs/language.md run."""

import re
import shlex
import subprocess
import sys

import pytest
from support.paths import ROOT
from support.scripted_models import ids_of, write_script_model

MANUAL = (ROOT / "docs/language.md").read_text()


def blocks(language):
    code = "".join(re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL))
    assert code
    return code


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The format is known by content, so a folder can stand for the file."""
    home = tmp_path_factory.mktemp("manual")
    write_script_model(home / "model.gguf", ids_of("e", "x", "y"))
    return home


def test_python(home):
    assert subprocess.check_output([sys.executable, "-c", blocks("python")], cwd=home)[:2] == b"xy"


def test_the_command(home, cli):
    for call in blocks("console").splitlines():
        assert cli(*shlex.split(call.removeprefix("$ rabbet ")), cwd=home).stdout


@pytest.mark.parametrize(
    ("language", "compiler"),
    [("c", "cc -std=c99"), pytest.param("cpp", "c++ -std=c++20", marks=pytest.mark.slow)],
)
def test_native(home, language, compiler, link_flags):
    includes, body = blocks(language).split("\n\n", 1)
    (source := home / f"manual.{language}").write_text(f"{includes}\nint main() {{{body}}}")
    subprocess.run([*compiler.split(), source, *link_flags], cwd=home, check=True)
    assert subprocess.check_output("./a.out", cwd=home) == b"xy"
