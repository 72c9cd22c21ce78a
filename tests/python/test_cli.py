"""The commands: their reports, their files, and how they fail."""

import json
import os
import resource
import subprocess
import sys

import numpy as np
import pytest

from small_models import (
    BAD_INPUTS,
    GOOD,
    GOOD_INPUTS,
    assert_good_score,
    good_inputs,
    identity_file,
    onnx_file,
    unranked_file,
)

RUN_GOOD = ["run", GOOD, "--inputs", GOOD_INPUTS]


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ([], "no command"),
        (["frobnicate"], "frobnicate"),
        (["run"], "MODEL"),
        (["run", "absent.pb"], "'absent.pb'"),
        (["run", BAD_INPUTS.parent], "folder"),
        (["run", GOOD_INPUTS], "ZIP archive"),
        (["run", GOOD], "'dense' (float32[N,4])"),
        (["run", GOOD, "--inputs", BAD_INPUTS], "folder"),
        ([*RUN_GOOD, "--frobnicate"], "--frobnicate"),
        ([*RUN_GOOD, "--output", "absent"], "'absent'"),
        ([*RUN_GOOD, "--device", "abacus"], "'abacus'"),
        ([*RUN_GOOD, "--target", "cpu:abacus"], "abacus"),
        ([*RUN_GOOD, "--threads", "0"], "--threads"),
        ([*RUN_GOOD, "--threads", "99999999999999999999"], "--threads"),
        ([*RUN_GOOD, "-O4"], "-O"),
        ([*RUN_GOOD, "--tile-bytes", "-5"], "--tile-bytes"),
        ([*RUN_GOOD, "--shape", "dense"], "NAME="),
        ([*RUN_GOOD, "--shape", "dense=5,9"], "contradicts"),
        ([*RUN_GOOD, "--shape", "dense=2,4"], "wants [2,4]"),
        ([*RUN_GOOD, "--shape", "absent=1"], "'absent'"),
        ([*RUN_GOOD, "--input", "ids.npy"], "NAME=FILE"),
        ([*RUN_GOOD, "--save", "/absent/out.npz"], "'/absent/out.npz'"),
        ([*RUN_GOOD, "--save", BAD_INPUTS], "directory"),
        (["bench", GOOD, "--batch", "1,,2"], "--batch"),
        (["bench", GOOD, "--batch", "0"], "--batch"),
    ],
)
def test_mistake_exits_2_with_cause_and_fix(cli, words, phrase):
    message = cli(*words, status=2).stderr
    assert message.startswith("error: ")
    assert phrase in message
    assert "\n  fix: " in message


def test_help_and_version(cli):
    assert "bench" in cli("--help").stdout
    assert "--save" in cli("run", "--help").stdout
    assert cli("--version").stdout.startswith("tilewright 0.")


def test_closed_pipe_is_no_signal(binary):
    reading, writing = os.pipe()
    os.close(reading)
    assert subprocess.run([binary, "inspect", GOOD], stdout=writing).returncode == 0
    os.close(writing)


def test_failed_save_leaves_the_old_file(binary, tmp_path):
    saved = tmp_path / "out.npz"
    saved.write_text("old")
    done = subprocess.run(
        [binary, *RUN_GOOD, "--save", saved],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        capture_output=True,
    )
    assert done.returncode == 2
    assert saved.read_text() == "old"
    assert list(tmp_path.iterdir()) == [saved]


@pytest.mark.parametrize("model", ["good.pb", "good.onnx"])
def test_inspect_json(cli, model):
    report = json.loads(cli("inspect", BAD_INPUTS / model, "--json").stdout)
    assert report["inputs"] == [
        {"name": "dense", "dtype": "float32", "shape": [-1, 4]},
        {"name": "ids", "dtype": "int64", "shape": [-1]},
    ]
    assert report["outputs"] == [{"name": "score", "dtype": "float32", "shape": [-1, 3]}]
    assert report["nodes"] == sum(report["operators"].values()) > 3
    assert report["flops"] == 2 * 4 * 3
    assert report["table_bytes"] == 10 * 3 * 4
    assert report["unsupported"] == {}


def test_inspect_lists_what_is_unsupported(cli):
    report = cli("inspect", BAD_INPUTS / "unknown-op.pb").stdout
    assert "FancyActivation" in report.partition("Unsupported")[2]


def test_outputs_keep_the_spelling_they_were_asked_by(cli, tmp_path):
    cli(*RUN_GOOD, "--output", "score:0", "--output", "lookup", "--save", tmp_path / "out.npz")
    outputs = np.load(tmp_path / "out.npz")
    assert outputs.files == ["score:0", "lookup"]
    assert_good_score({"score": outputs["score:0"]})


