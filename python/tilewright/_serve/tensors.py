"""Tensors as JSON values and as raw bytes.

KServe's own conversions would cut 3.6 to an id of 3, and write NaN as null, so they are not used.
"""

import base64
import json
import math
import struct
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import orjson
from kserve.errors import InvalidInput
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]

_MOST_AXES = 16
_LENGTH = struct.Struct("<I")
_JSON_KINDS = {
    bool: "true or false",
    dict: "an object",
    float: "a number",
    int: "a number",
    list: "lists of uneven depth",
    str: "a string",
    type(None): "null",
}


def parse_json(text: bytes | memoryview) -> dict[str, Any]:
    try:
        try:
            value = orjson.loads(text)
        except orjson.JSONDecodeError:
            value = json.loads(bytes(text))  # Slower, but it reads NaN and Infinity.
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"the body is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise InvalidInput("the body is not a JSON object")
    return value


def _as_plain(value: Any) -> Any:
    """What orjson does not write by itself."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(type(value))


def write_json(value: Any, arrays: Sequence[Array]) -> bytes:
    """`arrays` are those that `value` holds. NaN and infinities are written bare."""
    if all(array.dtype.kind != "f" or np.isfinite(array).all() for array in arrays):
        return orjson.dumps(value, _as_plain, orjson.OPT_SERIALIZE_NUMPY)
    return json.dumps(value, default=_as_plain).encode()


def flatten(name: str, value: Any) -> tuple[list[int], list[Any]]:
    """The shape and the elements of nested lists."""
    shape: list[int] = []
    level = [value]
    while level and type(level[0]) is list:
        if set(map(type, level)) != {list} or len(set(map(len, level))) > 1:
            raise InvalidInput(f"input {name!r} has lists of uneven length along axis {len(shape)}")
        if len(shape) == _MOST_AXES:
            raise InvalidInput(f"input {name!r} has more than {_MOST_AXES} axes")
        shape.append(len(level[0]))
        level = level[0] if len(level) == 1 else list(chain.from_iterable(level))
    return shape, level


def is_base64(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"b64"} and isinstance(value["b64"], str)


def _as_bytes(name: str, value: Any) -> bytes:
    try:
        if is_base64(value):
            text = "".join(value["b64"].split())
            return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
        if isinstance(value, str | bytes):
            return value.encode() if isinstance(value, str) else value
    except ValueError as error:
        raise InvalidInput(f"input {name!r} holds a string that is damaged: {error}") from None
    raise InvalidInput(f"input {name!r} takes strings, but holds {_JSON_KINDS[type(value)]}")


def _as_integers(name: str, elements: list[Any], dtype: str, has_floats: bool) -> Array:
    if has_floats:
        for element in elements:
            # Past 2^53, the parser may already have rounded it.
            if type(element) is float and not (element.is_integer() and abs(element) <= 2**53):
                raise InvalidInput(f"input {name!r} holds {element}, which {dtype} cannot")
        elements = [int(element) for element in elements]
    limits = np.iinfo(dtype)
    for element in (min(elements, default=0), max(elements, default=0)):
        if not limits.min <= element <= limits.max:
            raise InvalidInput(f"input {name!r} holds {element}, which {dtype} cannot")
    return np.array(elements, dtype)


def from_elements(name: str, elements: list[Any], dtype: str) -> Array:
    """A vector. Floats are rounded, and any other change of a value is refused."""
    if dtype == "string":
        return np.fromiter((_as_bytes(name, e) for e in elements), object, len(elements))
    kinds = set(map(type, elements))
    for kind in kinds - ({bool} if dtype == "bool" else {int, float}):
        raise InvalidInput(f"input {name!r} takes {dtype}, but holds {_JSON_KINDS[kind]}")
    if "int" in dtype:
        return _as_integers(name, elements, dtype, float in kinds)
    try:
        with np.errstate(over="raise"):
            return np.array(elements, "float32" if dtype == "bfloat16" else dtype)
    except (FloatingPointError, OverflowError):
        raise InvalidInput(f"input {name!r} holds a number too large for {dtype}") from None


def from_raw(name: str, raw: bytes | memoryview, dtype: str, count: int) -> Array:
    """A vector, from little-endian elements. Each string follows its length, of four bytes."""
    if dtype == "string":
        return from_elements(name, _split_strings(name, raw), dtype)
    stored = np.dtype({"bfloat16": "uint16", "bool": "uint8"}.get(dtype, dtype))
    if len(raw) != count * stored.itemsize:
        raise InvalidInput(
            f"input {name!r} has {len(raw)} bytes, but its shape needs {count * stored.itemsize}"
        )
    array = np.frombuffer(raw, stored)
    if dtype == "bfloat16":
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array != 0 if dtype == "bool" else array


def _split_strings(name: str, raw: bytes | memoryview) -> list[bytes]:
    strings, end = [], 0
    while end + _LENGTH.size <= len(raw):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(raw, end)[0]
        strings.append(bytes(raw[start:end]))
    if end != len(raw):
        raise InvalidInput(f"the bytes of input {name!r} end inside a string")
    return strings


def shaped(name: str, vector: Array, shape: Sequence[int]) -> Array:
    if len(vector) != math.prod(shape):
        raise InvalidInput(
            f"input {name!r} has {len(vector)} elements, but its shape is {list(shape)}"
        )
    try:
        return vector.reshape(shape)
    except ValueError as error:
        raise InvalidInput(f"input {name!r} cannot have the shape {list(shape)}: {error}") from None


def checked_shape(name: str, shape: Any) -> list[int]:
    is_list = isinstance(shape, list) and len(shape) <= _MOST_AXES
    if not is_list or not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise InvalidInput(f"the shape of input {name!r} is not a list of up to {_MOST_AXES} sizes")
    return shape


def to_raw(array: Array, dtype: str) -> bytes:
    if dtype == "string":
        return b"".join(_LENGTH.pack(len(text)) + text for text in array.flat)
    if dtype == "bfloat16":
        return (array.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes()
    return array.tobytes()


def for_json(name: str, array: Array) -> Array:
    """`array` with a type that JSON has, but for strings, which stay bytes."""
    if array.dtype.kind == "c":
        raise InvalidInput(f"output {name!r} is complex, which the protocol cannot hold")
    return array.astype(np.float32) if array.dtype.name in ("bfloat16", "float16") else array
