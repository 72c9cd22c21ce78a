#!/usr/bin/env bash
# On a machine with a GPU, PyTorch and onnx: checks a prebuilt tilewright, then races PyTorch.
# It installs and builds nothing. `--help` lists the options; PYTHON names the interpreter.
#
#     scripts/check_gpu.sh --bundle check.tar.gz    # where Tilewright was built
#     tar xzf check.tar.gz && scripts/check_gpu.sh  # on the machine with the GPU
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

if [[ ${1:-} == --bundle ]]; then
  exec tar czf "${2:?give the file to write}" -C "$root" build/tilewright scripts/check_gpu.sh \
    bench/check_gpu.py bench/torch_workloads.py tests/check_cases.py tests/traps
fi

python=${PYTHON:-python3}
if ! "$python" -c 'import numpy, onnx, torch' 2>/dev/null; then
  printf 'error: %s cannot import torch, onnx and numpy\n  fix: set PYTHON to one that can\n' "$python" >&2
  exit 2
fi
exec "$python" "$root/bench/check_gpu.py" "$@"
