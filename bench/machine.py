"""Describes this machine, and how fast it could run a model at best."""

import json
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

from cases import Request
from report import Row

# Those that decide the speed of a product, as Linux names them.
INSTRUCTION_SETS = (
    *("avx2", "fma", "f16c", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "avx512_fp16"),
    *("amx_int8", "amx_bf16", "amx_fp16"),
    *("asimd", "asimdhp", "asimddp", "i8mm", "bf16", "sve", "sve2", "sme"),
)


def describe_processor() -> Row:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = fields.get("model name", platform.machine())
    if "cpu family" in fields:
        # A virtual machine's name for its processor often leaves out the generation.
        name += f", family {fields['cpu family']} model {fields['model']}"
    flags = fields.get("flags", fields.get("Features", "")).split()
    return {"processor": name, "instruction_sets": [s for s in INSTRUCTION_SETS if s in flags]}


def measure_peaks(build: Path, threads: int) -> Row:
    return dict(_json_from(build / "bench/probe", threads))


def read_gb_per_s(build: Path, threads: int, size: int) -> float:
    """The bandwidth of reading `size` bytes again and again."""
    return float(_json_from(build / "bench/probe", threads, size)["read_gb_per_s"])


def floor_ms(request: Request, machine: Row, build: Path) -> float | None:
    """The longer of the products at the FMA peak, and one read of every weight outside a table."""
    command = [build / "tilewright", "inspect", request.model, "--json"]
    command += [f"--output={name}" for name in request.expected()]
    for name, array in request.inputs().items():
        command.append(f"--shape={name}={','.join(map(str, array.shape))}")
    try:
        model = _json_from(*command)
    except subprocess.CalledProcessError:
        return None
    if model["flops"] is None:
        return None
    size = model["weight_bytes"] - model["table_bytes"]
    bandwidth = read_gb_per_s(build, machine["threads"], size)
    return float(max(model["flops"] / machine["fma_gflops"], size / bandwidth) / 1e6)


def _json_from(*command: object) -> Any:
    return json.loads(subprocess.check_output([str(word) for word in command]))
