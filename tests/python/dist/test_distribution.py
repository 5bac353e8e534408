"""What is shipped: the installed prefix, the wheel and the source distribution."""

import hashlib
import os
import re
import shlex
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support.arrays import assert_same
from support.chat_templates import STYLES, write_chat_model
from support.needs import missing, need_path
from support.onnx_builder import ort_run
from support.paths import ROOT

MNIST = "mnist/mnist.onnx"


def output_of(*command, **options):
    clean = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(
        command, capture_output=True, env=clean | options.pop("env", {}), **options
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


@pytest.fixture(scope="module")
def seven():
    image = Image.new("L", (28, 28))
    ImageDraw.Draw(image).line([(7, 7), (20, 7), (12, 23)], fill=255, width=3)
    return image


@pytest.fixture(scope="module")
def prefix(command, tmp_path_factory):
    if not command.is_symlink():
        missing("the module under test is not in a build folder")
    prefix = tmp_path_factory.mktemp("prefix")
    output_of(
        "cmake", "--install", command.resolve().parent, "--prefix", prefix / "first", "--strip"
    )
    return (prefix / "first").rename(prefix / "moved")


@pytest.fixture(scope="module")
def dist():
    if "RABBET_DIST" not in os.environ:
        missing("RABBET_DIST does not name the folder that `make wheel` filled")
    return Path(os.environ["RABBET_DIST"]).resolve()


def test_the_library_is_small_and_exports_only_its_interface(prefix):
    [library] = prefix.glob("lib*/librabbet.so")
    assert library.stat().st_size <= 6_000_000
    symbols = output_of("nm", "-DCgj", "--defined-only", library).splitlines()
    headers = "".join(path.read_text() for path in (prefix / "include/rabbet").iterdir())
    assert "rabbet_version" in symbols
    for symbol in symbols:
        name = re.search(r"rabbet::(\w+)|rabbet_\w+", symbol)
        assert name and (name[1] or name[0]) in headers, symbol
    assert output_of(prefix / "bin/rabbet", "--version").startswith("rabbet 0.")


def test_a_library_without_its_optional_parts_names_them(command, cli, models):
    library = need_path(command.resolve().parent / "tests/cpp/librabbet_bare.so")
    bare = {"env": os.environ | {"LD_PRELOAD": library}}
    assert "RABBET_ONNX" in cli("run", models / MNIST, status=1, **bare).stderr
    assert (
        "RABBET_TFLITE" in cli("run", models / "circle/while_000.circle", status=1, **bare).stderr
    )
    assert "opencl" not in cli("devices", **bare).stdout


def test_the_examples_build_with_find_package(prefix, models, seven, tmp_path):
    output_of(
        "cmake",
        "-S",
        ROOT / "examples/native",
        "-B",
        tmp_path,
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    output_of("cmake", "--build", tmp_path)
    assert output_of(tmp_path / "digit", models / MNIST, input=seven.tobytes()) == "7\n"
    cat = Image.open(models / "photos/chelsea.png").convert("RGB").resize((224, 224))
    files = "coral-mobilenet/tf2_mobilenet_v2_1.0_224_ptq.tflite", "labels/imagenet_labels.txt"
    assert "cat" in output_of(
        tmp_path / "classify", *(models / file for file in files), input=cat.tobytes()
    )


def test_the_c_example_builds_with_pkg_config(prefix, models, seven, tmp_path):
    [folder] = prefix.glob("lib*/pkgconfig")
    flags = output_of("pkg-config", "--cflags", "--libs", "rabbet", env={"PKG_CONFIG_PATH": folder})
    strict = ["-std=c99", "-Wall", "-Wpedantic", "-Werror", f"-Wl,-rpath,{folder.parent}"]
    output_of(
        "cc",
        ROOT / "examples/native/digit.c",
        *strict,
        *shlex.split(flags),
        "-o",
        tmp_path / "digit",
    )
    assert output_of(tmp_path / "digit", models / MNIST, input=seven.tobytes()) == "7\n"


@pytest.mark.slow
def test_a_missing_dependency_is_named_and_a_forged_one_refused(tmp_path):
    mirror = tmp_path / "mirror"
    configure = [
        "cmake",
        "-S",
        ROOT,
        "-B",
        tmp_path / "build",
        "-GNinja",
        f"-DRABBET_MIRROR={mirror.as_uri()}",
    ]
    configure.append("-DRABBET_protozero_INCLUDE=")
    message = " ".join(subprocess.run(configure, capture_output=True, text=True).stderr.split())
    assert "protozero is not installed" in message and "make deps" in message, message

    (releases := mirror / "mapbox/protozero/archive").mkdir(parents=True)
    with tarfile.open(releases / "v1.7.1.tar.gz", "w:gz") as release:
        release.add("/usr/include/protozero", "protozero-1.7.1/include/protozero")
    message = " ".join(subprocess.run(configure, capture_output=True, text=True).stderr.split())
    assert "protozero" in message and "checksum" in message, message


def test_a_release_is_unpacked_only_if_its_checksum_is_right(tmp_path):
    (releases := tmp_path / "mirror/maker/thing/archive").mkdir(parents=True)

    def publish(file):
        with tarfile.open(releases / "v1.tar.gz", "w:gz") as release:
            release.add(ROOT / file, f"thing-1/{file}")
        return (releases / "v1.tar.gz").read_bytes()

    genuine = publish("LICENSE")
    checksum = hashlib.sha256(genuine).hexdigest()
    (script := tmp_path / "script.cmake").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        set(PROJECT_BINARY_DIR {tmp_path})
        include({ROOT}/cmake/fetch.cmake)
        rabbet_fetch(maker/thing v1 {checksum} libthing-dev sources)""")
    fetch = ["cmake", f"-DRABBET_MIRROR={(tmp_path / 'mirror').as_uri()}", "-P", script]
    forged = hashlib.sha256(publish("README.md")).hexdigest()
    for _ in range(2):
        done = subprocess.run(fetch, capture_output=True, text=True)
        assert done.returncode and checksum in done.stderr and forged in done.stderr
        assert not list(tmp_path.glob("deps/*"))
    (releases / "v1.tar.gz").write_bytes(genuine)
    output_of(*fetch)
    assert list(tmp_path.glob("deps/*/*")) == [tmp_path / "deps/thing-v1/LICENSE"]


def clean_environment(base, folder, *requirement, **options):
    """The Python of a new virtual environment, after `pip install` of the requirement."""
    python = folder / "bin/python"
    output_of(base, "-m", "venv", "--without-pip", folder)
    output_of(
        base, "-m", "pip", "--python", python, "install", "--no-compile", *requirement, **options
    )
    return python


def assert_runs_a_model(python, models, seven, tmp_path, command=None):
    np.save(tmp_path / "x.npy", x := np.float32(seven)[None, None] / 255)
    [expected] = ort_run(models / MNIST, {"Input3": x}).values()
    script = """if True:
        import sys, numpy, rabbet, rabbet.compat.onnxruntime
        [y] = rabbet.load(sys.argv[1]).run({"Input3": numpy.load("x.npy")}).values()
        numpy.save("module.npy", y)"""
    output_of(python, "-c", script, models / MNIST, cwd=tmp_path)
    output_of(
        *(command or [python.with_name("rabbet")]),
        "run",
        models / MNIST,
        "x.npy",
        "-o",
        "command.npy",
        cwd=tmp_path,
    )
    for result in "module.npy", "command.npy":
        assert_same(np.load(tmp_path / result), expected)


@pytest.mark.all_only
def test_the_wheel_runs_a_model_in_a_clean_environment(dist, models, seven, tmp_path):
    [wheel] = dist.glob("*manylinux*.whl")
    python = clean_environment(sys.executable, tmp_path / "venv", wheel)
    installed = output_of(sys.executable, "-m", "pip", "--python", python, "freeze")
    assert re.findall(r"^\w+", installed, re.MULTILINE) == ["numpy", "rabbet"]
    assert_runs_a_model(python, models, seven, tmp_path)
    probe = "import importlib.metadata as m, onnxruntime.transformers; m.version('onnxruntime')"
    output_of(python, "-m", "rabbet.compat", "-c", probe, cwd=tmp_path)
    model = write_chat_model(tmp_path / "model", STYLES["chatml"])
    chat = python.with_name("rabbet"), "chat", model, "--max-tokens=4"
    with pytest.raises(AssertionError, match=r"pip install 'rabbet\[chat\]'"):
        output_of(*chat, input=b"")
    output_of(sys.executable, "-m", "pip", "--python", python, "install", f"{wheel}[chat]")
    assert output_of(*chat, input=b"Hi") and output_of(chat[0], "serve", "--help")


@pytest.mark.all_only
def test_the_wheel_carries_the_licences_of_what_it_bundles(dist):
    [path] = dist.glob("*manylinux*.whl")
    with zipfile.ZipFile(path) as wheel:
        files = [Path(name) for name in wheel.namelist() if not name.endswith("/")]
        texts = {file: wheel.read(str(file)) for file in files if "licenses" in file.parts}
    grafted = {file.name for file in files if file.parent.name == "rabbet.libs"}
    assert any(name.startswith("libzip") for name in grafted)
    assert not any(name.startswith("libjbig") for name in grafted), "its licence is the GPL"
    headers = "libcli11 libflatbuffers libfmt libhwy libprotozero libstb libtiff nlohmann-json3"
    headers += " opencl-c-headers nanobind numpy robin-map"
    licensed = {file.parent.name for file, text in texts.items() if b"copyright" in text.lower()}
    assert grafted | set(headers.split()) <= licensed
    cited = re.findall(rb"/usr/share/common-licenses/([\w.-]*\w)", b"\n".join(texts.values()))
    assert {name.decode() for name in cited} <= {file.name for file in texts}


def stable_abi_pythons():
    """pyenv's Pythons from 3.12 on, oldest first."""
    versions = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"
    return sorted(path / "bin/python" for path in versions.glob("3.1[2-9].*[0-9]"))


@pytest.mark.all_only
def test_pip_installs_from_git_and_the_module_serves_later_pythons(models, seven, tmp_path):
    """It builds the last commit, in a folder like `make wheel`'s so that ccache has the objects."""
    first, *later = stable_abi_pythons() or [sys.executable]
    requirement = f"git+{ROOT.as_uri()}", "-Cbuild-dir=build/wheel"
    cached = {"TMPDIR": tmp_path, "CCACHE_BASEDIR": tmp_path}
    python = clean_environment(first, tmp_path / "venv", *requirement, env=cached, cwd=tmp_path)
    assert_runs_a_model(python, models, seven, tmp_path)
    [package] = tmp_path.glob("venv/lib/*/site-packages/rabbet")
    if not later:
        missing("pyenv has no two Pythons from 3.12 on")
    for index, base in enumerate(later):
        assert (package / "_core.abi3.so").exists()
        other = clean_environment(base, tmp_path / str(index), "numpy")
        next(tmp_path.glob(f"{index}/lib/*/site-packages")).joinpath("rabbet").symlink_to(package)
        assert_runs_a_model(other, models, seven, tmp_path, [other, "-m", "rabbet"])


@pytest.mark.all_only
def test_the_source_distribution_holds_all_that_a_build_reads(dist):
    [path] = dist.glob("*.tar.gz")
    with tarfile.open(path) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    needed = "CMakeLists.txt", "LICENSE", "README.md", "cli", "cmake", "include", "python", "src"
    tracked = output_of("git", "ls-files", *needed, cwd=ROOT).splitlines()
    assert "CMakeLists.txt" in tracked and set(tracked) <= held
