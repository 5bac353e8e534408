"""Threads, forks, affinity masks and floating-point modes: none may change a bit of a result."""

import ctypes
import multiprocessing
import os
import platform
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rabbet
from support import small_models
from support.arrays import random_array
from support.forks import in_child
from support.onnx_builder import Graph

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

SHARED = {
    "network": lambda: small_models.network("side"),
    "selection": lambda: small_models.selection("rows"),
    "onnx_scan": small_models.MODELS["onnx_scan"],
    "tflite_while": small_models.while_with_state,
}


def bits(outputs):
    return {name: array.tobytes() for name, array in outputs.items()}


def picture(side):
    return {"x": random_array((1, 32, side, side))}


@pytest.fixture(scope="module")
def network():
    return small_models.network("side")


@pytest.mark.parametrize("name", SHARED)
def test_eight_contexts_share_a_model(program, tmp_path, name):
    (path := tmp_path / name).write_bytes(SHARED[name]())
    program("contexts", path, 12, *range(3, 28, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "mlperf-kws/kws_ref_model.tflite",
        "micro-wake-word/okay_nabu.tflite",
        "mlperf-vww/vww_96_float.tflite",
    ],
)
def test_eight_contexts_share_a_real_model(program, models, name):
    program("contexts", models / name, 4, 1)


def test_a_child_uses_and_drops_its_parents_model(network):
    held = [rabbet.load(network, threads=3)]
    expected = bits(held[0].run(picture(32)))
    threads = lambda: len(os.listdir("/proc/self/task"))  # noqa: E731
    assert in_child(lambda: bits(held[0].run(picture(32))) == expected and threads() == 3)
    assert in_child(held.pop)
    assert bits(held[0].run(picture(32))) == expected


def test_a_fork_while_other_threads_plan_and_run(network):
    model, done = rabbet.load(network, threads=2), threading.Event()
    expected = bits(rabbet.load(network).run(picture(40)))

    def new_shapes(first):
        for side in range(10**6):
            if done.is_set():
                return
            shape = (1, 32, first + side % 30, 1 + side // 30 % 30)
            model.run({"x": np.zeros(shape, np.float32)})

    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(new_shapes, first) for first in (1, 9)]
        agree = all(in_child(lambda: bits(model.run(picture(40))) == expected) for _ in range(20))
        done.set()
    assert agree and not any(run.exception() for run in runs)


def test_a_fork_while_a_stateful_model_and_a_context_run():
    model = rabbet.load(small_models.while_with_state())
    counter, x = (info.name for info in model.inputs)
    short, long = ({counter: np.int32(n), x: np.ones(3, np.float32)} for n in (0, 10 - 2**31))
    context, stop = model.context(), rabbet._core.Flag(False)
    expected = bits(model.context().run(short))

    def child():
        with pytest.raises(rabbet.Error, match="running when the process forked"):
            context.run(short)
        return bits(model.run(short)) == expected

    with ThreadPoolExecutor(2) as pool:
        for runner in model, context:
            pool.submit(runner._run_until, long, None, stop)
        time.sleep(0.2)
        agree = in_child(child)
        stop.value = True
    assert agree


def run_at(model, side):
    return bits(model.run(picture(side)))


@pytest.mark.parametrize(
    "method",
    [
        "fork",
        pytest.param("spawn", marks=pytest.mark.slow),
        pytest.param("forkserver", marks=pytest.mark.slow),
    ],
)
def test_multiprocessing(network, method):
    model = rabbet.load(network, threads=2)
    feeds = [picture(side) for side in (8, 24, 32)]
    expected = [bits(model.run(each)) for each in feeds]
    with multiprocessing.get_context(method).Pool(2) as pool:
        found = pool.map(model.run, feeds)
    assert [bits(each) for each in found] == expected


