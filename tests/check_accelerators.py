#!/usr/bin/env python3
"""Run case folders on the simulators of every listed Cambricon and Ascend architecture.

    tests/check_accelerators.py tests/traps/*
    tests/check_accelerators.py --inputs inputs_b1.npz --work WORKLOADS/{ranker,bert}

With ccache, each simulator is compiled once, and equal kernels are too. Needs NumPy.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import check_cases

CHIPS = Path(__file__).resolve().parents[1] / "src/backends/scratchpad/kit/chips"
TARGETS = [
    ("bang:" if chip.stem.startswith("mtp") else "ascend:") + chip.stem
    for chip in sorted(CHIPS.glob("*.toml"))
]


def device_of(target: str) -> str:
    """Name the simulator that runs a target."""
    return "mlu-sim" if target.startswith("bang:") else "ascend-sim"


def cached_compiler() -> str:
    """Return a value for CXX that goes through ccache, if there is one."""
    return os.environ.get("CXX", "ccache c++" if shutil.which("ccache") else "c++")


def describe_work(report: Path) -> str:
    """Add up the totals of a SIM_REPORT."""
    totals = [line.split()[1:6] for line in report.read_text().splitlines() if "total" in line]
    read, written, scalar, vector, matrix = np.array(totals, np.int64).sum(axis=0)
    return (
        f"{(read + written) / 1e6:.0f} MB moved; {scalar / (scalar + vector + matrix):.2%} scalar, "
        f"or {scalar / (scalar + vector):.2%} outside the matrix unit"
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--binary", default="build/tilewright")
    parser.add_argument("--target", action="append", choices=TARGETS, help="default: all")
    parser.add_argument("--inputs", default="inputs*.npz", help="which of a case's files to run")
    parser.add_argument("--work", action="store_true", help="print bytes moved and scalar shares")
    args = parser.parse_args()
    os.environ["CXX"] = cached_compiler()

    passed = failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report")
        os.environ["SIM_REPORT"] = str(report)
        for case in args.cases:
            model = check_cases.model_in(case)
            for inputs in sorted(case.glob(args.inputs)) if model else []:
                for target in args.target or TARGETS:
                    report.unlink(missing_ok=True)
                    run = [args.binary, "run", str(model), "--no-cache", "--target", target]
                    fault = check_cases.check([*run, "--device", device_of(target)], inputs, 900)
                    if fault:
                        print(f"FAIL {case.name}/{inputs.name} on {target}: {fault}", flush=True)
                    elif args.work and report.exists():
                        print(f"{case.name} on {target}: {describe_work(report)}", flush=True)
                    passed += fault is None
                    failed += fault is not None
    print(f"{passed} passed, {failed} failed")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
