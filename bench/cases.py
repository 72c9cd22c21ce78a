"""Case folders: a model, with pairs of `inputs*.npz` and `expected*.npz`."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

MODEL_NAMES = ("model.pb", "model.onnx", "saved_model")
RTOL, ATOL = 1e-3, 1e-4


@dataclass(frozen=True)
class Request:
    """One file of inputs for a model."""

    model: Path
    inputs_file: Path

    @property
    def workload(self) -> str:
        return self.model.parent.name

    def inputs(self) -> Arrays:
        return _read(self.inputs_file)

    def expected(self) -> Arrays:
        return _read(
            self.inputs_file.with_name(self.inputs_file.name.replace("inputs", "expected"))
        )

    def batch(self) -> int:
        """The most common leading size."""
        sizes = Counter(array.shape[0] for array in self.inputs().values() if array.ndim > 0)
        return sizes.most_common(1)[0][0] if sizes else 1

    def fault_in(self, outputs: list[NDArray[Any]]) -> str | None:
        """Say how `outputs` differ from the expected ones, which come in the same order."""
        for got, (name, expected) in zip(outputs, self.expected().items(), strict=True):
            if got.shape != expected.shape:
                return f"{name} has shape {got.shape}, not {expected.shape}"
            if expected.dtype.kind in "fc":
                right = np.isclose(got, expected, rtol=RTOL, atol=ATOL, equal_nan=True)
            else:
                right = got == expected
            if not np.all(right):
                return f"{np.size(right) - np.sum(right)} of {got.size} values of {name} are wrong"
        return None


def requests_in(folder: Path) -> list[Request]:
    """The requests of a case folder, smallest batch first. Empty if it holds no model."""
    for name in MODEL_NAMES:
        if (folder / name).exists():
            found = [Request(folder / name, file) for file in folder.glob("inputs*.npz")]
            return sorted(found, key=Request.batch)
    return []


def tensor_name(name: str) -> str:
    """TensorFlow's full spelling of a tensor's name."""
    return name if ":" in name else f"{name}:0"


def _read(path: Path) -> Arrays:
    with np.load(path) as archive:
        return {name: archive[name] for name in archive.files}
