"""The execution provider, inside ONNX Runtime and against its CPU provider."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

from onnx_models import assert_same, runtime_results

PROVIDER = "TilewrightExecutionProvider"
ROOT = Path(__file__).resolve().parents[2]
HEADERS = ROOT / ".cache/onnxruntime/include/onnxruntime/core/session"
# An operator that only ONNX Runtime has.
UNKNOWN = "com.microsoft.Inverse"

pytestmark = pytest.mark.skipif(not HEADERS.is_dir(), reason="built without ONNX Runtime's headers")


@pytest.fixture(scope="module", autouse=True)
def registered(tilewright):
    # It stays for the process, since a failed test's traceback keeps its sessions alive.
    if all(device.ep_name != PROVIDER for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library("tilewright", tilewright.provider_library())


def parse(text, opset=21, **constants):
    imports = f'"" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 3, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\ncase {text}")
    for name, array in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def matrices(count, seed=0):
    """Far from singular, also after a Relu or a Tanh."""
    return floats(count, 4, 4, seed=seed) / 8 + 2 * np.eye(4, dtype=np.float32)


def open_session(model, *, alone=True, **provider_options):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(alone)))
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, [(PROVIDER, provider_options)])
    assert session.get_providers()[0] == PROVIDER
    return session


def placement(session):
    """The operators of each of our partitions, and those that ONNX Runtime runs."""
    ours, theirs = [], []
    for part in session.get_provider_graph_assignment_info():
        operators = sorted(node.op_type for node in part.get_nodes())
        if part.ep_name == PROVIDER:
            ours.append(operators)
        else:
            theirs += operators
    return sorted(ours), sorted(theirs)


def check(model, *requests, alone=True):
    session = open_session(model, alone=alone)
    for inputs in requests:
        assert_same(session.run(None, inputs), runtime_results(model, inputs))
    return placement(session)


def layer():
    return parse(
        """(float[N, T, 16] x) => (float[N, T, 8] y) {
            p = MatMul(x, w)  r = LeakyRelu <alpha = 0.25> (p)  y = Softmax <axis = 1> (r) }""",
        w=floats(16, 8),
    )


def test_a_session_that_does_not_name_it_is_left_alone():
    """The other tests' oracle rests on this."""
    session = onnxruntime.InferenceSession(layer().SerializeToString())
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_one_compilation_serves_every_size(tmp_path):
    model = layer()
    session = open_session(model, dump_ir=str(tmp_path))
    dumped = list(tmp_path.glob("partition0/*tile_ir.txt"))
    assert dumped
    for path in dumped:
        path.unlink()
    for shape in [(1, 1), (3, 7), (40, 2), (0, 5)]:
        inputs = {"x": floats(*shape, 16)}
        assert_same(session.run(None, inputs), runtime_results(model, inputs))
    assert not any(path.exists() for path in dumped)


def test_an_unknown_operator_splits_the_model_with_no_cycle():
    model = parse(f"""(float[N, 4, 4] x) => (float[N, 4, 4] y, float[N, 4, 4] a) {{
        a = Relu(x)  b = {UNKNOWN}(a)  c = Tanh(a)  y = Add(b, c) }}""")
    ours, theirs = check(model, {"x": matrices(1)}, {"x": matrices(5)}, alone=False)
    assert (ours, theirs) == ([["Add", "Tanh"], ["Relu"]], ["Inverse"])
    with pytest.raises(Fail, match="fallback to CPU EP has been explicitly disabled"):
        open_session(model)


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_are_split_into_partitions_that_run(seed):
    random = np.random.default_rng(seed)
    lines, unread = [], set()
    for i in range(1, 15):
        a, b = random.integers(max(0, i - 4), i, 2)
        foreign = random.random() < 0.3
        if foreign:
            lines.append(f"d{i} = Add(v{a}, diagonal)  v{i} = {UNKNOWN}(d{i})")
        else:
            lines.append(f"s{i} = Sub(v{a}, v{b})  v{i} = Sin(s{i})")
        unread = unread - {a, a if foreign else b} | {i}
    outputs = ", ".join(f"float[N, 4, 4] v{i}" for i in sorted(unread))
    text = f"(float[N, 4, 4] v0) => ({outputs}) {{ {' '.join(lines)} }}"
    model = parse(text, diagonal=8 * np.eye(4, dtype=np.float32))
    _, theirs = check(model, {"v0": matrices(3)}, alone=False)
    assert set(theirs) <= {"Inverse"}


