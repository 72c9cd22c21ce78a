# Shared by the other scripts, which source it: installs what is missing, and builds.
#
# TILEWRIGHT_VENV names the Python environment to use or create; the default is .venv.
# shellcheck shell=bash

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$(realpath -ms "${TILEWRIGHT_VENV:-$root/.venv}")
python=$venv/bin/python

fail() {
  printf 'error: %s\n  fix: %s\n' "$1" "$2" >&2
  exit 2
}

# install_packages NAME...: installs those of these Debian packages that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "note: not Debian or Ubuntu, so assuming the equivalents of: $*" >&2
    return
  fi
  local name missing=()
  for name in "$@"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] || missing+=("$name")
  done
  ((${#missing[@]} > 0)) || return 0

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "packages are missing" "as root, run: apt-get install ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  echo "Installing ${missing[*]}" >&2
  # One broken repository fails the update, and need not fail the installation.
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 ||
    fail "cannot install ${missing[*]}" "LLVM 19 needs Debian 12, Ubuntu 24.04 or later, or apt.llvm.org"
}

# Debian and Ubuntu name libjpeg-turbo differently.
jpeg_package() {
  if grep -qs '^ID.*ubuntu' /etc/os-release; then echo libjpeg-turbo8-dev; else echo libjpeg62-turbo-dev; fi
}

install_build_tools() {
  install_packages g++ cmake ninja-build ccache mold llvm-19-dev libzstd-dev zlib1g-dev \
    libprotozero-dev libfarmhash-dev libcli11-dev libtomlplusplus-dev nlohmann-json3-dev libgtest-dev \
    libxxhash-dev libsqlite3-dev libeigen3-dev libicu-dev libisal-dev libsnappy-dev rapidjson-dev \
    libre2-dev libpng-dev "$(jpeg_package)"
}

# install_python NAME: makes the environment hold scripts/requirements/NAME.txt.
install_python() {
  install_packages python3-venv python3-dev
  "$python" -m pip --version >/dev/null 2>&1 || python3 -m venv "$venv"
  "$python" -m pip install --quiet --disable-pip-version-check -r "$root/scripts/requirements/$1.txt"
}

# install_onnxruntime_headers: fetches those of the oldest release that the execution provider serves.
# Without a client of conda-forge it gives a note, and builds leave the provider out.
install_onnxruntime_headers() {
  local folder=$root/.cache/onnxruntime client
  [[ ! -f $folder/include/onnxruntime/core/session/onnxruntime_ep_c_api.h ]] || return 0
  for client in micromamba mamba conda; do
    command -v $client >/dev/null || continue
    $client create --quiet --yes --no-deps --prefix "$folder" --override-channels \
      --channel conda-forge 'onnxruntime-cpp=1.24.2=*cpu' >&2 ||
      fail "cannot fetch onnxruntime-cpp" "check that $client reaches conda-forge"
    return
  done
  echo "note: no micromamba, mamba or conda, so ONNX Runtime's provider is left out" >&2
}

# configure PRESET [OPTION...]: shows CMake's output only if it fails.
configure() {
  local log
  log=$(cd "$root" && cmake --preset "$@" 2>&1) || { echo "$log" >&2 && return 1; }
}

# build_command [TARGET...]: builds build/tilewright, and these.
build_command() {
  install_build_tools
  configure release
  cmake --build "$root/build" --target tilewright "$@"
}

# build_with_python TARGET...: builds with the Python package, in build/python.
build_with_python() {
  install_build_tools
  configure release -DTILEWRIGHT_PYTHON=ON -DPython_EXECUTABLE="$python"
  cmake --build "$root/build" --target "$@"
}
