"""NaN, infinities and huge values reach the outputs that depend on them, and no others."""

import numpy as np
import pytest
import rabbet
from numpy.lib.stride_tricks import sliding_window_view
from support.arrays import assert_same, random_array
from support.backends import on_the_host
from support.onnx_builder import Graph, ort_run

LOWEST = np.finfo(np.float32).min


def run(model, feeds, backend="cpu", **options):
    (y,) = rabbet.load(model, backend=backend, **options).run(feeds).values()
    return y


def peer(model, feeds):
    (y,) = ort_run(model, feeds).values()
    return y


def windows(x, size, fill, stride=1):
    """[N,C,H,W,size,size], with `fill` around the map."""
    padded = np.pad(x, [(0, 0)] * 2 + [(size // 2, (size - 1) // 2)] * 2, constant_values=fill)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


@pytest.mark.parametrize("channels", [3, 20])
@pytest.mark.parametrize(("size", "stride"), [(2, 1), (2, 2), (3, 1), (3, 2), (5, 1)])
def test_max_pool_keeps_a_nan_from_any_tap(channels, size, stride):
    g, width = Graph(), 45
    x = g.input("x", [width, channels, 4, width])
    pads = [size // 2] * 2 + [(size - 1) // 2] * 2
    model = g.build(g.Relu(g.MaxPool(x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=pads)))
    x, each = g.feeds()["x"], np.arange(width)
    x[each, each % channels, each % 4, each] = np.nan
    expected = np.maximum(windows(x, size, -np.inf, stride).max((4, 5)), 0)
    np.testing.assert_array_equal(run(model, {"x": x}), expected)


@pytest.mark.parametrize("extents", [(300,), (1, 64), (70, 90), (3, 9, 20)])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_bad_filter_of_conv_transpose_reaches_only_where_it_is_placed(extents, stride):
    g, rank = Graph(), len(extents)
    x, w = g.input("x", [2, 4, *extents]), g.input("w", [4, 3, *[3] * rank])
    model = g.build(g.ConvTranspose(x, w, g.weight(6), group=2, strides=[stride] * rank))
    feeds = g.feeds()
    feeds["w"][0, 0].flat[0], feeds["w"][1, 2].flat[-1] = np.nan, np.inf
    assert_same(run(model, feeds), run(model, feeds, "reference"))


def test_max_and_min_keep_a_nan_from_either_side(backend):
    g = Graph()
    x, low, high = (g.input(name, [21]) for name in ("x", "low", "high"))
    model, feeds = g.build(g.Min(g.Max(x, low), high)), g.feeds()
    for start, array in enumerate(feeds.values()):
        array[start::5] = np.nan
    expected = np.minimum(np.maximum(feeds["x"], feeds["low"]), feeds["high"])
    np.testing.assert_array_equal(run(model, feeds, backend), expected)


@pytest.mark.parametrize(
    "op",
    [
        "Elu",
        "Erf",
        "Exp",
        "Gelu",
        "HardSigmoid",
        "HardSwish",
        "Log",
        "Mish",
        "Relu",
        "Sigmoid",
        "Softplus",
        "Tanh",
    ],
)
def test_functions_of_what_is_not_finite(op):
    g, feeds = Graph(), {"x": np.float32([np.nan, np.inf, -np.inf] * 7)}
    model = g.build(g.node(op, g.input("x", [21])))
    np.testing.assert_array_equal(run(model, feeds), run(model, feeds, "reference"))


def assert_convolves(x, w, bad):
    """A 3x3 Conv with a residual is NumPy's, in the windows with a `bad` pixel and in the rest."""
    g, scale = Graph(), np.median(np.abs(x[..., ~bad])) / 4
    bias, residual = random_array(len(w)) * scale, random_array([1, len(w), *bad.shape]) * scale
    y = g.Conv(g.input("x", x.shape), w, bias, pads=[1] * 4)
    # The pool gives the residual the Conv's own layout, and memory that may be written over.
    model = g.build(g.Add(y, g.MaxPool(g.input("residual", residual.shape), kernel_shape=[1, 1])))
    feeds = {"x": x, "residual": residual}
    with np.errstate(invalid="ignore"):
        exact = np.einsum("nchwij,ocij->nohw", windows(np.float64(x), 3, 0), w, optimize=True)
        exact += bias[:, None, None] + residual
    found = run(model, feeds, threads=1)
    touched = windows(bad[None, None], 3, False).any((4, 5))[0, 0]
    for part in (touched, ~touched):
        assert_same(found[..., part], np.float32(exact[..., part]))
    np.testing.assert_array_equal(run(model, feeds, threads=3), found)


def layer(channels, height, width):
    w = random_array([40, channels, 3, 3], seed=2) / (9 * channels) ** 0.5
    return random_array([1, channels, height, width]), w, np.zeros((height, width), bool)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e38, 1e6, 1e4, 300, 30])
@pytest.mark.parametrize("place", ["element", "pixel", "region"])
@pytest.mark.parametrize("shape", [(36, 22, 25), (70, 7, 8)])
def test_winograd_keeps_an_outlier_in_its_windows(shape, place, value):
    x, w, bad = layer(*shape)
    bad[(slice(3, None), slice(5, None)) if place == "region" else (4, 5)] = True
    x[0, slice(-1, None) if place == "element" else slice(None), bad] = value
    assert_convolves(x, w, bad)


@pytest.mark.parametrize("scale", [0, 1e-30, 1e-17, 1e-6, 1e12, 1e25])
def test_winograd_finds_an_outlier_at_any_scale(scale):
    x, w, bad = layer(32, 16, 16)
    x *= np.float32(scale)
    bad[6, 9], x[0, 3, 6, 9] = True, 1e6 * (scale or 1)
    assert_convolves(x, w, bad)


def test_winograd_finds_an_outlier_beside_a_channel_in_other_units():
    x, w, bad = layer(32, 16, 16)
    x[:, 0] *= 1e6
    w[:, 0] /= 1e6
    bad[6, 9], x[0, 3, 6, 9] = True, 1e6
    assert_convolves(x, w, bad)


def test_an_infinite_weight_gives_infinities():
    g, (x, w, _) = Graph(), layer(32, 18, 18)
    w[5, 7, 0, 1] = np.inf
    model = g.build(g.Conv(g.input("x", x.shape), w))
    assert_same(run(model, {"x": x}), peer(model, {"x": x}))


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_nan_weight_meets_padding_but_not_the_gaps_of_a_stride(backend, op, groups):
    g = Graph()
    x, w = g.input("x", [1, 8, 5, 6]), g.input("w", [8, 8 // groups, 3, 3])
    model, feeds = g.build(g.node(op, x, w, group=groups, strides=[2, 2], pads=[1] * 4)), g.feeds()
    feeds["w"][3, 0, 0, 2] = np.nan
    assert_same(run(model, feeds, backend), peer(model, feeds))


def spoiled_attention(g, keys=70):
    """Its inputs, and feeds in which each head has another kind of bad value at its last key."""
    q, k, v = (g.input(name, [1, 6, keys, 16]) for name in "qkv")
    feeds = g.feeds()
    feeds["k"][0, :3, -1, 2] = np.nan, np.inf, 1e35
    feeds["v"][0, 3:, -1, 5] = np.nan, np.inf, 6e4
    return q, k, v, feeds


def assert_attends(model, feeds, backend):
    """Whether an infinity has a weight of 0, and so gives NaN, is a matter of rounding."""
    for precision in ["f32", "f16"] if backend == "cuda" else ["f32"]:  # For the tensor cores.
        if precision == "f16":
            feeds["k"][0, 2, -1, 2] = 1
        found, expected = run(model, feeds, backend, precision=precision), peer(model, feeds)
        np.testing.assert_array_equal(np.isfinite(found), np.isfinite(expected))
        for ours, theirs in zip(found[0, :, :-1], expected[0, :, :-1], strict=True):
            assert_same(ours[np.isfinite(theirs)], theirs[np.isfinite(theirs)], precision)


@pytest.mark.parametrize("form", ["where", "where, then add", "add", "add, guarded"])
def test_attention_masks_as_its_graph_does(backend, form):
    g = Graph()
    q, k, v, feeds = spoiled_attention(g)
    seen = np.tril(np.ones((70, 70), bool))
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.25)
    if "where" in form:
        scores = g.Where(seen, scores, -1e4)
    if form == "where, then add":
        scores = g.Add(scores, g.weight(6, 1, 70))
    elif "add" in form:
        seen[3] = form == "add"
        scores = g.Add(scores, np.where(seen, 0, -np.inf).astype(np.float32))
    weights = g.Softmax(scores)
    if "guarded" in form:
        weights = g.Where(g.IsNaN(weights), 0.0, weights)
    model = g.build(g.MatMul(weights, v))
    assert_attends(model, feeds, backend)


def test_a_fill_is_a_score_like_any_other():
    """Scores far below it lose to the keys that it hides."""
    g = Graph()
    q, k, v = g.input("q", [5, 8]), g.input("k", [8, 9]), g.input("v", [9, 4])
    model = g.build(g.MatMul(g.Softmax(g.Where(np.arange(9) < 6, g.MatMul(q, k), -1e4)), v))
    feeds = g.feeds() | {"q": np.full((5, 8), -1e6, np.float32), "k": np.ones((8, 9), np.float32)}
    assert_same(run(model, feeds), peer(model, feeds))


def test_a_causal_mask_is_added(backend):
    g = Graph(opset=23)
    *operands, feeds = spoiled_attention(g)
    model = g.build(g.Attention(*operands, is_causal=1))
    feeds["k"][0, 2, -1, 2] = 1
    assert_attends(model, feeds, backend)


def test_hidden_values_do_not_overflow(backend):
    g = Graph()
    q, k, v = g.input("q", [3, 8]), g.input("k", [8, 80]), g.input("v", [80, 4])
    model = g.build(g.MatMul(g.Softmax(g.Where(np.arange(80) >= 70, g.MatMul(q, k), -1e9)), v))
    feeds = g.feeds()
    feeds["v"][:70] = LOWEST
    assert_same(run(model, feeds, backend), peer(model, feeds))


@on_the_host
def test_a_cache_is_not_read_after_its_length(backend):
    g = Graph()
    q, k, v = (g.input(name, [1, 1, 32]) for name in "qkv")
    caches = [g.input(name, [1, 2, 12, 16]) for name in ("keys", "values")]
    heads = {"num_heads": 2, "kv_num_heads": 2, "local_window_size": 4}
    lengths = np.int32([7]), np.int32(8)
    y, *_ = g.GroupQueryAttention(
        q, k, v, *caches, *lengths, outputs=3, domain="com.microsoft", **heads
    )
    model, feeds = g.build(y), g.feeds()
    expected = peer(model, feeds)
    for name in caches:
        feeds[name][:, :, 8:] = np.nan
    assert_same(run(model, feeds, backend), expected)


def test_a_one_hot_product_meets_the_whole_table():
    g, table = Graph(), random_array([6, 5])
    table[2, 3] = np.inf
    hot = g.Cast(g.Equal(g.input("index", [3, 1], np.int64), np.arange(6)), to=1)
    model, feeds = g.build(g.MatMul(hot, table)), {"index": np.array([[0], [2], [5]])}
    assert_same(run(model, feeds), peer(model, feeds))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample_reads_no_edge_for_what_lies_outside(mode):
    g = Graph()
    model = g.build(
        g.GridSample(g.input("x", [1, 2, 6, 7]), g.input("grid", [1, 9, 9, 2]), mode=mode)
    )
    feeds = g.feeds()
    feeds["x"][0, 0, 0], feeds["x"][0, 1, :, -1] = np.nan, np.nan
    assert_same(run(model, feeds), peer(model, feeds))


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_regions_keep_a_nan_that_they_read_and_no_other(mode):
    g, boxes = Graph(), np.float32([[5, 1, 7.5, 3], [12, 1, 14, 3], [1, 1, 3, 3]])
    model = g.build(g.RoiAlign(g.input("x", [1, 1, 8, 8]), boxes, np.zeros(3, np.int64), mode=mode))
    feeds = g.feeds()
    expected = peer(model, feeds)
    feeds["x"][..., 7], expected[0] = np.nan, np.nan
    assert_same(run(model, feeds), expected)


@pytest.mark.parametrize("size", [5, 7, 11])
def test_antialiasing_reads_only_what_it_weighs(size):
    g = Graph()
    x = g.input("x", [16, 1, 1, 16])
    model = g.build(g.Resize(x, None, None, [16, 1, 1, size], mode="linear", antialias=1))
    each = np.eye(16, dtype=np.float32)[:, None, None]
    weights = peer(model, {"x": each})
    found = run(model, {"x": np.where(each, np.float32(np.nan), 0)})
    np.testing.assert_array_equal(np.isnan(found), weights != 0)


@on_the_host
def test_a_recurrent_layer_reads_nothing_after_a_sequence(backend):
    g, lengths = Graph(), np.int32([4, 2, 0])
    x, h = g.input("x", [4, 3, 5]), g.input("h", [1, 3, 6])
    y = g.GRU(x, g.weight(1, 18, 5), g.weight(1, 18, 6), None, lengths, h, hidden_size=6, outputs=2)
    model, feeds = g.build(*y), g.feeds()
    expected = ort_run(model, feeds)
    feeds["x"][2:, 1] = feeds["x"][:, 2] = feeds["h"][0, 2] = np.nan
    assert_same(rabbet.load(model, backend=backend).run(feeds), expected)


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("length", [3, 40])
def test_the_extreme_of_float64_among_ties_and_bad_values(op, last, length):
    g, random = Graph(), np.random.default_rng(0)
    values = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, -1, 1]
    x = np.array([random.choice(random.choice(values, 4), length) for _ in range(500)])
    model = g.build(g.node(op, g.input("x", x.shape, np.float64), axis=1, select_last_index=last))
    np.testing.assert_array_equal(run(model, {"x": x}), run(model, {"x": x}, "reference"))
