"""ONNX's backend interface, for tools and test suites that are written against it.

>>> from tilewright import onnx_backend
>>> (score,) = onnx_backend.prepare(onnx.load("model.onnx")).run([dense, ids])

This module needs the package `onnx`. `tilewright.load` does not, and costs less on each call.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.backend import base

from . import Error, InferenceSession

__all__ = ["Backend", "BackendRep", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A compiled model, as `prepare` returns it."""

    def __init__(self, model: onnx.ModelProto, **options: Any) -> None:
        graph = model.graph
        defaulted = {tensor.name for tensor in graph.initializer}
        defaulted |= {tensor.values.name for tensor in graph.sparse_initializer}
        self._inputs = [info.name for info in graph.input if info.name not in defaulted]
        self._outputs = [info.name for info in graph.output]
        self._results = base.namedtupledict("Outputs", self._outputs)
        self._session = InferenceSession(model.SerializeToString(), **options)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run one request. The outputs can be read by position or by name.

        Args:
            inputs: Arrays by name, or in the order of the inputs that have no initializer.
        """
        if kwargs:
            raise Error(f"run takes no options, got {list(kwargs)}\n  fix: give them to prepare")
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(arrays) != len(self._inputs):
                raise Error(
                    f"the model takes {len(self._inputs)} inputs, but got {len(arrays)}\n"
                    f"  fix: give a list of arrays for {self._inputs}"
                )
            inputs = dict(zip(self._inputs, arrays, strict=True))
        return self._results(*self._session.run(self._outputs, inputs))


class Backend(base.Backend):
    """Runs ONNX models on the CPU. Further keywords are those of `tilewright.load`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether `device` is "CPU", or "REFERENCE" for the plain interpreter."""
        return device.upper() in ("CPU", "CPU:0", "REFERENCE")

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Compile `model`. Raises `tilewright.Error` if it is not supported."""
        if not cls.supports_device(device):
            raise Error(f'there is no device {device!r}\n  fix: use "CPU"')
        # ONNX's test runner passes its tolerances along.
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        return BackendRep(model, device=device.lower().removesuffix(":0"), **options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, in the opset `opset_version` or else the newest that `onnx` knows."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise Error(f"the node takes {len(names)} inputs\n  fix: give arrays for {names}")
            inputs = dict(zip(names, inputs, strict=True))
        # Types and shapes are left open, so they come from the arrays.
        graph = onnx.helper.make_graph(
            [node],
            "node",
            [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names)],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", version)])
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Compile `model` and run it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
