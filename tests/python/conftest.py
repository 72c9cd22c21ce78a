"""Fixtures for the built command and the built Python package.

Both come from `build/`, or from the folder that TILEWRIGHT_BUILD names.
"""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TILEWRIGHT_BUILD", ROOT / "build")).resolve()

sys.path[:0] = [str(BUILD / "python"), str(ROOT / "tests")]
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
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


class FakeGpu:
    """Puts the fake driver in the place of the vendors', and reads what it has been asked to do."""

    def __init__(self, library, monkeypatch, folder):
        self.library, self.set, self.file = library, monkeypatch.setenv, folder / "gpu.log"
        for api in ("CUDA", "NVRTC", "MUSA"):
            self.set(f"TILEWRIGHT_{api}_LIBRARY", str(library))
        self.set("TILEWRIGHT_MCC", str(ROOT / "tests/fake_gpu/compiler.sh"))
        self.set("TILEWRIGHT_CUBLASLT_LIBRARY", "off")
        self.set("FAKE_GPU_LOG", str(self.file))

    def take_log(self):
        self.file.touch()
        lines = self.file.read_text().splitlines()
        self.file.unlink()
        return lines


@pytest.fixture
def closed_gpu():
    """Drops the models that caught exceptions keep alive, so that the device is opened anew."""
    gc.collect()
    yield
    gc.collect()


@pytest.fixture
def fake(binary, monkeypatch, tmp_path):
    return FakeGpu(binary.parent / "tests/fake_gpu/libfake_gpu.so", monkeypatch, tmp_path)
