import os

import pytest
from support import drivers
from support.needs import need_package


@pytest.fixture(scope="session")
def idle_cuda(tmp_path_factory, command):
    """An environment in which `cuda` is a driver that runs nothing, under NVRTC from its wheel."""
    need_package("nvidia")
    import nvidia

    site = tmp_path_factory.mktemp("site")
    (site / "nvidia").symlink_to(next(iter(nvidia.__path__)))
    (folder := site / "rabbet" / "lib").mkdir(parents=True)
    for library in command.resolve().parent.glob("librabbet.so*"):
        (folder / library.name).symlink_to(library)
    drivers.build("idle_cuda.c", folder / "libcuda.so.1")
    return os.environ | {"LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
