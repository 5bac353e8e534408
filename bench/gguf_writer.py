"""Writes a Hugging Face model as GGUF, with the keys and tensors that llama.cpp's converter gives.

It needs no PyTorch. Of tokenizers it knows only byte-level BPE; any other is the caller's to add.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

Config = Mapping[str, Any]
AddKeys = Callable[[gguf.GGUFWriter], None]

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "gemma3_text": gguf.MODEL_ARCH.GEMMA3,
    "phi3": gguf.MODEL_ARCH.PHI3,
}


def head_size(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def turned_features(config: Config) -> int:
    return int(head_size(config) * config.get("partial_rotary_factor", 1))


def llama3_divisors(config: Config) -> NDArray[np.float64]:
    scaling, features = config["rope_scaling"], turned_features(config)
    frequencies = config["rope_theta"] ** -(np.arange(0, features, 2) / features)
    turns = scaling["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    ends = scaling["low_freq_factor"], scaling["high_freq_factor"]
    return np.asarray(1 / np.interp(turns, ends, [1 / scaling["factor"], 1]))


def long_rope_amplitude(config: Config) -> float:
    original = config["original_max_position_embeddings"]
    factor = max(config["max_position_embeddings"] / original, 1)
    return float(np.sqrt(1 + np.log(factor) / np.log(original)))


def add_scaling(writer: gguf.GGUFWriter, config: Config) -> None:
    scaling = config.get("rope_scaling") or {}
    kind = scaling.get("rope_type", scaling.get("type"))
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(scaling["factor"])
    if kind == "yarn":
        writer.add_rope_scaling_orig_ctx_len(scaling["original_max_position_embeddings"])
        for key, add in {
            "attention_factor": writer.add_rope_scaling_yarn_attn_factor,
            "beta_fast": writer.add_rope_scaling_yarn_beta_fast,
            "beta_slow": writer.add_rope_scaling_yarn_beta_slow,
        }.items():
            if key in scaling:
                add(scaling[key])
        if "truncate" in scaling:
            writer.add_bool(f"{writer.arch}.rope.scaling.yarn_truncate", scaling["truncate"])
    if kind == "llama3":
        writer.add_tensor("rope_freqs.weight", llama3_divisors(config).astype(np.float32))
    if kind == "longrope":
        writer.add_rope_scaling_attn_factors(long_rope_amplitude(config))
        for length in "long", "short":
            factors = np.array(scaling[f"{length}_factor"], np.float32)
            writer.add_tensor(f"rope_factors_{length}.weight", factors)


def add_settings(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    if config.get("head_dim"):
        writer.add_key_length(config["head_dim"])
        writer.add_value_length(config["head_dim"])
    if writer.arch == "llama":
        writer.add_vocab_size(config["vocab_size"])
    if writer.arch in ("llama", "phi3"):
        writer.add_rope_dimension_count(turned_features(config))
    # The converter drops the windows of Mistral and Qwen, and the order of Gemma's.
    if writer.arch in ("gemma3", "phi3"):
        writer.add_sliding_window(config.get("sliding_window") or 0)
    if writer.arch == "gemma3":
        writer.add_rope_freq_base_swa(config["rope_local_base_freq"])
    if writer.arch == "phi3":
        writer.add_rope_scaling_orig_ctx_len(config["original_max_position_embeddings"])
    add_scaling(writer, config)


def converted(
    config: Config, tensors: Mapping[str, NDArray[Any]]
) -> Iterator[tuple[str, NDArray[Any]]]:
    """The tensors by GGUF's names, in its order of rows, and with Gemma's norms made whole."""
    architecture = ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, tensor in tensors.items():
        if architecture == gguf.MODEL_ARCH.LLAMA and ("q_proj" in name or "k_proj" in name):
            halves = tensor.reshape(-1, 2, head_size(config) // 2, *tensor.shape[1:])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        if architecture == gguf.MODEL_ARCH.GEMMA3 and name.endswith("norm.weight"):
            tensor = tensor.astype(np.float32) + 1
        renamed = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if renamed is None:
            raise ValueError(f"GGUF has no name for the tensor {name}")
        yield renamed, tensor


def write_model(
    path: Path,
    config: Config,
    tensors: Mapping[str, NDArray[Any]],
    kind: str | Callable[[str], str],
    add_keys: AddKeys,
    tensors_per_part: int = 0,
) -> Path:
    """Writes the tensors of a Hugging Face model, and gives the path of the first part.

    `config` spells its scaling as `rope_scaling`. Matrices become the type `kind`, such as "Q8_0",
    or what it gives for their name; those of uint8 are blocks already. `add_keys` adds the
    tokenizer.
    """
    architecture = gguf.MODEL_ARCH_NAMES[ARCHITECTURES[config["model_type"]]]
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=tensors_per_part)
    writer.add_type("model")
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    add_settings(writer, config)
    for original, (name, tensor) in zip(tensors, converted(config, tensors), strict=True):
        matrix_type = kind if isinstance(kind, str) else kind(original)
        stored_type = gguf.GGMLQuantizationType[matrix_type if tensor.ndim == 2 else "F32"]
        if tensor.dtype != np.uint8:
            tensor = gguf.quantize(tensor.astype(np.float32), stored_type)
        writer.add_tensor(name, tensor, raw_dtype=stored_type)
    add_keys(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


def add_byte_level_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int, rule: str) -> None:
    """Adds a folder's tokenizer, padded to `size` tokens. `rule` names how it splits text."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    tokens = [f"[PAD{token}]" for token in range(size)]
    types = [gguf.TokenType.UNUSED] * size
    for text, token in tokenizer["model"]["vocab"].items():
        tokens[token], types[token] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        text = tokens[added["id"]] = added["content"]
        is_control = added["special"] or (text.startswith("<|") and text.endswith("|>"))
        types[added["id"]] = gguf.TokenType.CONTROL if is_control else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(rule)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def convert(folder: Path, path: Path, kind: str = "F16", rule: str = "smollm") -> Path:
    """Writes a Hugging Face folder whose tokenizer is byte-level BPE."""
    import ml_dtypes  # noqa: F401  It teaches NumPy the bfloat16 that safetensors asks for.

    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    tensors: dict[str, NDArray[Any]] = {}
    for shard in sorted(folder.glob("model*.safetensors")):
        tensors |= load_file(shard)
    add = partial(add_byte_level_tokenizer, folder=folder, size=config["vocab_size"], rule=rule)
    return write_model(path, config, tensors, kind, add)
