"""Operators of ai.onnx.ml in forms that exporters seldom write."""

import itertools

import numpy as np
import pytest
import rabbet
from onnx import TensorProto, helper, numpy_helper
from support.arrays import assert_same
from support.backends import everywhere
from support.onnx_builder import Graph, ort_run

ML = "ai.onnx.ml"
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
EDGES = np.float32([-np.inf, -1, -1e-42, -0.0, 0, 1e-42, 0.1, 1, 2, np.inf])
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def one_node(op, x, opset=3, outputs=1, **attributes):
    g = Graph()
    g.opsets[ML] = opset
    y = g.node(
        op, g.input("x", ["n", *x.shape[1:]], x.dtype), domain=ML, outputs=outputs, **attributes
    )
    return g.build(*([y] if outputs == 1 else y))


def random_trees(rng, branches, prefix, targets):
    """The attributes of five trees with every kind of test, whose leaves vote for some targets."""
    nodes, votes = [], []
    for tree in range(5):
        children = {}
        leaves = [0]
        for step in range(branches if tree else 0):
            parent = leaves.pop(rng.integers(len(leaves)))
            children[parent] = rng.permutation([2 * step + 1, 2 * step + 2])
            leaves += [2 * step + 1, 2 * step + 2]
        for node in sorted([*children, *leaves]):
            mode = rng.choice(MODES) if node in children else "LEAF"
            nodes.append(
                (
                    tree,
                    node,
                    mode,
                    rng.integers(2, 7),
                    float(rng.choice(EDGES)),
                    *children.get(node, (0, 0)),
                    rng.integers(2),
                )
            )
        for leaf in leaves:
            chosen = rng.choice(
                targets, rng.integers(1, targets + 1) if tree else targets, replace=False
            )
            votes += [(tree, leaf, target, rng.normal()) for target in chosen]
    names = (
        "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    )
    listed = {
        f"nodes_{name}": column
        for name, column in zip(names.split(), zip(*nodes, strict=True), strict=True)
    }
    for name, column in zip(
        ["treeids", "nodeids", "ids", "weights"], zip(*votes, strict=True), strict=True
    ):
        listed[prefix + name] = column
    return listed


def edge_rows(rng, rows, dtype=np.float32):
    x = rng.choice([*EDGES, np.nan, -np.nan], [rows, 8]).astype(dtype)
    moved = np.nextafter(x, rng.choice([-np.inf, np.inf], x.shape).astype(dtype))
    return np.where(rng.random(x.shape) < 0.3, moved, x)


@everywhere
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("branches", [3, 40, 400])
@pytest.mark.parametrize(
    ("aggregate", "targets"), [("SUM", 1), ("AVERAGE", 3), ("MIN", 1), ("MAX", 3)]
)
def test_random_trees(dtype, branches, aggregate, targets, backend):
    rng = np.random.default_rng(branches)
    trees = random_trees(rng, branches, "target_", targets) | {"base_values": [0.5] * targets}
    x = edge_rows(rng, 1500, dtype)
    source = one_node(
        "TreeEnsembleRegressor", x, n_targets=targets, aggregate_function=aggregate, **trees
    )
    model = rabbet.load(source, backend)
    for rows in 1, 15, 70, 1500:
        assert_same(model.run({"x": x[:rows]}), ort_run(source, {"x": x[:rows]}))


@everywhere
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_test_at_the_edges_of_floats(dtype, backend):
    nans = np.uint32([0x7FC00000, 0xFFC00000, 0x7FFFFFFF, 0xFFFFFFFF]).view(np.float32)
    edges = np.float32([0, 1e-45, 1, np.finfo(np.float32).max, np.inf])
    x = np.concatenate([edges, -edges, nans]).astype(dtype)
    tests = {"LEQ": np.less_equal, "LT": np.less, "GTE": np.greater_equal, "GT": np.greater}
    tests |= {"EQ": np.equal, "NEQ": np.not_equal}
    stumps = list(itertools.product(tests, x[:11].tolist(), [0, 1]))
    modes, thresholds, missing = zip(*stumps, strict=True)
    count = len(stumps)

    def nodes(branch, leaves=0):
        return [
            x for value in np.broadcast_to(branch, count).tolist() for x in (value, leaves, leaves)
        ]

    source = one_node(
        "TreeEnsembleRegressor",
        x[:, None],
        n_targets=count,
        nodes_treeids=np.repeat(range(count), 3),
        nodes_nodeids=[0, 1, 2] * count,
        nodes_featureids=nodes(0),
        nodes_modes=nodes([f"BRANCH_{mode}" for mode in modes], "LEAF"),
        nodes_values=nodes(thresholds, 0.0),
        nodes_missing_value_tracks_true=nodes(missing),
        nodes_truenodeids=nodes(1),
        nodes_falsenodeids=nodes(2),
        target_treeids=range(count),
        target_nodeids=[1] * count,
        target_ids=range(count),
        target_weights=[1.0] * count,
    )
    passes = [tests[mode](x, at) | np.isnan(x) & bool(nan) for mode, at, nan in stumps]
    model = rabbet.load(source, backend)
    for copies in 1, 5:
        [found] = model.run({"x": np.tile(x, copies)[:, None]}).values()
        assert_same(found, np.tile(np.float32(passes), copies).T)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("classes", "scores"), [(2, 1), (2, 2), (4, 4)])
