"""Race Tilewright against TensorFlow, OpenVINO, ONNX Runtime and, where a case has it, PyTorch.

Each engine has its own process and the best of its settings, and its outputs are checked. The
engines then take turns, round after round, so that a noisy machine slows all of them alike.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from answers import PRECISION_VARIABLE
from cases import Request, read_summary, requests_in
from catalog import CACHE, CHANGING, EXPORTED, FROZEN, NAMES, generated
from engines import ENGINES, LOWER_LEVELS, OURS, RIVALS, USUAL_RIVALS
from machine import describe_processor, floor_ms, measure_peaks
from race_changing import race_traffic
from race_repeated import race_request
from report import Row, compare, format_report
from runner import Runner
from telemetry import turn_off_telemetry
from traffic import Traffic, traffic_in

ROOT = Path(__file__).resolve().parents[1]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", help=f"case folders, or any of {', '.join(NAMES)}")
    add("--changing", action="store_true", help="send sizes not met before, not one request")
    add("--exported", action="store_true", help=f"add {', '.join(EXPORTED)} to the default cases")
    add("--workloads", type=Path, default=CACHE / "workloads", help="where named cases are made")
    add("--batch", type=lambda text: [int(n) for n in text.split(",")], help="as in 1,256")
    add("--engines", type=lambda text: text.split(","), help=f"any of {','.join(ENGINES)}")
    add("--levels", action="store_true", help="compare -O0 to -O3, without the rivals")
    add(
        "--precision",
        choices=["f32", "bf16"],
        default="f32",
        help="bf16 races OpenVINO as it comes",
    )
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=7, help="with --changing, of each load")
    add("--loads", type=int, default=2, help="with --changing, how often every size is sent anew")
    add("--seconds", type=float, default=0.25, help="of a repeated request, in each turn")
    add("--setup-limit", type=float, default=150, help="seconds for an engine to load a model")
    add("--convert-limit", type=float, default=900, help="seconds for tf2onnx, once for a model")
    add("--json", type=Path, help="also write the results here")
    add("--build", type=Path, default=ROOT / "build", help="Tilewright's build folder")
    args = parser.parse_args()
    rivals = ["openvino-default"] if args.precision == "bf16" else USUAL_RIVALS
    args.may_add_pytorch = not args.engines and not args.levels and args.precision == "f32"
    args.engines = args.engines or ([*LOWER_LEVELS, OURS] if args.levels else [OURS, *rivals])
    args.cases = args.cases or (CHANGING if args.changing else FROZEN) + EXPORTED * args.exported
    if unknown := set(args.engines) - set(ENGINES):
        parser.error(f"no such engine: {', '.join(unknown)}")
    if min(args.threads, args.rounds, args.loads, args.seconds) <= 0:
        parser.error("--threads, --rounds, --loads and --seconds must be positive")
    if args.changing and args.batch:
        parser.error("--batch chooses among repeated requests, so it does not go with --changing")
    needed = args.build / ("python/tilewright" if args.changing else "bench/probe")
    if not needed.exists():
        parser.error(f"{needed} is not built; scripts/race.sh builds and races")
    return args


def find_requests(folder: Path, batches: list[int] | None) -> list[Request]:
    requests = requests_in(folder)
    if not requests and traffic_in(folder):
        sys.exit(f"error: {folder.name} has no request to repeat; race it with --changing")
    if not requests:
        sys.exit(f"error: {folder} holds no model with inputs*.npz and expected*.npz")
    return [request for request in requests if not batches or request.batch() in batches]


def find_traffic(folder: Path) -> Traffic:
    if traffic := traffic_in(folder):
        return traffic
    sys.exit(f"error: {folder} holds no model with inputs*.npz and expected*.npz")


def repeated_rows(folders: list[Path], machine: Row, args: argparse.Namespace) -> Iterator[Row]:
    cases = [find_requests(folder, args.batch) for folder in folders]
    if not any(cases):
        sys.exit("error: no case has inputs of those batch sizes")
    for requests in filter(None, cases):
        with ExitStack() as stack:
            runners = {
                name: stack.enter_context(closing(Runner(name, args.threads)))
                for name in args.engines
            }
            for request in requests:
                engines = race_request(request, runners, args)
                yield {
                    "workload": request.workload,
                    "batch": request.batch(),
                    "label": request.label(),
                    "floor_ms": floor_ms(request, machine, args.build),
                    "ratio": compare(engines, "p50_ms"),
                    "engines": engines,
                }


def changing_rows(folders: list[Path], args: argparse.Namespace) -> Iterator[Row]:
    for traffic in [find_traffic(folder) for folder in folders]:
        engines = race_traffic(traffic, args)
        yield {
            "workload": traffic.workload,
            "label": traffic.label,
            "ratio": compare(engines, "mean_ms"),
            "engines": engines,
        }


def main() -> int:
    args = parse_arguments()
    turn_off_telemetry()
    os.environ[PRECISION_VARIABLE] = args.precision
    sys.path.insert(0, str(args.build / "python"))
    folders = [
        generated(case, args.workloads) if case in NAMES else Path(case).resolve()
        for case in args.cases
    ]
    if args.may_add_pytorch and any("pytorch" in read_summary(folder) for folder in folders):
        args.engines.append("pytorch")
    machine = {**describe_processor(), "threads": args.threads}
    results: Row = {"machine": machine, "rows": [], "changing": []}
    if args.changing:
        rows, race = results["changing"], changing_rows(folders, args)
    else:
        machine |= measure_peaks(args.build, args.threads)
        rows, race = results["rows"], repeated_rows(folders, machine, args)
    for row in race:
        rows.append(row)
        if args.json:
            args.json.write_text(json.dumps(results, indent=1) + "\n")
    print(format_report(results))
    ours = (result for row in rows for name, result in row["engines"].items() if name not in RIVALS)
    return int(any("error" in result for result in ours))


if __name__ == "__main__":
    sys.exit(main())