def test_a_node_that_would_compile_for_each_request_is_left_with_its_reason(capfd):
    model = parse("""(float[N, 4] x, int64[1] axes) => (float[?, ?] y) {
        a = Relu(x)  b = ReduceSum(a, axes)  y = Neg(b) }""")
    requests = [{"x": floats(3, 4), "axes": np.array([axis])} for axis in (0, 1)]
    assert check(model, *requests, alone=False) == ([["Neg"], ["Relu"]], ["ReduceSum"])

    onnxruntime.set_default_logger_severity(1)
    try:
        open_session(model, alone=False)
    finally:
        onnxruntime.set_default_logger_severity(2)
    assert re.search("leaves ReduceSum 'b' to ONNX Runtime: .*axes", capfd.readouterr().err)


def test_ranks_that_only_a_request_shows():
    model = parse(
        "(float[] x) => (float[] y) { a = Relu(x)  y = Conv(a, w) }", w=floats(2, 3, 1, 1)
    )
    check(model, {"x": floats(1, 3, 4, 4)}, {"x": floats(2, 3, 5, 4)})


def test_values_inside_a_split_model_need_not_share_a_leading_size():
    model = parse(f"""(float[N, 4, 4] x, float[M, 4, 4] z) => (float[?, 4, 4] y) {{
        a = {UNKNOWN}(x)  b = {UNKNOWN}(z)  y = Concat <axis = 0> (a, b) }}""")
    check(model, {"x": matrices(2), "z": matrices(3, seed=1)}, alone=False)


def loop(operator):
    return parse(
        f"""(float[N, 4, 4] x, int64 count) => (float[N, 4, 4] y) {{
            t = Tanh(x)
            y = Loop(count, , x) <body = step (int64 i, bool go, float[N, 4, 4] h)
                => (bool again, float[N, 4, 4] next) <float half = {{0.5}}> {{
                again = Identity(go)  a = {operator}(h)  b = Mul(a, half)
                next = Sum(b, t, w) }}> }}""",
        w=np.eye(4, dtype=np.float32),
    )


def test_a_loop_is_taken_whole_with_what_it_captures():
    requests = [{"x": matrices(2), "count": np.array(count)} for count in (0, 3)]
    assert check(loop("Sin"), *requests) == ([["Loop", "Tanh"]], [])


def test_the_body_of_a_loop_with_an_unknown_operator_is_split():
    ours, theirs = check(loop(UNKNOWN), {"x": matrices(2), "count": np.array(3)}, alone=False)
    assert ours == [["Identity", "Mul", "Sum"], ["Tanh"]]
    assert theirs == ["Inverse", "Loop"]


def test_a_branch_that_imports_only_under_a_later_guess():
    case = ROOT / "tests/sizes/untaken_arm_invalid_for_shapes"
    requests = [dict(np.load(path)) for path in sorted(case.glob("inputs*.npz"))]
    assert requests
    check(onnx.load(case / "model.onnx"), *requests)


def test_sequences_stay_on_one_side():
    inside = "s = SequenceConstruct(a, x)  y = ConcatFromSequence <axis = 0> (s)"
    x = {"x": floats(3)}
    check(parse(f"(float[N] x) => (float[?] y) {{ a = Relu(x)  {inside} }}"), x)
    model = parse(f"(float[N] x) => (float[?] y, seq(float[N]) s) {{ a = Relu(x)  {inside} }}")
    session = open_session(model, alone=False)
    assert placement(session) == ([["Relu"]], ["ConcatFromSequence", "SequenceConstruct"])
    np.testing.assert_equal(session.run(None, x), runtime_results(model, x))


