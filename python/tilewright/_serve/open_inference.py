"""The messages of the Open Inference Protocol, with Triton's extension for binary tensors."""

import math
from collections.abc import Iterable
from typing import Any

from kserve.errors import InvalidInput
from kserve.protocol.grpc import grpc_predict_v2_pb2 as pb

from .._model import TensorInfo
from . import tensors
from .tensors import Array, Arrays
from .versions import Version

JSON_LENGTH_HEADER = "inference-header-content-length"

# Our name for each datatype, and its field in gRPC's `InferTensorContents`.
_DATATYPES = {
    "BOOL": ("bool", "bool_contents"),
    "INT8": ("int8", "int_contents"),
    "INT16": ("int16", "int_contents"),
    "INT32": ("int32", "int_contents"),
    "INT64": ("int64", "int64_contents"),
    "UINT8": ("uint8", "uint_contents"),
    "UINT16": ("uint16", "uint_contents"),
    "UINT32": ("uint32", "uint_contents"),
    "UINT64": ("uint64", "uint64_contents"),
    "BF16": ("bfloat16", None),
    "FP16": ("float16", None),
    "FP32": ("float32", "fp32_contents"),
    "FP64": ("float64", "fp64_contents"),
    "BYTES": ("string", "bytes_contents"),
}
_DATATYPE_OF = {dtype: datatype for datatype, (dtype, _) in _DATATYPES.items()}


def _dtype(name: str, datatype: Any) -> str:
    if not isinstance(datatype, str) or datatype not in _DATATYPES:
        raise InvalidInput(f"the datatype of input {name!r} is none of {', '.join(_DATATYPES)}")
    return _DATATYPES[datatype][0]


def _output_dtype(version: Version, name: str, array: Array) -> str:
    dtype = "string" if array.dtype.kind == "O" else array.dtype.name
    if dtype not in _DATATYPE_OF:
        raise InvalidInput(f"output {name!r} is {dtype}, which the protocol cannot hold")
    # Without the package ml_dtypes, bfloat16 arrives as float32.
    is_narrow = any(out[:2] == (name, "bfloat16") for out in version.model.outputs)
    return "bfloat16" if is_narrow else dtype


def _chosen(outputs: Arrays, names: Iterable[str], parameters: Iterable[Any]) -> Arrays:
    for keys in parameters:
        for key in ("classification", "shared_memory_region"):
            if key in keys:
                raise InvalidInput(f"the parameter {key!r} of an output is not supported")
    try:
        return {name: outputs[name] for name in names} or outputs
    except KeyError as name:
        raise InvalidInput(f"the model has no output {name}; it has {list(outputs)}") from None


def _parameters(message: dict[str, Any]) -> dict[str, Any]:
    parameters = message.get("parameters") or {}
    if not isinstance(parameters, dict):
        raise InvalidInput("'parameters' must be an object")
    return parameters


def _named_objects(key: str, value: Any) -> list[dict[str, Any]]:
    if isinstance(value, list) and all(
        isinstance(item, dict) and isinstance(item.get("name"), str) for item in value
    ):
        return value
    raise InvalidInput(f"{key!r} must be a list of objects, each with a 'name'")


def _as_json_data(name: str, array: Array) -> Any:
    if array.dtype.kind != "O":
        return array.ravel()
    try:
        return [text.decode() for text in array.flat]
    except UnicodeDecodeError:
        raise InvalidInput(f"output {name!r} is not UTF-8; ask for it as binary data") from None


