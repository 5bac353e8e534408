"""What skl2onnx and onnxmltools write by default, against ONNX Runtime and the trainers."""

import importlib

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same
from support.backends import everywhere
from support.onnx_builder import ort_run
from support.trained_models import export, table

pytestmark = pytest.mark.filterwarnings("ignore")
NAMES = np.array(["zebra", "élan", "007"])


def make(path, **options):
    """make("svm.SVC") is one of scikit-learn's."""
    module, _, name = path.rpartition(".")
    module = module if module in ("lightgbm", "xgboost") else f"sklearn.{module}"
    return getattr(importlib.import_module(module), name)(**options)


def agrees(source, feeds, backend="cpu"):
    found = rabbet.load(source, backend).run(feeds)
    assert_same(found, ort_run(source, feeds))
    return list(found.values())


CLASSIFIERS = {
    "linear_model.LogisticRegression": {},
    "linear_model.RidgeClassifier": {},
    "svm.LinearSVC": {},
    "svm.SVC": {"probability": True, "random_state": 0},
    "svm.NuSVC": {"kernel": "poly"},
    "naive_bayes.GaussianNB": {},
    "neighbors.KNeighborsClassifier": {},
    "neural_network.MLPClassifier": {"max_iter": 20, "random_state": 0},
    "ensemble.AdaBoostClassifier": {"n_estimators": 5},
    "ensemble.GradientBoostingClassifier": {"n_estimators": 5},
}


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("classes", [2, 3])
def test_classifiers(name, classes):
    x, y = table(150, classes=classes)
    model = make(name, **CLASSIFIERS[name]).fit(x, NAMES[y] if classes == 3 else y)
    agrees(export(model, x), {"X": table(40, seed=1)[0]})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("linear_model.Ridge", {}),
        ("svm.SVR", {}),
        ("svm.SVR", {"kernel": "sigmoid"}),
        ("svm.SVR", {"kernel": "linear"}),
        ("svm.OneClassSVM", {}),
        ("preprocessing.StandardScaler", {}),
        ("preprocessing.Binarizer", {"threshold": 0.25}),
        ("preprocessing.Normalizer", {"norm": "l1"}),
        ("preprocessing.Normalizer", {"norm": "l2"}),
        ("preprocessing.Normalizer", {"norm": "max"}),
        ("preprocessing.KBinsDiscretizer", {"encode": "onehot-dense"}),
        ("cluster.KMeans", {"n_clusters": 3}),
    ],
)
def test_regressors_and_transformers(name, options):
    x, y = table(150)
    agrees(export(make(name, **options).fit(x, y), x), {"X": table(40, seed=1)[0]})


FORESTS = {
    "tree.DecisionTree": {},
    "ensemble.RandomForest": {"n_estimators": 7},
    "lightgbm.LGBM": {"n_estimators": 9, "verbose": -1, "n_jobs": 1},
    "xgboost.XGB": {"n_estimators": 9, "n_jobs": 1},
}


@everywhere
@pytest.mark.parametrize("name", FORESTS)
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_missing_values_and_ties_go_the_trainers_way(name, classes, backend):
    # skl2onnx does not write which way scikit-learn sends a missing value.
    missing = 0.1 if name.startswith(("lightgbm", "xgboost")) else 0
    x, y = table(800, classes=classes, missing=missing)
    model = make(name + ("Classifier" if classes else "Regressor"), **FORESTS[name]).fit(x, y)
    # Thresholds lie on multiples of a quarter, or halfway between them.
    rows = table(333, missing=missing, seed=1)[0]
    rows[::3, ::2] += 0.125
    found = agrees(export(model, x), {"X": rows}, backend)[-1]
    if classes:
        found = np.float32([list(row.values()) if isinstance(row, dict) else row for row in found])
    expected = model.predict_proba(rows) if classes else model.predict(rows)[:, None]
    assert_same(found, np.float32(expected))


@pytest.mark.parametrize(("features", "trees"), [(100, 40), (100, 3), (5000, 3)])
def test_a_wide_table_is_compared_a_piece_at_a_time(features, trees):
    from sklearn.pipeline import make_pipeline

    x, y = table(600, features)
    x[:, -1] = 0  # The trees then read a slice.
    forest = make("ensemble.ExtraTreesRegressor", n_estimators=trees, random_state=0)
    scaled = make_pipeline(make("preprocessing.StandardScaler"), forest)
    for model in scaled, forest:
        source = export(model.fit(x, y), x)
        for rows in (1, 17, 333):
            agrees(source, {"X": table(rows, features, seed=1)[0]})
    assert rabbet.load(source).plan({"X": (1000, features)})["arena_bytes"] < 1000 * features


