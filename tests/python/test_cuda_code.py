"""What NVRTC makes of GEMMs on tensor cores."""

import ctypes.util
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_models import build

sys.path.append(str(Path(__file__).resolve().parents[2] / "scripts"))
import check_cuda_code

pytestmark = pytest.mark.skipif(not ctypes.util.find_library("nvrtc"), reason="NVRTC is missing")


@pytest.mark.skipif(not check_cuda_code.find_nvdisasm(), reason="nvdisasm is missing")
@pytest.mark.parametrize("architecture", check_cuda_code.ARCHITECTURES)
def test_the_main_loop_of_a_large_product_is_mostly_hmma(binary, tmp_path, architecture):
    loop = check_cuda_code.product_loop(binary, architecture, tmp_path)
    assert check_cuda_code.is_dense(loop), loop
    assert loop["LDGSTS"] > 0
    assert loop["LDSM"] > 0


@pytest.mark.parametrize(
    ("nodes", "dtype", "precision"),
    [
        ("y = Conv<pads = [1, 1, 1, 1]>(x, w)", np.float32, "bf16"),
        ("y = ConvInteger<pads = [1, 1, 1, 1]>(x, w)", np.uint8, "f32"),
    ],
)
def test_a_convolution_compiles_without_spills(binary, tmp_path, nodes, dtype, precision):
    inputs = {"x": np.zeros((1, 256, 14, 14), dtype)}
    weights = {"w": np.random.default_rng(18).integers(0, 99, (128, 256, 3, 3)).astype(dtype)}
    model = build(nodes, inputs, weights, opset=21, open_axes={"x": ("N", 256, 14, 14)})
    onnx.save(model, tmp_path / "model.onnx")
    assert check_cuda_code.check_spills(binary, tmp_path / "model.onnx", "sm_90", precision)
