"""The installed tree: its examples, built as a user would, and the C interface's contract."""

import ctypes
import os
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tiny_decoders
from small_models import GOOD, identity_file, onnx_file
from test_changed_files import LAST, table_file
from test_image_files import DECODER, PIXELS, encoded

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
STRING, FLOAT32, INT64 = 16, 12, 8


def output_of(*command, **environment):
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def libraries(binary, tmp_path_factory):
    """The folder of libraries, in a tree that has been moved since it was installed."""
    folder = tmp_path_factory.mktemp("tree")
    output_of("cmake", "--install", binary.parent, "--prefix", folder / "first", "--strip")
    return next((folder / "first").rename(folder / "moved").glob("**/libtilewright.so")).parent


def test_examples_run_the_demo_model(tilewright, libraries, tmp_path):
    prefix = next(folder for folder in libraries.parents if folder.name == "moved")
    demo, twm = EXAMPLES / "ranker/model.pb", tmp_path / "ranker.twm"
    output_of(prefix / "bin/tilewright", "compile", demo, "-o", twm)

    query = ["pkg-config", "--cflags", "--libs", "tilewright_runtime"]
    flags = output_of(*query, PKG_CONFIG_PATH=str(libraries / "pkgconfig")).split()
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    output_of("cc", "-std=c99", *strict, EXAMPLES / "c/score.c", *flags, "-o", tmp_path / "in_c")
    search = f"-DCMAKE_PREFIX_PATH={prefix}"
    output_of(
        "cmake", "-GNinja", EXAMPLES / "cpp", "-B", tmp_path, search, CXXFLAGS=" ".join(strict)
    )
    output_of("cmake", "--build", tmp_path)

    model = tilewright.load(twm)
    zeros = {i.name: np.zeros([2 if n < 0 else n for n in i.shape], i.dtype) for i in model.inputs}
    expected = model.run(zeros)["predicts"].ravel()
    for command in ([tmp_path / "in_c", twm], [tmp_path / "score", demo]):
        name, *values = output_of(*command, LD_LIBRARY_PATH=str(libraries)).split()
        assert name == "predicts:"
        np.testing.assert_allclose(np.float32(values), expected, rtol=1e-5)


def test_only_our_symbols_are_exported_and_the_runtime_is_small(libraries):
    for name in ("libtilewright.so", "libtilewright_runtime.so"):
        symbols = output_of("nm", "-D", "--defined-only", "-j", libraries / name).split()
        assert symbols and all(symbol.startswith("tilewright_") for symbol in symbols)
    assert (libraries / "libtilewright_runtime.so").stat().st_size < 3_000_000


def test_the_runtime_links_no_library_for_text_or_images(libraries):
    needed = output_of("readelf", "--dynamic", libraries / "libtilewright_runtime.so")
    assert "libstdc++" in needed
    assert not [name for name in ("re2", "icu", "png", "jpeg") if name in needed]


class Tensor(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.c_void_p),
    ]


class Tensors(ctypes.Structure):
    _fields_ = [("items", ctypes.POINTER(Tensor)), ("count", ctypes.c_size_t)]


class String(ctypes.Structure):
    _fields_ = [("data", ctypes.POINTER(ctypes.c_char)), ("size", ctypes.c_size_t)]


class Caller:
    """Calls a library directly. A method returns the error's text, which is empty on success."""

    def __init__(self, path):
        self.c = ctypes.CDLL(path)
        self.c.tilewright_last_error.restype = ctypes.c_char_p
        self.c.tilewright_result_tensors.restype = Tensors
        self.model, self.results = ctypes.c_void_p(), ctypes.c_void_p()

    def _error(self, status):
        assert status in (0, 2), self.c.tilewright_last_error()
        return self.c.tilewright_last_error().decode() if status else ""

    def load(self, path, options=None):
        encoded = path and os.fsencode(path)
        return self._error(self.c.tilewright_load(encoded, options, ctypes.byref(self.model)))

    def run(self, name, dtype, shape, data):
        sizes = (ctypes.c_int64 * len(shape))(*shape)
        tensor = ctypes.byref(Tensor(name, dtype, len(shape), sizes, data))
        one = ctypes.c_size_t(1)
        return self._error(
            self.c.tilewright_run(self.model, tensor, one, ctypes.byref(self.results))
        )

    def outputs(self):
        tensors = self.c.tilewright_result_tensors(self.results)
        return tensors.items[: tensors.count]


@pytest.fixture
def runtime(binary):
    return Caller(binary.parent / "libtilewright_runtime.so")