def test_a_missing_value_is_no_category():
    known, x = np.float32([[0], [1], [2]]), np.float32([[np.nan], [0], [2]])
    encoder = make("preprocessing.OneHotEncoder", handle_unknown="ignore", sparse_output=False)
    [found] = rabbet.load(export(encoder.fit(known), known)).run({"X": x}).values()
    assert_same(found, np.float32(encoder.transform(x)))
    strict = rabbet.load(export(make("preprocessing.OneHotEncoder").fit(known), known))
    with pytest.raises(rabbet.Error, match="'nan' is not among the categories of node 'OneHot"):
        strict.run({"X": x})


def test_a_label_follows_a_logit_that_is_never_negative():
    x, y = table(800)
    model = make("lightgbm.LGBMClassifier", n_estimators=1, verbose=-1).fit(x, 1 * (y > -0.5))
    leaves = model.predict(x, raw_score=True)
    assert 0 < leaves.min() < 0.5
    label = rabbet.load(export(model, x)).run({"X": x})["label"]
    assert label.tolist() == model.predict(x).tolist()


def test_a_regressor_over_doubles_gives_the_doubles_that_it_declares():
    x, y = map(np.float64, table(300))
    trained = make("tree.DecisionTreeRegressor").fit(x, y)
    model = rabbet.load(export(trained, x))
    [found] = model.run({"X": x}).values()
    assert found.dtype == model.outputs[0].dtype == np.float64
    assert_same(found[:, 0], trained.predict(x))


def test_categories_of_lightgbm():
    x, y = table(800)
    x[:, 0] = np.abs(x[:, 0]) * 4
    model = make("lightgbm.LGBMRegressor", **FORESTS["lightgbm.LGBM"], min_data_per_group=5)
    [found] = agrees(export(model.fit(x, y, categorical_feature=[0]), x), {"X": x})
    assert_same(found[:, 0], np.float32(model.predict(x)))


def test_trees_over_doubles():
    x, y = table(300)
    x = x + np.random.default_rng(0).normal(0, 1e-9, x.shape)
    agrees(
        export(make("ensemble.RandomForestClassifier", n_estimators=3).fit(x, y > 0), x), {"X": x}
    )


TEXTS = np.array(
    ["The cat sat; the cat ran.", "Grüße aus Köln, 2 Mal", "a dog RAN far", "", "dog and cat"] * 4
)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ngram_range": (1, 2), "stop_words": ["the"]},
        {"analyzer": "char", "sublinear_tf": True},
    ],
    ids=str,
)
def test_a_text_pipeline(options):
    from skl2onnx.common.data_types import StringTensorType

    steps = [
        ("words", make("feature_extraction.text.TfidfVectorizer", **options)),
        ("model", make("linear_model.LogisticRegression")),
    ]
    pipeline = make("pipeline.Pipeline", steps=steps).fit(TEXTS, NAMES[np.arange(20) % 5 % 3])
    settings = {id(steps[0][1]): {"locale": "C.UTF-8"}}
    source = export(
        pipeline, TEXTS, initial_types=[("X", StringTensorType([None, 1]))], options=settings
    )
    for texts in TEXTS[:5], ["KÖLN cat, unseen words"], ["the"]:
        agrees(source, {"X": np.array(texts, object)[:, None]})


def test_columns_of_several_types():
    from skl2onnx.common import data_types as types

    numbers = table(60, features=2, missing=0.2)[0]
    columns = {"town": NAMES[np.arange(60) % 3], "rooms": np.arange(60) % 4, "area": numbers[:, 0]}
    parts = [
        ("hot", make("preprocessing.OneHotEncoder", handle_unknown="ignore"), [0]),
        ("rank", make("preprocessing.OrdinalEncoder"), [1]),
        ("fill", make("impute.SimpleImputer"), [2]),
    ]
    steps = [
        ("columns", make("compose.ColumnTransformer", transformers=parts)),
        ("model", make("linear_model.Ridge")),
    ]
    rows = np.array(list(zip(*columns.values(), strict=True)), object)
    pipeline = make("pipeline.Pipeline", steps=steps).fit(rows, np.arange(60) % 7)
    kinds = types.StringTensorType, types.Int64TensorType, types.FloatTensorType
    inputs = [(name, kind([None, 1])) for name, kind in zip(columns, kinds, strict=True)]
    feeds = {name: column[:, None].copy() for name, column in columns.items()}
    feeds["town"][0] = "new"
    agrees(export(pipeline, rows, initial_types=inputs), feeds)


def test_a_dict_of_features():
    from skl2onnx.common import data_types as types

    model = make("feature_extraction.DictVectorizer").fit([{"a": 1, "é": 2}, {"c": 3}])
    inputs = [("X", types.DictionaryType(types.StringTensorType([1]), types.FloatTensorType([1])))]
    [found] = agrees(
        export(model, np.zeros(1), initial_types=inputs), {"X": {"é": 0.5, "unseen": 2.0}}
    )
    assert found.tolist() == [[0, 0, 0.5]]
