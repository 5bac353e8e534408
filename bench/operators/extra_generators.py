"""ONNX's operators for tables (`ml.`), and those that only ONNX Runtime's tools write (`ms.`)."""

from typing import Any

import numpy as np

from bench.operators.draw import BYTES, Draw, Generators, Node, Tensor

draws = Generators()
draws.leave_out(
    "RegexFullMatch StringConcat StringNormalizer StringSplit ms.Tokenizer ml.CastMap "
    "ml.CategoryMapper ml.DictVectorizer ml.ZipMap",
    "its time is that of turning Python's objects into strings or maps",
)
draws.leave_out(
    "ml.TreeEnsemble ml.TreeEnsembleClassifier ml.TreeEnsembleRegressor",
    "the suite `trees` times trained ones",
)
draws.leave_out(
    "preview.FlexAttention training.Adagrad training.Adam training.Gradient training.Momentum "
    "ms.BiasAdd ms.BiasSplitGelu ms.GemmFastGelu ms.GroupNorm ms.NhwcConv ms.RelativePositionBias "
    "ms.SkipGroupNorm",
    "ONNX Runtime lacks it on the CPU",
)
draws.leave_out(
    "nchwc.AveragePool nchwc.Conv nchwc.GlobalAveragePool nchwc.GlobalMaxPool nchwc.MaxPool "
    "nchwc.ReorderInput nchwc.ReorderOutput nchwc.Upsample",
    "its layout cancels against its neighbours', so alone it says nothing",
)


