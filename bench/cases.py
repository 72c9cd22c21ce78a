"""Reads case folders, which hold:

  model.pb, model.onnx or saved_model/
  twin.onnx           optional: the same model, for engines that read only ONNX
  inputs_TAG.npz      a request; the tag is bBATCH or BATCHxLENGTH, or anything else
  expected_TAG.npz    its outputs
  lengths/            optional: a request for each length, and a workload.json for them
  decoding.npz        of a decoder: a whole text as one request with an empty past, and the
                      `logits` of each token that follows the prompt
  workload.json       optional, as are its keys:
    relative_error    a float output is right within this share of its 2-norm
    typical_norm      stands for that norm, where one bound serves many requests
    ranked_by         for an output of indices, the output of its scores; near ties may swap
    offsets_of        for an input of ragged ids, the input that says where each row's ids begin
    batch_range       the least and the greatest batch of changing traffic
    pytorch           MODULE.FUNCTION in workloads/, which builds the model for PyTorch to run

Strings are stored as fixed-width arrays, never as pickles.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from answers import Arrays, fault_in

MODEL_NAMES = ("model.pb", "model.onnx", "saved_model")


@dataclass(frozen=True)
class Request:
    """One file of inputs for a model."""

    model: Path
    inputs_file: Path

    @property
    def workload(self) -> str:
        return self.model.parent.name

    def inputs(self) -> Arrays:
        return read_arrays(self.inputs_file)

    def expected(self) -> Arrays:
        name = self.inputs_file.name.replace("inputs", "expected")
        return read_arrays(self.inputs_file.with_name(name))

    def sizes(self) -> tuple[int, ...]:
        """The batch and any length in the tag, or else the most common leading size."""
        if tag := re.fullmatch(r"inputs_(?:b(\d+)|(\d+)x(\d+))", self.inputs_file.stem):
            return tuple(int(size) for size in tag.groups() if size)
        leading = Counter(array.shape[0] for array in self.inputs().values() if array.ndim > 0)
        return (leading.most_common(1)[0][0] if leading else 1,)

    def batch(self) -> int:
        return self.sizes()[0]

    def label(self) -> str:
        return "x".join(map(str, self.sizes()))

    def fault_in(self, outputs: Sequence[NDArray[Any]]) -> str | None:
        """Say how `outputs` differ from the expected ones, which come in the same order."""
        return fault_in(outputs, self.expected(), read_summary(self.inputs_file.parent))


def model_in(folder: Path) -> Path | None:
    return next((folder / name for name in MODEL_NAMES if (folder / name).exists()), None)


def requests_in(folder: Path, model: Path | None = None) -> list[Request]:
    """The requests in a folder, smallest first, for `model` or else for the folder's own."""
    model = model or model_in(folder)
    found = [Request(model, file) for file in folder.glob("inputs*.npz")] if model else []
    return sorted(found, key=Request.sizes)


def read_summary(folder: Path) -> dict[str, Any]:
    file = folder / "workload.json"
    return json.loads(file.read_text()) if file.exists() else {}


def read_arrays(path: Path) -> Arrays:
    """Strings come as object arrays, without the padding that they are stored with."""
    with np.load(path) as archive:
        arrays = {name: archive[name] for name in archive.files}
    return {name: a.astype(object) if a.dtype.kind in "SU" else a for name, a in arrays.items()}


def tensor_name(name: str) -> str:
    """TensorFlow's full spelling of a tensor's name."""
    return name if ":" in name else f"{name}:0"
