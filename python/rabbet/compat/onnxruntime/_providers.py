"""Execution providers as rabbet's backends."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from rabbet import Error, _core

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

_MOST_DEVICES = 16

Requests = list[tuple[str, dict[str, Any]]]


def _problem(device: str) -> str:
    """Why models cannot run on it; empty if they can."""
    try:
        _core.check_device(device)
    except Error as error:
        return str(error)
    return ""


def _has_cuda() -> bool:
    # `rabbet.devices` would start OpenCL too.
    return any(not _problem(f"cuda:{index}") for index in range(_MOST_DEVICES))


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if _has_cuda() else [CPU]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_device() -> str:
    return "GPU" if _has_cuda() else "CPU"


def requested(providers: Sequence[Any] | None, options: Sequence[Any] | None) -> Requests:
    """Each provider's name and options, in order."""
    providers = providers or []
    if options and len(options) != len(providers):
        raise ValueError("'providers' and 'provider_options' must have the same length")
    pairs = [
        (provider, options[index] if options else {}) if isinstance(provider, str) else provider
        for index, provider in enumerate(providers)
    ]
    return [(name, dict(settings)) for name, settings in pairs]


def choose(requests: Requests) -> dict[str, dict[str, Any]]:
    """The providers that will be used, with their options, in order. The CPU is always the last."""
    chosen = {}
    for name, settings in requests:
        if name == CPU:
            break
        problem = _problem(device_of(settings)) if name == CUDA else f"rabbet has {CPU} and {CUDA}"
        if problem:
            warnings.warn(f"{name} is not available: {problem}", stacklevel=4)
        else:
            chosen[name] = settings
    return chosen | {CPU: {}}


def device_of(settings: Mapping[str, Any]) -> str:
    return f"cuda:{settings.get('device_id', 0)}"


def backend_for(chosen: dict[str, dict[str, Any]]) -> str:
    return f"{device_of(chosen[CUDA])},cpu" if CUDA in chosen else "cpu"


def user_stream(requests: Requests) -> tuple[str, int] | None:
    """The device and the handle of the stream whose work must come before each run."""
    for _, settings in requests:
        given = str(settings.get("user_compute_stream", 0))
        try:
            if stream := int(given, 0):
                return device_of(settings), stream
        except ValueError:
            raise ValueError(f"user_compute_stream must be an address, not {given!r}") from None
    return None
