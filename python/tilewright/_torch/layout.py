"""Converters of operators that make, move or pick elements."""

import math
from typing import Any

import torch
from torch.fx import Node

from .converters import converts
from .onnx_writer import Writer, fake, require, shape_of, size_expression

aten = torch.ops.aten

_PAST_ANY_END = 2**62


def axis_of(x: Node, dim: int) -> int:
    require(fake(x).ndim > 0, "an axis of a scalar")
    return dim % fake(x).ndim


def unsigned_indices(w: Writer, indices: Node) -> str:
    """ONNX counts a negative index from the end, where PyTorch refuses it."""
    value = w.tensor(indices, torch.int64)
    return w("Where", w("Less", value, w.constant(0)), w.constant(_PAST_ANY_END), value)


def _unflattened_product(w: Writer, node: Node, product: Node) -> str | None:
    """PyTorch flattens the rows around each `linear`, which would hide its axes from fusion."""
    if product.target not in (aten.mm.default, aten.addmm.default) or product.kwargs:
        return None
    *bias, rows, weights = product.args
    if product not in w.values or rows.target != aten.view.default or rows not in w.values:
        return None
    source = rows.args[0]
    same_rows = shape_of(source) == [*shape_of(node)[:-1], shape_of(rows)[-1]]
    if not same_rows or fake(node).ndim < 2 or any(fake(b).ndim > 1 for b in bias):
        return None
    if shape_of(node)[-1] != shape_of(product)[-1]:
        return None
    result = w("MatMul", w.tensor(source), w.tensor(weights))
    return w("Add", result, w.tensor(bias[0])) if bias else result


@converts("view", "_unsafe_view", "squeeze.dim", "squeeze.dims", "unsqueeze")
def _reshape(w: Writer, node: Node, x: Node, *how: Any) -> str:
    if product := _unflattened_product(w, node, x):
        return product
    return w("Reshape", w.tensor(x), w.sizes(shape_of(node)), allowzero=1)


@converts("permute")
def _permute(w: Writer, node: Node, x: Node, dims: list[int]) -> str:
    return w("Transpose", w.tensor(x), perm=[axis_of(x, d) for d in dims]) if dims else w.tensor(x)


def _broadcast(w: Writer, node: Node, x: Any) -> str:
    value = w.tensor(x, fake(node).dtype)
    is_whole = isinstance(x, Node) and isinstance(fake(x), torch.Tensor)
    if is_whole and shape_of(x) == shape_of(node):
        return value
    return w("Expand", value, w.sizes(shape_of(node)))


@converts("expand", "scalar_tensor")
def _expand(w: Writer, node: Node, x: Any, *rest: Any) -> str:
    return _broadcast(w, node, x)


@converts("copy", "full", "full_like", "fill.Scalar")
def _fill(w: Writer, node: Node, like: Any, value: Any, *rest: Any) -> str:
    return _broadcast(w, node, value)


@converts("arange.start_step")
def _arange(w: Writer, node: Node, start: Any, end: Any, step: Any, *placement: Any) -> str:
    counts = w("Range", w.constant(0), w.size(shape_of(node)[0]), w.constant(1))
    wide = torch.float64 if isinstance(start, float) or isinstance(step, float) else torch.int64
    if (start, step) != (0, 1):
        steps = w("Mul", w.cast(counts, wide), w.tensor(step, wide))
        counts = w("Add", steps, w.tensor(start, wide))
    return w.cast(counts, fake(node).dtype)


@converts("repeat")
def _repeat(w: Writer, node: Node, x: Node, counts: list[Any]) -> str:
    shape = [1] * (len(counts) - fake(x).ndim) + shape_of(x)
    return w("Tile", w("Reshape", w.tensor(x), w.sizes(shape), allowzero=1), w.sizes(counts))


