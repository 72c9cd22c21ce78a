"""Writes nodes of an ATen graph as an ONNX graph."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import sympy
import torch
from onnx import helper, numpy_helper
from torch.fx import Node
from torch.utils._sympy import functions as size_functions

OPSET = 23

# PyTorch rounds half-precision results in places of its own, so those types stay with it.
NUMPY_TYPES = {
    torch.bool: np.dtype("bool"),
    torch.uint8: np.dtype("uint8"),
    torch.int8: np.dtype("int8"),
    torch.int16: np.dtype("int16"),
    torch.int32: np.dtype("int32"),
    torch.int64: np.dtype("int64"),
    torch.float32: np.dtype("float32"),
    torch.float64: np.dtype("float64"),
}

_SIZE_OPERATORS = {
    sympy.Add: "Add",
    sympy.Mul: "Mul",
    sympy.Max: "Max",
    sympy.Min: "Min",
    sympy.Mod: "Mod",
    size_functions.Max: "Max",
    size_functions.Min: "Min",
    size_functions.Mod: "Mod",
    size_functions.PythonMod: "Mod",
}


class Unsupported(Exception):
    """A node has no translation. The text, if any, says in which respect."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


def fake(node: Node) -> Any:
    """What tracing knows of a node's result."""
    return node.meta.get("val")


def size_expression(size: Any) -> sympy.Expr:
    """Of an int, a SymInt, or a node that gives one. Unlike comparing them, this adds no guard."""
    value = fake(size) if isinstance(size, Node) else size
    require(isinstance(value, int | torch.SymInt | sympy.Expr), "a size that is no integer")
    return value.node.expr if isinstance(value, torch.SymInt) else sympy.sympify(value)


def shape_of(node: Node) -> list[sympy.Expr]:
    return [size_expression(size) for size in fake(node).shape]


def element_type(dtype: torch.dtype) -> int:
    require(dtype in NUMPY_TYPES, f"the type {dtype}")
    return helper.np_dtype_to_tensor_dtype(NUMPY_TYPES[dtype])


class Writer:
    """Values are ONNX names. `values` gives that of each ATen node that has been written."""

    def __init__(self, counter: Iterator[int] | None = None) -> None:
        self.values: dict[Node, Any] = {}
        self.symbols: dict[sympy.Symbol, None] = {}
        """Those that `size` has used, in order. Each needs a `define_symbol`."""
        self.nodes: list[onnx.NodeProto] = []
        self._definitions: list[onnx.NodeProto] = []
        self._counter = counter or itertools.count()

    def body(self) -> Writer:
        """A writer for a subgraph, whose names differ from this one's."""
        return Writer(self._counter)

    def name(self) -> str:
        return f"_{next(self._counter)}"

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self.name() for _ in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def constant(self, value: Any, dtype: torch.dtype = torch.int64) -> str:
        element_type(dtype)
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(NUMPY_TYPES[dtype])
        return self("Constant", value=numpy_helper.from_array(array))

    def cast(self, value: str, dtype: torch.dtype) -> str:
        return self("Cast", value, to=element_type(dtype))

    def tensor(self, operand: Any, dtype: torch.dtype | None = None) -> str:
        """A node or a number, as `dtype` if that is given. None is an absent input."""
        if operand is None:
            return ""
        if isinstance(operand, bool | int | float):
            return self.constant(operand, dtype or torch.int64)
        require(isinstance(operand, Node), f"an argument of type {type(operand).__name__}")
        if isinstance(fake(operand), torch.Tensor):
            value, own = self.values.get(operand, operand.name), fake(operand).dtype
        else:
            value, own = self.size(operand), torch.int64
        return value if dtype in (None, own) else self.cast(value, dtype)

    def size(self, size: Any) -> str:
        """An int64 scalar."""
        expression = size_expression(size)
        if expression.is_Integer:
            return self.constant(int(expression))
        if expression.is_Symbol:
            self.symbols[expression] = None
            return expression.name
        operands = [self.size(operand) for operand in expression.args]
        if isinstance(expression, size_functions.FloorDiv):
            if not all(operand.is_nonnegative for operand in expression.args):
                operands[0] = self("Sub", operands[0], self("Mod", *operands))
            return self("Div", *operands)
        if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
            return functools.reduce(functools.partial(self, "Mul"), operands[:1] * expression.exp)
        require(type(expression) in _SIZE_OPERATORS, f"the size {expression}")
        operator = _SIZE_OPERATORS[type(expression)]
        return functools.reduce(functools.partial(self, operator), operands)

    def sizes(self, sizes: Sequence[Any]) -> str:
        """An int64 vector."""
        expressions = [size_expression(size) for size in sizes]
        if all(expression.is_Integer for expression in expressions):
            return self.constant([int(expression) for expression in expressions])
        first = self.constant([0])
        return self(
            "Concat", *(self("Unsqueeze", self.size(e), first) for e in expressions), axis=0
        )

    def define_symbol(self, symbol: sympy.Symbol, input: str, axis: int) -> None:
        """Makes `symbol` a size of an input of the graph."""
        written, self.nodes = self.nodes, self._definitions
        size = self("Gather", self("Shape", input), self.constant(axis))
        self.nodes.append(helper.make_node("Identity", [size], [symbol.name]))
        self.nodes = written

    def graph(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[str]) -> Any:
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self._definitions + self.nodes, self.name(), inputs, results)
