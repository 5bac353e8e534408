"""A decoder in float64: the oracle without PyTorch. Other tests hold it to transformers."""

import numpy as np

from bench.gguf_writer import head_size, llama3_divisors, long_rope_amplitude, turned_features


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def window_of(config, layer):
    """How many tokens a layer sees, or None for all."""
    if "layer_types" in config:
        windowed = config["layer_types"][layer] == "sliding_attention"
    elif config["model_type"] == "gemma3_text":
        windowed = (layer + 1) % config.get("sliding_window_pattern", 6) != 0
    else:
        windowed = layer >= config.get("max_window_layers", 0)
    is_used = config.get("use_sliding_window", not config["model_type"].startswith("qwen"))
    return config.get("sliding_window") if windowed and is_used else None


def yarn_divisors(config):
    scaling, features = config["rope_scaling"], turned_features(config)
    turns = np.array([scaling.get("beta_fast", 32), scaling.get("beta_slow", 1)])
    periods = scaling["original_max_position_embeddings"] / (2 * np.pi * turns)
    first, last = features / 2 * np.log(periods) / np.log(config["rope_theta"])
    if scaling.get("truncate", True):
        first, last = np.floor(first), np.ceil(last)
    ends = max(first, 0), min(last, features - 1)
    return 1 / np.interp(np.arange(features // 2), ends, [1, 1 / scaling["factor"]])


def rotary_of(config, layer, capacity):
    """The frequencies of a layer's pairs, and the amplitude."""
    exponents = -np.arange(0, turned_features(config), 2) / turned_features(config)
    if config["model_type"] == "gemma3_text" and window_of(config, layer):
        return config["rope_local_base_freq"] ** exponents, 1
    plain = config["rope_theta"] ** exponents
    scaling = config.get("rope_scaling") or {"rope_type": "linear", "factor": 1}
    match scaling["rope_type"]:
        case "linear":
            return plain / scaling["factor"], 1
        case "llama3":
            return plain / llama3_divisors(config), 1
        case "yarn":
            own, every = (0.1 * scaling.get(key, 0) for key in ("mscale", "mscale_all_dim"))
            growth = np.log(scaling["factor"])
            amplitude = (1 + (own or 0.1) * growth) / (1 + every * growth)
            return plain / yarn_divisors(config), scaling.get("attention_factor", amplitude)
    is_long = capacity > config["original_max_position_embeddings"]
    return plain / scaling["long_factor" if is_long else "short_factor"], long_rope_amplitude(
        config
    )


def turned(x, frequencies, amplitude):
    """x is [tokens, heads, features]."""
    pairs = len(frequencies)
    turns = amplitude * np.exp(1j * np.arange(len(x))[:, None, None] * frequencies)
    z = (x[..., :pairs] + 1j * x[..., pairs : 2 * pairs]) * turns
    return np.concatenate([z.real, z.imag, x[..., 2 * pairs :]], -1)


def attention(q, k, v, scale, window):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    back = np.subtract.outer(np.arange(len(q)), np.arange(len(q)))
    seen = (back >= 0) & (back < (window or len(q)))
    scores = np.where(seen, scale * np.einsum("shd,thd->hst", q, k), -np.inf)
    return np.einsum("hst,thd->shd", np.exp(log_softmax(scores)), v).reshape(len(q), -1)


def logits(config, weights, ids, capacity):
    is_gemma, size = config["model_type"] == "gemma3_text", head_size(config)
    heads, groups = config["num_attention_heads"], config["num_key_value_heads"]

    def norm(name, x):
        if f"{name}.weight" not in weights:
            return x
        deviation = np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"])
        return x / deviation * (weights[f"{name}.weight"] + is_gemma)

    def linear(prefix, names, x):
        """The results of those modules that exist, side by side."""
        present = [
            f"{prefix}{name}_proj" for name in names if f"{prefix}{name}_proj.weight" in weights
        ]
        return np.hstack(
            [x @ weights[f"{p}.weight"].T + weights.get(f"{p}.bias", 0) for p in present]
        )

    def attend(prefix, x, layer):
        qkv = linear(prefix, ["qkv", "q", "k", "v"], x).reshape(len(x), -1, size)
        q, k, v = np.split(qkv, [heads, heads + groups], 1)
        rotary = rotary_of(config, layer, capacity)
        q, k = (
            turned(norm(f"{prefix}q_norm", q), *rotary),
            turned(norm(f"{prefix}k_norm", k), *rotary),
        )
        scale = config.get("query_pre_attn_scalar", size) ** -0.5
        return linear(prefix, ["o"], attention(q, k, v, scale, window_of(config, layer)))

    def feed_forward(prefix, x):
        gate, up = np.split(linear(prefix, ["gate_up", "gate", "up"], x), 2, 1)
        sharp = np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3) if is_gemma else gate / 2
        return linear(prefix, ["down"], gate * (1 + np.tanh(sharp)) / 2 * up)

    table = weights["model.embed_tokens.weight"]
    x = table[ids].astype(np.float64) * (np.sqrt(config["hidden_size"]) if is_gemma else 1)
    for layer in range(config["num_hidden_layers"]):
        at = f"model.layers.{layer}."
        y = attend(f"{at}self_attn.", norm(f"{at}input_layernorm", x), layer)
        between = f"{at}post_attention_layernorm"
        x = x + (norm(between, y) if is_gemma else y)
        y = feed_forward(
            f"{at}mlp.", norm(f"{at}pre_feedforward_layernorm" if is_gemma else between, x)
        )
        x = x + norm(f"{at}post_feedforward_layernorm", y)
    return norm("model.norm", x) @ weights.get("lm_head.weight", table).T
