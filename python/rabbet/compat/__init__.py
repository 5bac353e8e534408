"""Modules that stand in for other runtimes: `onnxruntime` and `litert`.

`python -m rabbet.compat SCRIPT [ARGS]` runs an unchanged program on them.
"""
