"""Compares every TensorFlow operator with TensorFlow itself, on seeded shapes and attributes.

TILEWRIGHT_SEED draws other cases.
"""

import functools
import os
import re
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("tensorflow_operators.cases")

from tensorflow_operators import (
    arrays,
    decoding,
    elementwise,
    features,
    indexing,
    layers,
    networks,
    reductions,
    signals,
    state,
    strings,
)
from tensorflow_operators.cases import Cases

SEED = int(os.environ.get("TILEWRIGHT_SEED", "0"))
MODULES = (elementwise, arrays, reductions, indexing, networks, signals, strings, layers, state)
MODULES += (features, decoding)
FAMILIES = [family for module in MODULES for family in module.FAMILIES]
TOLERANCES = {"float16": 4e-3, "float64": 1e-6, "complex128": 1e-6}


@functools.cache
def cases_of(family):
    cases = Cases([SEED, *family.__name__.encode()])
    with cases.graph.as_default():
        family(cases)
    return cases, cases.model(), cases.expected()


def difference(got, expected):
    if expected.dtype.kind in "OS":
        return None if got.tolist() == expected.tolist() else f"{got}, expected {expected}"
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return f"{got.dtype}{got.shape}, expected {expected.dtype}{expected.shape}"
    if expected.dtype.kind in "fc":
        tolerance = TOLERANCES.get(expected.dtype.name, 1e-4)
        wrong = ~np.isclose(got, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        wrong = np.asarray(got != expected)
    if not wrong.any():
        return None
    first = np.argmax(wrong)
    return f"element {first} is {got.flat[first]}, expected {expected.flat[first]}"


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_matches_tensorflow(cli, tmp_path, family, device):
    cases, model, _ = cases_of(family)
    assert_matches(cli, tmp_path, family, device, model, [t.name for t, _ in cases.checks])


def assert_matches(cli, tmp_path, family, device, model, names):
    """The tensors `names` of `model` must be what TensorFlow gives for the family's checks."""
    cases, _, expected = cases_of(family)
    (tmp_path / "model.pb").write_bytes(model.SerializeToString())
    feeds = {tensor.op.name: value for tensor, value in cases.feeds.items()}
    np.savez(tmp_path / "inputs.npz", **feeds)

    files = ["--inputs", tmp_path / "inputs.npz", "--save", tmp_path / "outputs.npz"]
    outputs = [f"--output={name}" for name in names]
    cli("run", tmp_path / "model.pb", "--device", device, *files, *outputs)

    got = np.load(tmp_path / "outputs.npz")
    faults = [
        f"{name}: {fault}"
        for name, right in zip(names, expected, strict=True)
        if (fault := difference(got[name], np.asarray(right)))
    ]
    assert not faults, "\n".join(faults)


def test_every_operator_has_a_case():
    tables = Path(__file__).parents[2] / "src/import/tensorflow/operators"
    registered = set()
    for source in tables.glob("*_operators.cpp"):
        text = source.read_text()
        registered.update(re.findall(r'^ +\{"([A-Z_]\w+)",', text, re.MULTILINE))
        for call in re.findall(r"registry\.add\(([^;]*);", text):
            registered.update(re.findall(r'"([A-Z_]\w+)"', call))
    tested = {node.op for family in FAMILIES for node in cases_of(family)[1].node}
    assert {"Abs", "Unpack", "TopKV2"} <= registered
    assert sorted(registered - tested) == []
