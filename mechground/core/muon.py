"""The Muon optimiser, which both training and the tuned lens use."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


def orthogonalise(X: Float[Tensor, "matrix rows columns"]) -> Float[Tensor, "matrix rows columns"]:
    """Bring each matrix's singular values near 1 with Newton-Schulz steps (Jordan et al., 2024)."""
    if X.shape[1] > X.shape[2]:
        return orthogonalise(X.mT).mT
    a, b, c = _NEWTON_SCHULZ
    X = X / X.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = X @ X.mT
        X = torch.baddbmm(X, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), X, beta=a)
    return X


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon`, which orthogonalises in `dtype`. Emulated bfloat16 is 20 times slower."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float,
        weight_decay: float,
        momentum: float = 0.95,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - group["momentum"])
                by_shape[weight.shape].append(
                    (weight, weight.grad.lerp(momentum, group["momentum"]))
                )
            for (rows, columns), members in by_shape.items():
                updates = orthogonalise(
                    torch.stack([update for _, update in members]).to(self.dtype)
                )
                for (weight, _), update in zip(members, updates, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.add_(update, alpha=-group["lr"] * max(1, rows / columns) ** 0.5)
