#!/usr/bin/env python3
"""Check what NVRTC makes of the CUDA kernels, without a GPU.

    scripts/check_cuda_code.py build/tilewright [MODEL ...] [--precision f32 f16]

For sm_80 and sm_90, no kernel of the models may spill, and the main loop of a 2048-cubed float16
product must be mostly tensor cores. It needs NVRTC, `onnx` and `nvidia-cuda-nvdisasm`.
"""

import argparse
import ctypes
import ctypes.util
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path

import onnx

ARCHITECTURES = ("sm_80", "sm_90")
LEAST_HMMA = 0.4
MOST_MOVES = 0.1

PRODUCT = """<ir_version: 9, opset_import: ["" : 21]>
product (float16[2048,2048] a, float16[2048,2048] b) => (float16[2048,2048] c) { c = MatMul(a, b) }
"""


def output_of(*words: str | Path) -> str:
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{words[0]} failed: {done.stderr}")
    return done.stdout


def find_nvdisasm() -> str | None:
    packaged = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/nvdisasm")
    return shutil.which("nvdisasm") or next(map(str, packaged), None)


def compile_with_nvrtc(source: Path, architecture: str) -> bytes:
    """The cubin, compiled with the options that Tilewright gives."""
    nvrtc = ctypes.CDLL(ctypes.util.find_library("nvrtc") or "libnvrtc.so")

    def call(name: str, *arguments: object) -> None:
        if status := getattr(nvrtc, f"nvrtc{name}")(*arguments):
            raise RuntimeError(f"nvrtc{name} failed with error {status}")

    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    options = [f"--gpu-architecture={architecture}".encode(), b"--fmad=false"]
    call("CreateProgram", ctypes.byref(program), source.read_bytes(), b"kernels.cu", 0, None, None)
    call("CompileProgram", program, len(options), (ctypes.c_char_p * len(options))(*options))
    call("GetCUBINSize", program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    call("GetCUBIN", program, cubin)
    call("DestroyProgram", ctypes.byref(program))
    return cubin.raw


def main_loop(sass: str) -> Counter[str]:
    """Count the instructions of the loop that holds the most HMMA. Every move counts as MOV."""
    opcodes: list[str] = []
    labels: dict[str, int] = {}
    loops = []
    for line in sass.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(opcodes)
        elif found := re.match(r"\s*/\*\w+\*/\s+(?:@\S+\s+)?([\w.]+)", line):
            opcodes.append("MOV" if "MOV" in found[1] else found[1].split(".")[0])
            goal = re.search(r"BRA.*`\((\.L_\w+)\)", line)
            if goal and goal[1] in labels:
                loops.append(Counter(opcodes[labels[goal[1]] :]))
    return max(loops, key=lambda loop: loop["HMMA"])


def product_loop(binary: Path, architecture: str, folder: Path) -> Counter[str]:
    """The main loop of the 2048-cubed product."""
    nvdisasm = find_nvdisasm()
    if nvdisasm is None:
        raise RuntimeError("nvdisasm is missing: pip install nvidia-cuda-nvdisasm")
    model, project = folder / "product.onnx", folder / architecture
    onnx.save(onnx.parser.parse_model(PRODUCT), model)
    options = [f"--target=cuda:{architecture}", "--no-expected"]
    output_of(binary, "compile", model, *options, "--emit-source", project)
    (source,) = project.glob("*.cu")
    (folder / "product.cubin").write_bytes(compile_with_nvrtc(source, architecture))
    return main_loop(output_of(nvdisasm, "--print-code", folder / "product.cubin"))


def is_dense(loop: Counter[str]) -> bool:
    return loop["HMMA"] >= LEAST_HMMA * loop.total() and loop["MOV"] < MOST_MOVES * loop.total()


def check_spills(binary: Path, model: Path, architecture: str, precision: str) -> bool:
    options = [f"--target=cuda:{architecture}", f"--precision={precision}"]
    entries = re.findall(r".*spill stores.*", output_of(binary, "compile", model, *options))
    spilling = [entry for entry in entries if re.search(r"\b[1-9]\d* bytes spill", entry)]
    print(f"{model} {architecture} {precision}: {len(spilling)} of {len(entries)} entries spill")
    print(*(f"  {entry}\n" for entry in spilling), sep="", end="", flush=True)
    return bool(entries) and not spilling


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary", type=Path)
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--precision", nargs="+", default=["f32", "f16"])
    parser.add_argument("--architecture", nargs="+", default=ARCHITECTURES)
    options = parser.parse_args()
    passed = True
    for architecture in options.architecture:
        with tempfile.TemporaryDirectory() as folder:
            loop = product_loop(options.binary, architecture, Path(folder))
        print(
            f"product {architecture}: of {loop.total()} instructions in the main loop, "
            f"{loop['HMMA'] / loop.total():.0%} are HMMA and {loop['MOV'] / loop.total():.0%} moves"
        )
        passed &= is_dense(loop)
        for model in options.models:
            for precision in options.precision:
                passed &= check_spills(options.binary, model, architecture, precision)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
