"""MUSA source through a real front end: clang's CUDA mode, which mcc is built on.

The declarations in tests/musa_shim stand in for the SDK's. This shows that the source is valid in
the language. It says nothing of mcc's own back end.
"""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_models import build
from small_models import GOOD

ROOT = Path(__file__).resolve().parents[2]
SHIM = ROOT / "tests/musa_shim"
CLANG = "clang++-19"
STRICT = ["-fsyntax-only", "-Wall", "-Werror"]
ARCHITECTURES = {"mp_21": 210, "mp_22": 220, "mp_31": 310}
RANDOM = np.random.default_rng(21)

pytestmark = pytest.mark.skipif(not shutil.which(CLANG), reason=f"{CLANG} is missing")

FUNCTIONS = (
    "Sqrt Floor Ceil Round Exp Log Tanh Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh "
    "Abs Sign Softplus Elu"
).split()
NARROW = ["nbits_2bit", "float8_qdq", "fp16_layernorm_large", "qlinearconv_saturating_pairs"]


def read_kernels(source, architecture):
    # The mcc of older SDKs is clang 14, whose default is C++14.
    device = ["-x", "cuda", "--cuda-device-only", "-nocudainc", "-nocudalib", "-std=c++14"]
    shim = [
        f"-D__MUSA_ARCH__={ARCHITECTURES[architecture]}",
        "-include",
        SHIM / "kernel_language.h",
    ]
    # Printed source has helpers and variables that a kernel may not need.
    unused = ["-Wno-unused", "-Wno-unknown-cuda-version"]
    command = [CLANG, *device, *shim, *STRICT, *unused, source]
    return subprocess.run(command, capture_output=True, text=True)


def emit(cli, model, architecture, folder):
    """Returns the kernels' files."""
    target = ["--target", f"musa:{architecture}"]
    cli("compile", model, *target, "--emit-source", folder, "--no-expected")
    sources = sorted(folder.glob("*.mu"))
    assert sources
    return sources


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    """A model with an open batch, so that it has each kernel's algorithms for all sizes."""
    lines = {
        "product": "MatMul(x, w)",
        "rows": "LayerNormalization(x, scale)",
        "largest": "ReduceMax<keepdims = 0>(x, one)",
        "place": "ArgMax<axis = 1>(x)",
        "total": "ReduceSum(x)",
        "image": "Conv<pads = [1, 1, 1, 1]>(pixels, filters)",
        "pooled": "MaxPool<kernel_shape = [2, 2]>(pixels)",
        "found": "Gather(w, ids)",
        "scores": "MatMul(q, k)",
        "shares": "Softmax(scores)",
        "attention": "MatMul(shares, v)",
        "quotient": "Div(ids, ids)",
        "power": "Pow(ids, quotient)",
        "wide": "Cast<to = 11>(x)",
    }
    for start in ("x", "wide"):
        last = start
        for function in FUNCTIONS:
            lines[f"{start}_{function}"], last = f"{function}({last})", f"{start}_{function}"
        lines[f"{start}_pow"] = f"Pow({last}, {start})"
        lines[f"{start}_mod"] = f"Mod<fmod = 1>({start}_pow, {start})"
    for number in (2, 3, 4, 5, 6, 7, 9, 10, 12, 13, 16):
        lines[f"cast_{number}"] = f"Cast<to = {number}>(x_mod)"
    nodes = " ".join(f"{name} = {line}" for name, line in lines.items())
    outputs = " ".join(name for name in lines if not re.search(rf"[( ]{name}[,)]", nodes))
    inputs = {"x": normal(1, 128), "pixels": normal(1, 16, 8, 8), "ids": np.ones(1, np.int64)}
    inputs |= {"q": normal(1, 2, 1, 16), "k": normal(1, 2, 16, 1), "v": normal(1, 2, 1, 16)}
    axes = {name: ["N", *array.shape[1:]] for name, array in inputs.items()}
    axes |= {"q": ["N", 2, "Q", 16], "k": ["N", 2, 16, "K"], "v": ["N", 2, "K", 16]}
    weights = {"w": normal(128, 128), "scale": normal(128), "filters": normal(64, 16, 3, 3)}
    model = build(nodes, inputs, weights | {"one": [1]}, opset=21, outputs=outputs, open_axes=axes)
    path = tmp_path_factory.mktemp("musa") / "model.onnx"
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kind_of_kernel(cli, every_kind, tmp_path, architecture):
    sources = emit(cli, every_kind, architecture, tmp_path)
    text = "".join(source.read_text() for source in sources)
    kinds = {"map", "reduction", "split reduction", "rows", "GEMV", "GEMM", "large GEMM"}
    kinds |= {"attention", "attention of few rows"}
    assert kinds <= set(re.findall(r"// Kernel \d+: (.*)", text))
    assert "wait_until(COUNTER(" in (tmp_path / "tasks.mu").read_text()
    for source in sources:
        done = read_kernels(source, architecture)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_narrow_types(cli, tmp_path, architecture):
    for case in NARROW:
        model = ROOT / "tests/narrow" / case / "model.onnx"
        for source in emit(cli, model, architecture, tmp_path / case):
            done = read_kernels(source, architecture)
            assert done.returncode == 0, done.stderr


def test_the_host_program(cli, tmp_path):
    emit(cli, GOOD, "mp_21", tmp_path)
    definitions = ['-DSOURCE_DIR="."', '-DBINARY_DIR="."', '-DARCHITECTURE="mp_21"']
    command = [CLANG, "-std=c++17", *STRICT, *definitions, "-I", SHIM, tmp_path / "host.cpp"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_front_end_rejects_what_a_host_compiler_takes(cli, tmp_path):
    mistakes = {
        "rand();": r"call to __host__ function from __device__ function",
        "__shared__ int count = 1;": "initialization is not supported for __shared__ variables",
        "throw 1;": "cannot use 'throw' in __device__ function",
        "__shfl_xor_sync(~0U, thread, 1);": "undeclared identifier '__shfl_xor_sync'",
    }
    source = emit(cli, GOOD, "mp_21", tmp_path)[-1]
    first_function = r"DEVICE_FUNCTION void function_.*\n"
    text, count = re.subn(
        first_function, r"\g<0>" + "\n".join(mistakes), source.read_text(), count=1
    )
    assert count == 1
    source.write_text(text)
    done = read_kernels(source, "mp_21")
    assert done.returncode != 0
    for complaint in mistakes.values():
        assert complaint in done.stderr
