"""Requests for ONNX models, with ONNX Runtime's answers."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnxruntime

from case_files import Arrays, write_request, write_summary

LEAST_RELATIVE_ERROR = 1e-3
ERROR_MARGIN = 1.25


class Reference:
    """Runs a model in ONNX Runtime."""

    def __init__(self, model: Path) -> None:
        options = onnxruntime.SessionOptions()
        # Without this, 8-bit products saturate on AVX2.
        options.add_session_config_entry("session.x64quantprecision", "1")
        self.session = onnxruntime.InferenceSession(model, options)

    def __call__(self, inputs: Arrays) -> Arrays:
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, inputs), strict=True))


def error_bound(pairs: Iterable[tuple[np.ndarray, np.ndarray]], norm: float = 0) -> float:
    """How far an engine may be from the expected values, given ONNX Runtime's (got, expected)."""
    errors = (
        float(np.linalg.norm(got - right) / (norm or np.linalg.norm(right))) for got, right in pairs
    )
    return ERROR_MARGIN * max(LEAST_RELATIVE_ERROR, *errors)


def write_answers(
    folder: Path, requests: Mapping[str, Arrays], model: Path, original: Path | None = None
) -> None:
    """With an `original`, its answers are the expected ones, within a `relative_error`."""
    folder.mkdir(exist_ok=True)
    reference = Reference(original or model)
    answers = {tag: reference(inputs) for tag, inputs in requests.items()}
    for tag, inputs in requests.items():
        write_request(folder, tag, inputs, answers[tag])
    if original:
        run = Reference(model)
        pairs = (
            (got, answers[tag][name])
            for tag, inputs in requests.items()
            for name, got in run(inputs).items()
        )
        write_summary(folder, relative_error=error_bound(pairs))