@pytest.mark.parametrize("reader", ["ConcatFromSequence <axis = 0> (s)", "SequenceAt(s, last)"])
def test_a_sequence_that_a_loop_collects(reader):
    model = parse(
        f"""(float[N] x, int64 count) => (float[?] y) {{
            empty = SequenceEmpty <dtype = 1> ()
            s = Loop(count, , empty) <body = step (int64 i, bool go, seq(float[N]) before)
                => (bool again, seq(float[N]) after) {{
                again = Identity(go)  f = Cast <to = 1> (i)  item = Add(x, f)
                after = SequenceInsert(before, item) }}>
            y = {reader} }}""",
        last=np.int64(-1),
    )
    check(model, {"x": floats(3), "count": np.array(4)})


def test_strings_go_in_and_out():
    model = parse(
        "(string[N] x) => (string[?] y) { y = Concat <axis = 0> (x, words) }",
        words=np.array(["", "ünï"], object),
    )
    check(model, {"x": np.array(["é", "", "plain"], object)}, {"x": np.array([], object)})


def test_strings_in_attributes_may_be_empty():
    model = parse("""(string[N] x) => (string[N] y) {
        y = ai.onnx.ml.LabelEncoder <keys_strings = ["a", "", "é"],
            values_strings = ["", "empty", "accent"], default_string = ""> (x) }""")
    check(model, {"x": np.array(["é", "a", "b", ""], object)})


def test_attributes_of_every_kind():
    model = parse(
        """(float[N, 2] x, float[T, 1, 2] steps) => (float[2, N] y, float[T, 1, 1, 2] h) {
            a = ai.onnx.ml.Scaler <offset = [0.5, 1.0], scale = [2.0, -3.0]> (x)
            size = Shape(x)
            b = ConstantOfShape <value = float[1] {2.5}> (size)
            c = Add(a, b)
            y = Transpose <perm = [1, 0]> (c)
            h = GRU <hidden_size = 2, direction = "reverse", activations = ["Tanh", "Sigmoid"],
                     clip = 0.5> (steps, w, w) }""",
        w=floats(1, 6, 2),
    )
    check(model, {"x": floats(3, 2), "steps": floats(3, 1, 2)})


def test_the_defaults_that_onnx_runtime_adds_to_attention():
    model = parse("""(float[1, T, 32] q, float[1, T, 16] k, int32[1] last, int32 total)
        => (float[1, T, 32] y, float[1, 1, ?, 16] keys, float[1, 1, ?, 16] values) {
            y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
                (q, k, k, , , last, total) }""")
    lengths = {"last": np.array([2], np.int32), "total": np.array(3, np.int32)}
    check(model, {"q": floats(1, 3, 32), "k": floats(1, 3, 16, seed=1), **lengths})


def test_packed_int4_weights_stay_with_their_reader():
    model = parse(
        f"""(float[N, 4, 4] x) => (float[N, 4, 2] y) {{
            w = DequantizeLinear(q, scale)  a = {UNKNOWN}(x)  y = MatMul(a, w) }}""",
        scale=np.float32(0.5),
    )
    levels = onnx.helper.make_tensor("q", onnx.TensorProto.INT4, [4, 2], range(-4, 4))
    model.graph.initializer.append(levels)
    ours, _ = check(model, {"x": matrices(2)}, alone=False)
    assert ours == [["DequantizeLinear", "MatMul"]]


def test_an_initializer_that_is_an_input_can_be_overridden():
    model = parse("(float[N] x, float[1] b) => (float[N] y) { y = Add(x, b) }", b=floats(1))
    check(model, {"x": floats(3)}, {"x": floats(3), "b": floats(1, seed=1)})


def test_weights_in_another_file(tmp_path):
    inputs = {"x": floats(2, 3, 16)}
    onnx.save(layer(), tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    session = open_session(tmp_path / "model.onnx")
    assert_same(session.run(None, inputs), runtime_results(layer(), inputs))


def test_many_threads_share_a_session():
    model = layer()
    session = open_session(model, threads=2)
    requests = [{"x": floats(1 + i % 7, 30, 16, seed=i)} for i in range(16)]
    expected = [runtime_results(model, inputs) for inputs in requests]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda inputs: session.run(None, inputs), requests * 10))
    for got, wanted in zip(results, expected * 10, strict=True):
        assert_same(got, wanted)


