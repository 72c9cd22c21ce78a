"""Tilewright as a plug-in of ONNX Runtime. `_providers` is for our own InferenceSession."""

import ctypes
import os

from . import _core


def provider_library() -> str:
    """The path of the library that holds TilewrightExecutionProvider.

    >>> onnxruntime.register_execution_provider_library("tilewright", provider_library())

    It needs no Python, so ONNX Runtime's other language bindings can register it too.
    """
    path = os.path.abspath(_core.__file__)
    if not hasattr(ctypes.CDLL(path), "CreateEpFactories"):
        raise _core.Error(
            "this build has no execution provider, since ONNX Runtime's headers were missing\n"
            "  fix: install micromamba, mamba or conda, which fetches them, and build again"
        )
    return path
