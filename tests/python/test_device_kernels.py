"""Where a GPU's machine code comes from: the compile cache, a .twm file, or cuBLASLt."""

import pickle

import numpy as np
import onnx
import pytest

from fake_tensors import Library
from onnx_models import build
from small_models import GOOD, assert_good_score, good_inputs, onnx_file
from tiny_decoders import decoder_file, random_text, request, whole_text

RANDOM = np.random.default_rng(8)
NEGATE = "g (float[3] x) => (float[3] y) { y = Neg(x) }"
ONES = {"x": np.ones(3, np.float32)}
# In the fake GPU's log.
COMPILES = {"cuda": "compile", "musa": "compile", "opencl": "clCreateProgramWithSource"}


@pytest.fixture
def cache(fake, tmp_path):
    fake.set("TILEWRIGHT_CACHE_MB", "100")
    fake.set("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/tilewright/programs"


@pytest.fixture
def compiles(tilewright, fake):
    """Loads and runs NEGATE, and says how many sources were compiled."""
    fake.set("TILEWRIGHT_OPENCL_LIBRARY", str(fake.library))

    def count(model, device="cuda", load=tilewright.load, **options):
        fake.take_log()
        assert load(model, device=device, **options).run(ONES)["y"].tolist() == [-1] * 3
        return fake.take_log().count(COMPILES[device])

    return count


def remove_compilers(fake):
    fake.set("TILEWRIGHT_NVRTC_LIBRARY", "/nowhere/libnvrtc.so")
    fake.set("TILEWRIGHT_MCC", "/nowhere/mcc")


@pytest.mark.parametrize("device", COMPILES)
def test_kernels_are_cached_and_damage_is_repaired(compiles, cache, fake, tmp_path, device):
    path = onnx_file(tmp_path, NEGATE)
    assert [compiles(path, device) for _ in range(2)] == [1, 0]
    for entry in cache.iterdir():
        content = bytearray(entry.read_bytes())
        content[len(content) // 2] ^= 1
        entry.write_bytes(content)
    assert compiles(path, device) == 1
    remove_compilers(fake)
    assert compiles(path, device) == 0


@pytest.mark.usefixtures("closed_gpu")
def test_the_key_has_the_compiler_and_the_architecture(compiles, cache, fake, tmp_path):
    path = onnx_file(tmp_path, NEGATE)
    assert compiles(path) == 1
    for variable, value in [("FAKE_GPU_NVRTC", "9"), ("FAKE_GPU_ARCH", "80")]:
        fake.set(variable, value)
        assert compiles(path) == 1
    assert compiles(path) == 0
    assert compiles(path, no_cache=True) == 1


def test_bytes_leave_nothing_in_the_cache(tilewright, cache, tmp_path):
    content = onnx_file(tmp_path, NEGATE).read_bytes()
    session = tilewright.InferenceSession(content, providers=["CUDAExecutionProvider"])
    assert session.run(None, ONES)[0].tolist() == [-1] * 3
    assert not list(cache.glob("*"))


@pytest.mark.parametrize("device", COMPILES)
def test_a_file_and_a_pickle_hold_the_kernels(tilewright, compiles, fake, tmp_path, device):
    model, saved = tilewright.load(onnx_file(tmp_path, NEGATE), device=device), tmp_path / "m.twm"
    model.save(saved)
    pickled = pickle.dumps(model)
    remove_compilers(fake)
    assert compiles(saved, device) == 0
    assert compiles(saved.read_bytes(), device, tilewright.load_compiled) == 0
    assert compiles(pickled, device, lambda content, device: pickle.loads(content)) == 0
    with pytest.raises(tilewright.Error, match=r"does not end in \.twm"):
        tilewright.load(saved.rename(tmp_path / "m.bin"), device=device)


def test_a_file_made_without_a_gpu_starts_without_a_compiler(cli, tilewright, fake, tmp_path):
    cli("compile", GOOD, "--target", "cuda:sm_90", "-o", tmp_path / "good.twm")
    tilewright.compile(decoder_file(tmp_path, "plain"), tmp_path / "d.twm", target="cuda:sm_90")
    remove_compilers(fake)
    assert_good_score(tilewright.load(tmp_path / "good.twm", device="cuda").run(good_inputs()))
    decoder, text = tilewright.load(tmp_path / "d.twm", target="cuda:sm_90"), random_text(1, 3)
    logits = decoder.run(request("plain", text, 0, 3), state=decoder.new_state())["logits"]
    np.testing.assert_allclose(logits, whole_text("plain", text)[0], atol=5e-3)


@pytest.mark.usefixtures("closed_gpu")
def test_a_file_whose_code_will_not_do_is_compiled_again(tilewright, compiles, fake, tmp_path):
    path, saved = onnx_file(tmp_path, NEGATE), tmp_path / "model.twm"
    tilewright.compile(path, saved, target="cuda:sm_90")
    fake.set("FAKE_GPU_WAVES", "1")
    with pytest.warns(UserWarning, match="needs more than this device has"):
        assert compiles(saved) == 1
    tilewright.compile(path, saved, device="opencl")
    fake.set("FAKE_GPU_FAIL", "clCreateProgramWithBinary:-42")
    assert compiles(saved, "opencl") == 1

    remove_compilers(fake)
    with pytest.warns(UserWarning, match="cannot open NVRTC.*compiled when they are loaded"):
        tilewright.compile(path, saved, target="cuda:sm_90", block_fusion="waves")
    fake.set("FAKE_GPU_WAVES", "")
    fake.set("TILEWRIGHT_NVRTC_LIBRARY", str(fake.library))
    assert compiles(saved) == 1
    tilewright.compile(path, saved, target="cuda:sm_90")
    remove_compilers(fake)
    fake.set("FAKE_GPU_FAIL", "ModuleLoadData:200")
    with pytest.raises(tilewright.Error, match="rejects the kernels.*; cannot open NVRTC"):
        compiles(saved)


# The smallest GEMM that fills the fake GPU with large tiles.
M, K, N = 1930, 32, 132
A, B, BIAS, REST = (RANDOM.standard_normal(s, np.float32) for s in [(M, K), (K, N), N, (M, N)])
PEDANTIC, TF32 = "matmul 69", "matmul 77"


@pytest.fixture
def gemm(tilewright, fake, tmp_path):
    """Loads a model of one large GEMM, with the fake cuBLASLt at hand."""
    fake.set("TILEWRIGHT_CUBLASLT_LIBRARY", str(fake.library))

    def load(nodes="y = MatMul(a, b)", inputs=None, constants=None, **options):
        constants = {"b": B} if constants is None else constants
        axes = {} if inputs else {"a": ["M", K]}
        built = build(nodes, inputs or {"a": A}, constants, opset=21, open_axes=axes)
        onnx.save(built, tmp_path / "gemm.onnx")
        return tilewright.load(tmp_path / "gemm.onnx", device="cuda", **options)

    return load


def products(fake):
    return [line for line in fake.take_log() if line.startswith("matmul")]


def assert_near(got, expected, tolerance=2e-5):
    np.testing.assert_allclose(got, expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(
    ("nodes", "inputs", "constants", "expected", "call"),
    [
        ("y = Gemm(a, b, c)", {"a": A}, {"b": B, "c": BIAS}, A @ B + BIAS, PEDANTIC + " bias"),
        ("y = MatMul(a, b)", {"a": A.reshape(10, -1, K), "b": B}, {}, A @ B, PEDANTIC),
        (
            "p = Gemm<transA = 1>(a, b, c)  q = Add(p, r)  y = Relu(q)",
            {"a": A.T.copy(), "r": REST},
            {"b": B, "c": BIAS},
            np.maximum(A @ B + BIAS + REST, 0),
            PEDANTIC,
        ),
    ],
    ids=["bias", "fed", "epilogue"],
)
def test_the_faster_library_is_used(gemm, fake, nodes, inputs, constants, expected, call):
    model, cuda = gemm(nodes, inputs, constants), Library(fake.library)
    assert_near(model.run(inputs)["y"].reshape(M, N), expected)
    assert len(products(fake)) > 1
    for _ in range(2):
        shared = {name: cuda.tensor(value) for name, value in inputs.items()}
        assert_near(model.run(shared)["y"].numpy().reshape(M, N), expected)
        assert products(fake) == [call]
    cuda.close()


@pytest.mark.parametrize(("speed", "calls"), [("fast", [PEDANTIC]), ("slow", [])])
def test_timing_chooses_and_the_cache_keeps_it(gemm, cache, fake, speed, calls):
    fake.set("FAKE_GPU_BLAS", speed)
    assert_near(gemm().run({"a": A})["y"], A @ B)
    assert len(products(fake)) > 1
    model = gemm()
    assert_near(model.run({"a": A[1:]})["y"], A[1:] @ B)
    assert products(fake) == calls
    assert_near(model.run({"a": A[:9]})["y"], A[:9] @ B)
    assert products(fake) == []


@pytest.mark.parametrize(
    ("variable", "value", "notice"),
    [
        ("FAKE_GPU_BLAS", "wrong", "cuBLASLt's results differ"),
        ("FAKE_GPU_BLAS", "rounds", "cuBLASLt's results differ"),
        ("FAKE_GPU_FAIL", "cublasLtMatmul:13", "cannot try cuBLASLt: cublasLtMatmul failed"),
        ("FAKE_GPU_FAIL", "cublasLtCreate:1", "cublasLtCreate failed.*doing without"),
        ("TILEWRIGHT_CUBLASLT_LIBRARY", "/nowhere/lib.so", "cannot open cuBLASLt.*doing without"),
    ],
)
def test_a_library_at_fault_is_left_out(gemm, fake, variable, value, notice):
    fake.set(variable, value)
    with pytest.warns(UserWarning, match=notice):
        assert_near(gemm().run({"a": A})["y"], A @ B)


def test_a_library_without_an_algorithm_is_left_out(gemm, fake):
    fake.set("FAKE_GPU_BLAS", "none")
    assert_near(gemm().run({"a": A})["y"], A @ B)
    assert products(fake) == []


def test_the_library_rounds_when_asked_and_a_file_holds_its_epilogue(
    tilewright, gemm, fake, tmp_path
):
    gemm("p = MatMul(a, b)  y = Relu(p)", precision="tf32").save(tmp_path / "gemm.twm")
    remove_compilers(fake)
    model = tilewright.load(tmp_path / "gemm.twm", device="cuda")
    assert_near(model.run({"a": A})["y"], np.maximum(A @ B, 0), 3e-2)
    assert products(fake) == [TF32] * 5


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_the_library_takes_the_factors_that_tensor_cores_do(gemm, fake, precision):
    model = gemm("p = MatMul(a, b)  y = Relu(p)", precision=precision)
    assert_near(model.run({"a": A})["y"], np.maximum(A @ B, 0), 0.1)
    assert products(fake) == ["matmul 68"] * 5


def test_the_library_multiplies_float16_inputs(gemm, fake):
    a, b = np.float16(A), np.float16(B)
    y = gemm(inputs={"a": a, "b": b}, constants={}).run({"a": a, "b": b})["y"]
    assert_near(y, np.float32(a) @ np.float32(b), 2e-3)
    assert products(fake) == ["matmul 68"] * 5
