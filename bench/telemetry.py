"""Keeps the rivals and the exporters from reporting their use to their makers."""

import os
import sys


def turn_off_telemetry() -> None:
    """Call this before any of them is imported. Child processes inherit the variables."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    # Without its telemetry package, OpenVINO uses a stub that sends nothing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
