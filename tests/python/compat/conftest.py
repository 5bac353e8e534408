import subprocess

import onnxruntime as real
import pytest
import rabbet.compat.onnxruntime as ours
from support.environments import python_without_peers


@pytest.fixture(params=[real, ours], ids=["real", "ours"])
def ort(request):
    """Each test that takes this passes on ONNX Runtime too."""
    return request.param


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """An interpreter that has neither ONNX Runtime nor LiteRT installed."""
    python = python_without_peers(tmp_path_factory.mktemp("bare"))
    check = "import numpy, importlib.util as u; assert not u.find_spec('onnxruntime')"
    subprocess.run([python, "-c", check], check=True)
    return python
