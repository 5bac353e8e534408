"""Where the checkout, the library and the models lie."""

from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]


def loaded_library():
    """The path of the shared library under the module."""
    import_module("rabbet")
    mapped = Path("/proc/self/maps").read_text().splitlines()
    return Path(next(line.split(maxsplit=5)[5] for line in mapped if "/librabbet." in line))


def benchmark_model(name):
    """The path of one of the benchmark's models. The test is skipped if it cannot be had."""
    from bench import models

    try:
        return models.path(name)
    except models.Unavailable as reason:
        pytest.skip(str(reason))
