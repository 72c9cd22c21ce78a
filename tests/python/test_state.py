"""States: against one request for the whole text, and against feeding outputs back by hand."""

import gc
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from onnx_models import build, runtime_results
from tiny_decoders import (
    HIDDEN,
    KEY,
    KINDS,
    VALUE,
    VOCABULARY,
    decoder_file,
    empty_past,
    random_text,
    request,
    whole_text,
)


def assert_close(got, expected):
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=5e-3, atol=5e-3)


@pytest.fixture(scope="module")
def models(tilewright, tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoders")
    return {kind: tilewright.load(decoder_file(folder, kind), threads=2) for kind in KINDS}


def decode(model, kind, text, state, ends):
    """The logits from the state's length on, in requests that end at these positions."""
    parts = [model.run(request(kind, text, state.length, end), state=state) for end in ends]
    assert all(list(part) == ["logits"] for part in parts)
    return np.concatenate([part["logits"] for part in parts], axis=1)


def saved(folder, nodes, inputs, constants=None, **keywords):
    model = build(nodes, inputs, constants, opset=18, **keywords)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("batch", [1, 3])
def test_tokens_give_what_the_whole_text_does(models, kind, batch):
    text, state = random_text(batch, 150), models[kind].new_state()
    logits, keys, values = whole_text(kind, text)
    assert state.length == 0
    assert_close(decode(models[kind], kind, text, state, [5, 6, 9, *range(10, 151)]), logits)
    assert state.length == 150
    assert list(state.tensors()) == [KEY, VALUE]
    assert_close(state.tensors()[KEY], keys)
    assert_close(state.tensors()[VALUE], values)


@pytest.mark.parametrize("kind", KINDS)
def test_copying_and_rewinding_give_a_fresh_run(models, kind):
    model, text, other = models[kind], random_text(2, 12), random_text(2, 12, seed=1)
    other[:, :4] = text[:, :4]
    state = model.new_state()
    decode(model, kind, text, state, [6, 8])
    branch = state.copy()
    state.rewind(4)
    assert (state.length, branch.length) == (4, 8)
    assert_close(decode(model, kind, other, state, [5, 12]), whole_text(kind, other)[0][:, 4:])
    assert_close(decode(model, kind, text, branch, [9, 12]), whole_text(kind, text)[0][:, 8:])
    branch.rewind(12)
    assert_close(decode(model, kind, other, branch, [3, 12]), whole_text(kind, other)[0])


@pytest.mark.parametrize("kind", KINDS)
def test_a_token_writes_one_row_and_a_prompt_one_row_of_logits(tilewright, kind, tmp_path):
    model = tilewright.load(decoder_file(tmp_path, kind), dump_ir=str(tmp_path / "ir"))
    decode(model, kind, random_text(1, 3), model.new_state(), [2, 3])
    graphs = [file.read_text() for file in sorted((tmp_path / "ir").rglob("*own_outputs*"))]
    graph = [text for text in graphs if "_capacity" in text][-1]
    for value in re.findall(r"output 'present\S*' = \$(\d+)", graph):
        assert re.search(rf"^\${value}: \w+\[N,2,(new,16|16,new)\]", graph, re.MULTILINE)
    assert re.search(rf"_last\S*( \S+)?,{VOCABULARY}\] = sum\[{HIDDEN}\]", graph)


@pytest.mark.parametrize("kind", KINDS)
def test_last_gives_the_last_positions(tilewright, models, kind):
    model, text = models[kind], random_text(2, 12)
    logits, state = whole_text(kind, text)[0], model.new_state()
    for begin, end, last, first in [(0, 5, 1, 4), (5, 9, 3, 6), (9, 11, 7, 9), (11, 12, 1, 11)]:
        got = model.run(request(kind, text, begin, end), state=state, last=last)["logits"]
        assert_close(got, logits[:, first:end])
    alone = model.run(request(kind, text, 0, 12) | empty_past(kind, 2), last=2)
    assert_close(alone["logits"], logits[:, -2:])
    assert alone["present.0.value"].shape[2] == 12
    for last in (0, -1, 1.5):
        with pytest.raises(tilewright.Error, match="`last`"):
            model.run(request(kind, text, 0, 1), state=model.new_state(), last=last)


def test_last_leaves_whole_what_other_positions_need(tilewright, tmp_path):
    x, w = (np.float32(np.random.default_rng(0).normal(size=s)) for s in [(2, 7, 4), (4, 4)])
    nodes = """a = MatMul(x, w)  b = Softmax<axis=1>(a)  c = CumSum(b, one)  y = Add(c, a)
        z = ReduceSum<keepdims=0>(y, axes)"""
    constants, axes = {"w": w, "one": 1, "axes": [1]}, {"x": ["n", "t", 4]}
    model = tilewright.load(
        saved(tmp_path, nodes, {"x": x}, constants, outputs="y z a", open_axes=axes)
    )
    whole, cut = model.run({"x": x}), model.run({"x": x}, last=2)
    assert_close(cut["z"], whole["z"])
    for name in "ya":
        assert_close(cut[name], whole[name][:, -2:])
    fixed = tilewright.load(saved(tmp_path, "y = Neg(x)", {"x": x}))
    with pytest.raises(tilewright.Error, match="no output is known to run along"):
        fixed.run({"x": x}, last=1)


def test_rows_go_where_the_data_says(models):
    """Samples that are padded on the right, and then a mask that goes back."""
    model, text = models["grouped"], random_text(3, 9)
    state, past = model.new_state(), empty_past("grouped", 3)
    steps = [(6, 6, [6, 2, 4]), (1, 7, [7, 3, 5]), (1, 8, [8, 4, 6]), (1, 4, [2, 4, 3])]
    for count, total, lengths in steps:
        mask = np.int64(np.arange(total) < np.array(lengths)[:, None])
        inputs = {"input_ids": text[:, total - count : total], "attention_mask": mask}
        expected = model.run(inputs | past)
        past = {KEY: expected["present.0.key"], VALUE: expected["present.0.value"]}
        assert_close(model.run(inputs, state=state)["logits"], expected["logits"])
        for name, tensor in state.tensors().items():
            assert_close(tensor, past[name])


@pytest.mark.parametrize("kind", ["plain", "grouped"])
def test_a_failed_request_changes_nothing(tilewright, models, kind):
    model, text = models[kind], random_text(2, 6)
    state = model.new_state()
    with pytest.raises(tilewright.Error):
        model.run(request(kind, np.full((5, 2), VOCABULARY), 0, 2), state=state)
    decode(model, kind, text, state, [4])
    before = state.tensors()
    for bad in (np.full((2, 6), VOCABULARY), random_text(3, 6)):
        with pytest.raises(tilewright.Error):
            model.run(request(kind, bad, 4, 6), state=state)
    np.testing.assert_equal(state.tensors(), before)
    assert_close(decode(model, kind, text, state, [5, 6]), whole_text(kind, text)[0][:, 4:])


def test_mistakes_are_named(tilewright, models):
    model, inputs = models["plain"], request("plain", random_text(1, 3), 0, 3)
    state = model.new_state()
    model.run(inputs, state=state)
    mistakes = {
        "another model": lambda: models["views"].run(inputs, state=state),
        "holds 3 positions": lambda: state.rewind(4),
        "by -1": lambda: state.rewind(-1),
        "the state holds it too": lambda: model.run(inputs | empty_past("plain", 1), state=state),
        "is not a state": lambda: model.run(inputs, state={}),
        "not an input": lambda: model.new_state(pairs={"present.0.key": KEY}),
        "'nothing'": lambda: model.new_state(pairs={KEY: "nothing"}),
        "cannot be fed back": lambda: model.new_state(pairs={KEY: "logits"}),
        "two pairs": lambda: model.new_state(pairs=dict.fromkeys([KEY, VALUE], "present.0.key")),
        "no pair feeds": lambda: model.new_state(initial={"input_ids": inputs["input_ids"]}),
        KEY: lambda: model.new_state(initial={KEY: np.zeros(3, np.float32)}),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(tilewright.Error, match=message):
            mistake()
    assert state.length == 3


def test_states_run_at_once(models):
    model, texts = models["plain"], [random_text(1, 40, seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        got = pool.map(lambda t: decode(model, "plain", t, model.new_state(), range(1, 41)), texts)
    for logits, text in zip(got, texts, strict=True):
        assert_close(logits, whole_text("plain", text)[0])


def test_a_state_in_use_is_refused(tilewright, models):
    model, refused = models["plain"], threading.Event()
    state, inputs = model.new_state(), request("plain", random_text(1, 200), 0, 200)

    def work(_):
        while not refused.is_set():
            try:
                model.run(inputs, state=state)
                state.rewind(state.length)
            except tilewright.Error as error:
                if "in use by another thread" in str(error):
                    refused.set()

    with ThreadPoolExecutor(2) as pool:
        pool.map(work, range(2))
        was_refused = refused.wait(60)
        refused.set()
    assert was_refused and state.length % 200 == 0


def test_a_state_outlives_its_model_and_seeds_another(tilewright, models, tmp_path):
    text = random_text(1, 6)
    model = tilewright.load(decoder_file(tmp_path, "plain"), outputs=["logits"])
    state = model.new_state()
    decode(model, "plain", text, state, [5])
    del model
    gc.collect()
    state.rewind(1)
    heir = models["plain"].new_state(initial=state.copy().tensors())
    expected = whole_text("plain", text)[0][:, 4:]
    assert_close(decode(models["plain"], "plain", text, heir, [6]), expected)


@pytest.mark.parametrize("kind", ["grouped", "merged"])
def test_from_a_twm_and_a_pickle(tilewright, models, kind, tmp_path):
    text = random_text(2, 6)
    models[kind].save(tmp_path / "decoder.twm")
    loaded = tilewright.load(tmp_path / "decoder.twm")
    for model in (loaded, pickle.loads(pickle.dumps(loaded))):
        logits = decode(model, kind, text, model.new_state(), [3, 4, 6])
        assert_close(logits, whole_text(kind, text)[0])


@pytest.mark.parametrize(
    "options", [{"opt_level": 0}, {"device": "reference"}, {"memory_budget": "1MB"}]
)
def test_with_other_options(tilewright, options, tmp_path):
    model, text = tilewright.load(decoder_file(tmp_path, "grouped"), **options), random_text(2, 6)
    logits = decode(model, "grouped", text, model.new_state(), [4, 5, 6])
    assert_close(logits, whole_text("grouped", text)[0])


@pytest.mark.parametrize("feeds_flag", [True, False])
def test_a_merged_decoder_keeps_its_encoders_keys(tilewright, feeds_flag, tmp_path):
    nodes = """y, present, present_cross = If(use_cache_branch) <
      then_branch = later () => (y1, p1, c1) {
        p1 = Concat<axis=1>(past, x)  all = Concat<axis=1>(p1, past_cross)  y1 = ReduceSum(all)
        c1 = Constant<value = float[0,1] {}>() },
      else_branch = first () => (y2, p2, c2) {
        p2 = Identity(x)  c2 = Exp(x)  y2 = ReduceSum(x) }>"""
    x = np.float32([[1, 2, 3]])
    inputs = {"x": x, "past": x, "past_cross": x, "use_cache_branch": np.array([True])}
    axes = {"x": ["n", "t"], "past": ["n", "p"], "past_cross": ["n", "e"]}
    path = saved(tmp_path, nodes, inputs, outputs="y present present_cross", open_axes=axes)
    model = tilewright.load(path)
    state = model.new_state()
    for step in range(3):
        flag = {"use_cache_branch": np.array([step > 0])} if feeds_flag else {}
        y = model.run({"x": x} | flag, state=state)["y"]
        assert y.item() == pytest.approx(6 * (step + 1) + (step > 0) * np.exp(x).sum())
    state.rewind(7)
    assert_close(state.tensors()["past"], x[:, :2])
    assert_close(state.tensors()["past_cross"], np.exp(x))


def test_an_lstm_streams(tilewright, tmp_path):
    rng = np.random.default_rng(0)
    x, w, r = (np.float32(rng.normal(size=s)) for s in [(9, 2, 3), (1, 20, 3), (1, 20, 5)])
    inputs = {"x": x, **dict.fromkeys(["h_in", "c_in"], np.zeros((1, 2, 5), np.float32))}
    nodes = 'y, h_out, c_out = LSTM<hidden_size=5>(x, w, r, "", "", h_in, c_in)'
    axes = {"x": ["steps", "batch", 3], "h_in": [1, "rows", 5], "c_in": [1, "rows", 5]}
    path = saved(tmp_path, nodes, inputs, {"w": w, "r": r}, outputs="y h_out c_out", open_axes=axes)
    y, h, _ = runtime_results(onnx.load(path), inputs)

    model = tilewright.load(path)
    with pytest.raises(tilewright.Error, match="give the pairs"):
        model.new_state()
    state = model.new_state(pairs={"h_in": "h_out", "c_in": "c_out"})
    assert_close(model.run({"x": x[:4]}, state=state)["y"], y[:4])
    branch = state.copy()
    for step in range(4, 9):
        assert_close(model.run({"x": x[step : step + 1]}, state=state)["y"], y[step : step + 1])
    assert_close(model.run({"x": x[4:]}, state=branch, last=2)["y"], y[-2:])
    assert_close(state.tensors()["h_in"], h)
    with pytest.raises(tilewright.Error, match="does not grow"):
        state.rewind(1)


@pytest.mark.parametrize(
    ("nodes", "grows"),
    [
        ("present = Concat<axis=1>(past, x, x)", True),
        ("present = Concat<axis=1>(x, past)", False),
        ("a = Neg(past)  present = Concat<axis=1>(a, x)", False),
        ("a = Concat<axis=1>(past, x)  present = Slice(a, window, end, axes)", False),
        ("a = Concat<axis=1>(past, x)  b = Cast<to=10>(a)  present = Cast<to=1>(b)", False),
    ],
)
def test_only_an_append_is_taken_for_one(tilewright, nodes, grows, tmp_path):
    x = np.float32([[0.1, 0.2], [0.3, 0.4]])
    constants, axes = {"window": [-3], "end": [2**62], "axes": [1]}, {"past": ["n", "p"]}
    nodes += "  y = ReduceSum(present)"
    inputs = {"x": x, "past": x}
    path = saved(tmp_path, nodes, inputs, constants, outputs="y present", open_axes=axes)
    model, past = tilewright.load(path), x
    state = model.new_state(initial={"past": past})
    for step in range(3):
        past = model.run({"x": x + step, "past": past})["present"]
        model.run({"x": x + step}, state=state)
        np.testing.assert_array_equal(state.tensors()["past"], past)
    assert state.length == (past.shape[1] if grows else 0)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_state_has_its_own_variables(tilewright, fake, tmp_path, device):
    import tensorflow as tf

    module = tf.Module()
    module.total = tf.Variable([0.0, 0.0])
    add = tf.function(lambda x: {"y": module.total.assign_add(x)})
    signature = add.get_concrete_function(tf.TensorSpec([2], name="x"))
    tf.saved_model.save(module, str(tmp_path), signatures=signature)
    model, inputs = tilewright.load(tmp_path, device=device), {"x": np.float32([1, 2])}
    model.run(inputs)
    first = model.new_state()
    assert [model.run(inputs, state=first)["y"][0] for _ in range(3)] == [2, 3, 4]
    second = first.copy()
    assert [model.run(inputs)["y"][0] for _ in range(3)] == [2, 3, 4]
    assert [model.run(inputs, state=s)["y"][0] for s in (first, first, second)] == [5, 6, 5]
    assert [value.tolist() for value in first.tensors().values()] == [[6, 12]]
    assert pickle.loads(pickle.dumps(model)).run(inputs)["y"][0] == 5
