"""The Python module: arrays in and out, threads, and errors."""

import asyncio
import gc
import pickle
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph
from support.onnx_graphs import endless_model

X = random_array((4, 3))


@pytest.fixture(scope="module")
def content():
    g = Graph()
    x = g.input("x", ["n", 3])
    return g.build(g.Neg(x, outputs=["z"]), g.Add(x, 1.0, outputs=["a"]), author="nobody")


@pytest.fixture(scope="module")
def model(content):
    return rabbet.load(content)


class Foreign:
    """A tensor that offers DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "unaligned": lambda x: np.frombuffer(bytearray(b"." + x.tobytes()), x.dtype, offset=1).reshape(
        x.shape
    ),
}


def test_a_model_describes_itself(model):
    assert [(x.name, x.dtype, x.shape) for x in model.inputs] == [("x", np.float32, ("n", 3))]
    assert [y.name for y in model.outputs] == ["z", "a"]
    assert model.inputs[0].quantization is None
    assert model.metadata["author"] == "nobody"
    assert "cpu" in [device["backend"] for device in rabbet.devices()]


def test_outputs_are_the_callers_to_keep(content):
    model = rabbet.load(content)
    first = model.run({"x": X})
    model.run({"x": X + 1})
    del model
    assert_same(first, {"z": -X, "a": X + 1})
    assert first["z"].flags.writeable


@pytest.mark.parametrize("lay_out", [*LAYOUTS.values(), read_only, np.ndarray.tolist])
def test_inputs_of_any_layout(model, lay_out):
    assert_same(model.run({"x": lay_out(X)})["z"], -X)


@pytest.mark.parametrize("lay_out", [np.copy, *LAYOUTS.values()])
def test_outputs_of_any_layout_are_written_in_place(model, lay_out):
    target = lay_out(np.zeros_like(X))
    outputs = model.run({"x": X}, out={"z": target})
    assert outputs["z"] is target
    np.testing.assert_array_equal(target, -X)
    assert_same(outputs["a"], X + 1)


@pytest.mark.parametrize("lay_out", [np.copy, LAYOUTS["fortran"], LAYOUTS["strided"]])
def test_dlpack_both_ways(model, lay_out):
    target = lay_out(np.zeros_like(X))
    model.run({"x": Foreign(lay_out(X))}, out={"z": Foreign(target)})
    assert_same(target, -X)
    assert_same(model.run({"x": Foreign(read_only(X))})["z"], -X)


@pytest.mark.parametrize(
    "dtype",
    [
        bool,
        "u1",
        "i2",
        np.longlong,
        "u8",
        "f2",
        "f8",
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.int4,
    ],
)
def test_each_type_keeps_its_values(dtype):
    g = Graph()
    model = rabbet.load(g.build(g.Identity(g.input("x", [3], dtype), outputs=["y"])))
    x = np.array([0, 1, 4]).astype(dtype)
    y = model.run({"x": x})["y"]
    assert y.dtype == model.inputs[0].dtype == x.dtype
    assert y.tobytes() == x.tobytes()


def run_list(value, dtype):
    g = Graph()
    x = g.input("x", np.shape(value), dtype)
    return rabbet.load(g.build(g.Identity(x, outputs=["y"]))).run({"x": value})["y"]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([np.array([0, 255]), (np.int16(7), True)], "u1"),
        ((np.uint64(2**63 - 1),), "i8"),
        ([np.int8(-8), 7], ml_dtypes.int4),
        ([np.float64(0.1), -np.inf, np.int64(65504)], "f2"),
        (3, "f4"),
    ],
)
def test_lists_of_numpy_numbers_are_converted(value, dtype):
    assert run_list(value, dtype).tobytes() == np.array(value).astype(dtype).tobytes()


@pytest.mark.parametrize(
    ("value", "dtype", "word"),
    [
        ([np.array([1, 256])], "u1", "256"),
        (([np.int8(-1)], [2]), "u8", "-1"),
        ([np.uint64(2**63)], "i8", str(2**63)),
        ([1, np.array(2**31)], "i4", str(2**31)),
        ([8], ml_dtypes.int4, "8"),
        ([np.float32(1.5)], "i4", "float32"),
        ([np.int64(2)], bool, "int64"),
        ([70000], "f2", "70000"),
        ([np.array([1e39])], "f4", "1e.39"),
        ([500.0], ml_dtypes.float8_e4m3fn, "500"),
        ([9.0], ml_dtypes.float4_e2m1fn, "9"),
    ],
)
def test_a_list_that_the_type_cannot_hold_is_refused(value, dtype, word):
    with pytest.raises(rabbet.Error, match=f"'x'.*{word}"):
        run_list(value, dtype)


def test_an_empty_batch(model):
    assert model.run({"x": X[:0]})["z"].shape == (0, 3)


@pytest.mark.parametrize(
    ("inputs", "out", "words"),
    [
        ({"y": X}, None, ["'y'", "'x'"]),
        ({}, None, ["'x'"]),
        ([X], None, ["dict", "list"]),
        ({"x": X.astype(np.float64)}, None, ["'x'", "float32", "float64"]),
        ({"x": X.astype(np.complex64)}, None, ["'x'", "complex64"]),
        ({"x": None}, None, ["'x'", "missing"]),
        ({"x": [[1, 2, 3], [4]]}, None, ["'x'", "inhomogeneous"]),
        ({"x": X.T}, None, ["'x'", "3", "4"]),
        ({"x": X}, {"w": X.copy()}, ["'w'", "'z'"]),
        ({"x": X}, {"z": X[:2].copy()}, ["'z'", "2", "4"]),
        ({"x": X}, {"z": read_only(X)}, ["'z'", "read-only"]),
        ({"x": X}, {"z": Foreign(read_only(X))}, ["'z'", "read"]),
        ({"x": X}, {"z": X.tolist()}, ["'z'", "list"]),
    ],
)
def test_a_wrong_call_names_its_cause(model, inputs, out, words):
    with pytest.raises(rabbet.Error) as raised:
        model.run(inputs, out)
    assert all(word in str(raised.value) for word in words), raised.value
    assert_same(model.run({"x": X})["z"], -X)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("backend", "tpu"),
        ("backend", "cuda:99"),
        ("precision", "f8"),
        ("threads", -1),
        ("memory_limit", "lots"),
        ("memory_limit", -1),
    ],
)
def test_a_wrong_option_is_named(content, option, value):
    with pytest.raises(rabbet.Error, match=f"(?i){str(value).split(':')[0]}"):
        rabbet.load(content, **{option: value})


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(rabbet.Error, match="absent.onnx") as raised:
        rabbet.load(tmp_path / "absent.onnx")
    assert pickle.loads(pickle.dumps(raised.value)).kind == "file"


def test_plan_takes_shapes_or_arrays(model):
    assert model.plan({"x": (4, 3)}) == model.plan({"x": X})
    assert model.plan({"x": (4, 3)})["steps"]


def test_many_threads_share_a_model_or_a_context(model):
    batches = [random_array((1 + i % 5, 3), seed=i) for i in range(200)]
    for runner in model, model.context():
        with ThreadPoolExecutor(8) as pool:
            for x, outputs in zip(
                batches, pool.map(runner.run, [{"x": x} for x in batches]), strict=True
            ):
                assert_same(outputs["z"], -x)


def test_a_pickle_loads_from_another_folder(content, tmp_path, monkeypatch):
    (tmp_path / "m.onnx").write_bytes(content)
    monkeypatch.chdir(tmp_path)
    pickles = [pickle.dumps(rabbet.load(source, "reference")) for source in ("m.onnx", content)]
    monkeypatch.chdir("/")
    for model in map(pickle.loads, pickles):
        assert_same(model.run({"x": X})["z"], -X)
        assert model.plan({"x": X})["steps"][0]["backend"] == "reference"


def test_an_asynchronous_run(model):
    assert_same(asyncio.run(model.run_async({"x": X}))["z"], -X)


def test_another_thread_goes_on_during_a_run_and_cancels_it():
    context = rabbet.load(endless_model()).context()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(context.run, {"x": X[0]})
        while not run.done():
            time.sleep(0.01)
            context.cancel()
    assert run.exception().kind == "cancelled"


# Each takes the GIL again in another place.
@pytest.mark.parametrize(
    ("x", "op"),
    [
        ("np.ones((1, 3), 'f')", "Neg"),
        ("[[1, 2, 3]] * 1000", "Neg"),
        ("np.ones((3, 100_000), 'f').T", "Neg"),
        ("np.ones((1, 3), 'f')", "Mine"),
    ],
)
def test_a_program_may_end_while_daemon_threads_run_a_model(x, op):
    g = Graph()
    source = g.build(g.node(op, g.input("x", ["n", 3]), domain="my" if op == "Mine" else ""))
    script = f"""if True:
        import sys, threading, time, numpy as np, rabbet
        mine = rabbet.Operator(lambda x: x, lambda x: -x)
        model = rabbet.load(sys.stdin.buffer.read(), operators={{"my.Mine": mine}})
        def work(x):
            while True:
                model.run({{"x": x}})
        sys.setswitchinterval(1e-6)
        for _ in range(8):
            threading.Thread(target=work, args=[{x}], daemon=True).start()
        time.sleep(0.1)"""
    subprocess.run([sys.executable, "-c", script], input=source, check=True, timeout=60)


def with_operator(kernel, shapes=lambda x, w, gain: x):
    g = Graph()
    y = g.Mine(g.Neg(g.input("x", ["n", 3])), [1.0, 2.0, 3.0], gain=2.0, domain="my", name="mine")
    operators = {"my.Mine": rabbet.Operator(shapes, kernel)}
    return rabbet.load(g.build(g.Neg(y, outputs=["y"])), operators=operators)


def test_an_operator_of_ones_own():
    model = with_operator(lambda x, w, gain: x * w * gain)
    for x in X, X[:2]:
        assert_same(model.run({"x": x})["y"], x * np.float32([2, 4, 6]))


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x, w, gain: 1 // 0, "ZeroDivisionError"),
        (lambda x, w, gain: w, r"float32\[3\].*float32\[4, 3\]"),
    ],
)
def test_an_operators_failure_is_an_error(kernel, words):
    with pytest.raises(rabbet.Error, match=words):
        with_operator(kernel).run({"x": X})


class Owner:
    """It holds something that runs its own method."""

    def __init__(self, part, last_results):
        self.runner, self.last_results = part(with_operator(self.kernel)), last_results

    def kernel(self, x, w, gain):
        return x * gain

    def __del__(self):
        self.last_results.append(self.runner.run({"x": X})["y"])


@pytest.mark.parametrize("part", [lambda model: model, rabbet.Model.context])
def test_an_operator_lives_as_long_as_what_runs_it_and_no_longer(part):
    owner = Owner(part, last_results := [])
    runner, method = owner.runner, weakref.WeakMethod(owner.kernel)
    del owner
    gc.collect()
    assert_same(runner.run({"x": X})["y"], 2 * X)
    assert method()
    del runner
    gc.collect()
    assert_same(last_results[0], 2 * X)
    assert not any(type(each) is Owner for each in gc.get_objects())
