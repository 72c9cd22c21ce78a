"""Checks a prebuilt Tilewright on a device, times it, races its rivals there, and tunes it.

Each stage has a time limit, and every result is written at once. Only rows whose answers are
right are timed. Exits with 1 if a check fails, and with 2 if none passed.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from gpu_cases import ROOT, Row
from gpu_journal import FAILED, PASSED, Journal
from gpu_stages import Stages

# Each stage's share of the time. What one does not use goes to the later ones.
SHARES = {
    "drivers": 3,
    "traps": 2,
    "runtime": 1,
    "workloads": 5,
    "sanitizer": 2,
    "timings": 2,
    "rivals": 4,
    "tuning": 3,
}
CHECKS = ("drivers", "traps", "runtime", "workloads", "sanitizer")
DRIVER_TESTS = "Gpu*:TensorCores.*:Conformance.*/cuda"
ROWS = "ranker lstm bert:1:f16 resnet50:1:f16 bert:64:f16 resnet50:64:f16 gemm:2048:f16"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/check_gpu.sh", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", type=Row.parse, help=f"MODEL[:BATCH[:PRECISION]]; default: {ROWS}")
    add("--binary", default=str(ROOT / "build/tilewright"))
    add("--device", default="cuda", help="as for tilewright; default: cuda")
    add("--seconds", type=float, default=550, help="for the whole check")
    add("--results", type=Path, default=Path("gpu-results"), help="the folder to write to")
    add("--stages", type=lambda text: text.split(","), default=list(SHARES), help=",".join(SHARES))
    add("--traps", default="*", help="a pattern for their names")
    add("--driver-tests", default=DRIVER_TESTS, help="a GoogleTest filter")
    args = parser.parse_args()
    args.rows = list(dict.fromkeys(args.rows or map(Row.parse, ROWS.split())))
    if unknown := set(args.stages) - set(SHARES):
        parser.error(f"there is no stage {unknown.pop()!r}; choose among {', '.join(SHARES)}")
    if set(args.stages) - {"drivers", "traps", "runtime"}:
        args.stages.append("workloads")  # It makes the cases of the later stages.
    args.stages = [stage for stage in SHARES if stage in args.stages]
    if not Path(args.binary).is_file():
        parser.error(f"{args.binary} is missing; give a built tilewright with --binary")
    return args


def summary(journal: Journal, args: argparse.Namespace) -> str:
    lines = [f"{stage:10} {journal.tally(stage)}" for stage in CHECKS if stage in args.stages]
    lines.append(f"\n{'P50 in ms':18}{'ours':>9}{'tuned':>9}{'rival':>9}{'ratio':>7}")
    for row in map(str, args.rows):
        rivals = [
            (ms, label.split()[1])
            for label, ms in journal.stages.get("rivals", {}).items()
            if label.split()[0] == row and isinstance(ms, float)
        ]
        best, name = min(rivals, default=(None, ""))
        ours = journal.get("timings", row)
        times = [ours, journal.get("tuning", row), best]
        cells = [f"{ms:9.4g}" if isinstance(ms, float) else f"{'-':>9}" for ms in times]
        ratio = "-"
        if best is not None and isinstance(ours, float) and args.rival_device == args.device:
            ratio = f"{best / ours:.2f}"
        lines.append(f"{row:18}{''.join(cells)}{ratio:>7}  {name}")
    if args.rival_device != args.device:
        lines.append("The rivals ran on the CPU, since PyTorch cannot use this device.")
    return "\n".join(lines)


def main() -> int:
    args = parse_arguments()
    deadline = time.monotonic() + args.seconds
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the rivals are stopped too.
    import torch

    on_gpu = args.device.startswith("cuda") and torch.cuda.is_available()
    args.rival_device = args.device if on_gpu else "cpu"
    facts = {"device": args.device, "rivals_on": args.rival_device, "torch": torch.__version__}
    journal = Journal(args.results.resolve(), facts)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        stages = Stages(args, journal, Path(scratch), cleanup)
        listing = [*stages.ours, args.binary, "devices"]
        facts["devices"] = subprocess.run(listing, capture_output=True, text=True).stdout
        if os.path.exists("/proc/driver/nvidia/version"):
            facts["driver"] = Path("/proc/driver/nvidia/version").read_text()
        print(facts["devices"], facts.get("driver", ""), sep="")
        for number, stage in enumerate(args.stages):
            share = SHARES[stage] / sum(SHARES[later] for later in args.stages[number:])
            seconds = max(deadline - time.monotonic(), 0) * share
            print(f"{stage}, for up to {seconds:.0f} s")
            stages.run(stage, seconds)
    print(f"\n{summary(journal, args)}\nAll results are in {args.results}.")
    return 1 if journal.has_any(FAILED) else 0 if journal.has_any(PASSED) else 2


if __name__ == "__main__":
    sys.exit(main())
