"""Stateless random numbers, image files, projective transforms and beam search."""

import io
import itertools

import numpy as np
import tensorflow as tf
from PIL import Image

from .cases import call


def stateless_random(c):
    seed = c.feed([7, -3], dtype="int32")
    key, counter = c.StatelessRandomGetKeyCounter(seed)
    c.StatelessRandomGetKeyCounterAlg(c.feed([2**40 + 1, 5], dtype="int64"))
    algorithm = call("StatelessRandomGetAlg")
    shape = tf.shape(c.fed(None, 7))
    for name in ("RandomUniform", "RandomNormal", "TruncatedNormal"):
        for dtype in ("float16", "float32", "float64"):
            c.add(f"Stateless{name}V2", shape, key, counter, algorithm, dtype=dtype)
        c.add(f"Stateless{name}", c.either([3, 11]), [1, 2])
    # The counter carries into its high half.
    c.StatelessRandomUniformV2([9], key, c.feed([2**64 - 1, 4], dtype="uint64"), 3)
    c.check(tf.cast(tf.random.stateless_uniform([9], seed, dtype="bfloat16"), "float32"))
    for dtype in ("int32", "int64"):
        low, high = c.feed(-5, dtype=dtype), c.feed(np.iinfo(dtype).max, dtype=dtype)
        c.StatelessRandomUniformInt(shape, seed, low, high)
        c.StatelessRandomUniformIntV2(shape, key, counter, algorithm, low, low + 9)
        c.StatelessRandomUniformFullInt([5], seed, dtype=dtype)
        c.StatelessRandomUniformFullIntV2([5], key, counter, algorithm, dtype="u" + dtype)
    logits = c.values(2, 6)
    logits[0, 2] = -np.inf
    c.StatelessMultinomial(c.feed(logits), c.either(9), seed)
    c.StatelessShuffle(c.fed(13, 2), key, counter, algorithm)
    c.StatelessShuffle(c.fed(None), key, counter, algorithm)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def image_files(c):
    colours = Image.fromarray(c.values(19, 21, 4, dtype="uint8", low=0, high=256))
    rgb = colours.convert("RGB")
    pngs = [encoded(colours.convert(mode), "PNG") for mode in ("RGBA", "RGB", "L", "LA", "1")]
    pngs.append(encoded(rgb.quantize(12), "PNG"))
    pngs.append(encoded(rgb.quantize(40), "PNG", transparency=3))
    pngs.append(encoded(Image.fromarray(c.values(5, 6, dtype="uint16", high=65536)), "PNG"))
    for file in map(tf.constant, pngs):
        for channels in (0, 1, 3, 4):
            c.DecodePng(file, channels=channels)
        c.DecodePng(file, dtype="uint16")
        c.DecodeImage(file, dtype="float32", channels=3)

    jpegs = [encoded(rgb.convert(mode), "JPEG") for mode in ("RGB", "L", "CMYK")]
    jpegs.append(encoded(rgb, "JPEG", progressive=True, subsampling=0))
    for file in map(tf.constant, jpegs):
        c.DecodeJpeg(file)
        c.DecodeJpeg(file, channels=3, dct_method="INTEGER_ACCURATE", fancy_upscaling=False)
        c.DecodeJpeg(file, ratio=c.pick(2, 4, 8))
        c.ExtractJpegShape(file)
    file = c.feed(jpegs[0])
    c.DecodeJpeg(file, channels=1)
    c.DecodePng(file)
    c.DecodeImage(file, dtype="uint16")
    c.DecodeImage(file, dtype="float32", expand_animations=False)
    # TensorFlow's own kernel upsamples colour differently at the window's edge.
    window = call("DecodeAndCropJpeg", file, c.feed([3, 2, 9, 14], dtype="int32"))
    c.check(window, call("DecodeJpeg", file)[3:12, 2:16])


def projective_transforms(c):
    images = c.fed(None, 6, 9, 2)
    spread = np.float32([1, 1, 8, 1, 1, 8, 0.02, 0.02])
    each = c.feed(c.values(None, 8, low=-1, high=1) * spread, [None, 8])
    # This one has ties, and a column at infinity.
    shared = c.feed([[0.5, 0, -1, 0, 1, 0.5, -0.25, 0]], dtype="float32")
    modes = ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
    for mode, blend in itertools.product(modes, ("NEAREST", "BILINEAR")):
        options = {"interpolation": blend, "fill_mode": mode}
        c.ImageProjectiveTransformV3(images, each, c.either([7, 8]), 0.5, **options)
        c.ImageProjectiveTransformV2(images, shared, [3, 6], **options)
    for dtype, blend in (("uint8", "NEAREST"), ("float64", "BILINEAR")):
        column = c.fed(None, 4, 1, 1, dtype=dtype, high=200)
        c.ImageProjectiveTransformV3(column, each, [4, 3], 7, blend, fill_mode="WRAP")


def beam_search(c):
    lengths = c.fed(None, dtype="int32", low=3, high=13)
    for width, paths, dtype in ((1, 1, "float32"), (3, 2, "float32"), (40, 3, "float64")):
        for merge in (False, True):
            logits = c.fed(12, None, c.size(3, 7), dtype=dtype)
            c.CTCBeamSearchDecoder(logits, lengths, width, paths, merge_repeated=merge)
    c.CTCBeamSearchDecoder(c.fed(4, 2, 3), c.feed([0, 0], dtype="int32"), 2, 1)


FAMILIES = [stateless_random, image_files, projective_transforms, beam_search]
