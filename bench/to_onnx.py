"""Gives each engine a model that it reads, converting with tf2onnx once where it must."""

import hashlib
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from cases import read_summary, requests_in, tensor_name
from catalog import CACHE
from engines import ENGINES
from runner import EngineError

OPSET = 17


def model_for(engine: str, model: Path, limit: float) -> Path:
    """A case's `model`, or its ONNX form. Raises EngineError if the engine reads neither."""
    formats = ENGINES[engine].formats
    if "pytorch" in formats:
        if "pytorch" not in read_summary(model.parent):
            raise EngineError("the case has no PyTorch module")
        return model
    if model.suffix != ".onnx":
        return model if "tensorflow" in formats else _as_onnx(model, limit)
    if "onnx" not in formats:
        raise EngineError("does not read ONNX")
    return model


def _as_onnx(model: Path, limit: float) -> Path:
    """The case's twin, or a conversion, which is kept under a hash of its source."""
    if (twin := model.with_name("twin.onnx")).exists():
        return twin
    if model.is_dir():
        source = ["--saved-model", str(model)]
        files = sorted(file for file in model.rglob("*") if file.is_file())
    else:
        request = requests_in(model.parent)[0]
        source = ["--graphdef", str(model)]
        source += ["--inputs", ",".join(map(tensor_name, request.inputs()))]
        source += ["--outputs", ",".join(map(tensor_name, request.expected()))]
        files = [model]
    try:
        digest = hashlib.sha256(repr((metadata.version("tf2onnx"), OPSET, source[2:])).encode())
    except metadata.PackageNotFoundError:
        raise EngineError("tf2onnx is not installed") from None
    for file in files:
        digest.update(file.read_bytes())
    converted = CACHE / f"{model.parent.name}-{digest.hexdigest()[:16]}.onnx"
    if converted.exists():
        return converted

    CACHE.mkdir(parents=True, exist_ok=True)
    draft = converted.with_suffix(".draft")
    command = [sys.executable, "-m", "tf2onnx.convert", *source]
    command += ["--opset", str(OPSET), "--output", str(draft)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        raise EngineError(f"tf2onnx gave no result in {limit:.0f} s") from None
    if done.returncode != 0:
        raise EngineError("tf2onnx failed: " + done.stderr.strip().rpartition("\n")[2][:200])
    return draft.rename(converted)
