"""GraphDefs written by hand in text format: syntax, names, constants, refusals and limits."""

import numpy as np
import pytest


def node(name, op, *inputs, **attributes):
    fields = [f'name: "{name}" op: "{op}"', *(f'input: "{tensor}"' for tensor in inputs)]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f"node {{ {' '.join(fields)} }}\n"


def dims(*sizes):
    return "{" + " ".join(f"dim {{ size: {size} }}" for size in sizes) + "}"


def const(name, dtype, shape, values):
    tensor = f"tensor {{ dtype: DT_{dtype} tensor_shape {dims(*shape)} {values} }}"
    return node(name, "Const", value=tensor)


def function(name, *nodes):
    """A function from `a` to the last of `nodes`, which is called `last`."""
    body = "".join(nodes).replace("node {", "node_def {")
    signature = f'signature {{ name: "{name}" input_arg {{name: "a"}} output_arg {{name: "r"}} }}'
    return f'library {{ function {{ {signature} {body} ret {{key: "r" value: "last:r:0"}} }} }}\n'


X = node("x", "Placeholder", dtype="type: DT_FLOAT", shape=f"shape {dims(-1, 2)}")
ROWS = np.float32([[1, -2], [3, 4]])


@pytest.fixture
def load(tilewright, tmp_path):
    def load_text(*parts, **options):
        (tmp_path / "model.pbtxt").write_text("".join(parts))
        return tilewright.load(tmp_path / "model.pbtxt", device="reference", **options)

    return load_text


@pytest.mark.parametrize(
    ("dtype", "shape", "values", "expected"),
    [
        ("FLOAT", [4], "float_val: [1.5f, -inf, 1e-99]", np.float32([1.5, -np.inf, 0, 0])),
        ("DOUBLE", [], "double_val: .1", np.float64(0.1)),
        ("INT8", [3], "int_val: -0x10, int_val: 017;", np.int8([-16, 15, 15])),
        ("INT64", [1], "int64_val: -9223372036854775808", np.int64([-(2**63)])),
        ("UINT64", [1], "uint64_val: 18446744073709551615", np.uint64([2**64 - 1])),
        ("HALF", [2], "half_val: 15360", np.float16([1, 1])),
        ("BOOL", [3], "bool_val: [True, f]", np.array([True, False, False])),
        ("BOOL", [2], r'tensor_content: "\x02\0"', np.array([True, False])),
        ("COMPLEX64", [2], "scomplex_val: [1, 2]", np.complex64([1 + 2j, 1 + 2j])),
        ("INT32", [300], "int_val: [4, 5]", np.int32([4] + [5] * 299)),
        ("INT16", [2], r'tensor_content: "\001\000" ' + r"'\377\177'", np.int16([1, 32767])),
        ("STRING", [2], r'string_val: "\u20ac\"#\n"', np.array(['€"#\n'.encode()] * 2, object)),
        ("STRING", [], r'string_val: "\ud83d\ude00"', np.array("\U0001f600".encode(), object)),
        ("STRING", [2], r'tensor_content: "\1\2abc"', np.array([b"a", b"bc"], object)),
        ("STRING", [300], 'string_val: "a"', np.array([b"a"] * 300, object)),
        ("FLOAT", [2, 0], "", np.zeros([2, 0], np.float32)),
    ],
)
def test_constants(load, dtype, shape, values, expected):
    got = load(const("c", dtype, shape, values)).run({})["c"]
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("escape", [r"\ud83d", r"\ud83d\u0041", r"\ude00", r"\U00110000"])
def test_escape_that_is_no_character(tilewright, load, escape):
    with pytest.raises(tilewright.Error, match="line 1.*invalid escape"):
        load(const("c", "STRING", [], f'string_val: "{escape}"'))


@pytest.mark.parametrize(("op", "oracle"), [("FFT", np.fft.fft), ("IFFT", np.fft.ifft)])
def test_fft_of_any_length_has_double_precision(load, op, oracle):
    z = node("z", "Placeholder", dtype="type: DT_COMPLEX128", shape=f"shape {dims(2, -1)}")
    model = load(z, node("y", op, "z", Tcomplex="type: DT_COMPLEX128"))
    random = np.random.default_rng(0)
    for length in [*range(1, 70), 400, 1009, 2048, 3**7, 100_003]:
        rows = random.normal(size=(2, 2 * length)).view(np.complex128)
        expected = oracle(rows)
        error = np.linalg.norm(model.run({"z": rows})["y"] - expected)
        assert error < 2e-15 * np.linalg.norm(expected), length


