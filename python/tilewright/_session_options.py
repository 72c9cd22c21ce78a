"""ONNX Runtime's options for a session and for a request, and its log level."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

from . import _core
from ._options import checked_number

if TYPE_CHECKING:
    from ._ort_value import OrtValue


class SessionError(_core.Error, ValueError, RuntimeError):
    """A mistake for which programs written for ONNX Runtime catch one of Python's own types."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}\n  fix: {fix}" if fix else cause)


class GraphOptimizationLevel(IntEnum):
    """The first two select -O0 and -O1, and the others -O3."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Either way, the compiler decides which operators run side by side."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """Whichever is given, the compiler decides the order."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _config_entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise SessionError(f"there is no configuration entry {key!r}", "add it first")
    return entries[key]


class SessionOptions:
    """Stands in for `onnxruntime.SessionOptions`. The manual says which settings have an effect."""

    # A misspelt setting is an AttributeError, as it is in ONNX Runtime.
    __slots__ = (
        "_config_entries",
        "_initializers",
        "_sizes_by_denotation",
        "_sizes_by_name",
        "enable_cpu_mem_arena",
        "enable_mem_pattern",
        "enable_mem_reuse",
        "enable_profiling",
        "execution_mode",
        "execution_order",
        "graph_optimization_level",
        "inter_op_num_threads",
        "intra_op_num_threads",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "optimized_model_filepath",
        "profile_file_prefix",
        "use_deterministic_compute",
        "use_per_session_threads",
    )

    def __init__(self) -> None:
        self._config_entries: dict[str, str] = {}
        self._initializers: dict[str, OrtValue] = {}
        self._sizes_by_denotation: dict[str, int] = {}
        self._sizes_by_name: dict[str, int] = {}
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.enable_mem_reuse = True
        self.enable_profiling = False
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.inter_op_num_threads = 0
        self.intra_op_num_threads = 0
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.optimized_model_filepath = ""
        self.profile_file_prefix = "onnxruntime_profile_"
        self.use_deterministic_compute = False
        self.use_per_session_threads = True

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._config_entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _config_entry(self._config_entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fix every open size of an input that has this name."""
        self._sizes_by_name[name] = checked_number(f"the size {name!r}", size, 0, 2**40)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Fix every open size of an input that has this denotation, such as "DATA_BATCH"."""
        checked = checked_number(f"the size {denotation!r}", size, 0, 2**40)
        self._sizes_by_denotation[denotation.lower()] = checked

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Use `value` in place of the model's initializer of this name."""
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """`add_initializer` for each. Their files are then not read."""
        self._initializers.update(zip(names, values, strict=True))

    def register_custom_ops_library(self, path: str) -> None:
        raise SessionError(
            f"{path!r} holds operators for ONNX Runtime, which Tilewright cannot call",
            "define them in a .tw file, and give that to InferenceSession as `operators`",
        )


def own_session_options(given: object) -> SessionOptions:
    """`given`, or a copy of the attributes of another object, such as ONNX Runtime's own."""
    if isinstance(given, SessionOptions):
        return given
    options = SessionOptions()
    for name in SessionOptions.__slots__:
        if hasattr(given, name):
            setattr(options, name, getattr(given, name))
    return options


class RunOptions:
    """Stands in for `onnxruntime.RunOptions`. Only `terminate` has an effect."""

    __slots__ = (
        "_config_entries",
        "_stop",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(self) -> None:
        self._config_entries: dict[str, str] = {}
        self._stop = _core.StopFlag()
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False

    @property
    def terminate(self) -> bool:
        """While true, requests fail. One that is compiling, or in a model's loop, is stopped."""
        return self._stop.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._config_entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _config_entry(self._config_entries, key)


_INFO, _WARNING, _FATAL = 1, 2, 4
_default_severity = _WARNING


def set_default_logger_severity(severity: int) -> None:
    """From 0, verbose, to 4, fatal. At 0 and 1 a session says how it has loaded its model."""
    global _default_severity
    if severity not in range(_FATAL + 1):
        raise SessionError(f"there is no severity {severity!r}", f"choose from 0 to {_FATAL}")
    _default_severity = severity


def set_default_logger_verbosity(verbosity: int) -> None:
    """Accepted for ONNX Runtime's sake: the log has one level of detail."""


def log_info(options: SessionOptions, message: str) -> None:
    own = options.log_severity_level
    if (own if own >= 0 else _default_severity) <= _INFO:
        print(f"[I:tilewright:{options.logid}] {message}", file=sys.stderr)
