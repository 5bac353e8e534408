"""What a test needs and a machine may lack: a package, a tool, a model or a built program.

The lack skips the test on a user's machine, and fails it with CI=true. Only what no installation
would supply, such as a CUDA device, is skipped with `pytest.skip`.
"""

import os
import shutil
from importlib.util import find_spec

import pytest


def missing(reason):
    __tracebackhide__ = True  # The report names the test's line.
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}, and with CI=true nothing may be missing", pytrace=False)
    pytest.skip(reason)


def need_package(name):
    __tracebackhide__ = True
    if not find_spec(name):
        missing(f"the package {name} is not installed")


def need_tool(name):
    __tracebackhide__ = True
    if not shutil.which(name):
        missing(f"the tool {name} is not installed")


def need_path(path):
    __tracebackhide__ = True
    if not path.exists():
        missing(f"{path} does not exist")
    return path


def benchmark_model(name):
    """The path of one of the benchmark's models."""
    __tracebackhide__ = True
    from bench import models

    try:
        return models.path(name)
    except models.Unavailable as reason:
        missing(str(reason))
