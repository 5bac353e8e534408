"""What the compiled half asks about signal handlers, which run during its long calls."""

import signal
import sys
from traceback import walk_tb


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
