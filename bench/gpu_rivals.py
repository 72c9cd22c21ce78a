"""The rivals on a GPU. As a program, times one: gpu_rivals.py ROW RIVAL CASE DEVICE.

Each has a process, which prepares beside the others, since compiling takes long, and is timed
alone. A request goes from float32 on the host to a result on the host.
"""

import os
import select
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gpu_cases import Row
from gpu_journal import NO_TIME, Result
from telemetry import turn_off_telemetry

Request = Callable[[], np.ndarray]
PROVIDERS = {
    "tensorrt": "TensorrtExecutionProvider",
    "onnxruntime-cuda": "CUDAExecutionProvider",
    "onnxruntime-cpu": "CPUExecutionProvider",
}


def rivals_on(device: str) -> list[str]:
    """Those that are installed. `graphed` is eager PyTorch, replayed as a CUDA graph."""
    on_cpu = device == "cpu"
    names = ["eager", "compiled"] if on_cpu else ["graphed", "compiled"]
    if find_spec("onnxruntime"):
        turn_off_telemetry()
        import onnxruntime

        present = onnxruntime.get_available_providers()
        names += [
            name
            for name, provider in PROVIDERS.items()
            if provider in present and name.endswith("-cpu") == on_cpu
        ]
    return names


def wait_for_turn() -> None:
    print("prepared", flush=True)
    sys.stdin.readline()


def prepare_pytorch(row: Row, rival: str, device: str) -> Request:
    import torch

    from torch_workloads import make_workload

    torch.set_grad_enabled(False)
    tf32 = row.precision == "tf32"
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    floats = {"f16": torch.float16, "bf16": torch.bfloat16}.get(row.precision, torch.float32)
    module, inputs = make_workload(row.model, row.batch)
    module = module.to(device, floats)
    if row.model == "resnet50" and row.precision != "f32":
        module = module.to(memory_format=torch.channels_last)

    # The rival too gets its inputs in one transfer for each type, from pinned memory.
    transfers = []
    placed: dict[str, torch.Tensor] = {}
    for dtype in {tensor.dtype for tensor in inputs.values()}:
        members = {key: tensor for key, tensor in inputs.items() if tensor.dtype == dtype}
        packed = torch.cat([tensor.flatten() for tensor in members.values()])
        there = packed.to(device, copy=True)
        transfers.append((there, packed if device == "cpu" else packed.pin_memory()))
        parts = there.split([tensor.numel() for tensor in members.values()])
        placed |= {key: x.view(members[key].shape) for key, x in zip(members, parts, strict=True)}
    arguments = [placed[key] for key in inputs]

    def forward(*tensors: torch.Tensor) -> torch.Tensor:
        return module(*(x.to(floats) if x.is_floating_point() else x for x in tensors)).float()

    model = forward
    if rival == "compiled":
        model = torch.compile(forward, mode="default" if device == "cpu" else "reduce-overhead")
        # cuDNN keeps its first choice of algorithm for each setting, and the device is still busy.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=tf32):
            model(*arguments)
    wait_for_turn()

    torch.backends.cudnn.benchmark = True
    compute: Callable[[], torch.Tensor] = lambda: model(*arguments)  # noqa: E731
    if rival == "graphed":
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                compute()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = compute()
        compute = lambda: (graph.replay(), result)[1]  # noqa: E731

    def request() -> np.ndarray:
        for there, here in transfers:
            there.copy_(here, non_blocking=True)
        return compute().cpu().numpy()

    return request


def prepare_onnx_runtime(row: Row, rival: str, case: Path, device: str) -> Request:
    import onnx
    import onnxruntime
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = onnx.load(case / "model.onnx")
    options: dict[str, Any] = (
        {} if device == "cpu" else {"device_id": device.partition(":")[2] or 0}
    )
    if rival == "tensorrt":
        options |= {"trt_fp16_enable": row.precision == "f16"}
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0" if row.precision == "f32" else "1"
    elif row.precision == "f16":
        model = convert_float_to_float16(model, keep_io_types=True)
    if rival == "onnxruntime-cuda":
        options |= {"use_tf32": int(row.precision != "f32")}
    provider = PROVIDERS[rival]
    session = onnxruntime.InferenceSession(model.SerializeToString(), None, [(provider, options)])
    if session.get_providers()[0] != provider:
        sys.exit(f"{provider} did not load")
    inputs = dict(np.load(case / "inputs.npz"))
    session.run(None, inputs)
    wait_for_turn()
    return lambda: session.run(None, inputs)[0]


def median_ms(row: Row, rival: str, case: Path, device: str) -> float:
    turn_off_telemetry()
    if rival in PROVIDERS:
        request = prepare_onnx_runtime(row, rival, case, device)
    else:
        request = prepare_pytorch(row, rival, device)
    for _ in range(5):
        if fault := row.fault(request(), case):
            sys.exit(fault)
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.5:
        start = time.perf_counter()
        request()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


class Rival:
    """The process of one rival on one row."""

    def __init__(self, row: Row, name: str, case: Path, device: str) -> None:
        self.label = f"{row} {name}"
        self.log = case / f"{name}.log"
        with self.log.open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, __file__, str(row), name, case, device],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )

    def send(self, number: signal.Signals) -> None:
        """To its compilers too."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def stop(self) -> None:
        self.send(signal.SIGKILL)
        self.process.wait()

    def is_prepared_in(self, seconds: float) -> bool:
        assert self.process.stdout is not None
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def measure(self, seconds: float) -> Result:
        try:
            output, _ = self.process.communicate("\n", seconds)
        except subprocess.TimeoutExpired:
            self.stop()
            return NO_TIME
        if self.process.returncode != 0:
            return f"left out\n{self.log.read_text(errors='replace')[-2000:]}"
        return float(output.split()[-1])


if __name__ == "__main__":
    print(median_ms(Row.parse(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), sys.argv[4]))
