"""Projects for Cambricon and Ascend chips, and the simulators that judge them."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import pytest

import check_cases
from onnx_models import assert_same, build, runtime_results
from small_models import GOOD, GOOD_INPUTS

ROOT = Path(__file__).resolve().parents[2]
CHIPS = ROOT / "src/backends/scratchpad/kit/chips"
BANG, ASCEND = "bang:mtp_372", "ascend:dav-2201"
RANDOM = np.random.default_rng(88)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@dataclass
class Launch:
    start: int
    end: int
    tasks: int
    union: int
    bytes_read: int
    busy: dict = field(default_factory=dict)


class Project:
    """What --emit-source writes for a model, built and run as its user would."""

    def __init__(self, cli, folder, target, nodes, inputs, weights=None, **options):
        self.folder, self.data = folder / "project", folder
        folder.mkdir(exist_ok=True)
        model = build(nodes, inputs, weights, opset=21, **options)
        onnx.save(model, folder / "model.onnx")
        np.savez(folder / "inputs.npz", **inputs)
        for number, array in enumerate(inputs.values()):
            array.tofile(folder / f"input{number}.bin")
        (self.expected,) = runtime_results(model, inputs)
        words = ["--inputs", folder / "inputs.npz", "--target", target]
        self.table = cli(
            "compile", folder / "model.onnx", *words, "--emit-source", self.folder
        ).stdout

    def edit(self, name, pattern, replacement):
        (path,) = self.folder.glob(name)
        text, count = re.subn(pattern, replacement, path.read_text(), count=1)
        assert count == 1
        path.write_text(text)

    def start(self):
        subprocess.run(["sh", self.folder / "simulator/build.sh"], check=True)
        return subprocess.run(
            [self.folder / "host-sim", self.data],
            capture_output=True,
            text=True,
            env={**os.environ, "SIM_REPORT": str(self.data / "report")},
        )

    def run(self, atol=1e-4):
        """Checks the answer, and returns the launches and the times of the uploads."""
        done = self.start()
        assert done.returncode == 0, done.stderr
        result = np.fromfile(self.data / "output0.bin", np.float32).reshape(self.expected.shape)
        assert_same([result], [self.expected], atol)
        launches, uploads = [], []
        for line in (self.data / "report").read_text().splitlines():
            kind, name, *numbers = line.split()
            if kind == "launch":
                launches.append(Launch(*map(int, numbers[:5])))
            elif kind == "busy":
                launches[-1].busy[name] = int(numbers[0])
            elif name == "upload":
                uploads.append(range(int(numbers[0]), int(numbers[1])))
        return launches, uploads


CHAIN = "a = Add(x, z)  b = Tanh(a)  y = Mul(b, z)"


def chain(cli, folder, target, rows=256):
    return Project(cli, folder, target, CHAIN, {"x": normal(rows, 4096), "z": normal(rows, 4096)})


def convolution(cli, folder, target):
    inputs, weights = {"x": normal(1, 128, 32, 32)}, {"w": normal(128, 128, 3, 3) / 32}
    return Project(cli, folder, target, "y = Conv<pads = [1, 1, 1, 1]>(x, w)", inputs, weights)


def long_sum(cli, folder, target):
    return Project(cli, folder, target, "y = ReduceMean(x)", {"x": normal(1_000_003) + 1})


def changed_chip(folder, pattern, replacement):
    path = folder / "chip.toml"
    path.write_text(re.sub(pattern, replacement, (CHIPS / "mtp_372.toml").read_text(), count=1))
    return f"bang:{path}"


@pytest.mark.parametrize("device", ["mlu-sim", "ascend-sim"])
@pytest.mark.parametrize(
    "trap", ["prime_sizes_mlp", "argmin_after_relu", "inplace_residual_inside_concat"]
)
def test_traps(binary, device, trap):
    case = ROOT / "tests/traps" / trap
    run = [str(binary), "run", str(check_cases.model_in(case)), "--device", device]
    assert check_cases.check(run, next(case.glob("inputs*.npz")), 300) is None


@pytest.mark.parametrize(
    ("make", "target", "file", "pattern", "replacement", "complaint"),
    [
        (chain, BANG, "kernels.mlu", r"__sync\(\);", "", "a sync is missing"),
        (chain, BANG, "kernels.mlu", r"__sync\(\);", "__sync_compute();", "a sync is missing"),
        (chain, BANG, "kernels.mlu", r"inputs\[2 \*", "inputs[200 *", "NRAM overflow: .* declared"),
        (chain, BANG, "kernels.mlu", r"inputs\[2 \* \d+", r"\g<0> - 32", "NRAM overflow: bytes"),
        (chain, BANG, "kernels.mlu", r"__bang_add\(work", "__bang_add(in + 4", "misaligned"),
        (chain, BANG, "kernels.mlu", r"__sync\(\)", "__sync_cluster()", "Block tasks cannot wait"),
        (
            convolution,
            BANG,
            "kernels.mlu",
            r"keep_weights\(kept",
            r"\g<0> + 1",
            "copy .* misaligned",
        ),
        (
            convolution,
            BANG,
            "kernels.mlu",
            r"__sync_cluster",
            "__sync",
            "SRAM .* barrier is missing",
        ),
        (long_sum, BANG, "kernels.mlu", r"__sync_all\(\);", "", "GDRAM .* barrier is missing"),
        (long_sum, BANG, "kernels.mlu", r"__sync_all", r"if (taskId) \g<0>", "mismatched barrier"),
        (long_sum, BANG, "kernels.mlu", r"\{8(.*)Union2", r"{64\1Union16", "has 8 clusters"),
        (long_sum, BANG, "kernels.mlu", r"cnrtDim3_t\{8", "cnrtDim3_t{6", "dim.x is 6"),
        (chain, ASCEND, "kernels.asc", r"copy_in\(in,", "copy_in(in[1],", "copy is misaligned"),
        (chain, ASCEND, "kernels.asc", r"inputs, 2, ", "inputs, 2, 50 * ", "UB overflow"),
        (chain, ASCEND, "kernels.asc", r"inputs.EnQue\(in\);", "", "DeQue, with no EnQue"),
        (
            long_sum,
            ASCEND,
            "intrinsics.h",
            r"hand_over<HardEvent::V_S>\(\);",
            "",
            "sync is missing",
        ),
    ],
)
def test_the_simulator_catches(cli, tmp_path, make, target, file, pattern, replacement, complaint):
    project = make(cli, tmp_path, target)
    project.edit(file, pattern, replacement)
    done = project.start()
    assert done.returncode == 3
    assert re.search(complaint, done.stderr), done.stderr


@pytest.mark.parametrize("target", [BANG, ASCEND])
def test_two_buffers_hide_all_but_the_busiest_pipe(cli, tmp_path, target):
    (launch,), _ = chain(cli, tmp_path, target, rows=2048).run()
    assert launch.end - launch.start < 1.1 * max(launch.busy.values())
    assert sum(launch.busy.values()) > 1.1 * max(launch.busy.values())


def test_a_cluster_reads_its_weights_once(cli, tmp_path):
    products = []
    for name, target in [("union", BANG), ("block", changed_chip(tmp_path, "shared_bytes.*", ""))]:
        launches, _ = convolution(cli, tmp_path / name, target).run()
        products.append(max(launches, key=lambda launch: launch.bytes_read))
    union, block = products
    assert (union.union, block.union) == (1, 0)
    assert union.bytes_read < 0.75 * block.bytes_read


def test_a_reduction_spans_two_clusters(cli, tmp_path):
    project = long_sum(cli, tmp_path, BANG)
    (launch,), _ = project.run()
    assert (launch.union, launch.tasks) == (2, 8)
    assert "__sync_all();" in (project.folder / "kernels.mlu").read_text()
    assert re.search(r"NRAM bytes.*\n *kernel_0 +8 Union2 +[1-9]", project.table)


@pytest.mark.parametrize("target", [BANG, ASCEND])
def test_one_slice_is_uploaded_while_another_computes(cli, tmp_path, target):
    inputs, axes = {"x": normal(256, 4096)}, {"x": ["N", 4096]}
    launches, uploads = Project(cli, tmp_path, target, "y = Tanh(x)", inputs, open_axes=axes).run()
    assert len(launches) == len(uploads) == 4
    assert launches[0].start in uploads[1]


def test_a_profile_shows_the_pipes_as_estimates(cli):
    report = cli("profile", GOOD, "--inputs", GOOD_INPUTS, "--device", "mlu-sim").stdout
    assert all(words in report for words in ("estimates", "io pipe", "compute pipe", "upload"))


def test_names_stay_text_in_the_source(cli, tilewright, tmp_path):
    inputs = {"x": normal(3)}
    model = build("y = Relu(x)", inputs, opset=21)
    model.graph.node[0].name = 'a"\n#error ??/ */ \\'
    onnx.save(model, tmp_path / "model.onnx")
    result = tilewright.load(tmp_path / "model.onnx", device="mlu-sim").run(inputs)
    assert_same(result.values(), [np.maximum(inputs["x"], 0)])


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ("split c by 32 into co, ci  bind r to workers", None),
        ("split r by 3 into ro, ri  bind ro to workers", None),
        ("unroll k", "can only split, fuse and bind"),
        ("split k by 2 into ko, ki", "only rows and lanes"),
        ("split r by 999 into ro, ri  split c by 999 into co, ci", "do not fit"),
    ],
)
def test_a_users_schedule(cli, tmp_path, steps, complaint):
    inputs = {"x": normal(200, 500)}
    onnx.save(build("y = local.Smooth(x)", inputs, opset=21), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", **inputs)
    lines = steps.replace("  ", "\n")
    (tmp_path / "smooth.tw").write_text(f"""operator Smooth(x[R, C]) {{
      y[r < R, c < C] = sum[k < 4](x[r + k, c] else 0)
      schedule scratchpad {{\n{lines}\n}}\n}}""")
    (tmp_path / "config.toml").write_text('[[operators]]\nfile = "smooth.tw"')
    words = ["--inputs", tmp_path / "inputs.npz", "--config", tmp_path / "config.toml"]
    words += ["--device", "ascend-sim", "--save", tmp_path / "out.npz"]
    done = cli("run", tmp_path / "model.onnx", *words, status=2 if complaint else 0)
    if complaint:
        assert complaint in done.stderr
        assert "smooth.tw" in done.stderr
    else:
        padded = np.pad(inputs["x"], ((0, 3), (0, 0)))
        assert_same(
            np.load(tmp_path / "out.npz").values(), [sum(padded[k : k + 200] for k in range(4))]
        )


@pytest.mark.parametrize(
    ("pattern", "replacement", "complaint"),
    [
        ("reduction_clusters = 2", "reduction_clusters = 16", "wider than the card"),
        ("reduction_clusters = 2", "reduction_clusters = 3", "1, 2, 4, 8 or 16"),
        ("local_bytes", "lokal_bytes", "local_bytes"),
        ("local_bytes.*", "", "does not give 'local_bytes'"),
        ("640KB", "200", "cannot hold the smallest tiles"),
        ('"mtp_372"', '"x; rm"', "architecture"),
        ("cluster_cores = 4", "cluster_cores = 0", "cluster_cores"),
    ],
)
def test_a_wrong_description_is_refused(cli, tmp_path, pattern, replacement, complaint):
    target = changed_chip(tmp_path, pattern, replacement)
    assert complaint in cli("compile", GOOD, "--target", target, status=2).stderr


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--target", "bang:mtp_1"], "bang:mtp_372"),
        (["--target", BANG], "--device mlu-sim"),
        (["--device", "mlu-sim", "--target", ASCEND], "cannot run the target"),
        (["--device", "mlu-sim", "--memory-budget", "1MB"], "--memory-budget"),
    ],
)
def test_options_that_do_not_agree(cli, options, complaint):
    assert complaint in cli("run", GOOD, "--inputs", GOOD_INPUTS, *options, status=2).stderr


def test_a_missing_compiler_is_named(cli, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    done = cli("run", GOOD, "--inputs", GOOD_INPUTS, "--device", "mlu-sim", status=2)
    assert "no-such-compiler" in done.stderr
