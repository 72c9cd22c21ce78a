import itertools

import numpy as np
import tensorflow as tf

from .cases import call

KERNELS = "box triangle gaussian keyscubic mitchellcubic lanczos1 lanczos3 lanczos5"


def products(c):
    for flip_a, flip_b in itertools.product((False, True), repeat=2):
        m, k, n = c.pick(None, 13), c.size(1, 40), c.size(1, 40)
        a, b = ([k, m] if flip_a else [m, k]), ([n, k] if flip_b else [k, n])
        dtype = c.pick("float32", "float32", "float64", "int32")
        weights = c.pick(c.fed, c.values)(*b, dtype=dtype)
        c.MatMul(c.fed(*a, dtype=dtype), weights, transpose_a=flip_a, transpose_b=flip_b)
        c.BatchMatMulV2(c.fed(2, 1, *a), c.fed(3, *b), adj_x=flip_a, adj_y=flip_b)
    c.BatchMatMul(c.fed(None, 3, 4), c.fed(None, 4, 2))
    c.SparseMatMul(c.fed(None, 3), c.fed(4, 3), transpose_b=True, a_is_sparse=True)
    c.BatchMatMulV3(c.fed(None, 3, 4), c.values(4, 2), Tout="float32")
    c.Einsum([c.fed(None, 3, 4), c.values(4, 2, 5)], equation="abc,cde->abde")
    c.Einsum([c.fed(None, 3, 2, 4), c.fed(None, 6, 2, 4)], equation="...qhd,...khd->...hqk")
    c.Einsum([c.fed(3, 3, 2)], equation="iij->j")


def also_channels_first(c, name, image, *rest, **attributes):
    """Adds the case, and its twin in the layout for which TensorFlow has no CPU kernel."""
    expected = tf.nest.flatten(c.add(name, image, *rest, outputs=1, **attributes))[0]
    rank = len(image.shape)
    order = [0, rank - 1, *range(1, rank - 1)]
    for key in {"strides", "dilations", "ksize"} & attributes.keys():
        attributes[key] = [attributes[key][axis] for axis in order]
    if "explicit_paddings" in attributes:
        pairs = np.reshape(attributes["explicit_paddings"], [-1, 2])
        attributes["explicit_paddings"] = pairs[order].ravel().tolist()
    layout = "NCHW" if rank == 4 else "NCDHW"
    result = call(name, tf.transpose(image, order), *rest, data_format=layout, **attributes)
    c.check(tf.nest.flatten(result)[0], tf.transpose(expected, order))


def window(c, padding, axes=2):
    attributes = {"padding": padding, "strides": [1, *(c.size(1, 3) for _ in range(axes)), 1]}
    if padding == "EXPLICIT":
        attributes["explicit_paddings"] = [0, 0, *(c.size(0, 1) for _ in range(4)), 0, 0]
    return attributes


def image(c, channels, axes=2):
    """A batch of images, whose size may be open too."""
    shape = [None, *(c.size(7, 11) for _ in range(axes)), channels]
    declared = [None] * (axes + 1) + [channels] if c.size(0, 3) == 0 else shape
    return c.feed(c.values(*shape), declared)


