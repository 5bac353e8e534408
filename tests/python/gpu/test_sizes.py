"""Sizes that change: few kernels, tiles by class, and answers that depend on nothing before."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same
from support.backends import CUDA, DEVICES
from support.drivers import under
from support.gpu_cases import weight
from support.onnx_builder import Graph, ort_run


def linear(g):
    return g.MatMul(g.input("x", [1, "length", 256]), weight(g, 256, 256))


def norm(g):
    """One kernel, whose order of sums follows its tile."""
    return g.LayerNormalization(g.input("x", [3, "length"]), g.constant(np.float32([0.7])))


def products(g):
    """The length is rows, columns and depth."""
    x = g.input("x", [1, "length", 32])
    scores = g.MatMul(g.MatMul(x, weight(g, 32, 32)), g.Transpose(x, perm=[0, 2, 1]))
    return g.MatMul(g.Tanh(g.Mul(scores, 0.1)), x)


def attention(g):
    x = g.input("x", [1, 2, "length", 32])
    scores = g.MatMul(g.MatMul(x, weight(g, 32, 32)), g.Transpose(x, perm=[0, 1, 3, 2]))
    return g.Softmax(g.MatMul(g.Softmax(g.Mul(scores, 0.2)), x), axis=2)


def picture(g):
    x = g.Conv(g.input("x", [1, 8, 24, "length"]), weight(g, 128, 8, 3, 3), pads=[1] * 4)
    x = g.Conv(g.Gelu(x), weight(g, 128, 1, 3, 3), group=128, pads=[1] * 4)
    x = g.InstanceNormalization(x, g.weight(128), g.weight(128))
    return g.Add(g.Conv(x, weight(g, 128, 128, 3, 3), pads=[1] * 4), g.GlobalAveragePool(g.Abs(x)))


def built(build):
    g = Graph()
    return g.build(build(g)), g.feeds


def launches_over(driver, build, orders):
    """For each order and length: the kernels compiled so far, what is held, and the launches."""
    source, feeds = built(build)
    found = []
    for lengths in orders:
        shutil.rmtree(os.environ["RABBET_CACHE_DIR"], ignore_errors=True)
        model = rabbet.load(source, backend="cuda", precision="f16", threads=1)
        driver.compilations = 0
        found.append({})
        for length in lengths:
            driver.grids = driver.tiles = 0
            model.run(feeds(length=length))
            found[-1][length] = driver.compilations, driver.held, (driver.tiles, driver.grids)
    return found


@pytest.mark.parametrize(("build", "most"), [(attention, 40), (products, 100)])
def test_any_order_compiles_few_kernels_and_launches_the_same(build, most, tmp_path):
    lengths = list(range(1, 201))
    orders = [lengths, lengths[::-1], np.random.default_rng(0).permutation(lengths).tolist()]
    rising, *others = under("idle cuda", tmp_path, launches_over, build, orders)
    for found in (rising, *others):
        assert 0 < max(compiled for compiled, _, _ in found.values()) <= most
        assert all(found[length][2] == rising[length][2] for length in lengths)


def test_a_class_of_lengths_shares_a_tile(tmp_path):
    orders = [[8, 9, *range(1025, 1601, 23)], [1600]]
    found, alone = under("idle cuda", tmp_path, launches_over, linear, orders)
    tiles = {length: launches[0] for length, (_, _, launches) in found.items()}
    assert tiles[9] != tiles[1025] == tiles[1600] == alone[1600][2][0]
    assert found[1025][0] == found[1600][0]


@pytest.mark.all_only
def test_new_lengths_hold_no_more(tmp_path):
    (found,) = under("idle cuda", tmp_path, launches_over, attention, [range(1, 1601)])
    assert found[1400][:2] == found[1600][:2]


def bits_in_any_order(driver, device, build, precision, lengths):
    if driver:
        driver.is_gpu = 1  # A processor's kernels have no literal extents.
    source, feeds = built(build)
    seen = rabbet.load(source, backend=device, precision=precision)
    for length in lengths:
        seen.run(feeds(length=length))
    for length in lengths[1:]:
        fresh = rabbet.load(source, backend=device, precision=precision).run(feeds(length=length))
        assert_same(fresh, ort_run(source, feeds(length=length)), precision)
        for name, found in seen.run(feeds(length=length)).items():
            assert found.tobytes() == fresh[name].tobytes(), (name, length)


@pytest.mark.parametrize("device", [name for name in DEVICES if name.startswith("opencl")])
def test_earlier_lengths_change_no_bit(device, tmp_path):
    under("opencl", tmp_path, bits_in_any_order, device, norm, "f32", [6, 300])


@pytest.mark.all_only
@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize("build", [norm, products, attention, picture])
@pytest.mark.parametrize("device", DEVICES)
def test_earlier_lengths_change_no_bit_in_any_class(device, build, precision):
    # With no GPU, each kernel takes half a second to compile.
    lengths = [12, 7, 40, 129, 264, 513] if CUDA else [12, 129]
    bits_in_any_order(None, device, build, precision, lengths)


@pytest.mark.parametrize("device", DEVICES)
def test_threads_plan_lengths_at_once(device):
    source, feeds = built(linear)
    model = rabbet.load(source, backend=device)
    inputs = [feeds(length=length) for length in range(64, 512, 4)]
    with ThreadPoolExecutor(8) as pool:
        for each, found in zip(inputs, pool.map(model.run, inputs), strict=True):
            assert_same(found, ort_run(source, each))


def run_beside_a_compiler(driver):
    source, feeds = built(linear)
    model = rabbet.load(source, backend="cuda", precision="f16")
    for length in (40, 41):
        model.run(feeds(length=length))
    before, driver.stalled = driver.compilations, 1
    with ThreadPoolExecutor(2) as pool:
        try:
            compiling = pool.submit(model.run, feeds(length=4000))
            while driver.compilations == before and not compiling.done():
                time.sleep(0.001)
            for length in (41, 42):
                pool.submit(model.run, feeds(length=length)).result(timeout=60)
            assert not compiling.done()
        finally:
            driver.stalled = 0


def test_no_thread_waits_for_a_kernel_that_it_does_not_need(tmp_path):
    under("idle cuda", tmp_path, run_beside_a_compiler)


@pytest.mark.parametrize("device", DEVICES)
def test_steps_that_share_a_kernel_keep_their_own_weights_and_names(device):
    g = Graph()
    rows = [
        g.Gather(g.weight(8, 12), g.input(name, [3], np.int64), name=f"by_{name}") for name in "ij"
    ]
    source = g.build(*rows)
    model = rabbet.load(source, backend=device)
    feeds = {"i": np.array([7, -8, 1]), "j": np.array([0, 2, 2])}
    assert_same(model.run(feeds), ort_run(source, feeds))
    for name in "ij":
        with pytest.raises(rabbet.Error, match=f"by_{name}.*out of range"):
            model.run(feeds | {name: np.array([0, 8, 0])})
