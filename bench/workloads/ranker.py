"""A multi-task ad ranker over embeddings that were looked up upstream.

The graph is wide and made of thousands of small ops, so per-op overhead and
unfused element-wise chains matter as much as the matrix products.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from layers import Builder, Tensor, gelu_erf, integers, masked_softmax, select

SEQUENCE_LENGTH = 19
SCENES = 12
TOKENS = 8
MIXER_BLOCKS = 2


class Sizes(NamedTuple):
    """How large the ranker is."""

    field_groups: dict[str, tuple[int, int]]  # How many fields, and how wide.
    sequence_widths: dict[str, int]
    item_width: int
    counters: int
    crossed_fields: int
    token_width: int
    trunk: tuple[int, ...]
    tasks: int


FULL = Sizes(
    field_groups={"user": (48, 16), "ad": (48, 16), "context": (48, 8)},
    sequence_widths={"ads": 896, "clicks": 448, "views": 224},
    item_width=64,
    counters=64,
    crossed_fields=12,
    token_width=160,
    trunk=(768, 512, 256),
    tasks=32,
)
SMALL = Sizes(
    field_groups={"user": (8, 16), "ad": (8, 16), "context": (8, 8)},
    sequence_widths={"ads": 64, "clicks": 32},
    item_width=32,
    counters=8,
    crossed_fields=4,
    token_width=32,
    trunk=(128, 64),
    tasks=4,
)


def _normalize(x: Tensor) -> Tensor:
    """Standardise rows, clipping the deviation instead of adding an epsilon."""
    centered = x - tf.expand_dims(tf.reduce_mean(x, axis=1), -1)
    variance = tf.expand_dims(tf.reduce_mean(centered * centered, axis=1), -1)
    return centered / tf.clip_by_value(tf.sqrt(variance), 1e-11, 1e7)


def _clipped_norm(b: Builder, name: str, x: Tensor) -> Tensor:
    """Normalise rows, then apply [1, width] scale and shift."""
    with tf.name_scope(name):
        width = x.shape[-1]
        gamma = tf.expand_dims(b.weight("gamma", [width], 0.1, mean=1.0), 0)
        beta = tf.expand_dims(b.weight("beta", [width], 0.1), 0)
        return _normalize(x) * gamma + beta


def _scene_norm(b: Builder, name: str, x: Tensor, scene: Tensor) -> Tensor:
    """Normalise rows, then pick a per-scene affine with a chain of Selects."""
    with tf.name_scope(name):
        x = _normalize(x)
        gammas = b.weight("gammas", [SCENES, x.shape[-1]], 0.2, mean=1.0)
        betas = b.weight("betas", [SCENES, x.shape[-1]], 0.2)
        for row in range(SCENES):
            hit = tf.equal(scene, row)
            if row % 3 == 0:
                hit = tf.logical_or(hit, tf.equal(scene, SCENES + row // 3))
            x = select(hit, gammas[row] * x + betas[row], x)
        return x


def _token_norm(b: Builder, name: str, x: Tensor) -> Tensor:
    """Apply layer norm spelled as a training-mode batch norm over the rows."""
    with tf.name_scope(name):
        shape = tf.shape(x)
        rows = shape[0] * shape[1]
        y, _, _ = tf.compat.v1.nn.fused_batch_norm(
            tf.reshape(x, [1, rows, shape[2], 1]),
            scale=tf.fill([rows], 1.0),
            offset=tf.fill([rows], 0.0),
            epsilon=1e-3,
            data_format="NCHW",
        )
        y = tf.reshape(y, shape)
        y.set_shape(x.shape)
        return b.affine(y)


def _counters(b: Builder, count: int) -> Tensor:
    """Clip and log-compress scalar features; negative values mean missing."""
    columns = []
    for index in range(count):
        with tf.name_scope(f"counter_{index}"):
            raw = b.input("value", [1], sampler=lambda r, s: r.uniform(-1, 9, s))
            value = tf.math.log(tf.clip_by_value(raw, 0.0, 8.0) + 1.0)
            columns.append(select(raw < 0.0, tf.zeros_like(raw), value))
    return tf.concat(columns, axis=1)


def _field_crosses(b: Builder, fields: list[Tensor]) -> Tensor:
    """Return the weighted dot product of every pair of fields."""
    with tf.name_scope("field_crosses"):
        count = len(fields)
        stacked = tf.stack(fields, axis=1)
        dots = tf.matmul(stacked, stacked, adjoint_b=True)
        rows, columns = np.triu_indices(count, 1)
        upper = (rows * count + columns).astype(np.int32)
        pairs = tf.gather(tf.reshape(dots, [-1, count * count]), upper, axis=1)
        return pairs * b.weight("pair_weights", [len(upper)], 0.25)


def _sequence(b: Builder, name: str, width: int, hidden: int, target: Tensor) -> Tensor:
    """Mix a behaviour sequence and pool it by attention to the target ad."""
    with tf.name_scope(f"sequence_{name}"):
        items = b.input("items", [SEQUENCE_LENGTH, width])
        length = b.input("length", [], tf.int32, integers(1, SEQUENCE_LENGTH + 1))
        mask = tf.sequence_mask(length, SEQUENCE_LENGTH)
        x = b.dense("project", items, hidden)
        x *= tf.expand_dims(tf.cast(mask, tf.float32), -1)
        steps = b.dense("mix_steps", tf.transpose(x, [0, 2, 1]), SEQUENCE_LENGTH)
        x = _token_norm(b, "norm", x + tf.transpose(gelu_erf(steps), [0, 2, 1]))
        x += b.dense("down", gelu_erf(b.dense("up", x, 4 * hidden)), hidden)
        query = tf.expand_dims(b.dense("query", target, hidden), 1)
        scores = tf.matmul(query, x, adjoint_b=True) / hidden**0.5
        weights = masked_softmax(scores, tf.expand_dims(mask, 1))
        return tf.squeeze(tf.matmul(weights, x), axis=1)


def _mixer_block(b: Builder, x: Tensor) -> Tensor:
    """Swap heads between tokens, then run one feed-forward net per token."""
    width = x.shape[-1]
    heads = tf.reshape(x, [-1, TOKENS, TOKENS, width // TOKENS])
    mixed = tf.reshape(tf.transpose(heads, [0, 2, 1, 3]), [-1, TOKENS, width])
    x = _token_norm(b, "mix_norm", x + mixed)
    updates = []
    for token in range(TOKENS):
        with tf.name_scope(f"token_{token}"):
            hidden = gelu_erf(b.dense("up", x[:, token, :], 4 * width))
            updates.append(b.dense("down", hidden, width))
    return _token_norm(b, "ffn_norm", x + tf.stack(updates, axis=1))


def _tower(b: Builder, shared: Tensor, active: Tensor) -> Tensor:
    """Return one task's logit; inactive rows use a learned fallback."""
    x = b.dense("hidden_0", shared, 64, gain=1.3)
    fallback = tf.zeros_like(x) + b.weight("fallback", [64], 1.0)
    x = b.prelu("prelu", select(active, x, fallback))
    x = tf.nn.relu(b.dense("hidden_1", x, 48, gain=1.3))
    return b.dense("logit", x, 1)


