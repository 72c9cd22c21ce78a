"""Graph-building helpers shared by every workload."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

Tensor: TypeAlias = tf.Tensor
Sampler = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


def gaussian(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Sample standard normal values."""
    return rng.standard_normal(shape)


def integers(low: int, high: int) -> Sampler:
    """Return a sampler of integers in [low, high)."""
    return lambda rng, shape: rng.integers(low, high, shape)


class Builder:
    """Adds inputs, seeded frozen weights and outputs to the default graph."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.inputs: list[tuple[Tensor, Sampler]] = []
        self.outputs: list[Tensor] = []
        self.weight_bytes = 0

    def input(
        self,
        name: str,
        shape: Sequence[int],
        dtype: tf.DType = tf.float32,
        sampler: Sampler = gaussian,
    ) -> Tensor:
        """Add a placeholder of shape [None, *shape]."""
        tensor = tf.compat.v1.placeholder(dtype, [None, *shape], name=name)
        self.inputs.append((tensor, sampler))
        return tensor

    def output(self, name: str, tensor: Tensor) -> None:
        """Expose a tensor through a terminal Identity node."""
        self.outputs.append(tf.identity(tensor, name=name))

    def weight(self, name: str, shape: Sequence[int], std: float, mean: float = 0.0) -> Tensor:
        """Add normal weights as Const -> Identity, the form freezing leaves."""
        values = self.rng.normal(mean, std, shape).astype(np.float32)
        self.weight_bytes += values.nbytes
        return tf.identity(tf.constant(values, name=name), name=f"{name}_read")

    def kernel(self, name: str, shape: Sequence[int], gain: float = 1.0) -> Tensor:
        """Add weights that scale the RMS of their input by about `gain`."""
        return self.weight(name, shape, gain / math.sqrt(math.prod(shape[:-1])))

    def dense(self, name: str, x: Tensor, units: int, gain: float = 1.0) -> Tensor:
        """Apply MatMul + BiasAdd, through tensordot when the rank exceeds two."""
        with tf.name_scope(name):
            kernel = self.kernel("kernel", [x.shape[-1], units], gain)
            rank = x.shape.rank
            if rank == 2:
                y = tf.matmul(x, kernel)
            else:
                y = tf.tensordot(x, kernel, [[rank - 1], [0]])
            return tf.nn.bias_add(y, self.weight("bias", [units], 0.05))

    def prelu(self, name: str, x: Tensor) -> Tensor:
        """Apply relu(x) + (-alpha) * relu(-x)."""
        with tf.name_scope(name):
            alpha = self.weight("alpha", [x.shape[-1]], 0.05, mean=0.25)
            return tf.nn.relu(x) + -alpha * tf.nn.relu(-x)

    def affine(self, x: Tensor) -> Tensor:
        """Scale and shift the last axis."""
        gamma = self.weight("gamma", [x.shape[-1]], 0.1, mean=1.0)
        return x * gamma + self.weight("beta", [x.shape[-1]], 0.1)


def gelu_erf(x: Tensor) -> Tensor:
    """Apply exact GELU, spelled with primitive ops."""
    with tf.name_scope("gelu"):
        return 0.5 * x * (1.0 + tf.math.erf(x / math.sqrt(2.0)))


def gelu_tanh(x: Tensor) -> Tensor:
    """Apply the tanh approximation of GELU, spelled with primitive ops."""
    with tf.name_scope("gelu"):
        inner = math.sqrt(2.0 / math.pi) * (x + 0.044715 * tf.pow(x, 3.0))
        return x * (0.5 * (1.0 + tf.tanh(inner)))


def select(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """Emit the v1 Select op, whose rank-1 condition picks whole rows."""
    return tf.raw_ops.Select(condition=condition, x=if_true, y=if_false)


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Apply softmax over the positions where `mask` is true."""
    return tf.nn.softmax(select(mask, scores, tf.ones_like(scores) * -1e9))
