"""Published ONNX models, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
import rabbet
from PIL import Image
from support.arrays import assert_same, random_array
from support.backends import everywhere
from support.needs import benchmark_model
from support.onnx_builder import ort_model, ort_run

from bench import models as known

slow = pytest.mark.slow
# The value of white, and the sizes of two images.
IMAGES = {
    "mnist/mnist.onnx": (1, [(1, 28, 28)] * 2),
    "fastestdet/FastestDet.onnx": (1, [(3, 352, 352)] * 2),
    "ultraface/version-RFB-320.onnx": (1, [(3, 240, 320)] * 2),
    "yunet/yunet_n_dynamic.onnx": (255, [(3, 96, 128), (3, 160, 96)]),
}


@everywhere
@pytest.mark.parametrize("file", IMAGES)
def test_image_models(models, file, backend):
    model = rabbet.load(models / file, backend=backend)
    brightest, shapes = IMAGES[file]
    for turn, (channels, height, width) in enumerate(shapes):
        # On noise every score is below the error of ONNX Runtime's sigmoid, which is 1e-7.
        with Image.open(models / "photos/astronaut.png") as photo:
            crop = photo.convert("RGB").resize((width, height), box=(64 * turn, 0, 384, 320))
        pixels = np.float32(crop).transpose(2, 0, 1)[None, :channels] * (brightest / 255)
        feeds = {model.inputs[0].name: np.ascontiguousarray(pixels)}
        assert_same(model.run(feeds), ort_run(models / file, feeds))


def check_stream(name, changed=lambda feeds: feeds):
    def stream(run):
        state, frames = {}, []
        for frame in range(100):
            frames.append(run(changed(known.inputs(name, frame)) | state))
            state = {fed: frames[-1][key] for key, fed in known.MODELS[name].state.items()}
        return {key: np.stack([outputs[key] for outputs in frames]) for key in frames[0]}

    model, expected = rabbet.load(path := benchmark_model(name)), ort_model(path)
    assert_same(stream(model.run), stream(expected))


@pytest.mark.parametrize("name", known.STREAMING)
def test_streams_with_its_state_fed_back(name):
    check_stream(name)


def test_silero_at_its_other_sample_rate():
    check_stream("silero_vad", lambda f: f | {"input": f["input"][:, :288], "sr": np.array(8000)})


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_quantized_keyword_spotter(models, form):
    path = models / f"micro-kws/micro_kws_m_static_{form}.onnx"
    model = rabbet.load(path)
    for seed in range(4):
        feeds = {i.name: random_array([1, *i.shape[1:]], i.dtype, seed) for i in model.inputs}
        (found,), (wanted,) = model.run(feeds).values(), ort_run(path, feeds).values()
        assert found.argmax() == wanted.argmax()
        np.testing.assert_allclose(found, wanted, rtol=0, atol=2 / 255)


def test_magika():
    model, expected = rabbet.load(path := benchmark_model("magika")), ort_model(path)
    for seed in range(2):
        assert_same(model.run(feeds := known.inputs("magika", seed)), expected(feeds))


def assert_within_spread(found, source, feeds, key):
    """For an output so ill-conditioned that ONNX Runtime's own settings disagree about it."""
    plain, optimised = (ort_run(source, feeds, optimize)[key] for optimize in (False, True))
    assert found[key].shape == plain.shape
    assert abs(found[key] - plain).max() <= 3 * abs(optimised - plain).max()


@slow
def test_piper():
    model = rabbet.load(path := benchmark_model("piper"))
    for seed in range(2):
        assert_within_spread(model.run(feeds := known.inputs("piper", seed)), path, feeds, "output")


def test_dynamically_quantized_minilm():
    """One value that rounds the other way grows through the layers, in ONNX Runtime too."""
    model = rabbet.load(path := benchmark_model("minilm_quantized"))
    oracles = [ort_model(path, optimize) for optimize in (False, True)]
    ours, theirs = [], []
    for seed, length in enumerate([3, 4, 5, 6, 8, 16, 32, 64, 64, 128, 128]):
        feeds = known.tokens(np.random.default_rng(seed), 1, length)
        plain, optimised = (oracle(feeds)["last_hidden_state"] for oracle in oracles)
        ours.append(abs(model.run(feeds)["last_hidden_state"] - plain).max() / abs(plain).max())
        theirs.append(abs(optimised - plain).max() / abs(plain).max())
    assert min(ours) < 1e-4  # Where nothing rounds the other way.
    assert max(ours) <= 3 * max(theirs)


@pytest.mark.all_only  # The file has over 300 MB.
def test_kokoro():
    """It takes the phase of bins that hold only rounding errors, so it is compared in halves."""
    model, feeds = onnx.load(benchmark_model("kokoro")), known.inputs("kokoro")
    stft = next(node for node in model.graph.node if node.op_type == "STFT")
    spectrum = onnx.helper.make_tensor_value_info(stft.output[0], onnx.TensorProto.FLOAT, None)
    model.graph.output.append(spectrum)
    found = rabbet.load(source := model.SerializeToString()).run(feeds)
    assert np.isfinite(found["waveform"]).all()
    assert_within_spread(found, source, feeds, spectrum.name)

    wanted = ort_run(source, feeds)
    model.graph.node.remove(stft)
    model.graph.input.append(spectrum)
    feeds[spectrum.name] = wanted[spectrum.name]
    assert_same(rabbet.load(model.SerializeToString()).run(feeds), wanted)


def padded_tokens():
    feeds = known.tokens(np.random.default_rng(0), batch=2, length=19)
    feeds["attention_mask"][1, 11:] = 0
    return feeds


@slow
@pytest.mark.parametrize("half", [False, True])
def test_minilm_after_onnx_runtimes_optimiser(half):
    from onnxruntime.transformers.optimizer import optimize_model

    path = benchmark_model("minilm_l6")
    optimised = optimize_model(str(path), num_heads=12, hidden_size=384, opt_level=0)
    if half:
        optimised.model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        optimised.convert_float_to_float16(use_symbolic_shape_infer=False)
    assert "Attention" in {node.op_type for node in optimised.model.graph.node}
    model, feeds = rabbet.load(optimised.model.SerializeToString()), padded_tokens()
    found = model.run({i.name: feeds[i.name].astype(i.dtype) for i in model.inputs})
    assert_same(found, ort_run(path, feeds), "f16" if half else "f32")


def test_a_float16_model(models):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    path = models / "ultraface/version-RFB-320.onnx"
    model = rabbet.load(convert_float_to_float16(onnx.load(path)).SerializeToString())
    image = random_array((1, 3, 240, 320), np.float16)
    wanted = ort_run(path, {"input": image.astype(np.float32)})
    assert_same(model.run({"input": image}), {k: v.astype(np.float16) for k, v in wanted.items()})


def test_all_unsupported_operators_are_named_at_once(models):
    with pytest.raises(rabbet.Error, match=r"ResolutionPostProcess.*ResolutionPreProcess"):
        rabbet.load(models / "superres/supres.onnx")
