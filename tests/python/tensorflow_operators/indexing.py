import numpy as np
import tensorflow as tf

from .cases import BATCH


def indices(c, *shape, below, low=0):
    return c.fed(*shape, dtype=c.pick("int32", "int64"), low=low, high=below)


def gathers(c):
    table = c.fed(6, 7, 4)
    c.Gather(table, indices(c, None, 2, below=6))
    for axis in (0, 1, -1):
        c.GatherV2(table, indices(c, *c.shape(c.size(0, 3)), below=4), axis)
    c.GatherV2(c.fed(None, 3), [2, 0, 0], 1)
    c.GatherV2(c.fed(None, 3, 8), indices(c, None, 2, below=8), 2, batch_dims=1)
    c.GatherV2(c.fed(None, 3, 8), indices(c, None, 3, 2, below=8), 2, batch_dims=-1)
    for depth in range(4):
        c.GatherNd(table, indices(c, None, 2, depth, below=4))
    for axis in (-1, 0, 1):
        c.OneHot(indices(c, None, 3, low=-2, below=7), c.either(5), 2.0, c.fed(), axis=axis)
    c.OneHot(c.fed(4, dtype="uint8"), 3, True, False)
    c.ReverseSequence(c.fed(None, 6, 2), indices(c, None, below=7), seq_dim=1)
    c.ReverseSequence(c.fed(4, 2, 3), indices(c, 3, below=5), seq_dim=0, batch_dim=2)
    c.InvertPermutation(c.feed(c.random.permutation(9)))
    c.UnravelIndex(c.fed(None, dtype="int32", low=0, high=24), c.either([2, 3, 4]))


def scatters(c):
    for depth in (1, 2, 3):
        at = c.fed(None, 2, depth, dtype="int32", low=0, high=3)
        dtype = c.pick("float32", "int64")
        target = c.fed(3, 4, 3, dtype=dtype)
        updates = c.fed(None, 2, *[3, 4, 3][depth:], dtype=dtype)
        c.ScatterNd(at, updates, c.either([3, 4, 3]))
        for name in ("Add", "Sub", "Min", "Max"):
            c.add("TensorScatter" + name, target, at, updates)
    c.TensorScatterUpdate(c.fed(None, 3), c.feed([[4], [1]]), c.fed(2, 3))
    for name in ("InplaceUpdate", "InplaceAdd", "InplaceSub"):
        c.add(name, c.fed(None, 3) * 2, c.either([4, 1]), c.fed(2, 3))
    c.DynamicPartition(c.fed(None, 3, 2), c.fed(None, 3, dtype="int32", low=0), num_partitions=4)
    positions = [c.feed([[4, 0]], dtype="int32"), c.feed([2, 1, 5], dtype="int32"), 3]
    for name in ("DynamicStitch", "ParallelDynamicStitch"):
        c.add(name, positions, [c.fed(1, 2, 3), c.fed(3, 3), c.fed(3)])


def diagonals(c):
    matrices = c.fed(None, 4, 6)
    for below, above in ((0, -1), (-1, 0), (1, 2), (0, 0)):
        c.MatrixBandPart(matrices, c.either(below, "int64"), c.either(above, "int64"))
    c.Diag(c.fed(2, 3))
    c.DiagPart(c.fed(2, 3, 2, 3))
    c.MatrixDiag(c.fed(None, 3))
    c.MatrixDiagPart(matrices)
    c.MatrixSetDiag(matrices, c.fed(None, 4))
    for version, offset, length in (("V2", 3, 3), ("V3", -1, 3), ("V3", 0, 4)):
        c.add("MatrixDiag" + version, c.fed(None, 3), offset, -1, -1, 0.0)
        c.add("MatrixDiag" + version, c.fed(length), offset, 4, 6, 9.0)
        c.add("MatrixDiagPart" + version, matrices, offset, 0.0)
        c.add("MatrixSetDiag" + version, matrices, c.fed(None, length), offset)


