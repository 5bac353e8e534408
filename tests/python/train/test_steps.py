"""Updates against formulas in NumPy, memory limits, and steps that fail."""

import re
import signal

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph, ort_run
from support.trainer_cases import (
    assert_same_bits,
    batch_for_classifier,
    classifier,
    initializers,
    saved,
    scaled,
    weights_of,
)


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path, classifier())


def tagger():
    """A table that is looked up twice, a norm and a classifier for each token."""
    g = Graph()
    ids = g.input("ids", ["n", 6], np.int64)
    table = g.weight(50, 16)
    x = g.Add(g.Gather(table, ids), g.Gather(table, g.Slice(ids, [0], [1], [1])))
    x = g.LayerNormalization(g.Gelu(g.MatMul(x, scaled(g, 16, 16))), g.weight(16), g.weight(16))
    return g.build(g.MatMul(x, scaled(g, 16, 5)))


def batch_for_tagger(seed=0):
    rng = np.random.default_rng(seed)
    labels = np.where(rng.random((4, 6)) < 0.3, -100, rng.integers(0, 5, (4, 6)))
    return {"ids": rng.integers(0, 20, (4, 6))}, labels


MODELS = {"classifier": (classifier, batch_for_classifier), "tagger": (tagger, batch_for_tagger)}


def update(weights, kept, gradients, number, optimizer, momentum=0, weight_decay=0, clip=None):
    """As PyTorch's manual gives it, at a rate of 0.01."""
    norm = np.sqrt(sum(np.sum(g**2) for g in gradients.values()))
    for name, gradient in gradients.items():
        g = gradient * min(1, clip / (norm + 1e-6)) if clip else gradient
        w, (m, v) = weights[name], kept.get(name, (0, 0))
        if optimizer == "sgd":
            m = momentum * m + g + weight_decay * w
            weights[name] = w - 0.01 * m
        else:
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            step = m / (1 - 0.9**number) / (np.sqrt(v / (1 - 0.999**number)) + 1e-8)
            weights[name] = w * (1 - 0.01 * weight_decay) - 0.01 * step
        kept[name] = m, v


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "sgd"},
        {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.1},
        {"optimizer": "sgd", "clip": 0.5},
        {"optimizer": "adamw"},
        {"optimizer": "adamw", "weight_decay": 0.3, "clip": 0.5},
    ],
    ids=str,
)
def test_updates(model, accumulate, options, tmp_path):
    build, batch = MODELS[model]
    path = saved(tmp_path, build())
    trainer = rabbet.Trainer(path, learning_rate=0.01, accumulate=accumulate, **options)
    weights, kept = initializers(path.read_bytes()), {}
    for number in range(1, 4):
        batches = [batch(number * 2 + i) for i in range(accumulate)]
        each = [trainer.gradients(*pair) for pair in batches]
        mean = {name: sum(np.float64(g[name]) for g in each) / accumulate for name in each[0]}
        update(weights, kept, mean, number, **options)
        for pair in batches:
            assert trainer.evaluate(*pair).loss == pytest.approx(trainer.step(*pair), rel=1e-5)
        found = weights_of(trainer, tmp_path)
        for name in mean:
            np.testing.assert_allclose(found[name], weights[name], rtol=0, atol=2e-6, err_msg=name)


def test_the_loss_is_taken_before_softmax_and_skips_labels(path):
    feeds, _ = batch_for_classifier()
    (probabilities,) = ort_run(path.read_bytes(), feeds).values()
    labels = np.array([probabilities[0].argmax(), -100, probabilities[2].argmin(), -100])
    loss, counted, correct = rabbet.Trainer(path).evaluate(feeds, labels)
    assert loss == pytest.approx(-np.log(probabilities[[0, 2], labels[[0, 2]]]).mean(), rel=1e-5)
    assert (counted, correct) == (2, 1)


