"""Fusion rules change the groups as they say, and never the answers."""

import random
import re
import warnings

import numpy as np
import onnx
import pytest

import onnx_models
from conftest import ROOT

NODES = """
    conv = Conv <pads = [1, 1, 1, 1]> (x, w)
    norm = BatchNormalization(conv, scale, shift, shift, scale)
    relu = Relu(norm)
    turn = Transpose <perm = [0, 2, 3, 1]> (relu)
    dense = MatMul(turn, v)
    bias = Add(dense, shift)
    squash = Tanh(bias)
    mean = ReduceMean <axes = [-1]> (squash)
    y = Sub(squash, mean)
"""
BODY = {"conv", "norm", "relu", "turn"}
RNG = np.random.default_rng(0)
INPUTS = {"x": RNG.standard_normal((2, 16, 5, 5), np.float32)}
CONSTANTS = {
    "w": RNG.standard_normal((16, 16, 3, 3), np.float32) / 12,
    "v": RNG.standard_normal((16, 16), np.float32) / 4,
    "scale": RNG.uniform(1, 2, 16).astype(np.float32),
    "shift": RNG.standard_normal(16, np.float32),
}


@pytest.fixture(scope="module")
def network():
    model = onnx_models.build(NODES, INPUTS, CONSTANTS, opset=17)
    for node in model.graph.node:
        node.name = ("body/" if node.output[0] in BODY else "head/") + node.output[0]
    return model


@pytest.fixture
def path(network, tmp_path):
    onnx.save(network, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def configured(path, text):
    (path.parent / "rules.toml").write_text(text)
    return ["--config", path.parent / "rules.toml"]


def groups_in(dot):
    """The drawn groups, as the last parts of their nodes' names."""
    labels = re.findall(r'label="group \d+(.*?)", style', dot)
    return {" ".join(sorted(re.findall(r"/(\w+)'", label))) for label in labels}


@pytest.mark.parametrize(
    ("rules", "groups"),
    [
        ("", "conv norm relu, bias dense squash, mean y"),
        ("level = 1", "conv norm relu, bias dense squash, mean, mean y"),  # The sum stays apart.
        ("level = 0", "conv, norm, relu, turn, dense, bias, squash, mean, y"),
        (
            '[[fusion.scope]]\nmatch = "head"\nlevel = 0',
            "conv norm relu, dense, bias, squash, mean, y",
        ),
        (
            'level = 0\n[[fusion.scope]]\nmatch = "h*/"\nlevel = 2',
            "conv, norm, relu, turn, bias dense squash, mean y",
        ),
        (
            'level = 0\nfuse = ["Conv2D, BatchNorm, Relu", ["ReduceMean", "Sub"]]',
            "conv norm relu, turn, dense, bias, squash, mean y",
        ),
        ('never = ["Relu", "Transp*"]', "conv norm, relu, turn, bias dense squash, mean y"),
        ("max_nodes = 1", "conv, norm, relu, dense, bias, squash, mean, y"),
    ],
)
def test_rules_decide_the_groups(cli, network, path, rules, groups):
    flags = configured(path, "[fusion]\n" + rules)
    drawn = cli("inspect", path, "--dot", *flags)
    assert drawn.stderr == ""
    # The convolution's padding is a group of its own.
    assert groups_in(drawn.stdout) == {"conv", *groups.split(", ")}

    np.savez(path.parent / "in.npz", **INPUTS)
    cli("run", path, "--inputs", path.parent / "in.npz", "--save", path.parent / "y.npy", *flags)
    expected = onnx_models.runtime_results(network, INPUTS)
    onnx_models.assert_same([np.load(path.parent / "y.npy")], expected)


@pytest.mark.parametrize(("cap", "stitched"), [(256, True), (255, False)])
def test_scratch_is_capped(tilewright, tmp_path, cap, stitched):
    nodes = "e = Exp(x)\n s = ReduceMax <axes = [-1]> (e)\n y = Div(e, s)"
    model = onnx_models.build(nodes, {"x": np.ones((8, 64), np.float32)}, opset=17)
    onnx.save(model, tmp_path / "m.onnx")
    text = tilewright.explain(tmp_path / "m.onnx", "y", fusion={"max_scratch_bytes": cap})
    assert ("max_scratch_bytes of" not in text) == stitched, text


@pytest.mark.parametrize(
    ("text", "flags", "notice"),
    [
        ('[[fusion.scope]]\nmatch = "haed"', [], "line 2: 'haed' matches no node.* 'head'"),
        ('[fusion]\nnever = "Rleu"', [], "'Rleu' matches no operator.* 'Relu'"),
        ('[fusion]\nfuse = ["Relu, Conv"]', [], "follow each other as 'Relu', 'Conv'"),
        ('[fusion]\nfuse = ["Relu, Transpose, MatMul"]', [], "be honoured.* loops of its own"),
        ('[fusion]\nfuse = ["Add, Tanh"]\nnever = "Tanh"', [], "honoured.* line 3 says never"),
        ("[fusion]\nlevel = 2", ["-O1"], "level 2 cannot be honoured under -O1"),
        ("[rewrites]\nlog-exp = true", ["-O0"], "'log-exp' is not used"),
    ],
)
def test_an_idle_rule_says_so(cli, path, text, flags, notice):
    assert re.search(notice, cli("inspect", path, "--dot", *configured(path, text), *flags).stderr)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[fusion]\nmax_node = 2", "max_nodes"),
        ("[fusion]\nlevel = 4", "0 to 3"),
        ('[fusion]\nfuse = ["Conv", "Relu"]', "2 to 64 operators"),
        ("[[fusion.scope]]\nlevel = 0", "match ="),
        ("[passes]\nwinnograd = false", "winograd"),
        ("[passes]\ndead_code = false", "every program needs"),
        ("[rewrites]\nlogexp = true", "log-exp"),
    ],
)
def test_a_wrong_rule_is_refused(cli, path, text, message):
    assert message in cli("inspect", path, *configured(path, text), status=2).stderr


