import numpy as np
import tensorflow as tf


def reductions(c):
    numbers = ("float32", "float32", "float64", "int32", "int64")
    types = dict.fromkeys(("Sum", "Prod", "Min", "Max", "Mean"), numbers)
    types |= {"All": ("bool",), "Any": ("bool",), "EuclideanNorm": ("float32",)}
    for name, dtypes in types.items():
        for dtype in dtypes:
            rank = c.size(1, 4)
            axes = c.random.permutation(rank)[: c.size(0, rank)] - c.pick(0, rank)
            x = c.fed(*c.shape(rank), dtype=dtype, low=-2, high=2)
            c.add(name, x, axes, keep_dims=c.flag())
        c.add(name, c.fed(3, 0, dtype=dtypes[0]), 1)
    c.Max(c.feed([[1, np.nan, 3], [1, 2, 3]], dtype="float32"), 1)
    c.Mean(c.fed(None, 40, dtype="int8", low=-128, high=127), 1)
    c.Sum(c.fed(None, 3, dtype="float16", low=1), 1)
    c.L2Loss(c.fed(None, 3))
    for name in ("Cumsum", "Cumprod"):
        for exclusive in (False, True):
            for reverse in (False, True):
                x = c.fed(None, 4, 3, dtype=c.pick(*numbers))
                c.add(name, x, c.size(-3, 2), exclusive=exclusive, reverse=reverse)
    for exclusive in (False, True):
        c.CumulativeLogsumexp(c.fed(None, 6, high=200), 1, exclusive=exclusive, reverse=c.flag())


def probabilities(c):
    for name in ("Softmax", "LogSoftmax"):
        c.add(name, c.fed(None, 3, 19, low=-300, high=300))
        c.add(name, c.fed(7, dtype="float64"))
    logits = c.fed(None, 6)
    c.SoftmaxCrossEntropyWithLogits(logits, tf.nn.softmax(c.fed(None, 6)))
    c.SparseSoftmaxCrossEntropyWithLogits(logits, c.fed(None, dtype="int64", low=0, high=6))


def searches(c):
    ties = tf.floor(c.fed(None, 4, 11))
    for name in ("ArgMax", "ArgMin"):
        for axis in (0, 1, -1):
            c.add(name, ties, axis, output_type=c.pick("int32", "int64"))
        c.add(name, c.fed(None, 9, dtype="uint8"), 1)
        c.add(name, c.feed([[1, np.nan, 3, 0], [np.nan] * 4], dtype="float32"), 1)
    c.TopKV2(ties, c.either(4))
    c.TopKV2(c.fed(None, 9, dtype="int64"), 9, index_type="int64")
    c.stand_in("TopK", [ties], tf.math.top_k(ties, 2)[0], k=2)
    c.NthElement(ties, 3, reverse=c.flag())
    targets = c.feed([0, 3, 10, 11, -1], [None], "int32")
    c.InTopK(ties[:, 0], targets, k=3)
    c.InTopKV2(ties[:, 0], targets, c.either(6))
    c.Bucketize(ties, boundaries=[-2, 0, 0.5, 2])
    c.Bucketize(c.fed(9, dtype="int64"), boundaries=[-1.5, 1])
    for name in ("LowerBound", "UpperBound"):
        c.add(name, tf.sort(ties[:, 0]), ties[:, 1], out_type=c.pick("int32", "int64"))
    c.Where(ties > 0)
    c.Where(ties[0, 0])
    ids = c.fed(23, dtype="int64", low=-4, high=5)
    c.Unique(ids, out_idx="int64")
    c.UniqueWithCounts(ties[0, 0])
    c.UniqueV2(c.fed(2, 9, dtype="int32", low=0, high=2), [1])
    c.UniqueWithCountsV2(ids, np.zeros(0, "int32"))
    c.ListDiff(ids, c.fed(4, dtype="int64"))


def linear_algebra(c):
    for dtype in ("float32", "float64"):
        size = c.size(2, 6)
        strong = np.eye(size, dtype=dtype) * 4 * size
        matrices = c.fed(None, size, size, dtype=dtype)
        shuffled = matrices + strong[c.random.permutation(size)]
        right = c.fed(None, size, 2, dtype=dtype)
        c.MatrixDeterminant(shuffled)
        c.LogMatrixDeterminant(shuffled)
        c.Cholesky(matrices + strong)
        for adjoint in (False, True):
            c.MatrixInverse(shuffled, adjoint=adjoint)
            c.MatrixSolve(shuffled, right, adjoint=adjoint)
            c.MatrixTriangularSolve(matrices + strong, right[0], lower=c.flag(), adjoint=adjoint)
    c.MatrixDeterminant(c.feed([[1.0, 2.0], [2.0, 4.0]]))


FAMILIES = [reductions, probabilities, searches, linear_algebra]
