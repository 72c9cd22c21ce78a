"""The messages of TensorFlow Serving's REST API."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from kserve.errors import InvalidInput

from .._model import TensorInfo
from . import tensors
from .tensors import Array, Arrays
from .versions import Version

DEFAULT_SIGNATURE = "serving_default"

_TYPE_NAMES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE"}


def _is_by_name(value: Any) -> bool:
    return isinstance(value, dict) and not tensors.is_base64(value)


def _by_name(value: Any, inputs: Sequence[TensorInfo]) -> dict[str, Any]:
    if len(inputs) != 1:
        names = [input.name for input in inputs]
        raise InvalidInput(f"the model has the inputs {names}, so give each by its name")
    return {inputs[0].name: value}


def _columns(instances: Any, inputs: Sequence[TensorInfo]) -> dict[str, Any]:
    if not isinstance(instances, list) or not instances:
        raise InvalidInput("'instances' must be a list of at least one row")
    if not _is_by_name(instances[0]):
        return _by_name(instances, inputs)
    for index, row in enumerate(instances):
        if not isinstance(row, dict) or row.keys() != instances[0].keys():
            raise InvalidInput(f"instance {index} does not name the same inputs as the first")
    return {name: [row[name] for row in instances] for name in instances[0]}


def _as_array(name: str, value: Any, dtype: str | None) -> Array:
    shape, elements = tensors.flatten(name, value)
    return tensors.from_elements(name, elements, dtype or "float32").reshape(shape)


def _as_json_value(name: str, array: Array) -> Array:
    """Strings are base64 where the name ends in `_bytes`, or where JSON could not hold them."""

    def convert(text: bytes) -> Any:
        try:
            if not name.endswith("_bytes"):
                return text.decode()
        except UnicodeDecodeError:
            pass
        return {"b64": base64.b64encode(text).decode()}

    if array.dtype.kind != "O":
        return tensors.for_json(name, array)
    return np.fromiter(map(convert, array.flat), object, array.size).reshape(array.shape)


class Predict:
    """A `:predict` request, in row or column format. It is answered in the same."""

    def __init__(self, version: Version, body: bytes, signature: str) -> None:
        message = tensors.parse_json(body)
        if (message.get("signature_name") or signature) != signature:
            raise InvalidInput(f"only the signature {signature!r} is served; see --signature")
        if ("instances" in message) == ("inputs" in message):
            raise InvalidInput("the body must have either 'instances' or 'inputs'")
        declared = version.model.inputs
        self._rows = None
        if "instances" in message:
            columns = _columns(message["instances"], declared)
            self._rows = len(message["instances"])
        else:
            given = message["inputs"]
            columns = given if _is_by_name(given) else _by_name(given, declared)
        dtypes = {input.name: input.dtype for input in declared}
        self.inputs = {
            name: _as_array(name, value, dtypes[name])
            for name, value in zip(
                version.input_names(list(columns)), columns.values(), strict=True
            )
        }

    def answer(self, outputs: Arrays) -> bytes:
        values = {name: _as_json_value(name, array) for name, array in outputs.items()}
        arrays = list(values.values())
        if self._rows is None:
            columns = arrays[0] if len(arrays) == 1 else values
            return tensors.write_json({"outputs": columns}, arrays)
        if len(arrays) == 1 and arrays[0].ndim > 0:
            return tensors.write_json({"predictions": arrays[0]}, arrays)
        for name, array in values.items():
            if array.shape[:1] != (self._rows,):
                raise InvalidInput(
                    f"output {name!r} has the shape {list(array.shape)}, and so no row for each "
                    "instance; send 'inputs' in place of 'instances'"
                )
        rows = [dict(zip(values, row, strict=True)) for row in zip(*arrays, strict=True)]
        return tensors.write_json({"predictions": rows}, arrays)


def version_status(number: int, failure: str | None = None) -> dict[str, Any]:
    return {
        "version": str(number),
        "state": "AVAILABLE" if failure is None else "END",
        "status": {
            "error_code": "OK" if failure is None else "UNKNOWN",
            "error_message": failure or "",
        },
    }


def _tensor_info(tensor: TensorInfo) -> dict[str, Any]:
    dtype = tensor.dtype or "invalid"
    sizes = [{"size": str(size), "name": ""} for size in tensor.shape or ()]
    return {
        "dtype": "DT_" + _TYPE_NAMES.get(dtype, dtype.upper()),
        "tensor_shape": {"dim": sizes, "unknown_rank": tensor.shape is None},
        "name": tensor.name,
    }


def metadata(name: str, version: Version, signature: str) -> dict[str, Any]:
    definition = {
        "inputs": {tensor.name: _tensor_info(tensor) for tensor in version.model.inputs},
        "outputs": {tensor.name: _tensor_info(tensor) for tensor in version.model.outputs},
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version.number)},
        "metadata": {"signature_def": {"signature_def": {signature: definition}}},
    }
