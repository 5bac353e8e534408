"""The files that a session's options make it read and write."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rabbet.compat.onnxruntime import _external_data
from rabbet.compat.onnxruntime._errors import Fail, NoSuchFile, refusal
from rabbet.compat.onnxruntime._options import SessionOptions

_FOLDER = "session.model_external_initializers_file_folder_path"
_DATA_NAME = "session.optimized_model_external_initializers_file_name"
_LEAST_BYTES = "session.optimized_model_external_initializers_min_size_in_bytes"
_FORMAT = "session.save_model_format"


def _content(source: str | bytes) -> bytes:
    try:
        return source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise NoSuchFile(f"cannot open '{error.filename}': {error.strerror}") from None


def _origin(source: str | bytes, options: SessionOptions) -> _external_data.Origin:
    if folder := options._entries.get(_FOLDER):
        folders = [Path(folder)]
    elif isinstance(source, str):
        # In the Hugging Face cache the model and its data are links into another folder.
        folders = [Path(source).parent, Path(source).resolve().parent]
    else:
        folders = [Path()]
    return _external_data.Origin(options._arrays, folders)


@contextmanager
def loadable(source: str | bytes, options: SessionOptions) -> Iterator[str | bytes]:
    """The model as rabbet can load it, which finds external data only beside a model's file."""
    if not (options._arrays or options._entries.get(_FOLDER)):
        yield source
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        _external_data.write(_content(source), _origin(source, options), path)
        yield str(path)


def save_copy(source: str | bytes, options: SessionOptions) -> None:
    """For `optimized_model_filepath`. The model as it is gives the same answers."""
    path, entries = Path(options.optimized_model_filepath), options._entries
    if entries.get(_FORMAT, path.suffix[1:]).upper() == "ORT":
        raise refusal("a model saved in the ORT format; name an .onnx file")
    with suppress(OSError):
        if isinstance(source, str) and os.path.samefile(source, path) and _DATA_NAME not in entries:
            return
    content, origin = _content(source), _origin(source, options)
    data_name, least_bytes = entries.get(_DATA_NAME, ""), int(entries.get(_LEAST_BYTES, 1024))
    try:
        _external_data.write(content, origin, path, data_name, least_bytes)
    except OSError as error:
        raise Fail(f"cannot write '{path}': {error.strerror}") from None
