"""The Python package."""

import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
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


@pytest.fixture(params=["cpu", "reference"])
def load(request, tilewright):
    return lambda path, **options: tilewright.load(path, device=request.param, **options)


def test_keys_in_any_order_spelling_or_mapping(load):
    model = load(GOOD, outputs=["score"], threads=2)
    dense, ids = good_inputs()["dense"], good_inputs()["ids"]
    for _ in range(2):
        assert_good_score(model.run({"dense": dense, "ids": ids}))
        assert_good_score(model.run({"ids": ids, "dense": dense}))
        assert_good_score(model.run({"ids:0": ids.tolist(), "dense:0": dense}))
        assert_good_score(model.run(np.load(GOOD_INPUTS)))


def test_model_describes_itself(load):
    model = load(GOOD, shapes={"ids": [5]})
    assert model.inputs == [("dense", "float32", (-1, 4)), ("ids", "int64", (5,))]
    assert [output.name for output in model.outputs] == ["score"]


def test_arrays_of_any_layout(load):
    model = load(GOOD)
    inputs = good_inputs()
    dense = inputs["dense"]
    unaligned = np.frombuffer(b"\0" + dense.tobytes(), np.float32, offset=1).reshape(dense.shape)
    strided = np.repeat(dense, 2, axis=1)[:, ::2]
    for layout in (np.asfortranarray(dense), dense.astype(">f4"), strided, unaligned):
        assert_good_score(model.run({**inputs, "dense": layout}))


def test_conversion_warns_once(load):
    model = load(GOOD)
    inputs = {**good_inputs(), "dense": good_inputs()["dense"].astype(np.float64)}
    with pytest.warns(UserWarning, match="'dense' from float64 to float32") as warnings:
        for _ in range(3):
            assert_good_score(model.run(inputs))
    assert len(warnings) == 1


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"ids": [0, 1, 2, 3, 10]}, "'lookup'"),
        ({"ids": [0, 1, 2]}, "'ids' has 3 rows"),
        ({"ids": [0, 1, 2, 3, 3.5]}, "fractions"),
        ({"ids": None}, "NoneType"),
        ({"ids": [[1], [2, 3]]}, "not an array"),
        ({"ids": np.zeros(5, "datetime64[s]")}, "datetime64"),
        ({"ids": np.ma.masked_equal([0, 1, 2, 3, 4], 2)}, "masked"),
        ({"ids:0": [0, 1, 2, 3, 4]}, "'ids:0'"),
        ({"label": [1]}, "'label' is not an input"),
        ({3: [1]}, "key 3"),
    ],
)
def test_bad_request_raises_and_leaves_the_model_usable(tilewright, load, change, phrase):
    model = load(GOOD)
    assert_good_score(model.run(good_inputs()))
    with pytest.raises(tilewright.Error, match=phrase):
        model.run(good_inputs() | change)
    assert_good_score(model.run(good_inputs()))


@pytest.mark.parametrize(
    ("path", "options", "phrase"),
    [
        ("absent.pb", {}, "absent.pb"),
        ("unknown-op.pb", {}, "FancyActivation"),
        ("unfrozen.pb", {}, "'table'"),
        ("good.pb", {"outputs": ["absent"]}, "'absent'"),
        ("good.pb", {"inputs": ["absent"]}, "'absent'"),
        ("good.pb", {"threads": 0}, "threads"),
        ("good.pb", {"opt_level": 4}, "opt_level"),
        ("good.pb", {"device": "abacus"}, "abacus"),
        ("good.pb", {"shapes": {"dense": [1, 5]}}, "contradicts"),
    ],
)
def test_bad_model_or_option_raises_on_loading(tilewright, path, options, phrase):
    with pytest.raises(tilewright.Error, match=phrase):
        tilewright.load(BAD_INPUTS / path, **options)


@pytest.mark.parametrize("rows", [1, 50_000])
def test_results_belong_to_the_caller(load, tmp_path, rows):
    model = load(identity_file(tmp_path))
    x = np.zeros((rows, 2), np.float32)
    references = sys.getrefcount(x)
    results = []
    for value in range(5):
        x[:] = value
        results.append(model.run({"x": x})["y"])
    assert sys.getrefcount(x) == references
    del model
    assert [np.unique(y).tolist() for y in results] == [[value] for value in range(5)]
    assert results[0].flags.writeable