@pytest.mark.parametrize(("threads", "started"), [(None, 1), (32, 32)])
def test_one_core_for_any_number_of_threads(network, threads, started):
    expected = run_at(rabbet.load(network, threads=1), 64)

    def child():
        os.sched_setaffinity(0, core := {max(os.sched_getaffinity(0))})
        model = rabbet.load(network, threads=threads)
        assert all(run_at(model, 64) == expected for _ in range(10))
        tasks = os.listdir("/proc/self/task")
        assert all(os.sched_getaffinity(int(task)) == core for task in tasks)
        return len(tasks) == started

    assert in_child(child)


def test_an_idle_model_sleeps(network):
    def switches():
        tasks = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
        return [open(f"/proc/self/task/{task}/schedstat").read() for task in sorted(tasks)]

    def child():
        run_at(model := rabbet.load(network, threads=3), 64)
        time.sleep(0.3)
        before = switches()
        time.sleep(0.2)
        return model and len(before) == 2 and switches() == before

    assert in_child(child)


def feeds_of(model):
    """Free axes are 96 long, but for the first."""

    def array(info):
        shape = [x if isinstance(x, int) else 96 if k else 1 for k, x in enumerate(info.shape)]
        return random_array(shape, info.dtype)

    return {info.name: array(info) for info in model.inputs}


@pytest.mark.parametrize(
    "name",
    [
        "coral-deeplab/deeplabv3_mnv2_dm05_pascal_quant.tflite",
        "coral-mobilenet/tf2_mobilenet_v2_1.0_224_ptq.tflite",
        "dtln/model_1.onnx",
        "fastestdet/FastestDet.onnx",
        "gtcrn/gtcrn.onnx",
        "mediapipe/face_landmark.tflite",
        "mediapipe/selfie_segmentation.tflite",
        "micro-kws/micro_kws_m_static_qdq.onnx",
        "ultraface/version-RFB-320.onnx",
        "yunet/yunet_n_dynamic.onnx",
    ],
)
@pytest.mark.slow(share=0.3)
def test_any_number_of_threads_gives_the_same_bits(models, name):
    feeds = feeds_of(alone := rabbet.load(models / name, threads=1))
    expected = bits(alone.run(feeds))
    for threads in 2, 3, 8, 17:
        model = rabbet.load(models / name, threads=threads)
        assert bits(model.run(feeds)) == bits(model.run(feeds)) == expected, threads


# The control words of the x87 and SSE units, as glibc's femode_t holds them.
ODD_MODES = {
    "toward zero": 0x7F80_0000_0F7F,
    "upward": 0x5F80_0000_0B7F,
    "without denormals": 0x9FC0_0000_037F,
    "trapping": 0x1900_0000_0372,
}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the modes are those of x86-64")
@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("mode", ODD_MODES)
def test_the_callers_floating_point_mode_stays_and_changes_nothing(mode, backend):
    g = Graph()
    x = g.input("x", [64, 256])
    folded = g.Div(g.weight(256, 256), 3.0)
    tiny = g.Mul(g.Mul(x, 1e-30), g.Div(1e-30, 1e-20))
    picked = g.Gather(x, g.input("i", [1], np.int64))
    content = g.build(g.MatMul(x, folded), g.Cast(tiny, to=11), g.Log(x), g.Round(x), picked)
    good, bad = (g.feeds() | {"i": np.array([i])} for i in (1, 99))
    expected = bits(rabbet.load(content, backend).run(good))
    libm = ctypes.CDLL("libm.so.6")

    def child():
        libm.fesetmode(ctypes.byref(ctypes.c_uint64(ODD_MODES[mode])))
        model = rabbet.load(content, backend, threads=2)
        found = model.run(good)
        with pytest.raises(rabbet.Error, match="out of range"):
            model.run(bad)
        libm.fegetmode(ctypes.byref(left := ctypes.c_uint64()))
        sticky_flags = 0x3F << 32
        return bits(found) == expected and left.value & ~sticky_flags == ODD_MODES[mode]

    assert in_child(child)
