"""The fuzzers' programs, which `make test-all` builds with AddressSanitizer and UBSan."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support.needs import missing
from support.paths import ROOT

pytestmark = pytest.mark.all_only

CASES = ROOT / "tests/fuzz/cases"
TARGETS = ["onnx", "tflite", "package", "gguf", "safetensors", "tokenizer", "npy", "csv"]
BOUNDS = ["-timeout=60", "-malloc_limit_mb=256", "-max_len=16384", "-entropic=0"]


@pytest.fixture
def run(tmp_path):
    if "RABBET_FUZZERS" not in os.environ:
        missing("RABBET_FUZZERS does not name the build of `make build-fuzzers`")
    folder = Path(os.environ["RABBET_FUZZERS"]).resolve()

    def run(program, *arguments):
        # libFuzzer limits its peak memory, and a direct child would inherit this process's.
        command = ["timeout", "1800", folder / program, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize("target", TARGETS)
def test_small_cases(run, target):
    cases = sorted((CASES / target).iterdir())
    assert run(f"fuzz_{target}", *BOUNDS, *cases).count("\nExecuted ") == len(cases) > 0


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("target", TARGETS)
def test_mutations_of_them(run, tmp_path, target, seed):
    report = run(f"fuzz_{target}", *BOUNDS, f"-seed={seed}", "-runs=500", tmp_path, CASES / target)
    assert "Done 500 runs" in report


def test_the_cpp_tests(run, monkeypatch):
    # They replace only some forms of `new`.
    monkeypatch.setenv("ASAN_OPTIONS", "alloc_dealloc_mismatch=0")
    monkeypatch.setenv("RABBET_TEST_PERCENT", "10")
    # Real models are slow without optimisation, and the sanitizer changes what is allocated.
    left_out = "ModelPlans.*:Runtime.ThePlanTellsTheBytesThatAreAllocated"
    report = run("tests/cpp/rabbet_tests", f"--gtest_filter=-{left_out}")
    assert re.search(r"PASSED  \] [1-9]", report)
