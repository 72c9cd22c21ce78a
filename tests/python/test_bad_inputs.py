"""Every row of tests/bad-inputs/README.md."""

import numpy as np
import pytest

from small_models import BAD_INPUTS, GOOD_INPUTS, assert_good_score

BOTH_FORMATS = pytest.mark.parametrize("model", ["good.pb", "good.onnx"])


@pytest.fixture
def run(cli, tmp_path):
    def run(model, inputs=GOOD_INPUTS, status=0):
        saved = tmp_path / "out.npz"
        words = ["--inputs", BAD_INPUTS / inputs, "--output", "score", "--save", saved]
        done = cli("run", BAD_INPUTS / model, *words, status=status)
        assert saved.exists() == (status == 0)
        if status != 0:
            assert "fix: " in done.stderr
        return done.stderr, np.load(saved) if status == 0 else None

    return run


@pytest.mark.parametrize(
    "model",
    [
        "good.pb",
        "good.pbtxt",
        "good.onnx",
        "saved_model.pb",
        "crlf.pbtxt",
        "bom-crlf.pbtxt",
        "really-text.pb",
        "really-onnx.pb",
        "really-a-graphdef.onnx",
    ],
)
def test_model_loads_whatever_its_name(run, model):
    assert_good_score(run(model)[1])


@pytest.mark.parametrize(
    ("model", "phrases"),
    [
        ("truncated.pb", ["truncated.pb", "middle of a record", "{size}", "again"]),
        ("truncated.onnx", ["truncated.onnx", "middle of a record", "{size}", "again"]),
        ("truncated-between-nodes.pb", ["'score'", "outputs"]),
        ("lfs-pointer.pb", ["Git LFS pointer", "git lfs pull"]),
        ("lfs-pointer.onnx", ["Git LFS pointer", "git lfs pull"]),
        ("html-page.pb", ["web page", "download"]),
        ("html-page.onnx", ["web page", "download"]),
        ("empty.pb", ["is empty"]),
        ("empty.onnx", ["is empty"]),
        ("unfrozen.pb", ["'w'", "'table'", "freez"]),
        ("external-data-missing.onnx", ["'table'", "bad-inputs/", "beside"]),
        ("external-data-short.onnx", ["'table'", "120", "50", ".weights"]),
        ("unknown-op.pb", ["FancyActivation"]),
        ("unknown-op.onnx", ["FancyActivation"]),
        ("future-opset.onnx", ["99", "newer"]),
    ],
)
def test_bad_model_is_explained(run, model, phrases):
    message, _ = run(model, status=2)
    for phrase in phrases:
        assert phrase.format(size=(BAD_INPUTS / model).stat().st_size) in message


@BOTH_FORMATS
@pytest.mark.parametrize(
    ("variant", "notice"),
    [
        ("float64", "note: converted 'dense' from float64 to float32\n"),
        ("int32-ids", "note: converted 'ids' from int32 to int64\n"),
        ("fortran-order", ""),
        ("big-endian", ""),
        ("compressed", ""),
    ],
)
def test_inputs_saved_differently_give_the_same_score(run, model, variant, notice):
    message, outputs = run(model, f"inputs-{variant}.npz")
    assert message == notice
    assert_good_score(outputs)


@BOTH_FORMATS
@pytest.mark.parametrize(
    ("variant", "phrases"),
    [
        ("float-ids", ["'ids'", "fractions", "3.6"]),
        ("truncated", ["inputs-truncated.npz", "cut short"]),
        ("wrong-shape", ["'dense' is [5,6]", "[N,4]"]),
        ("no-batch-axis", ["'dense' is [4]", "[N,4]", "batch axis"]),
        ("batch-mismatch", ["'dense' has 5 rows", "'ids' has 3 rows"]),
        ("missing", ["'ids' (int64[N]) is missing"]),
        ("misspelled", ["'Dense' is not an input", "'dense' (float32[N,4]) is missing"]),
        ("id-too-large", ["'lookup'", "10", "position"]),
    ],
)
def test_bad_inputs_are_explained(run, model, variant, phrases):
    message, _ = run(model, f"inputs-{variant}.npz", status=2)
    for phrase in phrases:
        assert phrase in message


def test_negative_id_is_refused_by_tensorflow_and_wraps_in_onnx(run, tmp_path):
    message, _ = run("good.pb", "inputs-id-negative.npz", status=2)
    assert "'lookup'" in message
    assert "-1" in message

    score = run("good.onnx", "inputs-id-negative.npz")[1]["score"]
    inputs = dict(np.load(BAD_INPUTS / "inputs-id-negative.npz"))
    np.savez(tmp_path / "wrapped.npz", dense=inputs["dense"], ids=inputs["ids"] % 10)
    np.testing.assert_array_equal(score, run("good.onnx", tmp_path / "wrapped.npz")[1]["score"])
