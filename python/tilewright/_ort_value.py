"""ONNX Runtime's handle of a tensor or sequence, on the host or on a CUDA device."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._interface import Output, tensor_type
from ._session_options import SessionError

# In the order of TensorProto.DataType, which starts at 1.
_ELEMENT_TYPES = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool"),
    *("float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
)


def _number_type(element_type: int | DTypeLike) -> np.dtype[Any]:
    """From a NumPy type, or from ONNX's number for one."""
    try:
        if isinstance(element_type, int):
            dtype = np.dtype(dict(enumerate(_ELEMENT_TYPES, 1))[element_type])
        else:
            dtype = np.dtype(element_type)
        if element_type is not None and dtype.name in _ELEMENT_TYPES:
            return dtype.newbyteorder("=")
    except (KeyError, TypeError):
        pass
    raise SessionError(
        f"an OrtValue cannot be made of the element type {element_type!r}",
        "give a type of number, such as numpy.float32; feed strings to `run` as arrays",
    )


def _type_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind == "O" else dtype.name


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def is_cuda(device_type: str) -> bool:
    if device_type.lower() not in ("cpu", "cuda"):
        raise SessionError(f"there is no device type {device_type!r}", 'choose "cpu" or "cuda"')
    return device_type.lower() == "cuda"


class _CudaArray:
    """A contiguous array on a device: at `address`, or in new memory if that is 0."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], device_id: int, address: int
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self.memory = _core.cuda_memory(device_id, math.prod(shape) * dtype.itemsize, address)

    def download(self) -> NDArray[Any]:
        array = np.empty(self.shape, self.dtype)
        self.memory.read(_bytes_of(array))
        return array


class OrtValue:
    """Stands in for `onnxruntime.OrtValue`. Make one with the static methods."""

    def __init__(self, value: Output | _CudaArray | None, data_type: str = "") -> None:
        self._value = value
        self._data_type = data_type

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Shares the memory of a contiguous array, or copies it to a device."""
        given = np.asarray(numpy_obj)
        array = np.asarray(given, _number_type(given.dtype), order="C")
        if not is_cuda(device_type):
            return OrtValue(array)
        value = OrtValue._over(array.shape, array.dtype, device_type, device_id)
        value.update_inplace(array)
        return value

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(data: NDArray[Any], onnx_element_type: int) -> OrtValue:
        """Reads the bytes of `data` as another type."""
        return OrtValue.ortvalue_from_numpy(data.view(_number_type(onnx_element_type)))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: int | DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        """A tensor whose elements are not yet set."""
        return OrtValue._over(shape, element_type, device_type, device_id)

    @staticmethod
    def from_dlpack(data: Any, /) -> OrtValue:
        """Shares the memory of a contiguous tensor on the CPU."""
        return OrtValue.ortvalue_from_numpy(np.from_dlpack(data))

    @staticmethod
    def _over(
        shape: Sequence[int],
        element_type: int | DTypeLike,
        device_type: str,
        device_id: int,
        address: int | None = None,
    ) -> OrtValue:
        """A tensor in the caller's memory at `address`, or else in new memory."""
        dtype, sizes = _number_type(element_type), tuple(int(size) for size in shape)
        size_in_bytes = math.prod(sizes) * dtype.itemsize
        if min(sizes, default=0) < 0 or size_in_bytes >= 2**63:
            raise SessionError(f"a tensor cannot have the shape {list(sizes)}", "give its sizes")
        if address is not None and address <= 0 and size_in_bytes > 0:
            raise SessionError(f"buffer_ptr cannot be {address}", "give the tensor's address")
        if is_cuda(device_type):
            return OrtValue(_CudaArray(sizes, dtype, device_id, address or 0))
        if not address:
            return OrtValue(np.zeros(sizes, dtype))
        memory = (ctypes.c_byte * size_in_bytes).from_address(address)
        return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(sizes))

    def _tensor(self) -> NDArray[Any] | _CudaArray:
        if isinstance(self._value, np.ndarray | _CudaArray):
            return self._value
        if self._value is None:
            raise SessionError("the OrtValue holds nothing yet", "run the session first")
        raise SessionError(
            f"the OrtValue holds a {self._data_type}, not a tensor", "get this output from `run`"
        )

    def _copy_to_host(self) -> Output:
        if isinstance(self._value, list):
            return self._value
        return self.numpy().copy()

    def _wait_for_device(self) -> None:
        if isinstance(self._value, _CudaArray):
            self._value.memory.wait_for_device()

    def _fits(self, other: OrtValue) -> bool:
        if not self.is_tensor() or not other.is_tensor():
            return False
        return self._tensor().dtype == other._tensor().dtype and self.shape() == other.shape()

    def __repr__(self) -> str:
        if not self.is_tensor():
            return f"OrtValue({self._data_type})"
        return f"OrtValue({self.data_type()}, {self.shape()}, on {self.device_name()})"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray | _CudaArray)

    def is_tensor_sequence(self) -> bool:
        return self._data_type.startswith("seq(tensor")

    def is_sparse_tensor(self) -> bool:
        return False

    def device_name(self) -> str:
        return "cuda" if isinstance(self._value, _CudaArray) else "cpu"

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        """As in "tensor(float)"."""
        if isinstance(self._value, list):
            return self._data_type
        return tensor_type(_type_name(self._tensor().dtype))

    def element_type(self) -> int:
        """The number of the type in TensorProto.DataType."""
        return _ELEMENT_TYPES.index(_type_name(self._tensor().dtype)) + 1

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * self._tensor().dtype.itemsize

    def data_ptr(self) -> int:
        tensor = self._tensor()
        return tensor.memory.address() if isinstance(tensor, _CudaArray) else tensor.ctypes.data

    def numpy(self) -> NDArray[Any]:
        """The tensor itself if it is on the host, and otherwise a copy."""
        tensor = self._tensor()
        return tensor.download() if isinstance(tensor, _CudaArray) else tensor

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        """Overwrite the elements with as many of the same type."""
        tensor, array = self._tensor(), np.asarray(data, order="C")
        if array.dtype != tensor.dtype or array.size != math.prod(tensor.shape):
            raise SessionError(
                f"{array.dtype}{list(array.shape)} cannot update {tensor.dtype}{self.shape()}",
                "give as many elements of the same type",
            )
        if isinstance(tensor, _CudaArray):
            tensor.memory.write(_bytes_of(array))
        else:
            tensor[...] = array.reshape(tensor.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def _shared_array(self) -> NDArray[Any]:
        if isinstance(self._value, _CudaArray):
            raise BufferError("an OrtValue on a device is not shared by DLPack; use data_ptr()")
        return self.numpy()

    def __dlpack__(self, **options: Any) -> Any:
        return self._shared_array().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._shared_array().__dlpack_device__()
