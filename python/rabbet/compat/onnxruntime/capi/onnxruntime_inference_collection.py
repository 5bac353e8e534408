from rabbet.compat.onnxruntime import *  # noqa: F403
from rabbet.compat.onnxruntime import InferenceSession

Session = InferenceSession
