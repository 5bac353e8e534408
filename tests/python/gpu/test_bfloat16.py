"""`precision="bf16"` has float32's range, where `f16` overflows."""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same
from support.backends import CUDA, DEVICES, need_fused_kernels
from support.decoder_cases import whole
from support.gpu_cases import weight
from support.language_models import tiny_model
from support.onnx_builder import Graph, ort_run

HUGE = 1e6


def convolutions(g):
    x = g.Conv(g.Mul(g.input("x", [1, 3, 8, 20]), HUGE), weight(g, 96, 3, 3, 3))
    return g.Conv(g.Relu(x), weight(g, 8, 96, 3, 3))


def attention(g):
    """The values are huge, and so are the weights that make them."""
    x = g.input("x", [2, 70, 64])
    values = g.MatMul(x, g.Mul(weight(g, 64, 64), HUGE))
    scores = g.MatMul(g.MatMul(x, weight(g, 64, 64)), g.Transpose(x, perm=[0, 2, 1]))
    return g.MatMul(g.MatMul(g.Softmax(g.Mul(scores, 0.1)), values), weight(g, 64, 16))


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(convolutions, marks=pytest.mark.slow),
        pytest.param(attention, marks=pytest.mark.all_only),
    ],
)
@pytest.mark.parametrize("device", DEVICES)
def test_values_beyond_the_range_of_float16(device, build):
    g = Graph()
    source, feeds = g.build(build(g)), g.feeds()
    models = {name: rabbet.load(source, device, precision=name) for name in ("f16", "bf16")}
    (overflowed,) = models["f16"].run(feeds).values()
    assert not np.isfinite(overflowed).all()
    assert_same(models["bf16"].run(feeds), ort_run(source, feeds), "bf16")
    assert models["bf16"].plan()["weight_bytes"] == models["f16"].plan()["weight_bytes"]


@pytest.mark.all_only
@pytest.mark.parametrize("kind", ["F32", "F16", "BF16", "Q4_0", "Q6_K"])
@pytest.mark.parametrize("device", DEVICES)
def test_a_language_model(device, kind, tmp_path):
    need_fused_kernels(device)
    model = tiny_model("llama", kind, num_hidden_layers=1, vocab_size=101)
    path = model.write_gguf(tmp_path / "model.gguf")
    prompts = [np.random.default_rng(n).integers(0, 101, n) for n in ([1, 3, 70] if CUDA else [17])]
    expected = [model.logits(ids) for ids in prompts]

    def error(precision):
        loaded = rabbet.load(path, device, precision=precision)
        found = [whole(loaded, ids) for ids in prompts]
        return np.array([np.std(a - b) / np.std(b) for a, b in zip(found, expected, strict=True)])

    # Three digits fewer make it eight times as large, give or take.
    assert error("bf16").max() < 16 * error("f16").max() < 0.1
