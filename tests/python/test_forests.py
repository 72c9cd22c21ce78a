"""ONNX's tree operators on random forests, against ONNX Runtime."""

from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnx_models import assert_same, runtime_results

FEATURES = 4
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
MEMBER = len(MODES)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]


def samples(random, rows, dtype):
    x = random.integers(0, 12, (rows, FEATURES)).astype(dtype)
    if x.dtype.kind == "f":
        x[random.random(x.shape) < 0.1] = np.nan
    return x


def model_of(operator, dtype, attributes):
    outputs = ["label", "y"] if operator.endswith("Classifier") else ["y"]
    node = helper.make_node(operator, ["x"], outputs, "trees", domain="ai.onnx.ml", **attributes)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [node],
        "forest",
        [helper.make_tensor_value_info("x", element, ["N", FEATURES])],
        [onnx.ValueInfoProto(name=name) for name in outputs],
    )
    version = 5 if operator == "TreeEnsemble" else 3
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def listed_trees(random, trees, targets, prefix):
    """The attributes of a classifier or a regressor. A sum of its weights lies between 0 and 1."""
    lists = defaultdict(list)

    def add(**entries):
        for name, entry in entries.items():
            lists[name].append(entry)

    for tree in range(trees):
        count, node = 1, 0
        while node < count:
            is_leaf = count > 40 or random.random() < 0.2
            add(
                nodes_treeids=tree,
                nodes_nodeids=node,
                nodes_modes="LEAF" if is_leaf else str(random.choice(MODES)),
                nodes_featureids=random.integers(FEATURES),
                nodes_values=float(random.integers(12)),
                nodes_missing_value_tracks_true=random.integers(2),
                nodes_truenodeids=0 if is_leaf else count,
                nodes_falsenodeids=0 if is_leaf else count + 1,
            )
            for target in range(targets if is_leaf else 0):
                vote = {"treeids": tree, "nodeids": node, "ids": target}
                vote["weights"] = random.uniform(0.1, 0.9) / trees
                add(**{f"{prefix}_{name}": entry for name, entry in vote.items()})
            count, node = count + (0 if is_leaf else 2), node + 1
    return dict(lists)


def ensemble(random, trees, targets, dtype):
    """The attributes of a TreeEnsemble."""
    lists = defaultdict(list)
    members = []
    for _ in range(trees):
        node = len(lists["nodes_modes"])
        lists["tree_roots"].append(node)
        end, count = node + 15, node + 1
        while node < count:
            mode = MEMBER if node == 0 else random.integers(MEMBER + 1)
            if mode == MEMBER:
                members += [*random.choice(12, 3, replace=False), np.nan]
            lists["nodes_modes"].append(mode)
            lists["nodes_splits"].append(random.integers(12))
            lists["nodes_featureids"].append(random.integers(FEATURES))
            lists["nodes_missing_value_tracks_true"].append(random.integers(2))
            for side in ("true", "false"):
                is_leaf = count >= end or random.random() < 0.3
                lists[f"nodes_{side}leafs"].append(int(is_leaf))
                lists[f"nodes_{side}nodeids"].append(
                    len(lists["leaf_weights"]) if is_leaf else count
                )
                if is_leaf:
                    lists["leaf_weights"].append(random.uniform(-1, 1))
                    lists["leaf_targetids"].append(random.integers(targets))
                count += not is_leaf
            node += 1
    lists["membership_values"] = members
    for name in ("nodes_modes", "nodes_splits", "leaf_weights", "membership_values"):
        array = np.array(lists[name], np.uint8 if name == "nodes_modes" else dtype)
        lists[name] = numpy_helper.from_array(array)
    return {**lists, "n_targets": targets}


def compare(tilewright, tmp_path, model, random, dtype, **options):
    onnx.save(model, tmp_path / "model.onnx")
    ours = tilewright.load(tmp_path / "model.onnx", **options)
    # ONNX Runtime's probit cancels to three digits near a probability of one half.
    atol = 2e-3 if any(a.s == b"PROBIT" for a in model.graph.node[0].attribute) else 1e-5
    for rows in (1, 150):
        inputs = {"x": samples(random, rows, dtype)}
        assert_same(list(ours.run(inputs).values()), runtime_results(model, inputs), atol)
    assert len(ours.run({"x": samples(random, 0, dtype)})["y"]) == 0
    return ours


@pytest.mark.parametrize("seed", range(10))
def test_a_regressor(tilewright, tmp_path, seed):
    random = np.random.default_rng(seed)
    dtype = ["float32", "float64"][seed % 2]
    attributes = listed_trees(random, 9, 3, "target") | {
        "n_targets": 3,
        "base_values": [0.01, 0.02, 0.03],
        "aggregate_function": AGGREGATES[seed % 4],
        "post_transform": TRANSFORMS[seed % 5],
    }
    if seed % 4 == 1:
        for name in ("nodes_values", "target_weights", "base_values"):
            tensor = numpy_helper.from_array(np.array(attributes.pop(name), dtype))
            attributes[f"{name}_as_tensor"] = tensor
    model = model_of("TreeEnsembleRegressor", dtype, attributes)
    compare(tilewright, tmp_path, model, random, dtype)


