"""Every benchmark model by name: where its file is, and seeded inputs for it.

`python -m bench.models NAME...` builds or downloads the named models and prints their paths.
"""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike, NDArray

from bench import samples

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("RABBET_BENCH_CACHE", Path.home() / ".cache" / "rabbet-bench"))
SHARED = Path(os.environ.get("RABBET_SHARED", ROOT.parent / "shared"))

Feed = dict[str, NDArray[Any]]
Inputs = Callable[[Generator], Feed]


class Unavailable(Exception):
    """The model's file is not here, and cannot be built or downloaded here."""


@dataclass(frozen=True)
class Model:
    path: Callable[[], Path]
    inputs: Inputs
    # For a streaming model, the input that each output feeds on the next frame.
    state: Mapping[str, str] = field(default_factory=dict)


def path(name: str) -> Path:
    """Builds or downloads the file if need be."""
    return MODELS[name].path()


def inputs(name: str, seed: int = 0) -> Feed:
    return MODELS[name].inputs(np.random.default_rng(seed))


def tokens(random: Generator, batch: int = 1, length: int = 128) -> Feed:
    """Inputs for MiniLM."""
    ids = random.integers(1000, 30000, (batch, length))
    ids[:, 0], ids[:, -1] = 101, 102
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def table_rows(random: Generator, rows: int) -> NDArray[np.float32]:
    return random.standard_normal((rows, 28), np.float32)


def built(builder: str, name: str) -> Path:
    file = CACHE / builder / f"{name}.onnx"
    if not file.exists():
        if not importlib.util.find_spec("torchvision"):
            raise Unavailable(f"building {name} needs the packages in bench/requirements.txt")
        print(f"building {file}", file=sys.stderr)
        command = [sys.executable, "-m", f"bench.{builder}", name, str(file)]
        build = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if build.returncode:
            raise RuntimeError(f"building {name} failed:\n{build.stderr[-4000:]}")
    return file


def published(repository: str, file: str) -> Path:
    try:
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(repository, file)
        return Path(
            cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(repository, file)
        )
    except (ImportError, OSError) as error:
        raise Unavailable(f"cannot download {file} of {repository}: {error}") from error


def _local(file: str) -> Path:
    found = SHARED / "models" / file
    if not found.exists():
        raise Unavailable(f"{found} does not exist; set RABBET_SHARED to the folder above models/")
    return found


def _uniform(
    name: str, shape: tuple[int, ...], low: float, high: float, dtype: DTypeLike = np.float32
) -> Inputs:
    return lambda random: {name: random.uniform(low, high, shape).astype(dtype)}


def _normal(*shape: int) -> Inputs:
    return lambda random: {"input": random.standard_normal(shape, np.float32)}


def _picture(
    name: str, side: int, low: float, high: float, dtype: DTypeLike = np.float32
) -> Inputs:
    """A portrait, cropped at random, channels last. On noise these models would find nothing."""

    def make(random: Generator) -> Feed:
        from PIL import Image

        left, top = map(int, random.integers(0, 64, 2))
        with Image.open(_local("photos/astronaut.png")) as photo:
            crop = photo.convert("RGB").resize((side, side), box=(left, top, left + 384, top + 384))
        pixels = np.asarray(crop)[None] / 255
        return {name: (low + (high - low) * pixels).astype(dtype)}

    return make


def _with(varying: Inputs, **fixed: NDArray[Any]) -> Inputs:
    return lambda random: varying(random) | {name: value.copy() for name, value in fixed.items()}


def _zeros(*shape: int) -> NDArray[np.float32]:
    return np.zeros(shape, np.float32)


def _decoding_step(random: Generator) -> Feed:
    """One token after 32 others."""
    feed: Feed = {
        "input_ids": random.integers(0, 50257, (1, 1)),
        "attention_mask": np.ones((1, 33), np.int64),
    }
    for layer in range(6):
        for kind in ("key", "value"):
            feed[f"past.{layer}.{kind}"] = random.standard_normal((1, 12, 32, 64), np.float32)
    return feed


def piper_phonemes(random: Generator, letters: int = 20) -> Feed:
    """Letters between a start and an end mark, each followed by a pad; no noise."""
    marked = np.concatenate([[1], random.integers(14, 39, letters), [2]])
    ids = np.stack([marked, np.zeros_like(marked)], axis=1).reshape(1, -1)[:, :-1]
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.shape[1]]), "scales": scales}


def _kokoro_phonemes(random: Generator) -> Feed:
    return {
        "input_ids": np.pad(random.integers(50, 69, (1, 8)), [(0, 0), (1, 1)]),
        "style": 0.1 * random.standard_normal((1, 256), np.float32),
        "speed": np.ones(1, np.float32),
    }


def _file(file: str, make: Inputs, state: Mapping[str, str] | None = None) -> Model:
    return Model(partial(_local, file), make, state or {})


def _zoo(name: str, side: int = 224, batch: int = 1) -> Model:
    return Model(partial(built, "zoo", name), _normal(batch, 3, side, side))


