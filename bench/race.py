"""Race Tilewright against TensorFlow, OpenVINO and ONNX Runtime.

Each engine has its own process and the best of its settings, and its outputs are checked. The
engines then take turns, round after round, so that a noisy machine slows all of them alike.
"""

import argparse
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from cases import Request, requests_in
from engines import ENGINES, LOWER_LEVELS, OURS, RIVALS
from report import Row, compare, format_report
from runner import EngineError, Runner
from to_onnx import onnx_model

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tilewright-race")
WORKLOADS = ["ranker", "din", "lstm", "gru", "resnet50", "mobilenet_v2", "bert"]
EXPORTED = ["minilm", "timm_resnet50", "vit", "distilgpt2", "keras_lstm"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", help=f"case folders, or any of {', '.join(WORKLOADS + EXPORTED)}")
    add("--exported", action="store_true", help="default to all of those, not to the first seven")
    add("--workloads", type=Path, default=CACHE / "workloads", help="where those are generated")
    add("--batch", type=lambda text: [int(n) for n in text.split(",")], help="as in 1,256")
    add("--engines", type=lambda text: text.split(","), help=f"any of {','.join(ENGINES)}")
    add("--levels", action="store_true", help="compare -O0 to -O3, without the rivals")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=7)
    add("--seconds", type=float, default=0.25, help="of each engine in each round")
    add("--setup-limit", type=float, default=150, help="seconds for an engine to load a model")
    add("--convert-limit", type=float, default=900, help="seconds for tf2onnx, once for a model")
    add("--json", type=Path, help="also write the results here")
    add("--build", type=Path, default=ROOT / "build", help="Tilewright's build folder")
    args = parser.parse_args()
    args.engines = args.engines or ([*LOWER_LEVELS, OURS] if args.levels else [OURS, *RIVALS])
    if unknown := set(args.engines) - set(ENGINES):
        parser.error(f"no such engine: {', '.join(unknown)}")
    if min(args.threads, args.rounds, args.seconds) <= 0:
        parser.error("--threads, --rounds and --seconds must be positive")
    if not (args.build / "bench/probe").exists():
        parser.error(f"{args.build}/bench/probe is not built; scripts/race.sh builds and races")
    return args


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def generated(name: str, workloads: Path) -> Path:
    """The folder of a named case. It is made on first use, and appears only once it is whole."""
    if not (workloads / name).exists():
        script, *words = {
            **{name: ["make_workloads.py", name] for name in WORKLOADS},
            **{name: ["make_pretrained.py", name] for name in EXPORTED},
            "keras_lstm": ["make_keras_lstm.py"],
        }[name]
        workloads.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=workloads) as scratch:
            command = [sys.executable, str(ROOT / "bench/workloads" / script), scratch, *words]
            if subprocess.run(command, stdout=sys.stderr).returncode != 0:
                sys.exit(f"error: cannot make {name}; scripts/race.sh --exported installs all")
            Path(scratch, name).rename(workloads / name)
    return workloads / name


def find_requests(case: str, args: argparse.Namespace) -> list[Request]:
    named = case in WORKLOADS + EXPORTED
    folder = generated(case, args.workloads) if named else Path(case).resolve()
    requests = requests_in(folder)
    if not requests:
        sys.exit(f"error: {folder} holds no model with inputs*.npz and expected*.npz")
    return [request for request in requests if not args.batch or request.batch() in args.batch]


def read_json_from(*command: object) -> Any:
    return json.loads(subprocess.check_output([str(word) for word in command]))


def describe_machine(args: argparse.Namespace) -> Row:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": name[1] if name else platform.machine(),
        "threads": args.threads,
        **read_json_from(args.build / "bench/probe", args.threads),
    }


def floor_ms(request: Request, machine: Row, args: argparse.Namespace) -> float | None:
    """The longer of the products at the FMA peak, and one read of every weight outside a table."""
    command = [args.build / "tilewright", "inspect", request.model, "--json"]
    command += [f"--output={name}" for name in request.expected()]
    for name, array in request.inputs().items():
        command.append(f"--shape={name}={','.join(map(str, array.shape))}")
    try:
        model = read_json_from(*command)
    except subprocess.CalledProcessError:
        return None
    if model["flops"] is None:
        return None
    size = model["weight_bytes"] - model["table_bytes"]
    bandwidth = read_json_from(args.build / "bench/probe", args.threads, size)["read_gb_per_s"]
    return float(max(model["flops"] / machine["fma_gflops"], size / bandwidth) / 1e6)


def race(request: Request, runners: dict[str, Runner], args: argparse.Namespace) -> dict[str, Row]:
    results: dict[str, Row] = {}
    for name, runner in runners.items():
        say(f"{request.workload} {request.batch()}: setting up {name}")
        try:
            model = request.model
            if name == "onnxruntime":
                model = onnx_model(request, CACHE, args.convert_limit)
            results[name] = {**runner.set_up(request, model, args.setup_limit), "rounds_ms": []}
        except EngineError as error:
            results[name] = {"error": str(error)}

    names = list(runners)
    for turn in range(args.rounds):
        start = turn % len(names)
        for name in names[start:] + names[:start]:
            if "error" in results[name]:
                continue
            try:
                results[name]["rounds_ms"].append(
                    runners[name].time(args.seconds, args.setup_limit)
                )
            except EngineError as error:
                results[name] = {"error": str(error)}
    for name, result in results.items():
        if "error" not in result:
            result["p50_ms"] = statistics.median(result["rounds_ms"])
        say(f"  {name}: {result.get('error') or format(result['p50_ms'], '.4g') + ' ms'}")
    return results


def main() -> int:
    args = parse_arguments()
    sys.path.insert(0, str(args.build / "python"))
    names = args.cases or WORKLOADS + (EXPORTED if args.exported else [])
    cases = [find_requests(case, args) for case in names]
    if not any(cases):
        sys.exit("error: no case has inputs of those batch sizes")
    machine = describe_machine(args)
    rows: list[Row] = []
    results = {"machine": machine, "rows": rows}
    for requests in filter(None, cases):
        with ExitStack() as stack:
            runners = {
                name: stack.enter_context(closing(Runner(name, args.threads)))
                for name in args.engines
            }
            for request in requests:
                engines = race(request, runners, args)
                rows.append(
                    {
                        "workload": request.workload,
                        "batch": request.batch(),
                        "floor_ms": floor_ms(request, machine, args),
                        "ratio": compare(engines),
                        "engines": engines,
                    }
                )
                if args.json:
                    args.json.write_text(json.dumps(results, indent=1) + "\n")
    print(format_report(results))
    ours = (result for row in rows for name, result in row["engines"].items() if name not in RIVALS)
    return int(any("error" in result for result in ours))


if __name__ == "__main__":
    sys.exit(main())