def test_scores_of_classifiers(transform, classes, scores):
    rng = np.random.default_rng(0)
    x, labels = edge_rows(rng, 50), [str(i) for i in range(classes)]
    common = {"outputs": 2, "classlabels_strings": labels, "post_transform": transform}
    trees = random_trees(rng, 9, "class_", scores)
    source = one_node("TreeEnsembleClassifier", x, **trees, **common)
    expected = ort_run(source, {"x": x})
    if classes == scores == 2:
        # There ONNX Runtime's label goes by the sign of the second score, whatever the first is.
        label, both = expected
        expected[label] = np.array(labels, object)[expected[both].argmax(1)]
    assert_same(rabbet.load(source).run({"x": x}), expected)

    x = rng.standard_normal([50, 3], np.float32)
    source = one_node(
        "LinearClassifier",
        x,
        coefficients=rng.normal(size=3 * scores),
        intercepts=rng.normal(size=scores),
        **common,
    )
    assert_same(rabbet.load(source).run({"x": x}), ort_run(source, {"x": x}))


def test_probit():
    x = np.linspace(0.01, 0.99, 30, dtype=np.float32)[:, None]
    source = one_node("LinearRegressor", x, coefficients=[1.0], post_transform="PROBIT")
    assert_same(rabbet.load(source).run({"x": x}), ort_run(source, {"x": x}))


def member_tree(**changes):
    tensor = lambda values, dtype=np.float32: numpy_helper.from_array(np.array(values, dtype))  # noqa: E731
    return {
        "n_targets": 2,
        "tree_roots": [0, 1],
        "nodes_featureids": [0, 0],
        "nodes_modes": tensor([6, 6], np.uint8),
        "nodes_splits": tensor([0, 0]),
        "membership_values": tensor([9, 1, 4, 7, 3, np.nan, 2, 7, np.nan]),
        "nodes_missing_value_tracks_true": [1, 0],
        "nodes_trueleafs": [0, 1],
        "nodes_truenodeids": [1, 1],
        "nodes_falseleafs": [1, 1],
        "nodes_falsenodeids": [0, 2],
        "leaf_targetids": [0, 1, 0],
        "leaf_weights": tensor([1, 10, 100]),
    } | changes


def test_sets_and_trees_that_share_a_branch():
    x = np.float32([*range(11), 3.5, np.nan])[:, None]
    source = one_node("TreeEnsemble", x, opset=5, **member_tree())
    second = np.where(np.isin(x, [2, 7]), [0, 10], [100, 0])
    first = np.where(np.isin(x, [9, 1, 4, 7, 3]) | np.isnan(x), second, [1, 0])
    expected = np.float32(first + second)
    assert_same(*rabbet.load(source).run({"x": x}).values(), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_trueleafs": [0, 0], "nodes_truenodeids": [1, 0]}, "leads back"),
        ({"nodes_falsenodeids": [0, 3]}, "no leaf 3"),
        ({"leaf_targetids": [0, 2, 0]}, "no target or class 2"),
        ({"nodes_featureids": [0, 1]}, "test feature 1, but the input has only 1"),
        ({"nodes_featureids": [0, -1]}, "no feature -1"),
        ({"nodes_trueleafs": [0]}, "'nodes_trueleafs' must have 2"),
        ({"post_transform": 9}, "'post_transform' is 9"),
    ],
)
def test_bad_trees_are_refused(changes, message):
    x = np.zeros([1, 1], np.float32)
    with pytest.raises(rabbet.Error, match=message):
        rabbet.load(one_node("TreeEnsemble", x, opset=5, **member_tree(**changes))).run({"x": x})


