"""`make test` installs all that the test modules import.

`make test-all` and `make bench` put more into the same environment, which would hide a lack.
"""

import ast
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, packages_distributions, requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.paths import ROOT


def listed(name):
    for line in (ROOT / "tools/requirements" / name).read_text().splitlines():
        text = line.partition("#")[0].strip()
        if text.startswith("-r "):
            yield from listed(text.removeprefix("-r "))
        elif text:
            yield text


def with_dependencies(texts):
    found, waiting = set(), list(texts)
    while waiting:
        requirement = Requirement(waiting.pop())
        name, marker = canonicalize_name(requirement.name), requirement.marker
        if name not in found and (marker is None or marker.evaluate({"extra": ""})):
            found.add(name)
            with suppress(PackageNotFoundError):
                waiting += requires(name) or []
    return found


def imported_at_the_top(path):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0]


def test_every_test_module_can_be_collected_with_what_make_test_installs():
    lists = ("build.txt", "examples.txt", "test.txt")
    installed = with_dependencies(text for name in lists for text in listed(name)) | {"rabbet"}
    lacking = {
        module
        for module, owners in packages_distributions().items()
        if installed.isdisjoint(map(canonicalize_name, owners))
    }
    assert not [
        f"{path.relative_to(ROOT)} imports {module}"
        for path in (ROOT / "tests/python").rglob("test_*.py")
        for module in lacking.intersection(imported_at_the_top(path))
    ]
