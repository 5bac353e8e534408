"""A driver that fails, and a cache folder that does, through the mocks of drivers.py."""

import gc
import itertools
import os
import shutil
import subprocess
import threading

import numpy as np
import pytest
import rabbet
from rabbet import DeviceTensor
from support import gpu_cases
from support.arrays import assert_same
from support.backends import DEVICES
from support.drivers import under
from support.needs import need_tool
from support.onnx_builder import Graph, ort_run

# The status of the failing call, whether all later calls fail too, and the kinds of error.
FAILURES = {
    "opencl": {
        "memory": (-4, 0, "limit"),
        "lost": (-5, 1, "device"),
        "compile": (-11, 0, "device"),
    },
    "cuda": {"memory": (2, 0, "limit"), "lost": (719, 1, "device"), "compile": (6, 0, "device")},
}
KINDS = [name.split(":")[0] for name in DEVICES if name.endswith(":0")]


def lookup():
    """One kernel with weights and checked indices."""
    g = Graph()
    source = g.build(g.Gather(g.weight(8, 12), g.input("i", [3], np.int64), outputs=["y"]))
    return source, {"i": np.array([7, -8, 1])}


def fail_each_call(driver, kind, failure):
    """Gives the functions whose failure was reported."""
    device = kind.split()[-1]
    driver.failure, driver.lost, error_kind = FAILURES[device][failure]
    source, feeds = lookup()
    expected = ort_run(source, feeds)["y"]
    reported = set()

    def use(model):
        y = DeviceTensor.allocate_shared(device, expected.shape, np.float32)
        found = [model.run(feeds)["y"]]
        model.run({"i": DeviceTensor.upload(device, feeds["i"])}, out={"y": y})
        with y.map() as mapped:
            found.append(mapped.copy())
        for array in found if kind != "idle cuda" else []:
            assert_same(array, expected)

    def each_turn(work):
        """Yields after `work` has met the failure in its first call, its second, and so on."""
        for turn in itertools.count(1):
            driver.countdown = turn
            try:
                work()
            except rabbet.Error as error:
                name = driver.failed.decode()
                assert error.kind == error_kind or "nvrtc" in name or "IDs" in name, name
                reported.add(name)
            done = not driver.failed
            driver.countdown, driver.failed = 0, None
            yield
            if done:
                return

    # A device that has opened stays open, so only the first turn that succeeds holds anything.
    for _ in each_turn(lambda: rabbet.load(source, backend=device)):
        if driver.held:
            break
    use(rabbet.load(source, backend=device))
    baseline = driver.held
    assert baseline == (3 if device == "opencl" else 2)
    for cached in (False, True):
        holder = []

        def load_and_use(cached=cached, holder=holder):
            if not cached:
                shutil.rmtree(os.environ["RABBET_CACHE_DIR"], ignore_errors=True)
            holder.append(rabbet.load(source, backend=device))
            use(holder[0])

        for _ in each_turn(load_and_use):
            for model in holder:
                use(model)
            model = None
            holder.clear()
            gc.collect(0)
            assert driver.held == baseline
    return reported


@pytest.mark.parametrize(
    "failure", ["lost", *(pytest.param(x, marks=pytest.mark.slow) for x in ("memory", "compile"))]
)
@pytest.mark.parametrize(
    "kind",
    ["idle cuda", *(pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS)],
)
def test_each_failing_call_gives_an_error_and_leaks_nothing(kind, failure, tmp_path):
    reported = under(kind, tmp_path, fail_each_call, kind, failure)
    assert reported >= (
        {
            "clCreateContext",
            "clBuildProgram",
            "clCreateBuffer",
            "clEnqueueNDRangeKernel",
            "clFinish",
        }
        if kind == "opencl"
        else {"cuInit", "nvrtcCompileProgram", "cuMemAlloc_v2", "cuGraphLaunch", "cuMemcpyAsync"}
    )


