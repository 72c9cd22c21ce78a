name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install -y ca-certificates
      # For ONNX Runtime's headers.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
