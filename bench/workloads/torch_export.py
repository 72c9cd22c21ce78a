"""Exports PyTorch modules to ONNX, with either of PyTorch's exporters."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from case_files import Arrays, write_request

OpenAxes = Mapping[str, Mapping[int, str]]
"""For each tensor, the names of its open sizes by axis."""


class OneOutput(torch.nn.Module):
    """Takes a model's inputs by position, and returns only the first of its outputs."""

    def __init__(self, model: Any, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Any) -> Any:
        result = self.model(**dict(zip(self.names, inputs, strict=True)))
        return result if isinstance(result, torch.Tensor) else result[0]


def export(module: Any, example: Arrays, path: Path, output: str, axes: OpenAxes) -> None:
    """Through torch.export. Requires `forward` to take its inputs as `*inputs`."""
    torch.onnx.export(
        module.eval(),
        _tensors(example),
        path,
        input_names=list(example),
        output_names=[output],
        dynamic_shapes=(tuple(dict(axes[name]) for name in example),),
        verbose=False,
    )


def trace(module: Any, example: Arrays, path: Path, outputs: list[str], axes: OpenAxes) -> None:
    """Through the older TorchScript exporter, which wrote most published files."""
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            _tensors(example),
            str(path),
            input_names=list(example),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def write_torch_answers(
    folder: Path, requests: Mapping[str, Arrays], module: Any, output: str
) -> None:
    with torch.no_grad():
        for tag, inputs in requests.items():
            write_request(folder, tag, inputs, {output: module.eval()(*_tensors(inputs)).numpy()})


def _tensors(arrays: Arrays) -> tuple[Any, ...]:
    return tuple(map(torch.from_numpy, arrays.values()))
