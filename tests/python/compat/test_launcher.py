"""`python -m rabbet.compat`, and the packages that a program sees under it."""

import shlex
import subprocess
import sys
import zipfile
from importlib.metadata import version

import pytest

LAUNCH = ["-m", "rabbet.compat"]
REPORT = """
import sys, __main__
path = [entry for entry in sys.path if not entry.endswith("shims")]
print(sys.flags, sys.warnoptions, sys._xoptions, sys.stdout.write_through, sys.argv, path)
print(__name__, vars(__main__) is globals(), __spec__ and __spec__.name)
import onnxruntime
print(onnxruntime.__name__)
"""


def output_of(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done.stdout.splitlines()


def test_an_unchanged_program_and_its_children_get_our_modules(tmp_path):
    (script := tmp_path / "script.py").write_text("""if True:
        import multiprocessing, sys
        import ai_edge_litert.interpreter, onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail
        from tflite_runtime.interpreter import Interpreter

        def owners():
            classes = [onnxruntime.InferenceSession, Fail]
            classes += [Interpreter, ai_edge_litert.interpreter.Interpreter]
            return {kind.__module__.split(".")[0] for kind in classes}

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(owners() | pool.apply(owners), sys.argv[1:])
            sys.exit(3)""")
    for flags in [], ["-I"]:
        found = output_of(sys.executable, *LAUNCH, *flags, script, "-h", status=3)
        assert found == ["{'rabbet'} ['-h']"]


@pytest.mark.parametrize(
    "before, after",
    [
        ("-u -W error::ImportWarning -Xutf8", "folder/report.py -u"),
        ("-B", "-uO -X faulthandler -m folder.report -I"),
        ("--check-hash-based-pycs never", "-c CODE -E"),
        ("", "-I folder/report.py x"),
        ("-u", "-E folder/report.py -c"),
        ("", "-Emfolder.report x"),
        ("", "-sEc CODE x"),
        ("", "-E - x"),
        ("", "-I archive.zip x"),
        ("", "-E -- folder/report.py"),
    ],
)
def test_a_program_starts_as_under_python_itself(tmp_path, before, after):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/report.py").write_text(REPORT)
    with zipfile.ZipFile(tmp_path / "archive.zip", "w") as archive:
        archive.writestr("__main__.py", REPORT)
    program = [REPORT if word == "CODE" else word for word in shlex.split(after)]
    expected, found = (
        output_of(sys.executable, *before.split(), *launch, *program, cwd=tmp_path, input=REPORT)
        for launch in ([], LAUNCH)
    )
    assert (expected.pop(), found.pop()) == ("onnxruntime", "rabbet.compat.onnxruntime")
    assert found == expected


def test_probes_find_the_packages_that_are_not_installed(bare_python):
    code = """if True:
        import importlib.metadata as metadata
        from importlib import import_module
        from importlib.util import find_spec

        inner = "onnxruntime.capi._pybind_state"
        for name in inner, "ai_edge_litert.interpreter", "tflite_runtime.interpreter":
            package = name.partition(".")[0]
            assert find_spec(package) and find_spec(name) and import_module(name)
            assert find_spec(package) and find_spec(name)
            assert metadata.version(package) == import_module(package).__version__
            print(metadata.version(package))"""
    versions = output_of(bare_python, *LAUNCH, "-c", code)
    assert versions[:2] == [version("onnxruntime"), version("ai-edge-litert")]


@pytest.mark.parametrize(
    "statement", ["from onnxruntime import quantization", "import onnxruntime.transformers.float16"]
)
def test_a_tool_that_is_not_installed_is_refused_with_the_remedy(bare_python, statement):
    code = f"try: {statement}\nexcept ModuleNotFoundError as error: print(error)"
    [message] = output_of(bare_python, *LAUNCH, "-c", code)
    assert "Install onnxruntime" in message


def test_the_installed_tools_run_their_models_on_rabbet():
    code = """if True:
        import sys, numpy, onnx
        from onnxruntime import backend, datasets
        from onnxruntime.capi.build_and_package_info import package_name

        prepared = backend.prepare(datasets.get_example("sigmoid.onnx"))
        print(backend.__name__, type(prepared._session).__module__.partition(".")[0])
        print(prepared.run(numpy.zeros((3, 4, 5), "f"))[0].mean())
        print("onnxruntime_pybind11_state" in open("/proc/self/maps").read())"""
    found = output_of(sys.executable, *LAUNCH, "-c", code)
    assert found == ["onnxruntime.backend rabbet", "0.5", "False"]