def test_a_bad_request_is_a_status_and_the_session_goes_on():
    table = floats(5, 3)
    model = parse("(int64[N] ids) => (float[N, 3] y) { [lookup] y = Gather(w, ids) }", w=table)
    session = open_session(model)
    with pytest.raises(InvalidArgument, match=r"(?s)Tilewright: Gather 'lookup'.*9.*fix: "):
        session.run(None, {"ids": np.array([1, 9])})
    np.testing.assert_array_equal(session.run(None, {"ids": np.array([4])})[0], table[[4]])
    assert session.get_providers()[0] == PROVIDER


def test_an_error_that_quotes_bytes_can_be_decoded():
    model = parse("""(string[N] x) => (float[N, 1] y) {
        y = ai.onnx.ml.OneHotEncoder <cats_strings = ["a"], zeros = 0> (x) }""")
    with pytest.raises(InvalidArgument, match=r"'b\?'"):
        open_session(model).run(None, {"x": np.array([b"b\xc0"], "S3")})


def test_options_reach_the_compiler(tmp_path):
    model = parse("(float[N] x) => (float[N] y) { y = Mul(x, zero) }", zero=np.float32(0))
    config = tmp_path / "options.toml"
    config.write_text("relaxed_math = true")

    def keeps_nan(**options):
        x = np.array([np.nan], np.float32)
        return np.isnan(open_session(model, **options).run(None, {"x": x})[0][0])

    assert keeps_nan()
    assert not keeps_nan(relaxed_math=True, threads=1)
    assert not keeps_nan(config=config)
    assert keeps_nan(config=config, relaxed_math="0")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": 2}, r"unknown key 'thread'\s+fix: the nearest known key is 'threads'$"),
        ({"threads": "many"}, r"threads cannot be 'many'\s+fix: give a whole number"),
        ({"relaxed_math": "maybe"}, "give 1 or 0"),
        ({"device": "abacus"}, "abacus"),
        ({"outputs": "y"}, "'outputs' is not an option of the provider"),
        ({"config": "missing.toml"}, "missing.toml"),
    ],
)
def test_a_bad_option_fails_the_session(options, message):
    with pytest.raises(InvalidArgument, match=message):
        open_session(layer(), alone=False, **options)


def test_nothing_is_written_to_the_disk(tilewright, tmp_path):
    script = f"""import sys, onnxruntime, tilewright
onnxruntime.register_execution_provider_library("tilewright", tilewright.provider_library())
session = onnxruntime.InferenceSession(sys.stdin.buffer.read(), providers=["{PROVIDER}"])
assert session.get_providers()[0] == "{PROVIDER}"
"""
    environment = {key: value for key, value in os.environ.items() if "TILEWRIGHT" not in key}
    environment |= dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"], tmp_path)
    environment["PYTHONPATH"] = Path(tilewright.__file__).parents[1]
    content = layer().SerializeToString()
    subprocess.run([sys.executable, "-c", script], input=content, env=environment, check=True)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_program_without_python_can_use_the_library(tilewright, tmp_path):
    [runtime] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    (tmp_path / "libonnxruntime.so.1").symlink_to(runtime)
    source, program = Path(__file__).with_name("run_on_provider.cpp"), tmp_path / "program"
    subprocess.run(
        ["c++", f"-I{HEADERS}", source, runtime, f"-Wl,-rpath,{tmp_path}", "-o", program],
        check=True,
    )
    onnx.save(parse("(float[N] x) => (float[N] y) { y = Relu(x) }"), tmp_path / "model.onnx")
    command = [program, tilewright.provider_library(), tmp_path / "model.onnx"]
    assert subprocess.check_output(command, text=True) == "0 2\n0 2\n"
