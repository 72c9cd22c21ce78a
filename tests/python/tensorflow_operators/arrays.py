import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from .cases import BATCH, call, concrete


def any_tensor(c, *shape):
    return c.fed(*shape, dtype=c.pick("float32", "float32", "int64", "uint8", "bool"), high=99)


def sizes(c):
    x = c.fed(None, 4, 6)
    rows = tf.shape(x)[0]
    for out_type in ("int32", "int64"):
        c.Shape(x, out_type=out_type)
        c.Size(x, out_type=out_type)
    c.ShapeN([x, c.fed()])
    c.Rank(x)
    c.BroadcastArgs(tf.shape(x), [7, 1, 1, 6])
    c.Fill([rows * 2, 3], c.feed(np.float32(1.5)))
    c.Fill(c.feed([2, 0, 3], dtype="int64"), True)
    c.ZerosLike(x)
    c.Empty([rows, 2], dtype="int32", init=True)
    c.OnesLike(any_tensor(c, None, 2))
    c.Range(0, rows, 1)
    c.Range(rows * 3, -2, -4)
    c.Range(c.feed(np.int64(3)), np.int64(20), c.feed(np.int64(5)))
    c.Range(c.feed(np.int32(3)), -8, c.feed(np.int32(-2)))
    c.Range(0.5, c.feed(np.float32(3.2)), 0.25)
    for count in (1, 6, rows):
        c.LinSpace(c.fed(), 4.0, count)
    c.Reshape(x, [rows // 5 + rows % 2, -1])
    c.Reshape(x, [tf.reduce_prod(tf.shape(x)[:2]), 6])


def views(c):
    x = c.fed(None, 4, 6)
    for shape in ([-1], [-1, 6], [-1, 24], [1, -1, 3, 1], [4, -1, 6], [-1, 5, 2], [BATCH, 2, 12]):
        c.Reshape(x, shape)
    c.Reshape(x, c.feed([3, -1, 4], dtype="int32"))
    c.Reshape(c.fed(0, 3), [-1, 6])
    c.Reshape(c.fed(1, 1), np.zeros(0, "int32"))
    c.Squeeze(c.fed(None, 1, 3, 1))
    c.Squeeze(c.fed(None, 1, 3, 1), axis=[-1])
    for _ in range(5):
        rank = c.size(1, 5)
        y = any_tensor(c, *c.shape(rank))
        axes = c.random.permutation(rank)
        c.Transpose(y, axes)
        c.ExpandDims(y, c.size(-rank - 1, rank))
        c.ReverseV2(y, axes[: c.size(0, rank)] - c.pick(0, rank))
        c.Tile(y, c.either([c.size(1, 3) for _ in range(rank)]))
    c.Reverse(x, [True, False, True])
    c.Roll(x, c.either([-7, 2, 1]), [0, -1, 2])
    c.BroadcastTo(c.fed(4, 1), tf.shape(x))
    c.BroadcastTo(c.fed(None, 1), [2, BATCH, 3])


def random_subscript(c, size):
    if c.size(0, 3) == 0:
        return c.size(-size, size - 1)
    begin, end = (c.pick(None, c.size(-size - 2, size + 2)) for _ in range(2))
    return slice(begin, end, c.pick(None, 1, 2, 3, -1, -2))


def slices(c):
    for _ in range(40):
        shape = c.shape(c.size(1, 4))
        subscripts = [random_subscript(c, size) for size in concrete(shape)]
        if c.flag():
            start = c.size(0, len(shape))
            subscripts[start : c.size(start, len(shape))] = [...]
        for _ in range(c.size(0, 2)):
            subscripts.insert(c.size(0, len(subscripts)), None)
        c.check(any_tensor(c, *shape)[tuple(subscripts)])
    x = c.fed(None, 9)
    rows = tf.shape(x)[0]
    c.check(x[rows - 2, 1:rows])
    c.check(x[: 2**31 - 1, -rows:])
    for begin, end, step in ((-4, 8, 2), (7, -20, -3), (3, 2, 1)):
        c.check(x[:, c.feed(np.int32(begin)) : c.feed(np.int32(end)) : step])
    c.check(x[c.feed(np.int32(-2))])
    c.Slice(x, [1, 2], [-1, 3])
    c.TensorStridedSliceUpdate(x, [1, 7], [4, 0], [1, -2], c.fed(3, 4))
    c.TensorStridedSliceUpdate(x, [2], [3], [1], c.fed(9), shrink_axis_mask=1)
    patch = c.fed(2, 3)
    oracle = call("TensorStridedSliceUpdate", x, [1, 6], [3, 9], [1, 1], patch)
    c.check(xla.dynamic_update_slice(x, patch, c.feed([1, 8], dtype="int32")), oracle)
    c.Slice(x, c.feed([1, 2], dtype="int64"), c.feed([2, -1], dtype="int64"))


def joins(c):
    for _ in range(5):
        shape = c.shape(c.size(1, 4))
        axis = c.size(-len(shape), len(shape) - 1)
        parts = []
        for _ in range(c.size(2, 6)):
            own = list(shape)
            own[axis] = c.size(0, 9) if shape[axis] else None
            parts.append(c.fed(*own))
        c.ConcatV2(parts, axis)
        c.Pack([c.fed(*shape) for _ in range(c.size(1, 5))], axis=axis)
    c.Concat(0, [c.fed(None, 2), c.fed(3, 2)])
    c.check(
        tf.raw_ops.ParallelConcat(values=(rows := [c.fed(1, 3), c.fed(1, 3)]), shape=[2, 3]),
        tf.concat(rows, 0),
    )
    x = c.fed(None, 6, 4)
    c.Split(1, x, num_split=3)
    c.Split(0, x, num_split=BATCH)
    c.SplitV(x, [1, -1, 0, 2], -2, num_split=4)
    c.SplitV(x, c.feed([2, 3]), 0, num_split=2)
    c.Unpack(x, num=4, axis=-1)
    c.Unpack(x, num=BATCH)


def margins(c):
    for _ in range(4):
        shape = c.shape(c.size(1, 4))
        x = c.fed(*shape)
        within = [[c.size(0, size - 1), c.size(0, size - 1)] for size in concrete(shape)]
        c.Pad(x, c.either(within))
        c.PadV2(x, within, c.either(-7, "float32"))
        c.MirrorPad(x, c.either(within), mode="REFLECT")
        c.MirrorPad(x, np.array(within) + 1, mode="SYMMETRIC")
    image = c.fed(None, 4, 6, 8)
    for name in ("DepthToSpace", "SpaceToDepth"):
        moved = c.add(name, image, block_size=2)
        first = getattr(tf.raw_ops, name)(
            input=tf.transpose(image, [0, 3, 1, 2]), block_size=2, data_format="NCHW"
        )
        c.check(first, tf.transpose(moved, [0, 3, 1, 2]))
    dealt = c.SpaceToBatchND(image, [3, 2], [[1, 1], [0, 2]])
    c.BatchToSpaceND(dealt, [2, 3], [[0, 1], [2, 3]])
    c.SpaceToBatchND(c.fed(None, 5, 2), [3], [[1, 0]])
    dealt = c.SpaceToBatch(image, [[2, 0], [1, 1]], block_size=2)
    c.BatchToSpace(dealt, [[1, 0], [0, 3]], block_size=2)


FAMILIES = [sizes, views, slices, joins, margins]
