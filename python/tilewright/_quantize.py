"""The command `quantize`."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

from . import _core
from ._options import Options, StrPath, checked, checked_number, checked_path

if TYPE_CHECKING:
    from typing_extensions import Unpack


def quantize(
    path: StrPath,
    output: StrPath,
    *,
    inputs: Mapping[str, _core.Input] | Iterable[Mapping[str, _core.Input]],
    max_error: float = 0.01,
    batch: int | Iterable[int] = (),
    timing: bool = True,
    progress: Callable[[float, str], object] | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Write the fastest .twm file whose outputs stay within an error of those of float32.

    If no narrow form is faster, the file holds the model as it was, and a warning says why.

    Args:
        path: The model.
        output: The file to write.
        inputs: Real samples: one request of many rows, or several requests.
        max_error: Bounds each output's `|got - float32| / |float32|`, in the 2-norm, on samples
            that the search did not fit to.
        batch: The sizes to be fast at. Default: 1, and the rows of `inputs`, up to 256.
        timing: Times the result against float32. Without it, the cost model alone decides.
        progress: Is told the share of the work that is done, and what is being done.
        options: Any of `tilewright.Options`.

    Returns:
        What `tilewright quantize --json` writes.
    """
    if not isinstance(max_error, Real):
        raise _core.Error(
            f"max_error cannot be {max_error!r}\n  fix: give a positive number, such as 0.01"
        )
    is_one = isinstance(inputs, Mapping) or not isinstance(inputs, Iterable)
    requests: list[Any] = [inputs] if is_one else list(inputs)
    if not all(isinstance(request, Mapping) for request in requests):
        raise _core.Error(
            "the samples are not named\n  fix: give a dict of arrays, or a list of such dicts"
        )
    batches = batch if isinstance(batch, Iterable) else [batch]
    report: dict[str, Any] = json.loads(
        _core.quantize(
            checked_path("the path", path),
            checked_path("the output", output),
            checked(options),
            requests,
            float(max_error),
            [checked_number("a batch", size, 1, 2**30) for size in batches],
            bool(timing),
            progress or (lambda _share, _status: None),
        )
    )
    if not report["quantized"]:
        warnings.warn(
            f"nothing gains, so the file holds the model as it was: {report['reason']}",
            stacklevel=2,
        )
    return report