def test_input_replaces_a_tensor_of_inputs(cli, tmp_path):
    np.save(tmp_path / "ids.npy", good_inputs()["ids"])
    words = ["--inputs", BAD_INPUTS / "inputs-id-too-large.npz", "--save", tmp_path / "out.npz"]
    cli("run", GOOD, "--input", f"ids={tmp_path}/ids.npy", *words)
    assert_good_score(np.load(tmp_path / "out.npz"))


@pytest.mark.parametrize(("op", "chunked"), [("Neg(x)", True), ("Softmax<axis=0>(x)", False)])
def test_many_rows_run_in_chunks_only_if_they_are_independent(cli, tmp_path, op, chunked):
    model = onnx_file(tmp_path, f"g (float[N, 2] x) => (float[N, 2] y) {{ y = {op} }}")
    x = np.random.default_rng(1).random((10_000, 2), np.float32)
    np.save(tmp_path / "x.npy", x)
    done = cli("run", model, "--inputs", tmp_path / "x.npy", "--save", tmp_path / "y.npy")
    assert ("of 10,000 rows" in done.stderr) == chunked
    expected = -x if chunked else np.exp(x) / np.exp(x.astype(np.float64)).sum(axis=0)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, rtol=1e-4)


def test_error_in_a_later_chunk_says_where_the_chunk_starts(cli, tmp_path):
    ids = np.zeros(5000, np.int64)
    ids[4100] = 10
    np.savez(tmp_path / "in.npz", dense=np.zeros((5000, 4), np.float32), ids=ids)
    assert "from row 4096" in cli("run", GOOD, "--inputs", tmp_path / "in.npz", status=2).stderr


def bench(cli, folder, *words):
    done = cli("bench", *words, "--json", folder / "bench.json")
    return json.loads((folder / "bench.json").read_text()), done


def test_bench_sweeps_to_4096_with_valid_ids(cli, tmp_path):
    report, done = bench(cli, tmp_path, GOOD)
    assert [row["batch"] for row in report["results"]] == [2**n for n in range(13)]
    assert report["compile_seconds"] > 0
    assert report["kernels"] >= 1
    assert report["launches"] <= 1
    for row in report["results"]:
        assert 0 < row["p50_ms"] <= row["p90_ms"] <= row["p99_ms"]
        assert row["samples_per_second"] == pytest.approx(1e3 * row["batch"] / row["p50_ms"])
        assert row["arena_bytes"] >= 0
    assert "samples/s" in done.stdout
    assert "Peak: " in done.stdout
    assert "note:" not in done.stderr


def test_bench_uses_the_rows_given(cli, tmp_path):
    report, _ = bench(cli, tmp_path, GOOD, "--inputs", GOOD_INPUTS, "--batch", "3,12")
    assert [row["batch"] for row in report["results"]] == [3, 12]
    bad = BAD_INPUTS / "inputs-id-too-large.npz"
    assert "'lookup'" in cli("bench", GOOD, "--inputs", bad, "--batch", "12", status=2).stderr


def test_bench_keeps_scaled_ids_inside_their_table(cli, tmp_path):
    graph = """g (int64[N] id) => (float[N] y) <float[5] table = {1, 2, 3, 4, 5}, int64 k = {4}> {
        row = Mul(id, k)
        y = Gather(table, row)
    }"""
    report, _ = bench(cli, tmp_path, onnx_file(tmp_path, graph), "--batch", "500")
    assert report["results"][0]["batch"] == 500


def test_bench_asks_for_unknown_shapes(cli, tmp_path):
    model = unranked_file(tmp_path)
    assert "--shape" in cli("bench", model, status=2).stderr
    report, _ = bench(cli, tmp_path, model, "--shape", "x=2,8")
    assert [row["batch"] for row in report["results"]] == [2]
    report, _ = bench(cli, tmp_path, model, "--shape", "x=2,8", "--batch", "7")
    assert [row["batch"] for row in report["results"]] == [7]


def test_bench_refuses_another_batch_than_a_fixed_one(cli, tmp_path):
    model = identity_file(tmp_path, shape="[3, 2]")
    assert "fixed at 3" in cli("bench", model, "--batch", "4", status=2).stderr


def test_serve_says_what_it_lacks(cli, monkeypatch, tmp_path):
    assert "0 to 65535" in cli("serve", "model.onnx", "--port", 70000, status=2).stderr
    assert "under 2GB" in cli("serve", "model.onnx", "--max-body", "3GB", status=2).stderr
    monkeypatch.setenv("TILEWRIGHT_PYTHON", str(tmp_path / "absent"))
    assert "TILEWRIGHT_PYTHON" in cli("serve", "model.onnx", status=2).stderr
    (tmp_path / "kserve.py").write_text("raise ImportError('absent')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("TILEWRIGHT_PYTHON", sys.executable)
    assert "tilewright[serve]" in cli("serve", "model.onnx", status=2).stderr