@pytest.mark.parametrize("fixed", [1, 2])
def test_a_fixed_batch_takes_multiples(fixed, path, tmp_path):
    trainer = rabbet.Trainer(saved(tmp_path, classifier(fixed), "fixed.onnx"))
    batch = batch_for_classifier(size=6)
    assert_same(trainer.gradients(*batch), rabbet.Trainer(path).gradients(*batch))
    assert_same(trainer.run(batch[0]), ort_run(path.read_bytes(), batch[0]))
    if fixed == 2:
        with pytest.raises(rabbet.Error, match="multiple of its first axis"):
            trainer.step(*batch_for_classifier(size=3))


def test_a_limit_changes_the_plan_and_not_the_gradients(tmp_path):
    path = saved(tmp_path, classifier(side=32, blocks=12, channels=16))
    batch = batch_for_classifier(size=8, side=32)

    def needs(limit):
        trainer = rabbet.Trainer(path, optimizer="sgd", memory_limit=limit, threads=1)
        plan = trainer.plan(*batch)
        assert not any(step["plain"] for step in plan["steps"])
        total = plan["weight_bytes"] + plan["arena_bytes"] + plan["scratch_bytes"]
        return plan["arena_bytes"], total, trainer.gradients(*batch)

    arena, total, expected = needs(None)
    least_arena, least, found = needs("min")
    assert least_arena <= arena / 4
    assert_same(found, expected)
    _, between, found = needs(total // 2)
    assert least < between <= total // 2
    assert_same(found, expected)
    with pytest.raises(rabbet.Error, match="limit of 200000 bytes is too low") as error:
        needs(200_000)
    enough = int(re.search(r"would do is (\d+)", str(error.value))[1])
    rabbet.Trainer(path, optimizer="sgd", memory_limit=enough, threads=1).step(*batch)


def test_frozen_layers_keep_nothing(tmp_path):
    path = saved(tmp_path, classifier(side=32, blocks=12, channels=16))
    feeds, labels = batch_for_classifier(size=8, side=32)
    last = [weight.name for weight in rabbet.Trainer(path).weights[-2:]]
    plan = rabbet.Trainer(path, last, threads=1).plan(feeds, labels)
    assert plan["arena_bytes"] <= rabbet.load(path, threads=1).plan(feeds)["arena_bytes"] + 4096


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (x, np.array([0, 5, 1, 1])), "label 5 is out of range for 5 classes"),
        (lambda x, y: (x, np.array([0, -1, 1, 1])), "label -1 is out of range"),
        (lambda x, y: (x, np.array([0, 2**32, 1, 1])), "label 4294967296 is out of range"),
        (lambda x, y: (x, np.full(4, -100)), "every label is -100"),
        (lambda x, y: (x, y[:3]), r"target has the wrong shape: expected \[4\]"),
        (lambda x, y: (x * np.float32(np.nan), y), "loss is not finite"),
        (lambda x, y: (x[:, :2].copy(), y), "input 'x' has the wrong shape"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"accumulate": 3, "clip": 1.0}], ids=str)
def test_a_step_that_fails_changes_nothing(spoil, message, options, path, tmp_path):
    trainer = rabbet.Trainer(path, **options)
    feeds, labels = batch_for_classifier()
    trainer.step(feeds, labels)
    before = weights_of(trainer, tmp_path)
    x, labels = spoil(feeds["x"], labels)
    with pytest.raises(rabbet.Error, match=message):
        trainer.step({"x": x}, labels)
    assert_same_bits(weights_of(trainer, tmp_path), before)
    assert trainer.steps == 1


@pytest.mark.slow(share=0.3)
def test_an_index_out_of_range_changes_nothing(backend, tmp_path):
    trainer = rabbet.Trainer(saved(tmp_path, tagger()), optimizer="sgd", backend=backend)
    before = weights_of(trainer, tmp_path)
    feeds, labels = batch_for_tagger()
    feeds["ids"][3, 5] = 50
    with pytest.raises(rabbet.Error, match="index 50 is out of range"):
        trainer.step(feeds, labels)
    assert_same_bits(weights_of(trainer, tmp_path), before)


