"""The table of ATen operators that are compiled, and the translation of one node."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from .onnx_writer import Writer, element_type, fake, require

Converter = Callable[..., Any]
"""Takes a writer, the node, and each argument of its schema by position, with defaults filled in.

Returns a value of the node's type, or a list with None for each result that it does not compute.
Raises `Unsupported` for whatever it does not translate exactly.
"""

CONVERTERS: dict[Any, Converter] = {}


def converts(*names: str) -> Callable[[Converter], Converter]:
    """Registers a converter. A name without an overload, such as `relu`, is the default one."""

    def register(converter: Converter) -> Converter:
        for name in names:
            packet, _, overload = name.partition(".")
            CONVERTERS[getattr(getattr(torch.ops.aten, packet), overload or "default")] = converter
        return converter

    return register


def is_tensor(node: Node) -> bool:
    return isinstance(fake(node), torch.Tensor)


def _check_tensor(tensor: torch.Tensor) -> None:
    element_type(tensor.dtype)
    require(tensor.device.type == "cpu", f"a tensor on {tensor.device.type}")
    require(tensor.layout == torch.strided, f"the layout {tensor.layout}")
    require(not has_free_unbacked_symbols(tensor), "a size that comes from data")


def _arguments(node: Node) -> list[Any]:
    return [
        node.args[index]
        if index < len(node.args)
        else node.kwargs.get(argument.name, argument.default_value)
        for index, argument in enumerate(node.target._schema.arguments)
    ]


def convert(writer: Writer, node: Node) -> None:
    """Adds `node` to `writer.values`. Raises `Unsupported`."""
    if node.target is operator.getitem:
        writer.values[node] = writer.values[node.args[0]][node.args[1]]
        return
    require(node.target in CONVERTERS, "")
    for source in (node, *node.all_input_nodes):
        for value in fake(source) if isinstance(fake(source), list | tuple) else [fake(source)]:
            if isinstance(value, torch.Tensor):
                _check_tensor(value)
    result = writer.values[node] = CONVERTERS[node.target](writer, node, *_arguments(node))
    for user in node.users if isinstance(result, list) else ():
        is_known = user.target is operator.getitem and result[user.args[1]] is not None
        require(is_known or not user.users, "one of its further results")
