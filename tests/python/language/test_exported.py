"""The ONNX folders of onnxruntime-genai's builder and of optimum."""

import json

import numpy as np
import onnx
import pytest
import rabbet
from numpy.testing import assert_allclose, assert_array_equal
from support.decoder_cases import IDS, Feeder
from support.exported_models import FORMS, WINDOWED, Eager, Genai, Optimum
from support.language_models import mean_divergence, tiny_model
from support.onnx_builder import ort_run

CLOSE = {"atol": 1e-4, "rtol": 0}
both = pytest.mark.parametrize("form", [Genai, Optimum])


def load(exporter, folder):
    exporter.write(folder)
    return rabbet.load(folder, threads=1)


def in_onnx_runtime(exporter, path):
    """Of one whole prompt. A windowed cache must have room for its window."""
    ids, past = np.array([IDS]), len(IDS) if isinstance(exporter, Genai) else 0
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    feeds["position_ids"] = np.arange(len(IDS))[None]
    feeds["use_cache_branch"] = np.array([False])
    empty = np.zeros((1, exporter.groups, past, exporter.size), np.float32)
    names = [port.name for port in onnx.load(path).graph.input]
    return ort_run(str(path), {name: feeds.get(name, empty) for name in names})["logits"][0]


@pytest.mark.parametrize("name", FORMS)
def test_a_form_gives_the_same_logits_in_any_chunks(name, tmp_path):
    form, position_ids = FORMS[name]
    tiny = tiny_model("mistral", **WINDOWED)
    exporter = form(tiny, position_ids)
    expected = in_onnx_runtime(exporter, exporter.write(tmp_path))
    assert_allclose(expected, tiny.logits(IDS), **CLOSE)

    model = rabbet.load(tmp_path, threads=1)
    assert_allclose(model.run({"input_ids": [IDS[::-1], IDS]})["logits"][1], expected, **CLOSE)
    in_chunks = Feeder(model).in_chunks()
    assert_allclose(in_chunks, expected, **CLOSE)
    assert_array_equal(Feeder(model, capacity=len(IDS)).feed(IDS), in_chunks)
    assert_array_equal(Feeder(model).feed(IDS, [7, 0]), in_chunks[[7, 0]])
    assert mean_divergence(expected, Feeder(model, "f16").in_chunks()) < 2e-4


@both
def test_the_plan_appends_to_the_caches_and_multiplies_only_the_chosen_rows(form, tmp_path):
    tiny = tiny_model(vocab_size=4096)
    model = load(form(tiny), tmp_path).signature("feed_f16")
    tokens, capacity = 128, 2**16
    shapes = {info.name: [*info.shape[:2], capacity, info.shape[3]] for info in model.inputs[3:]}
    plan = model.plan(shapes | {"input_ids": [1, tokens], "rows": [1]})
    kinds = [step["kind"] for step in plan["steps"]]
    assert (plan["segments"], kinds.count("scatter")) == (1, len(shapes))
    # Less than the logits of all tokens, a mask for them, or one cache.
    assert plan["arena_bytes"] < 4 * tokens * tiny.config["vocab_size"]


@both
@pytest.mark.parametrize("position", [-1, 30, 2**63 - 1])
def test_tokens_that_do_not_fit_fail(form, position, tmp_path):
    feeder = Feeder(load(form(tiny_model()), tmp_path), capacity=32)
    feeder.position = position
    with pytest.raises(rabbet.Error, match="out of range"):
        feeder.feed(IDS[:3])


class JoinedTables(Genai):
    """As built for devices without If: the largest position moves all to the second table."""

    def __init__(self, model):
        super().__init__(model, position_ids=True)
        short = self.config["original_max_position_embeddings"]
        tables = zip(self.tables(short), self.tables(2 * short), strict=True)
        self.angles = [np.concatenate(pair) for pair in tables]
        is_long = self.GreaterOrEqual(self.ReduceMax(self.positions), short)
        self.positions = self.Add(self.positions, self.Where(is_long, short, 0))


