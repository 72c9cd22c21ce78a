"""The race's traffic, its checks of answers, and its chart. No rival runs, and nothing is timed."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))

import chart
import traffic
from answers import fault_in
from engines import Session
from kv_caches import FedBack
from report import compare


@pytest.fixture(autouse=True)
def brief_warm_up(monkeypatch):
    monkeypatch.setattr(traffic, "WARM_UP_SECONDS", 0.001)


def case(folder, inputs, expected, **summary):
    (folder / "model.onnx").touch()
    np.savez(folder / "inputs_b20.npz", **inputs)
    np.savez(folder / "expected_b20.npz", **expected)
    (folder / "workload.json").write_text(json.dumps(summary))
    return traffic.traffic_in(folder)


def session_of(function):
    return Session(lambda inputs: lambda: function(**inputs))


@pytest.fixture
def user_and_items(tmp_path):
    user, items = np.ones((1, 3)), np.arange(60.0).reshape(20, 3)
    return case(tmp_path, {"user": user, "items": items}, {"y": user + items})


@pytest.mark.parametrize("count", [1, 7, 10, 200])
def test_a_load_meets_each_batch_once(user_and_items, count):
    met = []

    def engine(user, items):
        assert len(user) == 1
        met.append(len(items))
        return [user + items]

    rounds = user_and_items.rounds(count, seed=0)
    assert rounds == user_and_items.rounds(count, seed=0) != user_and_items.rounds(count, seed=1)
    play = user_and_items.start(session_of(engine))
    assert [len(play(sizes)) for sizes in rounds] == [len(sizes) for sizes in rounds]
    assert all(rounds)
    assert sorted(size for size in met if size not in (5, 97)) == list(range(6, 97))


def test_a_wrong_answer_at_one_size_is_found(user_and_items):
    play = user_and_items.start(session_of(lambda user, items: [user + items + (len(items) == 9)]))
    with pytest.raises(traffic.WrongAnswer, match="at size 9"):
        play([8, 9, 10])


def test_ragged_rows_keep_their_ids(tmp_path):
    def sums(ids, offsets):
        return np.array([bag.sum() for bag in np.split(ids, offsets[1:])])

    lengths = np.arange(20) % 4
    inputs = {"ids": np.arange(lengths.sum()), "offsets": np.cumsum(lengths) - lengths}
    bags = case(tmp_path, inputs, {"y": sums(**inputs)}, offsets_of={"ids": "offsets"})
    for size in (6, 20, 96):
        drawn, expected = bags.sample(size)
        assert len(expected["y"]) == size
        np.testing.assert_array_equal(sums(**drawn), expected["y"])


def test_decoding_feeds_back_the_cache_and_rewinds(tmp_path):
    ids, lengths = np.arange(10, 24)[None], []
    (tmp_path / "model.onnx").touch()
    np.savez(
        tmp_path / "decoding.npz",
        logits=np.cumsum(ids, dtype=float)[8:, None],
        input_ids=ids,
        attention_mask=np.ones_like(ids),
        **{"past_key_values.0": np.zeros((1, 1, 0, 1))},
    )

    def engine(input_ids, attention_mask, **past):
        present = np.concatenate([past["past_key_values.0"], input_ids[:, None, :, None]], 2)
        assert attention_mask.shape[1] == present.shape[2]
        lengths.append(present.shape[2])
        return [np.cumsum(present[:, 0], 1)[:, -input_ids.shape[1] :], present]

    decoding = traffic.traffic_in(tmp_path)
    assert decoding.ports.presents == ("present.0",)
    play = decoding.start(lambda: FedBack(session_of(engine), decoding.ports))
    for sizes in decoding.rounds(2, seed=0):
        play(sizes)
        play(sizes)
    assert [n for n in lengths if n > 8] == [9, 10, 11] * 2 + [12, 13, 14] * 2


def test_a_relative_error_is_judged_in_the_norm():
    expected, summary = {"y": np.array([100.0, 0.0])}, {"relative_error": 0.01}
    assert fault_in([np.array([100, 0.9])], expected, {})
    assert fault_in([np.array([100, 0.9])], expected, summary) is None
    assert fault_in([np.array([100, 1.1])], expected, summary)
    assert fault_in([np.array([100, np.nan])], expected, summary)


@pytest.mark.parametrize(
    ("index", "right"),
    [
        ([5, 6, 7, 8], True),
        ([5, 7, 6, 8], True),
        ([5, 6, 7, 9], True),
        ([6, 5, 7, 8], False),
        ([5, 6, 6, 8], False),
        ([9, 6, 7, 8], False),
    ],
)
def test_only_near_ties_may_swap(index, right):
    scores = np.array([[0.9, 0.5, 0.499999, 0.1]])
    expected = {"scores": scores, "index": np.array([[5, 6, 7, 8]])}
    fault = fault_in([scores, np.array([index])], expected, {"ranked_by": {"index": "scores"}})
    assert (fault is None) == right


def row(workload, figure, **rounds_ms):
    engines = {name: {figure: np.mean(ms), "rounds_ms": ms} for name, ms in rounds_ms.items()}
    ratio = compare(engines, figure)
    return {"workload": workload, "label": "1", "engines": engines, "ratio": ratio}


def test_a_stall_in_one_round_counts_in_the_ratio_of_means():
    times = {"tilewright": [1, 1, 10], "openvino": [3, 3, 3], "onnxruntime": [2, 2, 2]}
    ratio = row("w", "mean_ms", **times)["ratio"]
    assert (ratio["rival"], ratio["whole"], ratio["median"]) == ("onnxruntime", 0.5, 2)


def test_the_chart_draws_a_loss_as_long_as_a_win():
    machine = {"processor": "a <CPU>", "threads": 2}
    loss = row("loss", "mean_ms", tilewright=[4], onnxruntime=[1])
    win = row("win", "p50_ms", tilewright=[1], openvino=[4])
    failure = {**loss, "workload": "other", "ratio": None, "engines": {"tilewright": {"error": ""}}}
    svg = chart.draw(
        [
            {"machine": machine, "rows": [win], "changing": []},
            {"machine": machine, "rows": [], "changing": [loss, failure]},
        ]
    )
    bars = {part.get("fill"): part for part in ElementTree.fromstring(svg) if part.get("width")}
    assert bars[chart.LOSS].get("width") == bars[chart.WIN].get("width")
    assert float(bars[chart.LOSS].get("x")) < float(bars[chart.WIN].get("x"))
    assert "Tilewright fails" in svg
