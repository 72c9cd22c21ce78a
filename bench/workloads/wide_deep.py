"""Wide-and-deep as an Estimator exports it: serialised examples through feature columns."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from case_files import write_request
from layers import Tensor

NUMBERS, IDS, CATEGORIES, TAG_LISTS = 13, 8, 6, 4
BUCKETS, VOCABULARY, TAGS = 100_000, 2000, 50_000
MISSING_SHARE = 0.05


def _example(rng: np.random.Generator) -> bytes:
    """Has no empty list and no id of 0, either of which could end it with a null byte."""
    example = tf.train.Example()
    features = example.features.feature
    for i in range(NUMBERS):
        if rng.random() > MISSING_SHARE:
            features[f"num{i}"].float_list.value.append(rng.normal())
    for i in range(IDS):
        if rng.random() > MISSING_SHARE:
            number = int(rng.integers(1 << 24))
            features[f"id{i}"].bytes_list.value.append(b"id%d_%08x" % (i, number))
    for i in range(CATEGORIES):
        word = rng.integers(VOCABULARY * 11 // 10)  # Some are outside the vocabulary.
        features[f"cat{i}"].bytes_list.value.append(b"c%d_%d" % (i, word))
    for i in range(TAG_LISTS):
        for tag in rng.integers(TAGS, size=rng.integers(0, 21)):
            features[f"tags{i}"].bytes_list.value.append(b"t%d" % tag)
    length = rng.integers(1, 31)
    features["hist"].int64_list.value.extend(rng.integers(1, BUCKETS, length).tolist())
    features["hist_w"].float_list.value.extend((rng.random(length) + 0.1).tolist())
    return bytes(example.SerializeToString(deterministic=True))


def _columns() -> tuple[list[Any], list[Any]]:
    """Those of the wide part, and those of the deep part."""
    fc = tf.feature_column
    numbers = [fc.numeric_column(f"num{i}", default_value=0.0) for i in range(NUMBERS)]
    buckets = [fc.bucketized_column(n, np.linspace(-2, 2, 15).tolist()) for n in numbers[:6]]
    ids = [fc.categorical_column_with_hash_bucket(f"id{i}", BUCKETS) for i in range(IDS)]
    categories = [
        fc.categorical_column_with_vocabulary_list(
            f"cat{i}", [f"c{i}_{word}" for word in range(VOCABULARY)], num_oov_buckets=10
        )
        for i in range(CATEGORIES)
    ]
    tags = [fc.categorical_column_with_hash_bucket(f"tags{i}", TAGS) for i in range(TAG_LISTS)]
    history = fc.weighted_categorical_column(
        fc.categorical_column_with_identity("hist", BUCKETS), "hist_w"
    )
    pairs = (["id0", "cat0"], ["cat1", "cat2"], [buckets[0], "cat3"], ["tags0", "cat4"])
    wide = [*ids, *categories, *tags, *buckets, *(fc.crossed_column(p, BUCKETS) for p in pairs)]
    deep = [
        *numbers,
        *(fc.embedding_column(column, 16) for column in ids + categories),
        *(fc.embedding_column(column, 32, combiner="mean") for column in tags),
        fc.embedding_column(history, 32, combiner="sqrtn"),
        fc.indicator_column(buckets[1]),
    ]
    return wide, deep


def _score(examples: Tensor) -> Tensor:
    fc, (wide, deep) = tf.feature_column, _columns()
    features = tf.io.parse_example(examples, fc.make_parse_example_spec(wide + deep))
    x, linear = fc.input_layer(features, deep), fc.linear_model(features, wide)
    for i, units in enumerate([512, 256, 128, 1]):
        x = tf.matmul(x, tf.get_variable(f"w{i}", [x.shape[1], units]))
        x = tf.nn.bias_add(x, tf.get_variable(f"b{i}", [units]))
        x = tf.nn.relu(x) if units > 1 else x
    return tf.sigmoid(x + linear)


def wide_deep(folder: Path) -> None:
    rng = np.random.default_rng(2)
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(1)
        examples = tf.placeholder(tf.string, [None], "input_example_tensor")
        score = _score(examples)
        session.run([tf.global_variables_initializer(), tf.tables_initializer()])
        # The wide part starts at zero, which would hide a wrong lookup.
        for variable in tf.global_variables("linear_model"):
            values = rng.normal(0, 0.1, variable.shape.as_list())
            session.run(variable.initializer, {variable.initializer.inputs[1]: values})

        builder = tf.saved_model.Builder(str(folder / "saved_model"))
        signature = tf.saved_model.predict_signature_def({"examples": examples}, {"score": score})
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"serving_default": signature}, main_op=tf.tables_initializer()
        )
        builder.save()
        for batch in (1, 256, 500):
            rows = np.array([_example(rng) for _ in range(batch)], object)
            expected = {"score": session.run(score, {examples: rows})}
            write_request(folder, f"b{batch}", {"examples": rows}, expected)
