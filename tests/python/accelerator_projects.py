"""Writes projects for Cambricon and Ascend chips, and runs them on their simulators."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from check_accelerators import cached_compiler
from onnx_models import assert_same, build, runtime_results

ROOT = Path(__file__).resolve().parents[2]
KIT = ROOT / "src/backends/scratchpad/kit"
BANG, ASCEND = "bang:mtp_372", "ascend:dav-2201"
# Each vendor's simulator is built once.
OBJECTS = {language: tempfile.TemporaryDirectory() for language in ("bang", "ascend")}
RANDOM = np.random.default_rng(88)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@dataclass
class Launch:
    start: int
    end: int
    tasks: int
    union: int
    bytes_read: int
    bytes_written: int
    work: tuple = ()  # Scalar, vector and matrix.
    busy: dict = field(default_factory=dict)


class Project:
    """What --emit-source writes for a model, built and run as its user would."""

    def __init__(self, cli, folder, target, nodes, inputs, weights=None, **options):
        self.folder, self.data = folder / "project", folder
        self.objects = OBJECTS[target.split(":")[0]].name
        folder.mkdir(exist_ok=True)
        model = build(nodes, inputs, weights, opset=21, **options)
        onnx.save(model, folder / "model.onnx")
        np.savez(folder / "inputs.npz", **inputs)
        for number, array in enumerate(inputs.values()):
            array.tofile(folder / f"input{number}.bin")
        (self.expected,) = runtime_results(model, inputs)
        words = ["--inputs", folder / "inputs.npz", "--target", target]
        self.table = cli(
            "compile", folder / "model.onnx", *words, "--emit-source", self.folder
        ).stdout

    def edit(self, name, pattern, replacement):
        (path,) = self.folder.glob(name)
        text, count = re.subn(pattern, replacement, path.read_text(), count=1)
        assert count == 1
        path.write_text(text)

    def build(self):
        return subprocess.run(
            ["sh", self.folder / "simulator/build.sh", self.objects],
            capture_output=True,
            text=True,
            env={**os.environ, "CXX": cached_compiler()},
        )

    def execute(self, **variables):
        return subprocess.run(
            [self.folder / "host-sim", self.data],
            capture_output=True,
            text=True,
            env={**os.environ, "SIM_REPORT": str(self.data / "report"), **variables},
        )

    def start(self):
        built = self.build()
        assert built.returncode == 0, built.stderr
        return self.execute()

    def run(self, atol=1e-4):
        """Checks the answer, and returns the launches and the times of the uploads."""
        done = self.start()
        assert done.returncode == 0, done.stderr
        result = np.fromfile(self.data / "output0.bin", self.expected.dtype)
        assert_same([result.reshape(self.expected.shape)], [self.expected], atol)
        launches, uploads = [], []
        for line in (self.data / "report").read_text().splitlines():
            kind, name, *numbers = line.split()
            if kind == "launch":
                launches.append(Launch(*map(int, numbers[:6])))
            elif kind == "work":
                launches[-1].work = tuple(map(int, numbers))
            elif kind == "busy":
                launches[-1].busy[name] = int(numbers[0])
            elif name == "upload":
                uploads.append(range(int(numbers[0]), int(numbers[1])))
        return launches, uploads
