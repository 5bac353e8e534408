"""A script that starts a program as Python does, with the shims first on the module path.

It serves under -E and -I, with which Python ignores PYTHONPATH. Those may hide rabbet too.
"""

import os
import pkgutil
import runpy
import sys
from types import ModuleType


def _put_first(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path.insert(0, folder)


def _run_source(source: str | bytes, name: str, main: ModuleType) -> None:
    exec(compile(source, name, "exec"), vars(main))


def _run_script(path: str, main: ModuleType) -> None:
    if pkgutil.get_importer(path):  # A folder or an archive.
        sys.path.insert(0, os.path.abspath(path))
        # Python calls this itself. Unlike `run_module`, it leaves the program in `__main__`.
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return
    _put_first(os.path.dirname(os.path.realpath(path)))
    main.__file__ = os.path.abspath(path)
    with open(path, "rb") as file:
        code = pkgutil.read_code(file)
        file.seek(0)
        code = code or compile(file.read(), main.__file__, "exec")
    exec(code, vars(main))


def start(program: list[str]) -> None:
    if not sys.flags.safe_path:
        del sys.path[0]  # This script's folder.
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "shims"))
    main = sys.modules["__main__"] = ModuleType("__main__")
    match program:
        case ["-c", source, *arguments]:
            sys.argv = ["-c", *arguments]
            _put_first("")
            _run_source(source, "<string>", main)
        case ["-m", module, *arguments]:
            sys.argv = ["-m", *arguments]
            _put_first(os.getcwd())
            runpy._run_module_as_main(module)  # type: ignore[attr-defined]
        case [] | ["-", *_]:
            sys.argv = program or [""]
            _put_first("")
            if sys.stdin.isatty():
                from code import interact

                interact(local=vars(main))
            else:
                _run_source(sys.stdin.buffer.read(), "<stdin>", main)
        case ["--", path, *arguments] | [path, *arguments]:
            sys.argv = [path, *arguments]
            _run_script(path, main)


if __name__ == "__main__":
    start(sys.argv[1:])
