"""Converters of operators that work on each element by itself."""

from typing import Any

import torch
from torch.fx import Node

from .converters import CONVERTERS, converts
from .onnx_writer import Writer, fake, require

_UNARY = {
    name.lower(): name
    for name in """Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Neg Reciprocal Relu
    Sigmoid Sin Sinh Sqrt Tan Tanh""".split()
} | {"hardswish": "HardSwish", "mish": "Mish"}
_ROUNDING = {"ceil": "Ceil", "floor": "Floor", "round": "Round"}
_COMPARISONS = {
    "eq": "Equal",
    "ne": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "lt": "Less",
}
_ARITHMETIC = {"mul": "Mul", "div": "Div", "true_divide": "Div", "maximum": "Max", "minimum": "Min"}


def _name(node: Node) -> str:
    return node.target.overloadpacket.__name__


def _both_forms(*names: str) -> list[str]:
    return [f"{name}.{form}" for name in names for form in ("Tensor", "Scalar")]


def _promoted(w: Writer, node: Node, *operands: Any) -> list[str]:
    """The operands in the type of the result, which must be a number."""
    require(fake(node).dtype != torch.bool, "arithmetic on booleans")
    return [w.tensor(operand, fake(node).dtype) for operand in operands]


@converts(*_UNARY)
def _unary(w: Writer, node: Node, x: Node) -> str:
    return w(_UNARY[_name(node)], *_promoted(w, node, x))


@converts(*_ROUNDING)
def _rounding(w: Writer, node: Node, x: Node) -> str:
    is_whole = not fake(x).dtype.is_floating_point
    return w.tensor(x) if is_whole else w(_ROUNDING[_name(node)], w.tensor(x))


@converts("rsqrt")
def _rsqrt(w: Writer, node: Node, x: Node) -> str:
    return w("Reciprocal", w("Sqrt", *_promoted(w, node, x)))


@converts("silu")
def _silu(w: Writer, node: Node, x: Node) -> str:
    return w("Mul", w.tensor(x), w("Sigmoid", w.tensor(x)))


@converts("gelu")
def _gelu(w: Writer, node: Node, x: Node, approximate: str) -> str:
    return w("Gelu", w.tensor(x), approximate=approximate)


@converts("softplus")
def _softplus(w: Writer, node: Node, x: Node, beta: Any, threshold: Any) -> str:
    value, scale, limit = _promoted(w, node, x, beta, threshold)
    scaled = w("Mul", value, scale)
    return w("Where", w("Greater", scaled, limit), value, w("Div", w("Softplus", scaled), scale))


@converts("elu")
def _elu(w: Writer, node: Node, x: Node, alpha: Any, scale: Any, input_scale: Any) -> str:
    require(input_scale == 1 and fake(x).dtype == torch.float32, "an input scale, or float64")
    return w("Selu", w.tensor(x), alpha=float(alpha), gamma=float(scale))


@converts("isnan", "isinf")
def _classify(w: Writer, node: Node, x: Node) -> str:
    require(fake(x).dtype.is_floating_point, "integers")
    return w("IsNaN" if _name(node) == "isnan" else "IsInf", w.tensor(x))


@converts(*_both_forms("add", "sub"))
def _add(w: Writer, node: Node, x: Any, y: Any, alpha: Any) -> str:
    left, right = _promoted(w, node, x, y)
    if alpha != 1:
        right = w("Mul", right, *_promoted(w, node, alpha))
    return w(_name(node).capitalize(), left, right)


@converts(*_both_forms("mul", "div", "true_divide"), "maximum", "minimum")
def _arithmetic(w: Writer, node: Node, x: Any, y: Any) -> str:
    if fake(node).dtype == torch.bool:
        operator = "Or" if _name(node) == "maximum" else "And"
        return w(operator, w.tensor(x, torch.bool), w.tensor(y, torch.bool))
    return w(_ARITHMETIC[_name(node)], *_promoted(w, node, x, y))


def _remainder_of(w: Writer, node: Node, x: Node, y: Any) -> str:
    """A divisor of 0 would have to raise PyTorch's error."""
    is_exact = not fake(node).dtype.is_floating_point and isinstance(y, int) and y > 0
    require(is_exact, "floats, or a divisor that is no positive constant")
    return w("Mod", *_promoted(w, node, x, y))


converts("remainder.Scalar")(_remainder_of)


@converts("div.Tensor_mode", "div.Scalar_mode")
def _floor_divide(w: Writer, node: Node, x: Node, y: Any, mode: str | None) -> str:
    dividend, divisor = _promoted(w, node, x, y)
    if mode is not None:
        remainder = _remainder_of(w, node, x, y)
        dividend = w("Sub", dividend, remainder) if mode == "floor" else dividend
    return w("Div", dividend, divisor)


@converts("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def _pow(w: Writer, node: Node, x: Any, y: Any) -> str:
    base, exponent = _promoted(w, node, x, y)
    if y in (2, 3):
        square = w("Mul", base, base)
        return square if y == 2 else w("Mul", square, base)
    require(fake(node).dtype.is_floating_point, "integers")
    if y in (0.5, -0.5):
        return w("Sqrt", base) if y > 0 else w("Reciprocal", w("Sqrt", base))
    return w("Pow", base, exponent)


@converts("clamp", "clamp.Tensor", "hardtanh")
def _clamp(w: Writer, node: Node, x: Node, least: Any, most: Any) -> str:
    value, low, high = _promoted(w, node, x, least, most)
    value = w("Max", value, low) if low else value
    return w("Min", value, high) if high else value


@converts(*_both_forms(*_COMPARISONS))
def _compare(w: Writer, node: Node, x: Node, y: Any) -> str:
    other = fake(y) if isinstance(y, Node) else y
    dtype = torch.result_type(fake(x), 0 if isinstance(other, torch.SymInt) else other)
    dtype = torch.uint8 if dtype == torch.bool else dtype
    result = w(_COMPARISONS[_name(node)], w.tensor(x, dtype), w.tensor(y, dtype))
    return w("Not", result) if _name(node) == "ne" else result


@converts("logical_and", "logical_or", "logical_xor", "logical_not", "bitwise_not")
@converts(*_both_forms("bitwise_and", "bitwise_or", "bitwise_xor"))
def _logic(w: Writer, node: Node, *operands: Any) -> str:
    dtype, operator = fake(node).dtype, _name(node).partition("_")[2].capitalize()
    prefix = "" if dtype == torch.bool else "Bitwise"
    return w(prefix + operator, *(w.tensor(operand, dtype) for operand in operands))


@converts("where.self")
def _where(w: Writer, node: Node, condition: Node, x: Any, y: Any) -> str:
    dtype = fake(node).dtype
    return w("Where", w.tensor(condition, torch.bool), w.tensor(x, dtype), w.tensor(y, dtype))


@converts("_to_copy", "clone", "alias", "lift_fresh_copy")
def _copy(w: Writer, node: Node, x: Node, *placement: Any) -> str:
    return w.tensor(x, fake(node).dtype)


CONVERTERS[torch.ops.prims.convert_element_type.default] = _copy
