"""Host code that works on many elements at a time, against ONNX Runtime."""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.backends import on_the_host
from support.onnx_builder import Graph, ort_run


def assert_as_onnx_runtime(source, feeds):
    model = rabbet.load(source, "cpu")
    assert_same(model.run(feeds), ort_run(source, feeds))
    for step in model.plan(feeds)["steps"]:
        assert not step["plain"]
        assert step["backend"] != "reference"


def boxes_of(random, count, side):
    """On a grid, so that many overlap exactly at a threshold, and some have no area."""
    return random.integers(0, side, (count, 4)).astype(np.float32)


@pytest.mark.parametrize(
    "shape",
    [(7,), (64,), (5, 1), (3, 1, 11), (2, 3, 4, 5), (90, 2, 3, 2), (40000,), (7, 1, 90, 61)],
)
@pytest.mark.parametrize("share", [0.02, 0.1, 0.6, 1])
def test_nonzero(shape, share):
    g = Graph()
    source = g.build(g.NonZero(g.input("x", shape, bool)))
    assert_as_onnx_runtime(source, {"x": np.random.default_rng(0).random(shape) < share})


@pytest.mark.parametrize(
    ("most", "overlap", "least"), [(5, 0.5, -9.0), (99, 0.25, 0.0), (99, 0.0, -1.0), (99, 1.0, 2.0)]
)
def test_non_max_suppression(most, overlap, least):
    g, random = Graph(), np.random.default_rng(0)
    inputs = g.input("boxes", [2, 75, 4]), g.input("scores", [2, 3, 75])
    source = g.build(g.NonMaxSuppression(*inputs, [most], [overlap], [least]))
    # Many tie, and so do the two zeros.
    scores = np.round(random.normal(size=(2, 3, 75))).astype(np.float32)
    feeds = {"boxes": boxes_of(random, 150, 9).reshape(2, 75, 4), "scores": scores}
    assert_as_onnx_runtime(source, feeds)


@pytest.mark.parametrize("channels", [3, 45])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 2])
def test_roi_align(channels, mode, samples):
    g, random = Graph(), np.random.default_rng(0)
    corners = np.sort(boxes_of(random, 6, 15).reshape(6, 2, 2), 1).reshape(6, 4) - np.float32(2.7)
    options = {"mode": mode, "sampling_ratio": samples, "output_height": 2, "output_width": 3}
    x = g.input("x", [2, channels, 9, 8])
    source = g.build(g.RoiAlign(x, corners, np.arange(6) % 2, **options))
    assert_as_onnx_runtime(source, g.feeds())


@pytest.mark.parametrize("shape", [(300, 9), (2, 700, 9), (300, 9, 2)])
@pytest.mark.parametrize("indices", [-2, [8, 0, 3]])
def test_a_gather_takes_a_little_of_many_lines(shape, indices):
    g = Graph()
    at = g.input("at", np.shape(indices), np.int64)
    source = g.build(g.Neg(g.Gather(g.input("x", shape), at, axis=shape.index(9))))
    assert_as_onnx_runtime(source, g.feeds() | {"at": np.array(indices)})


@pytest.mark.parametrize("seed", range(56))
def test_top_k(seed):
    """With ties, NaNs and lines that are already in order."""
    g, random = Graph(), np.random.default_rng(seed)
    dtype = np.dtype("fdilhbB"[seed % 7])
    n = int(random.choice([1, 3, 16, 17, 100, 700, 9000]))
    k, largest = min(n, int(random.choice([1, 2, 10, 90, 600]))), int(random.integers(2))
    shape = [int(random.choice([1, 3])), n, int(random.choice([1, 1, 2, 21]))]
    x = random_array(shape, dtype) if seed % 3 else random.integers(9, size=shape).astype(dtype)
    if dtype.kind == "f":
        x[random.random(shape) < random.choice([0, 0.02, 0.99])] = np.nan
    if seed % 4 == 0:
        x = np.sort(x, 1)
    source = g.build(*g.TopK(g.input("x", shape, dtype), [k], axis=1, largest=largest, outputs=2))
    ranks = np.unique(x, return_inverse=True)[1].reshape(shape)
    expected = np.argsort(-ranks if largest else ranks, 1, kind="stable")[:, :k]
    values, positions = rabbet.load(source, "cpu").run({"x": x}).values()
    np.testing.assert_array_equal(positions, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int8])