def segments(c):
    ids = c.feed([0, 0, 2, 2, 3], [None], "int32")
    for dtype in ("float32", "int32"):
        data = c.fed(None, 2, 3, dtype=dtype, low=-9, high=9)
        for name in ("Sum", "Prod", "Min", "Max"):
            c.add("Segment" + name, data, ids)
            c.add("UnsortedSegment" + name, data, indices(c, None, 2, low=-1, below=4), c.either(6))
        c.SegmentMean(data, ids)
    table = c.fed(9, 4)
    for name in ("Sum", "Mean", "SqrtN"):
        c.add(f"SparseSegment{name}", table, indices(c, None, below=9), ids)
        c.add(f"SparseSegment{name}WithNumSegments", table, indices(c, None, below=9), ids, 7)
    values = c.fed(None, 8, dtype="int32", low=0, high=7)
    for weights in (np.zeros(0, "float32"), c.fed(None, 8)):
        c.Bincount(values, c.either(5), weights)
        c.DenseBincount(values, 5, weights)
    c.DenseBincount(values[0], 9, np.zeros(0, "int64"), binary_output=True)


def sparse(c):
    shape = np.array([6, 4], "int64")
    at = c.feed([[0, 1], [0, 3], [2, 0], [4, 1], [4, 2]], [None, 2])
    shuffled = tf.gather(at, [3, 0, 4, 2, 1])
    values = c.fed(None)
    c.SparseToDense(at, c.either(shape, "int64"), values, -1.0)
    c.SparseToDense(c.feed([1, 4]), np.array([6]), 7, 0)
    c.SparseReorder(shuffled, values, shape)
    for new_shape in ([-1], [2, -1, 3], [4, 6]):
        c.SparseReshape(at, c.either(shape, "int64"), c.either(new_shape, "int64"))
    for entries in (at, shuffled):
        c.SparseFillEmptyRows(entries, values, c.either(shape, "int64"), 9.0)
    c.SparseFillEmptyRows(c.fed(0, 2, dtype="int64"), c.fed(0), shape, 9.0)
    c.SparseTensorDenseMatMul(at, values, shape, c.fed(4, 3))
    c.SparseTensorDenseMatMul(at, values, shape, c.fed(BATCH, 6), adjoint_a=True, adjoint_b=True)
    c.SparseConcat([at, at[1:]], [values, values[1:]], [shape, shape + [0, 2]], concat_dim=-1)
    c.SparseSlice(at, values, shape, c.either([1, 1], "int64"), np.array([9, 1]))
    for name in ("Add", "Mul", "Div"):
        c.add("SparseDenseCwise" + name, at, values, shape, c.fed(6, 1))
    c.SparseTensorDenseAdd(at, values, shape, c.fed(6, 4))
    for axes in ([0], [-1], [0, 1]):
        c.SparseReduceSum(at, values, shape, axes, keep_dims=c.flag())
    c.SparseBincount(at, c.fed(None, dtype="int32", low=0, high=5), shape, 4, values)


def ragged(c):
    outer, inner = c.feed([0, 2, 2, 5]), c.feed([0, 1, 4, 4, 6, 9])
    values = c.fed(9)
    by_rows = [np.int64(4), c.feed([0, 0, 2, 2, 2])]
    for partitions, forms, shape in (
        ([inner], ["ROW_SPLITS"], -1),
        ([inner], ["ROW_SPLITS"], [7, 2]),
        ([outer, inner], ["ROW_SPLITS"] * 2, [2, -1, 4]),
        (
            [*by_rows, c.feed([0, 1, 1, 1, 3, 3, 4, 4, 4])],
            ["FIRST_DIM_SIZE", *["VALUE_ROWIDS"] * 2],
            -1,
        ),
    ):
        c.RaggedTensorToTensor(np.int64(shape), values, -1.0, partitions, row_partition_types=forms)
    c.RaggedTensorToTensor(
        np.int64(-1), c.fed(9, 2), [7.0, 8.0], [inner], row_partition_types=["ROW_SPLITS"]
    )
    c.RaggedTensorToSparse([outer, inner], values)
    c.RaggedGather([outer, inner], values, c.feed([2, 1, 0, 2]), OUTPUT_RAGGED_RANK=2)
    c.RaggedRange(c.fed(None, dtype="int32"), 9, c.feed([1, 2, -1, 3, 20], [None], "int32"))
    c.RaggedRange(0.0, c.feed([1.1, 0, 2], dtype="float32"), 0.5, Tsplits="int32")
    c.RaggedBincount(inner, c.fed(9, dtype="int32", low=0, high=5), 4, values)


FAMILIES = [gathers, scatters, diagonals, segments, sparse, ragged]