def test_threads_share_a_model(load, tmp_path):
    model = load(onnx_file(tmp_path, "g (float[N, 64] x) => (float[N, 64] y) { y = Add(x, x) }"))

    def request(number):
        x = np.full((1 + number % 37, 64), number, np.float32)
        return np.array_equal(model.run({"x": x})["y"], 2 * x)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(request, range(400)))


def test_any_tensor_can_be_fed(load):
    model = load(GOOD)
    total = np.float32([[0, 1, 2]])
    np.testing.assert_allclose(model.run({"sum": total})["score"], np.tanh(total), rtol=1e-6)
    assert_good_score(model.run(good_inputs()))
    assert [input.name for input in load(GOOD, inputs=["sum"]).inputs] == ["sum"]


def test_unknown_rank_comes_from_each_request(load, tmp_path):
    model = load(unranked_file(tmp_path))
    for shape in [(2, 3), (), (4, 3), (4, 5), (0, 7), (1, 2, 3), (2, 3)]:
        x = np.random.default_rng(0).random(shape, np.float32)
        np.testing.assert_array_equal(model.run({"x": x})["y"], x * x, strict=True)


def test_one_row_broadcasts_against_any_batch(load):
    model = load(GOOD)
    dense = good_inputs()["dense"][:1]
    for rows in [*range(1, 12), 2]:
        ids = np.arange(rows) % 10
        expected = model.run({"dense": np.repeat(dense, rows, axis=0), "ids": ids})["score"]
        got = model.run({"dense": dense, "ids": ids})["score"]
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def test_input_that_decides_a_shape_may_change(load, tmp_path):
    graph = """g (float[2, 3] x, int64[1] axes) => (float[M] y) {
        y = ReduceSum<keepdims=0>(x, axes)
    }"""
    model = load(onnx_file(tmp_path, graph))
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    axes = np.zeros(1, np.int64)
    for axis in (0, 1, 0, -1):
        axes[0] = axis
        np.testing.assert_array_equal(model.run({"x": x, "axes": axes})["y"], x.sum(axis))


def test_strings_come_back_as_bytes(load, tmp_path):
    model = load(identity_file(tmp_path, "string", "[N]"))
    for texts in (["é", ""], np.array(["é".encode(), b""]), np.array(["é", b""], object)):
        assert model.run({"x": texts})["y"].tolist() == ["é".encode(), b""]


@pytest.mark.parametrize("texts", [[b"a\0\0", b"\0", b"\xff\0"], ["é\0", "\0", b"\xff\0"]])
def test_strings_keep_the_zero_bytes_that_they_end_in(load, tmp_path, texts):
    encoded = [text.encode() if isinstance(text, str) else text for text in texts]
    for shape, given, expected in [
        ("", texts[0], encoded[0]),
        ("[N]", texts, encoded),
        ("[N]", tuple(texts), encoded),
        ("[N]", deque(texts[:2]), encoded[:2]),
        ("[N, 3]", [texts, tuple(texts)], [encoded, encoded]),
        ("[N, 1]", [np.array([b"b"]), texts[:1]], [[b"b"], encoded[:1]]),
    ]:
        model = load(identity_file(tmp_path, "string", shape))
        assert model.run({"x": given})["y"].tolist() == expected


def test_every_way_in_and_out_keeps_zero_bytes(tilewright, tmp_path):
    from tilewright import onnx_backend

    path, texts = identity_file(tmp_path, "string", "[N]"), ["a\0", "\0"]
    assert tilewright.InferenceSession(path).run(None, {"x": texts})[0].tolist() == texts
    assert onnx_backend.run_model(onnx.load(path), [texts])[0].tolist() == texts
    assert not tilewright.verify(path, inputs={"x": texts}, expected={"y": ["a", ""]})["ok"]


def test_model_outlives_its_file(load, tmp_path):
    path = tmp_path / "model.pb"
    path.write_bytes(GOOD.read_bytes())
    model = load(path)
    path.write_bytes(b"")
    assert_good_score(model.run(good_inputs()))
