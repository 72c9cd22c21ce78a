#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test. Arguments go to pytest.
#
# TILEWRIGHT_CORPUS may name a folder of further cases, laid out like tests/traps.
source "$(dirname "$0")/setup.sh"

install_packages pkgconf coinor-cbc
install_python test
# For the profiler's report. Ubuntu has Chromium only as a snap, so there its tests may be skipped.
if grep -qsx ID=debian /etc/os-release; then install_packages chromium; fi
install_packages pocl-opencl-icd ocl-icd-opencl-dev
# Its CUDA mode reads the MUSA source.
install_packages clang-19
install_onnxruntime_headers
build_with_python all
cd "$root"
# The simulated accelerators build their emulation again and again.
if command -v ccache >/dev/null; then export CXX="ccache ${CXX:-c++}"; fi
status=0
ctest --test-dir build --output-on-failure --parallel "$(nproc)" --timeout 600 || status=1
"$python" -m pytest -q --numprocesses auto --maxprocesses 8 "$@" || status=1
exit $status
