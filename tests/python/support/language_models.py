"""Small language models with random weights, norms and biases, and their files.

model = tiny_model("qwen2", "Q8_0", vocab_size=300)
model.write_gguf(tmp_path / "model.gguf"), model.write_folder(tmp_path / "folder")
model.logits([1, 2, 3])
"""

import json
from dataclasses import dataclass
from functools import partial

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from bench import gguf_writer
from support import numpy_decoder

FLOAT_KINDS = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
# The package cannot quantize to these, so their blocks are random. For each: the first byte of its
# scale, and the factor of the scale of minima after it that centres the values.
RANDOM_KINDS = {
    "Q2_K": (80, 1.5),
    "Q3_K": (108, None),
    "Q4_K": (0, 7.5),
    "Q5_K": (0, 15.5),
    "Q6_K": (208, None),
    "IQ4_NL": (0, None),
    "IQ4_XS": (0, None),
}
BLOCK_KINDS = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", *RANDOM_KINDS]

# The base is small, so that every pair turns within a few tokens, and the epsilon large enough to
# matter.
COMMON = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-3,
    "rope_theta": 200.0,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
OWN = {
    "llama": {},
    "mistral": {"sliding_window": None},
    "qwen2": {},
    "qwen3": {"head_dim": 32},
    "gemma3_text": {
        "head_dim": 32,
        "query_pre_attn_scalar": 32,
        "num_hidden_layers": 6,  # GGUF takes every sixth to have no window.
        "sliding_window": 7,
        "rope_local_base_freq": 50.0,
        "tie_word_embeddings": True,
    },
    "phi3": {"original_max_position_embeddings": 256},
}


def shapes_of(config):
    """The shape of each tensor, by its Hugging Face name."""
    family, width, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    size = gguf_writer.head_size(config)
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    layer = {"self_attn.o_proj": (width, queries), "mlp.down_proj": (width, inner)}
    layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (width,))
    if family == "phi3":
        layer["self_attn.qkv_proj"] = queries + 2 * keys, width
        layer["mlp.gate_up_proj"] = 2 * inner, width
    else:
        layer["self_attn.q_proj"] = queries, width
        layer |= dict.fromkeys(["self_attn.k_proj", "self_attn.v_proj"], (keys, width))
        layer |= dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (inner, width))
    if family in ("qwen3", "gemma3_text"):
        layer |= dict.fromkeys(["self_attn.q_norm", "self_attn.k_norm"], (size,))
    if family == "gemma3_text":
        layer |= dict.fromkeys(
            ["pre_feedforward_layernorm", "post_feedforward_layernorm"], (width,)
        )

    def is_biased(module):
        if family == "qwen2":
            return module.endswith(("q_proj", "k_proj", "v_proj"))
        key = "mlp_bias" if module.startswith("mlp") else "attention_bias"
        return module.endswith("proj") and config.get(key)

    table = config["vocab_size"], width
    shapes = {"model.embed_tokens.weight": table, "model.norm.weight": (width,)}
    for i in range(config["num_hidden_layers"]):
        for module, shape in layer.items():
            shapes[f"model.layers.{i}.{module}.weight"] = shape
            if is_biased(module):
                shapes[f"model.layers.{i}.{module}.bias"] = shape[:1]
    return shapes if config["tie_word_embeddings"] else shapes | {"lm_head.weight": table}


def random_blocks(rng, kind, shape, deviation):
    """The bytes of a matrix whose values have about that standard deviation."""
    ggml_type = gguf.GGMLQuantizationType[kind]
    if kind not in RANDOM_KINDS:
        return gguf.quantize(
            rng.standard_normal(shape, np.float32) * np.float32(deviation), ggml_type
        )
    values, size = gguf.GGML_QUANT_SIZES[ggml_type]
    blocks = rng.integers(0, 256, (shape[0] * shape[1] // values, size), np.uint8)
    first, centre = RANDOM_KINDS[kind]
    scales = rng.uniform(0.5, 1.5, (len(blocks), 1)) * ([1, centre] if centre else [1])
    field = blocks[:, first : first + 2 * scales.shape[1]].view(np.float16)
    field[:] = scales
    field[:] = scales * deviation / gguf.dequantize(blocks, ggml_type).std()
    return blocks.reshape(shape[0], -1)


def add_no_tokenizer(writer, size):
    writer.add_tokenizer_model("none")
    if writer.arch != "llama":  # Which always has this key.
        writer.add_vocab_size(size)


@dataclass
class TinyModel:
    config: dict
    kind: str
    stored: dict  # Floats of the model's kind, or the bytes of its blocks.

    @property
    def weights(self):
        """The values that the files hold, in float32."""
        ggml_type = gguf.GGMLQuantizationType[self.kind]
        return {
            name: gguf.dequantize(x, ggml_type) if x.dtype == np.uint8 else x.astype(np.float32)
            for name, x in self.stored.items()
        }

    def logits(self, ids, capacity=None):
        """[len(ids), vocabulary]. LongRoPE goes by the `capacity` of the cache."""
        return numpy_decoder.logits(self.config, self.weights, ids, capacity or len(ids))

    def write_gguf(self, path, add_keys=None, tensors_per_part=0):
        """`add_keys(writer)` adds a tokenizer, or any other keys. Gives the first part's path."""
        add_keys = add_keys or partial(add_no_tokenizer, size=self.config["vocab_size"])
        return gguf_writer.write_model(
            path, self.config, self.stored, self.kind, add_keys, tensors_per_part
        )

    def write_folder(self, folder, shards=1, tokenizer=None):
        """Blocks are written as float32. `tokenizer` is one of the `tokenizers` package."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        if tokenizer:
            tokenizer.save(str(folder / "tokenizer.json"))
        tensors = self.stored if self.kind in FLOAT_KINDS else self.weights
        files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
        places = {name: files[i % shards] for i, name in enumerate(tensors)}
        if shards == 1:
            save_file(tensors, folder / "model.safetensors", {"format": "pt"})
            return folder
        for file in files:
            own = {name: x for name, x in tensors.items() if places[name] == file}
            save_file(own, folder / file, {"format": "pt"})
        index = {"metadata": {}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        return folder


def tiny_model(model_type="llama", kind="F32", seed=0, **settings):
    """`kind` is a GGUF type, and `settings` are keys of config.json in the older spelling."""
    block = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][0]
    config = {"model_type": model_type} | COMMON | OWN[model_type]
    if block > config["hidden_size"]:
        config |= {"hidden_size": block, "intermediate_size": 2 * block}
        config |= {
            key: block // 4 for key in ("head_dim", "query_pre_attn_scalar") if key in config
        }
    config |= settings

    rng = np.random.default_rng(seed)
    stored = {}
    for name, shape in shapes_of(config).items():
        deviation = 1.5 / np.sqrt(shape[1]) if len(shape) == 2 else 0.3
        if len(shape) == 2 and kind not in FLOAT_KINDS:
            stored[name] = random_blocks(rng, kind, shape, deviation)
            continue
        mean = 1 if name.endswith("norm.weight") and model_type != "gemma3_text" else 0
        stored[name] = rng.normal(mean, deviation, shape).astype(FLOAT_KINDS.get(kind, np.float32))
    return TinyModel(config, kind, stored)


def mean_divergence(expected, found):
    """The mean Kullback-Leibler divergence of the distributions that two sets of logits give."""
    p, q = (numpy_decoder.log_softmax(np.asarray(x, np.float64)) for x in (expected, found))
    return (np.exp(p) * (p - q)).sum(-1).mean()
