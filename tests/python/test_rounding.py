"""Every back end rounds where the model does, and keeps the digits of a long sum."""

from pathlib import Path

import numpy as np
import pytest

import check_cases
from small_models import onnx_file

TRAPS = Path(__file__).resolve().parents[1] / "traps"
DEVICES = ["opencl", "mlu-sim", "ascend-sim"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("trap", ["floor_of_matmul_div", "fma_std_of_one_frame", "winograd_inf"])
def test_traps(binary, device, trap):
    run = [str(binary), "run", str(TRAPS / trap / "model.onnx"), "--device", device]
    assert check_cases.check(run, TRAPS / trap / "inputs.npz", 300) is None


@pytest.mark.parametrize(
    ("device", "n"), [("opencl", 300_000), ("mlu-sim", 20_000), ("ascend-sim", 20_000)]
)
def test_long_sums(tilewright, tmp_path, device, n):
    path = onnx_file(
        tmp_path,
        f"""g (float[{n}, 16] x, float[16, {n}] w) => (float[1, 16] c, float[16, 16] p) {{
            first = Constant<value_ints = [0]>()
            c = ReduceSum(x, first)
            p = MatMul(w, x)
        }}""",
    )
    x, w = np.full((n, 16), 0.1, np.float32), np.ones((16, n), np.float32)
    results = tilewright.load(path, device=device).run({"x": x, "w": w})
    # One running sum is off by 2e-4 or more.
    np.testing.assert_allclose(results["c"], n / 10, rtol=3e-6)
    np.testing.assert_allclose(results["p"], n / 10, rtol=2e-5)
