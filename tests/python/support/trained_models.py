"""Models that scikit-learn, LightGBM and XGBoost train, as their usual exporters write them."""

import numpy as np


def table(rows, features=8, classes=0, missing=0.0, seed=0):
    """float32 features, many of which tie, and their classes or else a number to predict."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, features)).astype(np.float32)
    x[:, ::2] = np.round(x[:, ::2] * 4) / 4
    weights = np.random.default_rng(features).standard_normal(features)
    y = x @ weights / np.sqrt(features) + np.sin(3 * x[:, 0]) * x[:, 1] + rng.normal(0, 0.3, rows)
    x[rng.random(x.shape) < missing] = np.nan
    if classes:
        return x, np.digitize(y, np.quantile(y, np.linspace(0, 1, classes + 1)[1:-1]))
    return x, y.astype(np.float32)


def export(model, sample, **options):
    """The bytes of a trained model whose input `X` is like `sample`."""
    maker = type(model).__module__.partition(".")[0]
    if maker == "sklearn":
        import skl2onnx

        return skl2onnx.to_onnx(model, sample[:1], **options).SerializeToString()
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    convert = getattr(onnxmltools, f"convert_{maker}")
    inputs = [("X", FloatTensorType([None, sample.shape[1]]))]
    return convert(model, initial_types=inputs, **options).SerializeToString()
