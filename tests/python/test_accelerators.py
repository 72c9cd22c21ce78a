"""Projects for Cambricon and Ascend chips, and the simulators that judge them."""

import re

import numpy as np
import onnx
import pytest

import check_cases
from accelerator_projects import ASCEND, BANG, KIT, ROOT, Project, normal
from check_accelerators import cached_compiler, device_of
from onnx_models import assert_same, build
from small_models import GOOD, GOOD_INPUTS


@pytest.fixture(autouse=True)
def compiler(monkeypatch):
    monkeypatch.setenv("CXX", cached_compiler())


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
    path.write_text(re.sub(pattern, replacement, (KIT / "chips/mtp_372.toml").read_text(), count=1))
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
        (long_sum, BANG, "kernels.mlu", r"__sync_all_ipu\(\)", "", "GDRAM .* barrier is missing"),
        (
            long_sum,
            BANG,
            "kernels.mlu",
            r"__sync_all_ipu",
            r"if (taskId) \g<0>",
            "mismatched barrier",
        ),
        (long_sum, BANG, "kernels.mlu", r"\{8(.*)Union2", r"{64\1Union16", "has 8 clusters"),
        (long_sum, BANG, "kernels.mlu", r"cnrtDim3_t\{8", "cnrtDim3_t{6", "dim.x is 6"),
        (chain, ASCEND, "kernels.asc", r"copy_in\(in,", "copy_in(in[1],", "copy is misaligned"),
        (chain, ASCEND, "kernels.asc", r"inputs, 2, ", "inputs, 2, 50 * ", "UB overflow"),
        (chain, ASCEND, "kernels.asc", r"inputs.EnQue\(in\);", "", "DeQue, with no EnQue"),
        (chain, ASCEND, "kernels.asc", " __vector__", "", "must be marked __vector__"),
        (chain, ASCEND, "kernels.asc", "__vector__", "__mix__(1, 2)", "two cores write the same"),
        (chain, ASCEND, "kernels.asc", "__vector__", "__cube__", "neither UB nor a vector unit"),
        (convolution, ASCEND, "kernels.asc", "__cube__", "__vector__", "needs a __cube__ kernel"),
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


@pytest.mark.parametrize("target", [BANG, "bang:mtp_592", ASCEND])
@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_narrow_products_run_on_the_matrix_unit(cli, tmp_path, target, dtype):
    rows, depth, columns = 70, 1100, 150
    a, b = normal(rows, depth), normal(depth, columns)
    if dtype == np.int8:
        a, b = (np.clip(100 * x, -128, 127) for x in (a, b))
        a[0], b[:, 0] = -128, -128  # This sum does not fit a float's digits.
        a[0, 0], b[0, 0] = 1, 1
    nodes = "y = MatMulInteger(x, w)" if dtype == np.int8 else "y = MatMul(x, w)"
    project = Project(cli, tmp_path, target, nodes, {"x": a.astype(dtype)}, {"w": b.astype(dtype)})
    launches, _ = project.run(atol=0.05)
    scalar, _, matrix = np.sum([launch.work for launch in launches], axis=0)
    assert matrix >= rows * depth * columns > 100 * scalar
    call = {
        (BANG, np.float16): r"__bang_half2float(.|\n)*__bang_matmul\(",
        ("bang:mtp_592", np.float16): r"__bang_matmul\(.*view<half>",
        (ASCEND, np.float16): "Cube<half, float>",
        (ASCEND, np.int8): "Cube<i8, i32>",
    }.get((target, dtype), r"__bang_conv\(")
    assert re.search(call, next(project.folder.glob("kernels.*")).read_text())


@pytest.mark.parametrize(
    ("target", "dtype"), [("bang:mtp_270", np.int8), (BANG, np.uint8), (ASCEND, np.uint8)]
)
def test_sums_of_bytes_are_exact_where_floats_carry_them(cli, tmp_path, target, dtype):
    most = np.iinfo(dtype).max
    x, w = ((most - abs(3 * normal(*shape))).astype(dtype) for shape in [(9, 1500), (1500, 70)])
    launches, _ = Project(
        cli, tmp_path, target, "y = MatMulInteger(x, w)", {"x": x}, {"w": w}
    ).run()
    assert sum(launch.work[2] for launch in launches) >= 9 * 1500 * 70


@pytest.mark.parametrize("target", [BANG, ASCEND])
def test_a_padded_batch_is_transposed_by_vectors(cli, tmp_path, target):
    nodes = "t = Transpose<perm = [0, 2, 3, 1]>(x)  y = Pad(t, pads)"
    inputs, pads = {"x": normal(3, 70, 9, 11)}, {"pads": np.int64([0, 1, 2, 0] * 2)}
    launches, _ = Project(cli, tmp_path, target, nodes, inputs, pads).run()
    assert sum(launch.work[0] for launch in launches) < inputs["x"].size / 10


