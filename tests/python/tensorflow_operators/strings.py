"""Hashing, crossing, converting, splitting and parsing strings."""

import numpy as np
import tensorflow as tf


def words(c, *shape):
    """Printable strings of 0 to 140 bytes, so that every path of the hashes is taken."""
    lengths = c.random.choice([0, 1, 3, 4, 7, 8, 9, 16, 17, 33, 64, 65, 140], shape)
    texts = [c.random.integers(32, 127, n).astype(np.uint8).tobytes() for n in lengths.flat]
    return np.array(texts).reshape(shape)


def string_hashes(c):
    x = c.feed(words(c, 5, 20), [None, 20])
    for buckets in (1, 1000, 2**62 + 11):
        c.StringToHashBucketFast(x, num_buckets=buckets)
        c.StringToHashBucket(x, num_buckets=buckets)
        c.StringToHashBucketStrong(x, num_buckets=buckets, key=[c.size(0, 2**40), -7])
    c.check(tf.strings.to_hash_bucket_fast(tf.as_string(c.fed(None, dtype="int64")), 97))

    places = np.argwhere(c.values(5, 4, dtype="bool"))
    ids = c.feed(c.values(len(places), dtype="int64", low=-99, high=99))
    columns = [
        tf.SparseTensor(c.feed(places), ids, c.either([5, 4], "int64")),
        c.feed(words(c, 5, 2), [None, 2]),
        tf.SparseTensor(places[1:], c.feed(words(c, len(places) - 1)), [5, 4]),
        c.fed(None, 1, dtype="int64"),
    ]
    for cross in (
        tf.sparse.cross(columns, separator="|"),
        tf.sparse.cross_hashed(columns, 1000),
        tf.sparse.cross_hashed(columns[:2], hash_key=12345),
    ):
        for part in (cross.indices, cross.values, cross.dense_shape):
            c.check(part)
    plain = {"hashed_output": False, "num_buckets": 0, "hash_key": 0}
    c.SparseCross(
        [], [], [], [x[:, :2], x[:, 2:5]], **plain, out_type="string", internal_type="string"
    )


def string_conversions(c):
    for dtype in ("bool", "int8", "int32", "int64", "uint64", "float32", "float64"):
        c.AsString(c.fed(None, 2, dtype=dtype, low=-100, high=100))
    c.AsString(c.fed(4, dtype="int32"), width=5, fill="0")
    c.AsString(c.fed(4), width=12, precision=2, scientific=True)
    c.AsString(c.fed(4), shortest=True)
    c.StringToNumber(c.feed([b"1.5", b" -2e3 ", b"+.25", b"inf", b"1e60", b"-1e-60"]))
    c.StringToNumber(c.feed([b"12", b"-7 ", b"2147483647"]), out_type="int32")
    c.StringToNumber(c.feed([b"-9223372036854775808"]), out_type="int64")

    x = c.feed(words(c, 5, 2, 3), [None, 2, 3])
    for name in ("StringLower", "StringUpper", "StringStrip", "StringLength"):
        c.add(name, x)
    c.StringLength(c.feed(["naïve €".encode()]), unit="UTF8_CHAR")
    c.StringJoin([x, "and", x], separator=", ")
    for axes in (1, [0, 2], [-1, 0], [2, 1, 0]):
        c.ReduceJoin(x, axes, separator="/", keep_dims=c.flag())
    c.StaticRegexReplace(x, pattern=r"[!#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']", rewrite="")
    c.StaticRegexReplace(x, pattern="[a-f0-9-]", rewrite="<>")
    c.NotEqual(x, "")
    c.Equal(x, x[:1])

    lines = c.feed([b"a,b,,c", b"", b"  x  y z ", b",", b"a<>b<><>c;d"], [None])
    for separator in (",", ",; ", ""):
        c.StringSplit(lines, separator, skip_empty=True)
        c.StringSplit(lines, separator, skip_empty=False)
    for separator in (",", "<>", ""):
        c.StringSplitV2(lines, separator)
        c.StringSplitV2(lines, separator, maxsplit=c.size(1, 2))


def serialized(message):
    # A map's order changes from process to process, and a file of inputs would lose a zero byte at
    # the end. So an unknown field comes last.
    return message.SerializeToString(deterministic=True) + b"\x78\x01"


def serialized_example(c):
    example = tf.train.Example()
    features = example.features.feature
    features["ids"].int64_list.value.extend(c.values(c.size(0, 3), dtype="int64", high=-1))
    features["size"].float_list.value.extend([1.5, c.size() + 0.5])
    if c.flag():
        features["tags"].bytes_list.value.extend([b"a", b"bc"][: c.size(1, 2)])
        features["city"].bytes_list.value.append(b"Oslo")
    return serialized(example)


def parsed_examples(c):
    records = c.feed([serialized_example(c) for _ in range(5)], [None])
    features = {
        "ids": tf.io.VarLenFeature(tf.int64),
        "tags": tf.io.VarLenFeature(tf.string),
        "size": tf.io.FixedLenFeature([2, 1], tf.float32),
        "city": tf.io.FixedLenFeature([], tf.string, "nowhere"),
        "age": tf.io.FixedLenFeature([2], tf.int64, [3, 4]),
    }
    parsed = [
        tf.io.parse_example(records, features),
        tf.io.parse_single_example(records[0], features),
    ]
    for part in tf.nest.flatten(parsed, expand_composites=True):
        c.check(part)
    no_names = tf.constant([], tf.string)
    c.ParseExample(records, no_names, ["ids"], ["size"], [tf.zeros([0])], [tf.int64], [[2]])


FAMILIES = [string_hashes, string_conversions, parsed_examples]
