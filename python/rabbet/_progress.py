"""A bar on standard error for long work."""

import sys

_WIDTH = 40
_ERASE = "\r\x1b[K"


class Bar:
    """Draws nothing unless standard error is a terminal."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._shown = ""

    def show(self, stage: str, done: int, total: int) -> None:
        """`total` is 0 while it is not known."""
        if total:
            self._draw(f"[{'#' * (_WIDTH * done // total):<{_WIDTH}}] {stage} {done}/{total}")
        else:
            self._draw(f"{stage} {done}")

    def erase(self) -> None:
        self._draw("")

    def _draw(self, line: str) -> None:
        if self._is_terminal and line != self._shown:
            self._shown = line
            print(_ERASE + line, end="", file=sys.stderr, flush=True)
