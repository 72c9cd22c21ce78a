"""check.sh, which every emitted project has: on the simulators, the fake GPU and OpenCL."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_models import assert_same, build, runtime_results
from small_models import GOOD

ROOT = Path(__file__).resolve().parents[2]
FAKE = ROOT / "tests/fake_gpu"
BANG, ASCEND, CUDA, MUSA = "bang:mtp_372", "ascend:dav-2201", "cuda:sm_90", "musa:mp_21"
OPENCL = "opencl:cl_1_2"
RANDOM = np.random.default_rng(21)

# It would end a C string, a comment, a shell's word and a line of the report, and run a command.
HOSTILE = "mid\"*/ $(touch pwned) `touch pwned` %s%n\nPASSED ';"


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


class Project:
    def __init__(self, cli, fake, folder, target, model, inputs=None, options=()):
        self.folder, self.model = folder / "a project", model
        onnx.save(model, folder / "model.onnx")
        words = ["--target", target, "--emit-source", self.folder, *options]
        if inputs is not None:
            np.savez(folder / "inputs.npz", **inputs)
            words += ["--inputs", folder / "inputs.npz"]
        self.notices = cli("compile", folder / "model.onnx", *words).stderr
        self.words = ["--simulator"] if target in (BANG, ASCEND) else ["-G", "Ninja"]
        if target in (CUDA, MUSA):
            fake.set("FAKE_GPU_ARCH", target[-2:])
            self.words += [
                f"-DDEVICE_COMPILER={FAKE}/compiler.sh",
                f"-DDRIVER_LIBRARY={fake.library}",
                f"-DDRIVER_INCLUDE={FAKE}/include",
                f"-DCMAKE_CXX_FLAGS=-I{ROOT}/src",
            ]

    def check(self, status, **environment):
        """Returns the report, whose last line is the verdict."""
        done = subprocess.run(
            ["sh", self.folder / "check.sh", *self.words],
            capture_output=True,
            text=True,
            cwd=self.folder.parent,
            env={**os.environ, **environment},
            timeout=300,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert done.stdout == (self.folder / "report.txt").read_text()
        verdicts = re.findall("^(PASSED|FAILED)", done.stdout, re.MULTILINE)
        assert verdicts == ["FAILED" if status else "PASSED"]
        return done.stdout

    def replace(self, old, new):
        """In the kernels' source."""
        (path,) = [*self.folder.glob("kernels.*"), *self.folder.glob("tasks.*")]
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def stored(self, name, dtype=np.float32):
        return np.fromfile(self.folder / "check" / name, dtype)


def layers():
    """Four products, so that the arena's bytes are reused. Only the second has the number 0.375."""
    nodes = "a = MatMul(x, u)  p = Relu(a)  b = MatMul(p, v)  q = Mul(b, k)"
    nodes += "  c = MatMul(q, u)  r = Relu(c)  y = MatMul(r, v)"
    weights = {"u": normal(16, 24), "v": normal(24, 16), "k": np.float32(0.375)}
    model = build(nodes, {"x": normal(3, 16)}, weights, opset=21)
    model.graph.node[2].name = HOSTILE
    return model


@pytest.mark.parametrize("target", [BANG, ASCEND, CUDA, MUSA, OPENCL])
def test_a_project_passes_until_a_kernel_is_altered(cli, fake, tmp_path, target):
    project = Project(cli, fake, tmp_path, target, layers())
    report = project.check(0)
    assert f"for {target}, with seeded inputs" in report
    assert "--version" in report
    assert ("On the simulator" in report) == (target in (BANG, ASCEND))
    inputs = {"x": project.stored("input0.bin").reshape(3, 16)}
    expected = runtime_results(project.model, inputs)
    assert_same([project.stored("expected0.bin").reshape(3, 16)], expected)

    project.replace("0.375f", "0.75f")
    report = project.check(1)
    # The kernels after it are given the right values, and are not blamed.
    verdict = (
        r"FAILED: 1 of 4 steps differ. The first is kernel.1 .*, for MatMul 'mid\"\*/ \$\(touch"
    )
    assert re.search(verdict, report)
    assert "in the result of Mul 'q', float32[3,16]" in report
    wanted, got = re.search(r"the first at index 0: expected (\S+), got (\S+)", report).groups()
    assert float(got) == pytest.approx(2 * float(wanted), rel=1e-3)
    assert not list(tmp_path.rglob("pwned"))


def test_a_crash_a_hang_and_a_failed_build_are_reported(cli, fake, tmp_path):
    project = Project(cli, fake, tmp_path, MUSA, layers())
    project.replace("0.375f", "(__builtin_trap(), 0.5f)")
    assert re.search(r"FAILED: the program ended with .*, running kernel 1 ", project.check(1))

    project.replace("(__builtin_trap(), 0.5f)", "0.375f")
    fake.set("FAKE_GPU_FAIL", "LaunchKernel:700:5")
    report = project.check(1)
    assert "LaunchKernel failed with error 700" in report
    assert "running the whole model" in report

    stuck = tmp_path / "a project/check/input0.bin"
    stuck.unlink()
    os.mkfifo(stuck)
    assert "took more than 0.1 seconds, before its" in project.check(1, CHECK_SECONDS="0.1")

    project.words.append("-DDEVICE_COMPILER=/bin/false")
    report = project.check(1)
    assert "FAILED: the project does not build" in report
    assert re.search("/bin/false .*tasks.mu", report)


