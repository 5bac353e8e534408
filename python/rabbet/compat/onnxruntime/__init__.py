"""ONNX Runtime's Python interface, on rabbet: `import rabbet.compat.onnxruntime as ort`."""

from importlib import import_module
from typing import Any

import rabbet
from rabbet.compat.onnxruntime._binding import IOBinding
from rabbet.compat.onnxruntime._errors import (
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoaded,
    NoModel,
    NoSuchFile,
    RuntimeException,
)

# Not in `__all__`, or a star import would hide Python's constant of this name.
from rabbet.compat.onnxruntime._errors import NotImplemented as NotImplemented
from rabbet.compat.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from rabbet.compat.onnxruntime._providers import (
    get_all_providers,
    get_available_providers,
    get_device,
)
from rabbet.compat.onnxruntime._session import InferenceSession, ModelMetadata, NodeArg, set_seed
from rabbet.compat.onnxruntime._values import OrtValue

__all__ = [
    "EPFail",
    "EngineError",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoaded",
    "ModelMetadata",
    "NoModel",
    "NoSuchFile",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

__version__ = "1.32.0"
"""The release of ONNX Runtime whose interface this follows."""


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"rabbet {rabbet.__version__}"


def _no_effect(*arguments: Any, **options: Any) -> None:
    """Has no effect: rabbet has no log, telemetry, global pool or libraries to preload."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _no_effect
set_default_logger_severity = set_default_logger_verbosity = _no_effect
set_global_thread_pool_sizes = _no_effect

# Last, since its modules take their names from this one.
import_module(f"{__name__}.capi")
