"""SavedModels and MetaGraphs: signatures, checkpoints, state, tables and Keras exports."""

import shutil

import numpy as np
import pytest

from tensorflow_models import (
    assert_matches_signature,
    assert_same,
    on_each_device,
    random_floats,
    tf,
)

v1 = tf.compat.v1


class Accumulator(tf.Module):
    def __init__(self):
        self.table = tf.Variable(random_floats(6, 2))
        self.total = tf.Variable([0.0, 1.0])
        self.calls = tf.Variable(7, dtype=tf.int64)
        self.label = tf.Variable(["first", ""])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def update(self, ids):
        before = self.total + 0
        for position in ids:
            if position > 1:
                self.total.assign_add(tf.gather(self.table, position))
        self.table.scatter_add(tf.IndexedSlices(tf.ones([1, 2]), ids[:1]))
        calls = self.calls.assign_sub(1)
        self.label.assign([self.label[1], tf.as_string(calls)])
        return {"before": before, "after": self.total + 0, "calls": calls, "label": self.label}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def look_up(self, ids):
        return {"rows": tf.gather(self.table, ids)}


@pytest.fixture(scope="module")
def accumulator(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accumulator")
    module = Accumulator()
    tf.saved_model.save(module, folder, {"update": module.update, "look_up": module.look_up})
    return folder


@on_each_device
@pytest.mark.parametrize("signature", ["update", "look_up"])
def test_variables_last_from_call_to_call(tilewright, accumulator, signature, device):
    model = tilewright.load(accumulator, signature=signature, device=device)
    requests = [{"ids": np.int32(ids)} for ids in ([2, 0, 5], [2], [1, 1], [5, 2])]
    assert_matches_signature(model, accumulator, requests, signature)


def test_checkpoint_changes_before_the_first_compilation(tilewright, tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(3.0)
    scaled = tf.function(lambda x: {"y": x * module.scale}, input_signature=[tf.TensorSpec(None)])
    tf.saved_model.save(module, tmp_path, scaled)
    model = tilewright.load(tmp_path)
    module.scale.assign(4.0)
    tf.saved_model.save(module, tmp_path, scaled)
    assert model.run({"x": np.float32([2])})["y"].tolist() == [6]


def test_verify_starts_from_the_saved_variables_and_checks_the_next(tilewright, accumulator):
    request = {"inputs": {"ids": np.int32([2, 0, 5])}, "signature": "update"}
    assert tilewright.verify(accumulator, expected={"calls": 6}, **request)["ok"]
    found = tilewright.verify(accumulator, **request)
    assert found["ok"] and len(found["outputs"]) == 4 + 4


@pytest.mark.parametrize("signature", ["", "serve"])
def test_signatures_are_listed(tilewright, accumulator, signature):
    with pytest.raises(tilewright.Error, match="--signature: 'look_up', 'update'"):
        tilewright.load(accumulator, signature=signature)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[10] ^= 1
    path.write_bytes(content)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:20])


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("index", flip_a_bit, "variables.index' is damaged"),
        ("index", cut_short, "variables.index' is damaged or cut short"),
        ("index", lambda path: path.unlink(), "no checkpoint at .*variables.index"),
        ("data-00000-of-00001", flip_a_bit, "fails its checksum"),
        ("data-00000-of-00001", cut_short, "past the file's 20 bytes"),
        ("data-00000-of-00001", lambda path: path.unlink(), "data-00000-of-00001"),
    ],
)
def test_damaged_checkpoint(tilewright, accumulator, tmp_path, name, damage, message):
    folder = shutil.copytree(accumulator, tmp_path / "model")
    damage(folder / "variables" / f"variables.{name}")
    with pytest.raises(tilewright.Error, match=message):
        tilewright.load(folder, signature="look_up", device="reference")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def masked_crc32c(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (crc & 1) * 0x82F63B78
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def compress_last_block(path, claimed_size=None):
    """Stores the last block of a checkpoint's index with Snappy, which TensorFlow can read."""
    body, footer = path.read_bytes()[:-48], path.read_bytes()[-48:]
    # The block follows the empty meta-index, and each has a trailer of five bytes.
    empty = bytes(4) + b"\1\0\0\0" + bytes(1)
    start = body.rindex(empty + masked_crc32c(empty)) + 13
    block = body[start:-5]
    # A literal, then the last three bytes as a copy from four bytes back.
    literal = bytes([(len(block) - 4) << 2]) + block[:-3]
    packed = varint(claimed_size or len(block)) + literal + b"\x0a\4\0"
    handles = varint(start - 13) + varint(8) + varint(start) + varint(len(packed))
    packed += b"\1"
    path.write_bytes(
        body[:start] + packed + masked_crc32c(packed) + handles.ljust(40, b"\0") + footer[40:]
    )


def test_compressed_checkpoint_index(tilewright, accumulator, tmp_path):
    good, bad = (shutil.copytree(accumulator, tmp_path / name) for name in ("good", "bad"))
    compress_last_block(good / "variables/variables.index")
    assert tf.saved_model.load(good).calls.numpy() == 7
    model = tilewright.load(good, signature="update", device="reference")
    assert model.run({"ids": np.int32([2, 0, 5])})["calls"] == 6

    compress_last_block(bad / "variables/variables.index", claimed_size=2**32 - 1)
    with pytest.raises(tilewright.Error, match="a compressed block is malformed"):
        tilewright.load(bad, signature="update", device="reference")


@pytest.mark.parametrize("name", ["LSTM", "GRU", "SimpleRNN"])
def test_keras_recurrent_layers(tilewright, tmp_path, name):
    layers = tf.keras.layers
    layer = getattr(layers, name)
    ids = tf.keras.Input([None], dtype="int32", name="ids")
    steps = layers.Embedding(9, 4, mask_zero=name == "GRU")(ids)
    steps = layers.Bidirectional(layer(3, return_sequences=True))(steps)
    tf.keras.Model(ids, layer(5)(steps)).export(tmp_path, verbose=False)
    requests = [{"ids": np.int32(ids)} for ids in ([[3, 1, 8], [2, 5, 0]], [[4]], [[1] * 20] * 3)]
    for device in ("reference", "cpu"):
        assert_matches_signature(tilewright.load(tmp_path, device=device), tmp_path, requests)


def test_keras_text_vectorization(tilewright, tmp_path):
    text = tf.keras.Input([1], dtype="string", name="text")
    layer = tf.keras.layers.TextVectorization(vocabulary=["hello", "cat"], output_sequence_length=4)
    tf.keras.Model(text, layer(text)).export(tmp_path, verbose=False)
    request = {"text": np.array([[b"Hello, big (cat)!"], [b""]])}
    assert_matches_signature(tilewright.load(tmp_path), tmp_path, [request])


def test_graph_of_a_function_that_was_not_frozen(tilewright, tmp_path):
    module = Accumulator()
    graph = module.look_up.get_concrete_function().graph.as_graph_def()
    (tmp_path / "model.pb").write_bytes(graph.SerializeToString())
    with pytest.raises(tilewright.Error, match=r"no values for the variable(.|\n)*freeze"):
        tilewright.load(tmp_path / "model.pb")


def test_input_with_a_default_is_optional(tilewright, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        inputs = {"x": v1.placeholder(tf.float32, []), "k": v1.placeholder_with_default(2.0, [])}
        outputs = {"y": inputs["x"] * inputs["k"]}
        v1.saved_model.simple_save(session, str(tmp_path / "model"), inputs, outputs)
    model = tilewright.load(tmp_path / "model", device="reference")
    assert model.run({"x": np.float32(3)})["y"] == 6
    assert model.run({"x": np.float32(3), "k": np.float32(5)})["y"] == 15


class Vocabularies(tf.Module):
    def __init__(self, path):
        lookup = tf.lookup
        from_file = lookup.TextFileInitializer(str(path), tf.string, 0, tf.int64, -1, delimiter=",")
        self.ids = lookup.StaticVocabularyTable(from_file, 3)
        weights = lookup.TextFileInitializer(str(path), tf.string, 0, tf.float32, 1, delimiter=",")
        self.weights = lookup.StaticHashTable(weights, -1.0)
        names = lookup.KeyValueTensorInitializer(np.int64([0, 2, 4]), ["zero", "two", "four"])
        self.names = lookup.StaticHashTable(names, "?")
        self.learned = lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, 9.0])
        self.learned.insert(["oak", "fir"], [[1.0, 2.0], [3.0, 4.0]])

    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.string)])
    def __call__(self, words):
        ids = self.ids.lookup(words)
        return {
            "ids": ids,
            "weights": self.weights.lookup(words),
            "names": self.names.lookup(ids),
            "learned": self.learned.lookup(words),
            "size": self.ids.size(),
        }


