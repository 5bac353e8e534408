"""Devices that cannot be used: too old, lacking a feature, or left in the parent of a fork."""

import ctypes
import subprocess
import sys
import warnings

import numpy as np
import pytest
import rabbet
import rabbet.compat.onnxruntime as ort
from rabbet import DeviceTensor
from support.arrays import assert_same
from support.backends import DEVICES
from support.drivers import under
from support.forks import in_child
from support.gpu_cases import make
from support.onnx_builder import Graph, ort_run

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
X = np.arange(3, dtype=np.float32)
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def negation():
    g = Graph()
    return g.build(g.Neg(g.input("x", [3]), outputs=["y"]))


def fails_as_device(cause, call, *arguments, **options):
    with pytest.raises(rabbet.Error, match=cause) as failure:
        call(*arguments, **options)
    assert failure.value.kind == "device"


def assert_passed_over(device, cause):
    fails_as_device(cause, rabbet.load, negation(), device)
    fails_as_device(cause, rabbet.load, negation(), f"{device},cpu", pins={"Neg": device})
    assert not any(each["backend"].startswith(device) for each in rabbet.devices())
    model = rabbet.load(negation(), f"{device},cpu")
    assert_same(model.run({"x": X})["y"], -X)
    [step] = model.plan()["steps"]
    assert step["backend"] == "cpu" and cause in step["reason"]
    [step] = rabbet.load(negation(), "auto").plan()["steps"]
    assert not step["backend"].startswith(device)


def test_a_list_passes_over_absent_devices_but_not_over_mistakes():
    assert_passed_over("opencl:99", "no device opencl:99")
    fails_as_device("opencl:98.*opencl:99", rabbet.load, negation(), "opencl:98,opencl:99")
    with pytest.raises(rabbet.Error, match="unknown device"):
        rabbet.load(negation(), "opencl:x,cpu")


def lacking_opencl(driver):
    driver.is_gpu = 1
    for driver.lacks, cause in enumerate(["a compiler", "64-bit integers", "OpenCL C 1.2"], 1):
        assert_passed_over("opencl", cause)


def test_an_opencl_device_that_lacks_a_feature(tmp_path):
    under("opencl", tmp_path, lacking_opencl)


def attend_on_pocl(driver, version):
    driver.pocl = version
    source, feeds = make("attention_odd")
    model = rabbet.load(source, "opencl")
    assert_same(model.run(feeds(0)), ort_run(source, feeds(0)))
    return {step["kind"] for step in model.plan()["steps"]}


@pytest.mark.slow
@pytest.mark.parametrize("version", [5, 6])
def test_a_driver_that_miscompiles_attention_gets_its_parts(tmp_path, version):
    kinds = under("opencl", tmp_path, attend_on_pocl, version)
    assert "softmax" in kinds and "attention" not in kinds


def aging_cuda(driver):
    """The stand-in for NVRTC is version 13, and knows only compute capability 9.0."""
    library = ctypes.CDLL("libcuda.so.1")
    major, version = (ctypes.c_int.in_dll(library, name) for name in ("major", "driver_version"))
    assert (ort.get_available_providers(), ort.get_device()) == ([CUDA, CPU], "GPU")
    assert ort.InferenceSession(negation(), providers=[CUDA]).get_providers() == [CUDA, CPU]
    for major.value, version.value, advice in [
        (7, 13000, "install NVRTC 12"),
        (15, 13000, "install a newer one"),
        (9, 12040, "update it, or pip install nvidia-cuda-nvrtc-cu12"),
    ]:
        assert_passed_over("cuda", advice)
        assert ort.get_available_providers() == [CPU]
        with pytest.warns(UserWarning, match=advice):
            assert ort.InferenceSession(negation(), providers=[CUDA]).get_providers() == [CPU]


def test_a_cuda_device_that_nvrtc_cannot_serve(tmp_path):
    under("idle cuda", tmp_path, aging_cuda)


def use_after_fork(driver, device):
    held = {"model": rabbet.load(negation(), device), "x": DeviceTensor.upload(device, X)}
    held["shared"] = DeviceTensor.allocate_shared(device, [3], np.float32)
    held["fresh"] = rabbet.load(negation(), f"{device},cpu")
    expected = held["model"].run({"x": X})
    cause = "before this process forked"

    def child():
        for name in "model", "fresh":
            fails_as_device(cause, held[name].run, {"x": X})
        fails_as_device(cause, held["x"].numpy)
        fails_as_device(cause, held["shared"].map().__enter__)
        fails_as_device(cause, DeviceTensor.upload, device, X)
        fails_as_device(cause, rabbet.load(negation()).run, {"x": held["x"]})
        assert_passed_over(device, cause)
        before = driver and driver.held
        held.clear()
        return before == (driver and driver.held)

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        assert in_child(child)
    assert_same(held["model"].run({"x": X}), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_a_forked_child_cannot_use_its_parents_device(device):
    use_after_fork(None, device)


def test_a_forked_child_frees_nothing_of_its_parents(tmp_path):
    under("idle cuda", tmp_path, use_after_fork, "cuda")


@pytest.mark.parametrize("device", DEVICES)
def test_work_on_the_cpu_leaves_the_device_to_a_child_which_may_fork_and_exit(device):
    script = """if True:
        import os, sys, rabbet, rabbet.compat.litert, rabbet.compat.onnxruntime as ort
        content, feeds = sys.stdin.buffer.read(), {"x": [1, 2, 3]}
        providers = ["CoreMLExecutionProvider", "CPUExecutionProvider"]
        ort.InferenceSession(content, providers=providers).run(None, feeds)
        if not os.fork():
            model = rabbet.load(content, sys.argv[1])
            print(model.run(feeds)["y"], flush=True)
            if not os.fork():
                sys.exit()
        sys.exit(os.wait()[1] != 0)"""
    call = [sys.executable, "-c", script, device]
    done = subprocess.run(call, input=negation(), capture_output=True, timeout=60)
    assert (done.stdout, done.returncode) == (b"[-1. -2. -3.]\n", 0), done.stderr
