"""The command `verify`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

from . import _core
from ._options import Options, StrPath, checked, checked_number, checked_path

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _checked_tolerance(keyword: str, value: object) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real):
        raise _core.Error(f"{keyword} cannot be {value!r}\n  fix: give a number such as 1e-3")
    return float(value)


def verify(
    path: StrPath,
    *,
    inputs: Mapping[str, _core.Input] | None = None,
    expected: Mapping[str, _core.Input] | None = None,
    batch: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Compile a model, check its answers to one request, and find where a wrong one starts.

    Args:
        path: The model.
        inputs: The request. Default: made-up values.
        expected: The right values of any of its tensors. Default: the reference interpreter's.
        batch: The size that the rows of `inputs` are repeated to.
        rtol: Relative tolerance. Default: 1e-3.
        atol: Absolute tolerance. Default: 1e-4.
        options: Any of `tilewright.Options`.

    Returns:
        What `tilewright verify --json` writes. A difference raises nothing: check the key "ok".
    """
    if isinstance(expected, Mapping) and not expected:
        raise _core.Error("`expected` is empty\n  fix: give at least one output, or leave it out")
    return json.loads(
        _core.verify(
            checked_path("the path", path),
            checked(options),
            {} if inputs is None else inputs,
            {} if expected is None else expected,
            0 if batch is None else checked_number("the batch", batch, 1, 2**30),
            _checked_tolerance("rtol", rtol),
            _checked_tolerance("atol", atol),
        )
    )
