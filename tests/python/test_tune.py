"""The command `tune`, and the database that it shares with compiles. No test depends on a time."""

import json
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import onnx
import pytest

from onnx_models import build

RANDOM = np.random.default_rng(0)
INPUTS = {"x": RANDOM.standard_normal((24, 64), np.float32)}
WEIGHTS = {"w": RANDOM.standard_normal((64, 96), np.float32)}


@pytest.fixture
def model(tmp_path):
    nodes = "p = MatMul(x, w)  y = Relu(p)"
    path = tmp_path / "model.onnx"
    onnx.save(build(nodes, INPUTS, WEIGHTS, opset=21, open_axes={"x": ["N", 64]}), path)
    return path


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement, values).fetchall()


@pytest.fixture
def poor_database(tilewright, model, tmp_path):
    """A database that gives the model's one kernel a tile of 2 rows and 1 vector."""
    path = tmp_path / "new" / "tuning.db"
    tilewright.tune(model, budget=0.001, batch=1, tuning_db=path, dump_ir=tmp_path / "first")
    (listing,) = (tmp_path / "first").glob("*tile_ir*")
    machine, kernel = re.search(r"tuned as '(.*)' '(.*)'", listing.read_text()).groups()
    for pick in [("tile_rows", 2), ("tile_vectors", 1), ("no_such_choice", 5), ("block_tiles", -1)]:
        row = (tilewright.__version__, machine, kernel, *pick)
        sql(path, "INSERT INTO picks VALUES (?, ?, ?, ?, ?)", *row)
    return path


def tile_rows(tilewright, model, folder, **options):
    tilewright.load(model, dump_ir=folder, **options)
    (listing,) = folder.glob("*tile_ir*")
    return int(re.search(r"in tiles of (\d+)x", listing.read_text())[1])


def test_compiles_follow_the_database(tilewright, model, poor_database, tmp_path, monkeypatch):
    assert tile_rows(tilewright, model, tmp_path / "ir", tuning_db=poor_database) == 2
    tuned = tilewright.load(model, tuning_db=poor_database).run(INPUTS)["y"]
    np.testing.assert_array_equal(tuned, tilewright.load(model).run(INPUTS)["y"])

    monkeypatch.setenv("TILEWRIGHT_TUNING_DB", str(poor_database))
    assert tile_rows(tilewright, model, tmp_path / "ir") == 2
    assert tile_rows(tilewright, model, tmp_path / "ir", tuning_db="off") > 2
    assert tile_rows(tilewright, model, tmp_path / "ir", tile_bytes=12345) > 2
    sql(poor_database, "UPDATE picks SET compiler = '0.0.1'")
    assert tile_rows(tilewright, model, tmp_path / "ir") > 2


def test_two_tuners_at_once_report_and_leave_a_sound_file(binary, model, tmp_path):
    database = tmp_path / "tuning.db"
    command = [binary, "tune", model, "--budget", "0.7", "--threads", "1", "--tuning-db", database]
    tuners = [
        subprocess.Popen(
            [*command, *more], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        for more in (["--from-plain"], ["--batch", "1,24", "--json", "/dev/stdout"])
    ]
    (table, progress), (text, _) = (tuner.communicate(timeout=120) for tuner in tuners)
    assert [tuner.returncode for tuner in tuners] == [0, 0]
    assert "plain ms" in table
    assert "] compiling" in progress
    report = json.loads(text)
    assert [result["batch"] for result in report["results"]] == [1, 24]
    assert (report["kernels"], report["wrong_candidates"]) == (1, 0)
    assert sql(database, "PRAGMA integrity_check") == [("ok",)]


def test_a_writer_that_is_killed_loses_only_its_own_work(
    tilewright, model, poor_database, tmp_path
):
    # With a tiny cache, the unfinished transaction reaches the file itself.
    writer = f"""if True:
        import os, sqlite3
        database = sqlite3.connect({str(poor_database)!r})
        database.execute("PRAGMA cache_size = 1")
        database.execute("DELETE FROM picks")
        database.executemany("INSERT INTO picks VALUES (?, '', '', '', 0)", zip(range(9999)))
        os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", writer]).returncode == -signal.SIGKILL
    assert poor_database.with_name("tuning.db-journal").exists()
    assert tile_rows(tilewright, model, tmp_path / "ir", tuning_db=poor_database) == 2


def test_ctrl_c_stops_the_search(tilewright, model, poor_database):
    def interrupt(share, status):
        assert 0 <= share <= 1
        if "candidates" in status:
            signal.raise_signal(signal.SIGINT)

    # A shell's background job starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        tilewright.tune(model, budget=600, tuning_db=poor_database, progress=interrupt)
    assert len(sql(poor_database, "SELECT * FROM picks")) == 4


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (None, "is not a tuning database"),
        ("PRAGMA application_id = 7", "is not a tuning database"),
        ("PRAGMA user_version = 2", "has format 2"),
        ("DROP TABLE picks", "is damaged"),
    ],
)
def test_a_strange_file_is_left_alone(cli, tilewright, model, poor_database, statement, words):
    if statement:
        sql(poor_database, statement)
    else:
        poor_database.write_text("my notes")
    content = poor_database.read_bytes()
    assert words in cli("tune", model, "--tuning-db", poor_database, status=2).stderr
    with pytest.warns(UserWarning, match="compiling untuned.*" + words):
        tilewright.load(model, tuning_db=poor_database)
    assert poor_database.read_bytes() == content


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--budget", "0"], "--budget cannot be '0'"),
        (["--budget", "nan"], "give seconds"),
        (["--tuning-db", "off"], "nowhere to keep"),
        (["--tuning-db", "/"], "is not a file"),
        (["--device", "reference"], "only the CPU"),
    ],
)
def test_bad_options(cli, model, flags, words):
    assert words in cli("tune", model, *flags, status=2).stderr
