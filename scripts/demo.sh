#!/usr/bin/env bash
# Builds Tilewright, and prints the batch sweep of the bundled model. Arguments go to `bench`.
source "$(dirname "$0")/setup.sh"

build_command
printf '\n$ build/tilewright bench examples/ranker/model.pb %s\n' "$*"
"$root/build/tilewright" bench "$root/examples/ranker/model.pb" "$@"
