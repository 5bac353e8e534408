"""Runs `chat` and `serve`, and for all else hands the process over to the compiled command."""

import os
import signal
import sys
from importlib import import_module
from pathlib import Path

from rabbet import _core
from rabbet._chat import needs_extra

_MODULES = {"chat": "rabbet._chat.terminal", "serve": "rabbet._serve"}


def main() -> None:
    words = sys.argv[1:]
    if words and words[0] in _MODULES and hasattr(_core, "LanguageModel"):
        try:
            with needs_extra():
                sys.exit(import_module(_MODULES[words[0]]).main(words[1:]))
        except _core.Error as error:
            sys.exit(f"rabbet: {error}")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    os.execv(Path(_core.__file__).parent / "bin" / "rabbet", ["rabbet", *words])


if __name__ == "__main__":
    main()
