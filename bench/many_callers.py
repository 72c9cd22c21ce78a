"""Compare the default threads with `threads=1` when several callers share a model.

PYTHONPATH=build/python .venv/bin/python bench/many_callers.py CASE_FOLDER...

The two take turns, and each figure is the median of the rounds' ratios.
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import tilewright
from cases import model_in


def serve(model: Any, inputs: dict[str, Any], callers: int, seconds: float) -> tuple[float, float]:
    """Requests a second, and their P99."""

    def call(_: int) -> list[float]:
        stamps = [time.perf_counter()]
        while stamps[-1] < start + seconds:
            model.run(inputs)
            stamps.append(time.perf_counter())
        return list(np.diff(stamps))

    with ThreadPoolExecutor(callers) as pool:
        start = time.perf_counter()
        times = np.concatenate(list(pool.map(call, range(callers))))
    return len(times) / (time.perf_counter() - start), float(np.percentile(times, 99))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--callers", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.8, help="of each turn")
    args = parser.parse_args()
    for case in args.cases:
        inputs = dict(np.load(min(case.glob("inputs*.npz"), key=lambda path: path.stat().st_size)))
        path = model_in(case) or parser.error(f"{case} holds no model")
        default, single = tilewright.load(path), tilewright.load(path, threads=1)
        traffic = (inputs, args.callers, args.seconds)
        rounds = [
            np.divide(serve(default, *traffic), serve(single, *traffic))
            for _ in range(args.rounds + 1)
        ]
        throughput, p99 = map(statistics.median, zip(*rounds[1:], strict=True))
        print(f"{case.name}: {throughput:.2f} times the throughput, {p99:.2f} times the P99")


if __name__ == "__main__":
    main()
