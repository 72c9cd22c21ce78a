"""A loaded model keeps its answers, whatever is done to the files that it came from."""

import contextlib
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from small_models import onnx_file

ROWS = 400_000  # Enough for the file to be mapped.
LAST = {"x": np.int64([ROWS - 1])}


def table_file(folder, value, rows=ROWS, shape="[N]"):
    """Looks up a table that is `value` at LAST, and lies in the file `weights`."""
    path = onnx_file(folder, "g (int64[N] x) => (float[N] y) {y = Gather(table, x)}")
    model = onnx.load(path)
    if shape is None:
        model.graph.input[0].type.tensor_type.ClearField("shape")
    table = model.graph.initializer.add(name="table", dims=[rows], data_type=onnx.TensorProto.FLOAT)
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="weights")
    path.write_bytes(model.SerializeToString())
    with open(folder / "weights", "wb") as weights:
        weights.seek(4 * (ROWS - 1))
        weights.write(np.float32(value).tobytes())
        weights.truncate(4 * rows)
    return path


@pytest.fixture(scope="module")
def versions(tilewright, tmp_path_factory):
    """Compiled files that answer 1 and 2."""
    folder = tmp_path_factory.mktemp("versions")
    for value in (1, 2):
        tilewright.compile(table_file(folder, value), folder / f"{value}.twm")
    return folder / "1.twm", folder / "2.twm"


@pytest.fixture
def twm(versions, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return Path(shutil.copy(versions[0], tmp_path / "model.twm"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("TILEWRIGHT_CACHE_MB")
    return tmp_path / "cache/tilewright/programs"


def answer(model):
    return model.run(LAST)["y"].item()


def fill(path):
    with open(path, "r+b") as file:
        file.write(b"\x7f" * min(os.path.getsize(path), 8 * ROWS))


def cut(path):
    os.truncate(path, 0)


def unleasable(path):
    """A file that is open for writing gives no lease, like another user's or a remote one."""
    return open(path, "r+b")


def mapped_under(folder, process="self"):
    lines = Path(f"/proc/{process}/maps").read_text().splitlines()
    return {line.split(maxsplit=5)[5] for line in lines if str(folder) in line}


@pytest.mark.parametrize("held", [contextlib.nullcontext, unleasable])
@pytest.mark.parametrize("options", [{}, {"no_cache": True}, {"memory_budget": "256KB"}], ids=str)
def test_compiled_file_is_overwritten(tilewright, twm, versions, cache, held, options):
    with held(twm):
        old = tilewright.load(twm, **options)
        subprocess.run(["cp", versions[1], twm], check=True)
        new = tilewright.load(twm, **options)
        assert (answer(old), answer(new)) == (1, 2)
        cut(twm)
        assert (answer(old), answer(new)) == (1, 2)
    assert not (cache.exists() and options.get("no_cache"))


@pytest.mark.parametrize("held", [contextlib.nullcontext, unleasable])
def test_with_nowhere_to_write(tilewright, twm, cache, monkeypatch, held):
    for variable in ("TMPDIR", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, "/proc/nowhere")
    with held(twm):
        model = tilewright.load(twm, memory_budget="256KB")
        fill(twm)
    tilewright.load(table_file(twm.parent, 3), memory_budget="256KB")  # It drops mapped pages.
    assert answer(model) == 1


@contextlib.contextmanager
def server(tilewright, path, **arguments):
    """Another process that has loaded the file, and prints its answer once its input ends."""
    program = f"""
import sys, tilewright
model = tilewright.load(sys.argv[1])
print(flush=True)
sys.stdin.read()
print(model.run({{"x": [{ROWS - 1}]}})["y"].item())"""
    with subprocess.Popen(
        [sys.executable, "-c", program, path],
        env=os.environ | {"PYTHONPATH": str(Path(tilewright.__file__).parents[1])},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        **arguments,
    ) as process:
        process.stdout.readline()
        yield process


@pytest.mark.parametrize("held", [contextlib.nullcontext, unleasable])
def test_processes_share_one_file_and_leave_no_copy(tilewright, twm, tmp_path, held):
    with held(twm), server(tilewright, twm) as other:
        model = tilewright.load(twm)
        [shared] = mapped_under(tmp_path)
        assert mapped_under(tmp_path, other.pid) == {shared}
        assert (shared == str(twm)) == (held is not unleasable)
        fill(twm)
        [shared] = mapped_under(tmp_path)
        assert mapped_under(tmp_path, other.pid) == {shared} != {str(twm)}
        assert float(other.communicate()[0]) == answer(model) == 1
    del model
    assert not list(tmp_path.glob("tilewright-*/*"))


@pytest.mark.parametrize("has_home", [True, False])
def test_copy_is_kept_for_the_next_start(tilewright, twm, cache, tmp_path, monkeypatch, has_home):
    if not has_home:
        monkeypatch.setenv("XDG_CACHE_HOME", "/proc/nowhere")
        cache = tmp_path / f"tilewright-{os.geteuid()}"
    with unleasable(twm):
        tilewright.load(twm)
        [entry] = cache.iterdir()
        inode = entry.stat().st_ino
        model = tilewright.load(twm)
    assert mapped_under(tmp_path) == {str(entry)} and entry.stat().st_ino == inode
    assert answer(model) == 1


def test_limit_on_the_size_of_files(tilewright, twm):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    with server(tilewright, twm, preexec_fn=limit) as other:
        cut(twm)
        assert float(other.communicate()[0]) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_child_of_fork_outlasts_the_parents_model(tilewright, twm):
    model = tilewright.load(twm)
    wait, go = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.read(wait, 1)
            os._exit(int(answer(model)))
        finally:
            os._exit(99)
    del model
    fill(twm)
    os.write(go, b"!")
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


@pytest.mark.parametrize("change", [fill, cut])
def test_cache_entry_is_changed(tilewright, cache, tmp_path, change):
    path = table_file(tmp_path, 1)
    onnx.save(onnx.load(path), path)  # With its weights inside, so that the cache keeps them.
    tilewright.load(path)
    model = tilewright.load(path)
    assert mapped_under(cache)
    for file in [*cache.iterdir(), path]:
        change(file)
    assert answer(model) == 1


@pytest.mark.parametrize("change", [fill, cut])
def test_large_weights_file_is_changed(tilewright, tmp_path, change):
    model = tilewright.load(table_file(tmp_path, 1, rows=64 << 20))
    change(tmp_path / "weights")
    assert answer(model) == 1


@pytest.mark.parametrize("change", [fill, cut])
def test_weights_of_middle_size_are_kept_off_the_disk(tilewright, tmp_path, monkeypatch, change):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "copies"))
    (tmp_path / "copies").mkdir()
    model = tilewright.load(table_file(tmp_path, 1, rows=8 << 20), no_cache=True)
    change(tmp_path / "weights")
    assert answer(model) == 1
    assert not any((tmp_path / "copies").iterdir())


@pytest.mark.parametrize("change", [fill, os.unlink])
def test_weights_change_before_the_first_compilation(tilewright, tmp_path, change):
    model = tilewright.load(table_file(tmp_path, 1, shape=None))
    change(tmp_path / "weights")
    assert answer(model) == 1
