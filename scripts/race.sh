#!/usr/bin/env bash
# Installs the rivals, builds, and races them. Arguments go to bench/race.py; try --help.
source "$(dirname "$0")/setup.sh"

install_python race
if "$python" "$root/bench/catalog.py" "$@"; then install_python export; fi
build_with_python tilewright _core probe >&2
"$python" "$root/bench/race.py" "$@"
