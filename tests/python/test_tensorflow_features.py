"""`tf.map_fn` over ragged tensors, and what bad records and row splits are told."""

import re

import numpy as np
import pytest

from tensorflow_models import assert_same, on_each_device, tf

VALUES = tf.TensorSpec([None, 2], tf.float32, "values")
SPLITS = tf.TensorSpec([None], tf.int64, "splits")
TEXTS = tf.TensorSpec([None], tf.string, "texts")


def loaded(tilewright, folder, program, specs, **options):
    """Our model of a function, and TensorFlow's, which both give their results by name."""

    @tf.function(input_signature=specs, autograph=False)
    def function(*inputs):
        parts = tf.nest.flatten(program(*inputs), expand_composites=True)
        return {f"part_{k}": tf.identity(part, f"part_{k}") for k, part in enumerate(parts)}

    concrete = function.get_concrete_function()
    (folder / "model.pb").write_bytes(concrete.graph.as_graph_def().SerializeToString())
    names = list(concrete.structured_outputs)
    return tilewright.load(folder / "model.pb", outputs=names, **options), concrete


def rows_of(values, splits):
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def ragged_spec(*shape, rank, dtype=tf.float32):
    return tf.RaggedTensorSpec(shape, dtype, rank)


def row_sums(values, splits):
    signature = tf.TensorSpec([2])
    return tf.map_fn(
        lambda row: tf.reduce_sum(row, 0), rows_of(values, splits), fn_output_signature=signature
    )


def filtered_rows(values, splits):
    return tf.map_fn(
        lambda row: tf.boolean_mask(row, row[:, 0] > 0) * 2,
        rows_of(values, splits),
        fn_output_signature=ragged_spec(None, 2, rank=0),
    )


def texts_from_dense_rows(values, splits):
    return tf.map_fn(
        lambda length: tf.as_string(tf.range(length)),
        splits[1:] - splits[:-1],
        fn_output_signature=ragged_spec(None, rank=0, dtype=tf.string),
    )


def rows_that_are_ragged(values, splits):
    inner = tf.ragged.boolean_mask(values, values > -0.5)
    return tf.map_fn(
        lambda row: row[::-1] + 1,
        rows_of(inner, splits),
        fn_output_signature=ragged_spec(None, None, rank=1),
    )


@on_each_device
@pytest.mark.parametrize(
    "program", [row_sums, filtered_rows, texts_from_dense_rows, rows_that_are_ragged]
)
def test_map_fn(tilewright, tmp_path, program, device):
    model, oracle = loaded(tilewright, tmp_path, program, [VALUES, SPLITS], device=device)
    random = np.random.default_rng(4)
    for lengths in ([2, 0, 5, 1], [3], [0, 0], [1, 2000, 0], []):
        splits = np.cumsum([0, *lengths], dtype=np.int64)
        request = {"values": random.standard_normal((splits[-1], 2), np.float32), "splits": splits}
        got = model.run(request)
        if lengths:
            assert_same(got, oracle(*map(tf.constant, request.values())))
        else:  # TensorFlow forgets the inner sizes here, or fails.
            assert all(part.size == 0 or part.tolist() == [0] for part in got.values())


def sequence_example(*steps, kind="int64_list"):
    example = tf.train.SequenceExample()
    for step in steps:
        getattr(example.feature_lists.feature_list["a"].feature.add(), kind).value.extend(step)
    return example.SerializeToString()


def example(*values):
    result = tf.train.Example()
    result.features.feature["a"].int64_list.value.extend(values)
    return result.SerializeToString()


def parse_lists(texts):
    lists = {"a": tf.io.FixedLenSequenceFeature([2], tf.int64)}
    return tf.io.parse_sequence_example(texts, None, lists)[1]


def parse_padded(texts):
    return tf.io.parse_example(texts, {"a": tf.io.FixedLenSequenceFeature([2], tf.int64, True)})


def parse_csv(texts):
    return tf.io.decode_csv(texts, [tf.constant([], tf.int32), [""]])


