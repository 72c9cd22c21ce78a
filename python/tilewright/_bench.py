"""The command `bench`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from . import _core
from ._options import Options, StrPath, checked, checked_number, checked_path

if TYPE_CHECKING:
    from typing_extensions import Unpack

_LARGEST_SIZE = 2**30


def bench(
    path: StrPath,
    *,
    batch: int | str | Iterable[int] = (),
    inputs: Mapping[str, _core.Input] | None = None,
    decode: int | None = None,
    prompt: int | None = None,
    streams: int = 1,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Compile a model, and time it at each batch size, or on traffic whose sizes change.

    Args:
        path: The model.
        batch: Default: 1, 2, 4 ... 4096. A range such as "6..96" gives each request a new batch.
        inputs: Rows to repeat. Default: made-up values.
        decode: How many tokens of a decoder to time, one after another.
        prompt: How many tokens come before those. Default: 128.
        streams: How many threads make requests at once.
        options: Any of `tilewright.Options`. A size in `shapes` may be a range too.

    Returns:
        What `tilewright bench --json` writes.
    """
    ranged = _ranged_shapes(options.get("shapes"))
    if ranged:
        shapes = options["shapes"] or {}
        options["shapes"] = {name: shape for name, shape in shapes.items() if name not in ranged}
    return json.loads(
        _core.bench(
            checked_path("the path", path),
            checked(options),
            {} if inputs is None else inputs,
            batch if isinstance(batch, str) else _checked_batches(batch),
            ranged,
            None if decode is None else checked_number("decode", decode, 1, _LARGEST_SIZE),
            None if prompt is None else checked_number("prompt", prompt, 1, _LARGEST_SIZE),
            checked_number("streams", streams, 1, 1024),
        )
    )


def _checked_batches(batch: int | Iterable[int]) -> list[int]:
    batches = batch if isinstance(batch, Iterable) else [batch]
    return [checked_number("a batch", size, 1, _LARGEST_SIZE) for size in batches]


def _ranged_shapes(shapes: object) -> dict[str, list[int | str]]:
    """Those shapes that hold a range. The others are checked with the rest of the options."""
    if not isinstance(shapes, Mapping):
        return {}
    return {
        str(name): [size if _is_range(size) else _checked_size(name, size) for size in shape]
        for name, shape in shapes.items()
        if isinstance(shape, list | tuple) and any(map(_is_range, shape))
    }


def _is_range(size: object) -> bool:
    return isinstance(size, str) and ".." in size


def _checked_size(name: str, size: Any) -> int:
    is_open = size is None or (isinstance(size, str) and size in ("N", "?"))
    return -1 if is_open else checked_number(f"a size of {name!r}", size, -1, _LARGEST_SIZE)