def test_explain(cli, path):
    text = cli("inspect", path, "--explain", "head/bias", "--explain", "body/turn").stdout
    assert "fused with\n    MatMul 'head/dense'\n    Tanh 'head/squash'\n" in text
    assert "for ReduceMean 'head/mean'\n    not fused: the reader is a product" in text
    assert "Transpose 'body/turn'\n  is in no kernel: it only rearranges" in text
    assert "'head/bias'" in cli("inspect", path, "--explain", "head/bais", status=2).stderr


def test_explain_shows_the_groups_of_the_chosen_back_end(tilewright, tmp_path):
    # A CPU stitches the two branches to their difference. On a GPU they run side by side.
    nodes = "a = Softmax(x)\n b = Softmax(z)\n d = Sub(a, b)\n y = Softmax(d)"
    inputs = {name: np.ones((2, 64), np.float32) for name in "xz"}
    onnx.save(onnx_models.build(nodes, inputs, opset=17), tmp_path / "m.onnx")
    on_cpu = tilewright.explain(tmp_path / "m.onnx", "a")
    on_gpu = tilewright.explain(tmp_path / "m.onnx", "a", target="cuda:sm_90")
    assert on_cpu.count("in group") == 1
    assert "fused with\n    Softmax 'b'\n" in on_cpu
    assert "is alone in group" in on_gpu


def test_names_stay_text_in_a_drawing(cli, network, tmp_path):
    model = onnx.ModelProto()
    model.CopyFrom(network)
    model.graph.node[0].name = 'a"]; b -> c [\\N &lt;\n'
    onnx.save(model, tmp_path / "m.onnx")
    dot = cli("inspect", tmp_path / "m.onnx", "--dot").stdout
    assert "b -> c" not in re.sub(r'"(\\.|[^"\\\n])*"', "", dot)
    assert "&amp;lt;" in dot


def test_switches(tilewright, tmp_path):
    x = np.float32([1000])
    onnx.save(onnx_models.build("e = Exp(x)\n y = Log(e)", {"x": x}, opset=17), tmp_path / "m")

    def result(**options):
        return tilewright.load(tmp_path / "m", **options).run({"x": x})["y"][0]

    assert result() == np.inf
    assert result(rewrites={"log-exp": True}) == 1000
    assert result(relaxed_math=True, rewrites={"log_exp": False}) == np.inf
    assert result(relaxed_math=True, passes={"inline_elementwise": False}) == np.inf
    assert result(rewrites={"log-exp": True}, config={"rewrites": {"log-exp": False}}) == 1000


@pytest.mark.parametrize("case", sorted((ROOT / "tests/traps").glob("*/")), ids=lambda p: p.name)
def test_traps_under_random_rules(tilewright, case):
    rng = random.Random(case.name)
    passes = re.findall(r'\{[13], "(\w+)"', (ROOT / "src/passes/pipeline.cpp").read_text())
    scopes = [
        {
            "match": f"*{letter}*",
            "level": rng.randrange(4),
            "max_nodes": rng.choice([1, 2, 3, 100]),
            "fuse": ["*, *, *"][: rng.randrange(2)],
        }
        for letter in rng.sample("aeiou1_", 2)
    ]
    options = {
        "fusion": {"scope": scopes},
        "passes": {
            name: False for name in sorted(set(passes) - {"dead_code"}) if rng.random() < 0.3
        },
    }
    inputs = sorted(case.glob("inputs*.npz"))[0]
    expected = dict(np.load(inputs.with_name(inputs.name.replace("inputs", "expected"))))
    feeds = dict(np.load(inputs))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = tilewright.load(
            next(case.glob("model.*")), inputs=list(feeds), outputs=list(expected), **options
        )
        results = model.run(feeds)
    onnx_models.assert_same([results[name] for name in expected], list(expected.values()))
