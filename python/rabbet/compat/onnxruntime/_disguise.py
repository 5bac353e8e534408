"""Makes the drop-in the package `onnxruntime`, with the tool folders of the real one."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from rabbet.compat import onnxruntime
from rabbet.compat.onnxruntime import _installed, capi

_NAME = "onnxruntime"
_TOOLS = "backend", "datasets", "quantization", "tools", "transformers"


class _AbsentTools(Loader):
    """The last of the finders. It says why a tool cannot be imported."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parts = name.split(".")
        is_tool = len(parts) > 1 and parts[0] == _NAME and parts[1] in _TOOLS
        return ModuleSpec(name, self) if is_tool else None

    def exec_module(self, module: ModuleType) -> None:
        raise ModuleNotFoundError(
            f"{module.__name__} is one of ONNX Runtime's tools, which rabbet does not have. "
            "Install onnxruntime beside it; rabbet still runs the models.",
            name=module.__name__,
        )


def _tool(name: str) -> ModuleType:
    """Else `from onnxruntime import tools` would load a second copy, under rabbet's own name."""
    if name not in _TOOLS:
        raise AttributeError(f"module '{_NAME}' has no attribute '{name}'")
    return import_module(f"{_NAME}.{name}")


def take_name() -> None:
    sys.modules.update({_NAME: onnxruntime, f"{_NAME}.capi": capi})
    sys.modules.update({f"{_NAME}.capi.{name}": getattr(capi, name) for name in capi.__all__})
    vars(onnxruntime)["__getattr__"] = _tool
    if real := _installed.folder():
        onnxruntime.__path__.append(str(real))
        capi.__path__.append(str(real / "capi"))
    else:
        onnxruntime.__path__.append(str(Path(__file__).with_name("stand_ins")))
        sys.meta_path.append(_AbsentTools())
