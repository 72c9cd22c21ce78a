#!/usr/bin/env bash
# Installs what is missing, and builds a manylinux wheel in dist/, in place of any that is there.
source "$(dirname "$0")/setup.sh"

install_build_tools
install_python wheel
install_onnxruntime_headers
cd "$root"
[[ -d .cache/onnxruntime/include ]] ||
  fail "a wheel must hold ONNX Runtime's provider" "install micromamba, which fetches its headers"

# Whoever hands on a library must hand on its licence.
out=$root/build-wheel
rm -rf "$out/notices" "$out/plain" dist/tilewright-*.whl
mkdir -p "$out/notices"
for package in $(install_packages() { echo "$@"; } && install_build_tools); do
  [[ $package == *-dev && $package != libgtest-dev ]] || continue
  cp "/usr/share/doc/$package/copyright" "$out/notices/${package%-dev}.txt" ||
    fail "there is no licence text for $package" "build on Debian or Ubuntu"
done
# Of ONNX Runtime the wheel holds only inline code, whose header states its licence.
head -2 .cache/onnxruntime/include/onnxruntime/core/session/onnxruntime_cxx_api.h \
  >"$out/notices/onnxruntime.txt"
cp /usr/share/common-licenses/{Apache-2.0,MPL-2.0} "$out/notices"
"$python" -c 'from importlib.metadata import distribution
print(distribution("nanobind").read_text("licenses/LICENSE").strip())' >"$out/notices/nanobind.txt"

# The pinned packages keep their paths from build to build, so the compiler cache serves.
"$python" -m pip wheel --quiet --disable-pip-version-check --no-deps --no-build-isolation \
  --wheel-dir "$out/plain" --config-settings "cmake.define.TILEWRIGHT_NOTICES=$out/notices" .
PATH=$venv/bin:$PATH "$python" -m auditwheel repair --wheel-dir dist "$out"/plain/*.whl
