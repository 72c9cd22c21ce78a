"""Fixtures for the built command and the built Python package.

Both come from `build/`, or from the folder that TILEWRIGHT_BUILD names.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TILEWRIGHT_BUILD", ROOT / "build")).resolve()

sys.path[:0] = [str(BUILD / "python"), str(ROOT / "tests")]
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TILEWRIGHT_CHECK_PLANS", "1")
os.environ["TILEWRIGHT_TUNING_DB"] = "off"
# Only the tests of the compile cache use one, and they use their own.
os.environ["TILEWRIGHT_CACHE_MB"] = "0"


@pytest.fixture(scope="session")
def binary():
    """The path of the `tilewright` command."""
    path = BUILD / "tilewright"
    assert path.is_file(), f"{path} is not built; run scripts/build.sh"
    return path


@pytest.fixture(scope="session")
def tilewright():
    """The Python package."""
    import tilewright

    return tilewright


@pytest.fixture(scope="session")
def cli(binary):
    """Runs the command, checks its exit status, and returns the finished process."""

    def run(*words, status=0):
        command = [str(word) for word in (binary, *words)]
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=300
        )
        assert done.returncode == status, done.stderr
        return done

    return run
