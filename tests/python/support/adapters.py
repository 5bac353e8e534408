"""LoRA adapters in PEFT's form for the tiny language models, and the models that they make."""

import json
from dataclasses import replace

import gguf
import numpy as np
from safetensors.numpy import load_file, save_file

from bench import gguf_writer

WRAPPER = "base_model.model."
CONFIG, TENSORS = "adapter_config.json", "adapter_model.safetensors"


def linear_layers(model):
    return [name.removesuffix(".weight") for name in model.stored if name.endswith("proj.weight")]


def random_adapter(model, ranks, dtype=np.float32):
    """The tensors for the modules that `ranks` names."""
    rng = np.random.default_rng(2)
    weights = {"lm_head.weight": model.weights["model.embed_tokens.weight"]} | model.weights
    tensors = {}
    for module, rank in ranks.items():
        rows, depth = weights[f"{module}.weight"].shape
        for half, shape in ("A", (rank, depth)), ("B", (rows, rank)):
            tensors[f"{WRAPPER}{module}.lora_{half}.weight"] = rng.normal(0, 0.1, shape).astype(
                dtype
            )
    return tensors


def write_adapter(folder, tensors, **settings):
    folder.mkdir(exist_ok=True)
    (folder / CONFIG).write_text(json.dumps({"peft_type": "LORA"} | settings))
    save_file(tensors, folder / TENSORS)
    return folder


def merged(model, tensors, scale_of):
    """The float model that answers as `model` with the adapter. `scale_of` takes a module."""
    weights = {"lm_head.weight": model.weights["model.embed_tokens.weight"]} | model.weights
    for name, down in tensors.items():
        if name.endswith(".lora_A.weight"):
            module = name.removeprefix(WRAPPER).removesuffix(".lora_A.weight")
            change = np.float32(tensors[name.replace("lora_A", "lora_B")]) @ np.float32(down)
            weights[f"{module}.weight"] = weights[f"{module}.weight"] + scale_of(module) * change
    config = model.config | {"tie_word_embeddings": False}
    return replace(model, config=config, kind="F32", stored=weights)


def with_saved_adapter(model, folder):
    config = json.loads((folder / CONFIG).read_text())

    def scale_of(module):
        alpha = config["alpha_pattern"].get(module, config["lora_alpha"])
        return alpha / config["rank_pattern"].get(module, config["r"])

    return merged(model, load_file(folder / TENSORS), scale_of)


def write_with_other_qkv(model, path):
    """A GGUF file whose queries, keys and values are joined if transformers keeps them apart, and
    the other way round."""
    reader = gguf.GGUFReader(model.write_gguf(path.with_name("usual.gguf")))
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), field.types[0])
    tensors = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
    keys = model.config["num_key_value_heads"] * gguf_writer.head_size(model.config)
    for i in range(model.config["num_hidden_layers"]):
        whole, *parts = (f"blk.{i}.attn_{kind}.weight" for kind in ("qkv", "q", "k", "v"))
        if whole in tensors:
            tensors.update(
                zip(parts, np.split(tensors.pop(whole), [-2 * keys, -keys]), strict=True)
            )
        else:
            tensors[whole] = np.vstack([tensors.pop(part) for part in parts])
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
