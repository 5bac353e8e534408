"""The process in which templates run.

A template comes with a downloaded model. Jinja2's sandbox keeps it from Python's objects, but not
from `'a' * 10**10` or from endless loops: only the kernel can bound all such things.
"""

import json
import re
import resource
import signal
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from jinja2 import TemplateSyntaxError
from jinja2.exceptions import SecurityError

from rabbet._chat.ownership import mask_of
from rabbet._chat.sandbox import Refusal, render

_MIB = 2**20
_MOST_ERROR_CHARACTERS = 1000


def main() -> None:
    """Answers requests on standard input, a socket, until that closes."""
    signal.signal(signal.SIGPROF, signal.SIG_DFL)  # It ends the process.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    with Connection(0) as parent:
        try:
            while True:
                reply = _answer(json.loads(parent.recv_bytes()), pages * resource.getpagesize())
                parent.send_bytes(json.dumps(reply).encode())
        except (EOFError, ConnectionError):
            return


def _answer(request: dict[str, Any], idle_bytes: int) -> dict[str, Any]:
    """The "text" and the "own" ranges of its characters, or an error's "kind" and "message"."""
    # Limits grow with the messages, but with nothing that the model brings.
    size = len(json.dumps(request["variables"], ensure_ascii=False))
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    most_bytes = idle_bytes + 128 * _MIB + 128 * size
    if soft != resource.RLIM_INFINITY:
        most_bytes = min(most_bytes, soft)
    resource.setrlimit(resource.RLIMIT_AS, (most_bytes, hard))
    signal.setitimer(signal.ITIMER_PROF, 2 + 10 * size / _MIB)
    try:
        text = render(**request)
        if len(text) > _MIB + 16 * size:
            return _failure("limit", f"writes too much: {len(text)} characters")
        return {"text": text, "own": [run.span() for run in re.finditer(b"\1+", mask_of(text))]}
    except Refusal as refusal:
        return _failure("argument", f"refuses the messages: {refusal}")
    except TemplateSyntaxError as error:
        return _failure("model", f"is not understood: line {error.lineno}: {error.message}")
    except SecurityError as error:
        return _failure("model", f"does what its sandbox forbids: {error}")
    except MemoryError:
        return _failure("limit", "takes too much memory")
    except RecursionError:
        return _failure("limit", "nests too deeply")
    except Exception as error:
        return _failure("argument", f"fails on these messages: {error}")
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))


def _failure(kind: str, message: str) -> dict[str, str]:
    return {"kind": kind, "message": message[:_MOST_ERROR_CHARACTERS]}
