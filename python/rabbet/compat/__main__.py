"""usage: python -m rabbet.compat (SCRIPT | -m MODULE) [ARGS]

Runs a Python program, and the Python processes that it starts, with rabbet in place of
onnxruntime, ai_edge_litert.interpreter and tflite_runtime.interpreter.
"""

import os
import sys
from pathlib import Path


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    path = [str(Path(__file__).with_name("shims")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    os.execv(sys.executable, [sys.executable, *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
