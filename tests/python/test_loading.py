"""Where machine code may come from, what may reach the disk, and what a dropped model leaves."""

import ctypes
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from small_models import GOOD, GOOD_INPUTS, assert_good_score, good_inputs, identity_file


@pytest.fixture(scope="module")
def compiled(tilewright, tmp_path_factory):
    path = tmp_path_factory.mktemp("compiled") / "good.twm"
    tilewright.compile(GOOD, path)
    return path.read_bytes()


@pytest.mark.parametrize("name", ["model.onnx", "model.twm.pb", "twm"])
def test_code_under_another_name_is_refused(tilewright, cli, compiled, tmp_path, name):
    (tmp_path / name).write_bytes(compiled)
    for load in (tilewright.load, tilewright.InferenceSession, tilewright.inspect):
        with pytest.raises(tilewright.Error, match="holds machine code"):
            load(tmp_path / name)
    done = cli("run", tmp_path / name, "--inputs", GOOD_INPUTS, status=2)
    assert "does not end in .twm" in done.stderr


def test_code_in_a_saved_models_folder_is_refused(tilewright, compiled, tmp_path):
    (tmp_path / "model.twm").mkdir()
    (tmp_path / "model.twm/saved_model.pb").write_bytes(compiled)
    with pytest.raises(tilewright.Error, match="compiled model"):
        tilewright.load(tmp_path / "model.twm")


def test_code_as_bytes_needs_the_call_that_says_so(tilewright, compiled):
    with pytest.raises(tilewright.Error, match="holds machine code"):
        tilewright.InferenceSession(compiled)
    assert_good_score(tilewright.load_compiled(compiled).run(good_inputs()))
    for wrong in (b"", GOOD.read_bytes(), compiled[:-1]):
        with pytest.raises(tilewright.Error):
            tilewright.load_compiled(wrong)


def test_bytes_stay_off_the_disk(tilewright, tmp_path):
    """Making a file changes its folder's date, even if the file is removed again."""
    program = """
import pickle, sys, numpy, onnx, tilewright
from tilewright import _model, onnx_backend
content = open(sys.argv[1], "rb").read()
tilewright.InferenceSession(content)
onnx_backend.prepare(onnx.load_from_string(content))
copy = pickle.loads(pickle.dumps(_model._load_bytes(content)))
assert copy.run({"x": numpy.float32([[1, 2]])})["y"].tolist() == [[1, 2]]
"""
    watched = tmp_path / "watched"
    watched.mkdir()
    os.utime(watched, (1, 1))
    environment = {name: str(watched) for name in ("HOME", "TMPDIR")}
    environment["PYTHONPATH"] = str(Path(tilewright.__file__).parents[1])
    command = [sys.executable, "-c", program, identity_file(tmp_path)]
    subprocess.run(command, env=environment, check=True)
    assert watched.stat().st_mtime == 1


def test_bytes_have_no_folder_and_no_simulator(tilewright, tmp_path, monkeypatch):
    model = onnx.load(identity_file(tmp_path))
    with pytest.raises(tilewright.Error, match="kept off the disk"):
        tilewright.InferenceSession(model.SerializeToString(), device="mlu-sim")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((500, 2), "f"), "x"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tilewright.Error, match="given as bytes has no folder"):
        tilewright.InferenceSession((tmp_path / "model.onnx").read_bytes())


class HeapFigures(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in names.split()]


def heap_bytes():
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = HeapFigures
    figures = mallinfo2()
    return figures.uordblks + figures.hblkhd


def test_dropped_models_leave_nothing(tilewright):
    def use(width):
        graph = f"""<ir_version: 10, opset_import: ["" : 21]>
            g (float[N, {width}] x, float[{width}, {width + 1}] w) => (float[N, ?] y) {{
                product = MatMul(x, w)  y = Softmax(product)
            }}"""
        content = onnx.parser.parse_model(graph).SerializeToString()
        model = pickle.loads(pickle.dumps(tilewright._model._load_bytes(content, threads=2)))
        inputs = {"x": np.ones((3, width), "f"), "w": np.ones((width, width + 1), "f")}
        np.testing.assert_allclose(model.run(inputs)["y"], 1 / (width + 1), rtol=1e-5)

    for width in range(70, 80):
        use(width)
    before = heap_bytes()
    for width in range(80, 100):
        use(width)
    assert heap_bytes() - before < 20 * 10_000