@pytest.mark.parametrize("seed", range(5))
def test_a_classifier(tilewright, tmp_path, seed):
    random = np.random.default_rng(seed)
    dtype = ["float32", "int64", "float64"][seed % 3]
    attributes = listed_trees(random, 7, 3, "class") | {
        "classlabels_int64s": [5, 3, 9],
        "post_transform": TRANSFORMS[seed],
    }
    model = model_of("TreeEnsembleClassifier", dtype, attributes)
    compare(tilewright, tmp_path, model, random, dtype)


@pytest.mark.parametrize("seed", range(8))
def test_a_tree_ensemble(tilewright, tmp_path, seed):
    random = np.random.default_rng(seed)
    dtype = ["float32", "float64"][seed // 4]
    attributes = ensemble(random, 6, 3, dtype)
    attributes["aggregate_function"] = seed % 4
    compare(tilewright, tmp_path, model_of("TreeEnsemble", dtype, attributes), random, dtype)


@pytest.mark.parametrize("name", ["SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
def test_an_ensembles_transforms_have_the_numbers_of_the_specification(tilewright, tmp_path, name):
    # ONNX Runtime exchanges the first two.
    random = np.random.default_rng(0)
    attributes = ensemble(random, 2, 4, "float32")
    inputs = {"x": samples(random, 20, "float32")}
    (scores,) = runtime_results(model_of("TreeEnsemble", "float32", attributes), inputs)
    powers = np.exp(scores) * (scores != 0 if name == "SOFTMAX_ZERO" else 1)
    expected = powers / (1 + powers if name == "LOGISTIC" else powers.sum(1, keepdims=True))
    attributes["post_transform"] = TRANSFORMS.index(name)
    onnx.save(model_of("TreeEnsemble", "float32", attributes), tmp_path / "model.onnx")
    assert_same([tilewright.load(tmp_path / "model.onnx").run(inputs)["y"]], [expected])


def test_a_large_forest_and_its_compiled_file(tilewright, tmp_path):
    random = np.random.default_rng(0)
    model = model_of("TreeEnsemble", "float32", ensemble(random, 1100, 2, "float32"))
    ours = compare(tilewright, tmp_path, model, random, "float32", threads=1)
    ours.save(tmp_path / "model.twm")
    inputs = {"x": samples(random, 300, "float32")}
    saved = tilewright.load(tmp_path / "model.twm", threads=3)
    assert saved.run(inputs)["y"].tobytes() == ours.run(inputs)["y"].tobytes()


def test_a_very_deep_tree(tilewright, tmp_path):
    depth = 50_000
    attributes = {
        "tree_roots": [0],
        "n_targets": 1,
        "nodes_modes": numpy_helper.from_array(np.zeros(depth, np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.arange(depth, dtype=np.float32)),
        "nodes_featureids": [0] * depth,
        "nodes_trueleafs": [1] * depth,
        "nodes_truenodeids": range(depth),
        "nodes_falseleafs": [0] * (depth - 1) + [1],
        "nodes_falsenodeids": range(1, depth + 1),
        "leaf_targetids": [0] * (depth + 1),
        "leaf_weights": numpy_helper.from_array(np.arange(depth + 1, dtype=np.float32)),
    }
    onnx.save(model_of("TreeEnsemble", "float32", attributes), tmp_path / "model.onnx")
    x = np.tile(np.array([[-1], [6.5], [1e9]], np.float32), FEATURES)
    assert tilewright.load(tmp_path / "model.onnx").run({"x": x})["y"].tolist() == [
        [0],
        [7],
        [depth],
    ]


def test_a_gpu_project_holds_a_forest(cli, tmp_path):
    attributes = ensemble(np.random.default_rng(0), 3, 2, "float32")
    onnx.save(model_of("TreeEnsemble", "float32", attributes), tmp_path / "model.onnx")
    options = ["--target", "cuda:sm_90", "--shape", f"x=8,{FEATURES}"]
    cli("compile", tmp_path / "model.onnx", *options, "--emit-source", tmp_path / "project")
    assert (tmp_path / "project/CMakeLists.txt").is_file()


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"nodes_trueleafs": 0, "nodes_truenodeids": 0}, "cycle"),
        ({"nodes_trueleafs": 0, "nodes_truenodeids": 999}, "no node 999"),
        ({"nodes_falseleafs": 1, "nodes_falsenodeids": -1}, "no leaf -1"),
        ({"tree_roots": 999}, "no node 999"),
        ({"leaf_targetids": 2}, "no target 2"),
        ({"nodes_featureids": -3}, "no feature -3"),
        ({"nodes_featureids": FEATURES}, f"feature {FEATURES}"),
    ],
)
def test_a_damaged_ensemble_is_refused(cli, tmp_path, changes, complaint):
    attributes = ensemble(np.random.default_rng(0), 3, 2, "float32")
    for name, value in changes.items():
        attributes[name][0] = value
    onnx.save(model_of("TreeEnsemble", "float32", attributes), tmp_path / "model.onnx")
    message = cli("compile", tmp_path / "model.onnx", status=2).stderr
    assert complaint in message
    assert "'trees'" in message
