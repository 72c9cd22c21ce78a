"""LightGBM models of 300 trees on 50 features, with missing values, converted to ONNX."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnxmltools
from onnxmltools.convert.common.data_types import FloatTensorType

from case_files import Arrays, write_request

FEATURES, CATEGORICAL, MISSING_SHARE = 50, 4, 0.03
TRAINING: dict[str, Any] = {
    "n_estimators": 300,
    "max_bin": 63,
    "learning_rate": 0.05,
    "random_state": 0,
    "n_jobs": 1,
    "verbose": -1,
}


def _data(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Features, and a noisy function of them."""
    rng = np.random.default_rng(rows)
    x = rng.standard_normal((rows, FEATURES), np.float32)
    x[:, :CATEGORICAL] = rng.integers(0, 30, (rows, CATEGORICAL))
    y = np.sin(x[:, 0]) + np.cos(2 * x[:, 1]) + x[:, 4] * x[:, 5] + 0.4 * np.tanh(x[:, 6:30]).sum(1)
    x[:, CATEGORICAL:][rng.random((rows, FEATURES - CATEGORICAL)) < MISSING_SHARE] = np.nan
    return x, y + rng.normal(0, 0.7, rows)


def _write(folder: Path, booster: Any, outputs: Callable[[np.ndarray], Arrays]) -> None:
    """`outputs` turns a column of LightGBM's predictions into the ONNX model's outputs."""
    booster.save_model(folder / "model.txt")
    model = onnxmltools.convert_lightgbm(
        booster,
        initial_types=[("x", FloatTensorType([None, FEATURES]))],
        zipmap=False,
        target_opset=15,
    )
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    for batch in (1, 256, 500):
        x, _ = _data(batch)
        predictions = booster.predict(x, num_threads=1).astype(np.float32)
        write_request(folder, f"b{batch}", {"x": x}, outputs(predictions[:, None]))


def gbdt(folder: Path) -> None:
    """A classifier, with 63 leaves a tree."""
    x, y = _data(20_000)
    booster = lightgbm.LGBMClassifier(num_leaves=63, **TRAINING).fit(x, y > 0).booster_
    _write(folder, booster, lambda p: {"probabilities": np.hstack([1 - p, p])})


def gbdt_cat(folder: Path) -> None:
    """LambdaRank, with 31 leaves a tree and categorical splits."""
    queries, documents = 200, 20
    x, y = _data(queries * documents)
    ranker = lightgbm.LGBMRanker(num_leaves=31, **TRAINING).fit(
        x,
        np.digitize(y, [-1, 0.5, 2]),
        group=[documents] * queries,
        categorical_feature=list(range(CATEGORICAL)),
    )
    _write(folder, ranker.booster_, lambda scores: {"variable": scores})
