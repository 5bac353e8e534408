"""Names on the hub, against a stand-in for huggingface_hub that serves a folder."""

import shutil
import sys
from pathlib import Path

import pytest
import rabbet
from rabbet._hub import local_path
from support.language_models import tiny_model


class Hub:
    def __init__(self, root):
        self.served, self.cache = root / "served", root / "cache"
        self.served.mkdir()
        self.asked, self.is_online = [], True

    def list_repo_files(self, repo):
        self.asked.append(repo)
        if not self.is_online or repo != "owner/name":
            raise OSError("no answer")
        return files_in(self.served)

    def hf_hub_download(self, repo, file, local_files_only):
        assert local_files_only != self.is_online
        if not local_files_only:
            (self.cache / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.served / file, self.cache / file)
        return str(self.cache / file)

    def snapshot_download(self, repo, local_files_only, allow_patterns):
        assert local_files_only
        if not self.cache.exists():
            raise FileNotFoundError
        return str(self.cache)

    def add(self, *files):
        for file in files:
            (self.served / file).parent.mkdir(exist_ok=True)
            (self.served / file).write_text("not wanted")


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", Hub(tmp_path))
    return sys.modules["huggingface_hub"]


@pytest.mark.parametrize("shards", [1, 2])
def test_only_the_needed_files_are_fetched_and_then_serve_offline(hub, shards):
    needed = files_in(tiny_model().write_folder(hub.served, shards))
    hub.add(
        "README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/model.onnx", "a.gguf"
    )
    assert rabbet.load_language_model("owner/name").vocabulary == 96
    assert files_in(hub.cache) == needed
    hub.is_online = False
    assert rabbet.load_language_model("owner/name").vocabulary == 96


@pytest.mark.parametrize(
    "needed",
    [
        ["genai_config.json", "int4.onnx", "int4.onnx.data", "tokenizer.json"],
        ["config.json", "onnx/model.onnx", "onnx/model.onnx_data"],
    ],
)
def test_of_an_exported_model_one_graph_is_fetched(hub, needed):
    hub.add(*needed, "onnx/model_q4.onnx", "vocab.json")
    (hub.served / needed[0]).write_text('{"model": {"decoder": {"filename": "int4.onnx"}}}')
    assert (local_path("owner/name"), files_in(hub.cache)) == (str(hub.cache), needed)


def test_templates_and_an_encoders_modules_are_fetched(hub):
    needed = ["1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors"]
    needed += ["chat_template.jinja", "config.json", "model.safetensors", "modules.json"]
    hub.add(*needed, "2_Dense/pytorch_model.bin", "other/config.json")
    (hub.served / "modules.json").write_text('[{"path": ""}, {"path": "2_Dense"}, {"path": ".."}]')
    assert (local_path("owner/name"), files_in(hub.cache)) == (str(hub.cache), needed)


@pytest.mark.parametrize(
    ("model_type", "weights"), [("bert", "model.safetensors"), ("modernbert", "onnx/model.onnx")]
)
def test_an_encoder_comes_in_a_form_that_runs(hub, model_type, weights):
    hub.add("model.safetensors", "onnx/model.onnx")
    (hub.served / "config.json").write_text(f'{{"model_type": "{model_type}"}}')
    local_path("owner/name")
    assert files_in(hub.cache) == ["config.json", weights]


def test_a_tag_chooses_among_gguf_files(hub):
    tiny_model().write_gguf(hub.served / "tiny-F16.gguf", tensors_per_part=12)
    needed = files_in(hub.served)
    hub.add("config.json", "mmproj-F16.gguf")
    assert rabbet.load_language_model("owner/name").vocabulary == 96
    hub.add("tiny-BF16.gguf")
    for name in "owner/name", "owner/name:Q4_0":
        with pytest.raises(rabbet.Error, match=r"choose one .* tiny-BF16\.gguf, tiny-F16\.gguf"):
            rabbet.load_language_model(name)
    assert rabbet.load_language_model("owner/name:f16").vocabulary == 96
    assert len(needed) > 1 and files_in(hub.cache) == needed


@pytest.mark.parametrize(
    "path",
    [
        "absent",
        "./a/b",
        "../a",
        "/a/b",
        "~/a",
        "a/b/c",
        "a/b/",
        "a/b.gguf",
        "served/b",
        Path("a/b"),
    ],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, path):
    with pytest.raises(rabbet.Error, match="No such file") as raised:
        rabbet.load_language_model(path)
    assert (raised.value.kind, hub.asked) == ("file", [])


def test_a_failure_says_that_both_were_tried(hub, monkeypatch):
    with pytest.raises(rabbet.Error, match="no file or folder, and the hub says: no answer"):
        rabbet.load_language_model("owner/other")
    hub.add("config.json", "pytorch_model.bin")
    with pytest.raises(rabbet.Error, match="no config.json with safetensors"):
        rabbet.load_language_model("owner/name")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(rabbet.Error, match="no file or folder, .* pip install huggingface_hub"):
        rabbet.load_language_model("owner/name")
