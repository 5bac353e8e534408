"""What a process really holds: under a limit, and with a copy of the model's file."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.backends import on_the_host
from support.onnx_builder import Graph, ort_model, ort_run
from support.onnx_graphs import parsed

MIB = 1 << 20
# Code that is first touched, thread stacks, and the heap's own slack.
SLACK = 8 * MIB

MEASURE = """
import json, pickle, sys
from pathlib import Path
import rabbet

def status(key):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(key))

path, options, all_feeds = pickle.load(sys.stdin.buffer)
Path("/proc/self/clear_refs").write_text("5")
before, error = status("VmRSS"), None
try:
    model = rabbet.load(path, **options)
    for feeds in all_feeds:
        model.run(feeds)
except rabbet.Error as failure:
    error = failure.kind
print(json.dumps([status("VmHWM") - before, error]))
"""


@pytest.fixture
def peak(tmp_path):
    """The most that a new process grows by to load and run a model, and the kind of its error."""

    def measure(content, all_feeds, **options):
        (path := tmp_path / "m.onnx").write_bytes(content)
        job = pickle.dumps((path, {"threads": 2} | options, all_feeds))
        call = [sys.executable, "-c", MEASURE]
        return json.loads(subprocess.run(call, input=job, capture_output=True, check=True).stdout)

    return measure


def total_bytes(plan):
    return plan["weight_bytes"] + plan["arena_bytes"] + plan["scratch_bytes"]


def wide_convolutions():
    """Its 36 MiB of weights are packed in another form for each class of picture size."""
    g = Graph()
    x = g.input("x", [1, 512, "side", "side"])
    for seed in range(4):
        x = g.Tanh(g.Conv(x, 0.01 * random_array((512, 512, 3, 3), seed=seed), pads=[1] * 4))
    return g.build(g.GlobalAveragePool(x)), [g.feeds(side=side) for side in (14, 2, 7, 1, 20)]


@pytest.mark.parametrize("copy_file", [False, True])
def test_a_limit_covers_the_plans_for_all_shapes(peak, copy_file):
    content, all_feeds = wide_convolutions()
    limit = 44 * MIB
    grown, error = peak(content, all_feeds, memory_limit=limit, copy_file=copy_file)
    assert error is None
    assert grown < limit + SLACK


def test_plans_that_a_limit_has_dropped_are_made_again():
    content, all_feeds = wide_convolutions()
    model = rabbet.load(content, threads=2, memory_limit="44MiB")
    expected = ort_model(content)
    for feeds in all_feeds[:3] * 2:
        assert_same(model.run(feeds), expected(feeds))


def one_weight(form):
    """A product with 64 MiB of weights, once they are float32."""
    g, shape = Graph(), (4096, 4096)
    if form == "wide":
        return g.build(g.MatMul(g.input("x", [1, 64]), g.weight(64, 1 << 18))), [g.feeds()]
    if form == "siblings":
        x = g.input("x", [1, 1, 4096])
        return g.build(*(g.MatMul(x, g.weight(4096, 1024)) for _ in range(4))), [g.feeds()]
    matrix = {
        "plain": lambda: g.weight(*shape),
        "transposed": lambda: g.Transpose(g.weight(*shape)),
        "half": lambda: g.Cast(g.weight(*shape, dtype=np.float16), to=1),
        "quantized": lambda: g.DequantizeLinear(g.weight(*shape, dtype=np.int8), 0.1),
    }[form]()
    return g.build(g.MatMul(g.input("x", [1, 4096]), matrix)), [g.feeds()]


@pytest.mark.parametrize("form", ["plain", "transposed", "half", "quantized", "wide"])
def test_a_limit_covers_packing(peak, form):
    grown, error = peak(*one_weight(form), memory_limit=66 * MIB)
    assert error is None
    assert grown < 66 * MIB + SLACK


@pytest.mark.parametrize("form", ["plain", "transposed", "half", "siblings"])
def test_a_copy_goes_as_its_weights_are_packed(peak, form):
    grown, error = peak(*one_weight(form), copy_file=True)
    assert error is None
    assert grown < 1.25 * 64 * MIB + SLACK


def embedded_and_mixed():
    """A table of 48 MiB, much work for each row, and feeds that ask for all the rows."""
    g = Graph()
    x = g.Mul(g.Gather(g.weight(6000, 2100), g.input("ids", [100], np.int64)), 0.01)
    square = g.weight(300, 300)
    x = g.Reshape(x, [-1, 300])
    for _ in range(5):
        x = g.Mul(g.MatMul(x, square), 0.06)
    ids = np.random.default_rng(0).permutation(6000).reshape(-1, 100)
    return g.build(x), [{"ids": some} for some in ids]


def test_the_rows_of_a_large_table_do_not_pile_up(peak, tmp_path):
    content, all_feeds = embedded_and_mixed()
    grown, error = peak(content, all_feeds)
    assert error is None
    assert grown < 8 * MIB + SLACK

    model, oracle = rabbet.load(path := tmp_path / "m.onnx"), ort_model(content)
    for feeds in all_feeds[:5] * 2:
        assert_same(model.run(feeds), oracle(feeds))
    path.write_bytes(bytes(len(content)))
    with pytest.raises(rabbet.Error, match="has changed"):
        model.run(all_feeds[4])


@pytest.mark.parametrize("lengths", [range(1, 400), range(400, 1, -1)])
def test_a_copy_keeps_no_weight_for_each_length(peak, lengths):
    g = Graph()
    x = g.input("x", ["n", 1])
    positions = g.Slice(g.weight(512, 256), [0], g.Shape(x, end=1))
    all_feeds = [g.feeds(n=n) for n in lengths]
    content = g.build(g.ReduceMax(g.Add(x, positions)))
    grown, error = peak(content, all_feeds, copy_file=True, memory_limit="4MiB")
    assert error is None
    assert grown < 4 * MIB + SLACK


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_thin_slices_of_wide_weights(dtype):
    g = Graph()
    x, weights = g.input("x", [2, 23], dtype), g.weight(23, 70_001, dtype=dtype)
    content = g.build((g.MatMul if dtype == np.float32 else g.MatMulInteger)(x, weights))
    found = rabbet.load(content, memory_limit="64MiB").run(g.feeds())
    assert_same(found, ort_run(content, g.feeds()))


STACKING_LOOP = """
main (float[100000] x, int64 n) => (float y) <bool go = {1}> {
  last, all = Loop(n, go, x) <
    body = step (int64 i, bool c, float[100000] h) => (bool d, float[100000] g, float[100000] s) {
      d = Identity(c)
      g = Sin(h)
      s = Identity(g)
    }>
  y = ReduceMax<keepdims = 0>(all)
}"""


def stacking_loop(turns=1000):
    return parsed(STACKING_LOOP), {"x": random_array(100_000), "n": np.array(turns)}


def many_indices():
    g = Graph()
    everywhere = g.Expand(g.input("x", [1], bool), [2] * 8 + [20_000])
    return g.build(g.ReduceMax(g.NonZero(everywhere))), {"x": np.ones(1, bool)}


def many_values(count=2_000_000):
    g = Graph()
    values, *_ = g.Unique(g.Neg(g.input("x", [count])), outputs=4)
    return g.build(g.ReduceMax(values)), g.feeds()


def long_range():
    g = Graph()
    steps = g.Range(np.int64(0), g.input("n", [], np.int64), np.int64(1))
    return g.build(g.ReduceMax(steps)), {"n": np.array(50_000_000)}


@pytest.mark.parametrize("make", [stacking_loop, many_indices, many_values, long_range])
def test_a_limit_covers_what_host_code_makes(peak, make):
    content, feeds = make()
    grown, error = peak(content, [feeds], memory_limit=10 * MIB)
    assert error == "limit"
    assert grown < 10 * MIB + SLACK


@on_the_host
def test_a_model_goes_on_after_a_run_that_passed_its_limit(backend):
    content, feeds = stacking_loop(10)
    model = rabbet.load(content, backend, memory_limit="16MiB")
    with pytest.raises(rabbet.Error, match="memory limit of 16777216 bytes is too low"):
        model.run(stacking_loop()[1])
    assert_same(model.run(feeds), ort_run(content, feeds))


def test_the_figures_of_a_plan_include_a_loops_body():
    text = """main (float[1,512] x, int64 n) => (float[1,512] y) <bool go = {1}> {
      y = Loop(n, go, x) <
        body = step (int64 i, bool c, float[1,512] h) => (bool d, float[1,512] g) {
          d = Identity(c)
          shape = Constant<value_ints = [512, 512]>()
          weights = ConstantOfShape<value = float[1] {0.001}>(shape)
          column = Transpose(h)
          square = MatMul(column, h)
          shares = Softmax(square)
          mixed = MatMul(h, shares)
          g = MatMul(mixed, weights)
        }>
    }"""
    feeds = {"x": random_array((1, 512)), "n": np.array(20)}
    plan = rabbet.load(parsed(text), "reference").plan(feeds)
    assert plan["weight_bytes"] >= 512 * 512 * 4
    assert plan["arena_bytes"] >= 512 * 512 * 4


@pytest.mark.parametrize("make", [lambda: stacking_loop(20), lambda: many_values(300_000)])
def test_a_limit_of_what_the_plan_says_is_enough(make):
    content, feeds = make()
    limit = total_bytes(rabbet.load(content, threads=1).plan(feeds))
    model = rabbet.load(content, threads=1, memory_limit=limit)
    for _ in range(2):
        assert_same(model.run(feeds), ort_run(content, feeds))


def test_threads_share_a_model_whose_limit_has_room_for_one_run():
    content, all_feeds = wide_convolutions()
    model = rabbet.load(content, threads=1, memory_limit="44MiB")
    expected = ort_model(content)
    with ThreadPoolExecutor(4) as pool:
        for feeds, found in zip(all_feeds, pool.map(model.run, all_feeds), strict=True):
            assert_same(found, expected(feeds))
