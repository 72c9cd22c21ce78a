"""NHWC image classifiers whose batch norms are left unfolded."""

import math

import numpy as np
import tensorflow as tf

from layers import Builder, Tensor

IMAGE_SHAPE = (224, 224, 3)
CLASSES = 1000
RELU_GAIN = math.sqrt(2.0)
RESNET_STAGES = ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2))
MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def _images(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Sample noise over a colour cast, so images still differ after pooling."""
    cast = rng.standard_normal((shape[0], 1, 1, shape[-1]))
    return 0.7 * (cast + rng.standard_normal(shape))


def _batch_norm(b: Builder, x: Tensor, scale: float = 1.0) -> Tensor:
    channels = [x.shape[-1]]
    y, _, _ = tf.compat.v1.nn.fused_batch_norm(
        x,
        scale=b.weight("gamma", channels, 0.1 * scale, mean=scale),
        offset=b.weight("beta", channels, 0.05),
        mean=b.weight("mean", channels, 0.05),
        variance=b.weight("variance", channels, 0.1, mean=1.0),
        epsilon=1e-3,
        is_training=False,
    )
    return y


def _conv(
    b: Builder,
    name: str,
    x: Tensor,
    channels: int,
    size: int = 1,
    stride: int = 1,
    padding: str = "SAME",
    scale: float = RELU_GAIN,
) -> Tensor:
    """Apply Conv2D + FusedBatchNormV3, scaling the RMS by about `scale`."""
    with tf.name_scope(name):
        kernel = b.kernel("kernel", [size, size, x.shape[-1], channels])
        return _batch_norm(b, tf.nn.conv2d(x, kernel, stride, padding), scale)


def _depthwise(b: Builder, x: Tensor, stride: int) -> Tensor:
    with tf.name_scope("depthwise"):
        kernel = b.weight("kernel", [3, 3, x.shape[-1], 1], 1.0 / 3.0)
        y = tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "SAME")
        return _batch_norm(b, y, RELU_GAIN)


def _classify(b: Builder, x: Tensor) -> None:
    logits = b.dense("classifier", tf.reduce_mean(x, axis=[1, 2]), CLASSES)
    b.output("logits", logits)
    b.output("probabilities", tf.nn.softmax(logits))


def _bottleneck(b: Builder, x: Tensor, width: int, stride: int) -> Tensor:
    y = tf.nn.relu(_conv(b, "reduce", x, width))
    y = tf.nn.relu(_conv(b, "spatial", y, width, 3, stride))
    y = _conv(b, "expand", y, 4 * width, scale=0.4)
    if x.shape[-1] != 4 * width:
        x = _conv(b, "shortcut", x, 4 * width, stride=stride, scale=1.1)
    return tf.nn.relu(x + y)


def resnet50(b: Builder) -> None:
    """Build ResNet-50 v1.5, which strides in the 3x3 convolutions."""
    x = b.input("image", IMAGE_SHAPE, sampler=_images)
    x = tf.pad(x, [[0, 0], [3, 3], [3, 3], [0, 0]])
    x = tf.nn.relu(_conv(b, "stem", x, 64, 7, 2, "VALID", scale=1.0))
    x = tf.nn.max_pool2d(x, 3, 2, "SAME")
    for stage, (width, blocks, stride) in enumerate(RESNET_STAGES):
        for block in range(blocks):
            with tf.name_scope(f"stage_{stage}_block_{block}"):
                x = _bottleneck(b, x, width, 1 if block else stride)
    _classify(b, x)


def _inverted_residual(b: Builder, x: Tensor, expansion: int, channels: int, stride: int) -> Tensor:
    y = x
    if expansion > 1:
        y = tf.nn.relu6(_conv(b, "expand", x, expansion * x.shape[-1]))
    y = tf.nn.relu6(_depthwise(b, y, stride))
    if stride == 1 and x.shape[-1] == channels:
        return x + _conv(b, "project", y, channels, scale=0.4)
    return _conv(b, "project", y, channels, scale=0.95)


def mobilenet_v2(b: Builder) -> None:
    """Build MobileNetV2 at width 1.0."""
    x = b.input("image", IMAGE_SHAPE, sampler=_images)
    x = tf.nn.relu6(_conv(b, "stem", x, 32, 3, 2))
    for stage, (expansion, channels, blocks, stride) in enumerate(MOBILENET_STAGES):
        for block in range(blocks):
            with tf.name_scope(f"stage_{stage}_block_{block}"):
                step = 1 if block else stride
                x = _inverted_residual(b, x, expansion, channels, step)
    _classify(b, tf.nn.relu6(_conv(b, "head", x, 1280)))
