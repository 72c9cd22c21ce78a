"""A Deep Interest Evolution Network: a GRU and an attention-gated GRU, both as While loops."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from case_files import Arrays
from layers import Tensor
from saved_models import Weights, in_turn

STEPS, WIDTH, UNITS, ITEMS, CATEGORIES = 100, 32, 64, 100_000, 1000


class _Gru:
    def __init__(self, weights: Weights) -> None:
        self._gates = weights.dense(2 * UNITS, 2 * UNITS, tf.sigmoid)
        self._candidate = weights.dense(2 * UNITS, UNITS, tf.tanh)

    def every_state(self, x: Tensor, length: Tensor) -> Tensor:
        inputs = _steps().unstack(tf.transpose(x, [1, 0, 2]))

        def step(t: Tensor, state: Tensor, states: tf.TensorArray) -> tuple[Tensor, ...]:
            state = self._next(inputs.read(t), state, t < length)
            return t + 1, state, states.write(t, state)

        start = (0, tf.zeros([tf.shape(x)[0], UNITS]), _steps())
        _, _, states = tf.while_loop(lambda t, *_: t < STEPS, step, start)
        return tf.transpose(states.stack(), [1, 0, 2])

    def last_state(self, x: Tensor, length: Tensor, attention: Tensor) -> Tensor:
        """Each step's update gate is scaled by its attention."""
        inputs = _steps().unstack(tf.transpose(x, [1, 0, 2]))

        def step(t: Tensor, state: Tensor) -> tuple[Tensor, ...]:
            scale = tf.gather(attention, t, axis=1)[:, None]
            return t + 1, self._next(inputs.read(t), state, t < length, scale)

        start = (0, tf.zeros([tf.shape(x)[0], UNITS]))
        return tf.while_loop(lambda t, _: t < STEPS, step, start)[1]

    def _next(self, x: Tensor, state: Tensor, live: Tensor, scale: Tensor | None = None) -> Tensor:
        reset, update = tf.split(self._gates(tf.concat([x, state], 1)), 2, 1)
        candidate = self._candidate(tf.concat([x, reset * state], 1))
        if scale is not None:
            update *= scale
        return tf.where(live[:, None], (1 - update) * state + update * candidate, state)


def _steps() -> tf.TensorArray:
    return tf.TensorArray(tf.float32, STEPS, element_shape=[None, UNITS])


def _request(rng: np.random.Generator, batch: int) -> Arrays:
    return {
        "item": rng.integers(1, ITEMS, batch, np.int32),
        "cat": rng.integers(1, CATEGORIES, batch, np.int32),
        "hist_item": rng.integers(1, ITEMS, (batch, STEPS), np.int32),
        "hist_cat": rng.integers(1, CATEGORIES, (batch, STEPS), np.int32),
        "length": rng.integers(1, STEPS + 1, batch, np.int32),
    }


def dien(folder: Path) -> None:
    w = Weights(3)
    items, categories = w.variable(ITEMS, WIDTH, std=0.3), w.variable(CATEGORIES, WIDTH, std=0.3)
    extractor, evolver = _Gru(w), _Gru(w)
    scorer = [w.dense(4 * UNITS, 80, tf.sigmoid), w.dense(80, 40, tf.sigmoid), w.dense(40, 1)]
    top = [w.dense(4 * UNITS, 200, tf.nn.relu), w.dense(200, 80, tf.nn.relu)]
    top.append(w.dense(80, 1, tf.sigmoid))

    def serve(
        item: Tensor, cat: Tensor, hist_item: Tensor, hist_cat: Tensor, length: Tensor
    ) -> dict[str, Tensor]:
        target = tf.concat([tf.gather(items, item), tf.gather(categories, cat)], 1)
        history = tf.concat([tf.gather(items, hist_item), tf.gather(categories, hist_cat)], 2)
        mask = tf.sequence_mask(length, STEPS)
        interests = extractor.every_state(history, length)
        query = tf.tile(target[:, None], [1, STEPS, 1])
        pairs = tf.concat([query, interests, query - interests, query * interests], 2)
        attention = tf.nn.softmax(tf.where(mask, in_turn(scorer, pairs)[:, :, 0], -1e9))
        pooled = tf.reduce_sum(history * tf.cast(mask, tf.float32)[:, :, None], 1) * 0.1
        evolved = evolver.last_state(interests, length, attention)
        return {"score": in_turn(top, tf.concat([target, pooled, target * pooled, evolved], 1))}

    w.save(folder, serve, {f"b{batch}": _request(w.rng, batch) for batch in (1, 256, 500)})
