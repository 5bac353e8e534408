from rabbet.compat import onnxruntime

onnxruntime._register_as(__name__)
