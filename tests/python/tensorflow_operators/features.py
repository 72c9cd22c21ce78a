"""Ragged and sequence examples, records, Unicode, patterns, n-grams and ragged tensors."""

import base64

import numpy as np
import tensorflow as tf

from tensorflow_operators.strings import serialized, serialized_example, words

TEXTS = ["", "Straße ΟΔΥΣΣΕΥΣ", "İstanbul ǅ ﬃ ΐ", "日本語 😀 Ёж", "a\tB\x01c"]
MALFORMED = [b"a\xffb", b"\xe2\x82", b"\xf0\x9f\x98X\xc0\xaf", b"\xed\xa0\x80z", b"\x80\x80a"]


def check_parts(c, structure):
    for part in tf.nest.flatten(structure, expand_composites=True):
        c.check(part)


def with_no_rows(c, x):
    """`x`, and none of its rows, which the compiler cannot know."""
    return x, x[: c.feed(0, dtype="int32")]


def ragged(c, values, rows=5, dtype="int64"):
    """`values` dealt out to `rows` rows, some of them empty."""
    ends = np.sort(c.random.integers(0, len(values) + 1, rows - 1))
    splits = c.feed([0, *ends, len(values)], dtype=dtype)
    return tf.RaggedTensor.from_row_splits(c.feed(values), splits, validate=False)


def ragged_examples(c):
    records = c.feed([serialized_example(c) for _ in range(5)], [None])
    features = {
        "ids": tf.io.RaggedFeature(tf.int64),
        "words": tf.io.RaggedFeature(tf.string, "tags", row_splits_dtype=tf.int64),
        "absent": tf.io.RaggedFeature(tf.float32),
        "tags": tf.io.FixedLenSequenceFeature([], tf.string, True, "none"),
        "size": tf.io.FixedLenSequenceFeature([2], tf.float32, True, -1.0),
        "city": tf.io.VarLenFeature(tf.string),
    }
    del features["words" if c.flag() else "tags"]
    for batch in with_no_rows(c, records):
        check_parts(c, tf.io.parse_example(batch, features))
    check_parts(c, tf.io.parse_single_example(records[1], features))
    defaults = [tf.zeros([0]), tf.constant("none")]
    c.ParseSingleExample(
        records[2], defaults, 1, ["ids"], ["size", "tags"], [tf.int64], [[2], [None]]
    )


def serialized_sequence(c):
    example = tf.train.SequenceExample()
    example.context.CopyFrom(tf.train.Example.FromString(serialized_example(c)).features)
    lists = example.feature_lists.feature_list
    lists["prices"].SetInParent()
    for _ in range(c.size(0, 4)):
        lists["prices"].feature.add().float_list.value.extend(c.values(2))
        lists["clicks"].feature.add().int64_list.value.extend(c.values(c.size(0, 3), dtype="int64"))
        lists["terms"].feature.add().bytes_list.value.extend(words(c, c.size(1, 3)))
        lists["page"].feature.add().bytes_list.value.append(b"p%d" % c.size())
    return serialized(example)


def sequence_examples(c):
    records = c.feed([serialized_sequence(c) for _ in range(5)], [None])
    context = {
        "ids": tf.io.RaggedFeature(tf.int64),
        "tags": tf.io.VarLenFeature(tf.string),
        "size": tf.io.FixedLenFeature([2], tf.float32),
    }
    lists = {
        "prices": tf.io.FixedLenSequenceFeature([2, 1], tf.float32),
        "page": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
        "clicks": tf.io.VarLenFeature(tf.int64),
        "terms": tf.io.RaggedFeature(tf.string),
    }
    check_parts(c, tf.io.parse_sequence_example(records, context, lists))
    check_parts(c, tf.io.parse_sequence_example(with_no_rows(c, records)[1], None, lists))
    check_parts(c, tf.io.parse_single_sequence_example(records[3], context, lists))

    types = {
        "context_sparse_types": [tf.int64],
        "context_dense_shapes": [[2]],
        "feature_list_sparse_types": [tf.string],
        "feature_list_dense_types": [tf.float32, tf.string],
        "feature_list_dense_shapes": [[2], []],
    }
    keys = [["ids"], ["size"], ["terms"], ["prices", "page"]]
    counts, no_names = [len(some) for some in keys], tf.constant([], tf.string)
    c.ParseSequenceExample(records, no_names, [tf.zeros([0])], ["page"], *keys, *counts, **types)
    c.ParseSingleSequenceExample(records[0], ["page"], *keys, [tf.zeros([0])], "", **types)


