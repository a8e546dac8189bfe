"""Spearman's ρ with a gradient: the soft ranks of Blondel et al. (2020), as torchsort gives them.

The soft ranks of x are the projection of x / strength onto the permutahedron of (1, …, n). That
is one isotonic regression, whose Jacobian averages within each block that it pools.
"""

import numpy as np
import torch
from jaxtyping import Float
from scipy.optimize import isotonic_regression
from torch import Tensor


def soft_rank(values: Float[Tensor, " n"], strength: float) -> Float[Tensor, " n"]:
    """Ranks from 1 for the smallest. They become the true ranks as `strength` nears 0."""
    # Apple's MPS has no float64, and scipy needs the values on the CPU anyway.
    scaled, order = (values.cpu().double() / strength).sort()
    excess = scaled - torch.arange(1, len(values) + 1)
    edges = isotonic_regression(excess.detach().numpy()).blocks
    sizes = torch.as_tensor(np.diff(edges), dtype=torch.long)
    block = torch.repeat_interleave(sizes)
    pooled = excess.new_zeros(len(sizes)).index_add(0, block, excess) / sizes
    return torch.empty_like(scaled).scatter(0, order, scaled - pooled[block]).to(values)


def soft_unit_ranks(
    vectors: Float[Tensor, "item width"], strength: float
) -> Float[Tensor, " pair"]:
    """Soft ranks of all pairs' cosines, centred and of length 1: soft RSA is their dot product."""
    unit = torch.nn.functional.normalize(vectors, dim=1)
    rows, columns = torch.triu_indices(len(unit), len(unit), 1, device=unit.device)
    ranks = soft_rank((unit @ unit.T)[rows, columns], strength)
    return torch.nn.functional.normalize(ranks - ranks.mean(), dim=0)
