"""Estimate for all heads at once what patching each would do, by integrated gradients.

    estimate = Σ_positions (z on the match − z on the mismatch) · mean ∂ log₂ P(target) / ∂z

z is the head's output. The gradient is averaged over five midpoints of the line from the mismatch's
embeddings to the match's. On the mismatch alone it would miss a head that steers a later head's
attention, because a saturated softmax has no gradient.

Prompts that do not line up have no such line. Only their shared ending counts, and the midpoints
lie between the two prompts' head outputs there.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from mechground.core.progress import progress
from mechground.models.engine.examples import Example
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
def _read(network: Network, examples: Sequence[Example]) -> list[_Activations]:
    def read(rows: list[int]) -> list[_Activations]:
        seen: list[Tensor] = []
        places: list[tuple[Site, int]] = [("head", layer) for layer in range(network.n_layers)]
        hooks: Hooks = dict.fromkeys([("resid", 0), *places], lambda x: seen.append(x.clone()))
        network.next_log_probs([examples[row].fed for row in rows], hooks)
        return list(map(_Activations, seen[0], torch.stack(seen[1:], dim=1)))

    batches = network.in_batches([len(example.fed) for example in examples], read)
    found = {row: one for rows, batch in batches for row, one in zip(rows, batch, strict=True)}
    return [found[row] for row in range(len(examples))]


def _estimates(network: Network, pairs: Sequence[Pair]) -> Bits:
    """Estimate for one batch of pairs, whose mismatches are equally long."""
    mismatches = [pair.mismatch for pair in pairs]
    start = _Activations(*map(torch.stack, zip(*_read(network, mismatches), strict=True)))
    step = _Activations(*map(torch.zeros_like, start))
    for row, match in enumerate(_read(network, [pair.match for pair in pairs])):
        ending, target = pairs[row].ending, pairs[row].match.target
        shared = slice(-(ending + len(target) - 1) if ending else 0, None)
        step.heads[row, :, shared] = match.heads[:, shared] - start.heads[row, :, shared]
        if not ending:
            step.embedding[row] = match.embedding - start.embedding[row]
    unaligned = start.heads.new_tensor([bool(pair.ending) for pair in pairs])[:, None, None, None]

    def move_embedding(share: float, embedding: Tensor) -> Tensor:
        return embedding + share * step.embedding

    def move_heads(share: float, layer: int, z: Tensor) -> Tensor:
        """The shift is detached, so gradients still flow through to the earlier layers."""
        return z + unaligned * (start.heads[:, layer] + share * step.heads[:, layer] - z.detach())

    gradient = torch.zeros_like(step.heads)
    for share in ((n + 0.5) / MIDPOINTS for n in range(MIDPOINTS)):
        hooks = [(network.hook_name("resid", 0), partial(move_embedding, share))]
        for layer, name in enumerate(network.hook_names["head"]):
            hooks.append((name, partial(move_heads, share, layer)))
        with attached(network.hook_points, hooks):
            layers = with_gradients(network, "head", mismatches)
        gradient += torch.stack([of_layer for _, of_layer in layers], dim=1) / MIDPOINTS
    nats = torch.einsum("blphs,blphs->blh", step.heads, gradient)
    return nats.cpu().double().numpy() / -np.log(2)


def estimated_effects(network: Network, pairs: Sequence[Pair]) -> Bits:
    """Give the bits by pair, layer and head. They are negative where a head lowers the target."""
    found = np.empty((len(pairs), network.n_layers, network.n_heads))
    # The backward pass keeps every activation, so a batch takes a quarter of the usual tokens.
    lengths = [4 * len(pair.mismatch.fed) for pair in pairs]
    batches = network.in_batches(
        lengths, lambda rows: _estimates(network, [pairs[n] for n in rows])
    )
    with progress("shortlisting heads", len(pairs), "prompt", transient=True) as bar:
        for rows, estimates in batches:
            found[rows] = estimates
            bar.update(len(rows))
    return found
