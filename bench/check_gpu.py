"""Checks a prebuilt tilewright on a device, then races PyTorch there.

Exits with 1 if an answer is wrong. Every timing is of a whole request in float32, from tensors on
the host to a result on the host. A rival that fails, or has no time left, is reported and left out.
"""

import argparse
import json
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import torch

from torch_workloads import WORKLOADS, make_workload

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
import check_cases  # type: ignore[import-not-found]  # noqa: E402

TIMING_SHARE = 0.3  # Of the whole time: what rivals may not spend on preparing.

Result = float | str
"""A P50 in milliseconds, or why there is none."""


def export(name: str, batch: int, folder: Path) -> None:
    """Write a workload as a case, with PyTorch's answer on the CPU as the expected one."""
    model, inputs = make_workload(name, batch)
    arguments = tuple(inputs.values())
    folder.mkdir()
    np.savez(folder / "inputs.npz", **{key: value.numpy() for key, value in inputs.items()})
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        np.savez(folder / "expected.npz", result=model(*arguments).numpy())
        torch.onnx.export(
            model,
            arguments,
            str(folder / "model.onnx"),
            input_names=list(inputs),
            output_names=["result"],
            opset_version=17,
            dynamo=False,
        )


def time_rival(name: str, batch: int, device: str, rival: str) -> float:
    """Return PyTorch's P50: `eager`, `graphed` (eager, replayed as a CUDA graph) or `compiled`.

    Prints a line once it is prepared, and then waits for one, so that it has the device to itself.
    """
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    model, inputs = make_workload(name, batch)
    expected = model(*inputs.values()).numpy()
    model = model.to(device)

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

    if rival == "compiled":
        model = torch.compile(model, mode="default" if device == "cpu" else "reduce-overhead")
        # cuDNN keeps its first choice of algorithm for each setting, and the device is still busy.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            model(*arguments)
    print("prepared", flush=True)
    sys.stdin.readline()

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

    for _ in range(5):
        if fault := check_cases.difference(request(), expected):
            sys.exit(fault)
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.5:
        start = time.perf_counter()
        request()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


class Rival:
    """A process that prepares beside the others, since compiling takes long, and is timed alone."""

    def __init__(self, name: str, rival: str, args: argparse.Namespace, log: Path) -> None:
        command = [sys.executable, __file__, name, "--time-rival", rival]
        command += ["--device", args.device, "--batch", str(args.batch)]
        self.log = log
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
        self.late = False

    def stop(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def wait_until_prepared(self, deadline: float) -> None:
        assert self.process.stdout is not None
        seconds = max(deadline - time.monotonic(), 0)
        self.late = not select.select([self.process.stdout], [], [], seconds)[0]
        if self.late:
            self.stop()

    def measure(self, seconds: float) -> Result:
        if self.late:
            return "not prepared in time"
        try:
            output, _ = self.process.communicate("\n", seconds)
        except subprocess.TimeoutExpired:
            self.stop()
            return f"no answer in {seconds:.0f} s"
        if self.process.returncode != 0:
            return f"failed: {self.log.read_text().strip()[-200:]!r}"
        return float(output.split()[-1])


class Checker:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.deadline = time.monotonic() + args.seconds

    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.001)

    def check(self, case: Path, fusion: str) -> list[str]:
        run = [self.args.binary, "run", str(check_cases.model_in(case))]
        run += ["--device", self.args.device, "--block-fusion", fusion]
        return [
            f"{case.name} ({fusion}): {fault}"
            for inputs in sorted(case.glob("inputs*.npz"))
            if (fault := check_cases.check(run, inputs, self.seconds_left()))
        ]

    def measure(self, case: Path) -> Result:
        command = [self.args.binary, "bench", str(case / "model.onnx"), "--json", "/dev/stdout"]
        command += ["--inputs", str(case / "inputs.npz"), "--device", self.args.device]
        limit = self.seconds_left() / 2
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=limit)
        except subprocess.TimeoutExpired:
            return f"no answer in {limit:.0f} s"
        if done.returncode != 0:
            return f"failed: {done.stderr.strip()[-200:]!r}"
        return float(json.loads(done.stdout)["results"][0]["p50_ms"])


def report(name: str, results: dict[str, Result]) -> None:
    print(name)
    for engine, result in results.items():
        print(f"  {engine:11}{result if isinstance(result, str) else f'{result:10.3f} ms'}")
    ours, *others = results.values()
    rivals = [result for result in others if not isinstance(result, str)]
    if rivals and not isinstance(ours, str):
        print(f"  the fastest rival's time over Tilewright's: {min(rivals) / ours:.2f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/check_gpu.sh", description=__doc__)
    parser.add_argument("models", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--binary", default=str(ROOT / "build/tilewright"))
    parser.add_argument("--device", default="cuda", help="as for tilewright; default: cuda")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=560, help="for the whole check")
    parser.add_argument("--json", type=Path, help="also writes the results to this file")
    parser.add_argument("--time-rival", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.models) - set(WORKLOADS):
        parser.error(f"there is no model {unknown.pop()!r}; choose among {', '.join(WORKLOADS)}")
    if args.batch < 1:
        parser.error("--batch must be 1 or more")
    if not args.time_rival and not Path(args.binary).is_file():
        parser.error(f"{args.binary} is missing; give a built tilewright with --binary")
    return args


def main() -> int:
    args = parse_arguments()
    on_cuda = args.device.startswith("cuda")
    if args.time_rival:
        device = args.device if on_cuda else "cpu"
        with torch.no_grad():
            print(time_rival(args.models[0], args.batch, device, args.time_rival))
        return 0

    checker = Checker(args)
    subprocess.run([args.binary, "devices"], check=False)
    print(f"\nPyTorch {torch.__version__}, on {args.device if on_cuda else 'the CPU'}", flush=True)
    traps = [case for case in sorted((ROOT / "tests/traps").iterdir()) if case.is_dir()]
    fusions = ["persistent"] if args.device == "cpu" else ["persistent", "waves"]
    race: dict[str, dict[str, Result]] = {}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        exported = [Path(scratch, name) for name in args.models]
        rivals = {}
        for name in args.models:
            for kind in ["eager", "graphed", "compiled"] if on_cuda else ["eager", "compiled"]:
                rivals[name, kind] = Rival(name, kind, args, Path(scratch, f"{name}-{kind}.log"))
                running.callback(rivals[name, kind].stop)

        for case in exported:
            export(case.name, args.batch, case)
        jobs = [(case, fusion) for case in exported + traps for fusion in fusions]
        with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:
            faults = sum(pool.map(lambda job: checker.check(*job), jobs), [])
        print(*(f"FAIL {fault}\n" for fault in faults), sep="", end="")
        print(f"{len(jobs)} checks, {len(faults)} failed\n", flush=True)

        if not faults:
            for rival in rivals.values():
                rival.wait_until_prepared(checker.deadline - TIMING_SHARE * args.seconds)
            race = {case.name: {"tilewright": checker.measure(case)} for case in exported}
            for (name, kind), rival in rivals.items():
                race[name][kind] = rival.measure(checker.seconds_left() / 2)
    for name, results in race.items():
        report(name, results)
    if args.json:
        record = {"device": args.device, "batch": args.batch, "faults": faults, "p50_ms": race}
        args.json.write_text(json.dumps(record, indent=2) + "\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
