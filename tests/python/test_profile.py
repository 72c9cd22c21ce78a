"""The command `profile`: its table, its JSON, its trace, and its report in a real browser."""

import html
import itertools
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from small_models import BAD_INPUTS, GOOD

ODD_NAME = 'tower/</script><!--<b id="bold">&amp;\'\\\x1b[31m\u2028PROFILE_DATA'
WIDTH = 64


def layers_file(path, names):
    """A MatMul and a Relu for each name."""
    nodes = []
    for i, name in enumerate(names):
        nodes.append(helper.make_node("MatMul", [f"x{i}", "w"], [f"m{i}"], name=f"{name}/MatMul"))
        nodes.append(helper.make_node("Relu", [f"m{i}"], [f"x{i + 1}"], name=f"{name}/Relu"))
    first, last = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["N", WIDTH])
        for i in (0, len(names))
    )
    shares = np.random.default_rng(0).dirichlet(np.ones(WIDTH), WIDTH)
    weights = numpy_helper.from_array(np.float32(shares), "w")
    graph = helper.make_graph(nodes, "g", [first], [last], [weights])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
    return path


@pytest.fixture(scope="module")
def profiled(cli, tmp_path_factory):
    """A folder with every file of one profile, whose baseline is the model without fusion."""
    folder = tmp_path_factory.mktemp("profile")
    model = layers_file(folder / "model.onnx", ["tower/a", ODD_NAME, "head"])
    common = "profile", model, "--batch", 512, "--threads", 2
    cli(*common, "-O0", "--json", folder / "before.json")
    done = cli(
        *common,
        "-O1",
        *("--baseline", folder / "before.json", "--json", folder / "after.json"),
        *("--trace", folder / "trace.json", "--report", folder / "report.html"),
    )
    (folder / "table.txt").write_text(done.stdout)
    return folder


def test_the_figures_are_those_of_the_model(profiled):
    profile = json.loads((profiled / "after.json").read_text())
    kernels = profile["kernels"]
    assert {k["name"] for k in kernels} == {"tower/a/MatMul", f"{ODD_NAME}/MatMul", "head/MatMul"}
    for kernel in kernels:
        assert sorted(node["op"] for node in kernel["nodes"]) == ["MatMul", "Relu"]
        assert kernel["flops"] == pytest.approx(2 * 512 * WIDTH * WIDTH, rel=0.02)
        assert kernel["bytes"] == pytest.approx(4 * WIDTH * (2 * 512 + WIDTH), rel=0.02)
        assert kernel["gflops"] == pytest.approx(kernel["flops"] / kernel["ms"] / 1e6)
        assert kernel["of_roofline"] > 0
    assert [k["ms"] for k in kernels] == sorted((k["ms"] for k in kernels), reverse=True)
    assert sum(k["ms"] for k in kernels) == pytest.approx(profile["kernel_ms"])
    assert [(total["name"], total["kernels"]) for total in profile["operators"]] == [("MatMul", 3)]
    scopes = {total["name"]: total["ms"] for total in profile["scopes"]}
    assert scopes["tower"] + scopes["head"] == pytest.approx(profile["kernel_ms"])


def test_the_baseline_is_matched_by_name(profiled):
    baseline = json.loads((profiled / "after.json").read_text())["baseline"]
    before = json.loads((profiled / "before.json").read_text())
    assert (baseline["kernel_count"], baseline["latency_ms"]) == (6, before["latency_ms"])
    changes = {change["name"]: change for change in baseline["nodes"]}
    assert changes["head/Relu"]["before_ms"] > 0 and changes["head/Relu"]["after_ms"] is None
    assert changes["head/MatMul"]["before_ms"] > 0 and changes["head/MatMul"]["after_ms"] > 0


def test_the_table_speaks_in_the_models_names(profiled):
    table = (profiled / "table.txt").read_text()
    assert "head/MatMul (MatMul + Relu)" in table and "Kernels: 6 -> 3" in table
    for title in ("GFLOP/s", "GB/s", "of roofline", "operator", "scope", "small", "waiting"):
        assert title in table
    assert "\x1b" not in table


def test_the_trace_has_a_lane_for_each_worker(profiled):
    profile = json.loads((profiled / "after.json").read_text())
    events = json.loads((profiled / "trace.json").read_text())["traceEvents"]
    lanes = [event["tid"] for event in events if event["name"] == "thread_name"]
    calls = [event for event in events if event["ph"] == "X"]
    assert len(lanes) == profile["workers"] == 2
    assert {call["name"] for call in calls} == {kernel["name"] for kernel in profile["kernels"]}
    assert len(calls) == sum(kernel["calls"] for kernel in profile["kernels"])
    for lane in lanes:
        for first, second in itertools.pairwise(call for call in calls if call["tid"] == lane):
            assert first["ts"] + first["dur"] <= second["ts"] + 1e-6


def test_python_profiles_loops_and_library_calls(tilewright, tmp_path):
    model = tmp_path / "loop.onnx"
    graph = """<ir_version: 10, opset_import: ["" : 21]>
        g (float[8] x, int64 n) => (float[8] y, int64[2] at) <int64[1] k = {2}> {
            y = Loop(n, , x) <body = b (int64 i, bool c, float[8] v) => (bool d, float[8] w) {
                d = Identity(c)
                w = Sin(v)
            }>
            top, at = TopK(y, k)
        }"""
    onnx.save(onnx.parser.parse_model(graph), model)
    inputs = {"x": np.arange(8, dtype=np.float32), "n": np.int64(7)}
    profile = tilewright.profile(model, inputs=inputs, json=tmp_path / "profile.json")
    assert profile == json.loads((tmp_path / "profile.json").read_text())
    assert {k["runs"] for k in profile["kernels"] if k["op"] == "Sin"} == {7}
    assert "TopK" in [k["op"] for k in profile["kernels"] if k["kernel"] is None]


