"""--memory-budget, on the CPU and on devices."""

import re

import numpy as np
import onnx
import pytest

from onnx_models import assert_same, build, runtime_results

RANDOM = np.random.default_rng(8)
WIDTH, LAYERS = 256, 12


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """3 MB of weights, and a first result that the last layer needs again."""
    folder = tmp_path_factory.mktemp("deep")
    inputs = {"x": RANDOM.standard_normal((48, WIDTH), np.float32)}
    weights = {
        f"w{i}": RANDOM.standard_normal((WIDTH, WIDTH), np.float32) / 16 for i in range(LAYERS)
    }
    layers = [f"p{i} = MatMul(h{i}, w{i})  h{i + 1} = Tanh(p{i})" for i in range(LAYERS)]
    nodes = f"h0 = Identity(x) {' '.join(layers)} y = Add(h1, h{LAYERS})"
    model = build(nodes, inputs, weights, opset=21, open_axes={"x": ["N", WIDTH]})
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **inputs)
    return folder / "model.onnx", inputs, runtime_results(model, inputs)


@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"])
def test_weights_pass_through_a_third_of_their_size(tilewright, fake, deep, tmp_path, device):
    path, inputs, expected = deep
    model = tilewright.load(path, device=device, memory_budget="1MB", dump_ir=tmp_path / "ir")
    for _ in range(4):
        assert_same(model.run(inputs).values(), expected)
    (dump,) = (tmp_path / "ir").glob("tiers-*")
    steps, used = map(int, re.match(r"(\d+) steps in (\d+) of", dump.read_text()).groups())
    assert steps > 3
    assert used <= 2**20


def test_without_the_solver_the_greedy_plan_stays(tilewright, deep, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CBC", str(tmp_path / "absent"))
    path, inputs, expected = deep
    model = tilewright.load(path, memory_budget="1MB", dump_ir=tmp_path / "ir")
    for _ in range(4):
        assert_same(model.run(inputs).values(), expected)
    assert "no integer program" in next((tmp_path / "ir").glob("tiers-*")).read_text()


def test_a_refusal_names_the_smallest_budget(cli, deep, tmp_path):
    path, _, expected = deep
    run = ["run", path, "--inputs", path.with_name("inputs.npz"), "--save", tmp_path / "out.npz"]
    message = cli(*run, "--memory-budget", "8KB", status=2).stderr
    smallest = int(re.search(r"smallest that would do .* --memory-budget (\d+)KB", message)[1])
    cli(*run, "--memory-budget", f"{smallest - 1}KB", status=2)
    cli(*run, "--memory-budget", f"{smallest}KB")
    assert_same(np.load(tmp_path / "out.npz").values(), expected)


@pytest.mark.parametrize("size", ["lots", "-1MB", "16XB", "99999999999999GB"])
def test_a_size_that_is_none_is_refused(cli, deep, size):
    path = deep[0]
    run = ["run", path, "--inputs", path.with_name("inputs.npz"), f"--memory-budget={size}"]
    assert "memory-budget" in cli(*run, status=2).stderr
