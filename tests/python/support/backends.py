"""The backends on which tests run."""

import pytest
import rabbet

DEVICES = [d["backend"] for d in rabbet.devices() if d["backend"].startswith(("opencl", "cuda"))]
CUDA = ["cuda"] if "cuda:0" in DEVICES else []

# A GPU takes a second to compile a few kernels, so only some tests run on one.
on_the_host = pytest.mark.parametrize("backend", ["reference", "cpu"])
everywhere = pytest.mark.parametrize(
    "backend", ["reference", "cpu", pytest.param("opencl", marks=pytest.mark.slow)]
)