@converts("slice.Tensor")
def _slice(w: Writer, node: Node, x: Node, dim: int, start: Any, end: Any, step: Any) -> str:
    if shape_of(node) == shape_of(x):
        return w.tensor(x)
    bounds = (start or 0, _PAST_ANY_END if end is None else end, axis_of(x, dim), step)
    return w("Slice", w.tensor(x), *(w.sizes([bound]) for bound in bounds))


@converts("select.int")
def _select(w: Writer, node: Node, x: Node, dim: int, index: Any) -> str:
    return w("Gather", w.tensor(x), w.size(index), axis=dim)


@converts("split_with_sizes")
def _split(w: Writer, node: Node, x: Node, sizes: list[Any], dim: int) -> list[str]:
    return w.several(len(sizes), "Split", w.tensor(x), w.sizes(sizes), axis=dim)


@converts("cat")
def _cat(w: Writer, node: Node, parts: list[Node], dim: int) -> str:
    # An empty vector may join tensors of any rank.
    kept = [part for part in parts if fake(part).ndim == fake(node).ndim]
    return w("Concat", *(w.tensor(part, fake(node).dtype) for part in kept), axis=dim)


@converts("flip")
def _flip(w: Writer, node: Node, x: Node, dims: list[int]) -> str:
    axes = w.constant([axis_of(x, dim) for dim in dims])
    back, end = (w.constant([value] * len(dims)) for value in (-1, -_PAST_ANY_END))
    return w("Slice", w.tensor(x), back, end, axes, back) if dims else w.tensor(x)


@converts("constant_pad_nd")
def _pad(w: Writer, node: Node, x: Node, pads: list[Any], value: Any) -> str:
    require(all(size_expression(pad).is_nonnegative for pad in pads), "a negative width")
    whole = [*pads, *[0] * (2 * fake(x).ndim - len(pads))]
    widths = w.sizes([*whole[-2::-2], *whole[::-2]])
    return w("Pad", w.tensor(x), widths, w.tensor(value, fake(x).dtype))


@converts("embedding")
def _embedding(w: Writer, node: Node, table: Node, ids: Node, *for_training: Any) -> str:
    return w("Gather", w.tensor(table), unsigned_indices(w, ids))


@converts("index_select")
def _index_select(w: Writer, node: Node, x: Node, dim: int, indices: Node) -> str:
    require(fake(indices).ndim == 1, "an index that is a scalar")
    return w("Gather", w.tensor(x), unsigned_indices(w, indices), axis=axis_of(x, dim))


@converts("gather")
def _gather(w: Writer, node: Node, x: Node, dim: int, indices: Node, sparse_grad: bool) -> str:
    require(fake(indices).ndim == fake(x).ndim, "indices of another rank")
    return w("GatherElements", w.tensor(x), unsigned_indices(w, indices), axis=axis_of(x, dim))


@converts("index.Tensor", "_unsafe_index.Tensor")
def _index(w: Writer, node: Node, x: Node, indices: list[Node | None]) -> str:
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    given = [index for index in indices if index is not None]
    require(all(fake(i).dtype in (torch.int32, torch.int64) for i in given), "a mask")
    if len(axes) == 1:
        return w("Gather", w.tensor(x), w.tensor(given[0], torch.int64), axis=axes[0])
    # The indexed axes become one. It takes the place of adjacent axes, and otherwise comes first.
    value, shape = w.tensor(x), shape_of(x)
    first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    order = [axis for axis in range(len(shape)) if axis not in axes]
    merged = [shape[axis] for axis in order]
    order[first:first] = axes
    merged.insert(first, math.prod(shape[axis] for axis in axes))
    value = w("Reshape", w("Transpose", value, perm=order), w.sizes(merged), allowzero=1)
    position = w.constant(0)
    for axis, index in zip(axes, given, strict=True):
        size = w.size(shape[axis])
        # This lookup checks the index, and counts a negative one from the end.
        own = w("Gather", w("Range", w.constant(0), size, w.constant(1)), w.tensor(index))
        position = w("Add", w("Mul", position, size), own)
    return w("Gather", value, position, axis=first)
