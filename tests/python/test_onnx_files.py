"""What an ONNX file may hold besides operators, and how a faulty one is refused."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnx_models import build

X = np.float32([[1, -2, 3], [-4, 5, -6]])
W = np.float32([10, 20, 30])


@pytest.fixture
def load(tilewright, tmp_path):
    def save_and_load(model, **options):
        path = tmp_path / "model" / "model.onnx"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(model.SerializeToString())
        return tilewright.load(path, device="reference", **options)

    return save_and_load


@pytest.fixture
def refusal(tilewright, load):
    def message(model):
        with pytest.raises(tilewright.Error, match="\n  fix: ") as caught:
            load(model).run({"x": X})
        return str(caught.value)

    return message


def scaling():
    return build("y = Mul(x, w)", {"x": X}, {"w": W}, opset=17)


def with_external_weights(**entries):
    model = scaling()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def test_external_data_is_read_at_its_offset(load, tmp_path):
    (tmp_path / "model" / "data").mkdir(parents=True)
    (tmp_path / "model" / "data" / "w.bin").write_bytes(b"12345" + W.tobytes())
    model = load(with_external_weights(location="data/w.bin", offset=5, length=12))
    np.testing.assert_array_equal(model.run({"x": X})["y"], X * W)


def test_a_weights_file_is_read_once_for_all_its_tensors(tilewright, tmp_path):
    def bytes_read():
        with open("/proc/self/io") as counts:
            return int(counts.readline().split()[1])

    weights = {f"w{i}": np.full(2**14, i, np.float32) for i in range(32)}
    inputs = {"x": np.ones(2**14, np.float32)}
    model = build(f"y = Sum(x, {', '.join(weights)})", inputs, weights, opset=21)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    before = bytes_read()
    assert tilewright.load(tmp_path / "m.onnx").run(inputs)["y"][0] == 1 + sum(range(32))
    assert bytes_read() - before < 4 * (tmp_path / "w.bin").stat().st_size


def test_external_data_stays_in_the_models_folder(refusal, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "w.bin")
    for location in ["../w.bin", "a/../../w.bin", tmp_path / "w.bin", "link.bin"]:
        assert "outside the model's folder" in refusal(with_external_weights(location=location))


def test_external_data_may_be_linked_with_its_model(tilewright, tmp_path):
    for folder in ("store", "view"):
        (tmp_path / folder).mkdir()
    files = {
        "m.onnx": with_external_weights(location="w.bin").SerializeToString(),
        "w.bin": W.tobytes(),
    }
    for name, content in files.items():
        (tmp_path / "store" / f"blob-{name}").write_bytes(content)
        (tmp_path / "view" / name).symlink_to(tmp_path / "store" / f"blob-{name}")
    model = tilewright.load(tmp_path / "view" / "m.onnx", device="reference")
    np.testing.assert_array_equal(model.run({"x": X})["y"], X * W)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "other.bin"}, "no such file"),
        ({"location": "w.bin", "offset": 4}, "needs 12 bytes from offset 4"),
        ({"location": "w.bin", "offset": -4}, "invalid data offset"),
        ({"location": "w.bin", "length": 8}, "is given as 8"),
        ({}, "names no data file"),
    ],
)
def test_faulty_external_data(refusal, tmp_path, entries, cause):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "w.bin").write_bytes(W.tobytes())
    message = refusal(with_external_weights(**entries))
    assert "'w'" in message and cause in message


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float64"]
)
def test_tensors_stored_as_lists(load, dtype):
    values = np.array([0, 1, -3]).astype(dtype)
    model = build("y = Identity(w)", {}, opset=17)
    element = helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(helper.make_tensor("w", element, [3], values))
    np.testing.assert_array_equal(load(model).run({})["y"], values, strict=True)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(load, indices):
    model = build("y = Add(x, w)", {"x": X}, opset=17)
    values = numpy_helper.from_array(np.float32([7, 9]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    np.testing.assert_array_equal(load(model).run({"x": X})["y"], X + [[0, 7, 0], [0, 0, 9]])


def test_any_tensor_can_be_fed_or_fetched(load):
    model = build("a = Unknown(x)  b = Neg(a)  y = Unknown(b)", {"x": X}, opset=17)
    np.testing.assert_array_equal(load(model, inputs=["a"], outputs=["b"]).run({"a": X})["b"], -X)


def test_node_order_and_declared_shapes_are_not_trusted(load):
    model = build("y = Relu(a)  a = Neg(x)", {"x": X}, opset=17)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [7]))
    np.testing.assert_array_equal(load(model).run({"x": X})["y"], np.maximum(-X, 0))


def test_broadcasting_before_opset_7(load):
    model = build("y = Add<broadcast=1, axis=0>(x, w)", {"x": X}, {"w": W[:2]}, opset=6)
    np.testing.assert_array_equal(load(model).run({"x": X})["y"], X + W[:2, None])


def test_all_unsupported_operators_are_listed(refusal):
    nodes = """a = local.First(x)
               y = If(x) <then_branch = p () => (b) { b = Second(a) },
                          else_branch = q () => (a) {}>"""
    message = refusal(build(nodes, {"x": X}, opset=17))
    assert "'local.First' (node 'a')" in message and "'Second' (node 'b')" in message


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Relu<alpha=2.0>(x)", "the attribute 'alpha'"),
        ("y = Relu(x, x)", "input 1"),
        ("y = Add(x)", "input 1 is missing"),
        ("y, z = Relu(x)", "output 1"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ('y = Softmax<axis="last">(x)', "wrong type"),
        ("y = DepthToSpace<blocksize=2>(x)", "spatial axes"),
        ("y = Cast<to=17>(x)", "float8e4m3fn"),
        ("y = MatMul(x, x)", "inner dimensions differ"),
        ('y = Einsum<equation="ijk->i">(x)', "the labels 'ijk'"),
        ("y = Add(x, z)", "'z', which nothing makes"),
        ("y = Add(x, z)  z = Neg(y)", "depends on itself"),
        ("y = Neg(x)  y = Abs(x)", "two nodes make"),
    ],
)
def test_faulty_nodes(refusal, nodes, cause):
    assert cause in refusal(build(nodes, {"x": X}, opset=17))


def test_a_function_that_calls_itself(refusal):
    function = '<domain: "local", opset_import: ["local" : 1]> F (a) => (b) { b = local.F(a) }'
    assert "limit" in refusal(build("y = local.F(x)", {"x": X}, opset=17, functions=function))


def test_a_tensor_with_too_little_data(refusal):
    model = scaling()
    model.graph.initializer[0].dims[0] = 2**30
    assert "but has 12" in refusal(model)


def test_the_backend_runs_a_lone_node(tilewright):
    from tilewright import onnx_backend

    node = onnx.helper.make_node("Softmax", ["x"], ["y"], axis=0)
    old = onnx_backend.run_node(node, [X], "REFERENCE", opset_version=11)
    np.testing.assert_allclose(old["y"], np.exp(X) / np.exp(X).sum(), rtol=1e-5)
    with pytest.raises(tilewright.Error, match="takes 1 inputs"):
        onnx_backend.prepare(scaling(), "REFERENCE").run([X, X])
