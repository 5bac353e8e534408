"""Hands the process over to the compiled `rabbet` command."""

import os
import signal
import sys
from pathlib import Path

from rabbet import _core


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    os.execv(Path(_core.__file__).parent / "bin" / "rabbet", ["rabbet", *sys.argv[1:]])


if __name__ == "__main__":
    main()
