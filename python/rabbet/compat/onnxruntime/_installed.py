"""The real onnxruntime package, if it lies behind the shim on the module path."""

import os
import pkgutil
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType


@cache
def folder() -> Path | None:
    folders = map(Path, pkgutil.extend_path([], "onnxruntime"))
    return next((each for each in folders if (each / "capi/_ld_preload.py").is_file()), None)


@cache
def compiled_module() -> ModuleType:
    """Its library, which is loaded only to pack weights and never runs a model."""
    spec = PathFinder.find_spec("onnxruntime_pybind11_state", [f"{folder()}/capi"])
    if not (spec and spec.loader):
        raise ImportError(f"the onnxruntime in {folder()} has no library for this Python")
    # The drop-in has no telemetry, so a program's call to end it would not reach this library.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