def _table(d: Draw) -> Tensor:
    features = d.length(d.about(4, 200))
    return d.tensor([max(1, d.size // features), features])


def _numbers(d: Draw, count: int, low: float = -0.2, high: float = 0.2) -> list[float]:
    return list(d.random.uniform(low, high, count))


@draws("ml.Binarizer ml.Imputer ml.Normalizer ml.Scaler ml.FeatureVectorizer")
def _features(d: Draw) -> Node:
    features = (x := _table(d)).shape[1]
    attributes: dict[str, dict[str, Any]] = {
        "Imputer": {"imputed_value_floats": _numbers(d, features), "replaced_value_float": np.nan},
        "Normalizer": {"norm": d.pick("L1", "L2", "MAX")},
        "Scaler": {"offset": _numbers(d, features), "scale": _numbers(d, features)},
        "FeatureVectorizer": {"inputdimensions": [features + 2]},
    }
    return d.node(x, **attributes.get(d.op, {}))


@draws("ml.ArrayFeatureExtractor")
def _columns(d: Draw) -> Node:
    features = (x := _table(d)).shape[1]
    return d.node(x, d.indices([d.about(1, features)], features).data)


@draws("ml.LabelEncoder ml.OneHotEncoder", "l")
def _categories(d: Draw) -> Node:
    keys = list(range(d.about(2, 100)))
    if d.op == "OneHotEncoder":
        return d.node(d.indices([1 + d.size // len(keys), 1], len(keys)), cats_int64s=keys)
    return d.node(d.indices([d.size], len(keys)), keys_int64s=keys, values_int64s=keys[::-1])


@draws("ml.LinearClassifier ml.LinearRegressor")
def _linear(d: Draw) -> Node:
    x, rows = _table(d), d.about(1, 20)
    model = {"coefficients": _numbers(d, rows * x.shape[1]), "intercepts": _numbers(d, rows)}
    if d.op == "LinearRegressor":
        return d.node(x, targets=rows, **model)
    labels = list(range(max(rows, 2)))
    return d.node(x, classlabels_ints=labels, post_transform="LOGISTIC", results=2, **model)


@draws("ml.SVMClassifier ml.SVMRegressor")
def _support_vectors(d: Draw) -> Node:
    d.size = 1 + d.size // 50
    x, classes, each = _table(d), d.whole(2, 5) if d.op == "SVMClassifier" else 2, d.about(10, 200)
    pairs = classes * (classes - 1) // 2
    model = {
        "kernel_type": d.pick("RBF", "RBF", "LINEAR", "POLY"),
        "kernel_params": [0.2 / x.shape[1], 0.0, 3.0],
        "support_vectors": _numbers(d, classes * each * x.shape[1], -3, 3),
        "coefficients": _numbers(d, (classes - 1) * classes * each),
        "rho": _numbers(d, pairs),
    }
    if d.op == "SVMRegressor":
        return d.node(x, n_supports=classes * each, **model)
    if d.chance():
        model |= {"prob_a": _numbers(d, pairs, -2, -1), "prob_b": _numbers(d, pairs)}
    sizes = {"classlabels_ints": list(range(classes)), "vectors_per_class": [each] * classes}
    return d.node(x, results=2, **sizes, **model)


@draws("ms.CDist", "fd")
def _distances(d: Draw) -> Node:
    rows, depth, columns = d.matrices()
    return d.node(d.tensor([rows, depth]), d.weights(columns, depth), metric="sqeuclidean")


draws("ms.MurmurHash3", "i")(lambda d: d.node(d.indices([d.size], 1000, "i"), positive=0))
draws("ms.Unique")(lambda d: d.node(d.indices([d.size], d.about(2, d.size), "f"), results=3))


@draws("ms.QLinearConv ms.NhwcMaxPool", BYTES)
def _channels_last(d: Draw) -> Node:
    batch, channels, *sides = d.picture()
    x, zero = d.tensor([batch, *sides, channels]), np.array(3, d.type)
    if d.op == "NhwcMaxPool":
        return d.node(x, kernel_shape=[3, 3], strides=[2, 2])
    w = d.weights(d.channels(64), channels, *d.pick([1, 1], [3, 3]), type="b")
    return d.node(x, 0.05, zero, w, 0.01, np.int8(0), 0.1, zero, channels_last=1)


@draws("ms.MatMulBnb4")
def _table_product(d: Draw) -> Node:
    depth, columns = 64 * d.about(1, 16), d.length(d.about(16, 1024))
    weights = d.indices([columns * depth // 2], 256, "B").data, d.weights(columns * depth // 64)
    x = d.tensor([d.about(1, 128), depth])
    return d.node(x, *weights, K=depth, N=columns, block_size=64, quant_type=d.flag())


@draws("ms.MoE ms.QMoE")
def _experts(d: Draw) -> Node:
    rows, width, inner, experts = d.about(1, 128), 64 * d.about(1, 8), 64 * d.about(1, 8), 8
    layers: list[Any] = []
    for n, k in (2 * inner, width), (width, inner):
        codes = d.indices([experts, n, k // 2], 256, "B").data, d.weights(experts, n, k // 32)
        layers += [d.weights(experts, n, k), None] if d.op == "MoE" else [*codes, None]
    more = {"block_size": 32} if d.op == "QMoE" else {}
    operands = d.tensor([rows, width]), d.tensor([rows, experts]), *layers
    return d.node(*operands, k=2, activation_type="swiglu", swiglu_fusion=1, **more)


@draws("ms.DynamicQuantizeLSTM")
def _byte_lstm(d: Draw) -> Node:
    inputs, size = d.length(d.about(8, 256)), d.length(d.about(16, 256))
    x = d.tensor([d.about(1, 100), d.pick(1, 1, 4), inputs], "", -1, 1)
    weights = [d.weights(1, n, 4 * size, type="b") for n in (inputs, size)]
    scales = [np.full(1, 0.002, "f"), np.zeros(1, "b")] * 2
    return d.node(x, *weights, *[None] * 5, *scales, hidden_size=size)


@draws("ms.QAttention", "B")
def _byte_attention(d: Draw) -> Node:
    width = 64 * (heads := d.about(1, 8))
    x, w = d.tensor([d.pick(1, 2), d.about(4, 256), width]), d.weights(width, 3 * width, type="b")
    return d.node(x, w, d.weights(3 * width, type="f"), 0.01, 0.01, num_heads=heads)


@draws("ms.QEmbedLayerNormalization", "B")
def _byte_embeddings(d: Draw) -> Node:
    width, shape = d.length(d.about(32, 768)), [d.pick(1, 4), d.about(4, 256)]
    ids = d.indices(shape, 1000, "i"), d.indices(shape, 2, "i")
    tables = [d.weights(*rows, width) for rows in ([1000], [256], [2], [], [])]
    mask = Tensor(np.ones(shape, "i"))
    return d.node(*ids, *tables, mask, *[0.05] * 5, *[np.uint8(9)] * 5, results=2)
