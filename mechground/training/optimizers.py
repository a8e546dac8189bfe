"""Muon for the blocks' matrices, AdamW for the rest, and the learning-rate schedule."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from mechground.training.recipe import Recipe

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
    """`torch.optim.Muon` in float32. Its bfloat16 is about 20 times slower where it is emulated."""

    def __init__(
        self, params: Iterable[Tensor], lr: float, weight_decay: float, momentum: float = 0.95
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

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
                updates = orthogonalise(torch.stack([update for _, update in members]))
                for (weight, _), update in zip(members, updates, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.add_(update, alpha=-group["lr"] * max(1, rows / columns) ** 0.5)


def make_optimizers(model: nn.Module, recipe: Recipe, scale: float) -> list[torch.optim.Optimizer]:
    """Each group remembers its `peak_lr`. Gains and biases never decay."""
    embeddings = {id(m.weight) for m in model.modules() if isinstance(m, nn.Embedding)}
    muon, matrices, vectors = list[Tensor](), list[Tensor](), list[Tensor]()
    for weight in model.parameters():
        if recipe.optimizer == "muon" and weight.ndim == 2 and id(weight) not in embeddings:
            muon.append(weight)
        else:
            (matrices if weight.ndim >= 2 else vectors).append(weight)
    groups = [
        {"params": matrices, "weight_decay": recipe.weight_decay},
        {"params": vectors, "weight_decay": 0.0},
    ]
    optimizers: list[torch.optim.Optimizer] = [
        torch.optim.AdamW(groups, recipe.lr * scale, fused=True)
    ]
    if muon:
        optimizers.append(Muon(muon, recipe.muon_lr * scale, recipe.weight_decay))
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["peak_lr"] = group["lr"]
    return optimizers


def lr_factor(step: int, recipe: Recipe) -> float:
    """The share of the peak rate for update `step`, from 0: a linear rise, then a linear fall."""
    if step < recipe.warmup:
        return (step + 1) / recipe.warmup
    return (recipe.steps - step) / (recipe.steps - recipe.warmup)