class HttpInfer:
    """A request whose body is JSON, and then the bytes of its binary inputs."""

    def __init__(self, version: Version, body: bytes, model: str, json_length: str | None) -> None:
        length = str(len(body)) if json_length is None else json_length
        if not (length.isdecimal() and len(length) < 20 and int(length) <= len(body)):
            raise InvalidInput(f"{JSON_LENGTH_HEADER} is not a number from 0 to {len(body)}")
        message = tensors.parse_json(memoryview(body)[: int(length)])
        self._version, self._raw = version, memoryview(body)[int(length) :]
        self._header: dict[str, Any] = {"model_name": model, "model_version": str(version.number)}
        if (label := message.get("id")) is not None:
            if not isinstance(label, str) or label != label.encode(errors="replace").decode():
                raise InvalidInput("'id' must be a string")
            self._header["id"] = label
        self._all_binary = _parameters(message).get("binary_data_output", False)
        asked = _named_objects("outputs", message.get("outputs") or [])
        self._asked = {output["name"]: _parameters(output) for output in asked}
        given = _named_objects("inputs", message.get("inputs"))
        names = version.input_names([input["name"] for input in given])
        self.inputs = dict(zip(names, map(self._read_input, given), strict=True))
        if self._raw:
            raise InvalidInput(f"the body ends in {len(self._raw)} bytes that belong to no input")

    def _read_input(self, input: dict[str, Any]) -> Array:
        name = input["name"]
        dtype = _dtype(name, input.get("datatype"))
        shape = tensors.checked_shape(name, input.get("shape"))
        size = _parameters(input).get("binary_data_size")
        if (size is None) == (input.get("data") is None):
            raise InvalidInput(f"input {name!r} must have either 'data' or 'binary_data_size'")
        if size is None:
            nested, elements = tensors.flatten(name, input["data"])
            if len(nested) > 1 and nested != shape:
                raise InvalidInput(
                    f"input {name!r} is nested as {nested}, but its shape is {shape}"
                )
            return tensors.shaped(name, tensors.from_elements(name, elements, dtype), shape)
        if type(size) is not int or not 0 <= size <= len(self._raw):
            raise InvalidInput(
                f"the binary_data_size of input {name!r} is not a number from 0 to "
                f"{len(self._raw)}, which is what remains of the body"
            )
        raw, self._raw = self._raw[:size], self._raw[size:]
        return tensors.shaped(name, tensors.from_raw(name, raw, dtype, math.prod(shape)), shape)

    def answer(self, outputs: Arrays) -> list[bytes]:
        """The JSON, and then each binary output."""
        entries, in_json, binary = [], [], []
        for name, array in _chosen(outputs, self._asked, self._asked.values()).items():
            dtype = _output_dtype(self._version, name, array)
            entry: dict[str, Any] = {"name": name, "datatype": _DATATYPE_OF[dtype]}
            entry["shape"] = array.shape
            if self._asked.get(name, {}).get("binary_data", self._all_binary):
                binary.append(tensors.to_raw(array, dtype))
                entry["parameters"] = {"binary_data_size": len(binary[-1])}
            else:
                in_json.append(tensors.for_json(name, array))
                entry["data"] = _as_json_data(name, in_json[-1])
            entries.append(entry)
        return [tensors.write_json(self._header | {"outputs": entries}, in_json), *binary]


class GrpcInfer:
    """A `ModelInferRequest`. Its outputs are always raw, as Triton's are."""

    def __init__(self, version: Version, request: pb.ModelInferRequest) -> None:
        self._version, self._request = version, request
        names = version.input_names([input.name for input in request.inputs])
        self.inputs = {name: self._read_input(index) for index, name in enumerate(names)}

    def _read_input(self, index: int) -> Array:
        input, raw = self._request.inputs[index], self._request.raw_input_contents
        name, dtype = input.name, _dtype(input.name, input.datatype)
        shape = tensors.checked_shape(name, list(input.shape))
        if raw:
            vector = tensors.from_raw(name, raw[index], dtype, math.prod(shape))
        elif field := _DATATYPES[input.datatype][1]:
            vector = tensors.from_elements(name, list(getattr(input.contents, field)), dtype)
        else:
            raise InvalidInput(f"input {name!r} is {input.datatype}, and needs raw_input_contents")
        return tensors.shaped(name, vector, shape)

    def answer(self, outputs: Arrays) -> pb.ModelInferResponse:
        request, asked = self._request, self._request.outputs
        response = pb.ModelInferResponse(
            model_name=request.model_name, model_version=str(self._version.number), id=request.id
        )
        chosen = _chosen(outputs, (out.name for out in asked), (out.parameters for out in asked))
        for name, array in chosen.items():
            dtype = _output_dtype(self._version, name, array)
            response.outputs.add(name=name, datatype=_DATATYPE_OF[dtype], shape=array.shape)
            response.raw_output_contents.append(tensors.to_raw(array, dtype))
        return response


def _tensor_metadata(tensor: TensorInfo) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "datatype": _DATATYPE_OF.get(tensor.dtype or "", ""),
        "shape": [-1] if tensor.shape is None else list(tensor.shape),
    }


def metadata(name: str, version: Version) -> dict[str, Any]:
    return {
        "name": name,
        "versions": [str(version.number)],
        "platform": "tilewright",
        "inputs": [_tensor_metadata(tensor) for tensor in version.model.inputs],
        "outputs": [_tensor_metadata(tensor) for tensor in version.model.outputs],
    }
