"""Inputs as people save them, and outputs as they ask for them."""

import csv
import json

import numpy as np
import onnx.numpy_helper
import pytest

from small_models import identity_file, onnx_file

X = [[0.5, -1.25], [1000, 2]]
IDS = [7, 9007199254740993]


@pytest.fixture
def echo(cli, tmp_path):
    """Runs a model on a file's content, and returns its outputs, or its error if one is due."""
    pair = """g (float[N, 2] x, int64[N] id) => (float[N, 2] y, int64[N] same_id) {
        y = Identity(x)
        same_id = Identity(id)
    }"""

    def run(content, model=None, status=0):
        path = tmp_path / "inputs"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        words = ["--inputs", path, "--save", tmp_path / "out.npz", "--device", "reference"]
        done = cli("run", model or onnx_file(tmp_path, pair), *words, status=status)
        return done.stderr if status else dict(np.load(tmp_path / "out.npz"))

    return run


def npy_bytes(folder, array):
    np.save(folder / "array.npy", array)
    return (folder / "array.npy").read_bytes()


CSV = f"x[0],x[1],id\n0.5,-1.25,7\n1000,2,{IDS[1]}\n"
ROWS = [{"x": x, "id": i} for x, i in zip(X, IDS, strict=True)]

SPELLINGS = {
    "csv": CSV,
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "code fence": f"```csv\n{CSV}```\n",
    "cr": CSV.replace("\n", "\r"),
    "utf-16 with tabs": CSV.replace(",", "\t").encode("utf-16"),
    "pipes": CSV.replace(",", " | "),
    "spaces": CSV.replace(",", "   "),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "title and blank lines": "Inputs for id 7\nid\n\n" + CSV.replace("\n", "\n,,\n\n"),
    "upper case and index": f",ID,X_1,X_2\n0,7,0.5,-1.25\n1,{IDS[1]},1e3,+2\n",
    "columns out of order": f"x.1,id,x.0,label\n-1.25,7.0,.5,a\n2,{IDS[1]},1000,b",
    "lists in cells": f'"x","id"\n"[0.5, -1.25]",7\n[1000.    2.],{IDS[1]}\n',
    "json": json.dumps({"x": X, "id": IDS}),
    "json with bom": "\ufeff" + json.dumps({"x:0": X, "id": [str(i) for i in IDS]}, indent=2),
    "json in big-endian utf-16": ("\ufeff" + json.dumps({"x": X, "id": IDS})).encode("utf-16-be"),
    "json with comments": f'// the "first\n{json.dumps(ROWS[0])} /* ] */{json.dumps(ROWS[1])}// ]',
    "json rows": json.dumps(ROWS),
    "json lines": "\n".join(map(json.dumps, ROWS)),
    "serving rows": json.dumps({"signature_name": "serving_default", "instances": ROWS}),
    "serving columns": json.dumps({"inputs": {"x": X, "id": IDS}}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_tensors(echo, spelling):
    outputs = echo(SPELLINGS[spelling])
    assert outputs["y"].tolist() == X
    assert outputs["same_id"].tolist() == IDS


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        ("x_0;x_1;id\n1,234;2;7\n", ["'1,234' on line 2", "decimals or thousands"]),
        ("x_0;x_1;id\n1,5;2.5;7\n", ["both commas", "'2.5'"]),
        ("x_0;x_1;id\n1;2;7.000\n", ["'7.000'", "decimals or thousands"]),
        ("x_0,x_1,id\n1,2,7.5\n", ["line 2", "'id'", "'7.5'", "int64"]),
        ("x_0,x_1,id\n1,2,1.23457E+11\n", ["line 2", "rounded"]),
        ('{"x": [[1, 2]], "id": [9007199254740993.0]}', ["'id'", "rounded"]),
        ("x_0,x_1,id\n1,,7\n", ["line 2", "'x_1'", "missing"]),
        ("x_0,x_1,id\n1,2,7\n\n1,n/a,7\n", ["line 4", "'n/a' is not a number"]),
        ("x_0,x_1,id\n1,5,2,7\n", ["line 2 has 4 cells"]),
        ("x_0,x_1,id\n1,1e99,7\n", ["'1e99'", "float32"]),
        ("x_0,x_2,id\n1,2,7\n", ["'x_2'", "sequence"]),
        ('x,id\n"1 2,7\n', ["line 2", "quote"]),
        ("x,id\n1 2,7\n3,8\n", ["line 3", "'x'"]),
        ("x_0,x_1,id\n", ["no rows"]),
        ("1,2,7\n", ["header", "'x', 'id'"]),
        ('{"x": [[1, 2], [3]], "id": [1, 2]}', ["'x' at [1]", "uneven"]),
        ('{"x": [[1, null]], "id": [1]}', ["'x' at [0,1]", "null"]),
        ('{"x": [[1, 2]], "id": [1], "id": [2]}', ["'id' is given twice"]),
        ('[{"x": [1, 2], "id": 1}, {"x": [1, 2]}]', ["row 2"]),
        ('{"x": [[1, 2]],\n "id": [1 2]}', ["line 2"]),
        ('{"x": [[1, 2]], "id": [1', ["cut short"]),
        ('{"x": [[1, 2]], "i', ["cut short"]),
        ('{"x": [1, 2], "id": 1}\n\n {"x": [1, 2], "id": 2}]', ["line 3, column 24"]),
        ('{"x": [[1, NInf]], "id": [1]}', ["'NInf'"]),
        ("[" * 10_000 + "]" * 10_000, ["deeper"]),
        ("[[1, 2]]", ["without a name", "--input NAME=FILE"]),
        (" \n", ["is empty"]),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_doubtful_text_is_refused_with_its_place(echo, content, phrases):
    message = echo(content, status=2)
    for phrase in phrases:
        assert phrase in message


@pytest.mark.parametrize(
    "content",
    ["0.5,-1.25\n1000,2\n", "# a b\n5e-1 -1.25\n1e3 2\n", "a;b\n0,5;-1,25\n1000;2", json.dumps(X)],
)
def test_only_input_needs_no_name(echo, tmp_path, content):
    assert echo(content, identity_file(tmp_path))["y"].tolist() == X


def test_first_line_that_may_be_a_header_is_refused(echo, tmp_path):
    assert "header or data" in echo("0,1\n5,6\n", identity_file(tmp_path), status=2)


def test_first_row_with_a_bad_cell_is_not_taken_for_a_header(echo, tmp_path):
    assert "'n/a' is not a number" in echo("n/a,1\n5,6\n", identity_file(tmp_path), status=2)


def test_tensor_proto(echo, tmp_path):
    proto = onnx.numpy_helper.from_array(np.float32(X), "x").SerializeToString()
    assert echo(proto, identity_file(tmp_path))["y"].tolist() == X


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("element", "dtype"),
    [
        ("float16", ">f2"),
        ("double", ">f8"),
        ("uint16", "<u2"),
        ("int64", ">i8"),
        ("bool", "?"),
        ("complex64", ">c8"),
        ("string", "S3"),
        ("string", ">U3"),
    ],
)
def test_npy_in_any_order(echo, tmp_path, element, dtype, order):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype, order=order)
    got = echo(npy_bytes(tmp_path, array), identity_file(tmp_path, element, "[N, 3, 4]"))["y"]
    np.testing.assert_array_equal(got.astype(dtype), array)


