"""Writes the requests of a case folder. ../cases.py describes the layout."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


def write_request(folder: Path, tag: str, inputs: Arrays, expected: Mapping[str, Any]) -> None:
    """Strings are given as object arrays of bytes, and stored in NumPy's fixed-width form."""
    for kind, arrays in (("inputs", inputs), ("expected", expected)):
        plain: dict[str, Any] = {name: _plain(np.asarray(array)) for name, array in arrays.items()}
        np.savez(folder / f"{kind}_{tag}.npz", **plain)


def write_summary(folder: Path, **entries: object) -> None:
    (folder / "workload.json").write_text(json.dumps(entries, indent=2) + "\n")


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype != object:
        return array
    if any(text.endswith(b"\0") for text in array.flat):
        raise ValueError("a string ends in a null byte, which a fixed-width array would lose")
    return array.astype(np.bytes_)
