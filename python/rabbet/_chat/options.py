"""The options that `rabbet chat` and `rabbet serve` share."""

import argparse
from typing import Any

_LOAD_OPTIONS = (
    "backend",
    "threads",
    "precision",
    "context",
    "cache",
    "weights",
    "adapter",
    "memory_limit",
    "timeout",
)


def count(text: str) -> int:
    """For an option's `type`."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 on, found {text!r}")
    return int(text)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """MODEL, as `model`, and how to load it."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="A GGUF file, a model's folder, or a name on the hub")
    add("--backend", metavar="NAME", help="cpu (default), opencl[:N], cuda[:N] or reference")
    add(
        "--threads",
        metavar="N",
        type=count,
        help="Default: what the affinity mask and the cgroup quota allow",
    )
    add("--precision", choices=["f32", "f16", "bf16"], help="Default: f32")
    add("--context", metavar="N", type=count, help="The most tokens (default: 4096)")
    add("--cache", choices=["f16", "f32"], help="The type of keys and values (default: f16)")
    add("--weights", choices=["int4", "int8"], help="Quantize float weights as they load")
    add("--adapter", metavar="FOLDER", help="A LoRA adapter in PEFT's form")
    add("--memory-limit", metavar="BYTES", help="For all that the model holds (2GiB), or min")
    add("--timeout", metavar="SECONDS", type=float, help="Fail a pass that takes longer")


def load_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, as keywords for `load_language_model(args.model, ...)`."""
    return {name: value for name in _LOAD_OPTIONS if (value := getattr(args, name)) is not None}
