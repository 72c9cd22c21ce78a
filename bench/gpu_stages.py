"""The stages of the check on a GPU. Each stops at its deadline, and records as it goes."""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from gpu_cases import ROOT, Row, check_cases
from gpu_journal import FAILED, NO_TIME, PASSED, Journal, Result
from gpu_product import write_case
from gpu_rivals import Rival, rivals_on

Job = Callable[[], Result]
Command = list[str | Path]
MOST_AT_ONCE = 12  # Processes, each with a context on the device.
WITHOUT_CUBLAS_LT = "TILEWRIGHT_CUBLASLT_LIBRARY=off"


class Stopped(Exception):
    """Holds the result of a job whose command did not succeed."""


class Stages:
    def __init__(
        self, args: argparse.Namespace, journal: Journal, scratch: Path, cleanup: ExitStack
    ) -> None:
        self.args = args
        self.journal = journal
        self.scratch = scratch
        self.cleanup = cleanup
        self.stage = ""
        self.deadline = 0.0
        self.waiting_rivals: list[Rival] = []
        libraries = [str(ROOT / "build/bundled"), os.environ.get("LD_LIBRARY_PATH", "")]
        # PyTorch brings NVRTC and cuBLASLt, so the machine needs no CUDA toolkit.
        libraries += map(str, Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib"))
        # Only our programs get the bundle's libraries. They start from an empty compile cache.
        self.ours: Command = [
            "env",
            "--unset=TILEWRIGHT_CACHE_MB",
            f"LD_LIBRARY_PATH={':'.join(filter(None, libraries))}",
            f"XDG_CACHE_HOME={scratch / 'cache'}",
            f"TILEWRIGHT_TEST_DEVICE={args.device}",
        ]

    def run(self, stage: str, seconds: float) -> None:
        self.stage, self.deadline = stage, time.monotonic() + seconds
        getattr(self, stage)()

    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    def output_of(self, command: Command) -> str:
        if self.seconds_left() == 0:
            raise Stopped(NO_TIME)
        allowed = self.seconds_left()
        with subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output, _ = process.communicate(timeout=allowed)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise Stopped(f"{NO_TIME}, after {allowed:.0f} s") from None
        if process.returncode != 0:
            raise Stopped(f"{FAILED}exit status {process.returncode}\n{output[-8000:]}")
        return output

    def do(self, jobs: dict[str, Job], at_once: int = MOST_AT_ONCE) -> None:
        def record(name: str) -> None:
            try:
                self.journal.record(self.stage, name, jobs[name]())
            except Stopped as stopped:
                self.journal.record(self.stage, name, str(stopped))

        with ThreadPoolExecutor(min(at_once, len(os.sched_getaffinity(0)))) as pool:
            list(pool.map(record, jobs))

    def case_of(self, row: Row) -> Path:
        return self.scratch / str(row).replace(":", "-")

    def command(self, verb: str, inputs: Path, precision: str = "f32") -> Command:
        options = ["--device", self.args.device, "--precision", precision, "--inputs", inputs]
        return [self.args.binary, verb, check_cases.model_in(inputs.parent), *options]

    def results_of(self, run: Command, names: list[str]) -> dict[str, np.ndarray]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            saved = Path(folder, "outputs.npz")
            outputs = [word for name in names for word in ("--output", name)]
            output = self.output_of([*self.ours, *run, *outputs, "--save", saved])
            # The results are right without the library, so they can still be timed.
            for notice in re.findall(r".*cuBLASLt.*", output):
                self.journal.record(self.stage, notice, FAILED + "cuBLASLt was left out")
            return dict(np.load(saved))

    def check_trap(self, inputs: Path, fusion: str, wrapper: Command) -> Result:
        run = [*wrapper, *self.command("run", inputs), "--block-fusion", fusion]
        return self.check_run(run, inputs)

    def check_run(self, run: Command, inputs: Path) -> Result:
        expected = np.load(inputs.with_name(inputs.name.replace("inputs", "expected")))
        got = self.results_of(run, expected.files)
        faults = (check_cases.difference(got[name], expected[name]) for name in expected.files)
        return next((FAILED + fault for fault in faults if fault), PASSED)

    def check_row(self, row: Row, fusion: str, wrapper: Command) -> Result:
        case = self.case_of(row)
        run = [*wrapper, *self.command("run", case / "inputs.npz", row.precision)]
        fault = row.fault(
            self.results_of([*run, "--block-fusion", fusion], ["result"])["result"], case
        )
        return FAILED + fault if fault else PASSED

    def trap_inputs(self) -> list[Path]:
        return sorted((ROOT / "tests/traps").glob(f"{self.args.traps}/inputs*.npz"))

    def right_rows(self) -> list[Row]:
        return [row for row in self.args.rows if self.journal.get("workloads", str(row)) == PASSED]

    def drivers(self) -> None:
        """The unit tests of the GPU back end, on the device. One crash loses one test."""
        tests = [*self.ours, Path(self.args.binary).parent / "tests/unit/backends_test"]
        listing = subprocess.run(
            [*tests, "--gtest_list_tests", f"--gtest_filter={self.args.driver_tests}"],
            capture_output=True,
            text=True,
        )
        if listing.returncode != 0:
            return self.journal.record(self.stage, "all", f"did not start\n{listing.stderr}")

        def run_test(name: str) -> Result:
            output = self.output_of([*tests, f"--gtest_filter={name}"])
            return "needs the fake GPU" if "[  SKIPPED ]" in output else PASSED

        jobs: dict[str, Job] = {}
        suite = ""
        for line in listing.stdout.splitlines():
            word = line.partition("#")[0].strip()
            if line.startswith(" "):
                jobs[suite + word] = partial(run_test, suite + word)
            else:
                suite = word
        self.do(jobs)

    def traps(self) -> None:
        self.do(
            {
                f"{path.parent.name}/{path.name} {fusion}": partial(
                    self.check_trap, path, fusion, []
                )
                for fusion in ("persistent", "waves")
                for path in self.trap_inputs()
            }
        )

    def runtime(self) -> None:
        """Warm starts, cuBLASLt and DLPack, on GEMMs that fill the device."""
        device = self.args.device if ":" in self.args.device else f"{self.args.device}:0"
        units = re.search(rf"{device}\s.* (\d+) compute units", self.journal.facts["devices"])
        inputs = self.scratch / "product/inputs.npz"
        write_case(inputs.parent, rows=128 * max(int(units[1]) if units else 0, 32))
        jobs: dict[str, Job] = {
            "warm from the cache": partial(self.check_warm_start, inputs, saves=False),
            "warm from a .twm": partial(self.check_warm_start, inputs, saves=True),
        }
        if device.startswith("cuda"):
            jobs["DLPack"] = partial(self.check_dlpack, inputs.parent)
            for precision in ("f32", "tf32", "f16", "bf16"):
                jobs[f"cuBLASLt {precision}"] = partial(self.check_cublas_lt, inputs, precision)
        self.do(jobs)

    def check_warm_start(self, inputs: Path, saves: bool) -> Result:
        """The second process has no compiler."""
        own: Command = [f"XDG_CACHE_HOME={tempfile.mkdtemp(dir=self.scratch)}", WITHOUT_CUBLAS_LT]
        run = self.command("run", inputs)
        if saves:
            saved = inputs.with_name("saved.twm")
            device = ["--device", self.args.device]
            self.output_of([*self.ours, *own, run[0], "compile", run[2], *device, "-o", saved])
            run = [run[0], "run", saved, *device, "--inputs", inputs, "--no-cache"]
        elif (cold := self.check_run([*own, *run], inputs)) != PASSED:
            return cold
        nowhere = self.scratch / "nothing"
        own += [f"TILEWRIGHT_NVRTC_LIBRARY={nowhere}", f"TILEWRIGHT_MCC={nowhere}"]
        return self.check_run([*own, *run], inputs)

    def check_cublas_lt(self, inputs: Path, precision: str) -> Result:
        """Its trial compares it with our kernels, and leaves a verdict in the cache."""
        cache = Path(tempfile.mkdtemp(dir=self.scratch))
        run = [f"XDG_CACHE_HOME={cache}", *self.command("run", inputs, precision)]
        if (ours := self.check_run([WITHOUT_CUBLAS_LT, *run], inputs)) != PASSED:
            return ours
        entries = set(cache.rglob("*"))
        result = self.check_run(run, inputs)
        was_tried = result != PASSED or set(cache.rglob("*")) != entries
        return result if was_tried else "it is missing, or has no algorithm"

    def check_dlpack(self, case: Path) -> Result:
        folder = Path(self.args.binary).parent / "python"
        if not (folder / f"tilewright/_core{sysconfig.get_config_var('EXT_SUFFIX')}").exists():
            return f"the package is not built for Python {sysconfig.get_python_version()}"
        chain: Command = [sys.executable, ROOT / "bench/gpu_product.py", case, self.args.device]
        self.output_of([*self.ours, f"PYTHONPATH={folder}", *chain, self.args.rival_device])
        on_device = self.args.rival_device == self.args.device
        return PASSED if on_device else "only the host's tensors: PyTorch cannot use this device"

    def workloads(self) -> None:
        """Exports and checks each row. Its rivals then start to prepare."""
        names = rivals_on(self.args.rival_device) if "rivals" in self.args.stages else []

        def export_and_check(row: Row) -> Result:
            case = self.case_of(row)
            self.output_of([sys.executable, ROOT / "bench/gpu_cases.py", str(row), case])
            return self.check_row(row, "persistent", [])

        self.do({str(row): partial(export_and_check, row) for row in self.args.rows})
        for row in self.right_rows():
            for name in names:
                self.waiting_rivals.append(
                    Rival(row, name, self.case_of(row), self.args.rival_device)
                )
                self.cleanup.callback(self.waiting_rivals[-1].stop)
        self.do(
            {f"{row} waves": partial(self.check_row, row, "waves", []) for row in self.right_rows()}
        )

    def sanitizer(self) -> None:
        """Stray accesses, races in shared memory and bad barriers, in small rows and some traps."""
        path = f"{os.environ.get('PATH', '')}:/usr/local/cuda/bin"
        program = shutil.which("compute-sanitizer", path=path)
        if program is None or not self.args.device.startswith("cuda"):
            return self.journal.record(self.stage, "all", "no compute-sanitizer for this device")

        def unless_refused(job: Job) -> Result:
            try:
                return job()
            except Stopped as stopped:
                if "Device not supported" in str(stopped):
                    return "compute-sanitizer refuses this device"
                raise

        rows = [row for row in self.right_rows() if row.batch == 1 or row.model == "gemm"]
        jobs: dict[str, Job] = {}
        for tool in ("memcheck", "synccheck", "racecheck"):
            wrapper: Command = [program, "--tool", tool, "--error-exitcode", "1"]
            # The driver's errors are ours to handle, as when it is asked what it supports.
            wrapper += ["--report-api-errors", "no"] if tool == "memcheck" else []
            for row in rows:
                jobs[f"{row} {tool}"] = partial(self.check_row, row, "waves", wrapper)
            for inputs in self.trap_inputs()[::8]:
                check = partial(self.check_trap, inputs, "waves", wrapper)
                jobs[f"{inputs.parent.name}/{inputs.name} {tool}"] = check
        self.do({name: partial(unless_refused, job) for name, job in jobs.items()})

    def time_row(self, row: Row, database: str | Path = "off", *settings: str) -> float:
        case = self.case_of(row)
        bench = [*settings, *self.command("bench", case / "inputs.npz", row.precision)]
        self.output_of([*self.ours, *bench, "--tuning-db", database, "--json", case / "bench.json"])
        return float(json.loads((case / "bench.json").read_text())["results"][0]["p50_ms"])

    def timings(self) -> None:
        for rival in self.waiting_rivals:
            rival.send(signal.SIGSTOP)
        jobs: dict[str, Job] = {str(row): partial(self.time_row, row) for row in self.right_rows()}
        for row in self.right_rows():
            if row.batch > 1 and self.args.device.startswith("cuda"):
                alone = partial(self.time_row, row, "off", WITHOUT_CUBLAS_LT)
                jobs[f"{row} without cuBLASLt"] = alone
        self.do(jobs, at_once=1)
        for rival in self.waiting_rivals:
            rival.send(signal.SIGCONT)

    def rivals(self) -> None:
        """Half of the time is for those that still prepare."""
        kept = self.seconds_left() / 2
        prepared = []
        for rival in self.waiting_rivals:
            if rival.is_prepared_in(max(self.seconds_left() - kept, 0)):
                prepared.append(rival)
            else:
                rival.stop()
                self.journal.record(self.stage, rival.label, NO_TIME)
        for rival in prepared:
            self.journal.record(self.stage, rival.label, rival.measure(self.seconds_left() / 2))

    def tuning(self) -> None:
        """Tunes each row into the results' `tuning.db`, and times it again."""
        database = self.journal.folder / "tuning.db"
        rows = self.right_rows()

        def tune(row: Row) -> Result:
            budget = max(self.seconds_left() / (len(rows) - rows.index(row)) / 2, 1)
            command = self.command("tune", self.case_of(row) / "inputs.npz", row.precision)
            self.output_of(
                [*self.ours, *command, "--tuning-db", database, "--budget", f"{budget:.0f}"]
            )
            return self.time_row(row, database)

        self.do({str(row): partial(tune, row) for row in rows}, at_once=1)
