#!/bin/sh
# Builds host-sim: this project's own kernels and host program, on an emulation of the vendor's API.
# It needs only a C++17 compiler, which CXX may name.
#
#     sh simulator/build.sh [FOLDER]
#
# FOLDER keeps the emulation's objects, for other projects of the same vendor.
set -eu
cd "$(dirname "$0")/.."
compiler=${CXX:-c++}
objects=${1:-simulator}
flags="-std=c++17 -ffp-contract=off -fno-strict-aliasing -Isimulator"
mkdir -p simulator/built

build_emulation() {
  for source in simulator/*.cpp; do
    object=$objects/$(basename "$source" .cpp).o
    if [ "$source" = simulator/chip.cpp ] || [ -f "$object" ]; then continue; fi
    $compiler $flags -O3 -c "$source" -o "$object.$$"
    mv "$object.$$" "$object"
  done
}
build_emulation &
emulation=$!

# This rewrites all that is not C++: launches, on-chip arrays and an instruction. It also shows the
# emulation each kernel's declaration, and the casts that a core might not have.
for source in kernels.* intrinsics.h tiles.h scalars.h scalar_math.h soft_float.h polynomials.h; do
  sed -E -e 's/([a-z_0-9]+)<<<(.*)>>>\(/sim_launch(\1, "\1", \2, /' \
    -e 's/__(nram|wram|mlu_shared)__ ([a-z]+) ([a-z_]+)\[(.*)\];/SIM_ARRAY(\1, \2, \3, \4);/' \
    -e 's/__asm__ volatile\("sync;"\)/sim_sync_instruction()/' \
    -e 's/^extern "C" (__global__ .*void ([a-z_0-9]+)\(.*)/const char \2_declaration[] = "\1"; &/' \
    -e 's/\B\((float|u8|u16|u32|u64)\)/SIM_CAST(\1)/g' \
    "$source" >"simulator/built/$(echo "$source" | sed 's/^kernels.*/kernels.cpp/')"
done
# The emulation stands in for the sanitizer's library, and so sees every scalar read and write.
status=0
$compiler $flags -O1 -fsanitize=thread -DSIM_KERNELS -Werror=double-promotion \
  -c simulator/built/kernels.cpp -o simulator/built/kernels.o || status=$?
wait $emulation
[ $status = 0 ] || exit $status
$compiler $flags -c host.cpp -o simulator/built/host.o
$compiler $flags -c simulator/chip.cpp -o simulator/built/chip.o
$compiler simulator/built/*.o "$objects"/*.o -o host-sim
