"""Products with weights in their packed form, for few rows and for many, on every GPU device."""

import numpy as np
import pytest
import rabbet
from support import drivers
from support.arrays import assert_same, random_array
from support.backends import CUDA, DEVICES, need_fused_kernels
from support.decoder_cases import case, whole
from support.language_models import BLOCK_KINDS, mean_divergence, tiny_model
from support.onnx_builder import Graph, ort_run

MS = {"domain": "com.microsoft"}
# A CPU's driver takes half a second for each kernel.
ROWS = [1, 2, 3, 8, 13, 17, 70, 300] if CUDA else [1, 17]
each_precision = pytest.mark.parametrize("precision", ["f32", "f16"])


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    need_fused_kernels(request.param)
    return request.param


def few_bits(g, x, n, k, bits=4, block=32, zeros=False, **more):
    blocks, seed = -(-k // block), len(g.constants)
    codes = random_array((n, blocks, block * bits // 8), np.uint8, seed)
    scales = np.random.default_rng(seed).uniform(0.01, 0.03, (n, blocks)).astype(np.float32)
    zero = random_array((n, -(-blocks * bits // 8)), np.uint8, seed + 1) if zeros else None
    return g.MatMulNBits(
        x, codes, scales, zero, K=k, N=n, bits=bits, block_size=block, **MS, **more
    )


def gated_layer(k, n, bits=4, block=32, zeros=False, **more):
    """A norm, a gate, a bias and a residual around three products."""
    g = Graph(opset=23)
    x = g.input("x", [1, "rows", k])
    normed = g.RMSNormalization(x, g.weight(k), epsilon=1e-3)
    gate, up = (few_bits(g, normed, n, k, bits, block, zeros, **more) for _ in range(2))
    inner = g.Mul(g.Mul(gate, g.Sigmoid(gate)), up)
    y = g.Add(g.Add(few_bits(g, inner, k, n, bits, block, zeros, **more), g.weight(k)), x)
    return g.build(y), g.feeds


LAYERS = [
    (200, 37, 4, 64, True),
    pytest.param(77, 130, 2, 16, True, marks=pytest.mark.slow),
    pytest.param(40, 72, 8, 128, False, marks=pytest.mark.slow),
    pytest.param(192, 1344, 4, 32, False, marks=pytest.mark.all_only),
    pytest.param(2112, 4608, 4, 32, False, marks=pytest.mark.all_only),
]


@each_precision
@pytest.mark.parametrize(("k", "n", "bits", "block", "zeros"), LAYERS)
def test_a_gated_layer_of_few_bits(device, precision, k, n, bits, block, zeros):
    source, feeds = gated_layer(k, n, bits, block, zeros)
    model = rabbet.load(source, backend=device, precision=precision)
    held = set()
    for rows in ROWS:
        assert_same(model.run(feeds(rows=rows)), ort_run(source, feeds(rows=rows)), precision)
        plan = model.plan(feeds(rows=rows))
        assert plan["launches"] == (2 if rows <= 16 else 3)
        held.add(plan["weight_bytes"])
    assert len(held) == 1
    assert held.pop() < 3 * (k + 63) * (n + 63) * (bits + 4) / 8


def prompts(model):
    return [np.random.default_rng(n).integers(0, model.config["vocab_size"], n) for n in ROWS]


@pytest.mark.all_only
@pytest.mark.parametrize("kind", BLOCK_KINDS)
def test_each_block_format(device, kind, tmp_path):
    model = tiny_model("llama", kind, num_hidden_layers=1, vocab_size=101)
    path = model.write_gguf(tmp_path / "model.gguf")
    ours, cpu = rabbet.load(path, backend=device), rabbet.load(path)
    for ids in prompts(model):
        # The format allows rounding to int8, as the CPU does. Halves must lose far less.
        expected = model.logits(ids)
        assert 4 * mean_divergence(expected, whole(ours, ids)) < mean_divergence(
            expected, whole(cpu, ids)
        )


@each_precision
@pytest.mark.all_only
@pytest.mark.parametrize(("family", "kind"), [("qwen2", "F32"), ("phi3", "F16"), ("qwen3", "BF16")])
def test_each_type_of_float(device, precision, family, kind, tmp_path):
    model = tiny_model(family, kind, num_hidden_layers=1, intermediate_size=203, vocab_size=101)
    loaded = rabbet.load(model.write_folder(tmp_path), backend=device, precision=precision)
    for ids in prompts(model):
        assert_same(whole(loaded, ids), np.float32(model.logits(ids)), precision)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_rows_far_beyond_the_range_of_halves(device, size):
    def product(level):
        g = Graph()
        y = few_bits(g, g.input("x", ["rows", 192]), 24, 192, accuracy_level=level)
        return g.build(y), g.feeds

    (rounded, feeds), (exact, _) = product(4), product(0)
    model = rabbet.load(rounded, backend=device)
    for rows in ROWS:
        given = {"x": feeds(rows=rows)["x"] * np.float32(size)}
        assert_same(model.run(given), ort_run(exact, given), "f16")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), [("llama", "Q4_0"), ("qwen2", "F16"), ("phi3", "Q8_0")])
def test_a_decoded_layer_is_five_launches(device, name, kind, tmp_path):
    def launches(layers):
        family = case(name).config["model_type"]
        model = tiny_model(family, kind, num_hidden_layers=layers)
        path = model.write_gguf(tmp_path / f"{layers}.gguf")
        return rabbet.load_language_model(path, device, context=32).plan()["launches"]

    assert launches(3) - launches(2) == 5


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 3, 17])
def test_has_no_races_or_stray_accesses(rows, tmp_path, command):
    source, feeds = gated_layer(300, 37, zeros=True)
    (path := tmp_path / "model.onnx").write_bytes(source)
    found = drivers.simulate(command, path, feeds(rows=rows), tmp_path)
    assert_same(found, ort_run(source, feeds(rows=rows)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "rows"), [("Q5_1", 3), ("BF16", 1), ("F16", 17), ("IQ4_NL", 2048)]
)
def test_nvrtc_compiles_them_for_tensor_cores(kind, rows, idle_cuda, cli, tmp_path):
    path = tiny_model("llama", kind, num_hidden_layers=1).write_gguf(tmp_path / "model.gguf")
    options = ["--shape", f"input_ids=1x{rows}", "--kernels", tmp_path / "kernels"]
    cli("plan", path, "--backend", "cuda", *options, env=idle_cuda)
    kernels = list((tmp_path / "kernels").glob("*projection.cu"))
    assert len(kernels) == 5
    assert all("two_weights(&w" in kernel.read_text() for kernel in kernels)


@pytest.mark.all_only
@pytest.mark.parametrize("rows", [16, 300])
def test_they_fit_a_device_with_little_shared_memory(rows, command, cli, tmp_path):
    sizes = {"hidden_size": 1024, "intermediate_size": 1024, "num_attention_heads": 8}
    path = tiny_model("llama", "BF16", num_hidden_layers=1, **sizes).write_folder(
        tmp_path / "model"
    )
    options = ["--backend", "cuda", "--shape", f"input_ids=1x{rows}"]
    done = cli("plan", path, *options, env=drivers.idle_cuda(tmp_path, command, major=12))
    assert done.stdout.count("projection") == 5
