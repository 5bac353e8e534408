"""Packages from PyPI give the same results, unchanged, on ONNX Runtime and on rabbet."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from support.arrays import assert_same
from support.needs import need_package, need_path
from support.onnx_builder import Graph
from support.paths import ROOT

pytestmark = pytest.mark.all_only


@pytest.fixture
def compare(tmp_path, tmp_path_factory, monkeypatch):
    """Runs a program on both, compares the dicts `results` that it leaves, and gives their text.

    `also` is a further interpreter to run it with, on rabbet.
    """
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    if sys.dont_write_bytecode:  # Compiling PyTorch anew would be most of each run.
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))

    def results_of(command, runtime):
        subprocess.run(command, cwd=tmp_path, check=True)
        results = dict(np.load(path := tmp_path / f"{runtime}.npz"))
        path.unlink()
        return list(results.pop("text", [])), results

    def run(package, program, *arguments, also=None):
        need_package(package)
        (tmp_path / "program.py").write_text(
            "import sys, numpy, onnxruntime\nonnxruntime.disable_telemetry_events()\n"
            + textwrap.dedent(program)
            + "\nnumpy.savez(onnxruntime.__name__ + '.npz', **results)"
        )
        text, expected = results_of([sys.executable, "program.py", *arguments], "onnxruntime")
        for python in filter(None, [sys.executable, also]):
            command = [python, "-m", "rabbet.compat", "program.py", *arguments]
            found_text, found = results_of(command, "rabbet.compat.onnxruntime")
            assert found_text == text
            assert_same(found, expected)
        return text

    return run


@pytest.fixture
def optimum(monkeypatch):
    """Puts the packages of tools/requirements/packages.txt first on the programs' path."""
    folder = need_path(Path(os.environ.get("RABBET_PACKAGES", f"{sys.prefix}/packages")))
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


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


@pytest.mark.parametrize("model", ["default", "beta"])
def test_ddddocr(compare, bare_python, model):
    program = """
        import io, ddddocr
        from PIL import Image, ImageDraw
        image, file = Image.new("RGB", (120, 48), "skyblue"), io.BytesIO()
        ImageDraw.Draw(image).text((12, 4), "7k3w", "red", font_size=32)
        image.save(file, "png")
        reader = ddddocr.DdddOcr(beta=sys.argv[1] == "beta", show_ad=False)
        detector = ddddocr.DdddOcr(det=True, show_ad=False)
        results = {
            "text": [reader.classification(file.getvalue())],
            "boxes": detector.detection(file.getvalue()),
        }
        assert results["boxes"]"""
    assert compare("ddddocr", program, model, also=bare_python) == ["7k3w"]


def test_optimum(compare, optimum, bare_python, monkeypatch):
    program = """
        import torch, transformers as hf
        import optimum.onnxruntime as ort

        def exported(kind, architecture, **settings):
            torch.manual_seed(0)
            # Large weights keep the likeliest token well ahead, and the tokens from repeating.
            config = architecture.config_class(
                vocab_size=96, hidden_size=32, num_hidden_layers=2, num_attention_heads=4,
                intermediate_size=64, initializer_range=0.3, init_std=0.3, **settings)
            architecture(config).save_pretrained("torch")
            kind.from_pretrained("torch", export=True).save_pretrained(kind.__name__)
            return kind.from_pretrained(kind.__name__)

        classifier = exported(
            ort.ORTModelForSequenceClassification, hf.BertForSequenceClassification)
        causal = exported(ort.ORTModelForCausalLM, hf.LlamaForCausalLM, num_key_value_heads=2)
        whisper = exported(
            ort.ORTModelForSpeechSeq2Seq, hf.WhisperForConditionalGeneration,
            decoder_attention_heads=4, decoder_layers=2, encoder_ffn_dim=64, decoder_ffn_dim=64,
            pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=1,
            begin_suppress_tokens=None)
        ids = torch.tensor([[0, 0, 5, 9, 33], [7, 8, 50, 61, 4]])
        text = {"input_ids": ids, "attention_mask": (ids > 0).long()}
        sound, results = {"input_features": torch.randn(1, 80, 3000)}, {}
        for bound in False, True:
            classifier.use_io_binding = causal.use_io_binding = whisper.use_io_binding = bound
            results[f"classes {bound}"] = classifier(**text, token_type_ids=ids % 2).logits
            for name, model, inputs in ("causal", causal, text), ("whisper", whisper, sound):
                made = model.generate(
                    **inputs, min_new_tokens=6, max_new_tokens=6, pad_token_id=0,
                    return_dict_in_generate=True, output_logits=True)
                results[f"{name} tokens {bound}"] = made["sequences"]
                results[f"{name} logits {bound}"] = torch.stack(made["logits"])"""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    compare("torch", program, also=bare_python)


def test_sentence_transformers(compare, optimum, bare_python, hub, tmp_path, monkeypatch):
    program = """
        from sentence_transformers import SentenceTransformer
        model = SentenceTransformer("./model", backend="onnx", device="cpu")
        assert isinstance(model[0].auto_model.session, onnxruntime.InferenceSession)
        results = {"vectors": model.encode(["Measure twice.", "Cut once, along the line."])}"""
    (tmp_path / "model/onnx").mkdir(parents=True)
    for file in "onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json":
        (tmp_path / "model" / file).symlink_to(hub("Xenova/all-MiniLM-L6-v2", file))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    compare("torch", program, also=bare_python)


def test_quantization_tools(compare, tmp_path):
    program = """
        import onnx
        from onnxruntime import quantization as q
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        random = numpy.random.default_rng(0)
        batches = [{"x": random.standard_normal((2, 3, 8, 8), "f")} for _ in range(4)]

        class Reader(q.CalibrationDataReader):
            def __init__(self):
                self.rest = iter(batches)

            def get_next(self):
                return next(self.rest, None)

        q.quant_pre_process("m.onnx", "ready.onnx", save_as_external_data=True)
        q.quant_pre_process(onnx.load("m.onnx"), "proto.onnx", skip_symbolic_shape=True)
        q.quantize_dynamic("ready.onnx", "dynamic.onnx", weight_type=q.QuantType.QUInt8)
        for name in "MinMax", "Percentile":
            method = q.CalibrationMethod[name]
            q.quantize_static("ready.onnx", f"{name}.onnx", Reader(), calibrate_method=method)
        (blocks := MatMulNBitsQuantizer(onnx.load("m.onnx"), block_size=32)).process()
        blocks.model.save_model_to_file("blocks.onnx")

        results, options = {}, onnxruntime.SessionOptions()
        # Its fused integer kernels saturate on processors without VNNI.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        for name in "proto", "dynamic", "MinMax", "Percentile", "blocks":
            session = onnxruntime.InferenceSession(f"{name}.onnx", options)
            [results[name]] = session.run(None, batches[0])
            for tensor in onnx.load(f"{name}.onnx").graph.initializer:
                results[f"{name} {tensor.name}"] = onnx.numpy_helper.to_array(tensor)
        results = dict(sorted(results.items()))"""
    g = Graph()
    features = g.Relu(g.Conv(g.input("x", ["n", 3, 8, 8]), g.weight(8, 3, 3, 3), strides=[3, 3]))
    (tmp_path / "m.onnx").write_bytes(g.build(g.MatMul(g.Flatten(features), g.weight(32, 16))))
    compare("sympy", program)
