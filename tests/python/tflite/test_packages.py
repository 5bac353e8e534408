"""nnpackages, as folders and as zip archives."""

import json
import shutil

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.backends import everywhere
from support.nnpackages import CHAIN, chain, package
from support.tflite_builder import LiteRT, Net, node, variable
from support.tflite_cases import f, q, w


@pytest.mark.parametrize("form", ["folder", "zip", "zip of the folder", "bytes"])
def test_real_package(models, tmp_path, form):
    source = folder = models / "nnpkg_add"
    if form != "folder":
        parts = (models, "nnpkg_add") if form == "zip of the folder" else (folder, ".")
        source = tmp_path / shutil.make_archive(tmp_path / "add", "zip", *parts)
    model = rabbet.load(source.read_bytes() if form == "bytes" else source)
    feeds = {"X_input": np.float32([1.5])}
    assert_same(model.run(feeds), LiteRT((folder / "add.tflite").read_bytes()).run(feeds))


@everywhere
def test_connected_models(tmp_path, backend):
    model = rabbet.load(chain(tmp_path), backend)
    x, y = random_array(4), random_array(4, seed=1)
    expected = {"g0t2": np.tanh(x) - y, "g0t1": np.tanh(x)}
    assert_same(model.run({"g0t0": x, "g0t1": y}), expected)


def test_each_model_keeps_its_state_and_its_quantization(tmp_path):
    rnn = Net(node("RNN", f(1, 3), w(4, 3), w(4, 4), w(4), variable(1, 4), out=f(1, 4)))
    relu = Net(node("RELU", q(1, 4)))
    ends = {"pkg-inputs": ["0:0:0"], "pkg-outputs": ["1:0:0"]}
    ends["model-connect"] = [{"from": "0:0:0", "to": ["1:0:0"]}]
    model, oracle = rabbet.load(package(tmp_path, [rnn, relu], ends)), LiteRT(rnn.bytes())
    for seed in range(3):
        (h,) = oracle.run(rnn.feeds(seed)).values()
        expected = np.clip(np.round(h / 0.05) + 3, 3, 127).astype(np.int8)
        assert_same(model.run(rnn.feeds(seed))["g0t1"], expected, steps=1)


def test_a_name_that_two_models_use_is_told_apart(tmp_path):
    ends = {"pkg-inputs": ["0:0:0", "1:0:0"], "pkg-outputs": ["0:0:0", "1:0:0"]}
    model = rabbet.load(package(tmp_path, [Net(node("ABS", f(2)))] * 2, ends))
    assert [port.name for port in model.inputs] == ["g0t0", "g0t0@1:0:0"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"models": []}, "names no model"),
        ({"models": "model0"}, "'models' must be a list"),
        ({"models": ["../model0", "model1"]}, "'../model0' does not lie inside the package"),
        ({"models": ["absent", "model1"]}, "absent"),
        ({"models": ["metadata/MANIFEST", "model1"]}, "expected a TFLite or circle model"),
        ({"major-version": "2"}, "major-version"),
        ({"pkg-inputs": [1]}, "expected a string, found a number"),
        ({"model-connect": [{"to": ["0:0:0"]}]}, "a connection has no 'from'"),
        ({"notes": json.loads("[" * 200 + "]" * 200)}, "nested more than 100 deep"),
        ({"pkg-inputs": ["1:0"]}, 'found "1:0"'),
        ({"pkg-inputs": ["2:0:0"]}, "names model 2, but there are 2"),
        ({"pkg-inputs": ["1:0:0"]}, 'nothing feeds input "0:0:1"'),
        ({"pkg-inputs": ["1:0:0", "0:0:0"]}, "is fed twice"),
        ({"pkg-outputs": ["0:0:3"]}, "names output 3, but that model has 1"),
        ({"pkg-outputs": ["0:4:0"]}, "subgraph index 4"),
        (
            {
                "pkg-inputs": ["0:0:1"],
                "model-connect": [*CHAIN["model-connect"], {"from": "0:0:0", "to": ["1:0:0"]}],
            },
            "cycle",
        ),
    ],
)
def test_a_bad_manifest_is_explained(tmp_path, changes, message):
    with pytest.raises(rabbet.Error, match=message):
        rabbet.load(chain(tmp_path, **changes))


def test_what_is_no_package_is_explained(tmp_path):
    folder = chain(tmp_path / "package")
    content = (tmp_path / shutil.make_archive(tmp_path / "whole", "zip", folder)).read_bytes()
    with pytest.raises(rabbet.Error, match="zip archive is damaged or cut off"):
        rabbet.load(content[:-30])
    at = content.index(b"model0") + 40
    with pytest.raises(rabbet.Error, match="'model0' is damaged in the archive"):
        rabbet.load(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
    (folder / "metadata/MANIFEST").write_text("{")
    with pytest.raises(rabbet.Error, match="metadata/MANIFEST: parse error at line 1"):
        rabbet.load(folder)
    (folder / "metadata/MANIFEST").unlink()
    for source in (folder, shutil.make_archive(tmp_path / "bare", "zip", folder)):
        with pytest.raises(rabbet.Error, match="metadata/MANIFEST"):
            rabbet.load(source)


def test_a_link_may_not_lead_out_of_the_package(tmp_path):
    folder = chain(tmp_path / "package")
    (folder / "model0").rename(tmp_path / "elsewhere")
    (folder / "model0").symlink_to("../elsewhere")
    with pytest.raises(rabbet.Error, match="'model0' is not a file under the model's folder"):
        rabbet.load(folder)


def test_the_symbolic_links_of_the_hub_cache(tmp_path):
    folder = chain(tmp_path / "snapshots" / "main")
    (tmp_path / "blobs").mkdir()
    for name in ["model0", "model1", "metadata/MANIFEST"]:
        (folder / name).symlink_to((folder / name).rename(tmp_path / "blobs" / name[-6:]))
    assert len(rabbet.load(folder).outputs) == 2
