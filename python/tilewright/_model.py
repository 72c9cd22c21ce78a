"""`load`, and the model that it returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from . import _core
from ._options import Options, StrPath, checked, checked_names, checked_path

if TYPE_CHECKING:
    from typing_extensions import Unpack


class TensorInfo(NamedTuple):
    """A tensor as the model declares it. None is unknown, and a size of -1 is open."""

    name: str
    dtype: str | None
    shape: tuple[int, ...] | None


class Model(_core.Model):
    """A compiled model, as `load` returns it. Any number of threads may call `run` at once."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


def load(path: StrPath, *, inputs: Sequence[str] = (), **options: Unpack[Options]) -> Model:
    """Read and compile a model.

    Args:
        path: The model. Its format is told by content.
        inputs: Tensors inside the model that requests will feed; what only they need is left out.
        options: Any of `tilewright.Options`, such as `outputs`, `shapes`, `device` and `threads`.

    Raises:
        Error: With the cause and the remedy, if the model or an option is at fault.
    """
    model = Model(checked_path("the path", path), checked(options))
    model.inputs, model.outputs = (
        [TensorInfo(name, dtype, None if dims is None else tuple(dims)) for name, dtype, dims in of]
        for of in model._prepare(checked_names("inputs", inputs))
    )
    return model
