"""Language models and tokenizers of a few KiB. Each function yields names and contents."""

import json

import gguf
from support import tokenizer_files as files
from support.language_models import OWN, tiny_model
from tokenizers import AddedToken, models

NARROW = {
    "vocab_size": 8,
    "hidden_size": 4,
    "intermediate_size": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 2,
    "query_pre_attn_scalar": 2,
}
BLOCKS = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16}
SCALINGS = {
    "linear": {},
    "yarn": {"beta_fast": 32.0, "beta_slow": 1.0},
    "llama3": {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "longrope": {"short_factor": [1.0], "long_factor": [2.0]},
}
TEXT = "<s>ab  abab 12, e\u0301's<think> b\n\n\n中<|end|> a".encode()


def tiny_models():
    for family in OWN:
        yield family, tiny_model(family, "F16", **NARROW)
    for kind in "Q4_0", "Q5_1", "IQ4_NL":
        yield kind.lower(), tiny_model("llama", kind, **NARROW | BLOCKS)
    for name, settings in SCALINGS.items():
        scaling = {"rope_type": name, "factor": 2.0, "original_max_position_embeddings": 128}
        family = "phi3" if name == "longrope" else "llama"
        yield name, tiny_model(family, "BF16", rope_scaling=scaling | settings, **NARROW)


def gguf_models(folder):
    for name, model in tiny_models():
        yield name, model.write_gguf(folder / "model.gguf").read_bytes()


def model_folders(folder):
    for name, model in tiny_models():
        model.write_folder(folder)
        parts = [(folder / file).read_bytes() for file in ("config.json", "model.safetensors")]
        yield name, b"\0".join(parts)


def shrunk(tokenizer, space):
    merges = [("a", "b"), (space, "ab"), ("ab", "ab"), (space, space)]
    tokens = ["<unk>", "<s>", "<0x0A>", "<0xE4>", "a", "b", "1", space, *map("".join, merges)]
    vocabulary = {token: i for i, token in enumerate(tokens)}
    tokenizer.model = models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True)
    tokenizer.add_tokens([AddedToken("b", single_word=True, lstrip=True, rstrip=True)])
    # Reading it again numbers the added tokens anew.
    return type(tokenizer).from_str(tokenizer.to_str())


def keys_alone(keys, path):
    writer = gguf.GGUFWriter(path, "llama")
    files.add_keys(writer, keys | {"bos_token_id": 1, "eos_token_id": 1, "add_bos_token": True})
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path.read_bytes()


def tokenizers(folder):
    settings = {"add_bos_token": True, "bos_token": {"content": "<s>"}, "eos_token": "<|end|>"}
    settings["added_tokens_decoder"] = {"20": {"content": "12", "special": False}}
    settings = json.dumps(settings).encode()
    for form in files.MARKED_FORMS:
        tokenizer = shrunk(files.marked(form), "▁")
        yield f"json_{form}", b"\0".join([TEXT, tokenizer.to_str().encode(), settings])
    keys = files.byte_level_keys(tokenizer, "default")
    keys |= {"model": "llama", "merges": None, "remove_extra_whitespaces": True}
    keys["scores"] = [-float(i) for i in range(len(keys["tokens"]))]
    yield "gguf_llama", b"\0".join([TEXT, keys_alone(keys, folder / "keys.gguf")])
    for rule in files.SPLITTERS:
        tokenizer = shrunk(files.byte_level(rule), "Ġ")
        yield f"json_{rule}", b"\0".join([TEXT, tokenizer.to_str().encode()])
        keys = files.byte_level_keys(tokenizer, rule)
        yield f"gguf_{rule}", b"\0".join([TEXT, keys_alone(keys, folder / "keys.gguf")])


SEEDS = {"gguf": gguf_models, "safetensors": model_folders, "tokenizer": tokenizers}
