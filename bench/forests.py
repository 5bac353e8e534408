"""Trains an ensemble of trees, and exports it: `python -m bench.forests NAME FILE`."""

import sys
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble

from bench.models import table_rows

# Each has its trainer's defaults, and so many classes; none for a regressor.
TRAINERS: dict[str, tuple[Any, int]] = {
    "lightgbm": (lightgbm.LGBMRegressor(verbose=-1), 0),
    "lightgbm_classes": (lightgbm.LGBMClassifier(verbose=-1), 5),
    "xgboost": (xgboost.XGBClassifier(), 2),
    "gradient_boosting": (ensemble.GradientBoostingRegressor(max_features=0.3), 0),
    "random_forest": (ensemble.RandomForestRegressor(max_features=0.3, n_jobs=-1), 0),
    "random_forest_classes": (ensemble.RandomForestClassifier(n_jobs=-1), 5),
}


def build(name: str, path: Path) -> None:
    random, (trainer, classes) = np.random.default_rng(0), TRAINERS[name]
    x = table_rows(random, 10_000)
    y = x @ random.standard_normal(x.shape[1]) + 3 * np.sin(3 * x[:, 0]) * x[:, 1]
    if classes:
        y = np.digitize(y, np.quantile(y, np.linspace(0, 1, classes + 1)[1:-1]))
    trainer.set_params(random_state=0).fit(x, y)
    # Without ZipMap, whose dicts would take much of the time.
    inputs = [("X", FloatTensorType([None, x.shape[1]]))]
    if name.startswith("lightgbm"):
        model = onnxmltools.convert_lightgbm(trainer, initial_types=inputs, zipmap=False)
    elif name == "xgboost":
        model = onnxmltools.convert_xgboost(trainer, initial_types=inputs)
    else:
        model = skl2onnx.to_onnx(trainer, x[:1], options={"zipmap": False} if classes else None)
    # onnxmltools says that there is one label, and ONNX Runtime then warns in each run.
    model.graph.output[0].type.tensor_type.shape.dim[0].Clear()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_bytes(model.SerializeToString())
    draft.replace(path)


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
