"""Compiles TensorFlow and ONNX models to native code, and runs them on NumPy arrays.

>>> model = tilewright.load("graph_def.pb", outputs=["score"], threads=2)
>>> scores = model.run({"dense": dense, "ids": ids})["score"]
"""

from ._bench import bench
from ._core import Error, __version__
from ._inspect import explain, inspect
from ._model import Model, TensorInfo, compile, load, load_compiled
from ._options import Options
from ._profile import profile
from ._session import InferenceSession
from ._tune import tune
from ._verify import verify

__all__ = [
    "Error",
    "InferenceSession",
    "Model",
    "Options",
    "TensorInfo",
    "__version__",
    "bench",
    "compile",
    "explain",
    "inspect",
    "load",
    "load_compiled",
    "profile",
    "tune",
    "verify",
]
