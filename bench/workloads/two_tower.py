"""Retrieval: a user tower, its product with every item's embedding, and the best hundred."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from case_files import write_summary
from layers import Tensor
from saved_models import Weights, in_turn

USERS, FIELDS, FIELD_WIDTH, ITEMS, WIDTH, BEST = 50_000, 8, 32, 200_000, 64, 100


def two_tower(folder: Path) -> None:
    w = Weights(5)
    users, items = w.variable(USERS, FIELD_WIDTH, std=0.3), w.variable(ITEMS, WIDTH, std=0.125)
    tower = [w.dense(FIELDS * FIELD_WIDTH, 256, tf.nn.relu), w.dense(256, WIDTH)]

    def serve(user_ids: Tensor) -> dict[str, Tensor]:
        fields = tf.reshape(tf.gather(users, user_ids), [-1, FIELDS * FIELD_WIDTH])
        query = tf.math.l2_normalize(in_turn(tower, fields), 1)
        scores, index = tf.math.top_k(tf.matmul(query, items, transpose_b=True), BEST)
        return {"scores": scores, "index": index}

    requests = {
        f"b{batch}": {"user_ids": w.rng.integers(0, USERS, (batch, FIELDS), np.int32)}
        for batch in (1, 16, 256)
    }
    w.save(folder, serve, requests)
    write_summary(folder, ranked_by={"index": "scores"})
