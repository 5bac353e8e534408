"""The GPU backend against ONNX Runtime, on every GPU device of the machine."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
import rabbet
from PIL import Image
from rabbet import DeviceTensor
from support import drivers, gpu_cases
from support.arrays import assert_same, random_array
from support.backends import CUDA, DEVICES
from support.needs import benchmark_model, missing
from support.onnx_builder import Graph, ort_run

from bench import models as known

# An image's shape, and the value of white.
ONNX_VISION = {
    "mnist/mnist.onnx": ((1, 28, 28), 1),
    "fastestdet/FastestDet.onnx": ((3, 352, 352), 1),
    "ultraface/version-RFB-320.onnx": ((3, 240, 320), 1),
    "yunet/yunet_n_dynamic.onnx": ((3, 160, 192), 255),
}
QUICK = {"conv_padded", "residual_block", "encoder_layer", "integer_conv_dense", "movement"}


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


def slow_but(quick, names=gpu_cases.CASES):
    assert quick <= set(names)
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


def affine():
    g = Graph()
    return g.build(g.Add(g.Mul(g.input("x", [4, 8]), 2.0), 1.0, outputs=["y"]))


def saved(folder, model):
    (folder / "model.onnx").write_bytes(model)
    return folder / "model.onnx"


def with_cache(folder):
    return os.environ | {"RABBET_CACHE_DIR": str(folder)}


def test_there_is_an_opencl_device():
    """Without one, the tests that run on each device would have nothing to run on."""
    if "opencl:0" not in DEVICES:
        missing("no OpenCL driver is installed, such as PoCL")


@pytest.mark.parametrize("precision", ["f32", pytest.param("f16", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", slow_but(QUICK))
def test_gives_the_same_answer(device, name, precision):
    source, feeds = gpu_cases.make(name)
    model = rabbet.load(source, backend=device, precision=precision)
    for seed in range(2):
        assert_same(model.run(feeds(seed)), ort_run(source, feeds(seed)), precision)


def is_small_enough_to_simulate(name):
    _, feeds = gpu_cases.make(name)
    return sum(array.size for array in feeds().values()) <= 20_000


SIMULATED = list(filter(is_small_enough_to_simulate, gpu_cases.CASES))


@pytest.mark.parametrize(
    "name", slow_but({"conv_padded", "softmax_last", "attention_odd"}, SIMULATED)
)
def test_has_no_races_or_stray_accesses(name, tmp_path, command):
    source, feeds = gpu_cases.make(name)
    found = drivers.simulate(command, saved(tmp_path, source), feeds(), tmp_path)
    assert_same(found, ort_run(source, feeds()))


VISION = product([*known.TFLITE_FLOAT, *known.TFLITE_QUANTIZED, *ONNX_VISION], ["f32", "f16"])


# With no GPU, each kernel takes half a second to compile.
@pytest.mark.all_only
@pytest.mark.parametrize(("name", "precision"), list(VISION) if CUDA else [("vww_96_float", "f16")])
def test_vision_models_agree_with_the_cpu(device, name, precision, models):
    path = models / name if name in ONNX_VISION else benchmark_model(name)
    model = rabbet.load(path, backend=device, precision=precision)
    if name in ONNX_VISION:
        (channels, height, width), white = ONNX_VISION[name]
        photo = Image.open(models / "photos/astronaut.png").convert("RGB").resize((width, height))
        pixels = np.float32(photo).transpose(2, 0, 1)[None, :channels] * (white / 255)
        feeds = {model.inputs[0].name: pixels}
    else:
        feeds = known.inputs(name)
    found, expected = model.run(feeds), rabbet.load(path).run(feeds)
    if name == "deeplabv3_uint8":
        # These are class numbers, and one step decides them where two classes meet.
        assert np.mean(found["ArgMax"] != expected["ArgMax"]) < 1e-3
        return
    assert_same(found, expected, precision, steps=2)


def test_the_memory_limit_counts_weights(device):
    source, feeds = gpu_cases.make("linear_tails")
    with pytest.raises(rabbet.Error, match="limit"):
        rabbet.load(source, backend=device, memory_limit=13 * 70 * 4).run(feeds())


@pytest.mark.skipif(not CUDA, reason="there is no CUDA device")
def test_tuning_keeps_the_answer_and_is_done_once(tmp_path, monkeypatch):
    monkeypatch.setenv("RABBET_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("RABBET_GPU_TUNE", "1")
    source, feeds = gpu_cases.make("conv_deep")
    read = []
    for _ in range(2):
        for entry in tmp_path.iterdir():
            os.utime(entry, (0, 0))
        model = rabbet.load(source, backend="cuda", precision="f16")
        assert_same(model.run(feeds()), ort_run(source, feeds()), "f16")
        read.append(sum(entry.stat().st_mtime > 0 for entry in tmp_path.iterdir()))
    assert read[1] < 6 < read[0]


def test_refuses_a_type_by_name_and_a_list_passes_it_on(device):
    g = Graph()
    narrow = g.Cast(g.input("x", [8]), to=17, name="to_float8")
    source = g.build(g.Cast(narrow, to=1))
    with pytest.raises(rabbet.Error, match="to_float8"):
        rabbet.load(source, backend=device).run(g.feeds())
    model = rabbet.load(source, backend=f"{device},reference")
    assert_same(model.run(g.feeds()), ort_run(source, g.feeds()))


@pytest.mark.parametrize("name", ["opencl:99", "opencl:", "opencl:-1", "cuda:x", "cuda:99"])
def test_names_an_absent_device(name):
    with pytest.raises(rabbet.Error, match=name.split(":")[0]):
        rabbet.load(affine(), backend=name)


def test_node_names_never_change_the_code(device, cli, tmp_path):
    def kernel(name):
        g = Graph()
        path = saved(tmp_path, g.build(g.Relu(g.input("x", [8]), name=name, outputs=["y"])))
        cli("plan", path, "--backend", device, "--kernels", tmp_path / "kernels")
        (file,) = (tmp_path / "kernels").iterdir()
        return file.read_text().split("\n")

    plain, hostile = kernel("relu"), kernel("*/\n#error é ??/\\")
    assert "relu" in plain[0]
    assert hostile[0].startswith("//")
    assert hostile[1:] == plain[1:]


def test_a_damaged_cache_is_rebuilt(device, cli, tmp_path):
    cache = tmp_path / "cache"
    arguments = ["check", saved(tmp_path, affine()), "--backend", device]
    cli(*arguments, env=with_cache(cache))
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    for damaged in (whole[: len(whole) // 2], whole[:-9] + b"overwrite"):
        entry.write_bytes(damaged)
        cli(*arguments, env=with_cache(cache))
        assert list(cache.iterdir()) == [entry]
        assert entry.read_bytes() != damaged


def test_the_cache_is_bounded_and_spares_other_files(device, cli, tmp_path):
    old, other = tmp_path / "rabbet-kernel-old", tmp_path / "other"
    for file in (old, other):
        file.touch()
        os.truncate(file, 300 << 20)
        os.utime(file, (0, 0))
    cli("plan", saved(tmp_path, affine()), "--backend", device, env=with_cache(tmp_path))
    assert (old.exists(), other.exists()) == (False, True)


def test_threads_share_a_model(device):
    model = rabbet.load(affine(), backend=device)
    arrays = [random_array((4, 8), seed=seed) for seed in range(32)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(arrays, pool.map(lambda x: model.run({"x": x}), arrays), strict=True):
            assert_same(outputs["y"], 2 * x + 1)


def test_swapped_device_tensors_give_new_answers(device):
    model = rabbet.load(affine(), backend=device)
    arrays = [random_array((4, 8), seed=seed) for seed in range(2)]
    inputs = [DeviceTensor.upload(device, x) for x in arrays]
    outputs = [DeviceTensor.allocate_shared(device, (4, 8), np.float32) for _ in arrays]
    for source, target in [(0, 0), (1, 0), (0, 1), (1, 1)]:
        model.run({"x": inputs[source]}, out={"y": outputs[target]})
        with outputs[target].map() as y:
            assert_same(y, 2 * arrays[source] + 1)


@pytest.mark.parametrize("shift", [0, 1])
def test_imported_memory_is_used_where_it_lies(device, shift):
    model = rabbet.load(affine(), backend=device)
    memory = np.zeros(100, np.float32)
    x, y = (memory[start + shift :][:32].reshape(4, 8) for start in (0, 48))
    source, target = (DeviceTensor.import_host(device, array) for array in (x, y))
    with source.map() as mapped:
        mapped[:] = expected = random_array((4, 8))
    model.run({"x": source}, out={"y": target})
    with target.map() as mapped:
        assert mapped.ctypes.data == y.ctypes.data
        assert_same(mapped, 2 * expected + 1)


def test_misused_device_tensors_are_refused():
    model = rabbet.load(affine(), backend="opencl")
    memory = np.zeros((8, 8), np.float32)
    x = DeviceTensor.import_host("opencl", memory[:4])
    with pytest.raises(rabbet.Error, match="overlaps"):
        DeviceTensor.import_host("opencl", memory[2:6])
    with x.map(), pytest.raises(rabbet.Error, match="mapped"):
        model.run({"x": x})


def test_bench_reports_the_resident_time(device, cli, tmp_path):
    done = cli("bench", saved(tmp_path, affine()), "--backend", device, "--runs", 3, "--json")
    assert json.loads(done.stdout)["resident_median_ms"] > 0


def test_finds_nvrtc_in_its_wheel(idle_cuda, cli, tmp_path):
    environment = idle_cuda | {"LD_DEBUG": "files", "RABBET_CACHE_DIR": str(tmp_path)}
    log = cli("plan", saved(tmp_path, affine()), "--backend", "cuda", env=environment).stderr
    started = re.findall(r"calling init: (.*libnvrtc.*)", log)
    assert started
    assert all("/../nvidia/" in path for path in started)


@pytest.mark.parametrize("name", slow_but({"conv_deep", "encoder_layer", "residual_block"}))
def test_nvrtc_compiles_the_cuda_dialect(name, idle_cuda, cli, tmp_path):
    path = saved(tmp_path, gpu_cases.make(name)[0])
    done = cli("plan", path, "--backend", "cuda", "--precision", "f16", "--json", env=idle_cuda)
    assert json.loads(done.stdout)["launches"] > 0
