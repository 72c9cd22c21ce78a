"""Converters of products, reductions, normalisations, pools and embedding bags."""

from typing import Any

import torch
from onnx import TensorProto, helper
from torch.fx import Node

from .converters import converts
from .layout import axis_of, unsigned_indices
from .onnx_writer import Writer, fake, require, shape_of

_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax", "amin": "ReduceMin"}
_BAG_SUM, _BAG_MEAN, _BAG_MAX = range(3)


def _each_axis(values: list[Any], count: int) -> list[int]:
    require(all(isinstance(value, int) for value in values), "a window of open size")
    return list(values) * (count // len(values))


def _require_floats(node: Node) -> None:
    require(fake(node).dtype.is_floating_point, "integers")


@converts("mm", "bmm")
def _product(w: Writer, node: Node, x: Node, y: Node) -> str:
    _require_floats(node)
    return w("MatMul", w.tensor(x), w.tensor(y))


@converts("addmm")
def _addmm(w: Writer, node: Node, bias: Node, x: Node, y: Node, beta: Any, alpha: Any) -> str:
    dtype, product = fake(node).dtype, _product(w, node, x, y)
    if alpha != 1:
        product = w("Mul", product, w.tensor(alpha, dtype))
    if beta == 0:
        return product
    term = w.tensor(bias) if beta == 1 else w("Mul", w.tensor(bias), w.tensor(beta, dtype))
    return w("Add", product, term)


@converts("convolution")
def _convolution(w: Writer, node: Node, x: Node, weight: Node, bias: Any, *rest: Any) -> str:
    _require_floats(node)
    stride, padding, dilation, transposed, output_padding, groups = rest
    axes = fake(x).ndim - 2
    require(isinstance(groups, int), "an open number of groups")
    window = {
        "strides": _each_axis(stride, axes),
        "pads": _each_axis(padding, axes) * 2,
        "dilations": _each_axis(dilation, axes),
    } | ({"output_padding": _each_axis(output_padding, axes)} if transposed else {})
    operands = map(w.tensor, (x, weight, bias))
    return w("ConvTranspose" if transposed else "Conv", *operands, group=groups, **window)


def _pool_window(x: Node, kernel: Any, stride: Any, padding: Any, ceil_mode: bool) -> Any:
    require(fake(x).ndim == 4, "an image without a batch")
    _require_floats(x)
    return {
        "kernel_shape": _each_axis(kernel, 2),
        "strides": _each_axis(stride or kernel, 2),
        "pads": _each_axis(padding, 2) * 2,
        "ceil_mode": int(ceil_mode),
    }


@converts("max_pool2d_with_indices")
def _max_pool(w: Writer, node: Node, x: Node, *rest: Any) -> list[str | None]:
    kernel, stride, padding, dilation, ceil_mode = rest
    window = _pool_window(x, kernel, stride, padding, ceil_mode)
    return [w("MaxPool", w.tensor(x), dilations=_each_axis(dilation, 2), **window), None]


@converts("avg_pool2d")
def _average_pool(w: Writer, node: Node, x: Node, *rest: Any) -> str:
    *window, counts_padding, divisor = rest
    require(divisor is None, "divisor_override")
    attributes = _pool_window(x, *window)
    return w("AveragePool", w.tensor(x), count_include_pad=int(counts_padding), **attributes)


def _reduce(w: Writer, operator: str, value: str, x: Node, dims: Any, keep: bool) -> str:
    axes = [axis_of(x, dim) for dim in dims] if dims else range(fake(x).ndim)
    return w(operator, value, w.constant(list(axes)), keepdims=int(keep)) if axes else value


@converts("sum.dim_IntList", "mean.dim", "amax", "amin")
def _reduction(w: Writer, node: Node, x: Node, dims: Any, keep: bool, *dtype: Any) -> str:
    require(fake(node).dtype != torch.bool, "booleans")
    operator = _REDUCTIONS[node.target.overloadpacket.__name__]
    return _reduce(w, operator, w.tensor(x, fake(node).dtype), x, dims, keep)


@converts("mean")
def _mean_of_all(w: Writer, node: Node, x: Node, dtype: Any) -> str:
    return _reduction(w, node, x, None, False)


@converts("max", "min", "max.dim", "min.dim")
def _extreme(w: Writer, node: Node, x: Node, dim: int | None = None, keep: bool = False) -> Any:
    require(fake(x).dtype != torch.bool, "booleans")
    operator = _REDUCTIONS["a" + node.target.overloadpacket.__name__]
    if dim is None:
        return _reduce(w, operator, w.tensor(x), x, None, False)
    return [_reduce(w, operator, w.tensor(x), x, [dim], keep), None]


@converts("any", "any.dim", "any.dims")
def _any(w: Writer, node: Node, x: Node, dims: Any = None, keep: bool = False) -> str:
    require(dims != [], "an empty list of axes")
    flags = w.cast(w.tensor(x, torch.bool), torch.uint8)
    dims = [dims] if isinstance(dims, int) else dims
    return w.cast(_reduce(w, "ReduceMax", flags, x, dims, keep), fake(node).dtype)


@converts("var.correction")
def _variance(w: Writer, node: Node, x: Node, dims: Any, correction: Any, keep: bool) -> str:
    centred = w("Sub", w.tensor(x), _reduce(w, "ReduceMean", w.tensor(x), x, dims, True))
    squares = _reduce(w, "ReduceSum", w("Mul", centred, centred), x, dims, keep)
    count, dtype = 1, fake(node).dtype
    for dim in dims or range(fake(x).ndim):
        count *= shape_of(x)[axis_of(x, dim)]
    lost = w.tensor(1 if correction is None else correction, dtype)
    freedom = w("Relu", w("Sub", w.cast(w.size(count), dtype), lost))
    return w("Div", squares, freedom)


@converts("linalg_vector_norm")
def _norm(w: Writer, node: Node, x: Node, order: Any, dims: Any, keep: bool, dtype: Any) -> str:
    require(order in (1, 2) and fake(x).ndim > 0, "an order other than 1 or 2")
    return _reduce(w, f"ReduceL{int(order)}", w.tensor(x, fake(node).dtype), x, dims, keep)


@converts("argmax", "argmin")
def _position(w: Writer, node: Node, x: Node, dim: int | None, keep: bool) -> str:
    require(dim is not None, "no axis")
    operator = "ArgMax" if node.target is torch.ops.aten.argmax.default else "ArgMin"
    along = {"axis": axis_of(x, dim or 0), "keepdims": int(keep)}
    position = w(operator, w.tensor(x), **along)
    if not fake(x).dtype.is_floating_point:
        return position
    # In PyTorch the first NaN wins.
    flags = w.cast(w("IsNaN", w.tensor(x)), torch.uint8)
    has_nan = w.cast(_reduce(w, "ReduceMax", flags, x, [dim], keep), torch.bool)
    return w("Where", has_nan, w("ArgMax", flags, **along), position)


@converts("cumsum")
def _cumsum(w: Writer, node: Node, x: Node, dim: int, dtype: Any) -> str:
    require(fake(node).dtype != torch.bool, "booleans")
    return w("CumSum", w.tensor(x, fake(node).dtype), w.constant(axis_of(x, dim)))


@converts("_softmax", "_log_softmax")
def _softmax(w: Writer, node: Node, x: Node, dim: int, half_to_float: bool) -> str:
    operator = "Softmax" if node.target is torch.ops.aten._softmax.default else "LogSoftmax"
    return w(operator, w.tensor(x), axis=axis_of(x, dim))


def _scale_and_shift(w: Writer, x: Node, weight: Any, bias: Any, shape: list[Any]) -> list[str]:
    require(fake(x).dtype == torch.float32, "float64, whose epsilon ONNX would round")
    return [
        w.tensor(given) or w("Expand", w.constant(neutral, torch.float32), w.sizes(shape))
        for given, neutral in ((weight, 1), (bias, 0))
    ]


@converts("native_layer_norm")
def _layer_norm(w: Writer, node: Node, x: Node, shape: list[Any], *rest: Any) -> list[str | None]:
    weight, bias, epsilon = rest
    affine = _scale_and_shift(w, x, weight, bias, shape)
    attributes = {"axis": -len(shape), "epsilon": float(epsilon)}
    return [w("LayerNormalization", w.tensor(x), *affine, **attributes), None, None]


@converts("native_group_norm")
def _group_norm(w: Writer, node: Node, x: Node, *rest: Any) -> list[str | None]:
    weight, bias, _, channels, _, groups, epsilon = rest
    require(isinstance(groups, int), "an open number of groups")
    affine = _scale_and_shift(w, x, weight, bias, [channels])
    attributes = {"num_groups": groups, "epsilon": float(epsilon)}
    return [w("GroupNormalization", w.tensor(x), *affine, **attributes), None, None]


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(w: Writer, node: Node, x: Node, *rest: Any) -> list[str | None]:
    weight, bias, mean, variance, _, epsilon = rest
    affine = _scale_and_shift(w, x, weight, bias, shape_of(mean))
    operands = (w.tensor(x), *affine, w.tensor(mean), w.tensor(variance))
    return [w("BatchNormalization", *operands, epsilon=float(epsilon)), None, None]


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _attention(w: Writer, node: Node, q: Node, k: Node, v: Node, *rest: Any) -> list[str | None]:
    dropout, is_causal, mask, scale = rest
    require(dropout == 0 and fake(q).dtype == torch.float32, "dropout, or float64")
    require(scale is None or (isinstance(scale, float) and scale > 0), "this scale")
    operands = [w.tensor(q), w.tensor(k), w.tensor(v)]
    if mask is not None:
        # ONNX would pad a mask of one key, where PyTorch broadcasts it.
        keys = shape_of(k)[2]
        is_whole = shape_of(mask)[-1] == keys
        operands.append(
            w.tensor(mask) if is_whole else w("Expand", w.tensor(mask), w.sizes([keys]))
        )
    return [w("Attention", *operands, is_causal=int(is_causal), scale=scale), None]


def _bag_loop(w: Writer, operator: str, table: str, ids: str, weights: str, *bounds: str) -> str:
    """The loop over bags that PyTorch's own exporter writes, which the compiler recognises."""
    body = w.body()
    bag, going, zero = w.name(), w.name(), w.constant([0])
    own = [body("Unsqueeze", body("Gather", bound, bag), zero) for bound in bounds]
    rows = body("Gather", table, body("Slice", ids, *own, zero))
    if weights:
        column = body("Unsqueeze", body("Slice", weights, *own, zero), w.constant([1]))
        rows = body("Mul", rows, column)
    yes = w.constant(True, torch.bool)
    results = [body("Identity", yes), body(operator, rows, zero, keepdims=0)]
    inputs = [
        helper.make_tensor_value_info(bag, TensorProto.INT64, []),
        helper.make_tensor_value_info(going, TensorProto.BOOL, []),
    ]
    return w("Loop", w("Size", bounds[1]), yes, body=body.graph(inputs, results))


@converts("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(w: Writer, node: Node, table: Node, ids: Node, *rest: Any) -> list[str | None]:
    offsets, _, mode, _, weights, has_last_offset, padding_id = rest
    require(padding_id == -1, "padding_idx")
    dtype, one, end = fake(table).dtype, w.constant([1]), w.constant([2**63 - 1])
    starts = w.tensor(offsets, torch.int64)
    if not has_last_offset:
        starts = w("Concat", starts, w("Shape", w.tensor(ids)), axis=0)
    # This adds 0 to each id, and fails unless the first offset is 0, which PyTorch requires.
    first = w("Abs", w("Gather", starts, w.constant(0)))
    checked = w("Add", unsigned_indices(w, ids), w("Gather", w.constant([0]), first))
    ends = w("Slice", starts, one, end)
    operator = "ReduceMax" if mode == _BAG_MAX else "ReduceSum"
    pooled = _bag_loop(w, operator, w.tensor(table), checked, w.tensor(weights), starts, ends)
    pooled = w("Reshape", pooled, w.sizes(list(fake(node)[0].shape)), allowzero=1)
    if mode != _BAG_SUM:
        lengths = w("Sub", ends, w("Slice", starts, w.constant([0]), w.constant([-1])))
        counts = w.cast(w("Unsqueeze", lengths, one), dtype)
        # An empty bag gives zeros.
        if mode == _BAG_MEAN:
            pooled = w("Div", pooled, w("Max", counts, w.constant(1, dtype)))
        else:
            zero = w.constant(0, dtype)
            pooled = w("Where", w("Greater", counts, zero), pooled, zero)
    return [pooled, None, None, None]