def convolutions(c):
    for padding in ("VALID", "SAME", "EXPLICIT"):
        taps = [c.size(1, 3), c.size(1, 4)]
        weights = c.values(*taps, 3, c.size(1, 20))
        also_channels_first(c, "Conv2D", image(c, 3), weights, **window(c, padding))
        c.Conv2D(image(c, 2), c.fed(3, 2, 2, 4), dilations=[1, 2, 3, 1], **window(c, padding))
        c.Conv2D(image(c, 6), c.values(*taps, 2, 9), **window(c, padding))
        depthwise = window(c, padding)
        depthwise["strides"][2] = depthwise["strides"][1]
        weights = c.values(*taps, 5, c.size(1, 2))
        also_channels_first(c, "DepthwiseConv2dNative", image(c, 5), weights, **depthwise)
    for padding in ("VALID", "SAME"):
        weights = c.values(2, 3, 1, 2, 4)
        also_channels_first(c, "Conv3D", image(c, 2, 3), weights, **window(c, padding, 3))
    c.Conv(image(c, 3), c.values(3, 3, 3, 2), **window(c, "SAME"))
    c.check(tf.nn.atrous_conv2d(image(c, 2), c.values(3, 3, 2, 2), 2, "SAME"))

    for padding, axes in (("VALID", 2), ("SAME", 2), ("EXPLICIT", 2), ("SAME", 3)):
        source = image(c, 3, axes)
        weights = c.values(*[c.size(2, 4) for _ in range(axes)], 3, 4)
        attributes = window(c, padding, axes)
        forward = call(f"Conv{axes}D", source, weights, **attributes)
        name = "Conv2DBackpropInput" if axes == 2 else "Conv3DBackpropInputV2"
        c.add(name, tf.shape(source), weights, forward / 9, **attributes)
    options = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    c.DepthwiseConv2dNativeBackpropInput(
        [2, 6, 7, 3], c.values(3, 3, 3, 2), c.fed(2, 3, 4, 6), **options
    )
    margins, weights = [[0, 0], [1, 2], [2, 0], [0, 0]], c.values(3, 3, 2, 4)
    # TensorFlow's kernels for these two are wrong after a batch's first image.
    single = c.fed(1, 9, 8, 2)
    c.FusedPadConv2D(single, margins, weights, mode="REFLECT", **options)
    c.FusedResizeAndPadConv2D(
        single,
        [6, 13],
        margins,
        weights,
        mode="SYMMETRIC",
        resize_align_corners=c.flag(),
        **options,
    )
    c.Conv2DBackpropInput(
        [6, 8], c.values(3, 3, 2, 4), c.fed(None, 3, 4, 4), strides=[1, 2, 2, 1], padding="SAME"
    )


