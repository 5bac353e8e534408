"""The backends on which tests run."""

import pytest
import rabbet

from support import gpu_cases

DEVICES = [d["backend"] for d in rabbet.devices() if d["backend"].startswith(("opencl", "cuda"))]
CUDA = ["cuda"] if "cuda:0" in DEVICES else []

# A GPU takes a second to compile a few kernels, so only some tests run on one.
on_the_host = pytest.mark.parametrize("backend", ["reference", "cpu"])
everywhere = pytest.mark.parametrize(
    "backend", ["reference", "cpu", pytest.param("opencl", marks=pytest.mark.slow)]
)


def need_fused_kernels(device):
    """PoCL 4 to 6 get their parts, as they do for plain attention."""
    source, feeds = gpu_cases.make("attention_odd")
    if any(
        step["kind"] == "softmax" for step in rabbet.load(source, device).plan(feeds())["steps"]
    ):
        pytest.skip("this driver miscompiles loops with barriers")
