#!/bin/sh
# Builds host-sim: this project's own kernels and host program, on an emulation of the vendor's API.
# It needs only a C++17 compiler, which CXX may name.
#
#     sh simulator/build.sh [FOLDER]
#
# FOLDER keeps the emulation's objects, for other projects of the same chip.
set -eu
cd "$(dirname "$0")/.."
compiler=${CXX:-c++}
objects=${1:-simulator}
flags="-std=c++17 -ffp-contract=off -fno-strict-aliasing -I. -Isimulator"

build_emulation() {
  for part in core memory card api chip; do
    [ -f "$objects/$part.o" ] || $compiler $flags -O3 -c "simulator/$part.cpp" -o "$objects/$part.o"
  done
}
build_emulation &
emulation=$!

# Launches and on-chip arrays are all that is not C++.
sed -E -e 's/([a-z_0-9]+)<<<(.*)>>>\(/sim_launch(\1, "\1", \2, /' \
  -e 's/__(nram|wram|mlu_shared)__ ([a-z]+) ([a-z_]+)\[(.*)\];/SIM_ARRAY(\1, \2, \3, \4);/' \
  kernels.* >simulator/kernels.cpp
# The emulation stands in for the sanitizer's library, and so sees every scalar read and write.
$compiler $flags -O1 -fsanitize=thread -c simulator/kernels.cpp -o simulator/kernels.o
$compiler $flags -c host.cpp -o simulator/host.o
wait $emulation
$compiler simulator/kernels.o simulator/host.o "$objects/core.o" "$objects/memory.o" \
  "$objects/card.o" "$objects/api.o" "$objects/chip.o" -o host-sim
