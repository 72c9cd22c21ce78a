"""Stateful random operators, and the `seed` option."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

X = {"x": np.zeros(8, np.float32)}
TWINS = "a = RandomNormalLike(x) b = RandomNormalLike(x) c = RandomUniform<shape=[8]>()"


def write(folder, nodes, outputs, inputs="float[N] x"):
    path = folder / "model.onnx"
    text = f'<ir_version: 9, opset_import: ["" : 18]> g ({inputs}) => ({outputs}) {{ {nodes} }}'
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def draws(model, count=3):
    """A row for each output of each request."""
    return np.array([value for _ in range(count) for value in model.run(X).values()])


def all_differ(values):
    return len(np.unique(values)) == np.size(values)


def test_each_node_request_and_load_draws_anew(tilewright, tmp_path):
    path = write(tmp_path, TWINS, "a, b, c")
    rows = np.concatenate([draws(tilewright.load(path)) for _ in range(2)])
    assert len(np.unique(rows, axis=0)) == len(rows)


def test_a_seed_repeats_on_every_way_in(tilewright, cli, tmp_path):
    path = write(tmp_path, TWINS, "a, b, c")
    model = tilewright.load(path, seed=0)
    expected = draws(model)
    assert all_differ(expected)
    assert all_differ([expected, draws(tilewright.load(path, seed=1))])
    saved = tmp_path / "model.twm"
    cli("compile", path, "-o", saved)
    for other in (
        tilewright.load(path, config={"seed": 0}, device="reference"),
        tilewright.load(saved, seed=0),
        pickle.loads(pickle.dumps(model)),
    ):
        np.testing.assert_array_equal(draws(other), expected)
    assert not np.array_equal(draws(tilewright.load(saved)), draws(tilewright.load(saved)))

    np.savez(tmp_path / "in.npz", **X)
    cli("run", saved, "--inputs", tmp_path / "in.npz", "--seed", 0, "--save", tmp_path / "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["a"], expected[0])
    cli("verify", path, "--inputs", tmp_path / "in.npz")
    assert "seed" in cli("run", path, "--seed", "x", status=2).stderr


def test_many_callers_share_out_one_sequence(tilewright, tmp_path):
    path = write(tmp_path, "y = RandomNormalLike(x)", "y")
    model = tilewright.load(path, seed=3)
    with ThreadPoolExecutor(4) as pool:
        rows = np.concatenate(list(pool.map(lambda _: draws(model, 50), range(4))))
    alone = draws(tilewright.load(path, seed=3), 200)
    assert sorted(map(tuple, rows)) == sorted(map(tuple, alone))


def test_a_nodes_own_seed_repeats_from_load_to_load(tilewright, tmp_path):
    path = write(tmp_path, "y = RandomNormalLike<seed=4.0>(x)", "y")
    first, second = (draws(tilewright.load(path)) for _ in range(2))
    assert all_differ(first) and np.array_equal(first, second)


def test_distributions(tilewright, tmp_path):
    nodes = """
        normal = RandomNormalLike<mean=2.0, scale=3.0>(x)
        uniform = RandomUniform<shape=[40000], low=-1.0, high=5.0, dtype=11>()
        coin = Bernoulli<dtype=9>(x)
        classes = Multinomial<sample_size=40000>(logits)
        ratio = Constant<value=float {0.2}>()
        training = Constant<value=bool {1}>()
        kept, mask = Dropout(x, ratio, training)"""
    outputs = "normal, uniform, coin, classes, kept, mask"
    model = tilewright.load(
        write(tmp_path, nodes, outputs, "float[N] x, float[1,3] logits"), seed=0
    )
    x = np.full(40000, 0.25, np.float32)
    got = model.run({"x": x, "logits": np.float32([[0, -np.inf, np.log(3)]])})
    normal, uniform = got["normal"], got["uniform"]
    moments = [normal.mean(), normal.std(), uniform.mean(), uniform.var()]
    assert moments == pytest.approx([2, 3, 2, 3], abs=0.06)
    assert uniform.dtype == np.float64 and uniform.min() >= -1 and uniform.max() < 5
    shares = [got["coin"].mean(), got["mask"].mean(), (abs(normal - 2) < 3).mean()]
    assert shares == pytest.approx([0.25, 0.8, 0.683], abs=0.01)
    assert np.bincount(got["classes"][0]) / 40000 == pytest.approx([0.25, 0, 0.75], abs=0.01)
    np.testing.assert_allclose(got["kept"], got["mask"] * x / 0.8, rtol=1e-6)
    with pytest.raises(tilewright.Error, match="row 0 has no finite logit"):
        model.run({"x": x, "logits": np.full((1, 3), np.nan, np.float32)})


def test_each_iteration_of_nested_onnx_loops_draws_anew(tilewright, tmp_path):
    nodes = """
        count = Constant<value=int64 {3}>()
        y = Loop<body = outer (int64 i, bool go) => (bool again, float[N,2] rows) {
            again = Identity(go)
            rows = Scan<num_scan_inputs=1, body = inner (float e) => (float[2] r) {
                r = RandomNormal<shape=[2]>()
            }>(x)
        }>(count, "")"""
    y = draws(tilewright.load(write(tmp_path, nodes, "y"), seed=0))
    assert y.shape == (3, 3, 8, 2) and all_differ(y)


def test_tensorflow_draws_anew_in_loops_and_its_generator_goes_on(tilewright, tmp_path):
    pytest.importorskip("tensorflow_operators.cases")
    import tensorflow as tf

    module = tf.Module()
    module.generator = tf.random.Generator.from_seed(5)

    @tf.function(input_signature=[tf.TensorSpec([None], name="x")])
    def serve(x):
        def pair(e):
            return tf.cond(e < 1, lambda: tf.random.normal([2]), lambda: tf.zeros([2]))

        return {
            "nested": tf.map_fn(lambda _: tf.map_fn(pair, x), x[:3]),
            "truncated": tf.random.truncated_normal([500]),
            "integers": tf.random.uniform([500], 2, 5, tf.int32),
            "shuffled": tf.random.shuffle(tf.range(20)),
            "classes": tf.random.categorical([[0.0, -np.inf, 0.0]], 50),
            "generated": module.generator.normal([5]),
        }

    tf.saved_model.save(module, str(tmp_path), serve)
    model = tilewright.load(tmp_path, seed=0)
    results = [model.run(X) for _ in range(2)]
    for name in ("nested", "truncated"):
        assert all_differ([result[name] for result in results])
    for result in results:
        assert 1.5 < abs(result["truncated"]).max() < 2
        assert set(result["integers"]) == {2, 3, 4} and set(result["classes"][0]) == {0, 2}
        assert sorted(result["shuffled"]) == list(range(20)) != list(result["shuffled"])
        np.testing.assert_allclose(result["generated"], module.generator.normal([5]), atol=1e-6)
