"""The C interface, from a C program built against the library that the module has loaded."""

import subprocess
from pathlib import Path

import rabbet
from helpers import ROOT, Graph


def test_a_c_program(tmp_path):
    g = Graph()
    y = g.Scale(g.input("x", ["n", 2]), domain="my", factor=3.0)
    (tmp_path / "model.onnx").write_bytes(g.build(y, g.Neg(y), purpose="test"))
    mapped = Path("/proc/self/maps").read_text().splitlines()
    library = Path(next(line.split(maxsplit=5)[5] for line in mapped if "/librabbet." in line))
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'include'}"]
    source, program = ROOT / "tests/c/api_test.c", tmp_path / "api_test"
    link = [library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["cc", *flags, source, *link, "-o", program], check=True)
    done = subprocess.run([program, tmp_path / "model.onnx"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.strip() == rabbet.__version__
