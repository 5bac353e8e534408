"""Finds the rabbet that these shims belong to, where a flag or another folder has hidden it."""

import sys
from importlib.util import find_spec
from pathlib import Path

if not find_spec("rabbet"):
    sys.path.append(str(Path(__file__).parents[3]))
