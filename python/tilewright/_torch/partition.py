"""Splits an ATen graph into parts that are compiled, and what stays in PyTorch between them."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable

import sympy
import torch
from torch import fx
from torch.fx import Node

from .converters import convert, is_tensor
from .onnx_writer import Writer, fake, require, size_expression
from .part import Part

aten = torch.ops.aten


def _is_view(node: Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return isinstance(source, Node) and getattr(source.target, "is_view", False)


def _size_inputs(graph: fx.Graph) -> dict[sympy.Symbol, Node]:
    """For each open size, a node that gives it. Adds those that only an input's shape has."""
    inputs = graph.find_nodes(op="placeholder")
    sizes = {size_expression(n): n for n in inputs if isinstance(fake(n), torch.SymInt)}
    for input in filter(is_tensor, inputs):
        for axis, size in enumerate(fake(input).shape):
            if size_expression(size).is_Symbol and size_expression(size) not in sizes:
                with graph.inserting_after(inputs[-1]):
                    node = graph.call_function(aten.sym_size.int, (input, axis))
                node.meta["val"], sizes[size_expression(size)] = size, node
    return sizes


def _find_supported(
    graph: fx.Graph, symbols: Iterable[sympy.Symbol], refuse: Callable[[str], None]
) -> set[Node]:
    supported: set[Node] = set()
    for node in graph.nodes:
        if node.op != "call_function":
            continue
        if node.target is operator.getitem:
            supported |= {node} if node.args[0] in supported else set()
        elif isinstance(fake(node), torch.Tensor | list | tuple):
            try:
                convert(trial := Writer(), node)
                require(trial.symbols.keys() <= set(symbols), "a size that comes from data")
                supported.add(node)
            except Exception as reason:  # Besides `Unsupported`, an argument of an unforeseen kind.
                refuse(f"{node.target} (for {reason})" if str(reason) else str(node.target))
    return supported


def _leave_views_to_pytorch(graph: fx.Graph, compiled: set[Node]) -> None:
    """PyTorch takes the views that it reads, which keeps their strides and what they alias."""
    for node in reversed(list(graph.nodes)):
        outside = [user for user in node.users if user not in compiled]
        if node in compiled and outside and _is_view(node):
            with graph.inserting_after(node):
                copy = graph.node_copy(node)
            for user in outside:
                user.replace_input_with(node, copy)


def _live_nodes(graph: fx.Graph, compiled: set[Node]) -> list[Node]:
    """A part computes its sizes itself, so it needs no node that gives one."""
    live = {node for node in graph.nodes if node.is_impure()}
    for node in reversed(graph.nodes):
        if node in live:
            live.update(_sources(node, compiled))
    return [node for node in graph.nodes if node in live]


def _sources(node: Node, compiled: set[Node]) -> list[Node]:
    return [
        n for n in node.all_input_nodes if node not in compiled or is_tensor(n) or n in compiled
    ]


def _stages(nodes: list[Node], compiled: set[Node]) -> list[list[Node]]:
    """Each node goes in the earliest stage that it can. Odd stages are compiled."""
    stage_of: dict[Node, int] = {}
    stages: dict[int, list[Node]] = defaultdict(list)
    last_effect = 0  # Random numbers are drawn in their order.
    for node in nodes:
        stage = max((stage_of[source] for source in _sources(node, compiled)), default=0)
        if node.op == "output":
            stage = max(stages, default=0)
        stage += stage % 2 != (node in compiled)
        if node.is_impure():
            stage = last_effect = max(stage, last_effect)
        stage_of[node] = stage
        stages[stage].append(node)
    return [stages[stage] for stage in range(max(stages) + 1)]


def partition(
    module: fx.GraphModule,
    make_part: Callable[[list[Node], list[Node], list[Node], dict[sympy.Symbol, Node]], Part],
    refuse: Callable[[str], None],
) -> fx.GraphModule:
    """A module that gives what `module` does, and calls a `Part` for all that is supported.

    Requires a functional graph, which is left unchanged. `make_part` takes a part's nodes, inputs
    and outputs, and the nodes of the open sizes. `refuse` gets each operator that stays.
    """
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    sizes = _size_inputs(graph)
    compiled = _find_supported(graph, sizes, refuse)
    _leave_views_to_pytorch(graph, compiled)
    live = _live_nodes(graph, compiled)
    needed = set(live) | set(sizes.values())
    stages = _stages([node for node in graph.nodes if node in needed], compiled)

    result = fx.Graph()
    copies: dict[Node, Node] = {}
    for index, nodes in enumerate(stages):
        if index % 2 == 0:
            for node in nodes:
                copies[node] = result.node_copy(node, copies.__getitem__)
        elif nodes:
            own = set(nodes)
            read = {n: None for node in nodes for n in _sources(node, compiled) if n not in own}
            read_later = {n for node in needed - own for n in _sources(node, compiled)}
            outputs = [node for node in nodes if node in read_later]
            part = make_part(nodes, list(read), outputs, sizes)
            call = result.call_function(part.as_function(), tuple(copies[n] for n in part.operands))
            for position, node in enumerate(outputs):
                copies[node] = result.call_function(operator.getitem, (call, position))
    return fx.GraphModule(module, result)
