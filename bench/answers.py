"""Decides whether an engine's outputs are right."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

RTOL, ATOL = 1e-3, 1e-4
NEAR_TIE = 1e-5
BF16_RELATIVE_ERROR = 0.05
# A variable of the environment, so that it reaches each engine's process.
PRECISION_VARIABLE = "TILEWRIGHT_RACE_PRECISION"


def race_precision() -> str:
    return os.environ.get(PRECISION_VARIABLE, "f32")


def fault_in(
    outputs: Sequence[NDArray[Any]], expected: Arrays, summary: Mapping[str, Any]
) -> str | None:
    """Say how `outputs` differ from the expected ones, which come in the same order.

    `summary` is the case's workload.json, which may loosen the comparison.
    """
    loosest = BF16_RELATIVE_ERROR if race_precision() == "bf16" else 0
    for got, (name, wanted) in zip(outputs, expected.items(), strict=True):
        if got.shape != wanted.shape:
            return f"{name} has shape {got.shape}, not {wanted.shape}"
        if scores := summary.get("ranked_by", {}).get(name):
            right = _right_but_for_ties(got, wanted, expected[scores])
        elif wanted.dtype.kind not in "fc":
            right = got == wanted
        elif bound := max(summary.get("relative_error", 0), loosest):
            error = np.linalg.norm(got - wanted)
            size = summary.get("typical_norm") or np.linalg.norm(wanted)
            if error <= bound * size:
                continue
            return f"{name} has a relative error of {error / size:.2g}, over {bound:.2g}"
        else:
            right = np.isclose(got, wanted, rtol=RTOL, atol=ATOL, equal_nan=True)
        if not np.all(right):
            return f"{np.size(right) - np.sum(right)} of {got.size} values of {name} are wrong"
    return None


def _right_but_for_ties(
    got: NDArray[Any], wanted: NDArray[Any], scores: NDArray[Any]
) -> NDArray[np.bool_]:
    """Which places of a ranking hold an index whose score is nearly the one expected there.

    An index outside the expected ranking is given the score of the last place.
    """
    same = got[..., :, None] == wanted[..., None, :]
    place = np.where(same.any(-1), same.argmax(-1), wanted.shape[-1] - 1)
    near = np.abs(np.take_along_axis(scores, place, -1) - scores) <= NEAR_TIE
    return near & ((got[..., :, None] == got[..., None, :]).sum(-1) == 1)
