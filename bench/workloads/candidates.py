"""One user scored against N candidate items, with attention over the user's history."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from layers import Tensor
from saved_models import Serve, Weights, in_turn

USER_FIELDS, ITEM_FIELDS, HISTORY, WIDTH, IDS = 40, 10, 50, 32, 100_000
DENSE_FEATURES, DENSE_UNITS, CANDIDATES = 128, 64, 500
USER_WIDTH, ITEM_WIDTH = USER_FIELDS * WIDTH + DENSE_UNITS, ITEM_FIELDS * WIDTH
USER_INPUTS = ("user_ids", "user_dense", "hist")


class _Scorer:
    def __init__(self) -> None:
        self.weights = w = Weights(4)
        self.users, self.items = (w.variable(IDS, WIDTH, std=0.3) for _ in range(2))
        self.pair_kernel = w.variable(4 * WIDTH, 64, std=0.12)
        self.pair_bias = w.variable(64, std=0.05)
        self.pair_score = w.dense(64, 1)
        self.kernel = w.variable(USER_WIDTH + ITEM_WIDTH + WIDTH, 512, std=0.035)
        self.bias = w.variable(512, std=0.05)
        self.top = [w.dense(512, 256, tf.nn.relu), w.dense(256, 128, tf.nn.relu)]
        self.top.append(w.dense(128, 1, tf.sigmoid))
        self.user_net = w.dense(DENSE_FEATURES, DENSE_UNITS, tf.nn.relu)

    def tiled(
        self, user_ids: Tensor, user_dense: Tensor, hist: Tensor, item_ids: Tensor
    ) -> dict[str, Tensor]:
        count = tf.shape(item_ids)[0]
        items = tf.gather(self.items, item_ids)
        user = tf.tile(self._user_fields(user_ids), [count, 1])
        dense = self.user_net(tf.tile(user_dense, [count, 1]))
        history = tf.tile(tf.gather(self.items, hist), [count, 1, 1])
        query = tf.tile(items[:, :1], [1, HISTORY, 1])
        pairs = tf.concat([query, history, query - history, query * history], 2)
        hidden = tf.nn.relu(tf.tensordot(pairs, self.pair_kernel, 1) + self.pair_bias)
        attention = tf.nn.softmax(tf.transpose(self.pair_score(hidden), [0, 2, 1]))
        pooled = tf.matmul(attention, history)[:, 0]
        features = tf.concat([user, dense, tf.reshape(items, [-1, ITEM_WIDTH]), pooled], 1)
        return self._finish(tf.matmul(features, self.kernel))

    def hoisted(
        self, user_ids: Tensor, user_dense: Tensor, hist: Tensor, item_ids: Tensor
    ) -> dict[str, Tensor]:
        items, history = tf.gather(self.items, item_ids), tf.gather(self.items, hist)[0]
        user = tf.concat([self._user_fields(user_ids), self.user_net(user_dense)], 1)
        query = items[:, 0]
        of_query, of_history, of_difference, of_product = tf.split(self.pair_kernel, 4)
        hidden = tf.nn.relu(
            tf.tensordot(query[:, None] * history[None], of_product, 1)
            + tf.matmul(query, of_query + of_difference)[:, None]
            + (tf.matmul(history, of_history - of_difference) + self.pair_bias)[None]
        )
        pooled = tf.matmul(tf.nn.softmax(self.pair_score(hidden)[:, :, 0]), history)
        features = tf.concat([tf.reshape(items, [-1, ITEM_WIDTH]), pooled], 1)
        items_share = tf.matmul(features, self.kernel[USER_WIDTH:])
        return self._finish(items_share + tf.matmul(user, self.kernel[:USER_WIDTH]))

    def save(self, folder: Path, serve: Serve, fixed_batch: tuple[str, ...]) -> None:
        rng = self.weights.rng
        request: dict[str, np.ndarray] = {
            "user_ids": rng.integers(0, IDS, (1, USER_FIELDS), np.int32),
            "user_dense": rng.standard_normal((1, DENSE_FEATURES), np.float32),
            "hist": rng.integers(0, IDS, (1, HISTORY), np.int32),
            "item_ids": rng.integers(0, IDS, (CANDIDATES, ITEM_FIELDS), np.int32),
        }
        self.weights.save(folder, serve, {f"b{CANDIDATES}": request}, fixed_batch)

    def _user_fields(self, user_ids: Tensor) -> Tensor:
        return tf.reshape(tf.gather(self.users, user_ids), [1, USER_FIELDS * WIDTH])

    def _finish(self, product: Tensor) -> dict[str, Tensor]:
        return {"score": in_turn(self.top, tf.nn.relu(product + self.bias))}


def candidates(folder: Path) -> None:
    """The user's row is tiled in the graph."""
    scorer = _Scorer()
    scorer.save(folder, scorer.tiled, USER_INPUTS)


def candidates_open(folder: Path) -> None:
    """As Keras exports it: the user's inputs have an open leading size, and are fed one row."""
    scorer = _Scorer()
    scorer.save(folder, scorer.tiled, ())


def candidates_hoisted(folder: Path) -> None:
    """The same function, rewritten to compute the user's share of each product once."""
    scorer = _Scorer()
    scorer.save(folder, scorer.hoisted, USER_INPUTS)