@pytest.fixture(scope="module")
def vocabularies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabularies")
    (folder / "trees.csv").write_bytes(b"ash,0.5\r\nelm,2\noak,-3e1")
    module = Vocabularies(folder / "trees.csv")
    tf.saved_model.save(module, folder / "model", module.__call__)
    (folder / "trees.csv").unlink()
    return folder / "model"


@on_each_device
def test_lookup_tables(tilewright, vocabularies, device):
    words = np.array([[b"oak", b"ash"], [b"", b"fir"], [b"elm", b"Oak"]])
    model = tilewright.load(vocabularies, device=device)
    assert_matches_signature(model, vocabularies, [{"words": words}, {"words": words[1:]}])


def test_assets_come_only_from_the_model_folder(tilewright, vocabularies, tmp_path):
    folder = shutil.copytree(vocabularies, tmp_path / "model")
    asset = folder / "assets" / "trees.csv"
    asset.rename(tmp_path / "trees.csv")
    with pytest.raises(tilewright.Error, match="needs the file 'trees.csv'"):
        tilewright.load(folder, device="reference")
    asset.symlink_to(tmp_path / "trees.csv")
    with pytest.raises(tilewright.Error, match="out of the model's folder"):
        tilewright.load(folder, device="reference")


def feature_column_scores(features, vocabulary):
    columns = tf.feature_column
    city = columns.categorical_column_with_vocabulary_file("city", str(vocabulary), None, tf.string)
    tag = columns.categorical_column_with_hash_bucket("tag", 11)
    age = columns.bucketized_column(columns.numeric_column("age"), [20, 40])
    kind = columns.categorical_column_with_vocabulary_list("kind", [5, 7], num_oov_buckets=2)
    deep = [columns.embedding_column(tag, 4), columns.indicator_column(kind), age]
    wide = [city, columns.crossed_column([city, age], 50)]
    return {
        "deep": v1.feature_column.input_layer(features, deep),
        "wide": v1.feature_column.linear_model(features, wide),
    }


