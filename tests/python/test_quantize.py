"""The command `quantize`. The cost model decides here, so that no test depends on a time."""

import json
import re

import numpy as np
import onnx
import pytest

from onnx_models import build

MLP = "h = MatMul(x, w1)  r = Relu(h)  y = MatMul(r, w2)"
# Some forms gain only with a fast dot instruction, which the machine at hand may lack.
WITH_VNNI = "cpu:x86-64+avx512vnni+emulated"


def normal(seed, *shape, scale=1.0):
    return (scale * np.random.default_rng(seed).standard_normal(shape)).astype(np.float32)


def rows(count, seed=1):
    return {"x": normal(seed, count, 200)}


def weights():
    return {"w1": normal(2, 200, 256, scale=0.1), "w2": normal(3, 256, 96, scale=0.1)}


def save(folder, nodes, inputs, constants, outputs="y", open_axes=None):
    if open_axes is None:
        open_axes = {name: ["N", *array.shape[1:]] for name, array in inputs.items()}
    path = folder / "model.onnx"
    onnx.save(build(nodes, inputs, constants, opset=21, outputs=outputs, open_axes=open_axes), path)
    return path


@pytest.fixture
def mlp(tmp_path):
    return save(tmp_path, MLP, rows(1), weights())


class Quantized:
    """A model's file, quantised, beside the original."""

    def __init__(self, tilewright, path, inputs, max_error, **options):
        self.file = path.parent / "fast.twm"
        self.report = tilewright.quantize(
            path, self.file, inputs=inputs, max_error=max_error, timing=False, **options
        )
        self.forms = [choice["form"] for choice in self.report["choices"]]
        self.exact, self.fast = tilewright.load(path), tilewright.load(self.file)

    def error(self, inputs, name="y"):
        exact, fast = self.exact.run(inputs)[name], self.fast.run(inputs)[name]
        assert fast.shape == exact.shape
        return np.linalg.norm(fast - exact) / np.linalg.norm(exact)

    def stored_constants(self, dtype):
        """For each graph in the file, the parts that hold its constants of a type."""
        graphs = self.file.read_bytes().split(b"\notherwise\n")
        pattern = dtype.encode() + rb"\[[\d,]+\] = constant @(\d+)"
        return [set(re.findall(pattern, graph)) for graph in graphs]


@pytest.mark.parametrize(
    ("bound", "batch", "form"),
    [
        (0.03, 64, "int8"),
        (0.0095, 64, "int8 blocks"),
        (0.001, 1, "float16 weights"),
    ],
)
def test_the_bound_holds_on_new_rows_of_any_batch(tilewright, mlp, bound, batch, form):
    model = Quantized(tilewright, mlp, rows(96), bound, batch=batch, target=WITH_VNNI)
    assert form in model.forms
    assert 0 < model.report["outputs"][0]["error"] <= bound
    assert bound / 10 < model.error(rows(301, seed=9)) <= 1.05 * bound
    assert model.error(rows(1, seed=9)) <= 1.5 * bound