def test_a_description_is_held_to_the_vendors_limits(cli, tmp_path):
    description = (KIT / "chips/dav-3510.toml").read_text().replace("248KB", "256KB")
    (tmp_path / "chip.toml").write_text(description.replace("cores = 2", "cores = 1"))
    project = chain(cli, tmp_path, f"ascend:{tmp_path}/chip.toml")
    assert f"20, 1, {248 << 10}," in (project.folder / "simulator/chip.cpp").read_text()


def test_the_cube_reads_main_memory_in_large_tiles(cli, tmp_path):
    inputs, weights = {"x": normal(640, 384)}, {"w": normal(384, 512) / 16}
    (launch,), _ = Project(cli, tmp_path, ASCEND, "y = MatMul(x, w)", inputs, weights).run()
    scalar, vector, matrix = launch.work
    assert (vector, matrix, launch.bytes_written) == (0, 640 * 384 * 512, 4 * 640 * 512)
    assert scalar < 1000
    # Tiles of 64 by 64 would read an eighth of a byte for each multiply-add.
    assert launch.bytes_read < matrix / 12


def test_precision_f16_rounds_the_factors(cli, tmp_path):
    x, w = normal(256, 96), normal(96, 256)
    onnx.save(build("y = MatMul(x, w)", {"x": x}, {"w": w}, opset=21), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", x=x)
    words = ["--inputs", tmp_path / "in.npz", "--save", tmp_path / "out.npz", "--precision", "f16"]
    cli("run", tmp_path / "model.onnx", *words, "--device", "ascend-sim")
    x, w = (factor.astype(np.float16).astype(np.float32) for factor in (x, w))
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], x @ w, atol=2e-5)


def test_the_depthwise_example_runs_on_ascend(cli, tmp_path):
    x, w = normal(2, 9, 14, 200), normal(3, 3, 200, 1)
    node = 'y = local.DepthwiseConv2dNative<strides = [1, 1, 1, 1], padding = "SAME">(x, w)'
    onnx.save(build(node, {"x": x}, {"w": w}, opset=21), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", x=x)
    example = ROOT / "examples/custom_operators/depthwise.tw"
    (tmp_path / "config.toml").write_text(f'[[operators]]\nfile = "{example}"')
    words = ["--inputs", tmp_path / "in.npz", "--config", tmp_path / "config.toml"]
    words += ["--device", "ascend-sim", "--save", tmp_path / "out.npz"]
    cli("run", tmp_path / "model.onnx", *words, "--dump-ir", tmp_path / "ir")
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    y = sum(padded[:, i : i + 9, j : j + 14] * w[i, j, :, 0] for i, j in np.ndindex(3, 3))
    assert_same(np.load(tmp_path / "out.npz").values(), [y])
    assert "by 128 and 9 steps" in next((tmp_path / "ir").glob("*kernels-*")).read_text()


@pytest.mark.parametrize("target", [BANG, ASCEND])
def test_a_run_reports_its_bytes_and_its_scalar_share(cli, tmp_path, monkeypatch, target):
    x = normal(100, 64)
    model = build("y = Sin(x)  z = Abs(x)", {"x": x}, opset=21, outputs="y z")
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", x=x)
    monkeypatch.setenv("SIM_REPORT", str(tmp_path / "report"))
    words = ["--inputs", tmp_path / "in.npz", "--device", device_of(target)]
    cli("run", tmp_path / "model.onnx", *words)
    kind, *numbers = (tmp_path / "report").read_text().splitlines()[-1].split()
    read, written, scalar, vector, matrix, percent = map(float, numbers)
    assert (kind, written, vector, matrix) == ("total", 2 * x.nbytes, x.size, 0)
    assert x.nbytes <= read < 2.1 * x.nbytes
    assert 2 * x.size <= scalar < 2.1 * x.size
    assert percent == pytest.approx(100 * scalar / (scalar + vector), abs=1e-3)


def test_an_unlisted_architecture_has_the_nearest_ones_intrinsics(cli, tmp_path):
    inputs = {"x": normal(64), "z": normal(64)}
    target = changed_chip(tmp_path, '"mtp_372"', '"mtp_613"')
    project = Project(cli, tmp_path, target, "y = Div(x, z)", inputs)
    assert "__bang_div(" in (project.folder / "kernels.mlu").read_text()
    assert "--bang-mlu-arch=mtp_613" in (project.folder / "CMakeLists.txt").read_text()


def test_a_reduction_spans_two_clusters(cli, tmp_path):
    project = long_sum(cli, tmp_path, BANG)
    (launch,), _ = project.run()
    assert (launch.union, launch.tasks) == (2, 8)
    assert "__sync_all_ipu();" in (project.folder / "kernels.mlu").read_text()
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