def test_reports_change_nothing(path, tmp_path):
    trainer, batch = rabbet.Trainer(path), batch_for_classifier()
    before = weights_of(trainer, tmp_path)
    kinds = {step["kind"] for step in trainer.profile(*batch, runs=2)["steps"]}
    assert {"conv", "pool_gradient", "filter_gradient"} <= kinds
    assert "loss" in trainer.picture(*batch)
    assert_same_bits(weights_of(trainer, tmp_path), before)


def test_an_infinite_slope_does_not_reach_the_weights(tmp_path):
    g = Graph()
    w = g.constant([0.0, 4.0])
    path = saved(tmp_path, g.build(g.Mul(g.Sqrt(w), g.input("x", [2]))))
    batch = {"x": np.ones(2, np.float32)}, np.ones(2, np.float32)
    trainer = rabbet.Trainer(path, loss="mse", optimizer="sgd", learning_rate=1)
    trainer.step(*batch)
    assert weights_of(trainer, tmp_path)[w].tolist() == [0, 3.75]
    with pytest.raises(rabbet.Error, match="norm of the gradients is not finite"):
        rabbet.Trainer(path, loss="mse", clip=1).step(*batch)


@pytest.mark.parametrize(
    ("op", "stop"),
    [
        ("Floor", lambda g, x: g.Floor(x)),
        ("Sign", lambda g, x: g.Sign(x)),
        ("Hardmax", lambda g, x: g.Hardmax(x)),
        ("ArgMax", lambda g, x: g.Cast(g.ArgMax(x, axis=1), to=1)),
        ("Greater", lambda g, x: g.Where(g.Greater(x, 0.0), 1.0, -1.0)),
    ],
)
def test_a_weight_without_a_gradient_is_named(op, stop, tmp_path):
    g = Graph()
    hidden, last = g.weight(3, 3), g.weight(3)
    path = saved(tmp_path, g.build(g.Mul(stop(g, g.MatMul(g.input("x", [2, 3]), hidden)), last)))
    batch = g.feeds(), np.array([0, 1])
    with pytest.raises(
        rabbet.Error, match=rf"'{hidden}' lies behind node .*\({op}\).* no gradient"
    ):
        rabbet.Trainer(path, [hidden, last]).step(*batch)
    assert np.any(rabbet.Trainer(path, [last]).gradients(*batch)[last])


def test_a_weight_behind_host_code_is_named(tmp_path):
    g = Graph()
    hidden, last = g.weight(3, 3), g.weight(3)
    y = g.MatMul(g.input("x", [2, 3]), hidden)
    path = saved(tmp_path, g.build(g.Mul(g.Add(y, g.Twice(y, domain="own")), last)))
    twice = rabbet.Operator(lambda x: rabbet.TensorType(x.dtype, x.shape), lambda x: 2 * x)
    batch, options = (g.feeds(), np.array([0, 1])), {"operators": {"own.Twice": twice}}
    with pytest.raises(rabbet.Error, match=rf"'{hidden}' lies behind node .*Twice.* no gradient"):
        rabbet.Trainer(path, **options).step(*batch)
    trainer = rabbet.Trainer(path, [last], learning_rate=0.1, memory_limit="min", **options)
    assert trainer.step(*batch) > trainer.step(*batch)


def test_a_pattern_must_match(path):
    with pytest.raises(rabbet.Error, match=r"pattern 'head\.\*' matches no"):
        rabbet.Trainer(path, ["c*", "head.*"])


def test_the_weights_of_other_outputs_stay(tmp_path):
    g = Graph()
    x, first, second = g.input("x", [2, 3]), g.weight(3, 3), g.weight(3, 3)
    path = saved(tmp_path, g.build(g.MatMul(x, first), g.MatMul(x, second)))
    batch = g.feeds(), np.array([0, 1])
    trainer = rabbet.Trainer(path, weight_decay=0.5)
    trainer.step(*batch)
    assert np.array_equal(
        weights_of(trainer, tmp_path)[second], initializers(path.read_bytes())[second]
    )
    with pytest.raises(rabbet.Error, match="depends on no weight that is trained"):
        rabbet.Trainer(path, [second]).step(*batch)


