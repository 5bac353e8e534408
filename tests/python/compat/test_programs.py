"""Packages from PyPI give the same results, unchanged, on ONNX Runtime and on rabbet."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support.arrays import assert_same
from support.needs import need_package
from support.paths import ROOT

pytestmark = pytest.mark.all_only


@pytest.fixture
def compare(tmp_path):
    """Runs a program both ways, and gives the dict `results` that it leaves."""

    def run(package, program, *arguments):
        need_package(package)
        (tmp_path / "program.py").write_text(
            "import sys, numpy, onnxruntime\nonnxruntime.disable_telemetry_events()\n"
            + textwrap.dedent(program)
            + "\nnumpy.savez(onnxruntime.__name__ + '.npz', **results)"
        )
        for swap in [], ["-m", "rabbet.compat"]:
            subprocess.run(
                [sys.executable, *swap, "program.py", *arguments], cwd=tmp_path, check=True
            )
        found, expected = (
            dict(np.load(tmp_path / f"{name}onnxruntime.npz")) for name in ("rabbet.compat.", "")
        )
        assert list(found.pop("text", [])) == list(text := expected.pop("text", []))
        assert expected
        assert_same(found, expected)
        return list(text)

    return run


def test_magika(compare):
    program = """
        from magika import Magika
        answers = Magika().identify_paths(sys.argv[1:])
        results = {
            "text": [str(answer.output.label) for answer in answers],
            "scores": [answer.score for answer in answers],
        }"""
    files = "Makefile", "cli/main.cpp", "docs/python.md", "tools/tidy.py"
    assert compare("magika", program, *(ROOT / file for file in files)) == [
        "makefile",
        "cpp",
        "markdown",
        "python",
    ]


def test_rapidocr(compare):
    program = """
        from PIL import Image, ImageDraw
        from rapidocr import RapidOCR
        image = Image.new("RGB", (480, 160), "white")
        ImageDraw.Draw(image).text((20, 20), "Measure twice\\nand cut once", "black", font_size=48)
        read = RapidOCR()(numpy.asarray(image))
        results = {"text": read.txts, "boxes": read.boxes, "scores": read.scores}"""
    assert compare("rapidocr", program) == ["Measure twice", "and cut once"]


def test_piper(compare, hub):
    # The voice magnifies rounding on some texts: on "Measure twice." the reference backend too is
    # 2e-4 from ONNX Runtime.
    program = """
        from piper import PiperVoice, SynthesisConfig
        voice = PiperVoice.load(*sys.argv[1:])
        quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)
        chunks = voice.synthesize("Cut once, along the line.", quiet)
        results = {"sound": next(iter(chunks)).audio_float_array}"""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    compare("piper", program, *(hub("rhasspy/piper-voices", voice + end) for end in ("", ".json")))


def test_fastembed(compare, hub, tmp_path):
    program = """
        from fastembed import TextEmbedding
        model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=".")
        results = {"vectors": list(model.embed(["Measure twice.", "Cut once, along the line."]))}"""
    for file in (
        "onnx/model.onnx",
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
    ):
        (tmp_path / file.removeprefix("onnx/")).symlink_to(hub("Xenova/all-MiniLM-L6-v2", file))
    compare("fastembed", program)
