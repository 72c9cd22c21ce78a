"""Time a new process from loading a model to its first result, and report its peak memory.

    PYTHONPATH=build/python python bench/startup.py CASE_FOLDER...

The engines take turns, each time in a new process, with the files in the page cache. Importing the
engine is left out of the time and counts in the memory. Every result is checked.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cases import Request, requests_in, tensor_name
from telemetry import turn_off_telemetry
from to_onnx import model_for

ROUNDS = 5
THREADS = 2


def first_result(engine: str, request: Request) -> tuple[float, float]:
    """Milliseconds, and the peak of this process's resident megabytes."""
    inputs, names = request.inputs(), list(request.expected())
    if engine == "onnxruntime":
        import onnxruntime

        start = time.perf_counter()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(request.model, options)
        arrays = {tensor_name(name): array for name, array in inputs.items()}
        feed = {input.name: arrays[tensor_name(input.name)] for input in session.get_inputs()}
        outputs = session.run(None, feed)
    else:
        import tilewright

        start = time.perf_counter()
        model = tilewright.load(request.model, outputs=names, threads=THREADS)
        outputs = list(model.run(inputs).values())
    milliseconds = (time.perf_counter() - start) * 1000
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    if fault := request.fault_in(outputs):
        raise SystemExit(f"{engine}: {fault}")
    return milliseconds, int(peak) / 1024


def compare(request: Request, scratch: Path) -> list[str]:
    """A cell for each of a .twm file, a warm cache and ONNX Runtime: the medians of the rounds."""
    import tilewright

    twm = scratch / "model.twm"
    tilewright.compile(request.model, twm, outputs=list(request.expected()))  # Warms the cache too.
    converted = model_for("onnxruntime", request.model, 600)
    entrants = [("tilewright", twm), ("tilewright", request.model), ("onnxruntime", converted)]
    rounds = [
        [
            json.loads(
                subprocess.check_output(
                    [sys.executable, __file__, "--one", engine, model, request.inputs_file]
                )
            )
            for engine, model in entrants
        ]
        for _ in range(ROUNDS)
    ]
    return [
        "{:.0f} ms, {:.0f} MB".format(*map(statistics.median, zip(*results, strict=True)))
        for results in zip(*rounds, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--one", metavar="ENGINE", help=argparse.SUPPRESS)
    args = parser.parse_args()
    turn_off_telemetry()
    if args.one:
        print(json.dumps(first_result(args.one, Request(*args.cases))))
        return
    print("| workload | .twm | warm cache | ONNX Runtime |\n| --- | --- | --- | --- |")
    for case in args.cases:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch
            cells = compare(requests_in(case)[0], Path(scratch))
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