def records(c):
    lines = [b'1,2.5,a,"x,y"', b',NA,"say ""hi""",', b'-7, 1e3 ,"two\nlines",z', b'\r\n8,,"",NA']
    defaults = [[-1], np.float64([0.5]), ["none"], c.feed(b"fed")]
    for batch in with_no_rows(c, c.feed([*lines, b"2147483647,inf,\xc3\xa9,"], [None])):
        c.DecodeCSV(batch, defaults, na_value="NA")
        c.DecodeCSV(batch, [np.int64([3]), ["?"]], select_cols=[0, 2])
    quoted = c.feed([[b'"a\t1.5'], [b'b"\t-2']])
    required = [tf.constant([], tf.string), tf.zeros([0])]
    c.DecodeCSV(quoted, required, field_delim="\t", use_quote_delim=False)

    raw = c.feed([c.values(16, dtype="uint8", low=1, high=120).tobytes() for _ in range(5)], [None])
    for dtype in ("uint8", "int16", "int32", "int64", "float16", "float32", "float64", "complex64"):
        c.DecodeRaw(raw, out_type=dtype, little_endian=c.flag())
    c.DecodeRaw(with_no_rows(c, raw)[1], out_type="int32")
    texts = c.feed(words(c, 5, 2), [None, 2])
    for dtype in ("uint8", "uint16", "int64"):
        c.DecodePaddedRaw(texts, c.either(8 * c.size(1, 3)), dtype, little_endian=c.flag())
    for pad in (False, True):
        c.DecodeBase64(c.EncodeBase64(texts, pad=pad))
    c.DecodeBase64(c.feed([base64.urlsafe_b64encode(b"\xfb\xff\xfe?")]))


def unicode_texts(c):
    texts = c.feed([text.encode() for text in TEXTS], [None])
    malformed = c.feed(MALFORMED, [None])
    for x in (*with_no_rows(c, texts), malformed, c.feed([b"A\0B"])):
        c.StringLower(x, encoding="utf-8")
        c.StringUpper(x, encoding="utf-8")
        for errors in ("replace", "ignore"):
            policy = {"errors": errors, "replace_control_characters": c.flag()}
            c.UnicodeDecodeWithOffsets(x, "UTF-8", replacement_char=c.pick(63, 0x1F600), **policy)
        form = c.pick("UTF-8", "UTF-16-BE", "UTF-32-BE")
        c.check(tf.io.encode_base64(tf.strings.unicode_transcode(x, "UTF-8", form)))
    c.UnicodeScript(c.UnicodeDecode(texts, "UTF-8", "strict", Tsplits=tf.int32)[1])
    c.UnicodeScript(c.feed([-1, 0x110000, 0x10FFFF], dtype="int32"))
    c.UnicodeDecodeWithOffsets(malformed, "ISO-8859-1")
    halves = c.feed(["Ж😀a".encode("utf-16-be"), b"\xd8\x3d\x00a", b"\x04"])
    c.UnicodeDecodeWithOffsets(halves, "UTF-16-BE")
    c.UnicodeTranscode(halves, "UTF-16-BE", "UTF-8", errors="ignore")
    check_parts(c, tf.strings.unicode_split(texts, "UTF-8"))

    codes = ragged(c, np.int32([72, 0xE9, -5, 0x20AC, 0xD800, 0x1F601, 0x110000, 0xFFFE, 33]))
    for form in ("UTF-8", "UTF-16-BE", "UTF-32-BE"):
        c.UnicodeEncode(codes.values, codes.row_splits, form, c.pick("replace", "ignore"))

    for unit in ("BYTE", "UTF8_CHAR"):
        for x in with_no_rows(c, texts[1:]):
            for start, length in ((0, 3), (2, 99), (-4, 2), (-2, 5), (5, 0), (1, -1)):
                c.Substr(x, c.either(start), length, unit=unit)
        starts = c.feed([[0, 1, -1]], dtype="int64")
        c.Substr(texts[1:, None], starts, starts + 2, unit=unit)


