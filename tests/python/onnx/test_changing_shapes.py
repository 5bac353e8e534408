"""What a new shape costs: no lowering, and nothing that grows with the square of a length."""

import threading

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph, ort_model

INT = {"to": 7}
FLOAT = {"to": 1}


def length_of(g, x, axis):
    return g.Gather(g.Shape(x), np.array(axis))


def relative_positions(g, x):
    places = g.Range(np.array(0), length_of(g, x, 1), np.array(1))
    distances = g.Abs(g.Sub(g.Unsqueeze(places, [0]), g.Unsqueeze(places, [1])))
    buckets = g.Cast(g.Log(g.Cast(g.Add(distances, np.array(1)), **FLOAT)), **INT)
    scores = g.Add(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])), g.Gather(g.weight(16), buckets))
    return g.MatMul(g.Softmax(scores), x)


def tables_cut_to_length(g, x):
    end = g.Shape(x, start=1, end=2)
    x = g.Add(x, g.Slice(g.weight(600, 8), [0], end))
    mask = g.Slice(np.tril(np.ones((600, 600), bool)), [0, 0], g.Concat(end, end, axis=0))
    return g.MatMul(g.Where(mask, g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])), 0.0), x)


def heads(g, x):
    shape = g.Concat(g.Shape(x, end=2), [2, -1], axis=0)
    q = g.Transpose(g.Reshape(g.MatMul(x, g.weight(8, 8)), shape), perm=[0, 2, 1, 3])
    y = g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(q, perm=[0, 1, 3, 2]))), q)
    return g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), g.Shape(x))


def causal_doubles(g, x):
    """No kernel takes doubles, so this attention is decomposed."""
    q = g.Cast(g.Unsqueeze(x, [1]), to=11)
    return g.Cast(g.Attention(q, q, q, is_causal=1), **FLOAT)


def down_and_up(g, x):
    y = image = g.Unsqueeze(g.Transpose(x, perm=[2, 0, 1]), [0])
    for _ in range(2):
        y = g.Conv(y, g.weight(8, 8, 1, 3), strides=[1, 2], auto_pad="SAME_UPPER")
    return g.Add(g.Resize(y, None, None, g.Shape(image), mode="linear"), image)


def mean_by_hand(g, x):
    return g.Div(g.ReduceSum(x, [1]), g.Sqrt(g.Cast(length_of(g, x, 1), **FLOAT)))


def selected_rows(g, x):
    rows = g.Reshape(x, [-1, 8])
    return g.Tanh(g.Compress(rows, g.Greater(g.Gather(rows, np.array(0), axis=1), -1.0), axis=0))


def residual_block(g, x):
    y = g.Erf(g.Add(g.MatMul(g.LayerNormalization(x, g.weight(8)), g.weight(8, 24)), g.weight(24)))
    return g.Softmax(g.Add(g.MatMul(y, g.weight(24, 8)), x))


def dynamic_bytes(g, x):
    q, scale, zero = g.DynamicQuantizeLinear(g.Concat(x, x, x, x, axis=2), outputs=3)
    sums = g.MatMulInteger(q, random_array((32, 20), np.int8), zero)
    return g.Tanh(g.Mul(g.Cast(sums, **FLOAT), scale))


def four_bits(g, x):
    codes, sizes = random_array((16, 1, 16), np.uint8), {"K": 32, "N": 16, "block_size": 32}
    rows = g.Concat(x, x, x, x, axis=2)
    return g.Tanh(g.MatMulNBits(rows, codes, g.weight(16), domain="com.microsoft", **sizes))


def dilated_window(g, x):
    """On short signals some of its taps meet only padding."""
    signal = g.Transpose(x, perm=[0, 2, 1])
    return g.Add(g.Conv(signal, g.weight(8, 8, 5), dilations=[9], pads=[18, 18]), signal)


NETWORKS = [
    relative_positions,
    tables_cut_to_length,
    heads,
    down_and_up,
    mean_by_hand,
    selected_rows,
]


def made(network, marked=False):
    """With `marked`, it has one more output, whose operator sees each lowering."""
    g = Graph(opset=23)
    x, mark = g.input("x", ["batch", "length", 8]), g.input("mark", [1])
    marks = [g.Same(mark, domain="my")] if marked else []
    return g, g.build(network(g, x), *marks)


def load_marked(source, see):
    same = rabbet.Operator(lambda x: see() or x, lambda x: x)
    return rabbet.load(source, operators={"my.Same": same})


