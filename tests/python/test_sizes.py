"""Sizes that change from request to request, that broadcast, and that come from data."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import check_cases
from onnx_models import assert_same, build, runtime_results

CASES = sorted((Path(__file__).resolve().parents[1] / "sizes").iterdir())
RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def saved(folder, model):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.fixture(params=["model", "twm", "pickle"])
def load(request, tilewright, tmp_path):
    """Loads a model as it is, or as a compiled file that can import nothing again."""

    def load(path):
        model = tilewright.load(path, threads=2)
        if request.param == "twm":
            model.save(tmp_path / "model.twm")
            return tilewright.load(tmp_path / "model.twm", threads=2)
        return pickle.loads(pickle.dumps(model)) if request.param == "pickle" else model

    return load


def assert_like_runtime(model, original, requests):
    for inputs in requests:
        assert_same(list(model.run(inputs).values()), runtime_results(original, inputs))


@pytest.mark.parametrize("options", ["--device reference", "-O0", "-O3"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case_through_the_command(binary, case, options):
    command = [str(binary), "run", str(check_cases.model_in(case)), *options.split()]
    for inputs in case.glob("inputs*.npz"):
        assert check_cases.check(command, inputs, 60) is None


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_one_load_serves_every_request_of_a_case(load, case):
    model = load(check_cases.model_in(case))
    for inputs in 2 * sorted(case.glob("inputs*.npz")):
        got = model.run(dict(np.load(inputs)))
        expected = np.load(inputs.with_name(inputs.name.replace("inputs", "expected")))
        assert_same([got[name] for name in expected], list(expected.values()))


MEETINGS = {
    "sum": "s = Add(user, items) y = MatMul(s, square)",
    "where": "c = Less(user, zero) s = Where(c, user, items) y = Softmax(s)",
    "expand and join": "n = Shape(items) u = Expand(user, n) t = MatMul(u, square) "
    "c = Concat<axis=1>(t, items) y = MatMul(c, tall)",
    "batched product": "u = Unsqueeze(user, one) i = Unsqueeze(items, two) y = MatMul(u, i)",
    "einsum": 'y = Einsum<equation="bk,bk->b">(user, items)',
}


def user_and_items(nodes, names=("batch", "batch")):
    constants = {"square": floats(32, 32), "tall": floats(64, 8), "zero": np.float32(0)}
    constants |= {"one": ints(1), "two": ints(2)}
    inputs = {"user": floats(1, 32), "items": floats(1, 32)}
    axes = {name: [rows, 32] for name, rows in zip(inputs, names, strict=True)}
    return build(nodes, inputs, constants, opset=17, open_axes=axes)


@pytest.mark.parametrize("names", [("batch", "batch"), ("users", "rows"), (None, None)])
@pytest.mark.parametrize("meeting", MEETINGS)
def test_open_sizes_that_meet_are_equal_or_one(load, tmp_path, meeting, names):
    original = user_and_items(MEETINGS[meeting], names)
    rows = [(1, 7), (3, 3), (1, 1), (1, 40), (7, 7), (1, 2)]
    if "join" not in meeting:
        rows += [(5, 1), (2, 1)]
    if meeting == "sum":
        rows += [(1, 0), (0, 1), (0, 0)]
    requests = [{"user": floats(u, 32), "items": floats(n, 32)} for u, n in rows]
    assert_like_runtime(load(saved(tmp_path, original)), original, requests)


def test_sizes_that_do_not_broadcast_are_refused(tilewright, load, tmp_path):
    original = user_and_items(MEETINGS["sum"])
    model = load(saved(tmp_path, original))
    with pytest.raises(tilewright.Error, match="'items' has 5 rows and 'user' has 3 rows"):
        model.run({"user": floats(3, 32), "items": floats(5, 32)})
    assert_like_runtime(model, original, [{"user": floats(1, 32), "items": floats(5, 32)}])


def test_batches_that_never_meet_may_differ(load, tmp_path):
    original = user_and_items("t = Transpose(items) y = MatMul(user, t)", (None, None))
    requests = [{"user": floats(u, 32), "items": floats(n, 32)} for u, n in [(3, 9), (4, 2)]]
    assert_like_runtime(load(saved(tmp_path, original)), original, requests)


def test_inner_axes_broadcast(load, tmp_path):
    inputs = {"a": floats(1, 1, 1), "b": floats(1, 1, 1)}
    axes = dict.fromkeys(inputs, [None] * 3)
    original = build("s = Mul(a, b) y = Softmax(s)", inputs, opset=17, open_axes=axes)
    requests = []
    for _ in range(40):
        whole = RNG.choice([1, 2, 5, 19], 3)
        requests.append({name: floats(*np.where(RNG.random(3) < 0.4, 1, whole)) for name in inputs})
    assert_like_runtime(load(saved(tmp_path, original)), original, requests)


def test_axes_of_one_name_and_a_normalisations_parameters_broadcast(load, tmp_path):
    inputs = {"x": floats(1, 1, 8), "gate": floats(1, 1, 1), "scale": floats(1, 1, 8)}
    axes = {name: ["batch", "time", array.shape[2]] for name, array in inputs.items()}
    nodes = "g = Mul(x, gate) y = LayerNormalization(g, scale)"
    original = build(nodes, inputs, opset=17, open_axes=axes)
    requests = [
        {"x": floats(3, 5, 8), "gate": floats(*gate, 1), "scale": floats(*scale, 8)}
        for gate, scale in [((3, 5), (3, 5)), ((3, 1), (1, 1)), ((1, 5), (3, 1))]
    ]
    assert_like_runtime(load(saved(tmp_path, original)), original, requests)


def test_a_tiled_user_meets_any_number_of_items(load, tmp_path):
    nodes = (
        "n = Shape<end=1>(items) r = Concat<axis=0>(n, one) u = Tile(user, r) "
        "c = Concat<axis=1>(u, items) y = MatMul(c, tall)"
    )
    original = user_and_items(nodes)
    rows = [(1, 6), (1, 1), (0, 0), (1, 0), (1, 30)]
    requests = [{"user": floats(u, 32), "items": floats(n, 32)} for u, n in rows]
    assert_like_runtime(load(saved(tmp_path, original)), original, requests)


def test_shifted_rows_of_an_open_length_are_planned(tilewright, tmp_path):
    nodes = "s = Slice(x, one, far, one) t = Transpose<perm=[0,2,1]>(x) p = MatMul(s, t) "
    nodes += "y = Softmax(p)"
    constants, axes = {"one": ints(1), "far": ints(9999)}, {"x": [None, None, 32]}
    original = build(nodes, {"x": floats(1, 2, 32)}, constants, opset=17, open_axes=axes)
    model = tilewright.load(saved(tmp_path, original), threads=2)
    assert_like_runtime(model, original, [{"x": floats(16, 64, 32)}, {"x": floats(3, 1, 32)}])


def test_one_row_against_many_compiles_nothing_after_loading(tilewright, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "100")
    model = tilewright.load(saved(tmp_path, user_and_items(MEETINGS["sum"])))
    programs = sorted((tmp_path / "cache/tilewright/programs").iterdir())
    assert len(programs) == 2
    for rows in range(101):
        assert len(model.run({"user": floats(1, 32), "items": floats(rows, 32)})["y"]) == rows
        assert len(model.run({"user": floats(rows, 32), "items": floats(1, 32)})["y"]) == rows
    assert sorted((tmp_path / "cache/tilewright/programs").iterdir()) == programs


def test_squeeze_follows_each_requests_ones(load, tmp_path):
    axes = {"x": ["batch", "length", 3]}
    original = build("s = Squeeze(x) y = Exp(s)", {"x": floats(1, 1, 3)}, opset=17, open_axes=axes)
    shapes = [(2, 4), (1, 4), (2, 1), (1, 1), (5, 7), (1, 9), (0, 1)]
    requests = [{"x": floats(*shape, 3)} for shape in shapes]
    assert_like_runtime(load(saved(tmp_path, original)), original, requests)


def test_squeeze_follows_a_size_that_comes_from_data(load, tmp_path):
    original = build("n = NonZero(x) y = Squeeze(n)", {"x": ints(0, 0, 0)}, opset=17)
    requests = [{"x": ints(*x)} for x in [(1, 0, 1), (0, 1, 0), (0, 0, 0), (1, 1, 1), (0, 0, 1)]]
    assert_like_runtime(load(saved(tmp_path, original)), original, requests)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_many_ranks_may_depend_on_data(tilewright, tmp_path, device):
    nodes = " ".join(f"n{i} = NonZero(x{i}) y{i} = Squeeze(n{i})" for i in range(6))
    names = [f"x{i}" for i in range(6)]
    outputs = " ".join(name.replace("x", "y") for name in names)
    original = build(nodes, dict.fromkeys(names, ints(0, 0)), opset=17, outputs=outputs)
    model = tilewright.load(saved(tmp_path, original), device=device)
    requests = [
        {name: ints(1, int(bit)) for name, bit in zip(names, bits, strict=True)}
        for bits in ("000000", "010010", "111111", "000001")
    ]
    assert_like_runtime(model, original, requests)


@pytest.mark.parametrize(
    "invalid",
    ["MaxPool<kernel_shape=[2]>(x)", 'Einsum<equation="abc->c">(x)', "MatMul(x, scalar)"],
)
def test_an_arm_of_the_wrong_rank_is_only_invalid(load, tmp_path, invalid):
    inputs = {"x": floats(2, 4), "c": np.array(True)}
    original = build(either("Neg(x)", invalid), inputs, {"scalar": np.float32(2)}, opset=17)
    assert_same([load(saved(tmp_path, original)).run(inputs)["y"]], [-inputs["x"]])


def either(first, second):
    return (
        f"y = If(c) <then_branch = t () => (a) {{ a = {first} }}, "
        f"else_branch = e () => (b) {{ b = {second} }}>"
    )


@pytest.mark.parametrize("valid", [True, False])
def test_an_invalid_arm_fails_only_the_requests_that_take_it(tilewright, load, tmp_path, valid):
    arms = ["MatMul(x, fits)", "Concat<axis=0>(x, wider)"]
    inputs = {"x": floats(2, 4), "c": np.array(valid)}
    constants = {"fits": floats(4, 3), "wider": floats(1, 5)}
    nodes = either(*(arms if valid else arms[::-1]))
    model = load(
        saved(tmp_path, build(nodes, inputs, constants, opset=17, open_axes={"x": [None, 4]}))
    )
    for _ in range(2):
        assert_same([model.run(inputs)["y"]], [inputs["x"] @ constants["fits"]])
        with pytest.raises(tilewright.Error, match="Concat.*cannot join"):
            model.run(inputs | {"c": np.array(not valid)})


def test_arms_may_differ_in_rank(load, tmp_path):
    inputs = {"x": floats(2, 4), "c": np.array(True)}
    nodes = either("ReduceSum<keepdims=0>(x)", "Neg(x)")
    model = load(saved(tmp_path, build(nodes, inputs, opset=17, open_axes={"x": [None, 4]})))
    for rows, flag in [(2, True), (3, False), (5, True), (1, False)]:
        x = floats(rows, 4)
        assert_same([model.run({"x": x, "c": np.array(flag)})["y"]], [x.sum() if flag else -x])


def test_tensorflow_broadcasts_tiles_and_skips_an_invalid_arm(load, tmp_path):
    tf = pytest.importorskip("tensorflow")
    weights = floats(12, 3)

    def score(user, items, wide):
        tiled = tf.concat([tf.tile(user, [tf.shape(items)[0], 1]), items], 1) @ weights
        free = tf.compat.v1.placeholder_with_default(items, None)
        picked = tf.cond(wide, lambda: free @ weights, lambda: free[:, :3])
        return {"y": tiled + picked + user[:, :3]}

    specs = [tf.TensorSpec([None, 8], name="user"), tf.TensorSpec([None, 4], name="items")]
    function = tf.function(score, input_signature=[*specs, tf.TensorSpec([], tf.bool, "wide")])
    tf.saved_model.save(tf.Module(), tmp_path / "saved", function.get_concrete_function())
    model = load(tmp_path / "saved")
    for rows in (4, 1, 9, 0):
        inputs = {"user": floats(1, 8), "items": floats(rows, 4), "wide": np.array(False)}
        assert_same([model.run(inputs)["y"]], [function(**inputs)["y"].numpy()])


MEMORY_AFTER = """
import re, sys
import numpy as np
import tilewright

