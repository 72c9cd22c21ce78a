#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test. Arguments go to pytest.
#
# TILEWRIGHT_CORPUS may name a folder of further cases, laid out like tests/traps.
source "$(dirname "$0")/setup.sh"

install_python test
build_with_python all
cd "$root"
status=0
ctest --test-dir build --output-on-failure --parallel "$(nproc)" --timeout 600 || status=1
"$python" -m pytest -q --numprocesses auto --maxprocesses 8 "$@" || status=1
exit $status
