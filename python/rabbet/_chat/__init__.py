"""Chat templates, tool calls and the terminal chat. They need the `chat` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rabbet._core import Error


def error_of(kind: Any, message: str) -> Error:
    error = Error(message)
    error.kind = kind
    return error


@contextmanager
def needs_extra() -> Iterator[None]:
    """Around imports of the extra's packages: a missing one says what to install."""
    try:
        yield
    except ModuleNotFoundError as missing:
        message = f"the package {missing.name} is missing: pip install 'rabbet[chat]'"
        raise error_of("unsupported", message) from None
