"""Python's side of ending long calls, during which signal handlers run."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from traceback import walk_tb
from typing import Any

from rabbet._core import Flag


@contextmanager
def awaited(loop: Any) -> Iterator[Flag]:
    """A flag that turns true once nobody waits for a run: after the block, or at exit."""
    runs, stop = _awaited_runs(), Flag(False)
    runs[stop] = loop
    try:
        yield stop
    finally:
        stop.value = True
        del runs[stop]


@cache
def _awaited_runs() -> dict[Flag, Any]:
    """Ctrl-C may stop a loop without cancelling its tasks, and exit waits for the executor."""
    runs: dict[Flag, Any] = {}

    def end_abandoned() -> None:
        for stop, loop in runs.copy().items():
            stop.value |= not loop.is_running()

    # These hooks run last to first, and the executor's is to come after ours.
    import_module("concurrent.futures.thread")
    threading._register_atexit(end_abandoned)  # type: ignore[attr-defined]
    return runs


def end_cancelled_task() -> None:
    """At the first Ctrl-C, asyncio only cancels the task, which cannot notice that in a call."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and hasattr(asyncio, "current_task") and asyncio._get_running_loop()
    if asyncio and loop and getattr(asyncio.current_task(loop), "_must_cancel", False):
        raise asyncio.CancelledError


def is_interrupt(error: BaseException) -> bool:
    """Whether what an operator has raised is meant for the program, and no fault of its own."""
    handlers = [getattr(signal.getsignal(each), "__code__", None) for each in signal.Signals]
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    return not isinstance(error, Exception) or any(frame.f_code in handlers for frame in frames)
