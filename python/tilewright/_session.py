"""ONNX Runtime's way of calling a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._model import TensorInfo, _load_bytes, load
from ._options import Options, StrPath, checked_names

if TYPE_CHECKING:
    from typing_extensions import Unpack

_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double", None: "undefined"}


class NodeArg(NamedTuple):
    """A tensor as ONNX Runtime describes it. An open size is None."""

    name: str
    type: str
    shape: list[int | None]


def _described(tensor: TensorInfo) -> NodeArg:
    element = _ONNX_TYPE_NAMES.get(tensor.dtype, tensor.dtype)
    shape = [None if size < 0 else size for size in tensor.shape or ()]
    return NodeArg(tensor.name, f"tensor({element})", shape)


def _with_text(array: NDArray[Any]) -> NDArray[Any]:
    """ONNX Runtime gives strings as str, where a Model gives bytes."""
    if array.dtype.kind != "O":
        return array
    texts = [item.decode(errors="surrogateescape") for item in array.flat]
    return np.array(texts, object).reshape(array.shape)


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`, for any model that `load` reads.

    Of `sess_options` only `intra_op_num_threads` counts. Providers are accepted and ignored: choose
    with `device`. Further keywords are any of `tilewright.Options`.
    """

    def __init__(
        self,
        path_or_bytes: StrPath | bytes,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **options: Unpack[Options],
    ) -> None:
        options.setdefault("threads", getattr(sess_options, "intra_op_num_threads", 0) or None)
        if isinstance(path_or_bytes, bytes):
            self._model = _load_bytes(path_or_bytes, **options)
        else:
            self._model = load(path_or_bytes, **options)

    def get_inputs(self) -> list[NodeArg]:
        return [_described(tensor) for tensor in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_described(tensor) for tensor in self._model.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, _core.Input],
        run_options: Any = None,
    ) -> list[NDArray[Any]]:
        """Run one request, and give the outputs that are named, or else all of them."""
        known = [tensor.name for tensor in self._model.outputs]
        names = checked_names("output_names", output_names) if output_names else known
        for name in names:
            if name not in known:
                raise _core.Error(f"there is no output {name!r}\n  fix: choose from {known}")
        results = self._model.run(input_feed)
        return [_with_text(results[name]) for name in names]
