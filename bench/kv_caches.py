"""The ways in which engines carry a decoder's KV cache from token to token.

Binding inputs and outputs is not timed, and neither is cutting a cache back.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from answers import Arrays

PAST, PRESENT = "past_key_values.", "present."


class Ports(NamedTuple):
    """What is known of a decoder before it is loaded."""

    fed: tuple[str, ...]
    empty_past: Arrays  # Of shape [batch, heads, 0, width].
    longest: int  # The most positions that a text will have.

    @property
    def presents(self) -> tuple[str, ...]:
        return tuple(name.replace(PAST, PRESENT) for name in self.empty_past)


class Cache(ABC):
    """The cache of one text."""

    @abstractmethod
    def prepare(self, inputs: Arrays, past: int) -> Callable[[], Any]:
        """What is timed: these tokens, after the first `past` positions. Any others are dropped."""

    @abstractmethod
    def finish(self, result: Any) -> NDArray[Any]:
        """Takes what the prepared call returned, and gives its logits."""


class FedBack(Cache):
    """Each `present` is the next request's past. The session has the fed inputs first."""

    def __init__(self, session: Any, ports: Ports) -> None:
        self._session, self._past = session, ports.empty_past

    def prepare(self, inputs: Arrays, past: int) -> Callable[[], Any]:
        kept = {name: np.ascontiguousarray(a[:, :, :past]) for name, a in self._past.items()}
        return self._session.prepare(inputs | kept)

    def finish(self, result: Any) -> NDArray[Any]:
        logits, *present = self._session.outputs(result)
        if self._session.reuses_outputs:
            present = [np.array(array) for array in present]
        self._past = dict(zip(self._past, present, strict=True))
        return logits


class TilewrightState(Cache):
    def __init__(self, model: Any) -> None:
        self._model, self._state = model, model.new_state()

    def prepare(self, inputs: Arrays, past: int) -> Callable[[], Any]:
        self._state.rewind(self._state.length - past)
        return partial(self._model.run, inputs, state=self._state, last=1)

    def finish(self, result: Any) -> NDArray[Any]:
        return result["logits"]


class BoundOutputs(Cache):
    """ONNX Runtime's IO binding: its own outputs are bound as the next inputs, with no copy."""

    def __init__(self, session: Any, ports: Ports) -> None:
        self._session, self._ports, self._binding = session, ports, session.io_binding()
        self._past = _ort_values(list(ports.empty_past.values()))

    def prepare(self, inputs: Arrays, past: int) -> Callable[[], Any]:
        if self._past[0].shape()[2] != past:
            self._past = _ort_values([value.numpy()[:, :, :past] for value in self._past])
        self._binding.clear_binding_outputs()
        for name in ("logits", *self._ports.presents):
            self._binding.bind_output(name)
        for name, value in zip(self._ports.empty_past, self._past, strict=True):
            self._binding.bind_ortvalue_input(name, value)
        return self._with_inputs(inputs)

    def _with_inputs(self, inputs: Arrays) -> Callable[[], Any]:
        self._inputs = inputs  # The binding does not keep them alive.
        for name, array in inputs.items():
            self._binding.bind_cpu_input(name, array)
        return partial(self._session.run_with_iobinding, self._binding)

    def finish(self, result: Any) -> NDArray[Any]:
        logits, *self._past = self._binding.get_outputs()
        return logits.numpy()


class SharedBuffer(BoundOutputs):
    """Past and present are one buffer of the whole length, which GroupQueryAttention appends to."""

    def __init__(self, session: Any, ports: Ports) -> None:
        super().__init__(session, ports)
        room = [(0, 0), (0, 0), (0, ports.longest), (0, 0)]
        self._buffers = _ort_values([np.pad(a, room) for a in ports.empty_past.values()])
        self._binding.bind_output("logits")
        for past, present, buffer in zip(
            ports.empty_past, ports.presents, self._buffers, strict=True
        ):
            self._binding.bind_ortvalue_input(past, buffer)
            self._binding.bind_ortvalue_output(present, buffer)

    def prepare(self, inputs: Arrays, past: int) -> Callable[[], Any]:
        self._binding.bind_output("logits")  # Its shape may differ from the last request's.
        return self._with_inputs(inputs)


class OpenVinoState(Cache):
    """An inference request of a model that `make_stateful` has changed."""

    def __init__(self, compiled: Any) -> None:
        self._request, self._length = compiled.create_infer_request(), 0

    def prepare(self, inputs: Arrays, past: int) -> Callable[[], Any]:
        import openvino as ov

        for variable in self._request.query_state() if past < self._length else ():
            variable.state = ov.Tensor(np.ascontiguousarray(variable.state.data[:, :, :past]))
        self._length = past + inputs["input_ids"].shape[1]
        for name, array in (inputs | {"beam_idx": np.zeros(1, np.int32)}).items():
            self._request.set_tensor(name, ov.Tensor(array))
        return partial(self._request.infer, share_outputs=True)

    def finish(self, result: Any) -> NDArray[Any]:
        return result["logits"]


def make_stateful(model: Any, ports: Ports) -> None:
    """Turns an OpenVINO model's cache into variables, in the form that its CPU plugin fuses."""
    import openvino as ov
    from openvino import opset13 as ops
    from openvino._offline_transformations import apply_make_stateful_transformation

    shapes = {name: [*a.shape[:2], -1, a.shape[3]] for name, a in ports.empty_past.items()}
    model.reshape(shapes | dict.fromkeys(ports.fed, [1, -1]))
    beams = ops.parameter([1], ov.Type.i32, name="beam_idx")
    beams.output(0).get_tensor().set_names({"beam_idx"})
    model.add_parameters([beams])
    for name in ports.empty_past:
        readers = model.input(name).get_target_inputs()
        chosen = ops.gather(model.input(name), beams, ops.constant(0))
        for reader in readers:
            reader.replace_source_output(chosen.output(0))
    model.validate_nodes_and_infer_types()
    apply_make_stateful_transformation(
        model, dict(zip(ports.empty_past, ports.presents, strict=True))
    )
    empty = ops.constant(next(iter(ports.empty_past.values())))
    for node in model.get_ops():
        if node.get_type_name() == "ReadValue":
            node.set_arguments([empty])
    model.validate_nodes_and_infer_types()


def _ort_values(arrays: Sequence[NDArray[Any]]) -> list[Any]:
    import onnxruntime as ort

    return [ort.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array)) for array in arrays]
