"""Real TFLite and circle files against LiteRT."""

import numpy as np
import pytest
import rabbet
from ai_edge_litert import schema_py_generated as tflite
from PIL import Image
from support.arrays import assert_same, random_array
from support.backends import everywhere, on_the_host
from support.tflite_builder import LiteRT, pack

slow = pytest.mark.slow


def noise(model, seed):
    return {
        port.name: random_array([axis or 1 for axis in port.shape], port.dtype, [seed, place])
        for place, port in enumerate(model.inputs)
    }


def photo(path, model):
    """The picture at the size of the model's input, as unsigned bytes."""
    _, height, width, channels = model.inputs[0].shape
    image = Image.open(path).convert("RGB" if channels == 3 else "L").resize((width, height))
    return np.asarray(image).reshape(1, height, width, channels)


def assert_within_spread(model, content, stream):
    """Over a stream, within twice the spread of LiteRT's own kernel sets, or two steps."""
    oracles = [LiteRT(content, kernels) for kernels in LiteRT.KERNELS]
    errors, bounds = {}, {}
    for feeds in stream:
        found = model.run(feeds)
        expected, *others = [oracle.run(feeds) for oracle in oracles]
        for name, want in expected.items():
            assert (found[name].dtype, found[name].shape) == (want.dtype, want.shape)
            least = 1e-4 * np.abs(want).max() if want.dtype.kind == "f" else 2
            error, *spreads = [np.abs(x[name] - want.astype(float)).max() for x in [found, *others]]
            errors[name] = max(errors.get(name, 0), error)
            bounds[name] = max(bounds.get(name, least), 2 * max(spreads))
    assert errors
    assert all(errors[name] <= bounds[name] for name in errors), (errors, bounds)


@pytest.mark.parametrize(
    "name",
    [
        "mlperf-vww/vww_96_float",
        "tflm-lstm/trained_lstm",
        "mediapipe/face_detection_short_range",
        "mediapipe/face_landmark",
        "mediapipe/selfie_segmentation",
    ],
)
@on_the_host
def test_float_model(models, backend, name):
    path = models / f"{name}.tflite"
    model, oracle = rabbet.load(path, backend), LiteRT(path.read_bytes(), "xnnpack")
    for picture in ("astronaut.png", "chelsea.png"):
        port = model.inputs[0]
        feeds = noise(model, len(picture))
        if len(port.shape) == 4:
            feeds[port.name] = photo(models / "photos" / picture, model) / np.float32(255)
        assert_same(model.run(feeds), oracle.run(feeds))


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("mlperf-ad/ad01_int8", 4),
        ("mlperf-kws/kws_ref_model", 4),
        ("dtln/model_quant_1", 8),
        ("dtln/dtln_noise_suppression", 40),
        ("tflm-lstm/trained_lstm_int8", 12),
        ("mlperf-resnet8/pretrainedResnet_quant", 4),
    ],
)
@everywhere
def test_quantized_model(models, backend, name, runs):
    path = models / f"{name}.tflite"
    model = rabbet.load(path, backend)
    assert_within_spread(model, path.read_bytes(), (noise(model, seed) for seed in range(runs)))


@everywhere
@pytest.mark.parametrize("name", ["dtln/dtln_noise_suppression", "tflm-lstm/trained_lstm_int8"])
def test_integer_lstm_over_a_stream(models, backend, name):
    """The test listens to each LSTM, whose every bit must be LiteRT's."""
    file = tflite.ModelT.InitFromPackedBuf((models / f"{name}.tflite").read_bytes())
    graph = file.subgraphs[0]
    graph.outputs = [op.outputs[0] for op in graph.operators if len(op.inputs) == 24]
    assert graph.outputs
    model, oracle = rabbet.load(content := pack(file), backend), LiteRT(content)
    for seed in range(300 if backend == "cpu" else 40):
        assert_same(model.run(feeds := noise(model, seed)), oracle.run(feeds))


