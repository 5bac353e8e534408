"""Several backends in one model: lists, pins and `auto`."""

import itertools
import json
import pickle
import re

import numpy as np
import pytest
import rabbet
from rabbet import DeviceTensor
from support import gpu_cases
from support.arrays import assert_same
from support.backends import DEVICES
from support.drivers import under
from support.onnx_builder import Graph, ort_run
from support.tflite_builder import LiteRT
from support.tflite_graphs import accumulator


def residual():
    """The product is read on both sides of "middle"."""
    g = Graph()
    x = g.MatMul(g.input("x", [4, 8]), gpu_cases.weight(g, 8, 8), name="first")
    y = g.Add(g.Tanh(g.Neg(x, name="middle"), name="squash"), x, name="last", outputs=["y"])
    return g.build(y), g.feeds()


def places(model):
    steps = model.plan()["steps"]
    return {node: (step["backend"], step["reason"]) for step in steps for node in step["nodes"]}


@pytest.mark.parametrize("device", DEVICES)
def test_a_pin_takes_a_node_out_of_its_fusion(device):
    source, feeds = residual()
    model = rabbet.load(source, backend=device, pins={"middle": "cpu"})
    assert_same(model.run(feeds), ort_run(source, feeds))
    rest = dict.fromkeys(["first", "squash", "last"], (device, "not pinned"))
    assert places(model) == places(pickle.loads(pickle.dumps(model)))
    assert places(model) == rest | {"middle": ("cpu", "pinned")}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shared_with_the_cpu", [False, True])
def test_state_lies_on_the_device_that_runs_everything(device, shared_with_the_cpu):
    net = accumulator()
    model = rabbet.load(net.bytes(), backend=f"{device},cpu" if shared_with_the_cpu else device)
    homes = {buffer["backend"] for buffer in model.plan()["buffers"]}
    assert ("host" in homes) == shared_with_the_cpu
    context = model.context()
    for _ in range(2):
        expected = LiteRT(net.bytes(), "reference")
        for seed in range(3):
            assert_same(context.run(net.feeds(seed)), expected.run(net.feeds(seed)))
        context.reset()


def test_a_name_wins_over_a_type():
    g = Graph()
    x = g.Relu(g.Neg(g.Relu(g.input("x", [8]), name="a"), name="b"), name="c")
    source = g.build(g.Exp(x, name="d"))
    model = rabbet.load(source, pins={"Relu": "reference", "c": "cpu"})
    assert_same(model.run(g.feeds()), ort_run(source, g.feeds()))
    assert {node: place[0] for node, place in places(model).items()} == {"a": "reference"} | {
        node: "cpu" for node in "bcd"
    }


@pytest.mark.parametrize("name", ["mlperf-kws/kws_ref_model", "mlperf-vww/vww_96_float"])
def test_pins_a_tflite_type(name, models):
    path = models / f"{name}.tflite"
    model = rabbet.load(path, pins={"DEPTHWISE_CONV_2D": "reference"})
    (info,) = model.inputs
    feeds = {info.name: np.full([1, *info.shape[1:]], 1, info.dtype)}
    assert_same(model.run(feeds), rabbet.load(path).run(feeds), steps=2)
    runs = [
        backend for backend, _ in itertools.groupby(s["backend"] for s in model.plan()["steps"])
    ]
    assert runs.count("reference") == (4 if "kws" in name else 13)


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"midle": "cpu"}, "no node or operator type 'midle'"),
        ({"middle": "tpu"}, "unknown backend 'tpu'"),
        ({"middle": "opencl,cpu"}, "one backend"),
    ],
)
def test_a_bad_pin_is_refused(pins, message):
    with pytest.raises(rabbet.Error, match=message):
        rabbet.load(residual()[0], pins=pins)


def float8_in_the_middle():
    g = Graph()
    x = g.Neg(g.Transpose(g.input("x", [4, 8])), name="before")
    narrow = g.Cast(g.Softmax(x, name="first"), to=17, name="narrow")
    wide = g.Cast(g.Transpose(narrow), to=1, name="widen")
    return g.build(g.Softmax(wide, name="last")), g.feeds()


@pytest.mark.parametrize("device", DEVICES)
def test_a_list_says_why_and_a_pin_never_falls_back(device):
    source, feeds = float8_in_the_middle()
    model = rabbet.load(source, backend=f"{device},cpu")
    assert_same(model.run(feeds), ort_run(source, feeds))
    found = places(model)
    assert found["first"] == found["last"] == (device, "first in the list")
    assert found["narrow"][0] == "cpu"
    assert found["narrow"][1].startswith(f"{device} cannot run map with float32, float8")
    with pytest.raises(rabbet.Error, match="narrow"):
        rabbet.load(source, backend=f"{device},cpu", pins={"narrow": device}).run(feeds)


def test_the_command_pins_and_explains(cli, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(residual()[0])
    for action in ("plan", "inspect"):
        assert (
            "middle (plain evaluator) (pinned)"
            in cli(action, path, "--pin", "Neg=reference").stdout
        )
    steps = json.loads(cli("plan", path, "--backend", "auto", "--json").stdout)["steps"]
    assert steps
    assert all(step["backend"] == "cpu" and step["reason"].startswith("auto") for step in steps)
    cli("plan", path, "--pin", "middle", status=2)
    cli("plan", path, "--pin", "absent=cpu", status=1)


def count_transfers(driver):
    source, feeds = residual()
    model = rabbet.load(source, backend="opencl", pins={"middle": "cpu"})
    model.run(feeds)
    before = driver.transfers
    model.run(feeds)
    return driver.transfers - before


def test_a_value_that_stays_on_the_device_is_not_sent_back(tmp_path):
    assert under("opencl", tmp_path, count_transfers) == 4


@pytest.mark.parametrize("device", DEVICES)
def test_the_host_reads_and_writes_device_tensors(device):
    source, feeds = residual()
    y = DeviceTensor.allocate_shared(device, (4, 8), np.float32)
    rabbet.load(source).run({"x": DeviceTensor.upload(device, feeds["x"])}, out={"y": y})
    assert_same({"y": y.numpy()}, ort_run(source, feeds))


def heavy_then_light():
    g = Graph()
    x = g.input("x", ["rows", 512])
    for _ in range(3):
        x = g.Tanh(g.MatMul(x, gpu_cases.weight(g, 512, 512)))
    return g.build(g.CumSum(g.Reshape(x, [-1]), 0)), g.feeds


def run_auto(driver, rows):
    driver.is_gpu = 1
    source, feeds = heavy_then_light()
    model = rabbet.load(source, backend="auto", threads=1)
    assert_same(model.run(feeds(rows=rows)), ort_run(source, feeds(rows=rows)))
    return model.plan({"x": (rows, 512)})["steps"]


def test_auto_takes_what_measures_fastest(tmp_path):
    steps = under("opencl", tmp_path, run_auto, 256)
    (reason,) = {step["reason"] for step in steps}
    times = {where: float(ms) for ms, where in re.findall(r"([\d.]+) ms on ([\w:]+)", reason)}
    used = {step["backend"] for step in steps}
    assert len(times) > 1
    assert times["both" if len(used) > 1 else used.pop()] == min(times.values())
