"""Time a case under a memory budget and without one, in turns, and report its peak memory.

    PYTHONPATH=build/python python bench/budget.py CASE_FOLDER BATCH BUDGET

Peak memory is that of `tilewright run` on a warm compile cache, less that of a trivial model. The
files stay in the page cache. Needs GNU time.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import tilewright

ROOT = Path(__file__).resolve().parents[1]
TRIVIAL = ROOT / "tests/bad-inputs"
ROUNDS = 9


def peak_megabytes(model: Path, inputs: Path, *options: str) -> float:
    command = [str(ROOT / "build/tilewright"), "run", str(model), "--inputs", str(inputs), *options]
    subprocess.run(command, check=True, capture_output=True)
    # A child of this process would start with this one's peak.
    measured = ["/usr/bin/time", "--format", "%M", *command]
    done = subprocess.run(measured, check=True, capture_output=True, text=True)
    return int(done.stderr.split()[-1]) / 1024


def seconds_of(model: tilewright.Model, inputs: dict[str, np.ndarray]) -> float:
    time.sleep(0.01)  # The other model's workers stop spinning.
    start = time.perf_counter()
    model.run(inputs)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("batch", type=int)
    parser.add_argument("budget")
    args = parser.parse_args()
    path, inputs_file = args.case / "model.pb", args.case / f"inputs_b{args.batch}.npz"
    inputs = dict(np.load(inputs_file))

    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        trivial = peak_megabytes(TRIVIAL / "good.pb", TRIVIAL / "inputs-good.npz")
        whole = peak_megabytes(path, inputs_file)
        within = peak_megabytes(path, inputs_file, "--memory-budget", args.budget)
        print(f"peak memory: {within - trivial:.1f} MB, against {whole - trivial:.1f} MB")

        tilewright.load(path, memory_budget=args.budget).run(inputs)  # It fills the cache.
        free = tilewright.load(path)
        budgeted = tilewright.load(path, memory_budget=args.budget)
        expected = free.run(inputs)
        for _ in range(3):
            for name, result in budgeted.run(inputs).items():
                np.testing.assert_allclose(result, expected[name], rtol=1e-4, atol=1e-5)
        times = np.array([[seconds_of(m, inputs) for m in (free, budgeted)] for _ in range(ROUNDS)])
        ratios = times[:, 1] / times[:, 0]
        print(f"slower by {np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})")

        dump = Path(folder, "dump")
        budgeted = tilewright.load(path, memory_budget=args.budget, dump_ir=dump)
        for _ in range(3):
            budgeted.run(inputs)
        for plan in dump.glob("tiers-*"):
            print(plan.name, *plan.read_text().splitlines()[:2], sep="; ")


if __name__ == "__main__":
    main()
