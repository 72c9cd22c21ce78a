"""ONNX's optional inputs and values, and a Resize of an axis whose size comes from data."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

SCALED = """g (float[N,4] x, optional(float[4]) scale) => (float[N,4] y) {
    same = Identity(scale)
    has = OptionalHasElement(same)
    y = If(has) <
        then_branch = t () => (float[N,4] a) { s = OptionalGetElement(same) a = Mul(x, s) },
        else_branch = e () => (float[N,4] b) { o = Optional(x) b = OptionalGetElement(o) }>
}"""
X = np.arange(8, dtype=np.float32).reshape(2, 4)


def write(folder, graph):
    path = str(folder / "model.onnx")
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {graph}'), path)
    return path


def test_an_optional_input_may_be_fed_or_not(tilewright, tmp_path):
    path = write(tmp_path, SCALED)
    model, session = tilewright.load(path), tilewright.InferenceSession(path)
    for inputs in ({"x": X}, {"x": X, "scale": X[1]}, {"x": X[:1]}):
        [expected] = onnxruntime.InferenceSession(path).run(None, inputs)
        np.testing.assert_array_equal(model.run(inputs)["y"], expected)
        np.testing.assert_array_equal(session.run(None, inputs)[0], expected)
    np.testing.assert_array_equal(session.run(None, {"x": X, "scale": None})[0], X)


@pytest.mark.parametrize(
    ("node", "cause"), [("OptionalGetElement", "optional is empty"), ("Identity", "has no value")]
)
def test_an_empty_optional_cannot_be_read(tilewright, tmp_path, node, cause):
    path = write(tmp_path, f"g (optional(float[4]) o) => (y) {{ y = {node}(o) }}")
    with pytest.raises(tilewright.Error, match=cause):
        tilewright.load(path).run({})
    np.testing.assert_array_equal(tilewright.load(path, inputs=["o"]).run({"o": X[0]})["y"], X[0])


@pytest.mark.parametrize("node", ["OptionalGetElement", "Identity"])
def test_a_model_that_needs_its_optional_waits_for_a_request(tilewright, tmp_path, node):
    path = write(tmp_path, f"g (optional(float[4]) o) => (y) {{ y = {node}(o) }}")
    np.testing.assert_array_equal(tilewright.load(path).run({"o": X[0]})["y"], X[0])
    np.testing.assert_array_equal(tilewright.InferenceSession(path).run(None, {"o": X[0]})[0], X[0])


def test_a_size_from_data_is_resized_by_any_scale_in_one_program(tilewright, cli, tmp_path):
    graph = """g (float limit) => (float[1,M] y)
    <float zero = {0}, float one = {1}, int64[1] axis = {0}, float[2] s = {1, 0.3}> {
        ramp = Range(zero, limit, one)
        row = Unsqueeze(ramp, axis)
        y = Resize<mode="linear">(row, "", s)
    }"""
    path = write(tmp_path, graph)
    cli("compile", path, "-o", tmp_path / "model.twm")
    model, runtime = tilewright.load(tmp_path / "model.twm"), onnxruntime.InferenceSession(path)
    for limit in (10, 17, 40):
        inputs = {"limit": np.array(limit, np.float32)}
        np.testing.assert_allclose(model.run(inputs)["y"], runtime.run(None, inputs)[0], rtol=1e-5)
