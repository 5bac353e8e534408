"""Language models of real shapes with random weights, written in seconds and with no network.

A name is a shape and a type, as in `1.2b_q4_0`. A matrix is drawn from a small pool of tiles, so
nothing is quantized, and a peer can make the same weights without reading the file.
"""

import itertools
import json
import math
import string
import sys
import tempfile
import zlib
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.models import CACHE

_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e5,
    "tie_word_embeddings": True,
    "bos_token_id": None,
    "eos_token_id": None,  # No text ends early.
}
_SIZES = (
    *("vocab_size", "hidden_size", "intermediate_size"),
    *("num_hidden_layers", "num_attention_heads", "num_key_value_heads"),
)
_SHAPES = {
    "1.2b": (128256, 2048, 8192, 16, 32, 8),  # Llama 3.2 1B
    "135m": (49152, 576, 1536, 30, 9, 3),  # SmolLM2-135M
    "tiny": (512, 256, 256, 2, 4, 2),  # To try the benchmark out.
}
_FLOATS = "f16", "bf16"
NAMES = ("1.2b_f16", "1.2b_q4_0", "135m_f16", "1.2b_q4_k_m", "1.2b_bf16")
TINY = tuple(f"tiny_{kind}" for kind in (*_FLOATS, "q4_0", "q4_k_m"))

_TILE, _POOL, _DEVIATION = 256, 4096, 0.02
# Where a block has its float16 factors, and ratios of them that centre its values.
_FACTORS = {"Q4_0": {0: 1.0}, "Q4_K": {0: 1.0, 2: 7.5}, "Q6_K": {208: 1.0}}
_TEMPLATE = (
    "{% for m in messages %}<|open|>{{ m.role + '\n' + m.content }}<|close|>{% endfor %}"
    "{% if add_generation_prompt %}<|open|>{{ 'assistant\n' }}{% endif %}"
)


def config(name: str) -> dict[str, Any]:
    return _LLAMA | dict(zip(_SIZES, _SHAPES[name.partition("_")[0]], strict=True))


def tensor_shapes(config: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    width, inner = config["hidden_size"], config["intermediate_size"]
    keys = width * config["num_key_value_heads"] // config["num_attention_heads"]
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"embed_tokens": (config["vocab_size"], width), "norm": (width,)}
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"layers.{i}.{name}": shape for name, shape in layer.items()}
    return {f"model.{name}.weight": shape for name, shape in shapes.items()}


