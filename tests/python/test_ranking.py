"""Models that read serialised examples, against TensorFlow."""

import re

import numpy as np
import pytest
import tensorflow as tf

import ranking_page

ROWS = 700
FEATURES = {
    "ids": tf.io.VarLenFeature(tf.int64),
    "tags": tf.io.VarLenFeature(tf.string),
    "weights": tf.io.VarLenFeature(tf.float32),
    "size": tf.io.FixedLenFeature([2], tf.float32),
    "price": tf.io.FixedLenFeature([], tf.string, "1.5"),
}


def example(random, **changes):
    """Some have no tags, and some a tag or a list whose length takes two bytes."""
    tags = [b"t%d" % tag * random.choice([1, 1, 70]) for tag in range(random.integers(4))]
    lists = {
        "ids": ("int64_list", random.integers(-(2**40), 2**40, random.choice([0, 1, 3, 40]))),
        "weights": ("float_list", random.random(random.integers(3))),
        "size": ("float_list", random.random(2)),
        "unread": ("bytes_list", [b"\0"]),
    }
    if tags:
        lists |= {"tags": ("bytes_list", tags), "price": ("bytes_list", [b"%d" % len(tags)])}
    record = tf.train.Example()
    for key, (kind, values) in (lists | changes).items():
        if kind is not None:
            getattr(record.features.feature[key], kind).value.extend(values)
    return record.SerializeToString()


@pytest.fixture(scope="module")
def parser(tmp_path_factory):
    """A SavedModel's folder, and its function."""
    module = tf.Module()
    words = tf.lookup.KeyValueTensorInitializer([f"t{i}" for i in range(1, 9000)], range(1, 9000))
    module.table = tf.lookup.StaticHashTable(words, -1)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")])
    def serve(examples):
        parsed = tf.io.parse_example(examples, FEATURES)
        tags = parsed["tags"].values
        results = [
            *tf.nest.flatten(parsed, expand_composites=True),
            module.table.lookup(tags),
            tf.strings.to_hash_bucket_fast(tf.strings.upper(tags), 1000),
            tf.strings.join([parsed["price"], parsed["price"]], "-"),
            tf.strings.to_number(parsed["price"]),
            *tf.unique(tags),
        ]
        return {f"y{i:02}": result for i, result in enumerate(results)}

    folder = tmp_path_factory.mktemp("parser")
    tf.saved_model.save(module, str(folder), serve)
    return folder, serve


@pytest.fixture(scope="module")
def models(tilewright, parser, tmp_path_factory):
    shared = tilewright.load(parser[0], threads=3)
    saved = tmp_path_factory.mktemp("saved") / "parser.twm"
    shared.save(saved)
    return [
        shared,
        tilewright.load(saved, threads=1),
        tilewright.load(saved, threads=8),
        tilewright.load(parser[0], threads=2, memory_budget=8 << 20),
    ]


@pytest.fixture(scope="module")
def examples():
    random = np.random.default_rng(0)
    return [example(random) for _ in range(ROWS)]


def test_every_way_of_running_gives_tensorflows_results(parser, models, examples):
    for rows in (ROWS, 1, 0, 57, ROWS):
        request = np.array(examples[:rows], object)
        expected = parser[1](tf.constant(request, tf.string))
        for model in models:
            for name, result in model.run({"examples": request}).items():
                np.testing.assert_array_equal(result, expected[name].numpy(), name)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (None, "on input 'examples': string 401 is not a serialised tf.train.Example"),
        (
            {"size": (None, [])},
            "on input 'examples': in example 401, the feature 'size' is missing",
        ),
        ({"size": ("float_list", [1])}, "in example 401, the feature 'size' has 1 values"),
        ({"ids": ("float_list", [1])}, "in example 401, the feature 'ids' is of type float32"),
        ({"price": ("bytes_list", [b"low"])}, "'low' at position 401 is not a number"),
    ],
)
def test_the_first_bad_row_is_named_whoever_meets_it(tilewright, models, examples, changes, words):
    bad = examples[0][:-1] if changes is None else example(np.random.default_rng(1), **changes)
    request = [bad if row in (401, 402, 690) else good for row, good in enumerate(examples)]
    messages = set()
    for model in models:
        with pytest.raises(tilewright.Error, match=re.escape(words)) as caught:
            model.run({"examples": request})
        messages.add(str(caught.value))
        assert len(model.run({"examples": examples})["y00"]) > 0
    assert len(messages) == 1


def test_a_profile_shows_library_calls_and_their_tasks(tilewright, parser, examples):
    request = {"examples": np.array(examples, object)}
    kernels = tilewright.profile(parser[0], inputs=request, threads=2)["kernels"]
    calls = {kernel["op"]: kernel["calls"] for kernel in kernels if kernel["kernel"] is None}
    assert calls["ParseExampleV2"] > 1
    assert {"LookupTableFindV2", "StringToHashBucketFast", "Unique"} <= calls.keys()


def test_the_page_on_ranking_models_works(tilewright, cli, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    ranking_page.run_blocks(ranking_page.BEFORE_RAY, names, cli)
    ranking_page.assert_tensorflows_scores(names)
    (error,) = re.findall("```text\n(.*)\n", ranking_page.PAGE)
    assert error in capsys.readouterr().out
    saved = np.loadtxt("scores.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(saved, np.tile(names["scores"].ravel(), 128), rtol=1e-5)
