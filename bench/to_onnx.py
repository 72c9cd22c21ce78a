"""Converts a case's TensorFlow model with tf2onnx, once."""

import hashlib
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from cases import Request, tensor_name
from runner import EngineError

OPSET = 17


def onnx_model(request: Request, cache: Path, limit: float) -> Path:
    """The request's model as ONNX. A conversion is kept in `cache`, under a hash of its source."""
    model = request.model
    if model.suffix == ".onnx":
        return model
    if model.is_dir():
        source = ["--saved-model", str(model)]
        files = sorted(file for file in model.rglob("*") if file.is_file())
    else:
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
    converted = cache / f"{request.workload}-{digest.hexdigest()[:16]}.onnx"
    if converted.exists():
        return converted

    cache.mkdir(parents=True, exist_ok=True)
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