@pytest.mark.parametrize(
    ("element", "array", "phrase"),
    [
        ("int32", np.int64([[1, 2**31]]), "2147483648"),
        ("uint64", np.int64([[1, -1]]), "-1"),
        ("float", np.int64([[1, 2**24 + 1]]), "16777217"),
        ("float", np.float64([[1, 1e300]]), "1e+300"),
        ("int64", np.float32([[1, np.nan]]), "NaN"),
        ("bool", np.int8([[1, 2]]), "such as 2"),
        ("float", np.array([["1", "2"]]), "string"),
        ("float", np.array([[1, None]]), "pickled"),
    ],
)
def test_lossy_conversion_is_refused(echo, tmp_path, element, array, phrase):
    assert phrase in echo(npy_bytes(tmp_path, array), identity_file(tmp_path, element), status=2)


def test_damage_inside_an_archive_is_noticed(echo, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.float32(X), id=IDS)
    content = (tmp_path / "in.npz").read_bytes()
    assert "damaged" in echo(content.replace(np.float32(1000).tobytes(), bytes(4)), status=2)


def test_text_inputs_stay_text(echo, tmp_path):
    outputs = echo('x\n007\n"a, ""é""\nb"\n""\n', identity_file(tmp_path, "string", "[N]"))
    assert [text.decode() for text in outputs["y"]] == ["007", 'a, "é"\nb', ""]


