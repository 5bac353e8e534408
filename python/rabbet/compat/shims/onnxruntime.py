import _reach_rabbet  # noqa: F401

from rabbet.compat.onnxruntime import _disguise

_disguise.take_name()