@everywhere
def test_wake_word_over_a_stream(models, backend):
    """Noise never wakes it, so the test listens to the logit under the last sigmoid."""
    file = tflite.ModelT.InitFromPackedBuf(
        (models / "micro-wake-word/okay_nabu.tflite").read_bytes()
    )
    graph = file.subgraphs[0]
    graph.outputs = [*graph.outputs, graph.operators[-2].inputs[0]]
    model = rabbet.load(content := pack(file), backend)
    stream = [noise(model, seed) for seed in range(300 if backend == "cpu" else 30)]
    assert_within_spread(model, content, stream)

    logit = model.outputs[1].name
    context = model.context()
    first = [context.run(feeds)[logit].item() for feeds in stream]
    assert first != [context.run(feeds)[logit].item() for feeds in stream]
    context.reset()
    assert first == [context.run(feeds)[logit].item() for feeds in stream]


@pytest.mark.parametrize(
    "name",
    ["mobilenet_v1_0.25_128_quant", pytest.param("tf2_mobilenet_v2_1.0_224_ptq", marks=slow)],
)
@on_the_host
def test_mobilenet_sees_the_cat(models, backend, name):
    path = models / f"coral-mobilenet/{name}.tflite"
    model = rabbet.load(path, backend)
    feeds = {model.inputs[0].name: photo(models / "photos/chelsea.png", model)}
    (scores,) = model.run(feeds).values()
    labels = (models / "labels/imagenet_labels.txt").read_text().splitlines()
    assert "cat" in labels[scores.argmax()]
    assert_within_spread(model, path.read_bytes(), [feeds])


@slow
def test_segmentation(models):
    path = models / "coral-deeplab/deeplabv3_mnv2_dm05_pascal_quant.tflite"
    model = rabbet.load(path)
    feeds = {model.inputs[0].name: photo(models / "photos/astronaut.png", model)}
    expected, *others = [LiteRT(path.read_bytes(), k).run(feeds)["ArgMax"] for k in LiteRT.KERNELS]
    spread = max(np.mean(other != expected) for other in others)
    assert np.mean(model.run(feeds)["ArgMax"] != expected) <= 2 * spread


@on_the_host
def test_person_detect_labels_its_images(models, backend):
    model = rabbet.load(models / "tflm-person/person_detect.tflite", backend)
    for label, name in enumerate(["no_person", "person"]):
        # Its example hands the bitmap's bytes to the model as they are.
        pixels = photo(models / f"tflm-person/{name}.bmp", model).view(np.int8)
        (scores,) = model.run({"input": pixels}).values()
        assert scores.argmax() == label


def test_circle_file_agrees_with_its_tflite_twin(models):
    path = models / "circle/test_onnx.circle"
    twin = tflite.ModelT.InitFromPackedBuf(path.read_bytes())
    twin.version = 3
    model = rabbet.load(path)
    assert_same(model.run(feeds := noise(model, 0)), LiteRT(pack(twin)).run(feeds))


@everywhere
def test_circle_loop_runs_until_its_condition_fails(models, backend):
    path = models / "circle/while_000.circle"
    file = tflite.ModelT.InitFromPackedBuf(path.read_bytes())
    stay, step = (
        file.buffers[graph.tensors[1].buffer].data.view(np.int32).item()
        for graph in file.subgraphs[1:]
    )
    model = rabbet.load(path, backend)
    for start, end in [(stay - 1, stay - 1), (stay, stay + step)]:
        feeds = {"ifm1": np.array(start, np.int32), "ifm4": random_array((2, 3))}
        assert model.run(feeds)["ofm1"] == end


def test_free_batch(models):
    path = models / "mlperf-vww/vww_96_float.tflite"
    model, oracle = rabbet.load(path), LiteRT(path.read_bytes(), "optimized")
    assert model.inputs[0].shape[0] is None
    for batch in (3, 1, 2):
        feeds = {"input_1": random_array((batch, 96, 96, 3), seed=batch)}
        assert_same(model.run(feeds), oracle.run(feeds))