@pytest.mark.parametrize("shape", [(900,), (400, 3)])
@pytest.mark.parametrize("ordered", [0, 1])
def test_unique(dtype, shape, ordered):
    g, random = Graph(), np.random.default_rng(0)
    source = g.build(*g.Unique(g.input("x", shape, dtype), axis=0, sorted=ordered, outputs=4))
    feeds = {"x": random.choice(random_array([200 if len(shape) == 1 else 5], dtype), shape)}
    assert_same(rabbet.load(source, "cpu").run(feeds), ort_run(source, feeds))


@pytest.mark.parametrize("seed", range(12))
@on_the_host
def test_elements_at_many_indices(backend, seed):
    g, random = Graph(), np.random.default_rng(seed)
    dtype, rank = np.dtype("fBle"[seed % 4]), int(random.integers(2, 5))
    shape = [int(n) for n in random.permutation([70, 20, 3, 2][:rank])]
    axis = int(random.integers(rank))
    fewer = [n + 5 if i == axis else n - int(random.integers(2)) for i, n in enumerate(shape)]
    at = random.integers(-shape[axis], shape[axis], fewer).astype("il"[seed // 6])
    x, indices = g.input("x", shape, dtype), g.input("at", fewer, at.dtype)
    reduction = "none" if dtype == np.float16 else ["none", "add", "max"][seed % 3]
    updates = g.input("updates", fewer, dtype)
    source = g.build(
        g.GatherElements(x, indices, axis=axis),
        g.ScatterElements(x, indices, updates, axis=axis, reduction=reduction),
    )
    model, feeds = rabbet.load(source, backend), g.feeds() | {"at": at}
    assert_same(model.run(feeds), ort_run(source, feeds))
    for wrong in shape[axis], -shape[axis] - 1:
        at.flat[random.integers(at.size)] = wrong
        with pytest.raises(rabbet.Error, match="index"):
            model.run(feeds)
        at[at == wrong] = 0


@pytest.mark.parametrize("width", [1, 3, 7, 20, 45])
@pytest.mark.parametrize(("dtype", "reduction"), [("B", "none"), ("f", "min"), ("h", "add")])
def test_scattered_rows(width, dtype, reduction):
    g, at = Graph(), np.random.default_rng(0).integers(-50, 50, (1500, 1))
    at[1200:1296, 0] = [*range(40), *range(20, 30), 31, 30, *range(32, 50), *range(-9, 17)]
    x, updates = g.input("x", [50, width], dtype), g.input("updates", [1500, width], dtype)
    indices = g.input("at", at.shape, at.dtype)
    source = g.build(g.ScatterND(x, indices, updates, reduction=reduction))
    assert_as_onnx_runtime(source, g.feeds() | {"at": at})


@pytest.mark.parametrize(("shortest", "skip"), [(1, 0), (1, 2), (2, 1)])
def test_counts_of_grams(shortest, skip):
    g, random = Graph(), np.random.default_rng(0)
    grams = [random.permutation(list(np.ndindex(*[5] * n)))[: 3 * n * n] for n in (1, 2, 3)]
    counts = g.TfIdfVectorizer(
        g.input("x", [3, 200], np.int32),
        mode="TF",
        pool_int64s=np.concatenate(grams, None).tolist(),
        ngram_counts=[0, 3, 27],
        ngram_indexes=random.permutation(42).tolist(),
        min_gram_length=shortest,
        max_gram_length=3,
        max_skip_count=skip,
    )
    source, feeds = g.build(counts), {"x": random.integers(6, size=(3, 200), dtype=np.int32)}
    assert_same(rabbet.load(source, "cpu").run(feeds), ort_run(source, feeds))