def _minilm(batch: int, length: int, file: str = "model") -> Model:
    locate = partial(published, "Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")
    return Model(locate, partial(tokens, batch=batch, length=length))


ZOO = {
    "mobilenet_v3_small": _zoo("mobilenet_v3_small"),
    "shufflenet_v2_x1_0": _zoo("shufflenet_v2_x1_0"),
    "mobilenet_v2": _zoo("mobilenet_v2"),
    "squeezenet1_1": _zoo("squeezenet1_1"),
    "efficientnet_b0": _zoo("efficientnet_b0"),
    "minilm_l6": _minilm(1, 128),
    "googlenet": _zoo("googlenet"),
    "resnet18": _zoo("resnet18"),
    "densenet121": _zoo("densenet121"),
    "unet_small": _zoo("unet_small", side=256),
    "resnet50": _zoo("resnet50"),
}

BATCHES = {
    "resnet50_batch8": _zoo("resnet50_batch", batch=8),
    "minilm_batch16": _minilm(16, 128),
    "minilm_16_tokens": _minilm(1, 16),
    "minilm_512_tokens": _minilm(1, 512),
}

ONNX_QUANTIZED = {
    f"{name}_qdq": Model(partial(built, "quantized", name), ZOO[name].inputs)
    for name in ("mobilenet_v2", "squeezenet1_1", "googlenet", "resnet18", "resnet50")
}

TFLITE_FLOAT = {
    "vww_96_float": _file("mlperf-vww/vww_96_float.tflite", _picture("input_1", 96, 0, 1)),
    "face_detection": _file(
        "mediapipe/face_detection_short_range.tflite", _picture("input", 128, -1, 1)
    ),
    "face_landmark": _file("mediapipe/face_landmark.tflite", _picture("input_1", 192, 0, 1)),
    "selfie_segmentation": _file(
        "mediapipe/selfie_segmentation.tflite", _picture("input_1", 256, 0, 1)
    ),
}

TFLITE_QUANTIZED = {
    "ad01_int8": _file(
        "mlperf-ad/ad01_int8.tflite", _uniform("input_1", (1, 640), -50, 100, np.int8)
    ),
    "kws_ref_model": _file(
        "mlperf-kws/kws_ref_model.tflite", _uniform("input_1", (1, 49, 10, 1), 60, 110, np.int8)
    ),
    "resnet8_int8": _file(
        "mlperf-resnet8/pretrainedResnet_quant.tflite",
        _picture("input_1_int8", 32, -128, 127, np.int8),
    ),
    "mobilenet_v1_uint8": _file(
        "coral-mobilenet/mobilenet_v1_0.25_128_quant.tflite",
        _picture("input", 128, 0, 255, np.uint8),
    ),
    "mobilenet_v2_int8": _file(
        "coral-mobilenet/tf2_mobilenet_v2_1.0_224_ptq.tflite",
        _picture("input", 224, 0, 255, np.uint8),
    ),
    "deeplabv3_uint8": _file(
        "coral-deeplab/deeplabv3_mnv2_dm05_pascal_quant.tflite",
        _picture("MobilenetV2/MobilenetV2/input", 513, 0, 255, np.uint8),
    ),
}

# A run takes microseconds, so the cost of the calls around it counts.
TFLITE_TINY = {
    "ad01_int8": TFLITE_QUANTIZED["ad01_int8"],
    "kws_ref_model": TFLITE_QUANTIZED["kws_ref_model"],
    "dtln_dynamic": _file(
        "dtln/model_quant_1.tflite",
        _with(_uniform("input_2", (1, 1, 257), 0, 1), input_3=_zeros(1, 2, 128, 2)),
    ),
    "okay_nabu": _file(
        "micro-wake-word/okay_nabu.tflite",
        _uniform("serving_default_input_audio:0", (1, 3, 40), -128, 127, np.int8),
    ),
    "mnist_lstm": _file(
        "tflm-lstm/trained_lstm.tflite",
        _uniform("serving_default_fixed_input:0", (1, 28, 28), 0, 1),
    ),
}
WITH_SIGNATURES = "okay_nabu", "mnist_lstm"

STREAMING = {
    "silero_vad": _file(
        "silero-vad/silero_vad.onnx",
        _with(_uniform("input", (1, 576), -0.3, 0.3), state=_zeros(2, 1, 128), sr=np.array(16000)),
        {"stateN": "state"},
    ),
    "gtcrn": _file(
        "gtcrn/gtcrn.onnx",
        _with(
            _uniform("mix", (1, 257, 1, 2), -1, 1),
            conv_cache=_zeros(2, 1, 16, 16, 33),
            tra_cache=_zeros(2, 3, 1, 1, 16),
            inter_cache=_zeros(2, 1, 33, 16),
        ),
        {f"{cache}_cache_out": f"{cache}_cache" for cache in ("conv", "tra", "inter")},
    ),
    "dtln": _file(
        "dtln/model_1.onnx",
        _with(_uniform("input_2", (1, 1, 257), 0, 2), input_3=_zeros(1, 2, 128, 2)),
        {"tf_op_layer_stack_2": "input_3"},
    ),
}

