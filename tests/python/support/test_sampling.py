"""Which tests run without --all, shown on a small suite in a folder of its own."""

import os
import re
import subprocess
import sys
from collections import Counter

import pytest

from support.needs import need_tool
from support.paths import ROOT

SUITE = """
import pytest

def test_quick(): pass

@pytest.mark.slow
@pytest.mark.parametrize("n", range(50))
def test_many(n): pass

@pytest.mark.slow(group="few")
@pytest.mark.parametrize("n", range(2))
def test_few(n): pass

@pytest.mark.slow(group="few")
@pytest.mark.all_only
def test_heavy(): pass
"""


@pytest.fixture
def run(tmp_path):
    """Gives the seed that was printed, and the tests that passed."""
    (tmp_path / "test_suite.py").write_text(SUITE)
    (tmp_path / "pytest.ini").touch()
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(ROOT / "tests/python"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }

    def run(*options, **variables):
        command = [sys.executable, "-m", "pytest", "-p", "support.sampling", "-qrp", *options]
        text = subprocess.check_output(
            command, cwd=tmp_path, env=environment | variables, text=True
        )
        assert "skipped" not in text
        return re.search(r"^seed: (\w+)", text, re.M)[1], set(
            re.findall(r"PASSED \S+::(\S+)", text)
        )

    return run


def counts(tests):
    return Counter(name.partition("[")[0] for name in tests)


def test_each_group_gives_its_share_and_at_least_one(run):
    seed, tests = run()
    assert (seed, counts(tests)) == ("0", {"test_quick": 1, "test_many": 5, "test_few": 1})


def test_only_all_or_its_name_runs_a_test_that_is_all_only(run):
    assert len(run("--all")[1]) == 54
    assert counts(run("-k", "few or heavy")[1]) == {"test_few": 2}
    assert run("test_suite.py::test_heavy")[1] == {"test_heavy"}


def test_the_seed_follows_the_commit_and_repeats_a_sample(run, tmp_path):
    need_tool("git")
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    samples = []
    for message in "first", "second":
        subprocess.run(
            [*git, "commit", "-qm", message, "--allow-empty", "--no-gpg-sign"], check=True
        )
        samples.append(run())
        assert samples[-1][0] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)[:8]
    first, second = samples
    assert first[1] != second[1]
    assert run(RABBET_TEST_SEED=first[0]) == first
    assert run("--seed", first[0], "-p", "xdist", "-n", "2", RABBET_TEST_SEED="other") == first
