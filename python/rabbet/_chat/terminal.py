"""`rabbet chat`: answers go to standard output, and all else to standard error."""

import argparse
import io
import os
import re
import signal
import sys
import time
from contextlib import suppress
from typing import Any

from rabbet._chat.conversation import Conversation, Message
from rabbet._chat.options import add_model_options, count, load_options
from rabbet._core import Error
from rabbet._language import Generation, LanguageModel, load_language_model

_SAMPLING = {
    "temperature": ("T", float, "Default: 0, which takes the likeliest token"),
    "top_k": ("N", int, "Sample among so many of the likeliest tokens"),
    "top_p": ("P", float, "Sample among the likeliest tokens that add up to this"),
    "min_p": ("P", float, "Leave out tokens below this share of the likeliest"),
    "repetition_penalty": ("R", float, "Above 1, earlier tokens are less likely"),
    "seed": ("N", int, "The same seed gives the same answers"),
}
_EXAMPLES = """examples:
  rabbet chat HuggingFaceTB/SmolLM2-135M-Instruct
  echo 'Name a colour.' | rabbet chat model.gguf --system 'Answer in one word.'"""
# All control characters but the tab and the new line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    for stream in sys.stdin, sys.stdout:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    settings = {name: value for name in _SAMPLING if (value := getattr(args, name)) is not None}
    try:
        model = load_language_model(args.model, **load_options(args))
        return _Chat(model, args.system, args.max_tokens, settings).run()
    except Error as error:
        _tell(f"rabbet: {error}")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        # Or Python would fail again at exit, on what is still to be written.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            _tell(f"rabbet: {error}")
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "rabbet chat",
        usage="%(prog)s MODEL [OPTIONS]",
        description="Chat with a language model. Each line of the input is a message.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--system", metavar="TEXT", help="What the model is told first")
    add_model_options(parser)
    parser.add_argument(
        "--max-tokens",
        metavar="N|none",
        type=lambda text: None if text == "none" else count(text),
        help="For each answer (default: none)",
    )
    for name, (value, kind, help) in _SAMPLING.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar=value, type=kind, help=help)
    return parser


class _Chat:
    def __init__(
        self,
        model: LanguageModel,
        system: str | None,
        max_tokens: int | None,
        settings: dict[str, Any],
    ) -> None:
        model.generate([0], 0, **settings)  # A bad setting fails now, and not at each message.
        self._model, self._max_tokens, self._settings = model, max_tokens, settings
        self._conversation = Conversation(model, system, max_tokens)
        self._batch = model.batch(1)  # Its cache holds the earlier turns.

    def run(self) -> int:
        """Until the input ends. The status is 1 if a message that was piped in has no answer."""
        status = 0
        if sys.stdin.isatty():
            _tell("Ctrl-C ends an answer, and Ctrl-D the chat.")
        while True:
            try:
                line = _read_line()
                if line.strip():
                    self._answer({"role": "user", "content": line})
            except KeyboardInterrupt:
                _tell("")
            except EOFError:
                if not sys.stdin.isatty():
                    return status
                _tell("")
                return 0
            except Error as error:
                _tell(f"rabbet: {error}")
                status = 1

    def _answer(self, question: Message) -> None:
        prompt, forgotten = self._conversation.prompt_for(question)
        if forgotten:
            turns = "turn is" if forgotten == 1 else f"{forgotten} turns are"
            _tell(f"[the context is nearly full, so the oldest {turns} forgotten]")
        room = self._model.context - len(prompt)
        limit = min(room, self._max_tokens or room)
        generation = self._batch.generate(prompt, max_tokens=limit, **self._settings)
        answer = {"role": "assistant", "content": ""}
        self._conversation.turns.append((question, answer))
        meter, ending = _Meter(generation), ""
        try:
            for piece in generation:
                meter.note_piece()
                self._show(piece, answer, generation)
            if generation.stop_reason == "max_tokens":
                ending = "the context is full; " if limit == room else "cut by --max-tokens; "
        except KeyboardInterrupt:
            ending = "interrupted; "
        finally:
            generation.cancel()
            print(flush=True)
        _tell(f"[{ending}{meter.report()}]")

    def _show(self, piece: str, answer: Message, generation: Generation) -> None:
        if not answer["content"] and not self._model.decode(generation.tokens).startswith(" "):
            piece = piece.removeprefix(" ")  # SentencePiece puts one in front of a text.
        answer["content"] += piece
        print(_escaped(piece) if sys.stdout.isatty() else piece, end="", flush=True)


class _Meter:
    """The rate counts from the first piece on, so that it leaves out the prompt."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        self._marks = [(0, time.perf_counter())]

    def note_piece(self) -> None:
        self._marks[2:] = [(len(self._generation.tokens), time.perf_counter())]

    def report(self) -> str:
        generation = self._generation
        (first, start), (last, end) = self._marks[-2:][0], self._marks[-1]
        rate = (last - first) / (end - start) if end > start else 0
        new = generation.prompt_size - generation.cached_size
        return (
            f"prompt: {new} new tokens, {generation.cached_size} cached; "
            f"answer: {len(generation.tokens)} tokens, {rate:.1f} tokens/s"
        )


def _read_line() -> str:
    if not sys.stdin.isatty():
        return input().removesuffix("\r")
    if not sys.stdout.isatty():
        print("> ", end="", file=sys.stderr, flush=True)
        return input()
    with suppress(ImportError):  # Python may be built without it.
        import readline  # noqa: F401
    return input("> ")


def _tell(text: str) -> None:
    print(_escaped(text), file=sys.stderr, flush=True)


def _escaped(text: str) -> str:
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
