"""Keras 3 models, exported as SavedModels."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from case_files import Arrays, write_request

STEPS, FEATURES, UNITS = 100, 64, 256
NUMBERS, IDS, CATEGORIES, MOST_TAGS, VOCABULARY, KNOWN_TAGS = 13, 8, 6, 20, 2000, 5000


def _export(folder: Path, model: Any, requests: Iterable[Arrays]) -> None:
    model.export(folder / "saved_model", verbose=False)
    saved = tf.saved_model.load(folder / "saved_model")
    for inputs in requests:
        tensors = {name: tf.constant(array) for name, array in inputs.items()}
        batch = len(next(iter(inputs.values())))
        write_request(folder, f"b{batch}", inputs, saved.signatures["serving_default"](**tensors))


def keras_lstm(folder: Path) -> None:
    """Two layers, which keep their While loops."""
    keras.utils.set_random_seed(0)
    steps = keras.Input((None, FEATURES), name="steps")
    state = layers.LSTM(UNITS)(layers.LSTM(UNITS, return_sequences=True)(steps))
    model = keras.Model(steps, {"scores": layers.Dense(10)(state)})
    rng = np.random.default_rng(0)
    shapes = [(batch, STEPS, FEATURES) for batch in (1, 16)]
    _export(folder, model, [{"steps": rng.standard_normal(s, np.float32)} for s in shapes])


def _embedded(ids: Any, rows: int, width: int = 16) -> Any:
    return layers.Flatten()(layers.Embedding(rows, width)(ids))


def _deep_part(x: dict[str, Any]) -> Any:
    parts = [
        layers.Normalization(mean=0.1, variance=2.0)(x["nums"]),
        _embedded(layers.Discretization(np.linspace(-2, 2, 15).tolist())(x["nums"]), 16, 4),
        *(_embedded(layers.Hashing(100_000)(x[f"id{i}"]), 100_000) for i in range(IDS)),
    ]
    for i in range(CATEGORIES):
        lookup = layers.StringLookup(vocabulary=[f"c{i}_{word}" for word in range(VOCABULARY)])
        parts.append(_embedded(lookup(x[f"cat{i}"]), VOCABULARY + 1))
    tags = layers.Hashing(50_000, mask_value="")(x["tags"])
    parts.append(
        layers.GlobalAveragePooling1D()(layers.Embedding(50_000, 32, mask_zero=True)(tags))
    )
    y = layers.Concatenate()(parts)
    for units in (512, 256, 128):
        y = layers.Dense(units, activation="relu")(y)
    return layers.Dense(1)(y)


def _wide_part(x: dict[str, Any]) -> Any:
    parts = [
        layers.HashedCrossing(20_000, output_mode="one_hot")((x[f"cat{i}"], x[f"id{i}"]))
        for i in range(2)
    ]
    known = [f"t{tag}" for tag in range(KNOWN_TAGS)]
    parts.append(layers.StringLookup(vocabulary=known, output_mode="multi_hot")(x["tags"]))
    return layers.Dense(1, kernel_initializer="random_normal")(layers.Concatenate()(parts))


def _features(rng: np.random.Generator, batch: int) -> Arrays:
    """Some words are outside their vocabularies, and tags are padded with empty strings."""

    def words(pattern: bytes, limit: int, width: int = 1) -> np.ndarray:
        numbers = rng.integers(limit, size=(batch, width))
        return np.array([[pattern % number for number in row] for row in numbers], object)

    tags = words(b"t%d", KNOWN_TAGS * 6 // 5, MOST_TAGS)
    tags[np.arange(MOST_TAGS) >= rng.integers(1, MOST_TAGS + 1, (batch, 1))] = b""
    return {
        "nums": rng.standard_normal((batch, NUMBERS), np.float32),
        "tags": tags,
        **{f"id{i}": words(b"id_%08x", 1 << 24) for i in range(IDS)},
        **{f"cat{i}": words(b"c%d_%%d" % i, VOCABULARY * 11 // 10) for i in range(CATEGORIES)},
    }


def keras_wide_deep(folder: Path) -> None:
    """Wide-and-deep on strings, through Keras's preprocessing layers."""
    keras.utils.set_random_seed(9)
    rng = np.random.default_rng(9)
    requests = [_features(rng, batch) for batch in (1, 256)]
    x = {
        name: keras.Input(a.shape[1:], dtype="string" if a.dtype == object else None, name=name)
        for name, a in requests[0].items()
    }
    score = layers.Activation("sigmoid")(_deep_part(x) + _wide_part(x))
    _export(folder, keras.Model(x, {"score": score}), requests)
