"""Lists the public surface, a fact a line. As a program, it adds what is new to surface.txt."""

import ctypes
import enum
import inspect
import re
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import Mock

import pytest
import rabbet

from support.paths import ROOT, loaded_library

PINNED = Path(__file__).with_suffix(".txt")
MODULES = "", ".compat.litert", ".compat.onnxruntime", ".onnx_backend"
COMMAND = Path(rabbet.__file__).with_name("bin") / "rabbet"


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def symbols():
    """Weak ones are copies of inline functions, which a caller has too."""
    for line in output_of("nm", "-D", "--defined-only", loaded_library()).splitlines():
        _, kind, name = line.split()
        if kind != "W":
            yield f"symbol {name}"


def enumerators(scope, body):
    value = -1
    for name, given in re.findall(r"(\w+)(?: = (\d+))?", body):
        value = int(given) if given else value + 1
        yield f"{scope}: {name} = {value}"


def declarations(scope, pieces, public=True):
    """Reads up to the scope's closing brace. Fields are given with their positions."""
    fields = 0
    for text, end in pieces:
        if label := re.match(r"(public|private): ?", text):
            public, text = label[1] == "public", text[label.end() :]
        if end == "}":
            return
        kind = re.match(r"(?:typedef )?(enum class|enum|class|struct) (\w+)", text)
        found = (
            [f"{scope}: {text}"] if text and not text.startswith(("namespace", "extern")) else []
        )
        if end == "{" and kind and kind[1].startswith("enum"):
            found += enumerators(kind[2], next(pieces)[0])
        elif end == "{":
            name = kind[2] if kind else scope
            inner = list(declarations(name, pieces, not kind or kind[1] == "struct"))
            found += [] if "(" in text else inner
        elif scope != "rabbet" and text and not re.search(r"^(static|using) |\)[^>]*$", text):
            found, fields = [f"{scope}: field {fields}: {text}"], fields + 1
        yield from found if public else ()


def headers():
    for path in sorted((ROOT / "include/rabbet").iterdir()):
        text = re.sub(r"/\*.*?\*/|//[^\n]*|^#[^\n]*", "", path.read_text(), flags=re.S | re.M)
        text = " ".join(text.replace("RABBET_EXPORT", "").split()).replace("= {}", "= <empty>")
        text = re.sub(r"(\w)\{(\d+)\}", r"\1<\2>", text)
        pieces = ((part.strip(), end) for part, end in re.findall(r"([^;{}]*)([;{}])", text))
        yield from (f"{path.name} {line}" for line in declarations("rabbet", pieces))


def option_keys():
    """The words that rabbet.h quotes and that rabbet_options_set knows as keys."""
    library, options = ctypes.CDLL(loaded_library()), ctypes.c_void_p()
    library.rabbet_last_error.restype = ctypes.c_char_p
    library.rabbet_options_create(ctypes.byref(options))
    for word in re.findall(r'"(\w+)"', (ROOT / "include/rabbet/rabbet.h").read_text()):
        failed = library.rabbet_options_set(options, word.encode(), b"1")
        if not failed or b"unknown option" not in library.rabbet_last_error():
            yield f"option {word}"
    library.rabbet_options_destroy(options)


def parameters(name, function):
    if hasattr(function, "__nb_signature__"):
        names = re.findall(r"[(,] ?(?!arg\d*:)(\w+):", function.__nb_signature__[0][0])
        yield from (f"{name}({position}: {each})" for position, each in enumerate(names))
    elif inspect.isfunction(function) or inspect.ismethod(function):
        for position, each in enumerate(inspect.signature(function).parameters.values()):
            place = "*" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else position
            if each.name != "self":
                yield f"{name}({place}: {each.replace(annotation=each.empty)})"


def members(name, value):
    yield f"{name} = {value.value}" if isinstance(value, enum.Enum) else name
    if not inspect.isclass(value):
        yield from parameters(name, value)
        return
    for base in value.__mro__:
        if base.__module__.startswith("rabbet"):
            enumerated = getattr(base, "__members__", ())
            for member in [*vars(base), *inspect.get_annotations(base), *enumerated]:
                if member in ("__init__", "__call__") or not member.startswith("_"):
                    yield from members(f"{name}.{member}", getattr(value, member, None))


def python():
    modules = [vars(import_module(f"rabbet{name}")) for name in MODULES]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "ray", Mock())  # It is large, and `make test` goes without.
        modules.append(runpy.run_module("rabbet.ray"))
    for module in modules:
        for name, value in module.items():
            own = getattr(value, "__module__", None) == module["__name__"] and name[0] != "_"
            if name in module["__all__"] if "__all__" in module else own:
                yield from (f"python {x}" for x in members(f"{module['__name__']}.{name}", value))


def command():
    listed = output_of(COMMAND, "--help").lower().partition("subcommands:")[2]
    for words in [], *([name] for name in re.findall(r"^  (\w+)  ", listed, re.MULTILINE)):
        for line in re.findall(r"^ +(-.*?)(?:  \w|$)", output_of(COMMAND, *words, "--help"), re.M):
            for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", line):
                yield " ".join(["command", *words, flag])


def facts():
    return {*symbols(), *headers(), *option_keys(), *python(), *command()}


def pinned():
    return set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | facts())))
