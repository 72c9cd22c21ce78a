"""`bench` on traffic whose sizes change."""

import json

import numpy as np
import pytest

from small_models import GOOD, GOOD_INPUTS, identity_file, onnx_file, unranked_file

# Fails unless both inputs have as many elements.
TIED = """g (float[B, L] ids, float[B, L] mask) => (float[?] y) <int64[1] flat = {-1}> {
    a = Reshape(ids, flat)
    b = Reshape(mask, flat)
    y = Add(a, b)
}"""
UNTIED = "g (float[B, L] a, float[B, M] b) => (float[B, ?] y) {y = Concat<axis = 1>(a, b)}"

# Its lookups fail unless the mask covers past and new tokens, the position is the number of past
# tokens, and the past holds the earlier positions. Its context is 12 tokens.
DECODER = """g (int64[B, T] input_ids, int64[B, S] attention_mask, int64[B, T] position_ids,
                int64[B, P] "past_key_values.0") => (float[B, T] logits, int64[B, S] "present.0")
    <float[12] context = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, float[1] only = {1},
     int64[1] along = {1}, int64 one = {1}, int64 two = {2}, int64 axis = {1}> {
    "present.0" = Concat<axis = 1>("past_key_values.0", position_ids)
    counted = CumSum<exclusive = 1>(attention_mask, axis)
    difference = Sub(counted, "present.0")
    distance = Abs(difference)
    fault = ReduceSum(distance, along)
    checked = Gather(only, fault)
    placed = Gather(context, position_ids)
    word = Gather(context, input_ids)
    logits = Sum(checked, placed, word)
}"""


@pytest.fixture
def bench(cli, tmp_path):
    """Runs the command, and returns its report's only result, with the kind of traffic."""

    def run(*words):
        report = json.loads(cli("bench", *words, "--json", "/dev/stdout").stdout)
        (result,) = report["results"]
        assert 0 < result["p50_ms"] <= result["p90_ms"] <= result["p99_ms"]
        return {**result, "traffic": report["traffic"]}

    return run


def mean_batch(result):
    return result["samples_per_second"] * result["mean_ms"] / 1e3


@pytest.mark.parametrize("inputs", [[], ["--inputs", GOOD_INPUTS]])
def test_each_batch_above_the_least_is_timed_once(bench, inputs):
    result = bench(GOOD, "--batch", "6..97", *inputs)
    assert (result["traffic"], result["requests"], result["batch"]) == ("changing", 91, 52)
    assert mean_batch(result) == pytest.approx(52)
    assert result["later_mean_ms"] > 0


def test_a_wide_range_is_sampled(bench, tmp_path):
    result = bench(identity_file(tmp_path), "--batch", "1..5000")
    assert result["requests"] == 1000
    assert 2300 < result["batch"] < 2700


def test_tied_sizes_move_together(bench, tmp_path):
    model = onnx_file(tmp_path, TIED)
    result = bench(model, "--shape", "ids=3,4..23")
    assert (result["requests"], result["batch"]) == (19, 3)
    assert bench(model, "--shape", "ids=3,4..23", "--batch", "5")["batch"] == 5
    assert bench(model, "--shape", "mask=N,4..6", "--batch", "2..5")["requests"] == 3 * 4 - 1


def test_only_equal_ranges_move_together(bench, cli, tmp_path):
    model = onnx_file(tmp_path, UNTIED)
    assert bench(model, "--shape", "a=1,2..6", "--shape", "b=1,2..6")["requests"] == 4
    assert bench(model, "--shape", "a=1,2..6", "--shape", "b=1,2..4")["requests"] == 5 * 3 - 1
    assert "make up 'b'" in cli("bench", model, "--shape", "a=1,2..6", status=2).stderr


def test_a_range_gives_an_unknown_rank(bench, tmp_path):
    result = bench(unranked_file(tmp_path), "--shape", "x=2,3..9,4")
    assert (result["requests"], result["batch"]) == (6, 2)


def test_one_row_stays_one_row(bench, tmp_path):
    graph = """g (float[U, 2] user, float[I, 2] items) => (float[I, 2] y) <int64[1] flat = {2}> {
        row = Reshape(user, flat)
        y = Add(row, items)
    }"""
    model, inputs = onnx_file(tmp_path, graph), tmp_path / "inputs.npz"
    np.savez(inputs, user=np.ones((1, 2), np.float32), items=np.ones((4, 2), np.float32))
    for words in (["--shape", "items=2..9,2"], ["--batch", "2..9", "--inputs", inputs]):
        assert mean_batch(bench(model, *words)) == pytest.approx(6)


