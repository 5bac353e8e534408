"""Runs ONNX, TFLite and circle models on the device, fast and in little memory.

model = rabbet.load("model.onnx")
outputs = model.run({"x": x})
"""

from rabbet._core import DeviceTensor, Error, __version__
from rabbet._model import Context, Model, devices, load
from rabbet._operator import Operator, TensorType
from rabbet._tensors import Quantization, TensorInfo

__all__ = [
    "Context",
    "DeviceTensor",
    "Error",
    "Model",
    "Operator",
    "Quantization",
    "TensorInfo",
    "TensorType",
    "__version__",
    "devices",
    "load",
]
