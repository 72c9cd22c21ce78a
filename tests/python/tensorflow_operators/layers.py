"""The graphs that Keras layers and TensorFlow's Python functions emit."""

import keras
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def frozen(c, x, *steps):
    """Checks each step's result on `x`, with its weights as constants."""
    keras.utils.set_random_seed(c.size(0, 1000))
    with tf.__internal__.eager_context.eager_mode():
        traced = tf.function(lambda x: [step(x) for step in steps], autograph=False)
        function = convert_variables_to_constants_v2(
            traced.get_concrete_function(tf.TensorSpec(x.shape, x.dtype))
        )
    for result in tf.import_graph_def(
        function.graph.as_graph_def(),
        {function.inputs[0].name: x},
        [output.name for output in function.outputs],
    ):
        c.check(result)


def keras_layers(c):
    frozen(
        c,
        c.fed(None, 12, 10, 4),
        layers.SeparableConv2D(3, 3, dilation_rate=2),
        layers.Conv2DTranspose(3, 3, 2),
        layers.UpSampling2D(2),
        layers.UpSampling2D(2, interpolation="lanczos3"),
        layers.Resizing(5, 6, crop_to_aspect_ratio=True),
        layers.GroupNormalization(2),
        layers.BatchNormalization(),
    )
    attention, grouped = layers.MultiHeadAttention(2, 4), layers.GroupQueryAttention(4, 4, 2)
    frozen(
        c,
        c.fed(None, 7, 6),
        layers.Conv1D(3, 3, padding="causal", dilation_rate=2),
        layers.Conv1DTranspose(3, 3, 2),
        layers.LayerNormalization(),
        layers.PReLU(),
        layers.Discretization([0.2, 0.5]),
        lambda x: attention(x, x, use_causal_mask=True),
        lambda x: grouped(x, x),
        *map(keras.activations.get, ("gelu", "hard_silu", "log_sigmoid", "mish", "sparsemax")),
    )
    frozen(
        c,
        c.fed(None, 7, dtype="int32", low=0, high=9),
        layers.CategoryEncoding(9, "multi_hot"),
        layers.CategoryEncoding(9, "count"),
        keras.Sequential([layers.Embedding(9, 4, mask_zero=True), layers.GlobalAveragePooling1D()]),
    )


def python_functions(c):
    rows, images = c.fed(None, 6), c.fed(None, 12, 10, 3, low=0, high=1)
    ids = c.fed(None, 7, dtype="int64", low=0, high=9)
    for result in (
        tf.repeat(rows, [1, 2, 0, 1, 3, 1], 1),
        tf.argsort(rows),
        tf.sort(ids),
        tf.boolean_mask(rows, rows[:, 0] > 0),
        tf.eye(tf.shape(rows)[0]),
        tf.linspace(rows[0], rows[1], 4),
        tf.math.reduce_logsumexp(rows, 1) + tf.math.reduce_std(rows, 1),
        tf.math.bincount(tf.cast(ids, tf.int32), axis=-1),
        tf.sequence_mask(ids[:, 0]),
        tf.tensordot(images, c.values(3, 2), 1),
        tf.nn.pool(images, [2, 2], "AVG", dilations=[2, 2]),
        tf.nn.safe_embedding_lookup_sparse(tf.constant(c.values(9, 4)), tf.sparse.from_dense(ids)),
        tf.RaggedTensor.from_tensor(ids, padding=0).to_tensor(),
        tf.image.resize(images, [5, 5], antialias=True),
        tf.image.resize_with_pad(images, 8, 8),
        tf.image.per_image_standardization(images),
        tf.image.sobel_edges(images),
        tf.signal.inverse_stft(tf.signal.stft(c.fed(None, 100), 16, 8), 16, 8),
    ):
        c.check(result)


FAMILIES = [keras_layers, python_functions]
