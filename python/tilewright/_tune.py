"""The command `tune`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from . import _core
from ._options import Options, StrPath, checked, checked_number, checked_path

if TYPE_CHECKING:
    from typing_extensions import Unpack


def tune(
    path: StrPath,
    *,
    budget: float = 60,
    batch: int | Iterable[int] = (),
    inputs: Mapping[str, _core.Input] | None = None,
    from_plain: bool = False,
    progress: Callable[[float, str], object] | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Search for faster schedules on this machine, and save them for later loads.

    Args:
        path: The model.
        budget: About how many seconds to take.
        batch: The sizes to tune for. Default: that of `inputs`, or else those of 1, 16 and 256
            that run quickly.
        inputs: Rows to repeat. Default: made-up values.
        from_plain: Starts from the plainest schedules, and not from those in use.
        progress: Is told the share of the budget that is spent, and what is being done.
        options: Any of `tilewright.Options`, such as `tuning_db` and `threads`.

    Returns:
        What `tilewright tune --json` writes.
    """
    if not isinstance(budget, int | float) or not 0 < budget <= 86400:
        raise _core.Error(f"budget cannot be {budget!r}\n  fix: give seconds, up to 86400")
    batches = batch if isinstance(batch, Iterable) else [batch]
    return json.loads(
        _core.tune(
            checked_path("the path", path),
            checked(options),
            {} if inputs is None else inputs,
            [checked_number("a batch", size, 1, 2**30) for size in batches],
            float(budget),
            bool(from_plain),
            progress or (lambda _share, _status: None),
        )
    )
