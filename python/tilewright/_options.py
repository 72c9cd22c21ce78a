"""The keywords that mirror the command's options, and their checks."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from ._core import Error

StrPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The keywords of every function that reads a model."""

    outputs: Sequence[str]
    """The tensors to compute. Default: the model's own outputs."""
    shapes: Mapping[str, Sequence[int | str | None]] | None
    """Sizes for what an input leaves open. None or -1 keeps one open; `bench` takes "4..73"."""
    signature: str
    """Which signature of a SavedModel."""
    operators: StrPath | Mapping[str, Any] | Sequence[StrPath | Mapping[str, Any]]
    """Custom operators: files, or dictionaries with `file` or `source`, and `nodes`."""
    device: str
    """As the command's --device. Default: "cpu"."""
    target: str
    """As in "cpu:x86-64-v3". Default: this machine."""
    threads: int | None
    """Default: the cores that this process may use."""
    opt_level: int
    """0 to 3, as the command's -O."""
    tile_bytes: int | None
    """The private memory that tiles are cut to. Default: the target's."""
    memory_budget: int | str | None
    """Caps the fast memory for weights and results: bytes, or a size such as "16MB"."""
    relaxed_math: bool
    """Allows rewrites that change rounding, NaN, Inf or overflow."""
    seed: int | None
    """Makes random operators repeat from one load to the next."""
    tuning_db: StrPath
    """Where `tune` keeps its results, or "off". Default: in the user's data folder."""
    no_cache: bool
    """Neither reads nor writes the compile cache."""
    block_fusion: str
    """On a GPU: "persistent" (default) or "waves"."""
    precision: str
    """On CUDA: "tf32" or "f16" rounds the factors of products, for tensor cores. Default: "f32"."""
    dump_ir: StrPath
    """A folder for the IR of every stage."""
    fusion: Mapping[str, Any]
    """Fusion rules, as a configuration's [fusion] table."""
    passes: Mapping[str, bool]
    """Turns graph passes on or off by name."""
    rewrites: Mapping[str, bool]
    """Turns algebraic rewrites on or off by name."""
    config: StrPath | Mapping[str, Any] | None
    """A TOML file, or a dictionary with the same keys. The other keywords win over it."""


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are given: neither None nor empty. `_core` checks their values."""
    known = Options.__annotations__
    for keyword in options.keys() - known.keys():
        raise TypeError(f"there is no option {keyword!r}; the options are {', '.join(known)}")
    return {
        key: value
        for key, value in options.items()
        if value is not None and (not isinstance(value, str | tuple | list) or len(value) > 0)
    }


def checked_path(keyword: str, path: StrPath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Error(f"{keyword} holds a null byte\n  fix: give the file's path, not its content")
    return encoded


def checked_names(keyword: str, names: Iterable[str]) -> list[str]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise Error(f"{keyword} cannot be {names!r}\n  fix: give a list of names")
    return listed


def checked_number(subject: str, value: int, least: int, most: int) -> int:
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise Error(
            f"{subject} cannot be {value!r}\n  fix: give a whole number from {least} to {most}"
        )
    return operator.index(value)
