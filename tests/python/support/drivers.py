"""Drivers that stand in for a GPU's, or in front of it. They need a process of their own."""

import ctypes
import multiprocessing
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from support.needs import need_package, need_tool

HERE = Path(__file__).parent
CUDA_LIBRARIES = ["libcuda.so.1", "libnvrtc.so.13"]


def build(source, library, *flags):
    subprocess.run(["cc", "-shared", "-fPIC", *flags, HERE / source, "-o", library], check=True)
    return str(library)


def idle_cuda(site, command, major=9):
    """An environment in which `cuda` is a driver that runs nothing, under NVRTC from its wheel."""
    need_package("nvidia")
    import nvidia

    (site / "nvidia").symlink_to(next(iter(nvidia.__path__)))
    (folder := site / "rabbet" / "lib").mkdir(parents=True)
    for library in command.resolve().parent.glob("librabbet.so*"):
        (folder / library.name).symlink_to(library)
    build("idle_cuda.c", folder / "libcuda.so.1", f"-DMAJOR={major}")
    return os.environ | {"LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"}


def simulate(command, path, feeds, folder, *options):
    """A model's outputs under Oclgrind, which must find no race and no stray access."""
    need_tool("oclgrind")
    arguments = [command, "run", path, "--backend", "opencl", *options]
    for key, array in feeds.items():
        np.save(folder / f"{key}.npy", array)
        arguments.append(f"{key}={folder / key}.npy")
    done = subprocess.run(
        ["oclgrind", "--data-races", "--log", folder / "log", *arguments, "-o", "out.npz"],
        env=os.environ | {"RABBET_CACHE_DIR": str(folder)},
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert (log := (folder / "log").read_text()) == "", log[:2000]
    return dict(np.load(folder / "out.npz"))


def under(kind, folder, function, *arguments):
    """Calls `function(driver, *arguments)` in a new process with a Faulty driver and no cache.

    The `kind` is "opencl", "cuda", or "idle cuda" for a device that compiles and runs nothing.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_install, kind, folder).result()
        return pool.submit(_call, function, arguments).result()


_installed = []


def _install(kind, folder):
    os.environ["RABBET_CACHE_DIR"] = str(folder / "cache")
    for name in CUDA_LIBRARIES if kind == "idle cuda" else []:
        ctypes.CDLL(build("idle_cuda.c", folder / name, "-DCOMPILER", f"-Wl,-soname,{name}"))
    _installed.append(Faulty(kind.split()[-1], folder))


def _call(function, arguments):
    return function(*_installed, *arguments)


class Faulty:
    """faulty_driver.c in front of "opencl" or "cuda". Its variables are attributes."""

    LONGS = ("transfers", "compilations", "grids", "tiles")
    TYPES = {"failed": ctypes.c_char_p} | dict.fromkeys(LONGS, ctypes.c_long)

    def __init__(self, kind, folder):
        names = ["libOpenCL.so.1"] if kind == "opencl" else CUDA_LIBRARIES
        wrapped = [ctypes.CDLL(name)._handle for name in names]
        library = build("faulty_driver.c", folder / "faulty.so", f"-D{kind.upper()}")
        vars(self)["library"] = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        (ctypes.c_void_p * 2).in_dll(self.library, "libraries")[: len(wrapped)] = wrapped

    def _variable(self, name):
        return self.TYPES.get(name, ctypes.c_int).in_dll(self.library, name)

    def __getattr__(self, name):
        return self._variable(name).value

    def __setattr__(self, name, value):
        self._variable(name).value = value
