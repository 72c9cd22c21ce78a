"""The rows of the check on a GPU. As a program, writes one as a case: gpu_cases.py ROW FOLDER."""

import argparse
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
import check_cases  # type: ignore[import-not-found]  # noqa: E402

MODELS = ("ranker", "lstm", "resnet50", "bert", "gemm")
# The error allowed in the 2-norm: about ten times what one product's rounding gives.
ROUNDED_ERRORS = {"tf32": 1e-2, "f16": 1e-2, "bf16": 5e-2}


@dataclass(frozen=True)
class Row:
    model: str
    batch: int
    precision: str

    @staticmethod
    def parse(text: str) -> "Row":
        """From `model[:batch[:precision]]`."""
        model, batch, precision, *rest = text.split(":") + ["1", "f32"][text.count(":") :]
        known = model in MODELS and precision in ("f32", *ROUNDED_ERRORS)
        if rest or not known or not batch.isdecimal() or int(batch) < 1:
            raise argparse.ArgumentTypeError(
                f"{text!r} is no row; write one like bert:64:f16, of {', '.join(MODELS)}"
            )
        return Row(model, int(batch), precision)

    def __str__(self) -> str:
        return f"{self.model}:{self.batch}:{self.precision}"

    def fault(self, got: np.ndarray, case: Path) -> str | None:
        """Say how a result differs from PyTorch's float32 on the CPU, if by more than it may."""
        expected = np.load(case / "expected.npz")["result"]
        if self.precision == "f32" or got.shape != expected.shape:
            return check_cases.difference(got, expected)
        error = np.linalg.norm(got.astype(np.float64) - expected) / np.linalg.norm(expected)
        return (
            None if error <= ROUNDED_ERRORS[self.precision] else f"a relative error of {error:.2g}"
        )


def export(row: Row, folder: Path) -> None:
    import torch

    from torch_workloads import make_workload

    model, inputs = make_workload(row.model, row.batch)
    arguments = tuple(inputs.values())
    folder.mkdir()
    np.savez(folder / "inputs.npz", **{key: value.numpy() for key, value in inputs.items()})
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        np.savez(folder / "expected.npz", result=model(*arguments).numpy())
        torch.onnx.export(
            model,
            arguments,
            str(folder / "model.onnx"),
            input_names=list(inputs),
            output_names=["result"],
            opset_version=17,
            dynamo=False,
        )


if __name__ == "__main__":
    export(Row.parse(sys.argv[1]), Path(sys.argv[2]))