model = tilewright.load(sys.argv[1], threads=2)
x = np.ones(100 * 100 * 16, np.float32)
sizes = np.random.default_rng(0).permutation(100 * 100)
for size in sizes if sys.argv[2] == "all" else [sizes.max()]:
    shape = (size // 100 + 1, size % 100 + 1, 16)
    model.run({"x": x[: np.prod(shape)].reshape(shape)})
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def test_ten_thousand_sizes_take_the_memory_of_the_largest(tilewright, tmp_path, monkeypatch):
    nodes = (
        "q = MatMul(x, w) k = Transpose<perm=[0,2,1]>(x) s = MatMul(q, k) p = Softmax(s) "
        "y = MatMul(p, x)"
    )
    axes = {"x": ["batch", "length", 16]}
    model = build(nodes, {"x": floats(1, 1, 16)}, {"w": floats(16, 16)}, opset=17, open_axes=axes)
    monkeypatch.setenv("PYTHONPATH", str(Path(tilewright.__file__).parents[1]))
    monkeypatch.delenv("TILEWRIGHT_CHECK_PLANS")
    command = [sys.executable, "-c", MEMORY_AFTER, saved(tmp_path, model)]
    every, largest = (int(subprocess.check_output([*command, sizes])) for sizes in ("all", "last"))
    assert every <= 1.1 * largest
