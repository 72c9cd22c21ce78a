"""The trace that a session writes under `SessionOptions.enable_profiling`."""

import json
import os
import threading
import time
from typing import Any

from . import _core
from ._options import checked_path

_MOST_EVENTS = 1_000_000  # As in ONNX Runtime.


class SessionProfile:
    """The loading and the requests of one session, in Chrome's trace format."""

    def __init__(self, prefix: str) -> None:
        self.start_time_ns = time.time_ns()
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        self._origin_ns = time.perf_counter_ns()
        self._events: list[dict[str, Any]] = []

    def add(self, name: str, start_ns: int) -> None:
        """Record what has run since `time.perf_counter_ns` gave `start_ns`."""
        if len(self._events) < _MOST_EVENTS:
            self._events.append(
                {
                    "cat": "Session",
                    "name": name,
                    "ph": "X",
                    "pid": os.getpid(),
                    "tid": threading.get_native_id(),
                    "ts": (start_ns - self._origin_ns) // 1000,
                    "dur": (time.perf_counter_ns() - start_ns) // 1000,
                    "args": {},
                }
            )

    def write(self) -> str:
        """Returns the file's path."""
        _core.write_file(
            checked_path("profile_file_prefix", self._path), json.dumps(self._events).encode()
        )
        return self._path
