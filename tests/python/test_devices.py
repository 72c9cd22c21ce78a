"""GPUs through the command: OpenCL on whatever is installed, and CUDA and MUSA on a fake GPU."""

import ctypes.util
import json
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest

import check_cases
from onnx_models import assert_same, build, runtime_results
from small_models import BAD_INPUTS, GOOD, GOOD_INPUTS, assert_good_score, good_inputs, onnx_file

ROOT = Path(__file__).resolve().parents[2]
RANKER = ROOT / "examples/ranker"
MLP = ROOT / "tests/traps/prime_sizes_mlp"
FAKE_COMPILER = ROOT / "tests/fake_gpu/compiler.sh"
RANDOM = np.random.default_rng(6)

needs_nvrtc = pytest.mark.skipif(not ctypes.util.find_library("nvrtc"), reason="NVRTC is missing")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is missing")


def fault_of(binary, case, *options):
    run = [str(binary), "run", str(check_cases.model_in(case)), *options]
    return check_cases.check(run, next(case.glob("inputs*.npz")), 300)


@pytest.mark.parametrize(
    "trap", ["prime_sizes_mlp", "argmin_after_relu", "inplace_residual_inside_concat"]
)
def test_traps_on_opencl(binary, trap):
    for form in ("persistent", "waves"):
        options = ["--device", "opencl", "--block-fusion", form]
        assert fault_of(binary, ROOT / "tests/traps" / trap, *options) is None


def test_a_long_routine_finds_its_arguments_on_opencl(tilewright, tmp_path):
    # Winograd's transforms are longer than a compiler would inline unasked.
    inputs = {"x": RANDOM.standard_normal((1, 256, 14, 14), np.float32)}
    weights = {"w": RANDOM.standard_normal((256, 256, 3, 3), np.float32) / 48}
    path = tmp_path / "model.onnx"
    onnx.save(build("y = Conv<pads = [1, 1, 1, 1]>(x, w)", inputs, weights, opset=21), path)
    assert tilewright.verify(path, inputs=inputs, device="opencl", relaxed_math=True)["ok"]


@pytest.mark.parametrize(("device", "architecture"), [("cuda", "90"), ("musa", "21")])
def test_the_ranker_is_one_launch_of_resident_blocks(binary, fake, device, architecture):
    fake.set("FAKE_GPU_ARCH", architecture)
    assert fault_of(binary, RANKER, "--device", device) is None
    log = fake.take_log()
    assert [line for line in log if line.startswith("launch")] == ["launch 3"]
    assert sum(" pinned " in line for line in log) == 2
    assert log[-1] == "close 0"


@pytest.mark.usefixtures("closed_gpu")
def test_waves_are_replayed_as_a_graph_and_allocate_nothing(tilewright, fake):
    fake.set("FAKE_GPU_WAVES", "1")
    model = tilewright.load(MLP / "model.onnx", device="cuda")
    inputs, expected = dict(np.load(MLP / "inputs.npz")), np.load(MLP / "expected.npz").values()
    model.run(inputs)
    fake.take_log()
    assert_same(model.run(inputs).values(), expected)
    steps = " ".join(line.split()[0] for line in fake.take_log())
    assert re.fullmatch("replay upload (launch ){2,}download", steps)


def test_a_large_batch_goes_in_slices_on_several_queues(tilewright, fake, tmp_path):
    graph = """g (float[N, 8192] x, int64[N] ids) => (float[N] y)
               <float[3] table = {1, 2, 3}, int64 first = {0}>
               { a = Gather<axis = 1>(x, first)  b = Gather(table, ids)  y = Add(a, b) }"""
    model = tilewright.load(onnx_file(tmp_path, graph), device="cuda")
    x, ids = RANDOM.random((530, 8192), np.float32), RANDOM.integers(0, 3, 530)
    np.testing.assert_allclose(model.run({"x": x, "ids": ids})["y"], x[:, 0] + ids + 1, rtol=1e-6)
    uploads = [line.split()[2] for line in fake.take_log() if line.startswith("upload pinned")]
    assert (len(uploads), len(set(uploads))) == (4, 3)
    ids[500] = 3
    with pytest.raises(tilewright.Error, match="index 3 at position 500 is outside"):
        model.run({"x": x, "ids": ids})


def test_profile_and_verify_work_on_a_device(cli, fake, tmp_path):
    options = [GOOD, "--inputs", GOOD_INPUTS, "--device", "cuda"]
    cli("verify", *options, "--expected", BAD_INPUTS / "expected-good.npz")
    report = cli("profile", *options).stdout
    assert all(word in report for word in ("on Fake GPU", "MatMul", "upload", "download"))


