"""Execution providers as rabbet's backends."""

import os
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import rabbet

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


@cache
def _has_cuda() -> bool:
    # Listing devices starts every driver, which a machine without this one is spared.
    return os.path.exists("/dev/nvidiactl") and any(
        device["backend"].startswith("cuda") for device in rabbet.devices()
    )


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if _has_cuda() else [CPU]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_device() -> str:
    return "GPU" if _has_cuda() else "CPU"


def choose(
    providers: Sequence[Any] | None, options: Sequence[Any] | None
) -> dict[str, dict[str, Any]]:
    """The providers that will be used, with their options, in order. The CPU is always the last."""
    providers = providers or []
    if options and len(options) != len(providers):
        raise ValueError("'providers' and 'provider_options' must have the same length")
    chosen = {}
    for index, provider in enumerate(providers):
        name, settings = (
            (provider, options[index] if options else {}) if isinstance(provider, str) else provider
        )
        if name == CPU:
            break
        if name in get_available_providers():
            chosen[name] = dict(settings)
        else:
            warnings.warn(
                f"{name} is not available; rabbet has {', '.join(get_available_providers())}",
                stacklevel=4,
            )
    return chosen | {CPU: {}}


def backend_for(chosen: dict[str, dict[str, Any]]) -> str:
    return f"cuda:{chosen[CUDA].get('device_id', 0)},cpu" if CUDA in chosen else "cpu"
