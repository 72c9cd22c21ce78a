"""Compiled files: what they keep, when they compile again, and what damage does to them."""

import pickle
import platform
import random
import struct
import warnings
from pathlib import Path

import numpy as np
import pytest

import check_cases
from small_models import (
    GOOD,
    GOOD_INPUTS,
    assert_good_score,
    good_inputs,
    onnx_file,
    unranked_file,
)

TESTS = Path(__file__).resolve().parents[1]
FORMAT_1 = TESTS / "twm-format-1"
OTHER_MACHINE = "cpu:x86-64" if platform.machine() == "aarch64" else "cpu:aarch64"

# A file that is compiled again says so, and a test must expect that.
pytestmark = pytest.mark.filterwarnings("error:.*compiling it again")


@pytest.fixture(scope="module")
def good_twm(cli, tmp_path_factory):
    path = tmp_path_factory.mktemp("twm") / "good.twm"
    cli("compile", GOOD, "-o", path)
    return path


def assert_matches(outputs, expected):
    for name, right in expected.items():
        got = outputs[name].astype("S") if outputs[name].dtype == object else outputs[name]
        assert check_cases.difference(got, right) is None, name


@pytest.mark.parametrize("case", sorted(TESTS.glob("traps/*/")), ids=lambda case: case.name)
def test_program_and_portable_graph_both_survive(tilewright, tmp_path, case):
    inputs, expected = (dict(np.load(case / name)) for name in ("inputs.npz", "expected.npz"))
    model = tilewright.load(check_cases.model_in(case), inputs=list(inputs), outputs=list(expected))
    model.save(tmp_path / "model.twm", inputs)
    saved = tilewright.load(tmp_path / "model.twm").run(inputs)
    for name, array in model.run(inputs).items():
        assert saved[name].tobytes() == array.tobytes()
    assert_matches(
        tilewright.load(tmp_path / "model.twm", device="reference").run(inputs), expected
    )


@pytest.mark.parametrize("name", ["flow", "state", "broadcast"])
def test_format_1_is_still_read(tilewright, tmp_path, name):
    with pytest.warns(UserWarning, match="is from release"):
        tilewright.compile(
            FORMAT_1 / f"{name}.twm",
            tmp_path / "renewed.twm",
            inputs=np.load(FORMAT_1 / f"{name}-inputs-0.npz"),
        )
    model = tilewright.load(tmp_path / "renewed.twm")
    for request in (0, 1):
        outputs = model.run(np.load(FORMAT_1 / f"{name}-inputs-{request}.npz"))
        assert_matches(outputs, np.load(FORMAT_1 / f"{name}-expected-{request}.npz"))


def test_layout_is_as_documented(good_twm):
    content = good_twm.read_bytes()
    magic, _, version, size, count = struct.unpack_from("<8s4Q", content)
    assert (magic, version, size) == (b"\x89TWM\r\n\x1a\n", 1, len(content))
    table = list(struct.iter_unpack("<2Q", content[40 : 40 + 16 * count]))
    assert all(offset % 64 == 0 for offset, _ in table)
    parts = [content[offset : offset + length] for offset, length in table]
    assert b"constant @7" in parts[0] and parts[3].startswith(b"cpu:")


def test_every_command_takes_it(cli, good_twm, tmp_path):
    done = cli("run", good_twm, "--inputs", GOOD_INPUTS, "--save", tmp_path / "out.npz")
    assert done.stderr == ""
    assert_good_score(np.load(tmp_path / "out.npz"))
    assert "compiled for 'cpu:" in cli("inspect", good_twm).stdout
    cli("verify", good_twm, "--inputs", GOOD_INPUTS)
    cli("profile", good_twm, "--json", tmp_path / "profile.json")
    assert "samples/s" in cli("bench", good_twm, "--batch", "1").stdout


def test_file_survives_being_replaced(tilewright, tmp_path):
    path = tmp_path / "model.twm"
    tilewright.compile(GOOD, path)
    model = tilewright.load(path)
    tilewright.compile(unranked_file(tmp_path), path, shapes={"x": [2]})
    assert_good_score(model.run(good_inputs()))


