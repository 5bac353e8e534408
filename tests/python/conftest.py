"""Fixtures for every test, and the sampling of slow tests."""

import os
import random
import subprocess
from collections import defaultdict
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
from rabbet.compat.onnxruntime import get_device
from support.paths import ROOT, loaded_library

SLOW_SHARE = 0.1
CUDA = ["cuda"] if get_device() == "GPU" else []


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every slow test, not a sample")
    parser.addoption("--seed", type=int, default=0, help="the seed of the sample of slow tests")


def pytest_configure():
    # The processes that tests start find the module from any folder.
    if path := os.environ.get("PYTHONPATH"):
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, path.split(os.pathsep)))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Keeps a share of each file's slow tests, unless tests were asked for by name."""
    if config.option.all or config.option.keyword or any("::" in arg for arg in config.args):
        return
    slow = defaultdict(list)
    for item in items:
        if marker := item.get_closest_marker("slow"):
            slow[item.path.name, marker.kwargs.get("share", SLOW_SHARE)].append(item)
    dropped = set()
    for (name, share), tests in slow.items():
        random.Random(f"{config.option.seed} {name}").shuffle(tests)
        dropped.update(tests[round(share * len(tests)) :])
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture(scope="session")
def shared():
    """The folder of real models and problems beside the checkout, or at $RABBET_SHARED."""
    folder = Path(os.environ.get("RABBET_SHARED", ROOT.parent / "shared"))
    if not (folder / "models").is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{folder}/models is missing")
    return folder


@pytest.fixture(scope="session")
def models(shared):
    return shared / "models"


@pytest.fixture(scope="session")
def hub():
    """hub(repository, file) is the path of a file from the Hugging Face hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    @cache
    def download(repository, file):
        cached = try_to_load_from_cache(repository, file)
        try:
            return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file))
        except OSError as error:
            pytest.skip(f"the hub does not serve {repository}/{file}: {error}")

    return download


@pytest.fixture(scope="session", params=["reference", "cpu", "opencl", *CUDA])
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def command():
    """The path of the `rabbet` command that was built with the module under test."""
    return Path(find_spec("rabbet").origin).parent / "bin" / "rabbet"


@pytest.fixture(scope="session")
def link_flags():
    """What a compiler needs to build a program with the library that the module has loaded."""
    library = loaded_library()
    return [f"-I{ROOT / 'include'}", library, f"-Wl,-rpath,{library.parent}"]


@pytest.fixture(scope="session")
def program(command):
    """program("faults", ...) runs one of tests/programs, checks its status and gives its output.

    They come from the module's build folder, or from the one that $RABBET_PROGRAMS names.
    """
    build = Path(os.environ.get("RABBET_PROGRAMS", command.resolve().parent))

    def run(name, *arguments):
        if not (path := build / f"tests/programs/rabbet_{name}").exists():
            pytest.skip("the C++ tests are not built")
        done = subprocess.run([path, *map(str, arguments)], capture_output=True, timeout=600)
        assert (done.returncode, done.stderr.decode()) == (0, "")
        return done.stdout.decode()

    return run


@pytest.fixture(scope="session")
def cli(command):
    """cli("plan", path, "--json") runs the command, checks its status and returns the process."""

    def run(*arguments, status=0, **options):
        done = subprocess.run(
            [command, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
        )
        assert done.returncode == status, done.stderr
        if status:
            assert done.stderr.startswith("rabbet: "), done.stderr
        return done

    return run
