"""The command `verify`. tests/unit/verify plants faults in the compiler itself."""

import json

import numpy as np
import pytest

from small_models import BAD_INPUTS, GOOD, GOOD_INPUTS, good_inputs, onnx_file

GOOD_EXPECTED = BAD_INPUTS / "expected-good.npz"

# For large x the exponential overflows, which a relaxed rewrite of log(exp(x) / y) avoids.
OVERFLOWING = """g (float[N, 2] x) => (float[N, 2] y) {
    [shift] shifted = Add(x, x)
    [grow] grown = Exp(shifted)
    [spread] spread = Cosh(x)
    [ratio] ratio = Div(grown, spread)
    [shrink] shrunk = Log(ratio)
    [wave] y = Sin(shrunk)
}"""


def saved(path, **arrays):
    np.savez(path, **arrays)
    return path


@pytest.fixture
def overflowing(tmp_path):
    inputs = saved(tmp_path / "in.npz", x=np.float32([[1, 2], [50, 3]]))
    return onnx_file(tmp_path, OVERFLOWING), "--inputs", inputs


@pytest.mark.parametrize(
    "words",
    [
        (),
        ("--batch", 5, "-O0"),
        ("--inputs", GOOD_INPUTS, "--device", "reference", "--expected", GOOD_EXPECTED),
        ("--inputs", GOOD_INPUTS, "--expected", GOOD_EXPECTED),
    ],
)
def test_right_answers_pass(cli, words):
    text = cli("verify", GOOD, *words).stdout
    assert "score" in text and "OK: " in text and "NaN" not in text


def test_a_false_rewrite_is_named_with_its_node_and_the_advice_works(cli, overflowing, tmp_path):
    text = cli("verify", *overflowing, "--relaxed-math", status=1).stdout
    assert "First node that diverges: Log 'shrink'" in text
    assert "the pass apply_rules, by its rewrite log-exp-div" in text
    assert "`log-exp-div = false` under [rewrites]" in text
    config = tmp_path / "rules.toml"
    config.write_text("[rewrites]\nlog-exp-div = false\n")
    cli("verify", *overflowing, "--relaxed-math", "--config", config)


def test_the_first_inf_and_nan_are_found_and_are_no_difference(cli, overflowing):
    text = cli("verify", *overflowing).stdout
    assert "Inf first appears in Exp 'grow': 1 of 4, the first at [1,0]" in text
    assert "NaN first appears in Sin 'wave'" in text


def test_a_nan_in_an_input_is_blamed_on_it(tilewright, overflowing):
    found = tilewright.verify(overflowing[0], inputs={"x": np.float32([[1, np.nan]])})
    assert found["ok"] and found["outputs"][0]["non_finite"] == 1
    assert found["non_finite"] == [
        {"kind": "nan", "node": "x", "op": None, "count": 1, "first": [0, 1]}
    ]


def test_a_nan_is_found_inside_a_loop(tilewright, tmp_path):
    model = onnx_file(
        tmp_path,
        """g (float[2] x, int64 n) => (float[2] y) {
            y = Loop(n, , x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
                d = Identity(c)
                [again] w = Log(v)
            }>
        }""",
    )
    found = tilewright.verify(model, inputs={"x": np.float32([1e9, 2]), "n": np.int64(3)})
    (nan,) = found["non_finite"]
    assert nan["node"].endswith("again") and nan["op"] == "Log" and nan["first"] == [1]


def test_infinities_that_are_there_on_purpose_are_not_reported(tilewright):
    model = BAD_INPUTS.parent / "traps/pad_zero_before_maxpool/model.onnx"
    assert tilewright.verify(model)["non_finite"] == []


def test_wrong_expectations_name_the_earliest_tensor_and_no_pass(cli, overflowing, tmp_path):
    model = overflowing[0]
    x = np.float32([[0.5, 1]])
    inputs = saved(tmp_path / "small.npz", x=x)
    expected = saved(tmp_path / "out.npz", y=x, grown=np.exp(x), shifted=np.float64(2 * x))
    words = "verify", model, "--inputs", inputs, "--expected", expected
    found = json.loads(cli(*words, "--json", "/dev/stdout", status=1).stdout)
    assert {output["name"]: output["ok"] for output in found["outputs"]} == {
        "y": False,
        "grown": False,
        "shifted": True,
    }
    assert (found["divergence"]["node"], found["divergence"]["stage"]) == ("grow", "model")
    assert found["divergence"]["pass"] is None
    cli(*words, "--output", "shifted")
    cli(*words, "--atol", 10)


def test_a_replacement_is_held_to_the_built_in_operator(tilewright, overflowing):
    def with_cosh(body):
        source = f"operator Cosh(x) {{ y[...] = {body} }}"
        return tilewright.verify(overflowing[0], operators=[{"source": source}])

    assert with_cosh("(exp(x[...]) + exp(-x[...])) / 2")["ok"]
    divergence = with_cosh("exp(x[...]) / 2")["divergence"]
    assert (divergence["node"], divergence["stage"]) == ("spread", "custom operator")


def test_an_unknown_operator_is_held_to_its_definition(cli):
    definition = BAD_INPUTS.parents[1] / "examples/custom_operators/activation.tw"
    done = cli("verify", BAD_INPUTS / "unknown-op.pb", "--operators", definition)
    assert "follows their definitions" in done.stderr


def test_another_shape_is_a_difference(tilewright):
    score = np.load(GOOD_EXPECTED)["score"]
    found = tilewright.verify(GOOD, inputs=good_inputs(), expected={"score:0": score[:1]})
    assert not found["ok"] and found["outputs"][0]["difference"].startswith("is float32[")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--expected", GOOD_EXPECTED), "no inputs"),
        (("--inputs", GOOD_INPUTS, "--expected", GOOD_EXPECTED, "--batch", 2), "another batch"),
        (("--inputs", GOOD_INPUTS, "--expected", GOOD_EXPECTED, "--output", "ids"), "nothing is"),
        (("--inputs", GOOD_INPUTS, "--expected", BAD_INPUTS / "empty.pb"), "empty"),
        (("--rtol", "nan"), "tolerance"),
        (("--atol", "-1"), "tolerance"),
        (("--atol", "0,1"), "--atol cannot be"),
    ],
)
def test_mistakes_are_refused(cli, words, message):
    assert message in cli("verify", GOOD, *words, status=2).stderr
