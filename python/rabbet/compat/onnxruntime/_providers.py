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


def requested(providers: Any, options: Any) -> Requests:
    """Each provider's name and options, in order."""
    if providers is None:
        return []
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise ValueError(f"'providers' must be a list, not {providers!r}")
    pairs: list[Any]
    if options is None:
        pairs = [(each, {}) if isinstance(each, str) else each for each in providers]
    elif isinstance(options, Sequence) and len(options) == len(providers):
        pairs = list(zip(providers, options, strict=True))
    else:
        raise ValueError("'provider_options' must be a list with a dict for each provider")
    requests: dict[str, dict[str, Any]] = {}
    for pair in pairs:
        match pair:
            case [str(name), {**settings}]:
                requests.setdefault(name, {str(key): str(x) for key, x in settings.items()})
            case _:
                raise ValueError(f"expected a provider's name and a dict of options, not {pair!r}")
    return list(requests.items())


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
