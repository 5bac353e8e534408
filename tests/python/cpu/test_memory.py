"""Bands, memory limits, and the memory figures of real models."""

import re

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same
from support.onnx_builder import Graph, ort_run

from bench import models as catalogue

MIB = 1 << 20
# The bytes of each model's largest intermediate tensor.
LARGEST = {
    "mobilenet_v2": 112 * 112 * 96 * 4,
    "mobilenet_v3_small": 56 * 56 * 72 * 4,
    "efficientnet_b0": 112 * 112 * 96 * 4,
    "resnet18": 112 * 112 * 64 * 4,
    "resnet50": 112 * 112 * 64 * 4,
    "squeezenet1_1": 111 * 111 * 64 * 4,
}


def working_bytes(plan):
    return plan["arena_bytes"] + plan["scratch_bytes"]


def total_bytes(plan):
    return plan["weight_bytes"] + working_bytes(plan)


def kinds(plan):
    return [step["kind"] for step in plan["steps"]]


@pytest.fixture
def zoo_plan(stand_in):
    def plan(name, **options):
        shapes = {key: value.shape for key, value in catalogue.inputs(name).items()}
        return rabbet.load(stand_in(name), threads=1, **options).plan(shapes)

    return plan


def least_limit(data, feeds, **options):
    with pytest.raises(rabbet.Error, match="memory limit of 1 bytes is too low") as caught:
        rabbet.load(data, memory_limit=1, **options).run(feeds)
    return int(re.search(r"the least that would do is (\d+) bytes", str(caught.value))[1])


def inverted_residuals(batch=1, height=97, width=90):
    g = Graph()
    x = g.Conv(g.input("x", [batch, 3, height, width]), g.weight(16, 3, 3, 3), pads=[1] * 4)
    for stride in [1, 2, 1]:
        wide = g.Relu(g.Conv(x, g.weight(96, 16, 1, 1)))
        wide = g.Conv(wide, g.weight(96, 1, 3, 3), pads=[1] * 4, strides=[stride] * 2, group=96)
        y = g.Conv(g.Relu(wide), g.weight(16, 96, 1, 1))
        x = g.Add(x, y) if stride == 1 else y
    return g.build(g.Conv(x, g.weight(32, 16, 3, 3), pads=[1] * 4)), g.feeds()


@pytest.mark.parametrize("batch", [1, 3])
def test_bands_give_the_same_bits_on_any_number_of_threads(batch):
    data, feeds = inverted_residuals(batch)
    models = [rabbet.load(data, threads=threads) for threads in [1, 2, 3, 7]]
    assert "bands" in kinds(models[0].plan())
    first = models[0].run(feeds)
    assert_same(first, ort_run(data, feeds))
    for model in models[1:]:
        np.testing.assert_equal(model.run(feeds), first)


@pytest.mark.parametrize("threads", [1, 2])
def test_every_limit_from_the_least_up_holds(threads):
    data, feeds = inverted_residuals()
    expected = ort_run(data, feeds)
    least = least_limit(data, feeds, threads=threads)
    usual = rabbet.load(data, threads=threads).plan()
    leanest = rabbet.load(data, threads=threads, memory_limit="min").plan()
    assert least <= total_bytes(leanest) < total_bytes(usual)
    for limit in np.linspace(least, total_bytes(usual), 6).astype(int).tolist():
        model = rabbet.load(data, threads=threads, memory_limit=limit)
        assert total_bytes(model.plan()) <= limit
        assert_same(model.run(feeds), expected)
    assert model.plan() == usual


def test_the_least_limit_is_exact(backend):
    g = Graph()
    rows = g.Gather(g.weight(500, 64), g.input("ids", [40], np.int32))
    tied = g.weight(64, 64)
    data = g.build(g.Softmax(g.MatMul(g.Tanh(g.MatMul(rows, tied)), tied)))
    feeds = {"ids": np.arange(40, dtype=np.int32)}
    least = least_limit(data, feeds, backend=backend)
    assert total_bytes(rabbet.load(data, backend=backend, memory_limit=least).plan()) == least
    with pytest.raises(rabbet.Error, match=f"would do is {least} bytes"):
        rabbet.load(data, backend=backend, memory_limit=least - 1).run(feeds)


def test_limit_stops_the_segment_that_would_not_fit():
    g = Graph()
    found = g.Cast(g.NonZero(g.input("x", [1000])), to=1)
    square = g.Softmax(g.MatMul(g.Transpose(found), found))
    model = rabbet.load(g.build(g.ReduceMax(square)), threads=1, memory_limit=MIB)
    few = {"x": np.float32(np.arange(1000) < 10)}
    before = model.run(few)
    with pytest.raises(rabbet.Error, match="the least that would do"):
        model.run({"x": np.ones(1000, np.float32)})
    assert_same(model.run(few), before)


def test_bands_in_eight_bits(models):
    path = models / "coral-mobilenet/tf2_mobilenet_v2_1.0_224_ptq.tflite"
    usual, lean = (rabbet.load(path, threads=1, memory_limit=limit) for limit in [None, "min"])
    assert "bands" in kinds(lean.plan())
    assert working_bytes(lean.plan()) < 112 * 112 * 64
    (info,) = usual.inputs
    feeds = {info.name: np.random.default_rng(0).integers(0, 256, info.shape).astype(info.dtype)}
    assert_same(lean.run(feeds), usual.run(feeds))


@pytest.mark.slow(share=0.25)
@pytest.mark.parametrize("name", catalogue.ZOO)
def test_zoo_needs_no_copies_and_packs_tightly(zoo_plan, name):
    plan = zoo_plan(name)
    assert "copy" not in kinds(plan)
    assert plan["arena_bytes"] <= 1.02 * plan["lower_bound_bytes"]


@pytest.mark.slow(share=0.25)
@pytest.mark.parametrize("name", LARGEST)
def test_least_memory_is_under_the_largest_tensor(zoo_plan, name):
    assert working_bytes(zoo_plan(name, memory_limit="min")) < LARGEST[name]


def test_mobilenet_v2(zoo_plan):
    assert working_bytes(zoo_plan("mobilenet_v2")) <= 2 * MIB
    assert working_bytes(zoo_plan("mobilenet_v2", memory_limit="min")) <= 1.2 * MIB


def test_a_copy_of_a_copy_takes_no_arena():
    g = Graph()
    source = g.build(g.SpaceToDepth(g.input("x", [1, 7, 144, 194]), blocksize=2))
    model, feeds = rabbet.load(source, threads=1), g.feeds()
    assert model.plan()["arena_bytes"] == 0
    assert_same(model.run(feeds), ort_run(source, feeds))
