#!/usr/bin/env bash
# On x86-64 Debian: cross-builds the runtime-only library in build-aarch64, and runs case folders
# with it under qemu-user. Default: the traps and the demo model.
source "$(dirname "$0")/setup.sh"

install_packages g++-aarch64-linux-gnu qemu-user
install_python test
build_command
out=$root/build-aarch64

# The libraries are unpacked, not installed, so the system gains no second architecture.
if [[ ! -f $out/sysroot/usr/include/jpeglib.h ]]; then
  mkdir -p "$out/apt/partial"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State::Lists="$out/apt" -o Dir::Cache="$out/apt" -o Dir::State::Status=/dev/null)
  "${apt[@]}" update
  (cd "$out/apt" && "${apt[@]}" download libfarmhash-dev zlib1g-dev libre2-dev '^libre2-[0-9]+$' \
    libpng-dev '^libpng16-16(t64)?$' "$(jpeg_package)" '^libjpeg(62-turbo|-turbo8)$')
  for package in "$out"/apt/*.deb; do dpkg-deb -x "$package" "$out/sysroot"; done
fi

configure release -B "$out" -DTILEWRIGHT_COMPILER=OFF -DCMAKE_UNITY_BUILD=ON \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_PREFIX_PATH="$out/sysroot/usr" -DZLIB_USE_STATIC_LIBS=ON
cmake --build "$out"
aarch64-linux-gnu-gcc -I"$root/include" "$root/tests/aarch64/run.c" -o "$out/run" \
  -L"$out" -ltilewright_runtime -Wl,-rpath,"$out"

check() { "$python" "$root/tests/aarch64/check.py" "$root/build/tilewright" "$out/run" "$@"; }
if (($# > 0)); then
  check cpu:aarch64 "$@"
else
  check cpu:aarch64 "$root"/tests/{traps,narrow}/* "$root/examples/ranker"
  for extension in dotprod i8mm; do check "cpu:aarch64+$extension" "$root"/tests/narrow/*; done
fi
