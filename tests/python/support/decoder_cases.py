"""A small model for each way in which decoders differ, and ways to run one."""

import numpy as np
import rabbet

from support.language_models import tiny_model

ORIGINAL = {"original_max_position_embeddings": 16}
LINEAR = {"rope_type": "linear", "factor": 4.0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
FULL, SLIDING = "full_attention", "sliding_attention"


def long_rope(pairs):
    short, long = np.linspace(1, 2, pairs).tolist(), np.linspace(1.5, 9, pairs).tolist()
    return {"rope_type": "longrope", "short_factor": short, "long_factor": long}


# By name, a model type and its settings. llama.cpp runs these as transformers does.
PORTABLE = {
    "llama": ("llama", {}),
    "llama-tied": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 4}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
    "llama-linear": ("llama", {"rope_scaling": LINEAR}),
    "llama-llama3": ("llama", {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 64}}),
    "mistral": ("mistral", {}),
    "qwen2": ("qwen2", {"sliding_window": 5, "use_sliding_window": False}),
    "qwen2-yarn": ("qwen2", {"rope_scaling": YARN}),
    "qwen3": ("qwen3", {"num_key_value_heads": 1}),
    "gemma3": ("gemma3_text", {}),
    "gemma3-linear": ("gemma3_text", {"rope_scaling": LINEAR}),
    "phi3": ("phi3", {}),
    "phi3-long": ("phi3", {"rope_scaling": long_rope(8)} | ORIGINAL),
    "phi3-partial": (
        "phi3",
        {"rope_scaling": long_rope(6), "partial_rotary_factor": 0.75} | ORIGINAL,
    ),
}
# GGUF holds all of these, though llama.cpp does not read all.
IN_GGUF = PORTABLE | {
    "phi3-window": ("phi3", {"sliding_window": 6}),
    "qwen3-yarn-tuned": (
        "qwen3",
        {
            "rope_scaling": YARN
            | {"attention_factor": 0.9, "beta_fast": 4.0, "beta_slow": 2.0, "truncate": False}
        },
    ),
}
CASES = IN_GGUF | {
    "mistral-window": ("mistral", {"sliding_window": 6}),
    "mistral-layer-types": (
        "mistral",
        {"sliding_window": 6, "layer_types": [SLIDING, FULL], "head_dim": 16},
    ),
    "qwen2-window": (
        "qwen2",
        {"sliding_window": 5, "use_sliding_window": True, "max_window_layers": 1},
    ),
    "qwen3-biases": ("qwen3", {"attention_bias": True}),
    "llama-yarn-mscale": ("llama", {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
    "gemma3-period": (
        "gemma3_text",
        {"num_hidden_layers": 3, "sliding_window_pattern": 2, "query_pre_attn_scalar": 20},
    ),
    "gemma3-layer-types": ("gemma3_text", {"num_hidden_layers": 2, "layer_types": [FULL, SLIDING]}),
}

# More than any window or original context of LongRoPE above.
IDS = np.random.default_rng(1).integers(0, 96, 23)
ODD_CHUNKS = 9, 1, 13


def case(name, kind="F32"):
    model_type, settings = CASES[name]
    return tiny_model(model_type, kind, **settings)


def whole(model, ids=IDS):
    """The logits of each token, by the main signature."""
    return model.run({"input_ids": np.asarray(ids)[None]})["logits"][0]


def with_a_detour(path, cache, backend="cpu"):
    """The logits of IDS from a sequence, which takes other tokens midway and forgets them again."""
    lm = rabbet.load_language_model(path, backend, threads=1, context=32, cache=cache)
    sequence = lm.sequence()
    first = sequence.feed(IDS[:9], all_logits=True)
    sequence.feed(IDS[:13])
    sequence.truncate(9)
    return np.vstack([first, sequence.feed(IDS[9:10]), sequence.feed(IDS[10:], all_logits=True)])


class Feeder:
    """Feeds tokens through a model's signature with caches, which start out full of NaN."""

    def __init__(self, model, cache="f32", capacity=32):
        self.model = model.signature(f"feed_{cache}")
        self.caches = {
            info.name: np.full((*info.shape[:2], capacity, info.shape[3]), np.nan, info.dtype)
            for info in self.model.inputs[3:]
        }
        self.position = 0

    def feed(self, ids, rows=None):
        inputs = {
            "input_ids": np.array([ids], np.int64),
            "position": np.array([self.position]),
            "rows": np.array(range(len(ids)) if rows is None else rows, np.int64),
        }
        logits, *caches = self.model.run(inputs | self.caches).values()
        self.caches = dict(zip(self.caches, caches, strict=True))
        self.position += len(ids)
        return logits

    def in_chunks(self, ids=IDS, sizes=ODD_CHUNKS):
        return np.concatenate([self.feed(chunk) for chunk in np.split(ids, np.cumsum(sizes[:-1]))])


class BatchFeeder:
    """The same for several sequences at once, each in a slot of the caches."""

    def __init__(self, model, cache="f32", capacity=32, slots=4):
        self.model = model.signature(f"batch_{cache}")
        self.caches = {
            info.name: np.full((slots, info.shape[1], capacity, info.shape[3]), np.nan, info.dtype)
            for info in self.model.inputs[3:]
        }
        self.positions = np.zeros(slots, np.int64)

    def feed(self, ids, slots, **optional):
        slots = np.array(slots)
        inputs = {"input_ids": np.array(ids), "position": self.positions[slots], "slots": slots}
        logits, self.tokens, *caches = self.model.run(inputs | self.caches | optional).values()
        self.caches = dict(zip(self.caches, caches, strict=True))
        self.positions[slots] += len(ids[0])
        return logits
