"""The unembedding and the cross-entropy in one step, a few rows at a time.

A batch's logits are its largest tensor by far. Here they never exist whole, and each piece gives
its share of the gradient while it is still in the processor's cache.
"""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

_ROWS = {"cpu": 256, "cuda": 2048}


class _SummedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor, learning: bool
    ) -> Tensor:
        total, rows = weight.new_zeros(()), _ROWS.get(hidden.device.type, 256)
        for_hidden, for_weight = torch.zeros_like(hidden), torch.zeros_like(weight)
        for h, wanted, slot in zip(
            *(t.split(rows) for t in (hidden, targets, for_hidden)), strict=True
        ):
            logits, at = (h @ weight.T).to(weight.dtype), wanted[:, None]
            own, top = logits.gather(1, at), logits.amax(1, keepdim=True)
            odds = logits.sub_(top).exp_()
            scale = odds.sum(1, keepdim=True)
            total += (scale.log() + top - own).sum()
            if learning:  # the gradient of the logits is their softmax, less 1 at the target
                slope = odds.scatter_add_(1, at, -scale).div_(scale)
                slot.copy_(slope @ weight)
                if torch.is_autocast_enabled(h.device.type):  # which skips in-place products
                    for_weight += slope.T @ h
                else:
                    for_weight.addmm_(slope.T, h)
        ctx.save_for_backward(for_hidden, for_weight)
        return total

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, Tensor, None, None]:
        for_hidden, for_weight = ctx.saved_tensors
        return outer * for_hidden, outer * for_weight, None, None


def summed_cross_entropy(
    hidden: Float[Tensor, "token width"],
    weight: Float[Tensor, "vocab width"],
    targets: Int[Tensor, " token"],
) -> Float[Tensor, ""]:
    """`F.cross_entropy(hidden @ weight.T, targets, reduction="sum")`, in nats."""
    return _SummedCrossEntropy.apply(hidden, weight, targets, torch.is_grad_enabled())
