#!/bin/sh
# Stands in for mcc and nvcc. The fake driver's "binary" is the architecture, and then the source.
set -eu
[ "$1" != --version ] || exit 0
[ -z "${FAKE_GPU_LOG:-}" ] || echo compile >>"$FAKE_GPU_LOG"
source=$1
while [ $# -gt 0 ]; do
  case $1 in
    --offload-arch=* | --gpu-architecture=*) architecture=${1#*=} ;;
    -o) output=$2 ;;
  esac
  shift
done
{ echo "$architecture" && cat "$source"; } >"$output"