@pytest.mark.skipif(bool(shutil.which("cncc")), reason="Cambricon's SDK is installed")
def test_the_simulator_is_never_taken_for_a_card(cli, fake, tmp_path):
    project = Project(cli, fake, tmp_path, BANG, layers())
    project.words = ["-G", "Ninja", f"-DNEUWARE_HOME={tmp_path}"]
    report = project.check(1)
    assert "Could not find CNCC" in report
    assert "add --simulator" in report


def test_a_fault_of_the_whole_run_is_not_blamed_on_a_kernel(cli, fake, tmp_path):
    project = Project(cli, fake, tmp_path, CUDA, layers())
    # Only a megakernel claims chunks from a counter. This one skips the first.
    claim = "persistent ? ATOMIC_ADD(COUNTER(table[launch + 1]), 1)"
    project.replace(claim, "persistent ? chunks")
    report = project.check(1)
    assert "in the output 'y', float32[3,16]" in report
    assert "FAILED: each kernel agrees by itself" in report


def test_a_sliced_request_is_checked(cli, fake, tmp_path):
    inputs = {"x": normal(64, 4096)}
    nodes = "a = Mul(x, k)  y = Relu(a)"
    model = build(nodes, inputs, {"k": np.float32(0.375)}, opset=21, open_axes={"x": ["N", 4096]})
    project = Project(cli, fake, tmp_path, BANG, model, inputs)
    assert "kSlices = 2" in (project.folder / "plan.h").read_text()
    assert "with given inputs" in project.check(0)
    np.testing.assert_array_equal(project.stored("input0.bin"), inputs["x"].ravel())
    assert project.stored("results.bin").size == inputs["x"].size // 2


def test_split_sums_rounded_factors_and_other_types(cli, fake, tmp_path):
    inputs = {"x": normal(128, 128), "ids": np.array([-2, 5], np.int32)}
    nodes = "a = MatMul(x, w)  y = MatMul(a, w)  s = ReduceSum(x)  n = Neg(ids)"
    nodes += "  b = Mul(x, k)  h = Cast<to = 10>(b)"
    weights = {"w": normal(128, 128), "k": np.float32(0.375)}
    model = build(nodes, inputs, weights, opset=21, outputs="y s n h")
    project = Project(cli, fake, tmp_path, CUDA, model, inputs, ["--precision", "bf16"])
    steps = (project.folder / "check/steps.txt").read_text()
    assert re.search(r"\(function_\d+, function_\d+\).*ReduceSum.*\nresult", steps)
    assert "bfloat16[128,128]" in steps
    project.check(0)

    project.replace("0.375f", "0.75f")
    project.replace("(i32)(0 - ", "(i32)(1 - ")
    report = project.check(1)
    half = np.float16(inputs["x"][0, 0] * np.float32(0.375))
    assert f"index 0: expected {float(half):.9g}, got {2 * float(half):.9g}" in report
    assert "index 0: expected 2, got 3" in report


def test_large_results_are_sampled(cli, fake, tmp_path):
    inputs = {"x": RANDOM.standard_normal((4200, 1)), "z": RANDOM.standard_normal((1, 4200))}
    nodes = "a = Mul(x, z)  b = Abs(a)  y = ReduceMax(b, rows)  t = ReduceMin(b, columns)"
    weights = {"rows": [0], "columns": [1]}
    model = build(nodes, inputs, weights, opset=21, outputs="y t")
    project = Project(cli, fake, tmp_path, OPENCL, model, inputs, ["-O0"])
    assert (project.folder / "check/results.bin").stat().st_size <= 128 << 20
    project.check(0)
    project.replace("fabs(", "-fabs(")
    assert re.search(r"Abs 'b', float64\[4200,4200\]\n.* sampled elements differ", project.check(1))


def test_a_project_without_expected_values_says_why(cli, fake, tmp_path):
    inputs = {"ids": np.array([9])}
    model = build("y = Gather(table, ids)", inputs, {"table": normal(4, 2)}, opset=21)
    project = Project(cli, fake, tmp_path, BANG, model, inputs)
    assert "no expected values: Gather 'y'" in project.notices
    assert "no expected values: Gather 'y'" in project.check(1)

    # Seeded indices stay inside their table.
    assert not Project(cli, fake, tmp_path, BANG, model).notices
    assert 0 <= project.stored("input0.bin", np.int64)[0] < 4

    Project(cli, fake, tmp_path, BANG, model, options=["--no-expected"])
    assert "missing it was written with" in (project.folder / "check/steps.txt").read_text()

    cli("compile", GOOD, "--target", CUDA, "-o", tmp_path / "model.twm")
    words = ["--target", CUDA, "--emit-source", tmp_path / "saved"]
    assert "no expected values: a .twm" in cli("compile", tmp_path / "model.twm", *words).stderr
