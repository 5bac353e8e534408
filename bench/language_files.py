"""The language models of the benchmark, which are written to the cache when first wanted."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.models import CACHE, Unavailable, published
from bench.random_language import tensor_shapes

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = "model.safetensors", "tokenizer.json", "tokenizer_config.json", "generation_config.json"
# About 0.5B weights, in rows that are multiples of 256, with SmolLM2's tokenizer.
RANDOM = {
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 1536,
    "intermediate_size": 5376,
    "num_hidden_layers": 14,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e5,
}
GGUF = (
    *(f"smollm2_{kind}" for kind in ("f16", "q8_0", "q4_0", "q4_k_m")),
    *(f"random_0.5b_{kind}" for kind in ("q8_0", "q4_0", "q4_k_m")),
)
GENAI = "smollm2_genai_int4"
NAMES = (*GGUF, GENAI)


def smollm2() -> Path:
    for file in FILES:
        published(REPOSITORY, file)
    return published(REPOSITORY, "config.json").parent


def _write_smollm2(target: Path) -> None:
    from bench import gguf_writer

    gguf_writer.convert(smollm2(), target)


def _write_random(target: Path) -> None:
    from bench import gguf_writer

    config: dict[str, Any] = RANDOM
    size = config["vocab_size"]
    rng = np.random.default_rng(0)
    tensors = {
        name: rng.normal(len(shape) == 1, 0.02, shape).astype(np.float16)
        for name, shape in tensor_shapes(config).items()
    }
    add = partial(gguf_writer.add_byte_level_tokenizer, folder=smollm2(), size=size, rule="smollm")
    gguf_writer.write_model(target, config, tensors, "F16", add)


def _quantize(source: str, kind: str, target: Path) -> None:
    import llama_cpp

    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind.upper()}")
    if llama_cpp.llama_model_quantize(bytes(path(source)), bytes(target), settings):
        raise RuntimeError(f"llama.cpp could not write {target}")


def _build_for_genai(target: Path) -> None:
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", str(smollm2())]
    command += ["-o", str(target), "-c", str(target / "cache"), "-e", "cpu", "-p", "int4"]
    options = ["--extra_options", "hf_token=false"]
    quiet = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    subprocess.run(command + options, env=quiet, stdout=sys.stderr, check=True)


def _writer(name: str) -> tuple[str, Callable[[Path], None]]:
    """The package that it takes, and the function."""
    if name == GENAI:
        return "onnxruntime_genai", _build_for_genai
    model, mark, kind = name.partition("_q")
    if mark:
        return "llama_cpp", partial(_quantize, f"{model}_f16", f"q{kind}")
    return "gguf", _write_smollm2 if name.startswith("smollm2") else _write_random


def path(name: str) -> Path:
    target = CACHE / "language" / (name if name == GENAI else f"{name}.gguf")
    if not target.exists():
        package, write = _writer(name)
        if not importlib.util.find_spec(package):
            raise Unavailable(f"writing {name} needs the packages in bench/requirements.txt")
        print(f"writing {target}", file=sys.stderr)
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_name(f"unfinished-{target.name}")
        write(unfinished)
        unfinished.rename(target)
    return target


def weight_file(name: str) -> Path:
    return path(name) / "model.onnx.data" if name == GENAI else path(name)
