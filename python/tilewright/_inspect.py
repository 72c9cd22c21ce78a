"""The command `inspect`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from . import _core
from ._options import Options, StrPath, checked, checked_names, checked_path

if TYPE_CHECKING:
    from typing_extensions import Unpack


def inspect(path: StrPath, **options: Unpack[Options]) -> dict[str, Any]:
    """Describe a model without compiling it, even one that has unsupported operators.

    Returns:
        What `tilewright inspect --json` prints.
    """
    return json.loads(_core.inspect(_core.Model(checked_path("the path", path), checked(options))))


def explain(path: StrPath, node: str, **options: Unpack[Options]) -> str:
    """Say what a model node is fused with under these options, and why not with its neighbours.

    Returns:
        What `tilewright inspect --explain NODE` prints.
    """
    (name,) = checked_names("the node", [node])
    return _core.explain(_core.Model(checked_path("the path", path), checked(options)), name)
