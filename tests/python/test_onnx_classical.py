"""scikit-learn's models, exported by skl2onnx, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, neural_network, preprocessing
from sklearn.pipeline import make_pipeline

from onnx_models import assert_same, runtime_results

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(9)
X = RANDOM.standard_normal((200, 7), np.float32)
NUMBER = X[:, 0] * X[:, 1] + X[:, 2]
TWO, THREE = (NUMBER > 0).astype(np.int64), np.digitize(NUMBER, [-0.5, 0.5]) * 10
WORDS = np.array(["low", "high"])[TWO]
HOLES = np.where(RANDOM.random(X.shape) < 0.1, np.float32("nan"), X)
CODES = RANDOM.integers(0, 5, (200, 2))
SMALL = {"n_estimators": 7, "random_state": 0}

CASES = {
    "scaled logistic": (
        [preprocessing.StandardScaler(), linear_model.LogisticRegression()],
        X,
        TWO,
    ),
    "multinomial": ([preprocessing.Normalizer(), linear_model.LogisticRegression()], X, THREE),
    "imputed ridge": ([impute.SimpleImputer(), linear_model.Ridge()], HOLES, NUMBER),
    "binarized": ([preprocessing.Binarizer(threshold=0.3), linear_model.Ridge()], X, NUMBER),
    "categories": (
        [preprocessing.OneHotEncoder(handle_unknown="ignore"), linear_model.Ridge()],
        CODES,
        NUMBER,
    ),
    "perceptron": ([neural_network.MLPClassifier((9,), max_iter=5, random_state=0)], X, THREE),
    "binary forest": ([ensemble.RandomForestClassifier(**SMALL)], X, WORDS),
    "forest": ([ensemble.RandomForestClassifier(**SMALL)], X, THREE),
    "tied votes": (
        [ensemble.ExtraTreesClassifier(70, bootstrap=True, max_samples=9, random_state=0)],
        X,
        THREE,
    ),
    "forest with holes": ([ensemble.RandomForestRegressor(**SMALL)], HOLES, NUMBER),
    "binary boosting": ([ensemble.GradientBoostingClassifier(**SMALL)], X, TWO),
    "boosting": ([ensemble.GradientBoostingClassifier(**SMALL)], X, THREE),
    "boosted regression": ([ensemble.GradientBoostingRegressor(**SMALL)], X, NUMBER),
}


def exported(name):
    steps, x, y = CASES[name]
    return to_onnx(make_pipeline(*steps).fit(x, y), x[:1]), x


@pytest.mark.parametrize("name", CASES)
def test_a_pipeline(tilewright, tmp_path, name):
    model, x = exported(name)
    onnx.save(model, tmp_path / "model.onnx")
    results = tilewright.load(tmp_path / "model.onnx").run({"X": x}).values()
    for result, expected in zip(results, runtime_results(model, {"X": x}), strict=True):
        if isinstance(expected, list):
            rows = [[row[label] for label in sorted(row)] for row in expected]
            assert_same([result], [np.array(rows, np.float32)])
        elif expected.dtype == object:
            assert result.astype(str).tolist() == expected.tolist()
        else:
            assert_same([result], [expected])


@pytest.mark.parametrize("name", ["binary forest", "multinomial"])
def test_a_session_gives_labels_and_dictionaries(tilewright, name):
    model, x = exported(name)
    labels, maps = tilewright.InferenceSession(model.SerializeToString()).run(None, {"X": x})
    expected_labels, expected_maps = runtime_results(model, {"X": x})
    assert labels.tolist() == expected_labels.tolist()
    assert maps == [pytest.approx(row, abs=1e-5) for row in expected_maps]


@pytest.mark.parametrize(
    ("attribute", "value", "complaint"),
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_truenodeids", 9999, "has no node 9999"),
        ("nodes_featureids", 7, "feature 7"),
        ("target_ids", 1, "no target 1"),
    ],
)
def test_a_damaged_tree_is_refused(cli, tmp_path, attribute, value, complaint):
    model, _ = exported("boosted regression")
    next(a for a in model.graph.node[0].attribute if a.name == attribute).ints[0] = value
    onnx.save(model, tmp_path / "model.onnx")
    assert complaint in cli("compile", tmp_path / "model.onnx", status=2).stderr