def patterns(c):
    x = c.feed([b"", b"<b>Ab12</b> 3.5", "ÉTÉ à 20h".encode(), b"aaa", b"x@y.org\xff"], [None])
    for pattern, rewrite in (
        (r"<[^>]+>", " "),
        (r"(\d+)\.(\d)", r"\2,\1\\"),
        (r"a*", "-"),
        (r"(?i)\p{Lu}|é", r"[\0]"),
        (r"^|$", "|"),
        (r"[a-c]", "_"),
    ):
        c.StaticRegexReplace(x, pattern=pattern, rewrite=rewrite, replace_global=c.flag())
        c.RegexReplace(x, c.feed(pattern.encode()), rewrite, replace_global=c.flag())
    for batch in with_no_rows(c, x):
        c.StaticRegexFullMatch(batch, pattern=r"a*|.*\dh")
        c.RegexFullMatch(batch, c.feed(rb"\PN*"))
        c.StaticRegexReplace(batch, pattern=r"\s+", rewrite="")


def ngrams(c):
    tokens = ragged(c, words(c, 9), dtype=c.pick("int32", "int64"))
    nothing = tokens.values[: c.feed(0, dtype="int32")], c.feed([0, 0, 0], dtype="int64")
    for widths, padding in (([1, 2], 0), ([3], -1), ([4, 2], 1), ([9], 2), ([5], 0)):
        for keeps_short in (False, True):
            settings = " ", widths, "<", ">", padding, keeps_short
            c.StringNGrams(tokens.values, tokens.row_splits, *settings)
        c.StringNGrams(*nothing, *settings)
    c.check(tf.strings.reduce_join(tokens, axis=1, separator="+"))
    c.UnsortedSegmentJoin(c.feed(words(c, 4, 2)), c.feed([2, 0, 2, 2]), c.either(4), separator="/")


def ragged_tensors(c):
    places = np.argwhere(c.values(5, 3, dtype="bool"))
    columns = [
        ragged(c, words(c, 9)),
        c.fed(None, 2, dtype="int64", low=-99, high=99),
        tf.SparseTensor(c.feed(places), c.feed(words(c, len(places))), [5, 3]),
        ragged(c, c.values(12, dtype="int64", high=999)),
    ]
    check_parts(c, tf.ragged.cross(columns))
    check_parts(c, tf.ragged.cross_hashed(columns[::-1], 1000))
    check_parts(c, tf.ragged.cross_hashed([columns[0], columns[3]], hash_key=5))
    check_parts(c, tf.ragged.cross(with_no_rows(c, columns[1])[1:] * 2))

    rows = ragged(c, c.values(7, 2))
    check_parts(c, rows.to_sparse())
    c.RaggedGather([rows.row_splits], rows.values, c.feed([[4, 0, 0], [1, 2, 3]]), 2)
    for ids in ([0, 0, 3], [0, 1, 2, 3, 4], []):
        values = c.feed(c.values(len(ids)))
        c.RaggedFillEmptyRows(c.feed(ids, dtype="int64"), values, c.either(5, "int64"), 9.0)

    scores = c.fed(None, 9, 4)
    for axis, greatest in ((-1, True), (1, False)):
        ranked = tf.transpose(scores, [0, 2, 1]) if axis == 1 else scores
        values, positions = tf.math.top_k(ranked if greatest else -ranked, 3)
        oracles = [values if greatest else -values, positions]
        found = tf.raw_ops.ApproxTopK(
            input=scores, k=3, reduction_dimension=axis, is_max_k=greatest
        )
        for ours, oracle in zip(found, oracles, strict=True):
            c.check(ours, tf.transpose(oracle, [0, 2, 1]) if axis == 1 else oracle)


FAMILIES = [
    ragged_examples,
    sequence_examples,
    records,
    unicode_texts,
    patterns,
    ngrams,
    ragged_tensors,
]