WORDS, NUMBERS = np.array([["b", "é"], ["", "a"]], object), np.int64([[7, 0], [1, -3]])
FLOATS = np.float32([[1.5, np.nan], [-0.0, 2]])
PAIRS = {"cats_strings": ["a", "é"], "cats_int64s": [7, 1]}


@pytest.mark.parametrize(
    ("op", "x", "opset", "attributes"),
    [
        ("CategoryMapper", WORDS, 1, PAIRS),
        ("CategoryMapper", NUMBERS, 1, PAIRS | {"default_string": "?"}),
        ("LabelEncoder", WORDS, 1, {"classes_strings": ["é", "a"], "default_int64": 9}),
        ("LabelEncoder", NUMBERS, 1, {"classes_strings": ["é", "a"]}),
        (
            "LabelEncoder",
            FLOATS,
            4,
            {"keys_floats": [np.nan, 0], "values_strings": ["none", "zero"]},
        ),
        ("LabelEncoder", NUMBERS, 2, {"keys_int64s": [1, 7], "values_floats": [0.5, 2.0]}),
        ("OneHotEncoder", NUMBERS, 1, {"cats_int64s": [1, 7]}),
        ("OneHotEncoder", np.float32([[1.5, 7]]), 1, {"cats_int64s": [1, 7]}),
        ("Imputer", FLOATS, 1, {"imputed_value_floats": [3.0], "replaced_value_float": 1.5}),
        ("Scaler", NUMBERS, 1, {"offset": [0.5], "scale": [2.0]}),
        ("Normalizer", np.float32([[0, 0], [-4, 2]]), 1, {"norm": "MAX"}),
        ("FeatureVectorizer", NUMBERS, 1, {"inputdimensions": [3]}),
        ("ZipMap", FLOATS, 1, {"classlabels_int64s": [9, 2]}),
    ],
)
def test_features_and_categories(op, x, opset, attributes):
    source = one_node(op, x, opset, **attributes)
    assert_same(rabbet.load(source).run({"x": x}), ort_run(source, {"x": x}))


def test_imputing_integers():
    source = one_node("Imputer", NUMBERS, imputed_value_int64s=[5, 6])
    assert_same(*rabbet.load(source).run({"x": NUMBERS}).values(), np.int64([[7, 6], [1, -3]]))


def test_an_unknown_category_is_named():
    source = one_node("OneHotEncoder", WORDS, cats_strings=["a", "b", ""], zeros=0)
    with pytest.raises(rabbet.Error, match="'é' is not among"):
        rabbet.load(source).run({"x": WORDS})


@pytest.mark.parametrize(
    ("form", "to", "values", "row"),
    [
        ("DENSE", "FLOAT", ["1.5", "-2", "7"], [7, 1.5, -2]),
        ("DENSE", "STRING", [1.5, -2.0, 7.0], ["7.000000", "1.500000", "-2.000000"]),
        ("SPARSE", "INT64", [1.5, -2.0, 7.0], [7, 0, 0, 1, 0]),
    ],
)
def test_a_map_becomes_a_row(form, to, values, row):
    held = helper.make_tensor_type_proto(
        TensorProto.STRING if values[0] == "1.5" else TensorProto.FLOAT, []
    )
    x = helper.make_value_info("x", helper.make_map_type_proto(TensorProto.INT64, held))
    y = helper.make_tensor_value_info("y", getattr(TensorProto, to), None)
    node = helper.make_node(
        "CastMap", ["x"], ["y"], domain=ML, cast_to=f"TO_{to}", map_form=form, max_map=5
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(ML, 1)]
    source = helper.make_model(
        helper.make_graph([node], "g", [x], [y]), opset_imports=opsets, ir_version=10
    ).SerializeToString()
    feeds = {"x": dict(zip([3, 9, 0], values, strict=True))}
    assert rabbet.load(source).run(feeds)["y"].tolist() == [row]
