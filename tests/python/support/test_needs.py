"""What is missing skips a test, and with CI=true fails it."""

import pytest

from bench import models
from support.needs import benchmark_model, need_package, need_path, need_tool
from support.paths import ROOT

LACKS = {
    "package": lambda: need_package("absent_package"),
    "tool": lambda: need_tool("absent-tool"),
    "path": lambda: need_path(ROOT / "absent"),
    "model": lambda: benchmark_model("magika"),
}


def outcome(need):
    """Both are caught, since a skip that got away would pass unseen."""
    try:
        need()
    except (pytest.skip.Exception, pytest.fail.Exception) as raised:
        return raised
    return None


@pytest.mark.parametrize(("ci", "expected"), [("true", pytest.fail), ("", pytest.skip)])
@pytest.mark.parametrize("lack", LACKS)
def test_a_lack_is_named(lack, ci, expected, monkeypatch):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setattr(models, "SHARED", ROOT / "absent")
    raised = outcome(LACKS[lack])
    assert isinstance(raised, expected.Exception) and "absent" in str(raised)


def test_what_is_there_lets_a_test_go_on():
    assert not outcome(lambda: (need_package("numpy"), need_tool("sh"), need_path(ROOT)))


def test_no_test_skips_for_a_package_on_its_own():
    files = [path for path in (ROOT / "tests/python").rglob("*.py") if not path.samefile(__file__)]
    assert files
    assert [path for path in files if "importorskip" in path.read_text()] == []
