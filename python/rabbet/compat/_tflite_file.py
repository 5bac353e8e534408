"""What LiteRT's interface reads of a model itself: its tables, and on request a constant."""

from __future__ import annotations

import mmap
import os
import weakref

from rabbet.compat import _tflite

_LARGE = 16 << 10


class ModelBytes:
    """The caller's own bytes, as LiteRT keeps them too."""

    def __init__(self, content: bytes) -> None:
        self.source = bytes(content)

    def check(self) -> None:
        """Bytes cannot change."""

    def tables(self) -> bytes:
        return self.source

    def read(self, start: int, size: int) -> memoryview:
        return memoryview(self.source)[start : start + size]


class ModelFile:
    """A file, whose weights only the runtime copies. Open it before the runtime does."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.source = os.fspath(path)
        try:
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise ValueError(f"Could not open '{self.source}': {error.strerror}") from None
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = _stamp(self._descriptor)

    def check(self) -> None:
        """Fails if the path no longer names the file as it was."""
        if _stamp(self.source) != self._stamp:
            raise ValueError(f"'{self.source}' changed while it was being loaded")

    def tables(self) -> mmap.mmap:
        """The content with zeros for large weights. Pages that are never written take no memory."""
        with open(self._descriptor, "rb", closefd=False) as file:
            whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            holes = sorted(span for span in _tflite.buffer_spans(whole) if span[1] >= _LARGE)
            content, at = mmap.mmap(-1, len(whole), mmap.MAP_PRIVATE), 0
            for start, size in [*holes, (len(whole), 0)]:
                file.seek(at)
                file.readinto(memoryview(content)[at:start])
                at = max(at, start + size)
        return content

    def read(self, start: int, size: int) -> bytes:
        try:
            data = os.pread(self._descriptor, size, start)
        except OSError as error:
            raise ValueError(f"Could not read '{self.source}': {error.strerror}") from None
        if _stamp(self._descriptor) != self._stamp:
            raise ValueError(f"Cannot read a constant: '{self.source}' has been overwritten")
        return data


def _stamp(file: int | str) -> tuple[int, ...]:
    status = os.stat(file)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
