#!/usr/bin/env bash
# Installs what is missing, and builds an optimised build/tilewright.
source "$(dirname "$0")/setup.sh"

build_command library runtime_library
