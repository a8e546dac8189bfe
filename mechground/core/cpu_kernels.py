"""Quicker ways to do what torch does slowly while it trains on a CPU."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_LEVELS = 2**16


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """torch draws a number for each element. Here one draw serves four, with 16 bits each."""
    if not training or not (dropped := min(round(p * _LEVELS), _LEVELS - 1)):
        return input
    draws = torch.empty(math.ceil(input.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
    levels = draws.view(torch.int16)[: input.numel()].view(input.shape).float()
    kept = levels.ge_(dropped - _LEVELS // 2).mul_(_LEVELS / (_LEVELS - dropped))
    return input * kept.to(input.dtype)


def _causal_with_dropout(
    query: Tensor, key: Tensor, value: Tensor, p: float, scale: float | None
) -> Tensor:
    """torch's fused kernel has no dropout, and its fallback makes several more passes."""
    future = torch.full((query.shape[-2], key.shape[-2]), -torch.inf).triu_(1)
    scores = (query * (scale or query.shape[-1] ** -0.5)) @ key.mT
    return _dropout(scores.add_(future).softmax(-1), p) @ value


def _attention(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """Always in float32: in bfloat16 the backward pass is several times slower."""
    query, key, value = query.float(), key.float(), value.float()
    plain = options.get("is_causal") and query.shape[1] == key.shape[1]
    with torch.autocast("cpu", enabled=False):
        if plain and (p := options.get("dropout_p")):
            return _causal_with_dropout(query, key, value, p, options.get("scale"))
        return F.scaled_dot_product_attention(query, key, value, **options)


_FASTER: dict[Any, Any] = {F.dropout: _dropout, F.scaled_dot_product_attention: _attention}


class CpuKernels(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _FASTER.get(func, func)(*args, **kwargs or {})
