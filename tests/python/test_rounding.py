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


@pytest.mark.parametrize("device", DEVICES)
def test_long_sums(tilewright, tmp_path, device):
    path = onnx_file(
        tmp_path,
        """g (float[20000, 16] x, float[16, 20000] w) => (float[1, 16] c, float[16, 16] p) {
            first = Constant<value_ints = [0]>()
            c = ReduceSum(x, first)
            p = MatMul(w, x)
        }""",
    )
    x, w = np.full((20000, 16), 0.1, np.float32), np.ones((16, 20000), np.float32)
    results = tilewright.load(path, device=device).run({"x": x, "w": w})
    # One running sum is off by 2e-4.
    np.testing.assert_allclose(results["c"], 2000, rtol=3e-6)
    np.testing.assert_allclose(results["p"], 2000, rtol=2e-5)