def test_the_file_holds_the_quantised_graph(tilewright, mlp):
    model = Quantized(tilewright, mlp, rows(96), 0.03)
    assert model.forms == ["int8", "int8"]
    assert model.file.stat().st_size == model.report["file_bytes"] < mlp.stat().st_size
    expected = model.fast.run(rows(5))["y"]
    # A last bit can move an activation to the next level, so this is not tighter.
    got = tilewright.load(model.file, device="reference").run(rows(5))["y"]
    assert np.linalg.norm(got - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("bound", [0.03, 0.0095])
def test_rows_do_not_affect_each_other(tilewright, mlp, bound):
    fast = Quantized(tilewright, mlp, rows(96), bound, batch=64, target=WITH_VNNI).fast
    x = rows(6)["x"]
    before = fast.run({"x": x})["y"]
    x[0], x[1, 3], x[2, 199], x[3] = 0, np.nan, np.inf, 1e20 * x[3]
    after = fast.run({"x": x})["y"]
    assert not after[0].any()
    assert not np.isfinite(after[1:3]).any()
    assert np.linalg.norm(after[3] / 1e20 - before[3]) < 0.01 * np.linalg.norm(before[3])
    np.testing.assert_array_equal(after[4:], before[4:])


def test_the_sensitive_product_stays_in_float(tilewright, tmp_path):
    constants = {"w1": normal(2, 200, 128), "w2": normal(3, 256, 128, scale=0.01)}
    inputs = rows(96) | {"z": normal(4, 96, 256)}
    path = save(tmp_path, "a = MatMul(x, w1)  b = MatMul(z, w2)  y = Add(a, b)", inputs, constants)
    model = Quantized(tilewright, path, inputs, 0.002, batch=64)
    assert model.forms == ["float32", "int8"]
    assert model.report["choices"][0]["fastest_error"] > 0.002


def test_outliers_are_rescaled_into_the_weights(tilewright, tmp_path):
    gains = np.where(np.arange(200) % 50 == 0, 100, 1).astype(np.float32)
    path = save(tmp_path, "y = MatMul(x, w)", rows(1), {"w": normal(2, 200, 256) / gains[:, None]})
    model = Quantized(tilewright, path, {"x": rows(96)["x"] * gains}, 0.03, batch=64)
    assert model.forms == ["int8"]
    assert model.report["choices"][0]["rescales_outliers"]
    assert model.error({"x": rows(64, seed=9)["x"] * gains}) < 0.03


def test_every_graph_shares_the_tensors_of_merged_products(tilewright, tmp_path):
    inputs = rows(48) | {"z": normal(4, 48, 200)}
    nodes = """s = Add(x, z)  a = MatMul(s, w1)  t = Transpose(w2)  b = MatMul(s, t)
               y = Mul(a, b)"""
    constants = {"w1": normal(2, 200, 128), "w2": normal(3, 128, 200)}
    path = save(tmp_path, nodes, inputs, constants, open_axes={"x": ["A", 200], "z": ["B", 200]})
    model = Quantized(tilewright, path, inputs, 0.03)
    assert model.forms == ["int8"]
    first, *others = model.stored_constants("int8")
    assert len(first) == 1
    assert others == [first]
    assert 0.003 < model.error(rows(7, seed=9) | {"z": normal(5, 1, 200)}) < 0.03


@pytest.mark.parametrize(("bound", "form"), [(0.02, "int8 weights"), (0.001, "float16 weights")])
def test_tables(tilewright, tmp_path, bound, form):
    ids = {"ids": np.random.default_rng(0).integers(-300, 300, (48, 5))}
    table = normal(1, 300, 256) * np.logspace(-2, 2, 300, dtype=np.float32)[:, None]
    table[7] = 0
    model = Quantized(
        tilewright, save(tmp_path, "y = Gather(table, ids)", ids, {"table": table}), ids, bound
    )
    assert model.forms == [form]
    got = model.fast.run({"ids": np.arange(300).reshape(60, 5)})["y"].reshape(300, 256)
    assert (np.linalg.norm(got - table, axis=1) <= bound * np.linalg.norm(table, axis=1)).all()
    with pytest.raises(tilewright.Error, match="300"):
        model.fast.run({"ids": np.full((1, 5), 300)})


def test_convolutions_have_a_scale_for_each_sample(tilewright, tmp_path):
    nodes = "h = Conv<pads = [1, 1, 1, 1]>(x, w1)  r = Relu(h)  y = Conv<strides = [2, 2]>(r, w2)"
    constants = {"w1": normal(2, 64, 32, 3, 3), "w2": normal(3, 160, 64, 1, 1)}
    inputs = {"x": normal(1, 12, 32, 10, 10)}
    path = save(tmp_path, nodes, inputs, constants, open_axes={"x": ["N", 32, "H", "W"]})
    model = Quantized(tilewright, path, inputs, 0.04, target=WITH_VNNI)
    assert model.forms == ["int8", "int8"]
    x = normal(9, 2, 32, 7, 9)
    assert model.error({"x": x}) < 0.04
    alone = model.fast.run({"x": x[:1]})["y"]
    x[1] *= 1000
    np.testing.assert_allclose(model.fast.run({"x": x})["y"][:1], alone, rtol=1e-4, atol=1e-2)


def test_products_in_a_loop(tilewright, tmp_path):
    nodes = 'y = RNN<hidden_size = 160, activations = ["Tanh"]>(x, w, r)'
    constants = {"w": normal(2, 1, 160, 64, scale=0.1), "r": normal(3, 1, 160, 160, scale=0.05)}
    requests = [{"x": normal(seed, 3 + seed % 4, 4, 64)} for seed in range(9)]
    path = save(tmp_path, nodes, requests[0], constants, open_axes={"x": ["T", "N", 64]})
    model = Quantized(tilewright, path, requests, 0.04)
    assert model.forms == ["int8", "int8"]
    assert 0.002 < model.error({"x": normal(20, 11, 3, 64)}) < 0.04


def test_a_fixed_batch_takes_stacked_samples(tilewright, tmp_path):
    path = save(tmp_path, MLP, rows(1), weights(), open_axes={})
    model = Quantized(tilewright, path, rows(24), 0.03)
    assert (model.report["batches"], model.report["held_out_samples"]) == ([1], 8)
    assert 0 < model.error(rows(1, seed=9)) < 0.04
    with pytest.raises(tilewright.Error, match="batch is fixed"):
        Quantized(tilewright, path, rows(24), 0.03, batch=4)


def test_integer_outputs_may_differ_in_a_share_of_their_elements(tilewright, tmp_path):
    path = save(tmp_path, MLP + "  top = ArgMax<axis = 1>(y)", rows(1), weights(), outputs="top")
    new = rows(4000, seed=9)
    for bound in (0.1, 0.004):
        model = Quantized(tilewright, path, rows(6000), bound, batch=1)
        share = np.mean(model.fast.run(new)["top"] != model.exact.run(new)["top"])
        assert share <= 1.25 * bound
        assert (set(model.forms) <= {"int8", "int8 weights"}) == (bound == 0.1)


def test_variables_start_from_their_first_values(tilewright, tmp_path):
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.total, module.w = tf.Variable(0.0), tf.Variable(weights()["w1"])

    @tf.function(input_signature=[tf.TensorSpec([None, 200], name="x")])
    def serve(x):
        return {"y": x @ module.w, "calls": module.total.assign_add(1.0)}

    tf.saved_model.save(module, str(tmp_path / "saved"), serve)
    model = Quantized(tilewright, tmp_path / "saved", rows(48), 0.03)
    assert model.forms == ["int8"]
    assert [model.fast.run(rows(2))["calls"] for _ in range(2)] == [1, 2]
    assert 0 < model.error(rows(9, seed=9)) < 0.03


def test_the_command_takes_a_twm_and_several_files(cli, mlp, tmp_path):
    cli("compile", mlp, "-o", tmp_path / "float.twm")
    words = ["quantize", tmp_path / "float.twm", "--max-error", "0.03", "--no-timing", "--inputs"]
    for seed in range(2):
        np.savez(tmp_path / f"{seed}.npz", **rows(24, seed))
        words.append(tmp_path / f"{seed}.npz")
    done = cli(*words, "-o", tmp_path / "a.twm", "--json", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["fitted_samples"], report["held_out_samples"]) == (32, 16)
    assert report["batches"] == [1, 24]
    assert all(c["error"] > 0 and c["speedups"][1] > 1 for c in report["choices"])
    assert re.search(r"int8 +\d\.\d+% +\d\.\d+x", done.stdout)
    assert "running the samples" in done.stderr
    cli(*words, "-o", tmp_path / "b.twm")
    assert (tmp_path / "a.twm").read_bytes() == (tmp_path / "b.twm").read_bytes()


def test_a_model_with_nothing_to_gain_stays_float32(tilewright, tmp_path):
    path = save(tmp_path, "y = MatMul(x, w)", rows(1), {"w": normal(2, 200, 3)})
    with pytest.warns(UserWarning, match="nothing gains"):
        model = Quantized(tilewright, path, rows(24), 0.01)
    assert not model.report["quantized"]
    assert model.error(rows(5)) == 0


def with_value(value):
    inputs = rows(24)
    inputs["x"][17, 3] = value
    return inputs


@pytest.mark.parametrize(
    ("inputs", "flags", "words"),
    [
        (None, [], "no samples are given"),
        (rows(0), [], "too few samples: there are 0"),
        (rows(7), [], "too few samples: there are 7"),
        (with_value(np.nan), [], "'x' holds NaN in row 17"),
        (with_value(-np.inf), [], "'x' holds Inf in row 17"),
        ({"x": normal(1, 24, 7)}, [], "[24,7]"),
        (rows(24), ["--max-error", "2e-6"], "cannot be met: the least error"),
        (rows(24), ["--max-error", "1e-12"], "cannot be met"),
        (rows(24), ["--max-error", "0"], "give a positive number"),
        (rows(24), ["--max-error=-1"], "give a positive number"),
        (rows(24), ["--max-error", "nan"], "give a positive number"),
        (rows(24), ["--max-error", "1%"], "give a positive number"),
        (rows(24), ["--device", "reference"], "for the CPU only"),
    ],
)
def test_bad_requests_get_a_message_and_no_file(cli, mlp, tmp_path, inputs, flags, words):
    if inputs is not None:
        np.savez(tmp_path / "samples.npz", **inputs)
        flags = [*flags, "--inputs", tmp_path / "samples.npz"]
    assert words in cli("quantize", mlp, "-o", tmp_path / "out.twm", *flags, status=2).stderr
    assert not (tmp_path / "out.twm").exists()


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"inputs": []}, "no samples"),
        ({"inputs": rows(24)["x"]}, "not named"),
        ({"inputs": [rows(24), {"z": 1}]}, "request 2"),
        ({"inputs": rows(24), "max_error": "0.01"}, "positive number"),
    ],
)
def test_bad_keywords(tilewright, mlp, tmp_path, keywords, words):
    with pytest.raises(tilewright.Error, match=words):
        tilewright.quantize(mlp, tmp_path / "out.twm", **keywords)
    assert not (tmp_path / "out.twm").exists()