def pools(c):
    for padding in ("VALID", "SAME"):
        for name, axes in (("MaxPool", 2), ("AvgPool", 2), ("MaxPool3D", 3), ("AvgPool3D", 3)):
            ksize = [1, *(c.size(1, 4) for _ in range(axes)), 1]
            also_channels_first(c, name, image(c, 3, axes), ksize=ksize, **window(c, padding, axes))
        c.MaxPoolV2(image(c, 3), [1, 3, 2, 1], [1, 2, 1, 1], padding=padding)
        c.MaxPoolWithArgmax(
            image(c, 3), ksize=[1, 2, 3, 1], include_batch_in_index=c.flag(), **window(c, padding)
        )
    c.MaxPool(image(c, 3), ksize=[1, 3, 3, 1], **window(c, "EXPLICIT"))
    c.MaxPool(image(c, 6), ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID")
    for padding in ("VALID", "SAME"):
        options = {"rates": [1, 2, 1, 1], **window(c, padding)}
        c.Dilation2D(image(c, 3), c.fed(2, 3, 3), **options)
        c.ExtractImagePatches(image(c, 3), ksizes=[1, 3, 2, 1], **options)


def normalizations(c):
    x = image(c, 6)
    scale, offset, mean, variance = c.values(6), c.values(6), c.fed(6), c.fed(6, low=0.1)
    statistics = (scale, offset, mean, variance)
    for name in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"):
        also_channels_first(c, name, x, *statistics, is_training=False, epsilon=0.01)
        c.add(name, x, scale, offset, [], [], outputs=3)
    c.FusedBatchNormV3(x, *statistics, exponential_avg_factor=0.25, outputs=3)
    also_channels_first(c, "FusedBatchNormV3", x, *statistics)
    for scaled in (False, True):
        oracle = tf.nn.batch_normalization(
            x, mean, variance, offset, scale if scaled else None, 0.1
        )
        c.stand_in(
            "BatchNormWithGlobalNormalization",
            [x, mean, variance, offset, scale],
            oracle,
            variance_epsilon=0.1,
            scale_after_normalization=scaled,
        )
    c.LRN(x)
    c.LRN(x, depth_radius=1, bias=2.0, alpha=0.3, beta=0.75)


def fused(c):
    a, b, bias = c.fed(None, 7), c.values(7, 4), c.values(4)
    activations = {
        "Relu": tf.nn.relu,
        "Relu6": tf.nn.relu6,
        "Elu": tf.nn.elu,
        "LeakyRelu": lambda x: tf.nn.leaky_relu(x, 0.3),
        "Tanh": tf.tanh,
        "Sigmoid": tf.sigmoid,
        "GeluExact": tf.nn.gelu,
        "GeluApproximate": lambda x: tf.nn.gelu(x, approximate=True),
    }
    for name, activation in activations.items():
        c.stand_in(
            "_FusedMatMul",
            [a, b, bias],
            activation(a @ b + bias),
            num_args=1,
            fused_ops=["BiasAdd", name],
            leakyrelu_alpha=0.3,
        )
    x, weights, variance = image(c, 4), c.values(3, 3, 4, 4), c.values(4, low=0.1)
    options = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    plain = call("Conv2D", x, weights, **options)
    c.stand_in(
        "_FusedConv2D",
        [x, weights, bias, x],
        tf.nn.relu(plain + bias + x),
        num_args=2,
        fused_ops=["BiasAdd", "Add", "Relu"],
        **options,
    )
    oracle = tf.nn.batch_normalization(plain, bias, variance, bias * 2, bias * 3, 0.01)
    c.stand_in(
        "_FusedConv2D",
        [x, weights, bias * 3, bias * 2, bias, variance],
        oracle,
        num_args=4,
        fused_ops=["FusedBatchNorm"],
        epsilon=0.01,
        **options,
    )
    oracle = call("DepthwiseConv2dNative", x, weights[..., :1], **options) + bias
    c.stand_in(
        "_FusedDepthwiseConv2dNative",
        [x, weights[..., :1], bias],
        oracle,
        num_args=1,
        fused_ops=["BiasAdd"],
        **options,
    )


def images(c):
    for name in ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"):
        for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            c.add(name, image(c, 2), [c.size(1, 20), c.size(1, 20)], **mode)
        c.add(name, c.fed(None, 4, 5, 1, dtype="uint8", high=255), c.feed([7, 3], dtype="int32"))
    for aligned in (False, True):
        c.ResizeArea(image(c, 2), [c.size(1, 6), c.size(5, 20)], align_corners=aligned)
    for kernel in KERNELS.split():
        scale, shift = c.either([0.43, 1.7], "float32"), c.either([0.6, -1.3], "float32")
        c.ScaleAndTranslate(
            image(c, 2), [6, 15], scale, shift, kernel_type=kernel, antialias=c.flag()
        )
    boxes = c.fed(9, 4, low=-0.2, high=1.2)
    owners = c.fed(9, dtype="int32", low=0, high=5)
    c.CropAndResize(image(c, 2), boxes, owners, [4, 3], extrapolation_value=-5.0)
    c.CropAndResize(image(c, 2), boxes, owners, [1, 5], method="nearest")
    colours = c.fed(None, 4, 4, 3, low=0, high=1)
    c.RGBToHSV(colours)
    c.HSVToRGB(colours)
    c.AdjustContrastv2(colours, 1.7)
    c.AdjustHue(colours, -0.3)
    c.AdjustSaturation(colours, 1.4)

    boxes, scores = c.fed(40, 4, low=0, high=1), c.fed(40)
    c.NonMaxSuppression(boxes, scores, 30, iou_threshold=0.2)
    c.NonMaxSuppressionV2(boxes, tf.floor(scores), c.either(7), 0.3)
    c.NonMaxSuppressionV3(boxes, scores, 30, 0.1, 0.5)
    c.NonMaxSuppressionV4(boxes, scores, 30, 0.1, 0.5, pad_to_max_output_size=True)
    for sigma in (0.0, 0.4):
        c.NonMaxSuppressionV5(boxes, scores, 30, 0.3, 0.5, sigma)
    for shared, options in ((1, {}), (3, {"pad_per_class": True, "clip_boxes": False})):
        boxes = c.fed(None, 12, shared, 4, low=-0.2, high=1.2)
        c.CombinedNonMaxSuppression(
            boxes, c.fed(None, 12, 3), 3, c.pick(7, 40), 0.2, 1.0, **options
        )


FAMILIES = [products, convolutions, pools, normalizations, fused, images]
