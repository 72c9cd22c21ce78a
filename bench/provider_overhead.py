"""Time a case through ONNX Runtime's execution provider, and through `tilewright.load`.

Usage: provider_overhead.py CASE, a folder with model.onnx and inputs*.npz.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tilewright
from telemetry import turn_off_telemetry

ROUNDS = 8
ROUND_SECONDS = 0.4


def median_milliseconds(requests: list[Callable[[], object]]) -> list[float]:
    """The requests take turns, so that other load on the machine falls on all alike."""
    times: list[list[float]] = [[] for _ in requests]
    for _ in range(ROUNDS):
        for request, found in zip(requests, times, strict=True):
            request()
            end = time.perf_counter() + ROUND_SECONDS
            while (start := time.perf_counter()) < end:
                request()
                found.append(time.perf_counter() - start)
    return [1e3 * statistics.median(found) for found in times]


def main(case: Path) -> None:
    turn_off_telemetry()
    import onnxruntime

    onnxruntime.register_execution_provider_library("tilewright", tilewright.provider_library())
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = onnxruntime.InferenceSession(
        case / "model.onnx", options, ["TilewrightExecutionProvider"], enable_fallback=False
    )
    model = tilewright.load(case / "model.onnx")
    print("| inputs | provider, ms | `load`, ms | ratio |\n| --- | --- | --- | --- |")
    for path in sorted(case.glob("inputs*.npz")):
        inputs = dict(np.load(path))
        inside, alone = median_milliseconds(
            [partial(session.run, None, inputs), partial(model.run, inputs)]
        )
        name = path.stem.removeprefix("inputs_")
        print(f"| {name} | {inside:.2f} | {alone:.2f} | {inside / alone:.2f} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
