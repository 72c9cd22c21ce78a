name: Wheel

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  ORT_DISABLE_TELEMETRY: "1"

jobs:
  build:
    runs-on: ubuntu-24.04
    # The oldest system with LLVM 19, and so the oldest C library that the wheel can ask for.
    container: debian:12
    timeout-minutes: 60
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install -y ca-certificates
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: micromamba create --yes --prefix "$PWD/.venv" --channel conda-forge python=${{ matrix.python }} pip
      - run: scripts/wheel.sh
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.python }}
          path: dist/*.whl

  # On a system that has none of the build's packages.
  install:
    needs: build
    runs-on: ubuntu-24.04
    container: python:${{ matrix.python }}-slim-bookworm
    timeout-minutes: 10
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: wheel-${{ matrix.python }}
          path: dist
      - run: pip install dist/*.whl onnx onnxruntime
      - run: python tests/check_cases.py examples/ranker --binary "$(command -v tilewright)"
      - run: python tests/check_installed.py dist/*.whl
