"""Where the checkout and the library lie."""

from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def loaded_library():
    """The path of the shared library under the module."""
    import_module("rabbet")
    mapped = Path("/proc/self/maps").read_text().splitlines()
    return Path(next(line.split(maxsplit=5)[5] for line in mapped if "/librabbet." in line))
