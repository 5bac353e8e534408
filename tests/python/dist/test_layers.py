"""Includes point one way, toward base."""

import re
from pathlib import PurePath

from support.paths import ROOT

SOURCES = ROOT / "src"
CORE = "base ir"
CPU, GPU, DECODER = "backend/cpu", "backend/gpu", "formats/decoder"
# For each folder of src/, the others that it may include from. A subfolder inherits nothing.
MAY_INCLUDE = {
    "base": "",
    "ir": "base ir/plain",
    "ir/plain": CORE,
    "text": "",
    "ops": CORE,
    "ops/gradient": f"{CORE} ops",
    "formats": CORE,
    "formats/onnx": f"{CORE} ops formats",
    "formats/onnx/ops": f"{CORE} text ops ops/gradient formats/onnx",
    "formats/onnx/write": f"{CORE} ops formats formats/onnx",
    "formats/onnx/tuning": f"{CORE} formats formats/onnx formats/onnx/write",
    "formats/onnx/ml": f"{CORE} ops formats/onnx",
    "formats/tflite": f"{CORE} ops formats formats/tflite/ops formats/tflite/write",
    "formats/tflite/tuning": f"{CORE} formats formats/tflite formats/tflite/ops"
    " formats/tflite/write",
    "formats/tflite/write": f"{CORE} formats formats/tflite formats/tflite/ops",
    "formats/tflite/ops": f"{CORE} ops formats/tflite",
    "formats/package": f"{CORE} formats formats/tflite",
    "formats/gguf": f"{CORE} formats",
    "formats/safetensors": f"{CORE} formats",
    DECODER: f"{CORE} ops formats formats/gguf formats/safetensors",
    f"{DECODER}/exported": f"{CORE} ops passes formats {DECODER} formats/onnx",
    "formats/encoder": f"{CORE} ops formats {DECODER}",
    "passes": CORE,
    "plan": f"{CORE} plan/packer",
    "plan/bands": f"{CORE} plan",
    "plan/packer": "base",
    "backend": f"{CORE} plan",
    "backend/reference": f"{CORE} plan backend",
    CPU: f"{CORE} passes plan backend backend/reference {CPU}/bf16 {CPU}/kernels",
    f"{CPU}/simd": f"{CORE} {CPU}",
    f"{CPU}/parts": f"{CORE} plan {CPU} {CPU}/simd",
    f"{CPU}/kernels": f"{CORE} plan backend/reference {CPU} {CPU}/simd {CPU}/parts {CPU}/bf16",
    f"{CPU}/bf16": f"{CORE} plan {CPU} {CPU}/simd {CPU}/parts",
    f"{CPU}/gradients": f"{CORE} plan {CPU} {CPU}/simd {CPU}/parts",
    f"{CPU}/integer": f"{CORE} plan {CPU} {CPU}/simd {CPU}/parts",
    f"{CPU}/planes": f"{CORE} plan {CPU} {CPU}/simd {CPU}/parts",
    GPU: f"{CORE} passes plan backend {GPU}/drivers {GPU}/writer {GPU}/kernels",
    f"{GPU}/drivers": "base backend",
    f"{GPU}/drivers/cuda": f"base {GPU}/drivers",
    f"{GPU}/drivers/opencl": f"base {GPU}/drivers",
    f"{GPU}/writer": f"{CORE} plan {GPU}/drivers",
    f"{GPU}/kernels": f"{CORE} {GPU}/writer {GPU}/kernels/cuda",
    f"{GPU}/kernels/cuda": f"{CORE} {GPU}/writer {GPU}/kernels",
    "compile": f"{CORE} formats plan backend",
    "runtime": f"{CORE} formats backend compile",
    "report": f"{CORE} formats plan backend compile runtime",
    "language": "base text runtime language/tokenizer",
    "language/tokenizer": f"base text formats formats/gguf {DECODER}",
    "tune": f"{CORE} formats report runtime tune/language tune/network",
    "tune/language": f"{CORE} formats formats/gguf {DECODER} runtime tune"
    " language language/tokenizer",
    "tune/network": f"{CORE} passes formats runtime tune",
    "tune/train": f"{CORE} ops ops/gradient passes formats formats/safetensors backend compile"
    " report runtime tune",
    "c": "base runtime",
}
# Only these know which formats and backends there are, each by its one public header.
REGISTERED = {
    "formats/onnx/source.cpp": "formats/onnx/tuning/tuning.h formats/onnx/write/writer.h",
    "formats/tflite/source.cpp": "formats/tflite/tuning/tuning.h",
    "formats/registry.cpp": "formats/onnx/onnx.h formats/tflite/tflite.h formats/package/package.h"
    f" {DECODER}/open.h {DECODER}/exported/exported.h formats/encoder/encoder.h",
    "backend/registry.cpp": f"{CPU}/cpu.h {GPU}/gpu.h backend/reference/reference.h",
}
# All else that the command and the module need is in the public headers.
BORROWED = {
    "cli": "base/byte_order_mark.h base/small_float.h base/json.h"
    " plan/packer/packer.h plan/packer/problem.h",
    "python": "base/dtype.h base/scope_exit.h",
}


def sources(folder):
    return [path for path in folder.rglob("*") if path.suffix in (".h", ".cpp")]


def includes(path):
    return re.findall(r'^ *# *include "(.*)"', path.read_text(), re.MULTILINE)


def may_include(file, header):
    folder = str(PurePath(file).parent)
    allowed = [folder, *MAY_INCLUDE[folder].split()]
    return str(PurePath(header).parent) in allowed or header in REGISTERED.get(file, "").split()


def test_every_folder_has_a_row():
    assert {str(path.parent.relative_to(SOURCES)) for path in sources(SOURCES)} == set(MAY_INCLUDE)


def test_includes_point_toward_base():
    files = {str(path.relative_to(SOURCES)): includes(path) for path in sources(SOURCES)}
    assert [(f, h) for f, headers in files.items() for h in headers if not may_include(f, h)] == []


def test_a_subfolder_is_not_its_parent():
    assert may_include("runtime/frame.cpp", "backend/backend.h")
    assert not may_include("runtime/frame.cpp", "backend/gpu/gpu.h")
    assert not may_include("formats/onnx/lower.cpp", "formats/tflite/model.h")


def test_the_command_and_the_module_stand_on_the_public_headers():
    for folder, allowed in BORROWED.items():
        headers = {header for path in sources(ROOT / folder) for header in includes(path)}
        assert {header for header in headers if (SOURCES / header).exists()} == set(allowed.split())