@pytest.mark.parametrize("as_text", [False, True])
def test_tensorflow_1_feature_columns(tilewright, tmp_path, as_text):
    request = {
        "city": np.array([[b"Rome"], [b"Lima"], [b""]]),
        "tag": np.array([[b"a", b"b"], [b"", b""], [b"c", b""]]),
        "age": np.float32([[18], [33], [70]]),
        "kind": np.int64([[7], [-1], [123]]),
    }
    (tmp_path / "cities.txt").write_text("Oslo\nRome\n")
    with tf.Graph().as_default(), v1.Session() as session:
        features = {
            name: v1.placeholder(tf.as_dtype(value.dtype), [None, value.shape[1]])
            for name, value in request.items()
        }
        scores = feature_column_scores(features, tmp_path / "cities.txt")
        session.run([v.assign(random_floats(*v.shape)) for v in v1.global_variables()])
        session.run(v1.tables_initializer())
        expected = session.run(scores, {features[name]: request[name] for name in request})
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": v1.saved_model.predict_signature_def(features, scores)},
            v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
        )
        builder.add_meta_graph(["train"])
        builder.save(as_text)
    (tmp_path / "cities.txt").unlink()
    for device in ("reference", "cpu"):
        assert_same(tilewright.load(tmp_path / "model", device=device).run(request), expected)


@pytest.mark.parametrize("use_resource", [False, True])
def test_meta_graph_with_partitioned_variables(tilewright, tmp_path, use_resource):
    with tf.Graph().as_default(), v1.Session() as session:
        ids = v1.placeholder(tf.int32, [None], "ids")
        parts = v1.fixed_size_partitioner(3)
        table = v1.get_variable("table", [9000, 2], partitioner=parts, use_resource=use_resource)
        step = v1.get_variable("step", initializer=1.0, use_resource=use_resource)
        rows = tf.multiply(tf.gather(table.as_tensor(), ids), step.assign_add(1.0), "rows")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model.ckpt"))
        model = tilewright.load(tmp_path / "model.ckpt.meta", device="reference")
        for request in ([0, 3000, 8999], [70]):
            got = model.run({"ids": np.int32(request)})
            assert_same(got, {"rows": session.run(rows, {ids: request})})


def test_frozen_graph_keeps_its_table(tilewright, tmp_path):
    with tf.Graph().as_default() as graph:
        entries = tf.lookup.KeyValueTensorInitializer(["a", "b"], [10, 20])
        words = v1.placeholder(tf.string, [None], "words")
        tf.identity(tf.lookup.StaticHashTable(entries, -1).lookup(words), "ids")
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    model = tilewright.load(tmp_path / "model.pb", device="reference")
    assert_same(model.run({"words": np.array([b"b", b"c"])}), {"ids": np.int32([20, -1])})
