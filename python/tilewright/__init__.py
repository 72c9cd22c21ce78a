"""Compiles TensorFlow and ONNX models to native code, and runs them on NumPy arrays.

>>> model = tilewright.load("graph_def.pb", outputs=["score"], threads=2)
>>> scores = model.run({"dense": dense, "ids": ids})["score"]
"""

from ._bench import bench
from ._core import DeviceArray, Error, State, __version__
from ._execution_provider import provider_library
from ._inspect import explain, inspect
from ._interface import ModelMetadata, NodeArg
from ._io_binding import IOBinding
from ._model import Model, TensorInfo, compile, load, load_compiled
from ._options import Options
from ._ort_value import OrtValue
from ._profile import profile
from ._providers import get_all_providers, get_available_providers, get_device
from ._quantize import quantize
from ._session import InferenceSession
from ._session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ._tune import tune
from ._verify import verify

__all__ = [
    "DeviceArray",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "Options",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "State",
    "TensorInfo",
    "__version__",
    "bench",
    "compile",
    "explain",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "inspect",
    "load",
    "load_compiled",
    "profile",
    "provider_library",
    "quantize",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "tune",
    "verify",
]
