"""Tells a path from a name on the Hugging Face hub, and downloads what a model needs."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from rabbet._core import Error

_NAME = re.compile(r"(?P<repo>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(?::(?P<tag>[\w./-]+))?", re.ASCII)
_FILE_ENDINGS = (".gguf", ".safetensors", ".onnx", ".json", ".bin", ".tflite", ".pt", ".pth")
_GENAI = "genai_config.json"
_MODULES = "modules.json"  # What sentence-transformers does after an encoder.
_SETTINGS = (
    "config.json",
    "generation_config.json",
    _GENAI,
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    _MODULES,
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
_INDEX = "model.safetensors.index.json"
_OPTIMUM_GRAPHS = (
    "model.onnx",
    "decoder_model_merged.onnx",
    "decoder_with_past_model.onnx",
    "decoder_model.onnx",
)
_PART = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")


def local_path(model: str | os.PathLike[str]) -> str:
    """`model` itself, unless it is a name on the hub: then its place in the hub's cache."""
    path = os.fsdecode(model) or "./"
    name = _NAME.fullmatch(model) if isinstance(model, str) else None
    # A mistyped path is nobody else's business.
    if not name or os.path.lexists(name["owner"]) or name["repo"].lower().endswith(_FILE_ENDINGS):
        return path
    try:
        import huggingface_hub
    except ImportError:
        raise _error(
            f"'{path}' is no file or folder, and a name on the hub needs a package: "
            "pip install huggingface_hub, or pip install 'rabbet[chat]'"
        ) from None
    try:
        return _download(huggingface_hub, name["repo"], name["tag"])
    except Error:
        raise
    except Exception as error:
        raise _error(f"'{path}' is no file or folder, and the hub says: {error}") from error


def _download(hub: Any, repo: str, tag: str | None) -> str:
    try:
        files, offline = hub.list_repo_files(repo), False
    except Exception as error:
        files, offline = _cached_files(hub, repo), True
        if not files:
            raise error

    def fetch(file: str) -> Path:
        return Path(hub.hf_hub_download(repo, file, local_files_only=offline))

    is_folder = not tag and ("config.json" in files or _GENAI in files)
    if is_folder and (weights := _folder_weights(files, fetch)):
        settings = [file for file in _SETTINGS if file in files]
        fetched = [fetch(file) for file in [*settings, *_module_files(files, fetch), *weights]]
        return str(fetched[0].parent)
    parts = [fetch(file) for file in _gguf_parts(repo, files, tag)]
    return str(parts[0])


def _cached_files(hub: Any, repo: str) -> list[str]:
    """Those that earlier downloads have left, for when the hub does not answer."""
    try:
        folder = Path(hub.snapshot_download(repo, local_files_only=True, allow_patterns=[]))
    except OSError:
        return []
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _module_files(files: list[str], fetch: Callable[[str], Path]) -> list[str]:
    """The settings and weights of an encoder's later modules, such as its pooling."""
    modules = json.loads(fetch(_MODULES).read_bytes()) if _MODULES in files else []
    folders = {"1_Pooling", *(module["path"] for module in modules)}
    wanted = {f"{each}/{name}" for each in folders for name in ("config.json", "model.safetensors")}
    return [file for file in files if file in wanted]


def _folder_weights(files: list[str], fetch: Callable[[str], Path]) -> list[str]:
    """One form of the weights, though a repository may hold several."""

    def read(file: str) -> Any:
        return json.loads(fetch(file).read_bytes())

    graphs = [place + name for place in ("", "onnx/") for name in _OPTIMUM_GRAPHS]
    graph = next((each for each in graphs if each in files), graphs[0])
    has_tensors = "model.safetensors" in files or _INDEX in files
    if _GENAI in files:
        graph = read(_GENAI)["model"]["decoder"]["filename"]
    elif has_tensors and not (graph in files and _needs_its_export(fetch("config.json"), files)):
        if "model.safetensors" in files:
            return ["model.safetensors"]
        return sorted(set(read(_INDEX)["weight_map"].values()) & set(files))
    # Its external data is named after it: model.onnx.data, model.onnx_data.
    return [file for file in files if file.startswith(graph)]


def _needs_its_export(config: Path, files: list[str]) -> bool:
    """Whether it is an encoder that does not run from safetensors."""
    from rabbet._encoder.folder import Settings, is_built_in, is_encoder

    is_one = _MODULES in files or is_encoder(config.parent)
    return is_one and not is_built_in(Settings(config))


def _gguf_parts(repo: str, files: list[str], tag: str | None) -> list[str]:
    """The files of the one GGUF model whose name is, or ends in, the tag."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        # An mmproj file holds the image encoder that goes with a model.
        if file.endswith(".gguf") and not PurePosixPath(file).name.startswith("mmproj"):
            models.setdefault(_PART.sub("", file), []).append(file)
    if not models:
        wanted = "GGUF file" if tag else "GGUF file, and no config.json with safetensors or ONNX"
        raise _error(f"'{repo}' on the hub has no {wanted}")
    ending = re.compile(rf"(^|[-._/]){re.escape(tag or '')}(\.gguf)?$", re.IGNORECASE)
    chosen = [name for name in models if not tag or ending.search(name)]
    if len(chosen) != 1:
        raise _error(
            f"choose one GGUF file, as '{repo}:ENDING' with the end of its name: "
            f"{', '.join(chosen or models)}"
        )
    return models[chosen[0]]


def _error(message: str) -> Error:
    error = Error(message)
    error.kind = "file"
    return error
