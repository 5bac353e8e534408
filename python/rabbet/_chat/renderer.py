"""Starts the process in which templates run (worker.py), and talks to it."""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, Pipe
from typing import Any

from rabbet._chat import error_of

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; import rabbet._chat.worker as w; w.main()"


class _Renderer:
    """It serves all models and threads, one request at a time, and starts when it is needed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._worker: tuple[subprocess.Popen[bytes], Connection] | None = None

    def ask(self, request: bytes) -> Any:
        with self._lock:
            if self._worker is None or self._worker[0].poll() is not None:
                self._worker = _start()
            process, connection = self._worker
            try:
                connection.send_bytes(request)
                return json.loads(connection.recv_bytes())
            except (EOFError, ConnectionError):
                status = process.wait()
            except BaseException:
                self.stop()  # Its reply would be taken for the next one.
                raise
        if status == -signal.SIGPROF:
            return {"kind": "limit", "message": "takes too much time"}
        raise error_of("model", f"the process for chat templates has ended with status {status}")

    def stop(self) -> None:
        if self._worker is not None:
            self._worker[0].kill()
            self._worker[0].wait()

    def leave_to_parent(self) -> None:
        if self._worker is not None:
            self._worker[0].poll()  # It finds no such child, and then gives no warning.
        self._lock, self._worker = threading.Lock(), None


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        command = [sys.executable, "-c", _PROGRAM, *sys.path]
        # In a session of its own, a terminal's Ctrl-C does not reach it.
        process = subprocess.Popen(
            command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
        )
    return process, ours


renderer = _Renderer()
atexit.register(renderer.stop)
os.register_at_fork(after_in_child=renderer.leave_to_parent)
