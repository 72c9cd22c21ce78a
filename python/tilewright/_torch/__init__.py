"""The back end of `torch.compile(module, backend="tilewright")`. Needs `tilewright[torch]`.

PyTorch traces to a functional graph of ATen operators. What has a converter is written as ONNX and
compiled, and the rest stays in the graph.
"""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from onnx import helper
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext
from torch.utils._pytree import tree_leaves

from .._core import Error
from .._model import _load_bytes
from .decompositions import decompositions
from .onnx_writer import OPSET, Unsupported
from .part import CannotCompile, Part
from .partition import partition

_GRADIENTS = (
    "a call that needs gradients runs in PyTorch; for inference, use torch.inference_mode() or "
    "torch.no_grad()"
)


def _warn(text: str) -> None:
    warnings.warn(f"tilewright: {text}", stacklevel=2)


def _checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Raises a mistake in them, which would otherwise only leave everything in PyTorch."""
    for key in options.keys() & {"inputs", "outputs", "shapes", "signature"}:
        raise Error(f"the option {key!r} means nothing to torch.compile\n  fix: leave it out")
    if options:
        x, y = (helper.make_tensor_value_info(name, 1, [1]) for name in "xy")
        graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "probe", [x], [y])
        probe = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        _load_bytes(probe.SerializeToString(), **options)
    return {"threads": torch.get_num_threads(), **options}


def _weight_names(module: fx.GraphModule) -> set[str]:
    """The inputs that are parameters or buffers, and that the graph itself leaves unchanged."""
    facts = TracingContext.get().fw_metadata
    positions = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
    inputs = module.graph.find_nodes(op="placeholder")
    return {node.name for position, node in enumerate(inputs) if position in positions}


def _in_pytorch(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    _warn(_GRADIENTS)
    return make_boxed_func(module.forward)


def _compile_aten(
    module: fx.GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any]
) -> Callable[..., Any]:
    notice = functools.cache(_warn)
    refused: dict[str, None] = {}
    make_part = functools.partial(
        Part, weights=_weight_names(module), options=options, notice=notice
    )
    try:
        forward = partition(module, make_part, refused.setdefault).forward
    except Unsupported as reason:
        _warn(f"a graph stays in PyTorch, for {reason}")
        return make_boxed_func(module.forward)
    if refused:
        _warn(f"these operators stay in PyTorch: {', '.join(refused)}")

    def run(*inputs: Any) -> Any:
        nonlocal forward
        try:
            return forward(*inputs)
        except (Error, CannotCompile) as error:
            cause = str(error).partition("\n")[0]
        # The graph changes nothing, so it can run again. A bad input then gets PyTorch's own error.
        results = module.forward(*inputs)
        forward = module.forward
        notice(f"a graph stays in PyTorch from now on: {cause}")
        return results

    return make_boxed_func(run)


def _needs_gradients(module: fx.GraphModule) -> bool:
    results = module.graph.output_node().all_input_nodes
    values = tree_leaves([node.meta.get("example_value") for node in results])
    return any(getattr(value, "grad_fn", None) is not None for value in values)


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What the entry point names. `options` are those of `load`. Inductor's modes do nothing."""
    checked = _checked_options(options or {})
    if _needs_gradients(module):
        _warn(_GRADIENTS)
        return module.forward
    return aot_autograd(
        fw_compiler=_in_pytorch,
        inference_compiler=functools.partial(_compile_aten, options=checked),
        decompositions=decompositions(),
    )(module, example_inputs)
