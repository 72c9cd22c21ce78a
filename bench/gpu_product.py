"""A model of two GEMMs on small integers, which every precision computes exactly.

As a program, passes it tensors from PyTorch and back: gpu_product.py CASE DEVICE TORCH_DEVICE.
"""

import sys
from pathlib import Path

import numpy as np
import onnx

DEPTH, WIDTH = 64, 128
# One epilogue is a plain bias, which cuBLASLt adds itself. The other needs a kernel.
GRAPH = f"""<ir_version: 9, opset_import: ["" : 17]>
products (float[N,{DEPTH}] x) => (float[N,{WIDTH}] hidden, float[N,{DEPTH}] y) {{
    hidden = Gemm(x, up, bias)
    sums = MatMul(hidden, down)
    y = Relu(sums)
}}"""
# What the check's PyTorch stream spends on nothing, so that work out of order shows.
DELAY_CYCLES = 100_000_000


def write_case(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    shapes = {"x": (rows, DEPTH), "up": (DEPTH, WIDTH), "bias": (WIDTH,), "down": (WIDTH, DEPTH)}
    x, *weights = (random.integers(-1, 2, shape).astype(np.float32) for shape in shapes.values())
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights, list(shapes)[1:]))
    up, bias, down = weights
    hidden = x @ up + bias
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", x=x)
    np.savez(folder / "expected.npz", hidden=hidden, y=np.maximum(hidden @ down, 0))


def check_chain(case: Path, device: str, torch_device: str) -> None:
    """Exits with a message if a result is wrong or copied. On the CPU there are no streams."""
    import torch

    import tilewright

    model = tilewright.load(case / "model.onnx", device=device)
    given = torch.from_numpy(np.load(case / "inputs.npz")["x"][:100]).to(torch_device)
    expected = np.load(case / "expected.npz")["y"][:100]
    on_gpu = given.is_cuda
    side = torch.cuda.Stream(torch_device) if on_gpu else None
    if on_gpu:
        torch.cuda.set_device(given.device)
        torch.cuda.synchronize()

    def delay() -> None:
        if on_gpu:
            torch.cuda._sleep(DELAY_CYCLES)

    # The first round also compiles, which would hide a missing wait.
    for pytorchs, ours in [(None, None), (None, None), (side, side), (side, None), (None, side)]:
        with torch.cuda.stream(pytorchs):
            x = torch.zeros_like(given)
            delay()
            x += given
            result = model.run({"x": x}, stream=ours)["y"]
            y = torch.from_dlpack(result)
            if y.device != x.device or y.data_ptr() != torch.from_dlpack(result).data_ptr():
                sys.exit("a result was copied")
            delay()
            late = y.clone()
            # While PyTorch has yet to read the result, later requests must not take its memory.
            del y, result
            for _ in range(3):
                model.run({"x": np.zeros_like(expected)}, stream=ours or side)
            if not np.array_equal(late.cpu().numpy(), expected):
                sys.exit(f"a wrong result, with PyTorch on stream {pytorchs} and ours on {ours}")


if __name__ == "__main__":
    check_chain(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
