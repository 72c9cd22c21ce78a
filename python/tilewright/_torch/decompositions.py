"""How PyTorch is asked to break its operators down into those that have converters."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.nn import functional

from . import elementwise, layers, layout  # noqa: F401  (They fill the table of converters.)
from .converters import CONVERTERS

aten = torch.ops.aten

_MASK_OF_KEYS = 1  # The `mask_type` of [batch, keys]. The others broadcast against the scores.


def _self_attention(x: Tensor, heads: int, weights: Any, mask: Any, mask_type: Any) -> Tensor:
    qkv = functional.linear(x, *weights[:2]).unflatten(-1, (3, heads, -1))
    q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind()
    scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
    if mask is not None:
        # The fused operator takes any mask as booleans, and gives NaN where all keys are masked.
        hidden = mask[:, None, None] if mask_type == _MASK_OF_KEYS else mask
        scores = scores.masked_fill(hidden.to(torch.bool), -torch.inf)
    return functional.linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), *weights[2:])


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any, **masking: Any) -> Tensor:
    """What `nn.TransformerEncoderLayer` calls for inference."""
    attention, (uses_gelu, is_norm_first, epsilon) = rest[:4], rest[4:7]
    first_norm, second_norm, widening, narrowing = (rest[i : i + 2] for i in range(7, 15, 2))
    masking |= zip(("mask", "mask_type"), rest[15:], strict=False)
    activation = functional.gelu if uses_gelu else functional.relu

    def attend(y: Tensor) -> Tensor:
        return _self_attention(y, heads, attention, masking.get("mask"), masking.get("mask_type"))

    def feed_forward(y: Tensor) -> Tensor:
        return functional.linear(activation(functional.linear(y, *widening)), *narrowing)

    for block, affine in ((attend, first_norm), (feed_forward, second_norm)):
        if is_norm_first:
            x = x + block(functional.layer_norm(x, [width], *affine, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], *affine, epsilon)
    return x


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    further = [aten.clamp_min, aten.clamp_max, aten.leaky_relu, aten.var_mean, aten.ones_like]
    table = {**core_aten_decompositions(), **get_decompositions(further)}
    table[aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    return {operator: rule for operator, rule in table.items() if operator not in CONVERTERS}
