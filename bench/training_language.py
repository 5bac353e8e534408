"""LoRA on SmolLM2-135M with 4-bit weights, beside PEFT on the same values in float32.

Both start from the same adapter, and take AdamW's steps on the same passages of Python's manual.
`python -m bench.training_language`
"""

import importlib
import json
import shutil
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import language_files
from bench.models import Unavailable
from bench.race import Runner, memory_bytes
from bench.random_language import tensor_shapes
from bench.table import MIB, Ratio, Row, Table

RANK, TOKENS, RATE = 8, 256, 1e-3
PASSAGES, STEPS = 4, 12  # The steps take the passages in turn.
SKIPPED = -100
NAME = "smollm2_q4_0"
OURS, PEFT = "rabbet", "PEFT"

Step = Callable[[NDArray[np.int64]], float]


def _prepare(pipe: Connection, folder: Path) -> None:
    """Writes the quantized model, its values as a folder, the first adapter and the tokens."""
    import gguf
    import rabbet
    from safetensors.numpy import save_file

    from bench import gguf_writer

    source, quantized = language_files.smollm2(), folder / "model.gguf"
    rabbet.quantize(source, quantized, weights="int4")
    config = json.loads(shutil.copyfile(source / "config.json", folder / "config.json").read_text())
    values = {
        x.name: gguf.dequantize(x.data, x.tensor_type) for x in gguf.GGUFReader(quantized).tensors
    }
    # Converting the numbers of the rows tells where each has gone.
    rows = {name: np.arange(shape[0]) for name, shape in tensor_shapes(config).items()}
    moved = zip(rows, gguf_writer.converted(config, rows), strict=True)
    tensors = {name: values[renamed][np.argsort(order)] for name, (renamed, order) in moved}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})

    ids = rabbet.load_language_model(quantized).encode(topics["execmodel"])
    passages = np.array(ids[: PASSAGES * TOKENS]).reshape(PASSAGES, 1, TOKENS)
    np.save(folder / "passages.npy", passages)
    trainer = rabbet.Trainer(quantized, lora=RANK, seed=0)
    trainer.save(folder / "adapter")
    plan = trainer.plan({"input_ids": passages[0]}, passages[0])
    pipe.send(sum(step["plain"] for step in plan["steps"]))


def _rabbet_step(folder: Path, threads: int) -> Step:
    import rabbet

    options: dict[str, Any] = {"lora": RANK, "learning_rate": RATE, "seed": 0, "threads": threads}
    trainer = rabbet.Trainer(folder / "model.gguf", **options)
    return lambda ids: trainer.step({"input_ids": ids}, np.append(ids[0, 1:], SKIPPED)[None])


def _peft_step(folder: Path, threads: int) -> Step:
    import torch
    from peft import PeftModel
    from transformers import LlamaForCausalLM

    torch.set_num_threads(threads)
    base = LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = PeftModel.from_pretrained(base, folder / "adapter", is_trainable=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, weight_decay=0)

    def step(ids: NDArray[np.int64]) -> float:
        optimizer.zero_grad()
        tokens = torch.from_numpy(ids)
        loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def _serve(pipe: Connection, way: str, folder: Path, threads: int) -> None:
    # Imports are no part of the growth.
    theirs = ["peft", "transformers.models.llama.modeling_llama", "torch._dynamo"]
    for module in ["rabbet"] if way == OURS else theirs:
        importlib.import_module(module)
    passages, before = np.load(folder / "passages.npy"), memory_bytes("VmRSS")
    step = (_rabbet_step if way == OURS else _peft_step)(folder, threads)
    while True:
        ids = passages[pipe.recv() % PASSAGES]
        start = time.perf_counter()
        loss = step(ids)
        pipe.send((loss, 1000 * (time.perf_counter() - start), memory_bytes("VmHWM") - before))


def measure(threads: int) -> Row:
    if not (find_spec("peft") and find_spec("gguf")):
        raise Unavailable("LoRA on SmolLM2 needs peft and gguf")
    with TemporaryDirectory() as name:
        folder = Path(name)
        with closing(Runner(OURS, _prepare, folder)) as runner:
            plain_steps = runner.answer()
        with (
            closing(Runner(OURS, _serve, OURS, folder, threads)) as ours,
            closing(Runner(PEFT, _serve, PEFT, folder, threads)) as peft,
        ):
            turns = np.array([(ours.ask(step), peft.ask(step)) for step in range(STEPS)])
    losses, times, growths = turns.transpose(2, 0, 1)
    ms, last_pass = np.median(times[1:], axis=0), losses[-PASSAGES:].mean(0)
    return {
        "rabbet ms": ms[0],
        "PEFT ms": ms[1],
        "speed-up": Ratio(statistics.median(times[1:, 1] / times[1:, 0])),
        "rabbet MiB": growths[-1, 0] / MIB,
        "PEFT MiB": growths[-1, 1] / MIB,
        "loss, first pass": losses[:PASSAGES, 0].mean(),
        "last pass": last_pass[0],
        "PEFT's last pass": last_pass[1],
        "difference in loss": np.abs(losses[:, 0] / losses[:, 1] - 1).max(),
        "plain steps": plain_steps,
    }


def table(rows: dict[str, Row], threads: int) -> Table:
    title = f"LoRA of rank {RANK}, {TOKENS} tokens a step, on {threads} thread{'s' * (threads > 1)}"
    return Table(title, rows)


if __name__ == "__main__":
    print(table({NAME: measure(threads=2)}, threads=2).markdown())