def test_a_branch_follows_the_data(tmp_path):
    from onnx.parser import parse_model

    content = parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    main (float[2] x, bool up) => (float[2] y) <float[2] w = {2, 3}> {
      y = If(up) <
        then_branch = a () => (float[2] p) { p = Mul(x, w) },
        else_branch = b () => (float[2] q) { q = Sub(x, w) }>
    }""").SerializeToString()
    trainer = rabbet.Trainer(saved(tmp_path, content), loss="mse")
    x, target = np.float32([1, 2]), np.zeros(2, np.float32)
    for up, expected in (True, [2, 12]), (False, [1, 1]), (True, [2, 12]):
        assert trainer.gradients({"x": x, "up": np.array(up)}, target)["w"].tolist() == expected


@pytest.mark.slow
def test_an_interrupted_step_is_whole_or_absent(tmp_path):
    path = saved(tmp_path, classifier(side=64, blocks=16, channels=32))
    batch = {"x": random_array([16, 3, 64, 64])}, np.arange(16) % 5
    trainer, twin = (rabbet.Trainer(path, threads=1) for _ in range(2))
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in 0.01, 0.05, 0.15, 0.3, 0.5:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    trainer.step(*batch)
            while twin.steps < trainer.steps:
                twin.step(*batch)
            assert_same_bits(weights_of(trainer, tmp_path), weights_of(twin, tmp_path))
    finally:
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("way", ["looked up", "shifted", "tied"])
def test_a_large_table_is_read_as_it_is_needed(way, tmp_path):
    g = Graph()
    ids, table = g.input("ids", [2, 3], np.int64), scaled(g, 16400, 64)
    rows = g.Gather(table, g.Add(ids, 7) if way == "shifted" else ids)
    content = g.build(g.Gemm(g.Reshape(rows, [6, 64]), table, transB=1) if way == "tied" else rows)
    path, labels = saved(tmp_path, content), np.arange(6).reshape([6] if way == "tied" else [2, 3])
    trainer = rabbet.Trainer(path, optimizer="sgd", learning_rate=0.5)
    whole = rabbet.Trainer(path, optimizer="sgd", learning_rate=0.5, weight_decay=1e-30)
    for first in 5, -9, 5:
        feeds = {"ids": np.array([[first, 900, first], [16000, first + 1, 3]])}
        assert trainer.step(feeds, labels) == pytest.approx(whole.step(feeds, labels), rel=1e-6)
    assert_same(weights_of(trainer, tmp_path), weights_of(whole, tmp_path))


def test_rows_that_nobody_reads_are_not_computed(tmp_path):
    def trained(keeps_all):
        g = Graph()
        x = g.MatMul(g.input("x", [4, 64, 16]), scaled(g, 16, 16))
        y = g.MatMul(g.Gelu(g.Add(g.MatMul(x, scaled(g, 16, 64)), g.weight(64))), scaled(g, 64, 16))
        y = g.LayerNormalization(g.Add(x, y), g.weight(16), g.weight(16))
        # A product with a mask takes the same rows, but needs them all.
        mask = g.Cast(np.eye(64, dtype=np.int64)[3:5], to=1)
        y = g.MatMul(mask, y) if keeps_all else g.Slice(y, [3], [5], [1])
        trainer = rabbet.Trainer(saved(tmp_path, g.build(y), f"{keeps_all}.onnx"))
        batch = g.feeds(), np.arange(8).reshape(4, 2)
        return trainer.gradients(*batch), trainer.plan(*batch)["arena_bytes"]

    (found, arena), (expected, whole_arena) = trained(False), trained(True)
    assert_same(found, expected)
    assert arena < whole_arena / 4
