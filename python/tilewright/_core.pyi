from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike, NDArray

__version__: str

_Declared = tuple[str, str | None, list[int] | None]

class Error(Exception): ...

class Model:
    def __init__(
        self,
        path: bytes,
        *,
        outputs: Sequence[str],
        shapes: dict[str, list[int]],
        signature: str,
        device: str,
        target: str,
        threads: int,
        opt_level: int,
        tile_bytes: int,
        relaxed_math: bool,
        dump_ir: bytes,
    ) -> None: ...
    def _prepare(self, inputs: Sequence[str]) -> tuple[list[_Declared], list[_Declared]]: ...
    def run(self, inputs: Mapping[str, ArrayLike], /) -> dict[str, NDArray[Any]]: ...
