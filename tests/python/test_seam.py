"""Only the registry and a back end's own folder may ask what kind of target they have."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
KINDS = ["cpu", "gpu", "scratchpad", "reference"]
REGISTRY = "src/backends/registry.cpp"

INCLUDE = re.compile(rf'#include "backends/({"|".join(KINDS)})/')
DOWNCAST = re.compile(r"\b(dynamic_cast|dynamic_pointer_cast|typeid)\b")
NAME = r'"(cpu|reference|cuda|musa|opencl|mlu-sim|ascend-sim|bang|ascend)(:[^"]*)?"'
TEST_OF_NAME = re.compile(rf"([=!]= |\b(starts_with|find|contains|compare)\(){NAME}|{NAME} [=!]=")

# These are for one back end by their nature, and ask nothing.
MAY_INCLUDE = {
    "src/sdk/runtime_toolchain.cpp": "cpu",  # The runtime-only library has no other.
    "python/native/cuda.cpp": "gpu",  # The memory of an OrtValue on "cuda".
}


def offences(path, text):
    own = path.removeprefix("src/backends/").partition("/")[0]
    own = own if path.startswith("src/backends/") and own in KINDS else None
    for number, line in enumerate(text.splitlines(), 1):
        include = INCLUDE.match(line)
        if include and include[1] not in (own, MAY_INCLUDE.get(path)):
            yield f"{path}:{number}: includes a back end's header"
        if own is None and (DOWNCAST.search(line) or TEST_OF_NAME.search(line)):
            yield f"{path}:{number}: asks for the kind of target"


def test_the_source_keeps_to_the_seam():
    files = [f for d in ("src", "include", "python/native") for f in (ROOT / d).rglob("*.[ch]*")]
    sources = {str(f.relative_to(ROOT)): f.read_text() for f in files if f.is_file()}
    del sources[REGISTRY]
    assert [found for path, text in sources.items() for found in offences(path, text)] == []


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("src/model/model.cpp", '#include "backends/gpu/gpu_code.h"'),
        ("src/backends/cpu/compile_cpu.cpp", '#include "backends/gpu/gpu_code.h"'),
        ("src/backends/source/project.cpp", 'if (target.starts_with("cuda:")) return;'),
        ("src/cli/bench.cpp", 'if (options.device != "cpu") return;'),
        ("src/tune/tuner.cpp", "auto* code = dynamic_cast<GpuCode*>(program.code.get());"),
    ],
)
def test_the_check_finds_a_breach(path, line):
    assert len(list(offences(path, line))) == 1