@pytest.mark.parametrize("suffix", ["json", "csv", "npy", "npz"])
def test_saved_floats_read_back_exactly(cli, echo, tmp_path, suffix):
    x = np.float32([[0.1, 1e-40], [np.nan, np.inf], [3.4028235e38, 16777216]])
    model = onnx_file(tmp_path, "g (float[N, 2] x) => (float[N, 2] x) {}")
    np.save(tmp_path / "x.npy", x)
    cli("run", model, "--inputs", tmp_path / "x.npy", "--save", tmp_path / f"saved.{suffix}")
    np.testing.assert_array_equal(echo((tmp_path / f"saved.{suffix}").read_bytes(), model)["x"], x)


def test_saved_text_is_no_formula_and_json_is_strict(cli, tmp_path):
    texts = ["=1+1", "@sum", 'a,"b"', "é"]
    np.save(tmp_path / "x.npy", texts)
    run = [
        "run",
        identity_file(tmp_path, "string", "[N]"),
        "--inputs",
        tmp_path / "x.npy",
        "--save",
    ]
    cli(*run, tmp_path / "y.csv")
    with open(tmp_path / "y.csv", encoding="utf-8-sig", newline="") as table:
        assert [row["y"] for row in csv.DictReader(table)] == ["'=1+1", "'@sum", *texts[2:]]
    cli(*run, tmp_path / "y.json")
    assert json.loads((tmp_path / "y.json").read_text(encoding="utf-8")) == {"y": texts}


def test_string_that_numpy_would_cut_is_not_saved_as_npz(cli, tmp_path):
    (tmp_path / "in.json").write_text('{"x": ["a\\u0000"]}')
    run = ["run", identity_file(tmp_path, "string", "[N]"), "--inputs", tmp_path / "in.json"]
    assert "ends in a zero byte" in cli(*run, "--save", tmp_path / "out.npz", status=2).stderr
    cli(*run, "--save", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == {"y": ["a\0"]}


def test_string_that_is_not_utf8_is_not_saved_as_json(cli, tmp_path):
    x = np.array([[b"a", b"b"], [b"\xff\xfe", b"c"]])
    np.save(tmp_path / "x.npy", x)
    run = ["run", identity_file(tmp_path, "string"), "--inputs", tmp_path / "x.npy", "--save"]
    error = cli(*run, tmp_path / "out.json", status=2).stderr
    assert "position 2 of the output 'y' is not UTF-8" in error
    assert ".npz if no string ends in a zero byte" in error and "from Python" in error
    assert not (tmp_path / "out.json").exists()
    cli(*run, tmp_path / "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], x)


def test_string_that_no_format_holds_comes_back_in_python(cli, tilewright, tmp_path):
    text = b"\xff\0"
    model = identity_file(tmp_path, "string", "[N]")
    tensor = onnx.TensorProto(dims=[1], data_type=onnx.TensorProto.STRING, string_data=[text])
    onnx.save_tensor(tensor, tmp_path / "x.pb")
    for name, condition in [("out.json", "no string ends in a zero"), ("out.npz", "is UTF-8")]:
        done = cli("run", model, "--inputs", tmp_path / "x.pb", "--save", tmp_path / name, status=2)
        assert condition in done.stderr and "from Python" in done.stderr
        assert not (tmp_path / name).exists()
    assert tilewright.load(model).run({"x": [text]})["y"].tolist() == [text]


def test_json_numbers_keep_their_spelling(echo, tmp_path):
    content = "[NaN, Infinity, -Infinity, -1.5e-3, 2E+2, 0.1234567890123456789, 5e-324]"
    got = echo(content, identity_file(tmp_path, "double", "[N]"))["y"]
    np.testing.assert_array_equal(got, json.loads(content))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("escaped", [False, True])
def test_json_text_in_any_encoding(echo, tmp_path, encoding, escaped):
    texts = ["aé€\U0001f600\U0010ffff", 'NaN // "]']
    content = ("\ufeff" + json.dumps(texts, ensure_ascii=escaped)).encode(encoding)
    got = echo(content, identity_file(tmp_path, "string", "[N]"))["y"]
    assert [text.decode() for text in got] == texts


def test_half_a_surrogate_pair_is_replaced(echo, tmp_path):
    content = "x\n\ud83da\ude00\n\ud83d".encode("utf-16", "surrogatepass")
    got = echo(content, identity_file(tmp_path, "string", "[N]"))["y"]
    assert [text.decode() for text in got] == ["\ufffda\ufffd", "\ufffd"]


@pytest.mark.parametrize("text", [b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x82"])
@pytest.mark.parametrize("form", [b"x\n%b", b'["%b"]'])
def test_text_that_is_not_utf8_is_refused(echo, tmp_path, form, text):
    assert "not UTF-8" in echo(form % text, identity_file(tmp_path, "string", "[N]"), status=2)