def matrix_type(name: str, tensor: str) -> str:
    """Q4_K_M has six bits for a tied table, and for two matrices of half the layers."""
    kind = name.partition("_")[2].upper()
    if kind != "Q4_K_M":
        return kind
    if "embed_tokens" in tensor:
        return "Q6_K"
    if "v_proj" not in tensor and "down_proj" not in tensor:
        return "Q4_K"
    layer, layers = int(tensor.split(".")[2]), config(name)["num_hidden_layers"]
    in_the_middle = layers // 8 <= layer < 7 * layers // 8
    return "Q4_K" if in_the_middle and (layer - layers // 8) % 3 != 2 else "Q6_K"


def _floats(values: NDArray[np.float32], kind: str) -> tuple[NDArray[Any], NDArray[np.float32]]:
    if kind == "F16":
        return values.astype(np.float16), values.astype(np.float16).astype(np.float32)
    upper = values.view(np.uint32) >> 16
    return upper.astype(np.uint16), (upper << 16).view(np.float32)


@cache
def pool(kind: str) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """Tiles as a file holds them, and their values."""
    random = np.random.default_rng(0)
    if kind not in _FACTORS:
        return _floats(random.normal(0, _DEVIATION, (_POOL, _TILE)).astype(np.float32), kind)
    import gguf

    block_type = gguf.GGMLQuantizationType[kind]
    size, length = gguf.GGML_QUANT_SIZES[block_type]
    blocks = random.integers(0, 256, (_POOL * _TILE // size, length), np.uint8)
    signs = random.choice([-1, 1], len(blocks))

    def values(scale: float) -> NDArray[np.float32]:
        for offset, ratio in _FACTORS[kind].items():
            blocks.view(np.float16)[:, offset // 2] = scale * ratio * signs
        return np.asarray(gguf.dequantize(blocks, block_type), np.float32).reshape(_POOL, _TILE)

    return blocks.reshape(_POOL, -1), values(_DEVIATION / float(values(1).std()))


def tiles(tensor: str, shape: tuple[int, ...]) -> NDArray[np.int64]:
    """Which of the pool's tiles a matrix is made of."""
    random = np.random.default_rng(zlib.crc32(tensor.encode()))
    return random.integers(0, _POOL, math.prod(shape) // _TILE)


def _stored(name: str, tensor: str, shape: tuple[int, ...]) -> NDArray[Any]:
    kind = matrix_type(name, tensor)
    if len(shape) == 1:
        ones = np.ones(shape, np.float32)
        return ones if kind in _FACTORS else _floats(ones, kind)[0]
    return pool(kind)[0].take(tiles(tensor, shape), axis=0).reshape(shape[0], -1)


def _write_tokenizer(folder: Path, size: int) -> None:
    """Bytes, then the words " a" to " z", " aa" and so on, so that each token has a text."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    controls, alphabet = ["<|open|>", "<|close|>"], sorted(pre_tokenizers.ByteLevel.alphabet())
    spellings = (itertools.product(string.ascii_lowercase, repeat=n) for n in itertools.count(1))
    letters = itertools.islice(itertools.chain.from_iterable(spellings), size - 256 - len(controls))
    words = ["Ġ" + "".join(word) for word in letters]
    vocabulary = {text: token for token, text in enumerate(alphabet + words)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [(word[:-1], word[-1]) for word in words]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(controls)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": _TEMPLATE}))


def _write_folder(name: str, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config(name)))
    _write_tokenizer(folder, config(name)["vocab_size"])
    shapes, entries, end = tensor_shapes(config(name)), {}, 0
    for tensor, shape in shapes.items():
        span = end, end + 2 * math.prod(shape)
        end = span[1]
        entries[tensor] = {"dtype": matrix_type(name, tensor), "shape": shape, "data_offsets": span}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.writelines(_stored(name, tensor, shape).data for tensor, shape in shapes.items())


def _write_gguf(name: str, target: Path) -> None:
    from bench import gguf_writer

    size, shapes = config(name)["vocab_size"], tensor_shapes(config(name))
    tensors = {tensor: _stored(name, tensor, shape) for tensor, shape in shapes.items()}
    with tempfile.TemporaryDirectory() as folder:
        _write_tokenizer(Path(folder), size)
        add = partial(
            gguf_writer.add_byte_level_tokenizer, folder=Path(folder), size=size, rule="gpt-2"
        )
        gguf_writer.write_model(target, config(name), tensors, partial(matrix_type, name), add)


def path(name: str) -> Path:
    """Writes the model if need be."""
    is_folder = name.partition("_")[2] in _FLOATS
    target = CACHE / "random_language" / (name if is_folder else f"{name}.gguf")
    if not target.exists():
        print(f"writing {target}", file=sys.stderr)
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_name(f"unfinished-{target.name}")
        (_write_folder if is_folder else _write_gguf)(name, unfinished)
        unfinished.rename(target)
    return target


def weight_bytes(name: str) -> int:
    shapes = tensor_shapes(config(name)).items()
    matrices = ((matrix_type(name, tensor), shape) for tensor, shape in shapes if len(shape) == 2)
    return sum(math.prod(shape) // _TILE * pool(kind)[0][0].nbytes for kind, shape in matrices)


def prompt(name: str, length: int) -> list[int]:
    """A longer one begins with a shorter one."""
    ids = np.random.default_rng(0).integers(256, config(name)["vocab_size"] - 2, 8192)
    return list(map(int, ids[:length]))