def test_mistakes_are_refused_before_any_work(cli, profiled, tmp_path):
    whole = (profiled / "before.json").read_text()
    for text, message in [
        ("", "is empty"),
        (whole[:200], "ends in the middle"),
        ((profiled / "trace.json").read_text(), "is a trace"),
        ("[" * 100_000 + "]" * 100_000, "is not a profile"),
        (whole.replace('"version": 1', '"version": 2'), "later Tilewright"),
        (whole.replace('"ms": ', '"ms": -'), "'ms'"),
    ]:
        (tmp_path / "bad.json").write_text(text)
        assert message in cli("profile", GOOD, "--baseline", tmp_path / "bad.json", status=2).stderr
    out = tmp_path / "out"
    for words, message in [
        (("--baseline", BAD_INPUTS / "good.onnx"), "is not JSON"),
        (("--json", out, "--trace", out), "two outputs"),
        (("--report", tmp_path / "missing/report.html"), "cannot write"),
        (("--device", "reference"), "does not time"),
        (("--batch", "1,2"), "--batch cannot be"),
    ]:
        assert message in cli("profile", GOOD, *words, status=2).stderr


def in_browser(report, steps):
    """Load a report in Chromium, run a script on it, and return what that returns."""
    browser = shutil.which("chromium")
    if browser is None:
        pytest.skip("chromium is not installed")
    helpers = Path(__file__).with_name("report_steps.js").read_text()
    page = report.read_text().replace("<body>", f"<body><script>{helpers}</script>", 1)
    driven = report.with_name("driven.html")
    driven.write_text(f"{page}<script>answer(() => {{ {steps} }});</script>")
    flags = "headless no-sandbox disable-gpu disable-dev-shm-usage disable-background-networking"
    command = [browser, *(f"--{flag}" for flag in flags.split()), "--window-size=1280,1000"]
    command += [f"--user-data-dir={report.with_name('browser')}", "--dump-dom", driven.as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    answer = re.search(r'<output id="answer">(.*?)</output>', done.stdout, re.DOTALL)
    assert answer is not None, done.stderr
    result = json.loads(html.unescape(answer[1]))
    assert result["errors"] == []
    return result["value"]


def test_the_report_draws_everything_and_answers_the_pointer(profiled):
    assert not re.search(r"https?:|\b(src|href)=", (profiled / "report.html").read_text())
    seen = in_browser(
        profiled / "report.html",
        """
        const seen = {
          names: texts("#kernels tbody td:first-child"),
          inked: [colouredPixels("timeline"), colouredPixels("arena")],
          dots: [all("#roofline circle").length, all("#sweep circle").length],
          changed: texts("#changed-nodes tbody td:first-child"),
        };
        const call = findCall();
        seen.tip = texts("#tip")[0];
        dragOnTimeline(call, call);
        seen.opened = texts("#kernels tr.selected td:first-child");
        seen.nodes = texts("#kernels tr.nodes li");

        const whole = pictureOfTimeline();
        dragOnTimeline([300, 30], [500, 30]);
        seen.zoomed = pictureOfTimeline() !== whole;
        all("#zoom-reset")[0].click();
        seen.restored = pictureOfTimeline() === whole;

        type("TOWER/ relu");
        seen.found = [all("#kernels tbody tr").length, all("#roofline circle.dimmed").length];
        type("<b id");
        all("#kernels tbody tr")[0].click();
        seen.markup = [all("#bold").length, texts("#kernels tr.nodes li").length];
        return seen;
        """,
    )
    assert set(seen["names"]) == {"tower/a/MatMul", f"{ODD_NAME}/MatMul", "head/MatMul"}
    assert min(seen["inked"]) > 0
    assert seen["dots"][0] == 3 and seen["dots"][1] > 1
    assert "head/Relu" in seen["changed"]
    (opened,) = seen["opened"]
    assert seen["tip"].startswith(opened) and f"{opened} MatMul" in seen["nodes"]
    assert seen["zoomed"] and seen["restored"]
    assert seen["found"] == [2, 1]
    assert seen["markup"] == [0, 2]


def test_the_report_pages_sorts_and_searches_4000_nodes(cli, tmp_path):
    model = layers_file(tmp_path / "deep.onnx", [f"layer{i:04}" for i in range(2000)])
    report = tmp_path / "report.html"
    cli("profile", model, "--shape", f"x0=2,{WIDTH}", "-O1", "--report", report)
    seen = in_browser(
        report,
        """
        const names = () => texts("#kernels tbody td:first-child");
        const seen = { count: texts("#matches")[0], rows: [names().length] };
        all("#more")[0].click();
        seen.rows.push(names().length);
        all("#kernels th")[0].click();
        all("#kernels th")[0].click();
        seen.last = names()[0];
        type("layer1234/relu");
        seen.found = names();
        return seen;
        """,
    )
    assert seen["count"].startswith("2,000 of 2,000 groups")
    assert seen["rows"] == [25, 100]
    assert seen["last"] == "layer1999/MatMul"
    assert seen["found"] == ["layer1234/MatMul"]
