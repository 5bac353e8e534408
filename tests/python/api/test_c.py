"""The C interface, from a C program built against the library that the module has loaded."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rabbet
from onnx import parser
from support.onnx_builder import Graph
from support.paths import loaded_library


def test_a_c_program(tmp_path, c_program):
    g = Graph()
    y = g.Scale(g.input("x", ["n", 2]), domain="my", factor=3.0)
    swap = np.float32([[0, 1], [1, 0]])
    z = g.MatMul(g.MatMul(y, swap), -swap)
    (path := tmp_path / "model.onnx").write_bytes(g.build(y, z, purpose="test"))
    assert c_program("api_test", path).strip() == rabbet.__version__


def test_strings_and_containers(tmp_path, c_program):
    model = parser.parse_model("""<ir_version: 10, opset_import: ["": 20, "ai.onnx.ml": 1]>
    g (string[2] words, seq(float) rows, map(string, float) weights, optional(float) spare)
      => (string[2] longer, seq(float) more, seq(map(int64, float)) scores, optional(float) none) {
      longer = StringConcat(words, words)
      row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["cat", "dog"]>(weights)
      more = SequenceInsert(rows, row)
      scores = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5]>(row)
      none = Identity(spare)
    }""")
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    c_program("objects_test", path)


def test_the_released_abi_stands(tmp_path, link_flags):
    source = Path(__file__).with_name("released_abi.c")
    command = ["cc", "-std=c11", "-Werror", source, *link_flags, "-o", tmp_path / "program"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "setting",
    [
        *("backend cpu", "threads 1", "precision f16", "memory_limit min", "copy_file 1", "seed 1"),
        *("extra_output inner", "signature add", "timeout 1", "pin Relu=cpu", "limits.nodes 9"),
    ],
)
def test_takes_each_option_of_the_docs(setting):
    library, options = ctypes.CDLL(loaded_library()), ctypes.c_void_p()
    assert library.rabbet_options_create(ctypes.byref(options)) == 0
    status = library.rabbet_options_set(options, *setting.encode().split())
    library.rabbet_options_destroy(options)
    assert status == 0