def test_runtime_library_refuses_what_needs_a_compiler(tilewright, runtime, tmp_path):
    other = "cpu:x86-64" if platform.machine() == "aarch64" else "cpu:aarch64"
    tilewright.compile(GOOD, tmp_path / "other.twm", target=other)
    assert f"holds code for {other}" in runtime.load(tmp_path / "other.twm")
    assert "is from release" in runtime.load(GOOD.parent.parent / "twm-format-1/state.twm")
    assert "has no compiler" in runtime.load(GOOD)
    assert "no option 'opt_level'" in runtime.load(GOOD, b"opt_level = 1")
    assert "'options' line 1" in runtime.load(GOOD, b"threads: 2")
    assert "cannot read" in runtime.load(tmp_path / "absent.twm")
    assert "the path is NULL" in runtime.load(None)
    assert not runtime.model


def test_code_needs_a_name_or_a_call_that_says_so(tilewright, runtime, tmp_path):
    tilewright.compile(identity_file(tmp_path), tmp_path / "model.twm")
    content = (tmp_path / "model.twm").rename(tmp_path / "model.onnx").read_bytes()
    assert "does not end in .twm" in runtime.load(tmp_path / "model.onnx")
    size, place = ctypes.c_size_t(len(content)), ctypes.byref(runtime.model)
    assert runtime.c.tilewright_load_compiled(content, size, None, place) == 0
    x = np.float32([[1, 2]])
    assert runtime.run(b"x", FLOAT32, [1, 2], x.ctypes.data) == ""
    assert ctypes.string_at(runtime.outputs()[0].data, x.nbytes) == x.tobytes()


def test_runtime_library_survives_its_file(tilewright, runtime, tmp_path):
    tilewright.compile(table_file(tmp_path, 7), tmp_path / "model.twm")
    assert runtime.load(tmp_path / "model.twm") == ""
    os.truncate(tmp_path / "model.twm", 0)
    assert runtime.run(b"x", INT64, [1], LAST["x"].ctypes.data) == ""
    assert ctypes.string_at(runtime.outputs()[0].data, 4) == np.float32(7).tobytes()


def test_runtime_library_opens_what_text_needs(tilewright, libraries, tmp_path):
    graph = """g (string[1] x) => (bool[1] y) {
        lower = StringNormalizer<case_change_action = "LOWER">(x)
        y = RegexFullMatch<pattern = "é+t.">(lower)
    }"""
    tilewright.compile(onnx_file(tmp_path, graph), tmp_path / "model.twm")
    text = "ÉÉTÉ".encode()
    x = String(ctypes.cast(text, ctypes.POINTER(ctypes.c_char)), len(text))

    def run_with(library):
        runtime = Caller(library)
        assert runtime.load(tmp_path / "model.twm") == ""
        return runtime, runtime.run(b"x", STRING, [1], ctypes.addressof(x))

    # First, since a process that has opened the module finds it again by its name.
    alone = shutil.copy(libraries / "libtilewright_runtime.so", tmp_path)
    assert "keep libtilewright_regex" in run_with(alone)[1]
    runtime, error = run_with(libraries / "libtilewright_runtime.so")
    assert (error, ctypes.string_at(runtime.outputs()[0].data, 1)) == ("", b"\x01")


def test_runtime_library_opens_what_images_need(tilewright, libraries, tmp_path):
    (tmp_path / "model.pbtxt").write_text(DECODER)
    tilewright.compile(tmp_path / "model.pbtxt", tmp_path / "model.twm")
    png = encoded("PNG")

    def run_with(library, file):
        runtime = Caller(library)
        assert runtime.load(tmp_path / "model.twm") == ""
        x = String(ctypes.cast(file, ctypes.POINTER(ctypes.c_char)), len(file))
        return runtime, runtime.run(b"file", STRING, [], ctypes.addressof(x))

    alone = shutil.copy(libraries / "libtilewright_runtime.so", tmp_path)
    assert "keep libtilewright_images" in run_with(alone, png)[1]
    assert "ends early" in run_with(libraries / "libtilewright_runtime.so", png[:99])[1]
    runtime, error = run_with(libraries / "libtilewright_runtime.so", png)
    assert error == ""
    assert ctypes.string_at(runtime.outputs()[0].data, PIXELS.nbytes) == PIXELS.tobytes()


