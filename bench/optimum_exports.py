"""Published models as optimum exports them. It needs an older transformers, so it lives apart."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from bench.models import CACHE, Unavailable

FOLDER = CACHE / "changing"
EXPORTS = {
    "whisper": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
}


def _call(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")


def _optimum() -> Path:
    """Its environment sees this one's packages behind its own, so PyTorch is not fetched again."""
    home = FOLDER / "optimum"
    command = home / "bin" / "optimum-cli"
    if not command.exists():
        venv.create(home, with_pip=True)
        packages = Path(sysconfig.get_path("purelib", vars={"base": str(home)}))
        (packages / "outer.pth").write_text(sysconfig.get_path("purelib"))
        _call(home / "bin" / "pip", "install", "optimum-onnx")
    return command


def path(name: str, file: str) -> Path:
    folder = FOLDER / name
    if not folder.exists():
        print(f"exporting {folder}", file=sys.stderr)
        repository, task = EXPORTS[name]
        unfinished = folder.with_suffix(".part")
        _call(_optimum(), "export", "onnx", "-m", repository, "--task", task, unfinished)
        unfinished.rename(folder)
    return folder / f"{file}.onnx"


def quantized(name: str, file: str) -> Path:
    """With int8 weights, and activations that are quantized in each run."""
    source = path(name, file)
    target = source.with_stem(f"{file}_int8")
    if not target.exists():
        from onnxruntime.quantization import quantize_dynamic

        unfinished = target.with_suffix(".part")
        quantize_dynamic(source, unfinished, extra_options={"EnableSubgraph": True})
        unfinished.rename(target)
    return target
