"""The command `profile`."""

from __future__ import annotations

from collections.abc import Mapping
from json import loads
from typing import TYPE_CHECKING, Any

from . import _core
from ._options import Options, StrPath, checked, checked_number, checked_path

if TYPE_CHECKING:
    from typing_extensions import Unpack


def profile(
    path: StrPath,
    *,
    batch: int | None = None,
    inputs: Mapping[str, _core.Input] | None = None,
    baseline: StrPath | None = None,
    json: StrPath | None = None,
    trace: StrPath | None = None,
    report: StrPath | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Compile a model, and measure where the time of a request goes.

    Args:
        path: The model.
        batch: Default: the rows of `inputs`, or else 1.
        inputs: Rows to repeat. Default: made-up values.
        baseline: The `json` file of an earlier profile, to compare with.
        json: Where to write the result too.
        trace: Where to write a timeline for Perfetto or Chrome.
        report: Where to write an HTML page.
        options: Any of `tilewright.Options`.

    Returns:
        What `tilewright profile --json` writes.
    """
    files = {"baseline": baseline, "json": json, "trace": trace, "report": report}
    return loads(
        _core.profile(
            checked_path("the path", path),
            checked(options),
            {} if inputs is None else inputs,
            0 if batch is None else checked_number("the batch", batch, 1, 2**30),
            {key: checked_path(key, file) for key, file in files.items() if file is not None},
        )
    )