def test_other_punctuation(load):
    text = "# A comment\nnode: [<name: 'y', op: 'Neg', input: ['x:0']>]  # Another\n"
    np.testing.assert_array_equal(load(text, X).run({"x": ROWS})["y"], -ROWS)


def test_any_tensor_can_be_fed_and_fetched(load):
    model = load(
        node("sum", "AddV2", "halves", "halves:1"),
        node("halves", "Split", "axis", "x", num_split="i: 2"),
        const("axis", "INT32", [], "int_val: 1"),
        X,
        inputs=["halves:1"],
        outputs=["sum:0", "halves"],
    )
    got = model.run({"x": ROWS, "halves:1": np.float32([[10], [20]])})
    assert {name: value.tolist() for name, value in got.items()} == {
        "sum:0": [[11], [23]],
        "halves": [[1], [3]],
    }


def test_default_outputs_leave_out_housekeeping(load):
    model = load(
        X,
        node("unused", "Placeholder", dtype="type: DT_INT32"),
        const("spare", "FLOAT", [], ""),
        node("y", "Neg", "x"),
        node("loss", "Abs", "x"),
        node("log", "ScalarSummary", "spare", "loss"),
        node("init", "NoOp", "^y"),
    )
    assert [tensor.name for tensor in model.inputs + model.outputs] == ["x", "y"]


def test_a_long_chain_needs_no_recursion(load):
    chain = [node(f"n{k}", "Identity", f"n{k + 1}") for k in range(100_000)]
    model = load(*chain, node("n100000", "Neg", "x"), X)
    np.testing.assert_array_equal(model.run({"x": ROWS})["n0"], -ROWS)


def doubling_calls(levels):
    """Each function calls the next one twice."""
    parts = [node("y", "f0", "x"), function(f"f{levels}", node("last", "Neg", "a"))]
    for k in range(levels):
        calls = node("first", f"f{k + 1}", "a"), node("last", f"f{k + 1}", "first:r:0")
        parts.append(function(f"f{k}", *calls))
    return "".join(parts)


REFUSALS = {
    "line 2, column 13: there is no field 'inptu'": "node { inptu: 'x' }",
    "'DT_FLOT' is not a known name": const("y", "FLOT", [], ""),
    "'1.5' is not a 64-bit integer": const("y", "INT32", [], "int_val: 1.5"),
    "not closed on its line": "node { name: 'y\n }",
    "ends in the middle of a record": "node { name: 'y'",
    "nested more than 100 deep": "debug_info {" + "a {" * 200 + "}" * 201,
    "two nodes named 'x'": X,
    "Neg 'y' needs the node 'gone'": node("y", "Neg", "gone"),
    "Neg 'a' has no output 1": node("a", "Neg", "x") + node("y", "Neg", "a:1"),
    "depends on its own result": node("y", "AddV2", "x", "a") + node("a", "Neg", "y"),
    r"One \(node 'a'\), Two \(node 'y'\)": node("a", "One", "x") + node("y", "Two", "a"),
    "Neg 'y': the attribute 'twice' is not supported": node("y", "Neg", "x", twice="b: true"),
    "'alpha' is not of type float": node("y", "LeakyRelu", "x", alpha="i: 1"),
    "AddV2 'y': its 1 inputs are too few": node("y", "AddV2", "x"),
    "3 bytes are not the elements of float32": const("y", "FLOAT", [1], "tensor_content: 'abc'"),
    "more than 16 axes": const("y", "FLOAT", [1] * 17, ""),
    "limit": const("y", "FLOAT", [2**30, 2**30], "float_val: 1"),
    "not the arms of one conditional": node("y", "Merge", "x", "x"),
    "not directly inside a loop": node("y", "Exit", "x"),
    "function 'gone'": node("y", "PartitionedCall", "x", f="func { name: 'gone' }"),
    "a function calls itself": node("y", "f", "x") + function("f", node("last", "f", "a")),
    "limit of 2000000 nodes": doubling_calls(40),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(tilewright, load, message):
    with pytest.raises(tilewright.Error, match=message):
        load(X, REFUSALS[message], outputs=["y"])
