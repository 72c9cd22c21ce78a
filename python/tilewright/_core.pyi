from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, overload

from numpy.typing import ArrayLike, NDArray

__version__: str

class _SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...

Input: TypeAlias = ArrayLike | _SupportsDLPack
_Declared: TypeAlias = tuple[str, str | None, list[int] | None]

_Types: TypeAlias = dict[str, tuple[str | None, list[int | str]]]

class Error(Exception): ...

class DeviceArray:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    def numpy(self) -> NDArray[Any]: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...

class State:
    @property
    def length(self) -> int: ...
    def copy(self) -> State: ...
    def __copy__(self) -> State: ...
    def __deepcopy__(self, memo: object, /) -> State: ...
    def rewind(self, count: int) -> None: ...
    def tensors(self) -> dict[str, NDArray[Any]]: ...

class ServeCommand:
    model: bytes
    name: str
    host: str
    port: int
    grpc_port: int
    max_body_bytes: int
    signature: str

class Model:
    @overload
    def __init__(self, path: bytes, command: ServeCommand, /) -> None: ...
    @overload
    def __init__(
        self,
        given: bytes,
        options: dict[str, Any],
        /,
        kind: Literal["path", "content", "compiled"] = "path",
    ) -> None: ...
    def _saved_content(self) -> bytes: ...
    def _prepare(self, inputs: Sequence[str], /) -> tuple[list[_Declared], list[_Declared]]: ...
    def _save(self, path: bytes, typical: Mapping[str, Input], /) -> None: ...
    def _rows_stay_apart(self) -> bool: ...
    def _placement(self) -> dict[str, Any]: ...
    def _new_state(self, pairs: Mapping[str, str], initial: Mapping[str, Input], /) -> State: ...
    def run(
        self,
        inputs: Mapping[str, Input],
        *,
        state: State | None = None,
        last: int | None = None,
        stream: object = None,
    ) -> dict[str, NDArray[Any] | Any]: ...  # The latter is a DeviceArray.

class StopFlag:
    is_set: bool

class CudaMemory:
    def address(self) -> int: ...
    def read(self, to: NDArray[Any], /) -> None: ...
    def write(self, content: NDArray[Any], /) -> None: ...
    def wait_for_device(self) -> None: ...

def as_input_array(value: object, name: str, /) -> NDArray[Any]: ...
def borrow_array(
    address: int, shape: Sequence[int], dtype: object, owner: object, /
) -> NDArray[Any]: ...
def check_cuda_installed() -> None: ...
def check_cuda_device(index: int, /) -> None: ...
def cuda_memory(index: int, size_in_bytes: int, borrowed: int, /) -> CudaMemory: ...
def needed_inputs(model: Model, /) -> list[str]: ...
def onnx_interface(
    model: Model, fed: Sequence[str], /
) -> tuple[list[Any], list[Any], list[Any], dict[str, Any]] | None: ...
def inferred_types(model: Model, fed: Sequence[str], /) -> tuple[_Types, _Types]: ...
def run_until(
    model: Model, inputs: Mapping[str, Input], flag: StopFlag, /
) -> dict[str, NDArray[Any]]: ...
def write_file(path: bytes, content: bytes, /) -> None: ...
def bench(
    path: bytes,
    options: dict[str, Any],
    inputs: Mapping[str, Input],
    batches: list[int] | str,
    ranged_shapes: dict[str, list[int | str]],
    decode: int | None,
    prompt: int | None,
    streams: int,
    /,
) -> str: ...
def explain(model: Model, node: str, /) -> str: ...
def inspect(model: Model, /) -> str: ...
def profile(
    path: bytes,
    options: dict[str, Any],
    inputs: Mapping[str, Input],
    batch: int,
    files: dict[str, bytes],
    /,
) -> str: ...
def quantize(
    path: bytes,
    output: bytes,
    options: dict[str, Any],
    inputs: list[Mapping[str, Input]],
    max_error: float,
    batches: list[int],
    timed: bool,
    progress: Callable[[float, str], object],
    /,
) -> str: ...
def verify(
    path: bytes,
    options: dict[str, Any],
    inputs: Mapping[str, Input],
    expected: Mapping[str, Input],
    batch: int,
    rtol: float | None,
    atol: float | None,
    /,
) -> str: ...
def parse_serve_command(words: list[bytes], /) -> ServeCommand | None: ...
def warm_up(model: Model, /) -> str: ...
def run_command_line(words: list[bytes], /) -> int: ...
def tune(
    path: bytes,
    options: dict[str, Any],
    inputs: Mapping[str, Input],
    batches: list[int],
    budget: float,
    from_plain: bool,
    progress: Callable[[float, str], object],
    /,
) -> str: ...
