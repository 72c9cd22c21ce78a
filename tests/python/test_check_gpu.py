"""scripts/check_gpu.sh, rehearsed on the fake GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check_gpu.sh"
pytest.importorskip("torch")


@pytest.fixture
def check(binary, fake, tmp_path):
    fake.set("PYTHON", sys.executable)

    def run(*arguments):
        options = ["--binary", binary, "--results", tmp_path, "--traps", "prime_sizes_mlp"]
        done = subprocess.run([SCRIPT, *options, *arguments], capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done.returncode, json.loads((tmp_path / "results.json").read_text())["stages"]

    return run


def test_a_sanitizers_finding_fails_the_check_and_later_stages_still_run(check, fake, tmp_path):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text(
        '#!/bin/sh\n[ "$2" = racecheck ] && { echo "a race"; exit 1; }\n'
        'until [ "$2" = run ]; do shift; done\nexec "$@"\n'
    )
    sanitizer.chmod(0o755)
    fake.set("PATH", f"{tmp_path}:{os.environ['PATH']}")
    status, stages = check("gemm", "--stages", "traps,sanitizer,timings")
    assert status == 1
    assert set(stages["traps"].values()) == set(stages["workloads"].values()) == {"passed"}
    assert stages["sanitizer"]["gemm:1:f32 memcheck"] == "passed"
    assert stages["sanitizer"]["gemm:1:f32 racecheck"].startswith("FAILED")
    assert "a race" in (tmp_path / "log.txt").read_text()
    assert stages["timings"]["gemm:1:f32"] > 0


def test_a_library_that_gives_wrong_results_fails_the_check_of_the_runtime(check, fake):
    fake.set("TILEWRIGHT_CUBLASLT_LIBRARY", str(fake.library))
    fake.set("FAKE_GPU_BLAS", "wrong")
    status, stages = check("--stages", "runtime")
    results = stages["runtime"]
    assert status == 1
    assert results["warm from the cache"] == results["warm from a .twm"] == "passed"
    assert results["DLPack"].startswith(("only the host's", "the package is not built"))
    failed = [name for name, result in results.items() if result.startswith("FAILED")]
    assert failed
    assert all("cuBLASLt's results differ" in name for name in failed)


def test_a_run_with_no_time_says_what_it_left_out(check):
    status, stages = check("gemm", "--seconds", "0", "--driver-tests", "Gpu.Random*")
    assert status == 2
    for stage in ("drivers", "traps", "workloads"):
        assert set(stages[stage].values()) == {"out of time"}
