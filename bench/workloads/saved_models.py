"""Builds SavedModels from functions of seeded variables."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf2onnx

from case_files import Arrays, write_request
from layers import Tensor

Layer = Callable[[Tensor], Tensor]
Serve = Callable[..., dict[str, Tensor]]


class Weights:
    """Makes seeded variables, and saves a function of them."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self._module = tf.Module()
        self._module.held = []

    def variable(self, *shape: int, std: float) -> Any:
        values = self.rng.standard_normal(shape, np.float32) * np.float32(std)
        self._module.held.append(tf.Variable(values))
        return self._module.held[-1]

    def dense(self, inputs: int, units: int, activation: Layer | None = None) -> Layer:
        kernel = self.variable(inputs, units, std=(2 / inputs) ** 0.5)
        bias = self.variable(units, std=0.05)

        def apply(x: Tensor) -> Tensor:
            y = tf.matmul(x, kernel) if x.shape.rank == 2 else tf.tensordot(x, kernel, 1)
            y = tf.nn.bias_add(y, bias)
            return activation(y) if activation else y

        return apply

    def save(
        self,
        folder: Path,
        serve: Serve,
        requests: Mapping[str, Arrays],
        fixed_batch: Sequence[str] = (),
    ) -> None:
        """Write the model, its ONNX twin and its answers.

        Inputs are like those of the requests, with an open leading size unless in `fixed_batch`.
        """
        specs = [
            tf.TensorSpec(x.shape if name in fixed_batch else (None, *x.shape[1:]), x.dtype, name)
            for name, x in next(iter(requests.values())).items()
        ]
        function = tf.function(serve, input_signature=specs)
        signatures = {"serving_default": function.get_concrete_function()}
        tf.saved_model.save(self._module, str(folder / "saved_model"), signatures=signatures)
        for tag, inputs in requests.items():
            write_request(folder, tag, inputs, function(*inputs.values()))
        twin = str(folder / "twin.onnx")
        tf2onnx.convert.from_function(function, specs, opset=17, output_path=twin)


def in_turn(layers: Sequence[Layer], x: Tensor) -> Tensor:
    for layer in layers:
        x = layer(x)
    return x
