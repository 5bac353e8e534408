"""The pytest plugin that chooses which tests run without `--all`.

Tests marked `all_only` are left out, and of those marked `slow` a sample runs. Its seed follows the
commit, so that over time every slow test has its turn.
"""

import os
import random
import subprocess
from collections import defaultdict

import pytest

DEFAULT_SHARE = 0.1
SEED_WITHOUT_GIT = "0"
# Through it the seed reaches xdist's workers and the C++ tests.
SEED_VARIABLE = "RABBET_TEST_SEED"


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every test, not a sample")
    parser.addoption("--seed", help=f"of the sample; by default ${SEED_VARIABLE}, or the commit")


def commit_of(folder):
    if not (folder / ".git").exists():  # Git would answer for a checkout around the folder.
        return None
    try:
        head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True)
    except FileNotFoundError:
        return None
    return None if head.returncode else head.stdout.decode()[:8]


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "slow(share, group): without --all, only this share of the group runs, and at least one."
        " A group is the tests of one file that give the same arguments.",
    )
    config.addinivalue_line(
        "markers",
        "all_only: runs only with --all, since it takes minutes or needs what only"
        " `make test-all` installs or builds",
    )
    given = config.option.seed or os.environ.get(SEED_VARIABLE)
    config.option.seed = given or commit_of(config.rootpath) or SEED_WITHOUT_GIT
    os.environ[SEED_VARIABLE] = config.option.seed


def pytest_report_header(config):
    return f"seed: {config.option.seed}"


def pytest_terminal_summary(terminalreporter, config):
    """Unlike the header, this is also printed with -q."""
    seed = config.option.seed
    terminalreporter.write_line(
        f"seed: {seed} (repeat with make test SEED={seed}, or --seed={seed})"
    )


def outside_the_sample(items, seed):
    groups = defaultdict(list)
    for item in items:
        if marker := item.get_closest_marker("slow"):
            file = item.nodeid.partition("::")[0]
            share = marker.kwargs.get("share", DEFAULT_SHARE)
            groups[file, marker.kwargs.get("group"), share].append(item)
    for (file, group, share), tests in groups.items():
        random.Random(f"{seed} {file} {group}").shuffle(tests)
        yield from tests[max(1, round(share * len(tests))) :]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """A test that is named with `::` always runs, and so does a slow one that -k selects."""
    if config.option.all or any("::" in argument for argument in config.args):
        return
    dropped = {item for item in items if item.get_closest_marker("all_only")}
    if not config.option.keyword:
        rest = [item for item in items if item not in dropped]
        dropped.update(outside_the_sample(rest, config.option.seed))
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]