def test_tuning_a_device_changes_its_tiles_and_no_bit(tilewright, fake, tmp_path):
    inputs = {"x": RANDOM.standard_normal((40, 480), np.float32)}
    weights = {"w": RANDOM.standard_normal((480, 72), np.float32)}
    path, database = tmp_path / "model.onnx", tmp_path / "tuning.db"
    onnx.save(build("y = MatMul(x, w)", inputs, weights, opset=21), path)
    options = {"device": "cuda", "tuning_db": database}
    report = tilewright.tune(path, budget=0.001, dump_ir=tmp_path / "plain", **options)
    assert (report["kernels"], report["wrong_candidates"]) == (1, 0)

    (keys,) = (tmp_path / "plain").glob("*tuning_keys*")
    machine, kernel = re.search(r"tuned as '(.*)' '(.*)'", keys.read_text()).groups()
    with closing(sqlite3.connect(database)) as connection, connection:
        for pick in [("thread_rows", 4), ("thread_columns", 8), ("fetched_floats", 8)]:
            row = (tilewright.__version__, machine, kernel, *pick)
            connection.execute("INSERT OR REPLACE INTO picks VALUES (?, ?, ?, ?, ?)", row)
    tuned = tilewright.load(path, dump_ir=tmp_path / "tuned", **options).run(inputs)["y"]
    assert "float sums[4][8]" in next((tmp_path / "tuned").glob("*tasks*")).read_text()
    np.testing.assert_array_equal(tuned, tilewright.load(path, device="cuda").run(inputs)["y"])


def test_a_compiled_file_runs_on_any_device(cli, tilewright, fake, tmp_path):
    path = tmp_path / "model.twm"
    cli("compile", GOOD, "-o", path)
    assert_good_score(tilewright.load(path, device="cuda").run(good_inputs()))
    assert "launch 1" in fake.take_log()
    cli("compile", GOOD, "--target", "cuda:sm_80", "-o", path)
    for device, here in [("cuda", "cuda:0 is cuda:sm_90"), ("cpu", "this machine is cpu")]:
        with pytest.warns(UserWarning, match=f"holds code for cuda:sm_80, and {here}"):
            assert_good_score(tilewright.load(path, device=device).run(good_inputs()))
    assert "launch 1" in fake.take_log()


def test_a_bad_id_is_reported_as_on_the_cpu(cli, fake):
    run = ["run", GOOD, "--inputs", BAD_INPUTS / "inputs-id-too-large.npz"]
    assert cli(*run, "--device", "cuda", status=2).stderr == cli(*run, status=2).stderr


@pytest.mark.parametrize(
    ("device", "failure", "message"),
    [
        ("cuda", "Init:100", "finds no device"),
        ("musa", "Init:100", "finds no device: muInit"),
        ("cuda", "MemAlloc:2", "cuda:0 is out of memory"),
        ("musa", "MemAlloc:2:3", "musa:0 is out of memory"),
        ("cuda", "MemHostAlloc:2", "cuda:0 is out of memory"),
        ("cuda", "ModuleLoadData:209", "for another architecture: cuModuleLoadData failed"),
        ("musa", "ModuleLoadData:209", "musa:0 cannot run kernels that are for another arch"),
        ("cuda", "ModuleLoadData:200", "the driver of cuda:0 rejects the kernels"),
        ("cuda", "DevicePrimaryCtxRetain:46", "cuda:0 is busy or unavailable"),
        ("cuda", "LaunchKernel:701", "cuLaunchKernel failed"),
        ("cuda", "StreamSynchronize:700:3", "is lost to this process: cuStreamSynchronize failed"),
        ("cuda", "LaunchKernel:214", "cuda:0 is lost to this process"),
        ("musa", "StreamSynchronize:719:3", "musa:0 is lost to this process"),
        ("cuda:1", "", "the last is cuda:0"),
        ("cuda:x", "", "give a device's number"),
    ],
)
def test_a_failure_is_explained_and_leaks_nothing(cli, fake, device, failure, message):
    fake.set("FAKE_GPU_FAIL", failure)
    assert message in cli("run", GOOD, "--inputs", GOOD_INPUTS, "--device", device, status=2).stderr
    assert fake.take_log()[-1:] in ([], ["close 0"])


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("clCreateBuffer:-4", "opencl:0 is out of memory: clCreateBuffer"),
        ("clEnqueueNDRangeKernel:-5", "opencl:0 is out of memory or other resources"),
        ("clFinish:-36", "opencl:0 is lost to this process: clFinish"),
    ],
)
def test_a_failure_of_opencl_is_explained(cli, fake, failure, message):
    fake.set("TILEWRIGHT_OPENCL_LIBRARY", str(fake.library))
    fake.set("FAKE_GPU_FAIL", failure)
    run = ["run", GOOD, "--inputs", GOOD_INPUTS, "--device", "opencl"]
    assert message in cli(*run, status=2).stderr


