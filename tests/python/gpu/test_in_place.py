"""One tensor on a device as both an input and an output."""

import numpy as np
import pytest
import rabbet
from rabbet import DeviceTensor
from support.arrays import random_array
from support.backends import DEVICES
from support.drivers import simulate, under
from support.onnx_builder import Graph

on_each_device = pytest.mark.parametrize("device", DEVICES)


def table(read_old=False):
    """Replaces rows, and gives the sums of the rows afterwards, or else of those before."""
    g = Graph()
    old = g.input("old", ["rows", "columns"])
    at, rows = g.input("at", ["count", 1], np.int64), g.input("rows", ["count", "columns"])
    new = g.ScatterND(old, at, rows, outputs=["new"])
    seen = g.Add(old, g.Mul(g.Softmax(new), 0.0)) if read_old else g.Relu(new)
    return g.build(new, g.Identity(seen, outputs=["seen"]))


def update(shape, count):
    """The table, the other inputs, which repeat many rows, and the table that results."""
    old = random_array(shape)
    at = np.random.default_rng(1).integers(-shape[0], shape[0], (count, 1))
    rows = random_array((count, shape[1]), seed=2)
    new = old.copy()
    for index, row in zip(at[:, 0], rows, strict=True):
        new[index] = row
    return old, {"at": at, "rows": rows}, new


@on_each_device
def test_the_last_update_of_a_row_wins_wherever_the_tensors_lie(device):
    model = rabbet.load(table(), backend=device)
    for shape, count in [((9, 8), 4), ((5000, 3), 7000), ((3, 2500), 5)]:
        old, feeds, new = update(shape, count)
        np.testing.assert_array_equal(model.run({"old": old, **feeds})["new"], new)
        source, target = (DeviceTensor.upload(device, x) for x in (old, 0 * old))
        for result in (target, source):
            np.testing.assert_array_equal(source.numpy(), old)
            seen = model.run({"old": source, **feeds}, out={"new": result})["seen"]
            np.testing.assert_array_equal(result.numpy(), new)
            np.testing.assert_array_equal(seen, np.maximum(new, 0))


@on_each_device
def test_an_index_out_of_range_changes_no_row(device):
    old, feeds, _ = update((9, 8), 2)
    both = DeviceTensor.upload(device, old)
    with pytest.raises(rabbet.Error, match="out of range"):
        rabbet.load(table(), backend=device).run(
            {**feeds, "old": both, "at": np.array([[3], [9]])}, out={"new": both}
        )
    np.testing.assert_array_equal(both.numpy(), old)


@on_each_device
@pytest.mark.parametrize("pinned", [None, "Softmax", "ScatterND"])
def test_what_reads_the_input_later_sees_the_old_rows(device, pinned):
    model = rabbet.load(
        table(read_old=True), backend=device, pins={pinned: "cpu"} if pinned else {}
    )
    old, feeds, new = update((9, 8), 4)
    both = DeviceTensor.upload(device, old)
    seen = model.run({"old": both, **feeds}, out={"new": both})["seen"]
    np.testing.assert_array_equal(seen, old)
    np.testing.assert_array_equal(both.numpy(), new)


@pytest.mark.slow
def test_has_no_races_or_stray_accesses(command, tmp_path):
    (tmp_path / "model.onnx").write_bytes(table())
    old, feeds, new = update((9, 8), 300)
    found = simulate(command, tmp_path / "model.onnx", {"old": old, **feeds}, tmp_path)
    np.testing.assert_array_equal(found["new"], new)


def count_transfers(driver):
    model = rabbet.load(table(), backend="opencl")
    old, feeds, _ = update((9, 8), 4)
    both = DeviceTensor.upload("opencl", old)
    before = driver.transfers
    model.run({"old": both, **feeds}, out={"new": both})
    return driver.transfers - before


@pytest.mark.skipif("opencl:0" not in DEVICES, reason="there is no OpenCL device")
def test_small_inputs_travel_together_and_the_table_not_at_all(tmp_path):
    assert under("opencl", tmp_path, count_transfers) == 2