@pytest.mark.parametrize("form", [Genai, JoinedTables])
@pytest.mark.parametrize("capacity", [24, 32])
def test_long_rope_goes_by_the_capacity(form, capacity, tmp_path):
    factors = {"short_factor": [1.5] * 8, "long_factor": list(range(2, 10))}
    scaling = {"rope_scaling": {"rope_type": "longrope"} | factors}
    tiny = tiny_model(original_max_position_embeddings=24, **scaling)
    found = Feeder(load(form(tiny), tmp_path), capacity=capacity).feed(IDS[:20])
    assert_allclose(found, tiny.logits(IDS[:20], capacity), **CLOSE)


def test_a_window_beyond_the_first_trial_is_found(tmp_path):
    """The graph is first tried at its trained context, where this window hides nothing."""
    tiny = tiny_model("mistral", sliding_window=10)
    Optimum(tiny).write(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(tiny.config | {"max_position_embeddings": 8}))
    assert_allclose(Feeder(rabbet.load(tmp_path)).in_chunks(), tiny.logits(IDS), **CLOSE)


@pytest.mark.parametrize(("form", "stop_tokens"), [(Genai, "2,5"), (Optimum, "2")])
def test_a_folder_of_links_and_its_metadata(form, stop_tokens, tmp_path):
    """As in the hub's cache, the files lie elsewhere under other names."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    tiny = tiny_model()
    form(tiny).write(blobs)
    for i, file in enumerate(list(blobs.iterdir())):
        (snapshot / file.name).symlink_to(file.rename(blobs / str(i)))
    model = rabbet.load(snapshot)
    expected = {"architecture": "llama", "vocabulary": "96", "trained_context": "256"}
    assert (expected | {"stop_tokens": stop_tokens}).items() <= model.metadata.items()
    assert_allclose(Feeder(model).feed(IDS), tiny.logits(IDS), **CLOSE)


def test_a_graph_outside_the_folder_is_not_opened(tmp_path):
    Genai(tiny_model()).write(tmp_path)
    (tmp_path / "inner").mkdir()
    config = (tmp_path / "genai_config.json").read_text().replace("graph.onnx", "../graph.onnx")
    (tmp_path / "inner/genai_config.json").write_text(config)
    with pytest.raises(rabbet.Error, match=r"\.\./graph\.onnx"):
        rabbet.load(tmp_path / "inner")


class Capped(Eager):
    def scores(self, layer, q, columns):
        capped = self.Mul(self.Tanh(self.Div(self.MatMul(q, columns), 50.0)), 50.0)
        return self.Where(self.seen(layer), capped, -np.inf)


class Sloped(Optimum):
    def scores(self, *operands):
        return self.Sub(super().scores(*operands), self.Cast(self.back, to=1))


class SeesAhead(Optimum):
    def seen(self, layer):
        return self.GreaterOrEqual(self.back, -1)


class Tiled(Optimum):
    def repeated(self, x):
        return self.Tile(x, [1, self.heads // self.groups, 1, 1])


class SlicesItsPositions(Eager):
    def angle_rows(self, table):
        start = self.Shape("past_key_values.0.key", start=2, end=3)
        return self.Unsqueeze(self.Slice(table, start, self.Unsqueeze(self.total, [0])), [0])


class WithoutPast(Optimum):
    def model_bytes(self):
        model = onnx.load_from_string(super().model_bytes())
        for port in list(model.graph.input)[2:]:
            empty = np.zeros((1, self.groups, 0, self.size), np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(empty, port.name))
            model.graph.input.remove(port)
        return model.SerializeToString()


class WithMoreInputs(Genai):
    def model_bytes(self):
        self.input("image_features", [1])
        return super().model_bytes()


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        (Capped, "capped"),
        (Sloped, "a bias is added"),
        (SeesAhead, "neither causal"),
        (Tiled, "no product of queries"),
        (SlicesItsPositions, "position_ids"),
        (WithoutPast, "text-generation-with-past"),
        (WithMoreInputs, "image_features"),
    ],
)
def test_what_is_not_understood_is_refused(form, reason, tmp_path):
    with pytest.raises(rabbet.Error, match=reason) as raised:
        Feeder(load(form(tiny_model(), position_ids=False), tmp_path)).feed(IDS)
    assert raised.value.kind == "unsupported"
