"""The programs in examples/ do their jobs, and the examples in the docs run."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support.arrays import random_array
from support.onnx_builder import ort_run
from support.paths import ROOT

MOBILENET = "coral-mobilenet/tf2_mobilenet_v2_1.0_224_ptq.tflite"
LABELS = "labels/imagenet_labels.txt"


def example(name, *arguments, **options):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / name, *arguments], capture_output=True, **options
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().splitlines()


def test_classify_sees_the_cat(models):
    assert (
        "cat"
        in example(
            "classify.py", models / MOBILENET, models / LABELS, models / "photos/chelsea.png"
        )[0]
    )


def test_the_examples_see_white_behind_a_transparent_picture(models, tmp_path):
    Image.new("RGBA", (64, 64)).save(clear := tmp_path / "clear.png")
    Image.new("RGB", (64, 64), "white").save(white := tmp_path / "white.png")
    classify = "classify.py", models / MOBILENET, models / LABELS
    assert example(*classify, clear) == example(*classify, white)
    example("detect.py", models / "ultraface/version-RFB-320.onnx", clear, tmp_path / "out.png")
    assert np.min(Image.open(tmp_path / "out.png")) == 255


def test_detect_draws_a_box_around_the_face(models, tmp_path):
    [line] = example(
        "detect.py",
        models / "ultraface/version-RFB-320.onnx",
        models / "photos/astronaut.png",
        tmp_path / "out.png",
    )
    left, top, right, bottom = json.loads(line[line.index("[") :])
    assert 150 < left < 225 < right < 300 and 40 < top < 120 < bottom < 200
    assert Image.open(tmp_path / "out.png").getpixel((left, top)) == (0, 255, 0)


def test_embed_puts_the_woodwork_first(hub):
    hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    lines = example("embed.py")
    assert "plank" in lines[2] and "Interest" in lines[6]


def test_stream_audio_finds_speech_between_silences(models, hub):
    voice = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    ids = json.loads(hub(voice[0], voice[1] + ".json").read_text())["phoneme_id_map"]
    said = np.array([[id for sound in "^həlˈoʊ wˈɜːld$" for id in ids[sound] + ids["_"]]])
    feeds = {"input": said, "input_lengths": np.array([said.size]), "scales": np.float32([0, 1, 0])}
    speech = ort_run(hub(*voice), feeds)["output"].ravel()
    speech = np.interp(np.arange(0, speech.size, 22050 / 16000), np.arange(speech.size), speech)
    sound = (32767 * np.pad(speech, 16000)).astype("<i2").tobytes()
    start, stop = map(
        str.split, example("stream_audio.py", models / "silero-vad/silero_vad.onnx", input=sound)
    )
    assert (start[2], stop[2]) == ("speech", "silence")
    assert 0.9 < float(start[0]) < 1.3 < float(stop[0]) < 1.3 + speech.size / 16000


@pytest.mark.parametrize(
    ("language", "compiler"), [("c", "cc -std=c99"), ("cpp", "c++ -std=c++20")]
)
def test_the_docs_native_examples_run(language, compiler, models, link_flags, tmp_path):
    """A language's blocks, one after another, are the body of main."""
    text = (ROOT / "docs/c.md").read_text()
    code = "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    includes = re.findall(r"#include.*\n", code)
    assert includes
    body = re.sub(r"#include.*\n", "", code)
    (source := tmp_path / f"docs.{language}").write_text(
        f"{''.join(includes)}int main() {{{body}}}"
    )
    (tmp_path / "mnist.onnx").symlink_to(models / "mnist/mnist.onnx")
    subprocess.run([*compiler.split(), source, *link_flags], cwd=tmp_path, check=True)
    done = subprocess.run("./a.out", cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "page", ["docs/command.md", "docs/python.md", "docs/switching.md", "docs/train.md"]
)
def test_the_docs_examples_run(page, models, cli, tmp_path):
    files = {
        "mnist.onnx": "mnist/mnist.onnx",
        "yunet.onnx": "yunet/yunet_n_dynamic.onnx",
        "mobilenet.tflite": MOBILENET,
        "selfie.tflite": "mediapipe/selfie_segmentation.tflite",
        "labels.txt": LABELS,
        "cat.png": "photos/chelsea.png",
        "photos": "photos",
    }
    for name, real in files.items():
        (tmp_path / name).symlink_to(models / real)
    np.save(tmp_path / "digit.npy", random_array((1, 1, 28, 28)))
    text = (ROOT / page).read_text()
    calls = re.findall(r"^\$ rabbet (.*)", text, re.MULTILINE)
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert calls or blocks
    for call in calls:
        cli(*shlex.split(call), cwd=tmp_path)
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], cwd=tmp_path, check=True)