@pytest.mark.parametrize("device", [[], ["--device", "cuda"]])
def test_another_architecture_is_refused(cli, fake, device):
    error = cli("run", GOOD, "--inputs", GOOD_INPUTS, "--target", "cuda:sm_80", *device, status=2)
    assert "is for cuda:sm_80, but cuda:0" in error.stderr
    assert "--target cuda:sm_90" in error.stderr


@pytest.mark.parametrize("target", ["cuda", "cuda:90", "musa:mp_21 -o x", "opencl:sm_90"])
def test_a_target_needs_an_architecture(cli, target):
    assert "name the architecture" in cli("compile", GOOD, "--target", target, status=2).stderr


def test_devices_says_what_is_there_and_why_not(cli, fake):
    fake.set("TILEWRIGHT_OPENCL_LIBRARY", "/nowhere/libOpenCL.so")
    fake.set("TILEWRIGHT_MCC", "/nowhere/mcc")
    present, missing = cli("devices").stdout.split("Not usable")
    assert re.search(r"cuda:0 +cuda:sm_90 +Fake GPU", present)
    assert "musa: cannot run '/nowhere/mcc'" in missing
    assert "opencl: cannot open the OpenCL loader" in missing


def test_what_has_no_kernel_runs_on_the_host(cli, tilewright, fake, tmp_path):
    graph = """g (float[N, 5] x) => (float[N, 2] y) <int64[1] k = {2}>
               { a = Neg(x)  [top] b, i = TopK(a, k)  y = Exp(b) }"""
    path = onnx_file(tmp_path, graph)
    on_host = json.loads(cli("inspect", path, "--json", "--device", "cuda").stdout)["on_host"]
    assert on_host == ["TopK 'top'"]
    assert "No node runs on the host" in cli("inspect", GOOD, "--device", "cuda").stdout
    x = RANDOM.random((3, 5), np.float32)
    result = tilewright.load(path, device="cuda").run({"x": x})
    assert_same(result.values(), [np.exp(-np.sort(x)[:, :2])])
    refusal = cli("compile", path, "--target", "cuda:sm_90", "--emit-source", tmp_path, status=2)
    assert "cannot run TopK 'top'" in refusal.stderr


def test_a_recurrent_layer_is_unrolled_into_one_launch(tilewright, fake, tmp_path):
    inputs = {"x": RANDOM.random((6, 2, 5), np.float32)}
    weights = {
        name: RANDOM.random((2, 32, k), np.float32) - 0.5 for name, k in [("w", 5), ("r", 8)]
    }
    nodes = 'y, h = LSTM<hidden_size = 8, direction = "bidirectional">(x, w, r)'
    model = build(nodes, inputs, weights, opset=21, outputs="y h", open_axes={"x": [6, "N", 5]})
    onnx.save(model, tmp_path / "model.onnx")
    results = tilewright.load(tmp_path / "model.onnx", device="cuda").run(inputs)
    assert_same(results.values(), runtime_results(model, inputs))
    assert sum(line.startswith("launch") for line in fake.take_log()) == 1


def scheduled_product(tilewright, folder, steps):
    a, b = RANDOM.random((7, 19), np.float32), RANDOM.random((19, 21), np.float32)
    nodes, inputs = "p = local.Op(a, b)  y = Neg(p)", {"a": a, "b": b}
    onnx.save(build(nodes, inputs, opset=21, open_axes={"a": ["N", 19]}), folder / "model.onnx")
    source = "operator Op(a, b) { y[m, n] = sum[k](a[m, k] * b[k, n]) " + steps + " }"
    model = tilewright.load(folder / "model.onnx", operators={"source": source}, device="cuda")
    assert_same(model.run(inputs).values(), [-(a @ b)])


