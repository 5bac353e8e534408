"""Runs ONNX, TFLite, circle and language models on the device, fast and in little memory.

model = rabbet.load("model.onnx")
outputs = model.run({"x": x})
"""

from importlib import import_module

from rabbet import _core
from rabbet._core import DeviceTensor, Error, __version__
from rabbet._model import Context, Model, devices, inspect, load
from rabbet._operator import Operator, TensorType
from rabbet._quantize import quantize
from rabbet._tensors import Quantization, TensorInfo
from rabbet._train import Evaluation, Trainer

__all__ = [
    "Context",
    "DeviceTensor",
    "Error",
    "Evaluation",
    "Model",
    "Operator",
    "Quantization",
    "TensorInfo",
    "TensorType",
    "Trainer",
    "__version__",
    "devices",
    "inspect",
    "load",
    "quantize",
]

if hasattr(_core, "LanguageModel"):  # A build may leave it out.
    from rabbet._language import Batch, Generation, LanguageModel, Sequence, load_language_model

    __all__ += ["Batch", "Generation", "LanguageModel", "Sequence", "load_language_model"]


def __getattr__(name: str) -> object:
    """`rabbet.onnx_backend` needs the onnx package, so it is imported when first used."""
    if name == "onnx_backend":
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