def test_damage_is_refused(tilewright, good_twm, tmp_path):
    content = good_twm.read_bytes()
    choose = random.Random(1).randrange
    damaged = [content[:size] for size in [*range(48), *(choose(len(content)) for _ in range(50))]]
    damaged.append(content + b"\0")
    for bit in [*range(8 * 56), *(choose(8 * len(content)) for _ in range(300))]:
        damaged.append(bytearray(content))
        damaged[-1][bit // 8] ^= 1 << bit % 8
    for wrong in damaged:
        (tmp_path / "wrong.twm").write_bytes(wrong)
        with pytest.raises(tilewright.Error):
            tilewright.load(tmp_path / "wrong.twm")


def test_file_for_another_machine_is_compiled_again(cli, tmp_path):
    path = tmp_path / "other.twm"
    cli("compile", GOOD, "--target", OTHER_MACHINE, "-o", path)
    done = cli("run", path, "--inputs", GOOD_INPUTS, "--save", tmp_path / "out.npz")
    assert f"holds code for {OTHER_MACHINE}" in done.stderr
    assert_good_score(np.load(tmp_path / "out.npz"))
    done = cli("run", path, "--inputs", GOOD_INPUTS, "--target", OTHER_MACHINE, status=2)
    assert "cannot run code for" in done.stderr


def test_only_other_options_compile_it_again(tilewright, tmp_path):
    path = tmp_path / "model.twm"
    tilewright.compile(GOOD, path, opt_level=1, threads=1)
    for options in ({}, {"opt_level": 1}, {"threads": 3}):
        assert_good_score(tilewright.load(path, **options).run(good_inputs()))
    with pytest.warns(UserWarning, match="other options"):
        assert_good_score(tilewright.load(path, opt_level=0).run(good_inputs()))


def test_outputs_are_chosen_among_its_own(tilewright, tmp_path):
    graph = "g (float[N] x) => (float[N] a, float[N] b) {t = Abs(x) a = Neg(t) b = Add(t, x)}"
    path = tmp_path / "model.twm"
    tilewright.compile(onnx_file(tmp_path, graph), path)
    with pytest.warns(UserWarning, match="another list of outputs"):
        outputs = tilewright.load(path, outputs=["b", "a"]).run({"x": np.float32([-1, 2])})
    assert [(k, v.tolist()) for k, v in outputs.items()] == [("b", [0, 4]), ("a", [-1, -2])]
    with pytest.raises(tilewright.Error, match="not compiled with the output 't'"):
        tilewright.load(path, outputs=["t"])


def test_input_that_decided_a_shape_cannot_change(tilewright, tmp_path):
    graph = "g (float[2, 2] x, int64[1] axes) => (float[M] y) {y = ReduceSum<keepdims=0>(x, axes)}"
    inputs = {"x": np.float32([[1, 2], [3, 4]]), "axes": np.int64([1])}
    tilewright.compile(onnx_file(tmp_path, graph), tmp_path / "model.twm", inputs=inputs)
    model = tilewright.load(tmp_path / "model.twm")
    for _ in range(2):
        with pytest.raises(tilewright.Error, match="one value of input 'axes'"):
            model.run(inputs | {"axes": np.int64([0])})
        assert model.run(inputs)["y"].tolist() == [3, 7]


def test_broadcast_needs_no_hint_and_takes_any(tilewright, tmp_path):
    inputs = good_inputs()
    inputs["dense"] = inputs["dense"][:1]
    expected = tilewright.load(GOOD).run(inputs)
    for hint in ({}, {"shapes": {"dense": [1, 4]}}, {"inputs": inputs}):
        tilewright.compile(GOOD, tmp_path / "model.twm", **hint)
        assert_matches(tilewright.load(tmp_path / "model.twm").run(inputs), expected)


def test_model_that_declares_too_little_is_not_saved(cli, tmp_path):
    done = cli("compile", unranked_file(tmp_path), "-o", tmp_path / "model.twm", status=2)
    assert "--shape" in done.stderr
    assert not (tmp_path / "model.twm").exists()


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_pickle_needs_no_file(tilewright, tmp_path, device):
    path = tmp_path / "model.pb"
    path.write_bytes(GOOD.read_bytes())
    model = tilewright.load(path, config={"device": device}, threads=1)
    content = pickle.dumps(model)
    path.unlink()
    copy = pickle.loads(content)
    assert_good_score(copy.run(good_inputs()))
    assert (copy.inputs, copy._placement()) == (model.inputs, model._placement())


def test_pickle_keeps_the_variables_as_they_are(tilewright):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = tilewright.load(FORMAT_1 / "state.twm")
    model.run(np.load(FORMAT_1 / "state-inputs-0.npz"))
    outputs = pickle.loads(pickle.dumps(model)).run(np.load(FORMAT_1 / "state-inputs-1.npz"))
    assert_matches(outputs, np.load(FORMAT_1 / "state-expected-1.npz"))
