"""Operators that users define: their results, their schedules, and what mistakes are told."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_models import assert_same, build
from small_models import BAD_INPUTS, GOOD, GOOD_INPUTS, assert_good_score, good_inputs

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples" / "custom_operators"

RANDOM = np.random.default_rng(5)
A = RANDOM.uniform(-1, 1, (7, 19)).astype(np.float32)
B = RANDOM.uniform(-1, 1, (19, 21)).astype(np.float32)
V = RANDOM.uniform(-1, 1, 19).astype(np.float32)
IDS = np.array([3, 0, 6, 3], np.int32)
PRODUCT = "y[m, n] = sum[k](a[m, k] * b[k, n])"


@pytest.fixture
def load(tilewright, tmp_path):
    """Loads a model in which `Op` has this body. Its first input has an open first size."""

    def load(body, inputs, *, head=None, nodes=None, outputs="y", **options):
        names = ", ".join(inputs)
        first = next(iter(inputs))
        open_axes = {first: ["N", *inputs[first].shape[1:]]}
        nodes = nodes or f"y = local.Op({names})"
        path = tmp_path / "model.onnx"
        onnx.save(build(nodes, inputs, opset=21, outputs=outputs, open_axes=open_axes), path)
        source = f"operator {head or f'Op({names})'} {{\n{body}\n}}"
        return tilewright.load(path, operators={"source": source}, **options)

    return load


@pytest.mark.parametrize("model", ["unknown-op.pb", "unknown-op.onnx"])
def test_an_unknown_operator_runs_once_it_is_defined(cli, tilewright, tmp_path, model):
    model, text, saved = BAD_INPUTS / model, EXAMPLES / "activation.tw", tmp_path / "out.npz"
    assert "--operators" in cli("run", model, "--inputs", GOOD_INPUTS, status=2).stderr
    cli("run", model, "--inputs", GOOD_INPUTS, "--operators", text, "--save", saved)
    assert_good_score(np.load(saved))

    (tmp_path / "windows.tw").write_text(text.read_text(), "utf-16", newline="\r\n")
    (tmp_path / "config.toml").write_text('operators = ["windows.tw"]')
    report = json.loads(
        cli("inspect", model, "--json", "--config", tmp_path / "config.toml").stdout
    )
    assert report["unsupported"] == {}

    assert_good_score(tilewright.load(model, operators=[text]).run(good_inputs()))
    fused = tilewright.bench(model, batch=1, operators=text)
    assert fused["kernels"] == tilewright.bench(GOOD, batch=1)["kernels"]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("body", "inputs", "expected"),
    [
        (PRODUCT, {"a": A, "b": B}, A @ B),
        ("y[..., c] = -a[..., c] / 2 + v[c] * 1e-1", {"a": A, "v": V}, -A / 2 + V / 10),
        ("y[j, i] = where(a[i, j] > 0 and not i == 2, 1, 0.5)", {"a": A},
         np.where((A > 0) & (np.arange(7) != 2)[:, None], 1, 0.5).T.astype(np.float32)),
        ("top[i] = max[j](a[i, j]); e[i, j] = exp(a[i, j] - top[i]); s[i] = sum[j](e[i, j])\n"
         "y[i, j] = e[i, j] / s[i]", {"a": A}, softmax(A)),
        ("y[i] = sum[k < 3](v[2 * i + k])", {"v": V}, V[:-2:2] + V[1:-1:2] + V[2::2]),
        ("y[i] = v[i] - (v[i - 1] else 0)", {"v": V}, np.diff(V, prepend=np.float32(0))),
        ("y[i < 40] = v[i] else w[i - 19] else -inf", {"v": V, "w": -V},
         np.concatenate([V, -V, np.full(2, -np.inf, np.float32)])),
        ("y[i, j] = a[ids[i], j]", {"a": A, "ids": IDS}, A[IDS]),
        ("y[i, j] = a[ids[i] + 1, j] else 9", {"a": A, "ids": IDS},
         np.pad(A, [(0, 1), (0, 0)], constant_values=9)[IDS + 1]),
        ("y[i] = (ids[i] - 4) // 3 + (ids[i] - 4) % 3 * i", {"ids": IDS},
         (IDS - 4) // 3 + (IDS - 4) % 3 * np.arange(4, dtype=np.int32)),
        ("y[] = min[...](a[...] < 2)", {"a": A}, np.array(True)),
        ("y[i] = sum[j](int64(a[i, j] > 0))", {"a": A}, (A > 0).sum(1)),
        ("y[i] = sum[k < 4096](h[i])", {"h": np.ones(2, np.float16)}, np.full(2, 4096, np.float16)),
        ("y[i] = d[i] * 0.1 + i / 3", {"d": V.astype(float)},
         V.astype(float) / 10 + np.arange(19) / 3),
    ],
)  # fmt: skip
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_expressions(load, body, inputs, expected, device):
    assert_same(load(body, inputs, device=device).run(inputs).values(), [expected])


def test_attributes_sizes_and_several_results(load):
    model = load(
        """attribute gain  attribute mode  attribute taps  attribute offset = 2
        require gain == 0.1 and mode != "off" and taps == [1, 4]
        mean[i] = sum[j](a[i, j] / C)
        scaled[i, j < C - taps[1]] = a[i, j + taps[0]] * where(mode == "up", gain, 0) + offset""",
        {"a": A},
        head="local.Op(a[..., C]) -> scaled, mean",
        nodes='y, z = local.Op<gain = 0.1, mode = "up", taps = [1, 4]>(a)',
        outputs="y z",
    )
    assert_same(model.run({"a": A}).values(), [A[:, 1:16] * 0.1 + 2, A.mean(1)])


@pytest.mark.parametrize(
    ("steps", "loops"),
    [
        ("reorder n, m", "i1/1 i0/1 i2/1"),
        ("split m by 3 into mo, mi  split n by 16 into no, ni  split ni by 8 into nv, nl\n"
         "reorder mo, no, k, mi, nv, nl  unroll mi, nv  vectorize nl  bind mo, no to workers",
         "i0/3 i1/16 i2/1 i0/1:unrolled i1/8:unrolled i1/1:vector"),
        ("split k by 8 into ko, ki  vectorise ki", "i2/8 i2/1:vector"),
        ("fuse m, n into p  split p by 4 into po, pi  reorder k, pi  unroll pi",
         "i0/4 i1/1 i0/1:unrolled"),
        ("split n by 8 into no, ni  reorder no, m, k, ni  vectorize ni  stage b at no", "@i1/8"),
        ("split m by 2 into mo, mi  split n by 8 into no, ni  reorder mo, no, k, mi, ni\n"
         "unroll mi  vectorize ni  stage y  stage a at mo", "@i0/2"),
    ],
)  # fmt: skip
def test_a_schedule_is_followed_and_keeps_the_results(load, tmp_path, steps, loops):
    model = load(
        f"{PRODUCT} schedule cpu {{ {steps} }} schedule gpu {{ bind m to workers }}",
        {"a": A, "b": B},
        nodes="p = local.Op(a, b)  y = Relu(p)",
        dump_ir=tmp_path / "ir",
        threads=2,
    )
    for rows in (0, 1, 5, 7):
        result = model.run({"a": A[:rows], "b": B})
        assert_same(result.values(), [np.maximum(A[:rows] @ B, 0)])
    (listing,) = (tmp_path / "ir").glob("*loop_ir*")
    (schedule,) = re.findall("schedule: .*", listing.read_text())
    assert loops in schedule


# The caret belongs under the character after `^`.
MISTAKES = [
    ("y[i, j] = a[i, j] ^$ 1", "means nothing"),
    ("y[i, j] = a[i, j] + ^* 2", "expected a value"),
    ("y[i, j] = a[i, j] + ^1.2.3", "not a number"),
    ("y[i, j] = ^tahn(a[i, j])", "'tan'"),
    ("y[i, j] = ^max(a[i, j])", "takes 2 values"),
    ("y[i] = a[i, ^j]", "'j' is not defined"),
    ("y[i] = ^a[i]", "float32[N,19]"),
    ("y[i, ^j] = a[i, 0]", "range of 'j'"),
    ("y[i, j] = a[i, j] + b[j, ^j]", "[21] here, but over [19]"),
    ("y[i, j] = a[i, j] ^+ int32(a[i, j])", "mixes float32 with int32"),
    ("y[i, j] = int8(a[i, j]) ^+ 300", "does not fit int8"),
    ("y[i, j] = int32(a[i, j]) ^/ 2", "//"),
    ("y[i] = sum[j](a[i, j]) ^+ 1", "whole of its statement"),
    ("y[i, j] = a[i, j] else 0 ^* 2", "unclear"),
    ("y[i, j] = a[i, j] + a[i, ^j + 1]", "from 1 to 19, outside axis 1 of 'a', of size 19"),
    ("y[i, j] = a[i, j] + a[^i + 1, j]", "outside axis 0"),
    ("y[i, j] = a[i, j] + a[^i - 1, j]", "from -1"),
    ("y[i, j < 20] = where(j < 19, a[i, ^j], 0)", "else 0"),
    ("y[i, j] = a[i, j] + a[i, ^j / 2]", "whole number"),
    ("y[i, j] = a[i, j] + a[i, j ^// j]", "divisor"),
    ("y[i, j] = a[i, j] + a[i, j ^* 4611686018427387904]", "too large"),
    ("y[^i < -1] = 0", "negative"),
    ("let n = 3  ^require n > 4  y[] = 0", "n is 3"),
    ("attribute ^alpha  y[] = 0", "no attribute 'alpha'"),
    ("let ^a = 1  y[] = 0", "has a meaning"),
    (PRODUCT + " schedule ^tpu {}", "'cpu', 'gpu' or 'scratchpad'"),
    (PRODUCT + " schedule cpu { unroll ^q }", "the loops are k, m, n"),
    (PRODUCT + " schedule cpu { split n by ^0 into o, i }", "from 2"),
    (PRODUCT + " schedule cpu { bind m to ^threads }", "'workers'"),
    (PRODUCT + " schedule cpu { unroll k  split ^k by 2 into o, i }", "earlier step"),
    (PRODUCT + " schedule cpu { ^bind k to workers }", "reduction"),
    (PRODUCT + " schedule cpu { ^unroll m }", "depends on N"),
    (PRODUCT + " schedule cpu { ^reorder k, n }", "inside a loop of the reduction"),
    (PRODUCT + " schedule cpu { ^fuse n, k into p }", "does not follow"),
    (PRODUCT + " schedule cpu { split k by 6 into o, i  ^vectorize i }", "6 lanes"),
    (PRODUCT + " schedule cpu { split k by 2 into o, i  ^reorder i, o }", "smaller part"),
    (PRODUCT + " schedule cpu { ^stage y }", "tile of rows and columns"),
]


@pytest.mark.parametrize(("marked", "words"), MISTAKES)
def test_a_mistake_gets_a_line_a_column_and_a_caret(tilewright, load, marked, words):
    body, column = marked.replace("^", ""), marked.index("^")
    with pytest.raises(tilewright.Error) as caught:
        load(body, {"a": A, "b": B})
    cause, line, caret, fix = str(caught.value).splitlines()
    assert cause.startswith(f"<source>:2:{column + 1}: ")
    assert (line, caret) == ("    " + body, " " * (4 + column) + "^")
    assert words in cause + fix


@pytest.mark.parametrize(
    "body",
    [
        "y[] = " + "(" * 5000,
        "y[] = 1" + " + 1" * 5000,
        "y[] = " + "a[0, 0] else " * 5000,
        "let x0 = a[0, 0] "
        + "".join(f"let x{i + 1} = x{i} * x{i} " for i in range(99))
        + "y[] = 0",
    ],
    ids=["brackets", "sums", "fallbacks", "squares"],
)
def test_huge_expressions_are_refused(tilewright, load, body):
    with pytest.raises(tilewright.Error, match=r"too (deeply|large)"):
        load(body, {"a": A})


def test_nothing_about_a_node_is_ignored(tilewright, load):
    with pytest.raises(tilewright.Error, match="attribute 'alpha', which the operator does not"):
        load("y[...] = a[...]", {"a": A}, nodes="y = local.Op<alpha = 1>(a)")
    with pytest.raises(tilewright.Error, match="but the operator takes 1"):
        load("y[...] = a[...]", {"a": A, "b": B}, head="Op(a)")
    with pytest.raises(tilewright.Error, match="but this size is 21"):
        load(
            "y[...] = a[...]",
            {"a": A, "b": B},
            head="Op(b[K, C], a[K, C])",
            nodes="y = local.Op(b, a)",
        )


def test_what_depends_on_a_request_is_checked_then(tilewright, load):
    model = load("y[j] = a[2, j]", {"a": A})
    with pytest.raises(tilewright.Error, match="from 2 to 2, outside axis 0"):
        model.run({"a": A[:2]})
    assert_same(model.run({"a": A}).values(), [A[2]])
    model = load("y[i, j] = a[ids[i], j]", {"a": A, "ids": IDS})
    with pytest.raises(tilewright.Error, match=r"Op .*6"):
        model.run({"a": A[:6], "ids": IDS})


def test_only_chosen_nodes_are_replaced(tilewright, tmp_path):
    inputs, path = {"a": A}, tmp_path / "model.onnx"
    onnx.save(build("y = Relu(a)  z = Relu(a)", inputs, opset=21, outputs="y z"), path)
    leaky = "operator Relu(x) { y[...] = max(x[...], x[...] / 4) }"
    with pytest.warns(UserWarning, match="'zz' matches no node.*nearest is 'z'"):
        model = tilewright.load(path, operators={"source": leaky, "nodes": ["y", "zz"]})
    assert_same(model.run(inputs).values(), [np.maximum(A, A / 4), np.maximum(A, 0)])
    with pytest.warns(UserWarning, match="no node has an operator"):
        tilewright.load(path, operators=EXAMPLES / "activation.tw")
    for operators, words in [
        ({"source": leaky, "node": "y"}, "nearest known key is 'nodes'"),
        ({"nodes": "y"}, "either 'file' or 'source'"),
        (leaky, "the key 'source'"),
    ]:
        with pytest.raises(tilewright.Error, match=words):
            tilewright.load(path, operators=operators)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_depthwise_example_agrees_with_tensorflow(tilewright, tmp_path, stride):
    tf = pytest.importorskip("tensorflow")
    image = RANDOM.uniform(-1, 1, (2, 9, 14, 20)).astype(np.float32)
    weights = RANDOM.uniform(-1, 1, (3, 3, 20, 1)).astype(np.float32)

    def layer(x):
        with tf.name_scope("stage_1_block_1/depthwise"):
            y = tf.nn.depthwise_conv2d(x, weights, [1, stride, stride, 1], "SAME")
        return tf.nn.relu6(y * weights[0, 0, :, 0] + 0.5, name="y")

    with tf.Graph().as_default() as graph:
        layer(tf.compat.v1.placeholder(tf.float32, [None, 9, 14, 20], "x"))
    path = tmp_path / "model.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    model = tilewright.load(path, config=EXAMPLES / "mobilenet.toml", dump_ir=tmp_path / "ir")
    assert_same(model.run({"x": image}).values(), [layer(tf.constant(image)).numpy()])
    (listing,) = (tmp_path / "ir").glob("*loop_ir*")
    (schedule,) = re.findall("schedule: .*", listing.read_text())
    assert "i0/1 i1/1 i2/4 i3/16" in schedule


def test_the_manual_shows_the_examples_as_they_are():
    manual = (ROOT / "docs" / "custom-operators.md").read_text()
    for example in EXAMPLES.iterdir():
        assert example.read_text() in manual, example


def random_steps(random, outer, inner):
    """A schedule that is often legal, and often not."""
    steps, outside, inside = [], [], []
    for axis in outer:
        if random.random() < 0.5:
            outside.append(axis)
            continue
        steps.append(f"split {axis} by {random.choice([2, 3, 4, 8])} into {axis}o, {axis}i")
        outside.append(axis + "o")
        inside.append(axis + "i")
    random.shuffle(outside)
    steps.append("reorder " + ", ".join([*outside, *random.permutation(inner), *inside]))
    steps += [f"unroll {loop}" for loop in inner if random.random() < 0.5]
    steps += [f"unroll {loop}" for loop in inside[:-1]]
    steps += [f"{random.choice(['unroll', 'vectorize'])} {loop}" for loop in inside[-1:]]
    for step in (f"stage {name} at {random.choice(outside + inner)}" for name in "ab"):
        steps += [step] * (random.random() < 0.3)
    steps += [f"bind {random.choice(outside)} to workers"] * (random.random() < 0.3)
    return " ".join(steps + ["stage y"] * (random.random() < 0.2))


@pytest.mark.parametrize(
    ("body", "inner"),
    [
        (
            "y[m < N, n < 13, c] = sum[i < 3, j < 2]((a[m + i - 1, n + j] else 0) * b[i + j, c])",
            "ij",
        ),
        ("y[m, n, c < 11] = max[i < 3]((a[m, n - i] else -inf) + b[n, c + i])", "i"),
        ("y[m, n, c] = (a[m, n + 1] else 2) * b[n, c]", ""),
    ],
)
def test_any_schedule_is_refused_or_gives_the_same_results(tilewright, load, body, inner):
    inputs, random, followed = {"a": A, "b": B}, np.random.default_rng(len(inner)), 0
    expected = load(body, inputs, head="Op(a[N, K], b)", device="reference").run(inputs)["y"]
    for _ in range(20):
        text = f"{body} schedule cpu {{ {random_steps(random, 'mnc', list(inner))} }}"
        try:
            model = load(text, inputs, head="Op(a[N, K], b)", threads=2, tile_bytes=512)
        except tilewright.Error as error:
            assert "^" in str(error), text
            continue
        np.testing.assert_allclose(model.run(inputs)["y"], expected, atol=1e-5, err_msg=text)
        followed += 1
    assert followed >= 5