_EXPORTED_INPUTS: dict[str, Inputs] = {
    "vit": _normal(1, 3, 224, 224),
    "convnext": _normal(1, 3, 224, 224),
    "detector": _with(
        _uniform("input", (1, 3, 320, 320), 0, 1), threshold=np.array(0.8, np.float32)
    ),
    "whisper_encoder": _uniform("input", (1, 80, 3000), -0.5, 0.5),
    "distilgpt2": _decoding_step,
}

EXPORTED = {
    f"{name}_{exporter}": Model(partial(built, "exported", f"{name}_{exporter}"), make)
    for name, make in _EXPORTED_INPUTS.items()
    for exporter in ("dynamo", "script")
}

PUBLISHED = {
    "magika": _file(
        "magika/magika_standard_v3_3.onnx", _uniform("bytes", (1, 2048), 32, 127, np.int32)
    ),
    "minilm_quantized": _minilm(1, 128, "model_quantized"),
    "piper": Model(
        partial(
            published,
            "rhasspy/piper-voices",
            "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        ),
        piper_phonemes,
    ),
    "kokoro": Model(
        partial(published, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
        _kokoro_phonemes,
    ),
}


def _forest(name: str, rows: int) -> Model:
    return Model(partial(built, "forests", name), lambda random: {"X": table_rows(random, rows)})


FORESTS = {
    f"{name}_{rows}": _forest(name, rows)
    for name in (
        "lightgbm",
        "lightgbm_classes",
        "xgboost",
        "gradient_boosting",
        "random_forest",
        "random_forest_classes",
    )
    for rows in (1, 1000, 20000)
}


def _photograph(
    name: str, size: tuple[int, int], faces: float = 0, blue_first: bool = False, **how: Any
) -> Inputs:
    def make(random: Generator) -> Feed:
        pixels = samples.picture(random, _local("photos"), size, faces)
        return {name: samples.normalised(pixels[..., ::-1] if blue_first else pixels, **how)}

    return make


def _passage(random: Generator) -> Feed:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(published("Xenova/all-MiniLM-L6-v2", "tokenizer.json")))
    # `quantize_static` needs one shape, and a mask of padding would ruin its ranges.
    tokenizer.enable_truncation(128)
    text = tokenizer.encode(samples.passage(random))
    return {
        "input_ids": np.array([text.ids]),
        "attention_mask": np.array([text.attention_mask]),
        "token_type_ids": np.array([text.type_ids]),
    }


_IMAGENET: dict[str, Any] = {"mean": (0.485, 0.456, 0.406), "deviation": (0.229, 0.224, 0.225)}
_CENTRED: dict[str, Any] = {"mean": 0.5, "deviation": 0.5}
# Real weights, with inputs like those that they were trained on.
TO_QUANTIZE_ONNX = {
    "fastestdet": _file(
        "fastestdet/FastestDet.onnx", _photograph("input.1", (352, 352), blue_first=True)
    ),
    "ultraface": _file(
        "ultraface/version-RFB-320.onnx", _photograph("input", (320, 240), 0.3, **_CENTRED)
    ),
    "yunet": _file(
        "yunet/yunet_n_dynamic.onnx",
        _photograph("input", (320, 320), 0.3, blue_first=True, deviation=1 / 255),
    ),
    "resnet18_trained": Model(
        partial(built, "pretrained", "resnet18"), _photograph("input", (224, 224), **_IMAGENET)
    ),
    "vit_base_trained": Model(
        partial(built, "pretrained", "vit_base"), _photograph("input", (224, 224), **_CENTRED)
    ),
    "minilm_passages": Model(ZOO["minilm_l6"].path, _passage),
}
TO_QUANTIZE_TFLITE = {
    f"{name}_crops": Model(TFLITE_FLOAT[name].path, make)
    for name, make in {
        "vww_96_float": _photograph("input_1", (96, 96), 0.3, planes=False),
        "face_detection": _photograph("input", (128, 128), 0.5, planes=False, **_CENTRED),
        "face_landmark": _photograph("input_1", (192, 192), 1, planes=False),
        "selfie_segmentation": _photograph("input_1", (256, 256), 0.5, planes=False),
    }.items()
} | {
    "mnist_lstm_digits": Model(
        TFLITE_TINY["mnist_lstm"].path,
        lambda random: {"serving_default_fixed_input:0": samples.digit(random)},
    )
}

MODELS = ZOO | BATCHES | TFLITE_FLOAT | TFLITE_QUANTIZED | STREAMING | EXPORTED | PUBLISHED
MODELS |= ONNX_QUANTIZED | TFLITE_TINY | FORESTS | TO_QUANTIZE_ONNX | TO_QUANTIZE_TFLITE

if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        print(path(wanted))
