"""Writing a smaller copy of a model."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from rabbet import _core
from rabbet._arguments import real, whole
from rabbet._core import Error
from rabbet._hub import local_path
from rabbet._model import load
from rabbet._progress import Bar


def quantize(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    weights: str = "int8",
    activations: str | None = None,
    data: Iterable[Any] | None = None,
    max_error: float | None = None,
    *,
    threads: int | None = None,
    html: str | os.PathLike[str] | None = None,
    progress: Callable[[str, int, int], object] | bool = True,
) -> dict[str, Any]:
    """Writes a smaller copy of a model in its own format, and reports what was lost.

    Other Python threads go on meanwhile. What `data` or `progress` raises passes through.

    Args:
        source: An ONNX, TFLite or circle file. Or a language model, which becomes GGUF: a file, a
            folder or a name on the hub, as for `load_language_model`.
        target: It appears whole or not at all, and may be none of the source's files.
        weights: "int8", "int4" or "f16".
        activations: "int8" or "int16", which need `data`. With None they stay float.
        data: Dicts of inputs as for `Model.run`, arrays for a model of one input, or texts for a
            language model. It is read once, an item at a time.
        max_error: Layers are kept wider until the outputs' relative error on held-out items of
            `data` is under it.
        threads: By default, what the affinity mask and the cgroup quota allow.
        html: Where to write a page that draws the error by layer.
        progress: True for a bar if standard error is a terminal, False for none, or a function of
            (stage, done, total). `total` is 0 while it is not known.

    Raises:
        Error: The model cannot be read or is quantized already, data is missing or not finite,
            `max_error` cannot be met, or a file cannot be written.
    """
    for name, path in ("source", source), ("target", target), ("html", html or ""):
        if not isinstance(path, str | os.PathLike):
            raise Error(f"{name} must be a path, not {type(path).__name__}")
    if not isinstance(weights, str):
        raise Error(f"weights must be 'int8', 'int4' or 'f16', not {weights!r}")
    if activations is not None and not (isinstance(activations, str) and activations):
        raise Error(f"activations must be 'int8', 'int16' or None, not {activations!r}")
    if not (callable(progress) or progress is None or isinstance(progress, bool)):
        raise Error(f"progress must be True, False or a function, not {progress!r}")
    max_error = None if max_error is None else real("max_error", max_error)
    threads = 0 if threads is None else whole("threads", threads, range(2**31))
    samples = None if data is None else _iterator(data)
    source = local_path(source)
    if html is not None:
        _check_page(os.fsdecode(html), source, os.fsdecode(target))
    bar = Bar()
    try:
        text, page = _core.quantize(
            os.fsencode(source),
            os.fsencode(target),
            weights,
            activations or "",
            samples,
            max_error,
            threads,
            bar.show if progress is True else progress or None,
        )
    finally:
        bar.erase()
    if html is not None:
        _write_page(os.fsdecode(html), page)
    report: dict[str, Any] = json.loads(text)
    return report


def _iterator(data: Any) -> Iterator[Any]:
    expected = "data must be an iterable of input dicts or of texts"
    # These can be iterated too, but give keys or letters.
    if isinstance(data, Mapping | str | bytes):
        raise Error(f"{expected}, not one {type(data).__name__}: put it in a list")
    if not hasattr(data, "__iter__") and not hasattr(data, "__getitem__"):
        raise Error(f"{expected}, not {type(data).__name__}")
    samples: Iterator[Any] = iter(data)
    return samples


def _check_page(page: str, source: str, target: str) -> None:
    """Before the long work."""
    if os.path.realpath(page) == os.path.realpath(target) or _same_file(page, target):
        raise Error(f"html and target are the same file, '{page}'")
    is_new = not os.path.exists(page)
    if not is_new and any(_same_file(page, file) for file in _files_of(source)):
        raise Error(f"'{page}' is the source, or one of its files: it is never overwritten")
    try:
        # Only the system knows every reason why it cannot be written.
        open(page, "a").close()
        if is_new:
            os.remove(os.path.realpath(page))
    except OSError as error:
        raise _cannot_write(page, error) from None


def _files_of(source: str) -> list[str]:
    files = [os.fsdecode(file) for file in load(source, threads=1)._files()]
    if os.path.isdir(source):  # Its tokenizer is not among those.
        files += [each.path for each in os.scandir(source) if not each.name.endswith(".html")]
    return files


def _write_page(path: str, page: str) -> None:
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(page)
    except OSError as error:
        raise _cannot_write(path, error) from None


def _same_file(first: str, second: str) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def _cannot_write(path: str, cause: OSError) -> Error:
    error = Error(f"cannot write '{path}': {cause.strerror}")
    error.kind = "file"
    return error
