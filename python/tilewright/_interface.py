"""A model's inputs, outputs and metadata, in the forms that ONNX Runtime gives them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._model import Model, TensorInfo
from ._session_options import SessionError, SessionOptions

Size = int | str | None
Output = NDArray[Any] | list[NDArray[Any]] | list[dict[int | str, float]]

_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double", None: "undefined"}


def tensor_type(dtype: str | None) -> str:
    """As in "tensor(float)"."""
    return f"tensor({_ONNX_TYPE_NAMES.get(dtype, dtype)})"


@dataclass(frozen=True, repr=False)
class NodeArg:
    """An input or output, as ONNX Runtime describes it."""

    name: str
    type: str
    _shape: tuple[Size, ...]

    @property
    def shape(self) -> list[Size]:
        """A new list. An open size is its name, or None."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass(frozen=True)
class ModelMetadata:
    """What an ONNX file says of itself. Other formats leave it empty."""

    producer_name: str = ""
    domain: str = ""
    description: str = ""
    graph_name: str = ""
    graph_description: str = ""
    version: int = 2**63 - 1  # ONNX Runtime's value for none.
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


class _Declared(NamedTuple):
    """The fields of DeclaredValue, in src/import/request.h."""

    name: str
    dtype: str | None
    dims: Sequence[int] | None
    size_names: Sequence[str] = ()
    size_denotations: Sequence[str] = ()
    is_sequence: bool = False
    map_keys: Sequence[int | str] = ()

    def shape(self) -> list[Size]:
        names = self.size_names or [""] * len(self.dims or ())
        return [
            size if size >= 0 else name or None
            for size, name in zip(self.dims or (), names, strict=True)
        ]


def overridden_shapes(model: _core.Model, options: SessionOptions) -> dict[str, list[int | None]]:
    """The `shapes` that fix the open sizes which `options` name. `model` need not be compiled."""
    shapes = {}
    onnx = _core.onnx_interface(model, [])
    needed = _core.needed_inputs(model)
    for input in (_Declared(*fields) for fields in (onnx[0] if onnx else ())):
        sizes = [
            options._sizes_by_name.get(name, options._sizes_by_denotation.get(denotation.lower()))
            if size < 0
            else None
            for size, name, denotation in zip(
                input.dims or (), input.size_names, input.size_denotations, strict=True
            )
        ]
        if input.name in needed and any(size is not None for size in sizes):
            shapes[input.name] = sizes
    return shapes


def _with_given_shape(input: _Declared, loaded: TensorInfo | None) -> _Declared:
    return input if loaded is None else input._replace(dims=loaded.shape)


def _merged_shape(declared: _Declared, inferred: list[Size]) -> list[Size]:
    """As in ONNX's shape inference: a number wins over a name, and the file over inference."""
    if declared.dims is None or len(declared.dims) != len(inferred):
        return inferred
    return [
        found if own is None or (isinstance(own, str) and isinstance(found, int)) else own
        for own, found in zip(declared.shape(), inferred, strict=True)
    ]


def _with_text(array: NDArray[Any]) -> NDArray[Any]:
    """ONNX Runtime gives strings as str, where a Model gives bytes."""
    if array.dtype.kind != "O":
        return array
    texts = [item.decode(errors="surrogateescape") for item in array.flat]
    return np.array(texts, object).reshape(array.shape)


def _as_maps(output: _Declared, scores: NDArray[Any]) -> list[dict[int | str, float]]:
    """A dictionary for each row, with its keys sorted."""
    keys = output.map_keys
    if scores.ndim not in (1, 2) or scores.shape[-1] != len(keys):
        raise SessionError(
            f"the ZipMap {output.name!r} has {len(keys)} labels, but its input has the shape "
            f"{list(scores.shape)}",
            "export the model again, with a label for each column",
        )
    columns = sorted(range(len(keys)), key=keys.__getitem__)
    rows = np.atleast_2d(scores).tolist()
    return [{keys[column]: row[column] for column in columns} for row in rows]


class Interface:
    """Describes a loaded model, and turns its results into ONNX Runtime's.

    Args:
        model: The model.
        fed: The `inputs` that it was loaded with.
    """

    def __init__(self, model: Model, fed: Sequence[str]) -> None:
        onnx = _core.onnx_interface(model, fed)
        *lists, metadata = onnx or (model.inputs, (), model.outputs, {})
        inputs, optional, outputs = ([_Declared(*fields) for fields in of] for of in lists)
        loaded = {input.name: input for input in model.inputs}
        inputs = [_with_given_shape(input, loaded.get(input.name)) for input in inputs]
        input_types, output_types = _core.inferred_types(model, list(loaded))

        size_names: dict[str, Size] = {}
        for input in inputs:
            _, symbols = input_types.get(input.name, (None, []))
            for symbol, size in zip(symbols, input.shape(), strict=False):
                if isinstance(symbol, str) and isinstance(size, str):
                    size_names.setdefault(symbol, size)

        def describe(value: _Declared) -> NodeArg:
            if value.map_keys:
                key = "string" if isinstance(value.map_keys[0], str) else "int64"
                return NodeArg(value.name, f"seq(map({key},tensor(float)))", ())
            first_item = f"{value.name}[0]"
            if value.is_sequence or (value.name not in output_types and first_item in output_types):
                dtype, _ = output_types.get(first_item, (value.dtype, []))
                return NodeArg(value.name, f"seq({tensor_type(dtype)})", ())
            if value.name not in output_types:
                return NodeArg(value.name, tensor_type(value.dtype), tuple(value.shape()))
            dtype, sizes = output_types[value.name]
            inferred = [size_names.get(s) if isinstance(s, str) else s for s in sizes]
            return NodeArg(value.name, tensor_type(dtype), tuple(_merged_shape(value, inferred)))

        self.inputs = [describe(value) for value in inputs]
        self.optional_inputs = [describe(value) for value in optional]
        self.outputs = [describe(value) for value in outputs]
        self.metadata = ModelMetadata(**metadata)
        self.unused_inputs = {input.name for input in inputs} - loaded.keys()
        self._outputs = {output.name: output for output in outputs}

    def check_output_names(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self._outputs:
                raise SessionError(
                    f"there is no output {name!r}", f"choose from {list(self._outputs)}"
                )

    def output(self, name: str, results: Mapping[str, NDArray[Any]]) -> Output:
        """The output `name`, from what `Model.run` has returned."""
        declared = self._outputs[name]
        if declared.map_keys:
            return _as_maps(declared, results[name])
        if name in results:
            return _with_text(results[name])
        items = takewhile(results.__contains__, (f"{name}[{i}]" for i in count()))
        return [_with_text(results[item]) for item in items]
