"""usage: python -m rabbet.compat [FLAGS] (SCRIPT | -m MODULE | -c CODE) [ARGS]

Runs a Python program, and the Python processes that it starts, with rabbet in place of
onnxruntime, ai_edge_litert.interpreter and tflite_runtime.interpreter. FLAGS are Python's own.
"""

import os
import sys
from pathlib import Path

from rabbet.compat._command_line import split

_IGNORE_ENVIRONMENT = {"-E", "-I"}


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    here = Path(__file__).parent
    path = [str(here / "shims"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    own_flags, _ = split(sys.orig_argv[1:])
    flags, program = split([*own_flags, *arguments])
    if _IGNORE_ENVIRONMENT.intersection(flags):
        program.insert(0, str(here / "_isolated.py"))
    os.execv(sys.executable, [sys.executable, *flags, *program])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
