"""Includes point one way, toward base."""

import re

from support.paths import ROOT

MAY_INCLUDE = {
    "base": [],
    "ir": ["base"],
    "formats": ["base", "ir"],
    "passes": ["base", "ir"],
    "plan": ["base", "ir"],
    "backend": ["base", "ir", "passes", "plan"],
    "absent": ["base", "formats", "backend"],
    "runtime": ["base", "ir", "formats", "passes", "plan", "backend"],
}


def test_includes_point_toward_base():
    wrong = []
    for path in (ROOT / "src").rglob("*.[ch]*"):
        layer = path.relative_to(ROOT / "src").parts[0]
        for header, folder in re.findall(r'#include "(([\w.]+)/.*)"', path.read_text()):
            if folder not in [layer, *MAY_INCLUDE[layer], "hwy"]:
                wrong.append(f"{path.relative_to(ROOT)} includes {header}")
    assert not wrong
