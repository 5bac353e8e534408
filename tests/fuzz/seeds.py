"""Writes the fuzzers' first inputs: `python tests/fuzz/seeds.py FOLDER`.

The models are those that the tests load, ONNX's own node tests, and tiny language models.
"""

import hashlib
import io
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
import rabbet
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

MOST_BYTES = 8192
TESTS = Path(__file__).parents[1] / "python"
MODEL_TESTS = [
    "cpu/test_float_kernels.py",
    *(f"onnx/test_{name}.py" for name in ("operators", "control", "files", "aliasing")),
    *(
        f"onnx/test_{name}.py"
        for name in ("ml_operators", "runtime_operators", "strings", "training")
    ),
    *(f"tflite/test_{name}.py" for name in ("operators", "graphs", "custom", "errors", "packages")),
]


def save(target, content):
    if len(content) <= MOST_BYTES:
        folder = Path(sys.argv[1]) / target
        folder.mkdir(parents=True, exist_ok=True)
        (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)


def save_model(model, *_arguments, **_options):
    """Stands for `rabbet.load`, and ends the test."""
    if not isinstance(model, bytes) and Path(model).is_dir():
        with tempfile.TemporaryDirectory() as folder:
            model = Path(shutil.make_archive(f"{folder}/package", "zip", model)).read_bytes()
    content = model if isinstance(model, bytes) else Path(model).read_bytes()
    is_tflite = content[4:8] in (b"TFL3", b"CIR0")
    save("package" if content[:2] == b"PK" else "tflite" if is_tflite else "onnx", content)
    pytest.skip()


def save_node_tests():
    """Small inputs after the first become constants, which the mutator can reach."""
    warnings.simplefilter("ignore")
    for case in load_model_tests(kind="node"):
        if case.model is None or "_expanded" in case.name:
            continue
        save("onnx", case.model.SerializeToString())
        graph = case.model.graph
        for port, value in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
            if isinstance(value, np.ndarray | np.generic) and value.size <= 16:
                graph.initializer.append(numpy_helper.from_array(np.asarray(value), port.name))
                graph.input.remove(port)
        save("onnx", case.model.SerializeToString())


def save_arrays():
    for dtype in ["<f4", ">f8", "<f2", "i1", ">u2", "<i8", "?", "<U2", ">U1", "S3"]:
        for shape in [(), (0, 3), (5,), (2, 3, 2)]:
            array = np.ones(shape, dtype).T
            for write in [np.save, np.savez, np.savez_compressed]:
                write(file := io.BytesIO(), array)
                save("npy", file.getvalue())


def save_language_seeds():
    sys.path += [str(TESTS), str(TESTS.parents[1])]
    from language_seeds import SEEDS

    with tempfile.TemporaryDirectory() as folder:
        for target, seeds in SEEDS.items():
            for _, content in seeds(Path(folder)):
                save(target, content)


if __name__ == "__main__":
    save_arrays()
    save_language_seeds()
    save_node_tests()
    rabbet.load = save_model
    files = [str(TESTS / name) for name in MODEL_TESTS]
    pytest.main([*files, "-q", "--tb=no", "--no-summary", "-k", "not opencl and not reference"])
    # The tests' own verdicts mean nothing here, so see that they gave models.
    for target in "tflite", "package":
        if not (Path(sys.argv[1]) / target).exists():
            sys.exit(f"the tests gave no input for the {target} fuzzer")
