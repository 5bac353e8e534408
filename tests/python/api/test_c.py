"""The C interface, from a C program built against the library that the module has loaded."""

import subprocess

import numpy as np
import rabbet
from support.onnx_builder import Graph
from support.paths import ROOT


def test_a_c_program(tmp_path, link_flags):
    g = Graph()
    y = g.Scale(g.input("x", ["n", 2]), domain="my", factor=3.0)
    swap = np.float32([[0, 1], [1, 0]])
    z = g.MatMul(g.MatMul(y, swap), -swap)
    (tmp_path / "model.onnx").write_bytes(g.build(y, z, purpose="test"))
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    source, program = ROOT / "tests/c/api_test.c", tmp_path / "api_test"
    subprocess.run(["cc", *flags, source, *link_flags, "-o", program], check=True)
    done = subprocess.run([program, tmp_path / "model.onnx"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.strip() == rabbet.__version__