def test_runtime_library_takes_a_seed(tilewright, runtime, tmp_path):
    path = onnx_file(tmp_path, "g (float[4] x) => (float[4] y) {y = RandomNormalLike(x)}")
    tilewright.compile(path, tmp_path / "model.twm")
    x = np.zeros(4, np.float32)
    assert runtime.load(tmp_path / "model.twm", b"seed = 5") == ""
    assert runtime.run(b"x", FLOAT32, [4], x.ctypes.data) == ""
    expected = tilewright.load(path, seed=5).run({"x": x})["y"]
    assert ctypes.string_at(runtime.outputs()[0].data, x.nbytes) == expected.tobytes()


def test_runtime_library_broadcasts_either_input(tilewright, runtime, tmp_path):
    graph = "g (float[N, 2] a, float[N, 2] b) => (float[N, 2] y) {y = Sub(a, b)}"
    tilewright.compile(onnx_file(tmp_path, graph), tmp_path / "model.twm")
    assert runtime.load(tmp_path / "model.twm") == ""
    for rows in [(3, 3), (1, 4), (5, 1), (1, 1)]:
        a, b = (np.arange(2 * n, dtype=np.float32).reshape(n, 2) ** n for n in rows)
        tensors = (Tensor * 2)(
            *(
                Tensor(name, FLOAT32, 2, (ctypes.c_int64 * 2)(*x.shape), x.ctypes.data)
                for name, x in ((b"a", a), (b"b", b))
            )
        )
        results = ctypes.byref(runtime.results)
        assert runtime.c.tilewright_run(runtime.model, tensors, ctypes.c_size_t(2), results) == 0
        assert ctypes.string_at(runtime.outputs()[0].data, (a - b).nbytes) == (a - b).tobytes()


def test_bad_tensors_leave_the_model_usable(tilewright, runtime, tmp_path):
    tilewright.compile(identity_file(tmp_path), tmp_path / "model.twm")
    assert "the model is NULL" in runtime.run(b"x", FLOAT32, [0, 2], None)
    assert runtime.load(tmp_path / "model.twm") == ""
    x = np.float32([[1, 2]])
    good = {"name": b"x", "dtype": FLOAT32, "shape": [1, 2], "data": x.ctypes.data}
    for change, phrase in [
        ({"name": None}, "is NULL"),
        ({"name": b"z"}, "'z' is not an input"),
        ({"dtype": 17}, "element type 17"),
        ({"shape": [-1, 2]}, "open size"),
        ({"shape": [2]}, "batch axis"),
        ({"shape": [2**62, 2]}, "limit"),
        ({"data": None}, "has no data"),
    ]:
        assert phrase in runtime.run(**good | change)
        assert runtime.outputs() == []
        assert runtime.run(**good) == ""
        assert ctypes.string_at(runtime.outputs()[0].data, x.nbytes) == x.tobytes()


def test_strings_and_results_that_outlive_their_model(binary, tmp_path):
    full = Caller(binary.parent / "libtilewright.so")
    assert full.load(identity_file(tmp_path, "string", "[N]"), b"opt_level = 1") == ""
    assert full.c.tilewright_save(full.model, os.fsencode(tmp_path / "saved.twm")) == 0
    full.c.tilewright_free_model(full.model)
    assert full.load(tmp_path / "saved.twm") == ""
    texts = (String * 2)(String(ctypes.create_string_buffer(b"a\0b"), 3), String())
    assert full.run(b"x", STRING, [2], ctypes.addressof(texts)) == ""
    full.c.tilewright_free_model(full.model)
    [output] = full.outputs()
    got = ctypes.cast(output.data, ctypes.POINTER(String))[:2]
    assert (output.name, [text.data[: text.size] for text in got]) == (b"y", [b"a\0b", b""])
    full.c.tilewright_free_results(full.results)


@pytest.mark.parametrize("kind", ["plain", "merged"])
def test_the_runtime_library_decodes_with_a_state(tilewright, binary, kind, tmp_path):
    """With the file's own program for the default pairs, and by whole buffers for others."""
    tilewright.compile(tiny_decoders.decoder_file(tmp_path, kind), tmp_path / "decoder.twm")
    root, folder = EXAMPLES.parent, binary.parent
    source, program = root / "tests/python/decode_with_state.cpp", tmp_path / "decode"
    flags = [f"-I{root}/include", f"-L{folder}", "-ltilewright_runtime", f"-Wl,-rpath,{folder}"]
    output_of("c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", source, *flags, "-o", program)
    rows = output_of(program, tmp_path / "decoder.twm").splitlines()
    logits = tiny_decoders.whole_text(kind, np.array([[3, 1, 4, 1, 5]]))[0][0]
    got = np.float32([row.split() for row in rows])
    np.testing.assert_allclose(got, np.tile(logits[[2, 3, 4, 3]], (2, 1)), atol=1e-3)
