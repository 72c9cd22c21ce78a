"""Embedding bags as TensorFlow spells them: sparse lookups, segments and multi-hot products."""

import numpy as np
import pytest

from bag_graphs import library_calls, load_with_graph, random_table
from tensorflow_models import assert_same, tf

ROWS = 300
TABLE = random_table(ROWS, 21)
SPARSE = {
    "indices": tf.TensorSpec([None, 2], tf.int64),
    "ids": tf.TensorSpec([None], tf.int64),
    "weights": tf.TensorSpec([None], tf.float32),
    "shape": tf.TensorSpec([2], tf.int64),
}
SEGMENTS = {"ids": tf.TensorSpec([None], tf.int32), "rows": tf.TensorSpec([None], tf.int32)}
COMBINERS = ("sum", "mean", "sqrtn")


def save(folder, function, specs):
    module = tf.Module()
    named = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()]
    module.serve = tf.function(function, input_signature=named, autograph=False)
    tf.saved_model.save(module, folder / "model", module.serve)
    return module.serve, folder / "model"


def sparse_request(lengths, shuffled=False):
    """Some ids and some weights are negative."""
    rng = np.random.default_rng(len(lengths))
    pairs = [(row, k) for row, length in enumerate(lengths) for k in range(length)]
    indices = np.int64(pairs).reshape(-1, 2)
    return {
        "indices": rng.permutation(indices) if shuffled else indices,
        "ids": rng.integers(-ROWS // 4, ROWS, len(pairs)),
        "weights": rng.uniform(-0.5, 2, len(pairs)).astype(np.float32),
        "shape": np.int64([len(lengths), max(lengths, default=0)]),
    }


def safe_lookups(indices, ids, weights, shape):
    ids, weights = (tf.SparseTensor(indices, values, shape) for values in (ids, weights))
    look_up, table = tf.nn.safe_embedding_lookup_sparse, tf.constant(TABLE)
    return {
        **{c: look_up(table, ids, combiner=c) for c in COMBINERS},
        **{f"weighted_{c}": look_up(table, ids, weights, combiner=c) for c in COMBINERS},
        "default": look_up(table, ids, default_id=5),
        "weighted_default": look_up(table, ids, weights, default_id=5),
        "wide": look_up(tf.constant(TABLE[:, :1]), ids, combiner="sum"),
    }


@pytest.fixture(scope="module")
def safe(tilewright, tmp_path_factory):
    folder = tmp_path_factory.mktemp("safe")
    serve, path = save(folder, safe_lookups, SPARSE)
    return serve, path, *load_with_graph(tilewright, path, folder)


def test_safe_lookups_leave_one_call_for_each_width(safe):
    calls = library_calls(safe[3])
    assert sorted(calls) == ["group_entries"] * 2 + ["pool_bags"] * 2


@pytest.mark.parametrize("options", [None, {"device": "reference"}])
def test_safe_lookups_match_tensorflow(tilewright, safe, options):
    serve, path, model, _ = safe
    model = tilewright.load(path, **options) if options else model
    for lengths in ([3, 0, 1, 70, 1, 1, 0], [0, 0], [4], [], [2] * 200):
        for shuffled in (False, True):
            request = sparse_request(lengths, shuffled)
            assert_same(model.run(request), serve(**request))


def test_a_long_weighted_mean_keeps_its_digits(safe):
    request = sparse_request([200_000])
    request["ids"] = request["ids"] % 3
    weights = np.maximum(request["weights"], 0).astype(np.float64)
    exact = weights @ TABLE[request["ids"]] / weights.sum()
    np.testing.assert_allclose(safe[2].run(request)["weighted_mean"][0], exact, atol=2e-7)


def test_errors_name_the_input_and_the_row(tilewright, safe):
    request = sparse_request([2, 0, 3])
    request["ids"][3] = ROWS
    with pytest.raises(tilewright.Error, match=f"row 2 of input 'ids', index {ROWS} at position 3"):
        safe[2].run(request)
    request["ids"][3], request["indices"][3, 0] = 1, 3
    with pytest.raises(
        tilewright.Error, match=r"index 3 at .*\[0, 3\) of rows, in input 'indices'"
    ):
        safe[2].run(request)


def test_lookups_that_are_not_plain(tilewright, tmp_path):
    def lookups(indices, ids, weights, shape):
        sparse = tf.SparseTensor(indices, ids, shape)
        look_up, table = tf.nn.safe_embedding_lookup_sparse, tf.constant(TABLE)
        deeper = tf.sparse.expand_dims(sparse, 1)
        twice = tf.sparse.fill_empty_rows(tf.sparse.fill_empty_rows(sparse, 2)[0], 3)
        return {
            "clipped": look_up(table, sparse, max_norm=0.5),
            "sharded": look_up([table[:150], table[150:]], sparse),
            "half": tf.cast(
                look_up(tf.constant(np.float16(TABLE > 0)), sparse, None, "sum"), "float32"
            ),
            "deeper": look_up(table, deeper),
            "filled": twice[0].values,
            "never_empty": twice[1],
            "product": tf.sparse.sparse_dense_matmul(
                tf.SparseTensor(indices, weights, [shape[0], ROWS]), table
            ),
        }

    serve, path = save(tmp_path, lookups, SPARSE)
    model = tilewright.load(path)
    for request in map(sparse_request, ([3, 0, 1, 40, 0], [2])):
        assert_same(model.run(request), serve(**request))


def test_segments_of_gathered_rows(tilewright, tmp_path):
    def segments(ids, rows):
        picked, order = tf.gather(TABLE, ids), tf.argsort(rows, stable=True)
        distinct, positions = tf.unique(tf.gather(ids, order))
        ascending = tf.maximum(tf.gather(rows, order), 0)
        return {
            "sum": tf.math.unsorted_segment_sum(picked, rows, 6),
            "max": tf.math.unsorted_segment_max(picked, rows, 6),
            "sorted_max": tf.math.segment_max(tf.gather(picked, order), ascending),
            "unique": tf.sparse.segment_sqrt_n(tf.gather(TABLE, distinct), positions, ascending),
        }

    serve, path = save(tmp_path, segments, SEGMENTS)
    model, graph = load_with_graph(tilewright, path, tmp_path)
    assert {"unique", "scatter_sum", "scatter_max"}.isdisjoint(library_calls(graph))
    rng = np.random.default_rng(0)
    for count in (90, 1, 0):
        request = {"ids": rng.integers(0, 20, count), "rows": rng.choice([-1, 0, 2, 4], count)}
        request = {name: np.int32(array) for name, array in request.items()}
        assert_same(model.run(request), serve(**request))


def test_products_with_bincounts(tilewright, tmp_path):
    def products(ids, weights):
        def product(**options):
            hot = tf.math.bincount(ids, None, ROWS, ROWS, tf.float32, axis=-1, **options)
            return hot @ TABLE

        weighted = tf.math.bincount(ids, weights, ROWS, ROWS, axis=-1)
        return {"counts": product(), "any": product(binary_output=True), "w": weighted @ TABLE}

    specs = {"ids": tf.TensorSpec([None, 6], tf.int32), "weights": tf.TensorSpec([None, 6])}
    serve, path = save(tmp_path, products, specs)
    model, graph = load_with_graph(tilewright, path, tmp_path)
    assert set(library_calls(graph)) == {"group_entries", "pool_bags"}
    ids = np.int32([[5, 5, 7, 5, 0, 299], [300, 999, 1, 1, 1, 1], [300] * 6])
    request = {"ids": ids, "weights": random_table(3, 6)}
    assert_same(model.run(request), serve(**request))
    with pytest.raises(tilewright.Error, match="index -5"):
        model.run({**request, "ids": -ids})
