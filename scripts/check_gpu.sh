#!/usr/bin/env bash
# On a machine with a GPU, PyTorch and onnx: checks a prebuilt Tilewright, times it, races its rivals
# and tunes it, in ten minutes. It installs, builds and fetches nothing. `--help` lists the options;
# PYTHON names the interpreter.
#
#     scripts/check_gpu.sh --bundle check.tar.gz    # where Tilewright was built
#     tar xzf check.tar.gz && scripts/check_gpu.sh  # on the machine with the GPU
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

fail() {
  printf 'error: %s\n  fix: %s\n' "$1" "$2" >&2
  exit 2
}

if [[ ${1:-} == --bundle ]]; then
  bundle=$(realpath -m "${2:?give the file to write}")
  cd "$root"
  programs=(build/tilewright build/tests/unit/backends_test)
  for program in "${programs[@]}"; do
    [[ -x $program ]] || fail "$program is not built" "run scripts/test.sh"
  done
  files=("${programs[@]}" scripts/check_gpu.sh bench/check_gpu.py bench/gpu_*.py bench/telemetry.py
    bench/torch_workloads.py tests/check_cases.py tests/traps)
  # Only the check of DLPack needs the Python package.
  if compgen -G 'build/python/tilewright/_core.*.so' >/dev/null; then
    files+=(build/python/tilewright)
    programs+=(build/python/tilewright/_core.*.so)
  fi
  copy=$(mktemp -d)
  trap 'rm -rf "$copy" "$bundle.part"' EXIT
  cp -RL --parents "${files[@]}" "$copy"
  cd "$copy"
  strip "${programs[@]}"
  # Their libraries go with them, but for those of the C and C++ runtimes.
  mkdir build/bundled
  ldd "${programs[@]}" | awk '$2 == "=>" && $1 !~ /^lib(c|m|stdc\+\+|gcc_s)\.so/ { print $3 }' |
    sort -u | xargs -r cp -L -t build/bundled
  tar czf "$bundle.part" --exclude __pycache__ bench build scripts tests
  mv "$bundle.part" "$bundle"
  exit
fi

python=${PYTHON:-python3}
"$python" -c 'import numpy, onnx, torch' 2>/dev/null ||
  fail "$python cannot import torch, onnx and numpy" "set PYTHON to one that can"
exec "$python" "$root/bench/check_gpu.py" "$@"
