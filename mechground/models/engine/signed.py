"""Every head's signed effect from one backward pass: what patching it would do, to first order.

    effect = Σ_positions (z on the match − z on the mismatch) · ∂ log₂ P(target) / ∂z

z is the head's output, and the gradient is taken on the mismatch. A head that raises the target has
a positive effect, and one that works against it a negative one.
"""

from collections.abc import Sequence

import numpy as np
import torch

from mechground.core.progress import progress
from mechground.models.engine.examples import Example
from mechground.models.engine.network import Network
from mechground.models.engine.scoring import Bits, with_gradients


def _lined_up(match: Example, mismatch: Example) -> int:
    """How many positions from the end. Where the lengths differ, those of the shared ending."""
    if len(match.fed) == len(mismatch.fed):
        return len(match.fed)
    alike = [a == b for a, b in zip(match.fed[::-1], mismatch.fed[::-1], strict=False)]
    return max([*alike, False].index(False), len(match.target))


def signed_effects(network: Network, pairs: Sequence[tuple[Example, Example]]) -> Bits:
    """In bits, as (pair, layer, head), for pairs of a match and a mismatch with one target."""

    def outputs(prompts: list[tuple[int, ...]]) -> dict[int, torch.Tensor]:
        """Each prompt's, as (layer, position, head, size)."""

        def read(rows: list[int]) -> torch.Tensor:
            return torch.stack(network.activations([prompts[n] for n in rows], "head"), dim=1)

        batches = network.in_batches(list(map(len, prompts)), read)
        return {n: z for rows, found in batches for n, z in zip(rows, found, strict=True)}

    def effects(rows: list[int]) -> Bits:
        matches = outputs([pairs[row][0].fed for row in rows])
        layers = with_gradients(network, "head", [pairs[row][1] for row in rows])
        found = []
        for n, row in enumerate(rows):
            end = slice(-_lined_up(*pairs[row]), None)
            z, slope = (torch.stack([layer[part][n, end] for layer in layers]) for part in (0, 1))
            found.append(torch.einsum("lphs,lphs->lh", matches[n][:, end] - z, slope))
        return torch.stack(found).cpu().double().numpy() / -np.log(2)

    found = np.empty((len(pairs), network.n_layers, network.n_heads))
    # The backward pass keeps every activation, so a batch takes a quarter of the usual tokens.
    lengths = [4 * len(mismatch.fed) for _, mismatch in pairs]
    with progress("ranking heads", len(pairs), "prompt", transient=True) as bar:
        for rows, of_rows in network.in_batches(lengths, effects):
            found[rows] = of_rows
            bar.update(len(rows))
    return found
