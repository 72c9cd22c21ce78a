"""Compile case folders for AArch64, run them under qemu-user, and compare the outputs.

    check.py COMPILER RUNNER TARGET CASE_FOLDER...

RUNNER is run.c, built for AArch64. It has no way to pass strings, so cases with them are left out.
"""

import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from check_cases import difference, model_in

DTYPES = """unknown bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32
    float64 complex64 complex128""".split()


def encoded(name: str, array: np.ndarray) -> bytes:
    label = name.encode() + b"\0"
    words = [DTYPES.index(array.dtype.name), array.ndim, *array.shape, len(label), array.nbytes]
    return struct.pack(f"<{len(words)}q", *words) + label + array.tobytes()


def fault_of(
    compiler: str, runner: str, target: str, file: Path, inputs: dict, expected: dict
) -> str | None:
    with tempfile.NamedTemporaryFile(suffix=".twm") as twm:
        command = [compiler, "compile", model_in(file.parent), "--inputs", file, "-o", twm.name]
        command += ["--target", target, "--no-cache", *(f"--output={n}" for n in expected)]
        done = subprocess.run(command, capture_output=True)
        if done.returncode == 0:
            request = struct.pack("<q", len(inputs)) + b"".join(
                map(encoded, inputs, inputs.values())
            )
            command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", runner, twm.name]
            done = subprocess.run(command, input=request, capture_output=True, timeout=600)
    if done.returncode != 0:
        return f"exit {done.returncode}: {done.stderr.decode()}"
    if len(done.stdout) != sum(array.nbytes for array in expected.values()):
        return "the outputs have other sizes"
    offset = 0
    for name, right in expected.items():
        got = np.frombuffer(done.stdout, right.dtype, right.size, offset).reshape(right.shape)
        offset += right.nbytes
        if fault := difference(got, right):
            return f"{name}: {fault}"
    return None


def main() -> int:
    compiler, runner, target, *cases = sys.argv[1:]
    passed = failed = left_out = 0
    for file in (file for case in cases for file in sorted(Path(case).glob("inputs*.npz"))[:1]):
        inputs = dict(np.load(file))
        expected = dict(np.load(file.with_name(file.name.replace("inputs", "expected"))))
        if any(array.dtype.name not in DTYPES for array in [*inputs.values(), *expected.values()]):
            left_out += 1
        elif fault := fault_of(compiler, runner, target, file, inputs, expected):
            print(f"FAIL {file}: {fault}", flush=True)
            failed += 1
        else:
            passed += 1
    print(f"{passed} passed, {failed} failed, {left_out} left out")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
