"""ONNX Runtime's way of naming a request's buffers ahead of running it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import DTypeLike, NDArray

from . import _core
from ._interface import Output
from ._ort_value import OrtValue, is_cuda
from ._session_options import RunOptions, SessionError

if TYPE_CHECKING:
    from ._session import InferenceSession


class _BoundOutput(NamedTuple):
    value: OrtValue
    device: tuple[str, int] | None
    """Where to allocate the value. None if it is the caller's, and so cannot be replaced."""


class IOBinding:
    """Stands in for `onnxruntime.IOBinding`. Bound memory is read at each run, not when bound."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, _core.Input] = {}
        self._outputs: dict[str, _BoundOutput] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._bind_input(name, arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: int | DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind the contiguous tensor at an address. The caller keeps it alive."""
        self._bind_input(
            name, OrtValue._over(shape, element_type, device_type, device_id, buffer_ptr)
        )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, _BoundOutput(ortvalue, None))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: int | DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Have an output written to an address, or without one, to new memory on that device."""
        if buffer_ptr is None:
            device = ("cuda" if is_cuda(device_type) else "cpu", device_id)
            self._bind_output(name, _BoundOutput(OrtValue(None), device))
        elif element_type is None or shape is None:
            raise SessionError(
                f"the buffer for {name!r} has no element_type or no shape", "give both"
            )
        else:
            value = OrtValue._over(shape, element_type, device_type, device_id, buffer_ptr)
            self.bind_ortvalue_output(name, value)

    def get_outputs(self) -> list[OrtValue]:
        """In the order of their first binding. A later run of the same sizes reuses them."""
        return [bound.value for bound in self._outputs.values()]

    def copy_outputs_to_cpu(self) -> list[Output]:
        return [value._copy_to_host() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Wait for all work on the devices that hold inputs."""
        for value in self._inputs.values():
            if isinstance(value, OrtValue):
                value._wait_for_device()

    def synchronize_outputs(self) -> None:
        """Wait for all work on the devices that hold outputs."""
        for value in self.get_outputs():
            value._wait_for_device()

    def _bind_input(self, name: str, value: _core.Input) -> None:
        inputs = self._session.get_inputs() + self._session.get_overridable_initializers()
        known = [input.name for input in inputs]
        if name not in known:
            raise SessionError(f"there is no input {name!r}", f"choose from {known}")
        self._inputs[name] = value

    def _bind_output(self, name: str, bound: _BoundOutput) -> None:
        self._session._interface.check_output_names([name])
        self._outputs[name] = bound

    def _run(self, session: InferenceSession, run_options: RunOptions | None) -> None:
        if not self._outputs:
            raise SessionError("no output is bound", "call bind_output first")
        values = session.run_with_ort_values(list(self._outputs), self._inputs, run_options)
        results = dict(zip(self._outputs, values, strict=True))
        for name, (value, device) in self._outputs.items():
            if device is None and not value._fits(results[name]):
                raise SessionError(
                    f"the output {name!r} is {results[name]!r}, but its buffer is {value!r}",
                    "bind one that fits, or none, by bind_output(name)",
                )
        for name, result in results.items():
            value, device = self._outputs[name]
            if value._fits(result):
                value.update_inplace(result)
            elif device is not None and device[0] == "cuda" and result.is_tensor():
                on_device = OrtValue.ortvalue_from_numpy(result.numpy(), *device)
                self._outputs[name] = _BoundOutput(on_device, device)
            else:
                self._outputs[name] = _BoundOutput(result, device)
