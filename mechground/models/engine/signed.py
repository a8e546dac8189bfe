"""Estimate for all heads at once what patching each would do, by integrated gradients.

    estimate = Σ_positions (z on the match − z on the mismatch) · mean ∂ log₂ P(target) / ∂z

z is the head's output. The gradient is averaged over five midpoints of the line from the mismatch's
embeddings to the match's. On the mismatch alone it would miss a head that steers a later head's
attention, because a saturated softmax has no gradient.

Prompts that do not line up have no such line. Only their shared ending counts, and the midpoints
lie between the two prompts' head outputs there.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from mechground.models.engine.examples import Example, Prompt
from mechground.models.engine.network import Hooks, Network, Site, attached
from mechground.models.engine.scoring import Bits, with_gradients

MIDPOINTS = 5


class Pair(NamedTuple):
    """A match and a mismatch that have the same target."""

    match: Example
    mismatch: Example
    ending: int | None = None  # If they do not line up, so many of their last positions do.


class _Activations(NamedTuple):
    embedding: Float[Tensor, "*batch pos width"]
    heads: Float[Tensor, "*batch layer pos head size"]


@torch.no_grad()
def _read(network: Network, prompts: Sequence[Prompt]) -> dict[Prompt, _Activations]:
    def read(rows: list[int]) -> list[_Activations]:
        seen: list[Tensor] = []
        places: list[tuple[Site, int]] = [("head", layer) for layer in range(network.n_layers)]
        hooks: Hooks = dict.fromkeys([("resid", 0), *places], lambda x: seen.append(x.clone()))
        network.next_log_probs([prompts[row] for row in rows], hooks)
        return list(map(_Activations, seen[0], torch.stack(seen[1:], dim=1)))

    return dict(zip(prompts, network.by_row(list(map(len, prompts)), read), strict=True))


def _estimates(
    network: Network,
    plain: Mapping[Prompt, _Activations],
    pairs: Sequence[Pair],
    shares: Sequence[float],
) -> Bits:
    """Estimate from each pair's gradient at a share of the way. The mismatches are equally long."""
    mismatches = [pair.mismatch for pair in pairs]
    start = _Activations(*map(torch.stack, zip(*(plain[e.fed] for e in mismatches), strict=True)))
    step = _Activations(*map(torch.zeros_like, start))
    for row, match in enumerate(plain[pair.match.fed] for pair in pairs):
        ending, target = pairs[row].ending, pairs[row].match.target
        shared = slice(-(ending + len(target) - 1) if ending else 0, None)
        step.heads[row, :, shared] = match.heads[:, shared] - start.heads[row, :, shared]
        if not ending:
            step.embedding[row] = match.embedding - start.embedding[row]
    unaligned = start.heads.new_tensor([bool(pair.ending) for pair in pairs])[:, None, None, None]
    share = start.heads.new_tensor(shares)[:, None, None]

    def move_heads(layer: int, z: Tensor) -> Tensor:
        """The shift is detached, so gradients still flow through to the earlier layers."""
        moved = start.heads[:, layer] + share[..., None] * step.heads[:, layer]
        return z + unaligned * (moved - z.detach())

    hooks = [(network.hook_name("resid", 0), lambda embedding: embedding + share * step.embedding)]
    hooks += [(name, partial(move_heads, n)) for n, name in enumerate(network.hook_names["head"])]
    with attached(network.hook_points, hooks):
        layers = with_gradients(network, "head", mismatches)
    gradient = torch.stack([of_layer for _, of_layer in layers], dim=1)
    return (step.heads * gradient).sum((2, 4)).cpu().double().numpy() / -np.log(2)


def estimated_effects(network: Network, pairs: Sequence[Pair]) -> Bits:
    """Give the bits by pair, layer and head. They are negative where a head lowers the target."""
    points = [(pair, (n + 0.5) / MIDPOINTS) for pair in pairs for n in range(MIDPOINTS)]
    plain: dict[Prompt, _Activations] = {}

    def estimates(rows: list[int]) -> Bits:
        """A pair's points may span two batches, so the last batch's plain passes are reused."""
        nonlocal plain
        batch, shares = zip(*(points[row] for row in rows), strict=True)
        prompts = dict.fromkeys(e.fed for pair in batch for e in (pair.mismatch, pair.match))
        plain = {prompt: plain[prompt] for prompt in prompts if prompt in plain}
        plain |= _read(network, [prompt for prompt in prompts if prompt not in plain])
        return _estimates(network, plain, batch, shares)

    # The backward pass keeps every activation, so a batch takes an eighth of the usual tokens.
    lengths = [8 * len(pair.mismatch.fed) for pair, _ in points]
    found = network.by_row(lengths, estimates, "shortlisting heads")
    return np.reshape(found, (len(pairs), MIDPOINTS, network.n_layers, network.n_heads)).mean(1)