def ranker(b: Builder, sizes: Sizes = FULL) -> None:
    """Build the ranker; `predicts` holds one calibrated probability per task."""
    scene = b.input("scene_id", [], tf.int64, integers(0, SCENES + SCENES // 3 + 1))
    fields = {
        group: [b.input(f"{group}/field_{i}", [width]) for i in range(count)]
        for group, (count, width) in sizes.field_groups.items()
    }
    groups = {
        group: _scene_norm(b, f"{group}_norm", tf.concat(members, axis=1), scene)
        for group, members in fields.items()
    }
    target = _clipped_norm(b, "target_norm", tf.concat(fields["ad"], axis=1))
    pooled = [
        _sequence(b, n, width, sizes.item_width, target)
        for n, width in sizes.sequence_widths.items()
    ]
    crossed = fields["user"][: sizes.crossed_fields] + fields["ad"][: sizes.crossed_fields]
    crosses = _field_crosses(b, crossed)
    features = tf.concat([*groups.values(), *pooled, _counters(b, sizes.counters)], axis=1)

    chunks = [tf.shape(features)[0], TOKENS, features.shape[-1] // TOKENS]
    tokens = b.dense("tokenize", tf.reshape(features, chunks), sizes.token_width)
    for block in range(MIXER_BLOCKS):
        with tf.name_scope(f"mixer_{block}"):
            tokens = _mixer_block(b, tokens)

    flat = tf.reshape(tokens, [-1, TOKENS * sizes.token_width])
    x = tf.concat([flat, crosses, features], axis=1)
    for depth, units in enumerate(sizes.trunk):
        with tf.name_scope(f"trunk_{depth}"):
            x = _scene_norm(b, "norm", b.dense("dense", x, units), scene)
            x = b.prelu("prelu", x)

    logits = []
    for task in range(sizes.tasks):
        with tf.name_scope(f"task_{task}"):
            logits.append(_tower(b, x, tf.not_equal(scene, task % SCENES)))
    p = tf.sigmoid(tf.concat(logits, axis=1))
    negative_rate = b.weight("negative_rate", [1, sizes.tasks], 0.3, mean=2.0)
    b.output("predicts", p / (p + negative_rate * (1.0 - p)))