@pytest.mark.parametrize("network", NETWORKS)
def test_one_lowering_serves_all_lengths(network):
    (g, source), lowerings = made(network), []
    ours, theirs = rabbet.load(source), ort_model(source)
    marked = load_marked(made(network, marked=True)[1], lambda: lowerings.append(1))
    for length in 101, 37, 500, 66, 67, 259:
        feeds = g.feeds(batch=3, length=length)
        assert_same(ours.run(feeds), theirs(feeds))
        marked.run(feeds)
    assert len(lowerings) == 1


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "network", [*NETWORKS, residual_block, dynamic_bytes, four_bits, dilated_window]
)
def test_kernels_taken_over_from_other_lengths_give_the_same_bits(network, threads):
    g, source = made(network)
    used = rabbet.load(source, threads=threads)
    for length in np.random.default_rng(0).permutation([*range(2, 24), *range(30, 600, 57)]):
        feeds = g.feeds(batch=2, length=length)
        fresh = rabbet.load(source, threads=threads).run(feeds)
        for name, found in used.run(feeds).items():
            np.testing.assert_array_equal(found, fresh[name])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_is_lowered_once_for_each_number_of_taps(mode):
    def shrunk(g, x):
        return g.Resize(g.Unsqueeze(x, [0]), None, None, [1, 3, 20, 8], mode=mode, antialias=1)

    (g, source), lowerings = made(shrunk), []
    ours, theirs = rabbet.load(source), ort_model(source)
    marked = load_marked(made(shrunk, marked=True)[1], lambda: lowerings.append(1))
    for length in np.random.default_rng(0).permutation(range(21, 61)):
        feeds = g.feeds(batch=3, length=length)
        assert_same(ours.run(feeds), theirs(feeds))
        marked.run(feeds)
    assert len(lowerings) == (2 if mode == "linear" else 4)


def test_a_decomposed_attention_takes_all_lengths():
    (g, source), lowerings = made(causal_doubles, marked=True), []
    model = load_marked(source, lambda: lowerings.append(1))
    for length in 9, 30, 17:
        feeds = g.feeds(batch=3, length=length)
        x = feeds["x"][:, None].astype(np.float64)
        weights = np.tril(np.exp(x @ x.swapaxes(2, 3) / np.sqrt(8)))
        expected = weights / weights.sum(-1, keepdims=True) @ x
        assert_same(next(iter(model.run(feeds).values())), expected.astype(np.float32))
    assert len(lowerings) == 1


@pytest.mark.parametrize("network", [relative_positions, tables_cut_to_length])
def test_weights_do_not_depend_on_the_length(network):
    source = made(network)[1]
    plans = [rabbet.load(source).plan({"batch": 1, "length": n}) for n in (20, 590)]
    assert plans[0]["weight_bytes"] == plans[1]["weight_bytes"]


def test_a_new_length_runs_while_another_thread_lowers():
    g, source = made(heads, marked=True)
    inside, go = threading.Event(), threading.Event()
    go.set()
    model = load_marked(source, lambda: inside.set() or (go.wait() and None))
    model.run(g.feeds(batch=3, length=20))
    inside.clear(), go.clear()
    lowering = threading.Thread(target=model.run, args=[g.feeds(batch=1, length=1)])
    lowering.start()
    try:
        assert inside.wait(60)
        assert next(iter(model.run(g.feeds(batch=5, length=21)).values())).shape == (5, 21, 8)
    finally:
        go.set()
        lowering.join()


def experts(count, marked=False):
    """Each token goes to the expert that `route` names."""
    g = Graph()
    x, route = g.input("x", ["tokens", 64]), g.input("route", ["tokens"], np.int64)
    y, mark = g.ConstantOfShape(g.Shape(x)), g.input("mark", [1])
    weights = [g.Transpose(g.weight(64, 64)) for _ in range(count)]
    for expert, w in enumerate(weights):
        rows = g.Transpose(g.NonZero(g.Equal(route, np.array(expert))))
        own = g.MatMul(g.GatherND(x, rows), w)
        y = g.ScatterND(y, rows, g.Add(own, g.Same(mark, domain="my") if marked else mark))
    return g.build(y)


def test_experts_do_not_multiply_each_others_plans():
    source, lowerings = experts(8), []
    ours, theirs = rabbet.load(source), ort_model(source)
    marked = load_marked(experts(8, marked=True), lambda: lowerings.append(1))
    for seed in range(200):
        route = np.random.default_rng(seed).integers(0, 8, 10)
        feeds = {"x": random_array((10, 64), seed=seed), "route": route, "mark": np.ones(1, "f")}
        assert_same(ours.run(feeds), theirs(feeds))
        marked.run(feeds)
    # An expert gets no token, one, or more.
    assert len(lowerings) <= 8 * 3


def test_what_one_expert_hands_on_serves_again():
    feeds = {"x": random_array((400, 64)), "route": np.arange(400) % 4}
    few, many = (rabbet.load(experts(count)).plan(feeds)["arena_bytes"] for count in (4, 32))
    assert many < 1.1 * few
