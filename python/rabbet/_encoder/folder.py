"""An encoder's files, and what their settings say."""

import json
from pathlib import Path
from typing import Any, Literal, TypeVar

from rabbet._core import Error

T = TypeVar("T")

# The rows of src/formats/encoder/architectures.cpp.
_COUNTING_FROM_PADDING = ("roberta", "xlm-roberta", "camembert", "mpnet")
ARCHITECTURES = ("bert", "electra", "distilbert", *_COUNTING_FROM_PADDING)

_GENERATING = ("CausalLM", "LMHeadModel", "ConditionalGeneration")
_USUAL_TOKENS = 512
# Of sentence_bert_config.json. Any other changes the answer, unless it is empty.
_KNOWN_SETTINGS = (
    *("max_seq_length", "do_lower_case", "transformer_task"),
    *("modality_config", "module_output_name", "unpad_inputs"),
)


def failure(kind: Literal["model", "unsupported", "file"], message: str) -> Error:
    error = Error(message)
    error.kind = kind
    return error


def read_json(path: Path, kind: type[T]) -> T:
    """Empty if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else kind()
    except (OSError, ValueError, RecursionError) as error:
        raise failure("file", f"'{path}': {error}") from None
    if not isinstance(content, kind):
        raise failure("model", f"'{path}': expected a {kind.__name__} in JSON")
    return content


class Settings:
    """A JSON object. A member that is absent or null gives the default."""

    def __init__(self, path: Path, values: dict[str, Any] | None = None) -> None:
        self.path = path
        self.values = read_json(path, dict) if values is None else values

    def get(self, key: str, default: T) -> T:
        value = self.values.get(key)
        if value is None:
            return default
        if type(value) is not type(default):
            raise self.refusal(key)
        return value

    def within(self, key: str) -> "Settings":
        return Settings(self.path, self.get(key, {}))

    def expect(self, key: str, *allowed: Any) -> None:
        if self.values.get(key) not in (None, *allowed):
            raise self.refusal(key)

    def refusal(self, key: str) -> Error:
        value = json.dumps(self.values.get(key))
        return failure("unsupported", f"'{self.path}': {key!r} is not supported as {value:.200}")


def is_encoder(path: str | Path) -> bool:
    """Whether a model's path is for `Encoder`, and not for a language model."""
    folder = Path(path)
    if not folder.is_dir():
        return folder.suffix == ".onnx"
    config = Settings(folder / "config.json")
    classes = [str(name) for name in config.get("architectures", list[Any]())]
    if (folder / "modules.json").exists() or any("ForSequenceClass" in name for name in classes):
        return True
    if (folder / "genai_config.json").exists() or any(n.endswith(_GENERATING) for n in classes):
        return False
    model_type = config.get("model_type", "")
    # An export is a language model only with a head, which its class would have named.
    is_exported = _graph_in(folder) is not None and (bool(classes) or not config.values)
    return model_type in ARCHITECTURES or "bert" in model_type or is_exported


def is_built_in(config: Settings) -> bool:
    """Whether the encoder runs from its safetensors."""
    return config.get("model_type", "") in ARCHITECTURES and not config.values.get("auto_map")


def _graph_in(folder: Path) -> Path | None:
    """model.onnx, or else the only one."""
    graphs = [*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")]
    usual = [graph for graph in graphs if graph.name == "model.onnx"]
    return (usual or graphs)[0] if usual or len(graphs) == 1 else None


class Folder:
    """`network` is what `rabbet.load` opens, and `path` is where the tokenizer lies."""

    def __init__(self, model: Path) -> None:
        if not model.exists():
            raise failure("file", f"'{model}' is no file or folder")
        places = [model] if model.is_dir() else model.absolute().parents[:2]
        found = [place for place in places if (place / "tokenizer.json").exists()]
        if not found:
            where = "in it" if model.is_dir() else "beside it or in the folder above"
            raise failure("file", f"'{model}': an encoder needs a tokenizer.json {where}")
        self.path = found[0]
        self.config = self.settings("config.json")
        self.sentences = self.settings("config_sentence_transformers.json")
        self.transformer = self.settings("sentence_bert_config.json")
        self.transformer.expect("transformer_task", "feature-extraction", "sequence-classification")
        for key, value in self.transformer.values.items():
            if value and key not in _KNOWN_SETTINGS:
                raise self.transformer.refusal(key)
        self.network = self._network() if model.is_dir() else model

    def settings(self, name: str) -> Settings:
        return Settings(self.path / name)

    def most_tokens(self) -> int:
        """As sentence-transformers has it, but within the table of positions."""
        places = self.config.get("max_position_embeddings", 0)
        if self.config.get("model_type", "") in _COUNTING_FROM_PADDING:
            places -= self.config.get("pad_token_id", 1) + 1
        # A tokenizer without a limit writes 1e30, as either kind of number.
        own = self.settings("tokenizer_config.json").values.get("model_max_length")
        own = int(own) if isinstance(own, int | float) and 0 < own < 2**31 else 0
        limits = self.transformer.get("max_seq_length", own), places
        return min((limit for limit in limits if limit > 0), default=_USUAL_TOKENS)

    def prompt(self) -> str:
        """What goes in front of every text."""
        return self.sentences.within("prompts").get(
            self.sentences.get("default_prompt_name", ""), ""
        )

    def scores_by_sigmoid(self) -> bool:
        """Each release of sentence-transformers has had another place for it."""
        for settings, key in (
            (self.sentences, "activation_fn"),
            (self.config.within("sentence_transformers"), "activation_fn"),
            (self.config, "sbert_ce_default_activation_function"),
        ):
            if name := settings.get(key, "").rpartition(".")[2]:
                if name not in ("Identity", "Sigmoid"):
                    raise settings.refusal(key)
                return name == "Sigmoid"
        return True

    def _network(self) -> Path:
        model_type = self.config.get("model_type", "")
        if is_built_in(self.config) and any(self.path.glob("model.safetensors*")):
            return self.path
        if graph := _graph_in(self.path):
            return graph
        if any(self.path.glob("*.onnx")) or any(self.path.glob("onnx/*.onnx")):
            raise failure("file", f"'{self.path}' has several ONNX files; give the path of one")
        if model_type not in ARCHITECTURES:
            raise failure(
                "unsupported",
                f"'{self.path}': an encoder of the architecture {model_type!r} must be exported "
                f"to ONNX; only these run from safetensors: {', '.join(ARCHITECTURES)}",
            )
        return self.path
