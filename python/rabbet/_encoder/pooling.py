"""From the vectors of a text's tokens to one, by sentence-transformers' modules."""

import json
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rabbet._encoder.folder import Folder, Settings, failure, read_json

Floats = NDArray[np.float32]
Step = Callable[[Floats], Floats]

# By each mode's name: its flag in older files, and its formula.
_MODES: dict[str, tuple[str, Callable[[Floats], Any]]] = {
    "cls": ("cls_token", lambda x: x[0]),
    "max": ("max_tokens", lambda x: x.max(0)),
    "mean": ("mean_tokens", lambda x: x.mean(0)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda x: x.sum(0) / len(x) ** 0.5),
    "weightedmean": ("weightedmean_tokens", lambda x: np.average(x, 0, np.arange(1, len(x) + 1))),
    "lasttoken": ("lasttoken", lambda x: x[-1]),
}


def unit(x: Floats) -> Floats:
    length: Floats = np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)
    return x / length


def later_modules(folder: Folder) -> list[tuple[str, Path]]:
    """The class and the folder of each module after the network."""
    listing = folder.path / "modules.json"
    modules: list[tuple[str, Path]] = []
    for entry in read_json(listing, list):
        module = Settings(listing, entry if isinstance(entry, dict) else {})
        kind, place = module.get("type", ""), PurePosixPath(module.get("path", ""))
        is_first = not modules
        known = ["Transformer"] if is_first else ["Pooling", "Dense", "Normalize"]
        package, name = kind.partition(".")[0], kind.rpartition(".")[2]
        if package != "sentence_transformers" or name not in known:
            raise module.refusal("type")
        if place.is_absolute() or ".." in place.parts or (is_first and place.parts):
            raise module.refusal("path")
        modules.append((name, folder.path / place))
    return modules[1:]


def pooling_steps(folder: Folder) -> list[Step]:
    """The first takes [tokens, width]. Without modules they give the mean, at unit length."""
    modules = later_modules(folder)
    if not modules:
        return [_pooling(folder.settings("1_Pooling/config.json"), folder), unit]
    steps: list[Step] = []
    for name, place in modules:
        settings = Settings(place / "config.json")
        if (name == "Pooling") == bool(steps):
            raise failure("unsupported", f"'{place}': only the second module may, and must, pool")
        if name != "Normalize" and not settings.values:
            raise failure("file", f"'{settings.path}' is missing")
        for key in "module_input_name", "module_output_name":
            settings.expect(key, "sentence_embedding")
        if name == "Pooling":
            steps.append(_pooling(settings, folder))
        else:
            steps.append(_dense(settings) if name == "Dense" else unit)
    return steps


def _pooling(settings: Settings, folder: Folder) -> Step:
    if folder.prompt():
        settings.expect("include_prompt", True)
    flagged = [m for m, (flag, _) in _MODES.items() if settings.get(f"pooling_mode_{flag}", False)]
    named = settings.values.get("pooling_mode") or flagged or "mean"
    modes = named if isinstance(named, list) else [named]
    if any(str(mode) not in _MODES for mode in modes):
        raise settings.refusal("pooling_mode")
    return lambda x: np.concatenate([_MODES[mode][1](x) for mode in modes], dtype=np.float32)


def _dense(settings: Settings) -> Step:
    settings.expect("use_residual", False)
    activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in ("Tanh", "Identity"):
        raise settings.refusal("activation_function")
    path = settings.path.with_name("model.safetensors")
    shape = settings.get("out_features", 0), settings.get("in_features", 0)
    weight = _tensor(path, "linear.weight", shape)
    bias = _tensor(path, "linear.bias", shape[:1]) if settings.get("bias", True) else 0

    def step(x: Floats) -> Floats:
        if len(x) != shape[1]:
            raise settings.refusal("in_features")
        # Not `@`, whose pool of threads would spin beside the network's.
        y: Floats = np.einsum("oi,i", weight, x) + bias
        return np.tanh(y) if activation == "Tanh" else y

    return step


def _tensor(path: Path, name: str, shape: tuple[int, ...]) -> Floats:
    """A safetensors file is the length of a header, that header in JSON, and the data."""
    try:
        content = path.read_bytes()
        start = 8 + int.from_bytes(content[:8], "little")
        entry = json.loads(content[8:start])[name]
        first, last = (start + offset for offset in entry["data_offsets"])
        dtype = {"F32": "<f4", "F16": "<f2"}[entry["dtype"]]
        return np.frombuffer(content[first:last], dtype).reshape(shape).astype(np.float32)
    except (OSError, ValueError, LookupError, TypeError) as error:
        message = f"'{path}': cannot read {name} as {list(shape)} in F32 or F16: {error!r}"
        raise failure("file", message) from None