def test_given_values_are_repeated_along_each_axis(tilewright, tmp_path):
    graph = """g (int64[B, L] ids) => (float[B, L] y) <float[2] table = {1, 2}> {
        y = Gather(table, ids)
    }"""
    model, ids = onnx_file(tmp_path, graph), np.array([[0, 1, 0, 9], [1, 1, 9, 9]])
    report = tilewright.bench(model, shapes={"ids": [5, "1..2"]}, inputs={"ids": ids})
    assert report["results"][0]["batch"] == 5
    tilewright.bench(model, shapes={"ids": [1, "1..3"]}, inputs={"ids": ids})
    with pytest.raises(tilewright.Error, match=r"with 'ids' \[2,3\]"):
        tilewright.bench(model, shapes={"ids": [2, "1..3"]}, inputs={"ids": ids})


def test_decoding_feeds_the_cache_back(bench, cli, tmp_path):
    model = onnx_file(tmp_path, DECODER)
    result = bench(model, "--prompt", "4", "--decode", "7", "--batch", "3")
    assert (result["traffic"], result["requests"], result["batch"]) == ("decoding", 7, 3)
    assert "at token 13" in cli("bench", model, "--prompt", "4", "--decode", "8", status=2).stderr
    assert "--decode" in cli("bench", model, status=2).stderr
    assert bench(model, "--prompt", "4", "--decode", "2", "--output", "logits")["requests"] == 2


def test_an_open_width_of_the_past_is_found(bench, tmp_path):
    graph = """g (float[B, T, 4] x, float[B, P, D] "past_key_values.k",
                  float[B, P, D] "past_key_values.v")
        => (float[B, S, D] "present.k", float[B, S, D] "present.v") {
        "present.k" = Concat<axis = 1>("past_key_values.k", x)
        "present.v" = Concat<axis = 1>("past_key_values.v", x)
    }"""
    words = [onnx_file(tmp_path, graph), "--decode", "3"]
    assert bench(*words)["requests"] == 3
    assert bench(*words, "--shape", "past_key_values.v=N,N,4")["requests"] == 3


def test_tables_show_the_mean_and_p99(cli, tmp_path):
    changing = cli("bench", GOOD, "--batch", "2..5").stdout
    decoding = cli("bench", onnx_file(tmp_path, DECODER), "--prompt", "1", "--decode", "2").stdout
    assert all("mean ms" in text and "P99 ms" in text for text in (changing, decoding))
    assert "The same sizes again" in changing
    assert "tokens/s" in decoding


@pytest.mark.parametrize(
    ("words", "message"),
    [
        *((["--batch", text], "write a range") for text in ("9..3", "4..4", "0..3", "3..", "a..b")),
        (["--batch", "1..99999999999999999999"], "write a range"),
        (["--batch", "1,4..9"], "one batch, or one range"),
        (["--batch", "1..3,4..9"], "two ranges"),
        (["--batch", "4..9", "--streams", "2"], "one stream"),
        (["--batch", "4..9", "--decode", "2"], "takes no range"),
        (["--shape", "x=1,2..5"], "fixes it at 2"),
        (["--shape", "x=2..5"], "contradicts"),
        (["--shape", "z=2..5,2"], "not an input"),
        (["--decode", "2"], "cannot decode"),
        (["--prompt", "2"], "no tokens to decode"),
    ],
)
def test_bad_traffic_is_refused(cli, tmp_path, words, message):
    assert message in cli("bench", identity_file(tmp_path), *words, status=2).stderr


def test_ranges_need_bench_and_an_open_size(cli, tmp_path):
    model = identity_file(tmp_path, shape="[3, 2]")
    assert "fixed at 3" in cli("bench", model, "--batch", "3..9", status=2).stderr
    assert "cannot be '2..5'" in cli("inspect", model, "--shape", "x=2..5,2", status=2).stderr


def test_python_takes_ranges_and_decodes(tilewright, tmp_path):
    assert tilewright.bench(GOOD, batch="2..9")["results"][0]["requests"] == 7
    report = tilewright.bench(onnx_file(tmp_path, TIED), shapes={"ids": [None, "4..9"]})
    assert report["results"][0]["requests"] == 5
    report = tilewright.bench(onnx_file(tmp_path, DECODER), decode=3, prompt=2)
    assert (report["traffic"], report["results"][0]["requests"]) == ("decoding", 3)
    for keywords in ({"batch": "7"}, {"decode": 0}, {"shapes": {"x": [1.5, "2..3"]}}):
        with pytest.raises(tilewright.Error, match="cannot be"):
            tilewright.bench(GOOD, **keywords)
