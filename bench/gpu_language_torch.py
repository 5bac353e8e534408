"""transformers' side of gpu_language.py. Each job gets ready, and gives what can then be timed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from bench import random_language
from bench.gpu import median_ms

Measures = dict[str, Callable[[], float]]

# Under `torch.compile`, "sdpa" makes a mask, which rules out the causal flash kernels. Under a name
# of its own it gets none.
transformers.AttentionInterface.register("unmasked", sdpa_attention_forward)
torch.set_grad_enabled(False)


def _model(name: str, device: str, dtype: torch.dtype, attention: str) -> Any:
    settings = random_language.config(name)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.LlamaConfig.from_dict(settings), dtype=dtype, attn_implementation=attention
        )
    for tensor, weight in model.named_parameters():
        if weight.ndim == 2:
            values = random_language.pool(random_language.matrix_type(name, tensor))[1]
            tiles = torch.from_numpy(random_language.tiles(tensor, tuple(weight.shape)))
            weight.copy_(torch.from_numpy(values).to(device)[tiles.to(device)].view_as(weight))
    return model.eval()


def _ids(name: str, device: str, length: int) -> torch.Tensor:
    return torch.tensor([random_language.prompt(name, length)], device=device)


def _captured(run: Callable[[], object], device: str) -> Callable[[], object]:
    for _ in range(3):
        run()
    if device == "cpu":
        return run
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return lambda: (graph.replay(), run)  # `run` keeps the graph's operands alive.


def _ms(run: Callable[[], object], device: str) -> float:
    finish = torch.get_device_module(device).synchronize
    return median_ms(lambda: (run(), finish()))


def decoding(name: str, device: str, length: int, tokens: int) -> Measures:
    """A token is one graph, which feeds itself: the host waits only after the last."""
    model = _model(name, device, torch.float16, "sdpa")
    cache = transformers.StaticCache(config=model.config, max_cache_len=length + tokens)

    def choose(ids: torch.Tensor) -> torch.Tensor:
        return model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1).logits.argmax(-1)

    token = choose(_ids(name, device, length))
    compiled = torch.compile(choose, dynamic=False)
    step = _captured(lambda: token.copy_(compiled(token)), device)

    def rewind() -> None:
        for layer in cache.layers:
            layer.cumulative_length.fill_(length)

    start = _captured(rewind, device)
    return {
        "graph": lambda: _ms(lambda: [start(), *(step() for _ in range(tokens))], device) / tokens
    }


def prompt(name: str, device: str, length: int) -> Measures:
    """It is spared the writing of a cache."""
    model, ids = _model(name, device, torch.float16, "unmasked"), _ids(name, device, length)

    def last_logits(ids: torch.Tensor) -> torch.Tensor:
        return model(ids, use_cache=False, logits_to_keep=1).logits

    compiled = torch.compile(last_logits, dynamic=False)
    eager_graph = _captured(lambda: last_logits(ids), device)
    compiled_graph = _captured(lambda: compiled(ids), device)
    return {
        "eager": lambda: _ms(eager_graph, device),
        "compiled": lambda: _ms(compiled_graph, device),
    }


def memory(device: str) -> Measures:
    """Milliseconds for a gigabyte of traffic."""
    source = torch.rand(2**24 if device == "cpu" else 2**30, device=device)
    target, gigabytes = torch.empty_like(source), source.nbytes / 1e9
    return {
        "read": lambda: _ms(source.sum, device) / gigabytes,
        "copy": lambda: _ms(lambda: target.copy_(source), device) / (2 * gigabytes),
    }


def logits(name: str, device: str, rows: list[int], target: Path) -> Measures:
    """Saves those of float32 after the prompt's tokens `rows`."""
    model, ids = _model(name, device, torch.float32, "sdpa"), _ids(name, device, max(rows) + 1)
    found = model(ids, use_cache=False, logits_to_keep=torch.tensor(rows, device=device)).logits
    target.parent.mkdir(parents=True, exist_ok=True)
    np.save(target, found[0].cpu().numpy())
    return {}
