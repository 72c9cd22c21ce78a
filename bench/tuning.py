"""Tunes a case, and then times fresh compiles with and without the result, in turns.

PYTHONPATH=build/python .venv/bin/python bench/tuning.py CASE_FOLDER [--budget 60]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import tilewright

COPIES = 3  # Two compiles of one program differ by a per cent or two, as their memory does.


def speedup(
    models: list[tilewright.Model], inputs: dict[str, np.ndarray], seconds: float
) -> tuple[float, float]:
    """The milliseconds of the even models, and the median of their time over the odd ones'."""
    rounds: list[list[float]] = []
    end = time.perf_counter() + seconds
    while len(rounds) < 3 or time.perf_counter() < end:
        rounds.append([])
        for model in models:
            model.run(inputs)
            count, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < 0.002 or count == 0:
                model.run(inputs)
                count += 1
            rounds[-1].append(elapsed / count)
    times = np.array(rounds)
    return 1e3 * float(np.median(times[:, ::2])), float(np.median(times[:, ::2] / times[:, 1::2]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("--budget", type=float, default=60)
    arguments = parser.parse_args()
    path = arguments.case / "model.pb"
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder, "tuning.db")
        report = tilewright.tune(path, budget=arguments.budget, tuning_db=database)
        settings: list[str | Path] = ["off", database] * COPIES
        models = [tilewright.load(path, tuning_db=setting) for setting in settings]
    print(
        f"{arguments.case.name}: {report['seconds']:.0f} s, {report['candidates']} candidates, "
        f"{report['wrong_candidates']} wrong, {len(report['saved'])} kernels saved"
    )
    with np.load(arguments.case / "inputs_b1.npz") as archive:
        row = dict(archive)
    for result in report["results"]:
        inputs = {name: np.repeat(array, result["batch"], 0) for name, array in row.items()}
        untuned, tuned = (model.run(inputs) for model in models[:2])
        for name, expected in untuned.items():
            np.testing.assert_array_equal(tuned[name], expected)
        milliseconds, ratio = speedup(models, inputs, 6 / len(report["results"]))
        print(
            f"  batch {result['batch']}: {milliseconds:.4f} ms untuned, speedup {ratio:.3f} "
            f"(the tuner measured {result['before_ms'] / result['tuned_ms']:.3f})"
        )


if __name__ == "__main__":
    main()
