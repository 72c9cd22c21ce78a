"""float16 and bfloat16 models compute in float32, and round only where that can be seen."""

import re

import numpy as np
import pytest

import onnx_models

# 2048 + 1 is a tie in float16, and rounds to 2048.
BIG = np.float16([2048, 2048])
ONE = {"one": np.float16(1)}


@pytest.fixture(params=["REFERENCE", "CPU"])
def run(request, tilewright):
    from tilewright import onnx_backend

    def run(nodes, inputs, constants=ONE, **options):
        model = onnx_models.build(nodes, inputs, constants, opset=17, **options)
        return onnx_backend.prepare(model, request.param).run(inputs)

    return run


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("b = Identity(a)", 1),
        ("r = Unsqueeze(a, axes)  b = ReduceSum<keepdims=0>(r, axes)", 1),
        ("t = Less(one, x)  b = Where(t, a, one)", 1),
        ("w = Cast<to=1>(a)  b = Cast<to=10>(w)", 0),
        ("w = Cast<to=6>(a)  b = Cast<to=10>(w)", 0),
        ("b = Floor(a)", 0),
        ("t = Greater(a, x)  b = Where(t, one, x)", 0),
        ("b = ThresholdedRelu<alpha=2048.0>(a)", -2048),
    ],
)
def test_what_rounds(run, between, expected):
    constants = ONE | {"axes": [0]}
    (y,) = run(f"a = Add(x, one)  {between}  y = Sub(b, x)", {"x": BIG}, constants)
    assert (y.dtype, y.tolist()) == (np.float16, [expected] * 2)


@pytest.mark.parametrize("to", [10, 16])
def test_a_cast_of_the_model_rounds(run, to):
    nodes = f"a = Abs(x)  h = Cast<to={to}>(a)  y = Cast<to=1>(h)"
    assert run(nodes, {"x": np.float32([2049])})[0] == 2048


def test_rankings_see_the_ties_of_float16(run):
    inputs = {"x": BIG, "z": np.float16([0, 1])}
    assert run("a = Add(x, z)  y = ArgMax(a)", inputs)[0] == 0
    assert run("a = Add(x, z)  best, y = TopK(a, k)", inputs, {"k": [1]})[0] == 0


def test_nothing_overflows_between_operators(run):
    (y,) = run("s = Mul(x, x)  m = ReduceMean(s)  y = Sqrt(m)", {"x": BIG})
    assert y == 2048


def test_bodies_of_loops_and_branches(run):
    nodes = """y = Loop(three, yes, x) <body = step (int64 i, bool go, float16[2] seen) =>
                                                    (bool again, float16[2] next) {
                   again = Identity(go)
                   next = If(flag) <then_branch = up () => (c) {
                                        a = Add(seen, one)  c = Add(a, one) },
                                    else_branch = same () => (d) { d = Identity(seen) }>
               }>"""
    (y,) = run(nodes, {"x": BIG, "flag": np.array(True)}, ONE | {"three": 3, "yes": True})
    assert (y.dtype, y.tolist()) == (np.float16, [2054, 2054])


def test_a_cache_stays_narrow(run):
    past = np.float16([-0.0, 6e-8, np.inf])
    nodes = "a = Add(x, one)  y = Concat<axis=0>(past, a)  read = Sub(y, big)"
    y, read = run(nodes, {"x": BIG, "past": past}, ONE | {"big": BIG[0]}, outputs="y read")
    assert y.tobytes() == past.tobytes() + BIG.tobytes()
    assert read[3:].tolist() == [0, 0]


def test_only_the_ends_of_a_model_are_float16(tilewright, tmp_path):
    from tilewright import onnx_backend

    random = np.random.default_rng(0)
    shapes = {"x": (5, 16), "w": (16, 16), "b": (16,)}
    arrays = {name: random.standard_normal(s).astype(np.float16) for name, s in shapes.items()}
    nodes = """p = MatMul(x, w)  q = Add(p, b)  n = LayerNormalization(q, b)  t = Transpose(n)
               s = MatMul(n, t)  e = Sigmoid(s)  y = Softmax(e)"""

    def results(dtype, dump_ir=None):
        constants = {name: array.astype(dtype) for name, array in arrays.items()}
        inputs = {"x": constants.pop("x")}
        model = onnx_models.build(nodes, inputs, constants, opset=17)
        return onnx_backend.prepare(model, "CPU", dump_ir=dump_ir).run(inputs)[0]

    # Half a unit in the last place, and a little for float32.
    np.testing.assert_allclose(results(np.float16, tmp_path), results(np.float64), rtol=5e-4)
    imported = min(tmp_path.glob("*.txt")).read_text()
    kinds = re.findall(r"^\$\d+: float16\S* = (\w+)", imported, re.MULTILINE)
    assert kinds == ["input", "constant", "constant", "map"]
