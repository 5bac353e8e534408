"""Ranks sentences by how near their meaning is to a question, with MiniLM from the hub.

python examples/embed.py ["QUESTION" "SENTENCE" ...]
"""

import sys
import time
from typing import Any

import numpy as np
import rabbet
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256
TEXTS = [
    "How do I join two boards at a corner?",
    "The rabbit hid in the corner of the garden.",
    "Cut a groove along the edge of one plank, and glue the other into it.",
    "She will join the board of directors in May.",
    "Dovetails hold the wooden sides of a drawer together.",
    "Interest rates fell again this quarter.",
]

Arrays = dict[str, NDArray[Any]]


def download(file: str) -> str:
    cached = try_to_load_from_cache(REPOSITORY, file)
    return cached if isinstance(cached, str) else str(hf_hub_download(REPOSITORY, file))


def load_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file(download("tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    return tokenizer


def tokenize(tokenizer: Tokenizer, texts: list[str]) -> Arrays:
    rows = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }


def pool(inputs: Arrays, outputs: Arrays) -> NDArray[np.float32]:
    """The mean over each text's tokens, at unit length."""
    sums = (outputs["last_hidden_state"] * inputs["attention_mask"][..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def main(texts: list[str]) -> None:
    try:
        path, inputs = download("onnx/model.onnx"), tokenize(load_tokenizer(), texts)
    except OSError as error:
        sys.exit(f"cannot download {REPOSITORY} from huggingface.co: {error}")
    start = time.perf_counter()
    model = rabbet.load(path)
    model.run(inputs)
    first = time.perf_counter()
    outputs = model.run(inputs)
    second = time.perf_counter()

    question, *sentences = pool(inputs, outputs)
    print(f"{texts[0]}\n")
    scores = [float(question @ sentence) for sentence in sentences]
    for score, text in sorted(zip(scores, texts[1:], strict=True), reverse=True):
        print(f"  {score:5.2f}  {text}")

    plan = model.plan(inputs)
    weights, arena, scratch, unshared = (
        plan[f"{part}_bytes"] / 2**20 for part in ("weight", "arena", "scratch", "unshared")
    )
    print(f"\n{REPOSITORY} on {len(texts)} texts of {inputs['input_ids'].shape[1]} tokens")
    print(f"a run:           {1e3 * (second - first):7.1f} ms")
    print(f"load, first run: {1e3 * (first - start):7.1f} ms")
    print(f"weights:         {weights:7.1f} MiB")
    print(f"arena, scratch:  {arena + scratch:7.1f} MiB ({unshared + scratch:.1f} with no reuse)")


if __name__ == "__main__":
    main(sys.argv[1:] or TEXTS)
