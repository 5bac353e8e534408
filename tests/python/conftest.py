"""Fixtures for every test."""

import os
import subprocess
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.backends import CUDA
from support.needs import benchmark_model, missing, need_package, need_path
from support.paths import ROOT, loaded_library

pytest_plugins = ["support.sampling"]


def clean_output(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=600)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout.decode()


def pytest_configure():
    # The processes that tests start find the module from any folder.
    if path := os.environ.get("PYTHONPATH"):
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, path.split(os.pathsep)))


@pytest.fixture(scope="session")
def shared():
    """The folder of real models and problems beside the checkout, or at $RABBET_SHARED."""
    folder = Path(os.environ.get("RABBET_SHARED", ROOT.parent / "shared"))
    if not (folder / "models").is_dir():
        missing(f"{folder}/models does not exist; set RABBET_SHARED to the folder above models/")
    return folder


@pytest.fixture(scope="session")
def models(shared):
    return shared / "models"


@pytest.fixture(scope="session")
def hub():
    """hub(repository, file) is the path of a file from the Hugging Face hub."""
    need_package("huggingface_hub")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    @cache
    def download(repository, file):
        cached = try_to_load_from_cache(repository, file)
        try:
            return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file))
        except OSError as error:
            missing(f"the hub does not serve {repository}/{file}: {error}")

    return download


@pytest.fixture(scope="session")
def stand_in():
    """stand_in(name) is the path of a benchmark model that needs no PyTorch to build."""
    from support import networks

    with tempfile.TemporaryDirectory() as folder:

        @cache
        def path_of(name):
            if name not in networks.STAND_INS:
                return benchmark_model(name)
            path = Path(folder) / f"{name}.onnx"
            path.write_bytes(networks.build(name))
            return path

        yield path_of


# PoCL takes half a second to compile each kernel.
SAMPLED_OPENCL = pytest.param("opencl", marks=pytest.mark.slow(share=0.15, group="opencl"))


@pytest.fixture(scope="session", params=["reference", "cpu", SAMPLED_OPENCL, *CUDA])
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


@pytest.fixture
def c_program(link_flags, tmp_path):
    """c_program("api_test", ...) builds and runs one of tests/c, as `program` does."""

    def run(name, *arguments):
        flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
        source, path = ROOT / f"tests/c/{name}.c", tmp_path / name
        subprocess.run(["cc", *flags, source, *link_flags, "-o", path], check=True)
        return clean_output(path, *arguments)

    return run


@pytest.fixture(scope="session")
def program(command):
    """program("faults", ...) runs one of tests/programs, checks its status and gives its output.

    They come from the module's build folder, or from the one that $RABBET_PROGRAMS names.
    """
    build = Path(os.environ.get("RABBET_PROGRAMS", command.resolve().parent))

    def run(name, *arguments):
        return clean_output(need_path(build / f"tests/programs/rabbet_{name}"), *arguments)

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
