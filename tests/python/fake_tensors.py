"""A library of CUDA tensors on the fake GPU, which speaks DLPack as PyTorch does."""

import ctypes
from contextlib import contextmanager
from ctypes import POINTER, byref, c_int32, c_size_t, c_uint64, c_void_p

import numpy as np

DEFAULT_STREAM = 1


class _Described(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = [("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32)]


def described(capsule):
    get = ctypes.PYFUNCTYPE(POINTER(_Described), ctypes.py_object, ctypes.c_char_p)
    return get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents


def view(address, like):
    """The fake GPU's memory is the host's, so a test can look at it."""
    memory = (ctypes.c_byte * like.nbytes).from_address(address)
    return np.frombuffer(memory, like.dtype).reshape(like.shape)


class Library:
    def __init__(self, path):
        self.driver, self.addresses = ctypes.CDLL(str(path)), []

    def call(self, name, *arguments):
        self.driver.cuCtxPushCurrent_v2(None)
        assert getattr(self.driver, name)(*arguments) == 0
        self.driver.cuCtxPopCurrent_v2(None)

    def close(self):
        self.call("cuCtxSynchronize")
        for address in self.addresses:
            self.call("cuMemFree_v2", address)

    def new_stream(self):
        stream = c_void_p()
        self.call("cuStreamCreate", byref(stream), 1)
        return stream.value

    @contextmanager
    def capturing(self, stream):
        self.call("cuStreamBeginCapture_v2", c_void_p(stream), 0)
        yield
        graph = c_void_p()
        self.call("cuStreamEndCapture", c_void_p(stream), byref(graph))
        self.call("cuGraphDestroy", graph)

    def allocate(self, size):
        self.addresses.append(c_uint64())
        self.call("cuMemAlloc_v2", byref(self.addresses[-1]), c_size_t(size))
        return self.addresses[-1].value

    def copy(self, to, source, size, stream):
        """It runs only when the stream is waited for."""
        arguments = c_uint64(to), c_uint64(source), c_size_t(size), c_void_p(stream)
        self.call("cuMemcpyDtoDAsync_v2", *arguments)

    def tensor(self, array, offset=0):
        array = np.asarray(array)
        address = self.allocate(array.nbytes + offset + 1) + offset
        view(address, array)[...] = array
        return Tensor(view(address, array))


class Tensor:
    def __init__(self, array, device=0):
        self.array, self.device, self.streams = array, device, []
        self.address = array.ctypes.data

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, *, stream=None):
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        described(capsule).device_type = 2
        return capsule


def take(result, like, stream=DEFAULT_STREAM):
    """A result as `torch.from_dlpack` would have it. Only the tensor keeps it alive."""
    assert result.__dlpack_device__() == (2, 0)
    capsule = result.__dlpack__(stream=stream)
    assert described(capsule).device_type == 2
    tensor = Tensor(view(described(capsule).data, like))
    tensor.capsule = capsule
    return tensor


def moved(log, kind):
    """The bytes of each upload, download or copy."""
    return [int(line.split()[-1]) for line in log if line.startswith(kind)]
