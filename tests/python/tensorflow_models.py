"""What the tests of whole TensorFlow models share."""

import numpy as np
import pytest

pytest.importorskip("tensorflow_operators")
tf = pytest.importorskip("tensorflow")

on_each_device = pytest.mark.parametrize("device", ["reference", "cpu"])


def random_floats(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def assert_same(got, expected):
    """Compares our outputs with TensorFlow's, both by name."""
    assert sorted(got) == sorted(expected)
    for name, value in expected.items():
        right = np.asarray(value)
        assert got[name].shape == right.shape, name
        if right.dtype.kind in "OS":
            assert got[name].tolist() == right.tolist(), name
        else:
            assert got[name].dtype == right.dtype, name
            np.testing.assert_allclose(got[name], right, rtol=1e-4, atol=1e-5, err_msg=name)


def assert_matches_signature(model, folder, requests, signature="serving_default"):
    """Sends the same requests, in order, to `model` and to TensorFlow's load of `folder`."""
    loaded = tf.saved_model.load(str(folder))
    for request in requests:
        tensors = {name: tf.constant(value) for name, value in request.items()}
        assert_same(model.run(request), loaded.signatures[signature](**tensors))