@pytest.mark.parametrize("state", ["full", "read-only", "damaged and read-only", "a file"])
@pytest.mark.parametrize("device", DEVICES)
def test_an_unusable_cache_folder_keeps_the_answer(device, state, command, tmp_path):
    need_tool("unshare")
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("the kernel allows a process no mounts of its own")
    source, feeds = lookup()
    (tmp_path / "model.onnx").write_bytes(source)
    np.save(tmp_path / "i", feeds["i"])
    run = f"'{command}' run model.onnx i.npy --backend {device} -o out.npz"
    mount, lock = "mount -t tmpfs -o size=1m none cache", "mount -o remount,ro none cache"
    set_up = {
        "full": f"{mount}; head -c 1m /dev/zero > cache/other",
        "read-only": f"{mount}; {lock}",
        "damaged and read-only": f"{mount}; {run}; truncate -s -9 cache/*; {lock}; rm out.npz",
        "a file": "rmdir cache; touch cache",
    }[state]
    script = f"mkdir cache; {set_up}; ls cache > before; {run}; ls cache | cmp before"
    environment = os.environ | {"RABBET_CACHE_DIR": "cache"}
    subprocess.run(
        ["unshare", "-rm", "sh", "-ec", script], cwd=tmp_path, env=environment, check=True
    )
    assert_same(dict(np.load(tmp_path / "out.npz")), ort_run(source, feeds))


# Each takes data[4, 6] and indices of that shape; the first index of each is along the axis of 6.
INDEXED = {
    "Gather": ([2], lambda g, x, i: g.Gather(x, i, axis=1)),
    "GatherElements": ([1, 2], lambda g, x, i: g.GatherElements(x, i, axis=1)),
    "GatherND": ([1, 2], lambda g, x, i: g.GatherND(g.Transpose(x), i)),
    "ScatterElements": ([1, 2], lambda g, x, i: g.ScatterElements(x, i, g.weight(1, 2), axis=1)),
    "ScatterND": ([1, 2], lambda g, x, i: g.ScatterND(g.Transpose(x), i, g.weight(1))),
}


@pytest.mark.parametrize(
    "op", [op if op == "Gather" else pytest.param(op, marks=pytest.mark.slow) for op in INDEXED]
)
@pytest.mark.parametrize("device", DEVICES)
def test_a_bad_index_fails_the_run_and_not_the_next(device, op):
    shape, build = INDEXED[op]
    g = Graph()
    source = g.build(build(g, g.input("x", [4, 6]), g.input("i", shape, np.int64)))
    model = rabbet.load(source, backend=device)
    feeds = lambda index: g.feeds() | {"i": np.reshape([index, 1], shape)}  # noqa: E731
    for index in (6, -7, 2**32, 2**62, -(2**63)):
        with pytest.raises(rabbet.Error, match=f"{op}.*out of range"):
            model.run(feeds(index))
        assert_same(model.run(feeds(-6)), ort_run(source, feeds(-6)))


@pytest.mark.parametrize("device", DEVICES)
def test_no_index_fits_an_empty_axis(device):
    g = Graph()
    source = g.build(g.Gather(g.input("x", [0, 6]), g.input("i", [2], np.int64)))
    with pytest.raises(rabbet.Error, match="Gather"):
        rabbet.load(source, backend=device).run(g.feeds() | {"i": np.zeros(2, np.int64)})


def long_step(g):
    return g.Conv(g.input("x", [1, 8, 400_000]), g.input("w", [64, 8, 20_000]))


def long_queue(g):
    x, w = g.input("x", [4096, 1024]), g.input("w", [1024, 1024])
    for _ in range(2000):
        x = g.MatMul(x, w)
    return x


@pytest.mark.parametrize("build", [long_step, long_queue])
@pytest.mark.parametrize("device", DEVICES)
def test_cancelling_ends_a_run_on_a_device(device, build):
    if build is long_step and device.startswith("cuda"):
        pytest.skip("CUDA cannot run a part of a kernel")
    g = Graph()
    model = rabbet.load(g.build(build(g)), backend=device)
    feeds, stop = g.feeds(), rabbet._core.Flag(False)
    model.plan(feeds)
    threading.Timer(0.1, setattr, [stop, "value", True]).start()
    with pytest.raises(rabbet.Error, match="cancelled"):
        model._run_until(feeds, None, stop)


@pytest.mark.parametrize("device", DEVICES)
def test_a_run_in_slices_gives_the_answer_of_a_whole_one(device):
    """A first run takes the device to do a billion operations in a second."""
    g = Graph()
    source = g.build(g.Softmax(g.MatMul(g.input("x", [1000, 512]), gpu_cases.weight(g, 512, 512))))
    model, feeds = rabbet.load(source, backend=device), g.feeds()
    for _ in range(3):
        assert_same(model.run(feeds), ort_run(source, feeds))