@pytest.mark.parametrize(
    ("steps", "blocks"),
    [
        ("schedule cpu { reorder n, m }", 1),
        ("schedule gpu { bind m to workers }", 7),
        ("schedule gpu { fuse m, n into p  split p by 50 into po, pi  bind po to workers }", 3),
        ("""schedule gpu { split m by 2 into mo, mi  split n by 16 into no, ni
            split k by 4 into ko, ki
            reorder mo, no, ni, ko, ki, mi  unroll ki, mi  bind mo, no to workers
            bind ni to threads }""", 8),
    ],
)  # fmt: skip
def test_a_users_schedule_is_followed(tilewright, fake, tmp_path, steps, blocks):
    scheduled_product(tilewright, tmp_path, steps)
    assert f"launch {blocks}" in fake.take_log()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("bind k to threads", "belongs to the reduction"),
        ("reorder k, n", "stands inside the reduction"),
        ("stage b at n", "cannot stage"),
    ],
)
def test_a_schedule_that_a_gpu_cannot_follow_is_refused(tilewright, fake, tmp_path, steps, message):
    with pytest.raises(tilewright.Error, match=message):
        scheduled_product(tilewright, tmp_path, f"schedule gpu {{ {steps} }}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "f16"}, "'cpu' cannot multiply in f16"),
        ({"precision": "f16", "target": "cuda:sm_75"}, "cuda:sm_75 has no tensor cores"),
        ({"precision": "tf32", "device": "opencl"}, "opencl:cl_1_2 has no tensor cores"),
        ({"precision": "f8", "target": "cuda:sm_90"}, "give f32, tf32, f16 or bf16"),
    ],
)
def test_a_precision_that_the_device_lacks_is_refused(tilewright, options, message):
    with pytest.raises(tilewright.Error, match=message):
        tilewright.load(GOOD, **options).run(good_inputs())


@needs_nvrtc
@pytest.mark.parametrize("precision", ["f32", "tf32", "f16"])
def test_nvrtc_compiles_without_spills(cli, precision):
    options = ["--target", "cuda:sm_80", "--precision", precision]
    report = cli("compile", MLP / "model.onnx", *options).stdout
    assert " 0 bytes spill stores" in report
    assert not re.search(r"[1-9]\d* bytes spill", report)


@needs_nvrtc
def test_an_architecture_that_nvrtc_lacks_is_named(cli):
    assert (
        "cannot compile for sm_11"
        in cli("compile", GOOD, "--target", "cuda:sm_11", status=2).stderr
    )


def test_an_older_nvrtc_compiles_what_the_newest_cannot(binary, cli, fake, tmp_path):
    shutil.copy(fake.library, tmp_path / "libnvrtc.so.13")
    shutil.copy(fake.library, tmp_path / "libnvrtc.so.12")
    fake.set("LD_LIBRARY_PATH", str(tmp_path))
    fake.set("FAKE_GPU_ARCH", "70")
    fake.set("TILEWRIGHT_NVRTC_LIBRARY", "")
    assert fault_of(binary, MLP, "--device", "cuda") is None
    fake.set("TILEWRIGHT_NVRTC_LIBRARY", "libnvrtc.so.13")
    refusal = cli("compile", GOOD, "--target", "cuda:sm_70", status=2).stderr
    assert "'libnvrtc.so.13' cannot compile for sm_70" in refusal


def emit_and_build(cli, folder, target, *definitions):
    cli("compile", GOOD, "--inputs", GOOD_INPUTS, "--target", target, "--emit-source", folder)
    for command in (["-G", "Ninja", "-S", folder, "-B", folder, *definitions], ["--build", folder]):
        subprocess.run(["cmake", *command], check=True, capture_output=True)


def check_host_program(folder):
    usage = subprocess.run([folder / "host"], capture_output=True, text=True).stdout
    for file, name in re.findall(r"(input\d+\.bin): '(.*)'", usage):
        good_inputs()[name].tofile(folder / file)
    subprocess.run([folder / "host", folder], check=True)
    expected = np.load(BAD_INPUTS / "expected-good.npz")["score"]
    score = np.fromfile(folder / "output0.bin", np.float32).reshape(expected.shape)
    assert_good_score({"score": score})


def test_an_opencl_project_stands_alone(cli, tmp_path):
    emit_and_build(cli, tmp_path, "opencl:cl_1_2")
    check_host_program(tmp_path)


@pytest.mark.parametrize("target", ["cuda:sm_90", "musa:mp_21"])
def test_a_project_runs_on_the_fake_gpu(cli, fake, tmp_path, target):
    definitions = [f"-DDEVICE_COMPILER={FAKE_COMPILER}", f"-DDRIVER_LIBRARY={fake.library}"]
    definitions.append(f"-DDRIVER_INCLUDE={FAKE_COMPILER.parent}/include")
    emit_and_build(cli, tmp_path, target, *definitions, f"-DCMAKE_CXX_FLAGS=-I{ROOT}/src")
    fake.set("FAKE_GPU_ARCH", target[-2:])
    check_host_program(tmp_path)
    fake.set("FAKE_GPU_ARCH", "75")
    refusal = subprocess.run([tmp_path / "host", tmp_path], capture_output=True, text=True)
    assert f"are for {target[5:]}, but the device is {target[5:8]}75" in refusal.stderr


@needs_nvcc
def test_a_cuda_project_builds_with_the_toolkit(cli, tmp_path):
    emit_and_build(cli, tmp_path, "cuda:sm_90")
    assert (tmp_path / "tasks.bin").read_bytes().startswith(b"\x7fELF")
