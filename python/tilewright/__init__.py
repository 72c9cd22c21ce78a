"""Compiles TensorFlow and ONNX models to native code, and runs them on NumPy arrays.

>>> model = tilewright.load("graph_def.pb", outputs=["score"], threads=2)
>>> scores = model.run({"dense": dense, "ids": ids})["score"]
"""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from . import _core
from ._core import Error, __version__

__all__ = ["Error", "Model", "TensorInfo", "__version__", "load"]


class TensorInfo(NamedTuple):
    """A tensor as the model declares it. None is unknown, and a size of -1 is open."""

    name: str
    dtype: str | None
    shape: tuple[int, ...] | None


class Model(_core.Model):
    """A compiled model, as `load` returns it. Any number of threads may call `run` at once."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


def load(
    path: str | os.PathLike[str],
    *,
    outputs: Sequence[str] = (),
    inputs: Sequence[str] = (),
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    signature: str = "",
    device: str = "cpu",
    target: str = "",
    threads: int | None = None,
    opt_level: int = 3,
    tile_bytes: int | None = None,
    relaxed_math: bool = False,
    dump_ir: str | os.PathLike[str] = "",
) -> Model:
    """Read and compile a GraphDef, a SavedModel folder or an ONNX file.

    Args:
        path: The model. Its format is told by content.
        outputs: The tensors to compute. Default: the model's own outputs.
        inputs: Tensors inside the model that requests will feed; what only they need is left out.
        shapes: Sizes for what an input leaves open. None or -1 keeps a size open.
        signature: Which signature of a SavedModel.
        device: "cpu", or "reference" for the plain interpreter.
        target: As in "cpu:x86-64-v3". Default: this machine.
        threads: Default: the cores that this process may use.
        opt_level: 0 to 3, as the command's -O.
        tile_bytes: The private memory that tiles are cut to. Default: the target's.
        relaxed_math: Allows rewrites that are false for NaN, Inf or overflow.
        dump_ir: A folder for the IR of every stage.

    Raises:
        Error: With the cause and the remedy, if the model or an option is at fault.
    """
    model = Model(
        _path(path),
        outputs=_names("outputs", outputs),
        shapes={name: _shape(name, sizes) for name, sizes in (shapes or {}).items()},
        signature=signature,
        device=device,
        target=target,
        threads=0 if threads is None else _whole_number("threads", threads, 1, 1024),
        opt_level=_whole_number("opt_level", opt_level, 0, 3),
        tile_bytes=0 if tile_bytes is None else _whole_number("tile_bytes", tile_bytes, 1, 2**40),
        relaxed_math=bool(relaxed_math),
        dump_ir=_path(dump_ir),
    )
    model.inputs, model.outputs = (
        [TensorInfo(name, dtype, None if dims is None else tuple(dims)) for name, dtype, dims in of]
        for of in model._prepare(_names("inputs", inputs))
    )
    return model


def _path(path: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Error("the path holds a null byte\n  fix: give the file's path, not its content")
    return encoded


def _names(keyword: str, names: Iterable[str]) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise Error(f"{keyword} cannot be {names!r}\n  fix: give a list of tensor names")
    return listed


def _shape(name: str, sizes: Sequence[int | None]) -> list[int]:
    return [
        -1 if size is None else _whole_number(f"a size of {name!r}", size, -1, 2**40)
        for size in sizes
    ]


def _whole_number(subject: str, value: int, least: int, most: int) -> int:
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise Error(
            f"{subject} cannot be {value!r}\n  fix: give a whole number from {least} to {most}"
        )
    return operator.index(value)
