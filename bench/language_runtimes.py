"""Each runtime of language models behind one call, with a context of 4,096 tokens."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

CONTEXT = 4096

# Forgets the tokens from a position on, feeds those given, and computes the last one's logits.
Feed = Callable[[int, list[int]], Any]


@dataclass(frozen=True)
class LanguageRuntime:
    title: str
    module: str
    load: Callable[[Any, str, int], Feed]  # Takes the imported module, the path and the threads.


def _rabbet(rabbet: Any, path: str, threads: int) -> Feed:
    sequence = rabbet.load_language_model(path, threads=threads, context=CONTEXT).sequence()

    def feed(position: int, ids: list[int]) -> Any:
        sequence.truncate(position)
        return sequence.feed(ids)

    return feed


def _llama_cpp(llama_cpp: Any, path: str, threads: int, flash: bool) -> Feed:
    settings = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash}
    model = llama_cpp.Llama(path, n_ctx=CONTEXT, verbose=False, **settings)

    def feed(position: int, ids: list[int]) -> None:
        model.n_tokens = position
        model.eval(ids)

    return feed


def _genai(genai: Any, path: str, threads: int) -> Feed:
    genai.disable_telemetry_events()
    config = genai.Config(path)
    session = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model = genai.Model(config)
    settings = genai.GeneratorParams(model)
    settings.set_search_options(max_length=CONTEXT)
    generator = genai.Generator(model, settings)

    def feed(position: int, ids: list[int]) -> None:
        if position < generator.token_count():
            generator.rewind_to(position)
        generator.append_tokens(ids)

    return feed


RABBET = LanguageRuntime("rabbet", "rabbet", _rabbet)
# A peer's figure is the best of its settings.
LLAMA_CPP = [
    LanguageRuntime("llama.cpp", "llama_cpp", partial(_llama_cpp, flash=flash))
    for flash in (False, True)
]
GENAI = [LanguageRuntime("onnxruntime-genai", "onnxruntime_genai", _genai)]
