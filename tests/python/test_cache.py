"""The compile cache. A hit leaves an entry's inode as it was, and a miss writes a new one."""

import os
import resource
import subprocess

import numpy as np
import onnx
import pytest

from small_models import GOOD, GOOD_INPUTS, assert_good_score, good_inputs, onnx_file


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("TILEWRIGHT_CACHE_MB")
    return tmp_path / "cache/tilewright/programs"


@pytest.fixture
def score(tilewright, folder):
    """With its shapes fixed, the model is one program."""
    fixed = {"shapes": {name: list(array.shape) for name, array in good_inputs().items()}}
    return lambda **options: assert_good_score(
        tilewright.load(GOOD, **fixed | options).run(good_inputs())
    )


def entries(folder):
    return {path.name: path.stat().st_ino for path in folder.glob("*.entry")}


def table_model(folder, rows, first, external=False):
    """Looks up a row of a table that counts from `first`."""
    path = onnx_file(folder, "g (int64[N] x) => (float[N] y) {y = Gather(table, x)}")
    model = onnx.load(path)
    table = np.arange(first, first + rows, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    (folder / "weights").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="weights")
    for file in folder.glob("[mw]*"):
        os.utime(file, (1, 1))
    return path


def test_second_load_hits_whatever_its_threads(score, folder):
    score(threads=1)
    written = entries(folder)
    score(threads=2)
    assert len(written) == 1 and entries(folder) == written


def test_each_option_has_its_own_entry(score, folder):
    choices = [
        {},
        {"opt_level": 0},
        {"relaxed_math": True},
        {"tile_bytes": 4096},
        {"config": {"fusion": {"max_nodes": 2}}},
    ]
    for count, options in enumerate(choices, 1):
        score(**options)
        assert len(entries(folder)) == count
    # Open batches have a program for equal sizes, and one that broadcasts.
    score(shapes={})
    assert len(entries(folder)) == len(choices) + 2


@pytest.mark.parametrize("rows, external", [(2000, False), (2000, True), (300_000, False)])
def test_new_weights_under_an_old_name_and_date_miss(tilewright, folder, tmp_path, rows, external):
    firsts = [10, 20, 10, 20]
    models = [tilewright.load(table_model(tmp_path, rows, first, external)) for first in firsts]
    assert [model.run({"x": np.int64([3])})["y"][0] - 3 for model in models] == firsts
    assert len(entries(folder)) == (4 if rows > 2**18 else 2)  # A large file is kept too.


def test_no_cache_neither_reads_nor_writes(cli, score, folder):
    cli("run", GOOD, "--inputs", GOOD_INPUTS, "--no-cache")
    assert not folder.exists()
    score()
    [entry] = folder.iterdir()
    os.utime(entry, (1, 1))
    score(no_cache=True)
    assert entry.stat().st_mtime == 1


def test_dump_ir_always_compiles(score, tmp_path):
    for name in ("first", "second"):
        score(dump_ir=tmp_path / name)
        assert any((tmp_path / name).iterdir())


def test_damaged_entry_is_rebuilt(score, folder):
    score(opt_level=0)
    [other] = folder.iterdir()
    score()
    [entry] = set(folder.iterdir()) - {other}
    right = entry.read_bytes()
    damaged = [b"", right[:20], right[:-1], other.read_bytes()]
    for position in range(0, len(right), len(right) // 8):
        damaged.append(bytearray(right))
        damaged[-1][position] ^= 4
    for wrong in damaged:
        entry.write_bytes(wrong)
        score()
        assert entry.read_bytes() == right


def test_least_recently_used_entries_go_first(tilewright, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "1")

    def load(first):
        """Its entry holds 400 kB, which the compiler folds from a constant."""
        graph = f"""g (int64[N] x) => (float[N] y) <float start = {{{first}}}> {{
            scaled = Mul(table, start)  y = Gather(scaled, x)
        }}"""
        model = onnx.load(onnx_file(tmp_path, graph))
        table = np.arange(100_000, dtype=np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
        onnx.save(model, tmp_path / "model.onnx")
        before = set(entries(folder))
        tilewright.load(tmp_path / "model.onnx")
        return set(entries(folder)) - before

    first, second = load(2), load(3)
    for age, [name] in enumerate((first, second)):
        os.utime(folder / name, (age, age))
    assert load(2) == set()
    third = load(4)
    assert set(entries(folder)) == first | third


def test_what_a_killed_writer_left_is_removed(score, folder):
    score()
    old, recent = folder / ".tilewright-1-0", folder / ".tilewright-2-0"
    for draft in (old, recent):
        draft.write_bytes(b"\x89TWM")
    os.utime(old, (1, 1))
    score(opt_level=0)
    assert not old.exists() and recent.exists()


def test_unusable_folder_only_costs_time(score, folder, monkeypatch):
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    score()
    assert not entries(folder)
    for place in ("/proc/nowhere", str(GOOD)):
        monkeypatch.setenv("XDG_CACHE_HOME", place)
        score()


def test_no_room_to_write(binary, folder):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    command = [binary, "run", GOOD, "--inputs", GOOD_INPUTS]
    subprocess.run(command, preexec_fn=limit, check=True, stdout=subprocess.PIPE)
    assert not any(folder.iterdir())


def test_processes_at_once(binary, folder, tmp_path):
    saved = [tmp_path / f"{i}.npz" for i in range(6)]
    command = [binary, "run", GOOD, "--inputs", GOOD_INPUTS, "--save"]
    running = [subprocess.Popen([*command, path], stdout=subprocess.DEVNULL) for path in saved]
    for process, path in zip(running, saved, strict=True):
        assert process.wait() == 0
        assert_good_score(np.load(path))
    assert len(list(folder.iterdir())) == 1


def test_bad_limit_is_named(cli, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "2GB")
    assert "TILEWRIGHT_CACHE_MB cannot be '2GB'" in cli("compile", GOOD, status=2).stderr
