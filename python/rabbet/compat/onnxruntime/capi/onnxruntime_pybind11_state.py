from typing import Any

from rabbet.compat.onnxruntime import *  # noqa: F403
from rabbet.compat.onnxruntime import NotImplemented as NotImplemented
from rabbet.compat.onnxruntime import _installed


def __getattr__(name: str) -> Any:
    """The installed package's quantizers pack their weights with compiled functions of its own."""
    if name.startswith(("quantize_", "pack_")) and _installed.folder():
        return getattr(_installed.compiled_module(), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
