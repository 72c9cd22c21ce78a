"""Whole models against the answers of TensorFlow and ONNX Runtime, through the command."""

import os
from pathlib import Path

import pytest

import check_cases

ROOT = Path(__file__).resolve().parents[2]
CORPUS = os.environ.get("TILEWRIGHT_CORPUS")

TRAP_OPTIONS = [
    "--device reference",
    "-O0",
    "-O1",
    "-O2",
    *(f"-O3 --threads {threads}" for threads in (1, 2, 3, 8)),
    *(f"-O3 --tile-bytes 4096 --threads {threads}" for threads in (1, 3, 8)),
]


def requests_under(folder):
    return [
        pytest.param(inputs, id=f"{inputs.parent.name}/{inputs.stem}")
        for inputs in sorted(Path(folder).glob("*/inputs*.npz"))
    ]


REQUESTS = [
    request
    for folder in ("tests/traps", "tests/narrow", "examples")
    for request in requests_under(ROOT / folder)
]


def fault_of(binary, inputs, options):
    model = check_cases.model_in(inputs.parent)
    return check_cases.check([str(binary), "run", str(model), *options.split()], inputs, 300)


@pytest.mark.parametrize("options", TRAP_OPTIONS)
@pytest.mark.parametrize("inputs", REQUESTS)
def test_trap(binary, inputs, options):
    assert fault_of(binary, inputs, options) is None


@pytest.mark.parametrize("options", ["--threads 2", "--tile-bytes 4096 --threads 3", "-O2"])
@pytest.mark.parametrize("inputs", REQUESTS)
def test_trap_on_the_plan_of_a_repeated_size(binary, inputs, options, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_PLANS", "exact")
    assert fault_of(binary, inputs, options) is None


@pytest.mark.skipif(not CORPUS, reason="TILEWRIGHT_CORPUS names no folder of further cases")
@pytest.mark.parametrize("options, plans", [("-O0", "range"), ("-O3", "range"), ("-O3", "exact")])
@pytest.mark.parametrize("inputs", requests_under(CORPUS) if CORPUS else [None])
def test_corpus(binary, inputs, options, plans, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_PLANS", plans)
    assert fault_of(binary, inputs, options) is None
