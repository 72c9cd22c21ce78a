"""Top-k, alone and beside a product, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from onnx_models import build, runtime_results


def load(tilewright, tmp_path, model, **options):
    onnx.save(model, tmp_path / "model.onnx")
    return tilewright.load(tmp_path / "model.onnx", **options)


def assert_equal(results, expected):
    for got, wanted in zip(results.values(), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "int64"])
@pytest.mark.parametrize(("shape", "axis"), [((3, 20000), 1), ((9000, 1), 0), ((2, 300, 3), 1)])
def test_any_k_of_a_tensor(tilewright, tmp_path, dtype, shape, axis):
    random = np.random.default_rng(shape)
    largest = random.integers(2)
    inputs = {"x": random.integers(-500, 500, shape).astype(dtype), "k": np.array([1])}
    nodes = f"y, i = TopK<axis={axis}, largest={largest}>(x, k)"
    model = build(nodes, inputs, opset=17, outputs="y i")
    ours = load(tilewright, tmp_path, model, threads=3)
    for k in (0, 1, 50, shape[axis]):
        inputs["k"] = np.array([k])
        assert_equal(ours.run(inputs), runtime_results(model, inputs))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nan_ranks_above_every_number(tilewright, tmp_path, dtype):
    x = np.zeros((1, 9000), dtype)
    x[0, [8000, 5]], x[0, 7], x[0, 0] = np.nan, np.inf, -0.0
    for largest, expected in [(1, [5, 8000, 7, 0]), (0, [0, 1, 2, 3])]:
        nodes = f"y, i = TopK<largest={largest}>(x, k)"
        model = build(nodes, {"x": x}, {"k": [4]}, opset=17, outputs="y i")
        results = load(tilewright, tmp_path, model).run({"x": x})
        assert results["i"].tolist() == [expected]
        assert results["y"].tobytes() == x[:, expected].tobytes()


SCORES = {
    "product": "s = MatMul(q, w)",
    "scale and bias": "t = Transpose(w) s = Gemm<alpha=0.5, transB=1>(q, t, b)",
    "mask": "p = MatMul(q, w) r = Relu(p) s = Where(mask, r, low)",
    "integers": "u = Cast<to=2>(q) p = MatMulInteger(u, bytes) s = Cast<to=1>(p)",
}


@pytest.mark.parametrize("name", SCORES)
def test_beside_a_product(tilewright, tmp_path, name):
    random = np.random.default_rng(len(name))
    items = 7001
    w = random.integers(-8, 8, (16, items))
    constants = {
        "w": w.astype(np.float32),
        "bytes": w.astype(np.int8),
        "b": random.integers(-8, 8, items).astype(np.float32),
        "low": np.float32("-inf"),
        "k": [10],
    }

    def request(rows):
        q = random.integers(0, 8, (rows, 16)).astype(np.float32)
        return {"q": q} | ({"mask": random.random((rows, items)) < 0.001} if name == "mask" else {})

    nodes = f"{SCORES[name]} y, i = TopK<largest={int(name != 'product')}>(s, k)"
    axes = {"q": ["N", 16], "mask": ["N", items]}
    model = build(nodes, request(1), constants, opset=17, outputs="y i", open_axes=axes)
    ours = load(tilewright, tmp_path, model, threads=2, dump_ir=tmp_path / "ir")
    assert "keeps the 10" in next((tmp_path / "ir").rglob("*tile_ir*")).read_text()
    ours.save(tmp_path / "model.twm")
    saved = tilewright.load(tmp_path / "model.twm", threads=3)
    for rows in (1, 2, 70, 530):
        inputs = request(rows)
        expected = runtime_results(model, inputs)
        assert_equal(ours.run(inputs), expected)
        assert_equal(saved.run(inputs), expected)
    assert saved.run(request(0))["i"].shape == (0, 10)
