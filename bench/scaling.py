"""Estimate how models scale to more workers than this machine has.

Nothing is timed. Each model is planned for each number of workers, and the table gives the
speed-up over one worker by the planner's own cost model.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

from cases import Request, requests_in
from report import markdown_table

ROOT = Path(__file__).resolve().parents[1]


def estimated_ns(request: Request, workers: int, binary: Path) -> float:
    """The sum over the segments of the model, each of which counts once."""
    with tempfile.TemporaryDirectory() as dump:
        command = [str(binary), "run", str(request.model), "--inputs", str(request.inputs_file)]
        options = ["--threads", str(workers), "--dump-ir", dump]
        subprocess.run([*command, *options], check=True, stdout=subprocess.DEVNULL)
        plans = "".join(path.read_text() for path in Path(dump).glob("plan-*"))
    return sum(map(float, re.findall(r"^\d+ tasks .* estimated (\d+) ns$", plans, re.MULTILINE)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, help="case folders")
    parser.add_argument("--workers", nargs="+", type=int, default=[2, 16, 64])
    parser.add_argument("--binary", type=Path, default=ROOT / "build/tilewright")
    args = parser.parse_args()
    rows = [["workload", "batch", *(f"{workers} workers" for workers in args.workers)]]
    for request in (request for case in args.cases for request in requests_in(case)):
        alone, *shared = (estimated_ns(request, n, args.binary) for n in [1, *args.workers])
        rows.append([request.workload, str(request.batch()), *(f"{alone / t:.1f}" for t in shared)])
    print(f"Estimated speed-up over one worker.\n\n{markdown_table(rows)}")


if __name__ == "__main__":
    main()
