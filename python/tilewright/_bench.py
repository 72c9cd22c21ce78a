"""The command `bench`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from . import _core
from ._options import Options, StrPath, checked, checked_number, checked_path

if TYPE_CHECKING:
    from typing_extensions import Unpack


def bench(
    path: StrPath,
    *,
    batch: int | Iterable[int] = (),
    inputs: Mapping[str, _core.Input] | None = None,
    streams: int = 1,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Compile a model, and time it at each batch size.

    Args:
        path: The model.
        batch: Default: 1, 2, 4 ... 4096.
        inputs: Rows to repeat. Default: made-up values.
        streams: How many threads make requests at once.
        options: Any of `tilewright.Options`.

    Returns:
        What `tilewright bench --json` writes.
    """
    batches = batch if isinstance(batch, Iterable) else [batch]
    return json.loads(
        _core.bench(
            checked_path("the path", path),
            checked(options),
            {} if inputs is None else inputs,
            [checked_number("a batch", size, 1, 2**30) for size in batches],
            checked_number("streams", streams, 1, 1024),
        )
    )