PAIR = sequence_example([1, 2])
BAD_RECORDS = {
    "sequence": (
        parse_lists,
        PAIR,
        {
            PAIR[:-1]: "string 1 is not a serialised tf.train.SequenceExample",
            b"": "in example 1, the feature list 'a' is missing",
            sequence_example([1, 2], [3]): "example 1, .* has 1 values at step 1, and must have 2",
            sequence_example([1, 2], kind="float_list"): "example 1, .* of type float32 at step 0",
        },
    ),
    "padded": (
        parse_padded,
        example(1, 2),
        {example(1, 2, 3): "in row 1, the feature 'a' has 3 values, and must have a multiple of 2"},
    ),
    "csv": (
        parse_csv,
        b"1,a",
        {
            b"1": "in record 1, there are 1 fields, and must be 2",
            b"": "in record 1, there are 0 fields",
            b"1,a,": "in record 1, there are more than 2 fields",
            b",a": "in record 1, field 0 is missing",
            b"1.5,a": "in record 1, field 0 is '1.5', which is not a number of type int32",
            b'1,a"b': "in record 1, field 1 holds a quote or a line break",
            b'1,"a': "in record 1, field 1 has no closing quote",
            b'1,"a"b"': "in record 1, field 1 holds a quote that is not doubled",
        },
    ),
    "raw": (
        lambda texts: tf.io.decode_raw(texts, tf.int16),
        b"ab",
        {b"abcd": "string 1 has 4 bytes, and string 0 has 2"},
    ),
    "base64": (
        tf.io.decode_base64,
        b"YWI=",
        dict.fromkeys([b"a+b/", b"YWJjZ", b"Y=I="], "string 1 is not Base64"),
    ),
    "substr": (
        lambda texts: tf.strings.substr(texts, -3, 1, "UTF8_CHAR"),
        b"abc",
        {"éé".encode(): "string 1 has no position -3"},
    ),
    "unicode": (
        lambda texts: tf.strings.unicode_decode(texts, "UTF-8", "strict"),
        b"ok",
        {b"ab\xff": "string 1 is not valid 'UTF-8' at byte 2"},
    ),
}


@pytest.mark.parametrize("name", BAD_RECORDS)
def test_a_bad_record_is_named(tilewright, tmp_path, name):
    program, good, faults = BAD_RECORDS[name]
    model, oracle = loaded(tilewright, tmp_path, program, [TEXTS])
    for bad, complaint in faults.items():
        with pytest.raises(tf.errors.InvalidArgumentError):
            oracle(tf.constant([good, bad]))
        with pytest.raises(tilewright.Error, match=complaint):
            model.run({"texts": [good, bad]})
    assert_same(model.run({"texts": [good] * 2}), oracle(tf.constant([good] * 2)))


def as_ngrams(values, splits):
    return tf.strings.ngrams(rows_of(tf.as_string(values[:, 0]), splits), 2)


def as_crosses(values, splits):
    return tf.ragged.cross_hashed([rows_of(tf.cast(values[:, 0], tf.int64), splits)] * 2)


def as_dense(values, splits):
    return rows_of(values, splits).to_tensor()


def as_gathered(values, splits):
    return tf.gather(rows_of(values, splits), [0])


@pytest.mark.parametrize("program", [row_sums, as_ngrams, as_crosses, as_dense, as_gathered])
def test_bad_row_splits_are_named(tilewright, tmp_path, program):
    model, _ = loaded(tilewright, tmp_path, program, [VALUES, SPLITS])
    for splits, complaint in (
        ([0, 3, 2, 4], "row 1 runs from 3 to 2"),
        ([0, 1, 9], "row 1 runs from 1 to 9, among 4 values"),
        ([-1, 4], "row 0 starts at -1"),
    ):
        with pytest.raises(tilewright.Error, match=complaint):
            model.run({"values": np.ones((4, 2), np.float32), "splits": np.int64(splits)})


def test_a_bad_pattern_is_refused_on_loading(tilewright, tmp_path):
    with pytest.raises(tilewright.Error, match=re.escape("expression '(a' is not valid")):
        loaded(tilewright, tmp_path, lambda x: tf.strings.regex_replace(x, "(a", ""), [TEXTS])
