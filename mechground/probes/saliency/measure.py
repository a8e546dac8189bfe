"""Saliency flow (Wang et al., 2023), and the gather and aggregate scores built on it.

A head's flow is A ⊙ ∂L/∂A, where A is its token-mixing matrix and L is the target's cross-entropy
in nats. Entry (i, j) is the flow from position j to position i. A ground that spans several
positions, as a picture does, sums over them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from mechground.models.subject import Hooks, Prompt, Subject
from mechground.probes.items import DEFAULTS, Item, all_items, clear_of_spread, sample, tidy
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Pairs, Stimuli

Matrices = Float[Tensor, "batch layer head dest src"]


class Scores(NamedTuple):
    layer_flow: NDArray[np.float64]  # item, layer
    head_flow: NDArray[np.float64]  # item, layer, head
    gather: NDArray[np.float64]
    aggregate: NDArray[np.float64]


def mixing_and_flow(
    subject: Subject, prompts: Sequence[Prompt], answers: Sequence[int]
) -> tuple[Matrices, Matrices]:
    """A and the signed A ⊙ ∂L/∂A, for equally long prompts."""
    subject.require("mixing")
    matrices: list[Tensor] = []

    def keep(A: Tensor) -> Tensor:
        matrices.append(A if A.requires_grad else A.detach().requires_grad_())
        return matrices[-1]

    hooks: Hooks = {("mixing", layer): keep for layer in range(subject.n_layers)}
    with torch.enable_grad():
        # A sum, not a mean: each prompt's gradient must not depend on the size of its batch.
        loss = -subject.run(prompts, hooks)[range(len(prompts)), answers].sum()
        gradients = torch.autograd.grad(loss, matrices)
    mixing = torch.stack(matrices, dim=1).detach()
    return mixing, mixing * torch.stack(gradients, dim=1)


def flow_batches(
    subject: Subject, items: Sequence[Item]
) -> Iterator[tuple[int, NDArray[np.float64]]]:
    """Each item's place, and its flow on the match as (layer, head, dest, src)."""

    def flows(rows: list[int]) -> NDArray[np.float64]:
        prompts, answers = [items[r].prompt for r in rows], [items[r].answer for r in rows]
        return mixing_and_flow(subject, prompts, answers)[1].cpu().double().numpy()

    # The backward pass keeps every activation, so a batch takes a quarter of the usual tokens.
    for rows, own in subject.in_batches([4 * len(item.prompt) for item in items], flows):
        yield from zip(rows, own, strict=True)


def score_heads(subject: Subject, items: Sequence[Item]) -> Scores:
    """In a sweep, all probes share one backward pass for each prompt."""
    subject.require("mixing")
    known: dict[tuple, tuple] = subject.remembered("head scores", dict)
    keys = [(item.prompt, item.answer, item.ground, item.end) for item in items]
    new = [row for row, key in enumerate(keys) if key not in known]
    for place, flow in flow_batches(subject, [items[row] for row in new]):
        *_, ground, end = key = keys[new[place]]
        to_last = flow[:, :, -1, ground : end + subject.spread]
        into_ground = np.tril(flow[:, :, ground:end], ground - 1)  # from strictly earlier positions
        total = np.abs(flow).sum((-2, -1)).clip(min=np.finfo(float).tiny)
        head_flow = np.abs(to_last).sum(-1)
        gather = np.abs(into_ground).sum((-2, -1)) / total
        known[key] = np.abs(to_last.sum(1)).sum(-1), head_flow, gather, head_flow / total
    return Scores(*map(np.stack, zip(*(known[key] for key in keys), strict=True)))


def flow_items(subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings) -> list[Item]:
    """Every item on which flow from the ground to the last position can be measured."""
    subject.require("mixing")
    return clear_of_spread(subject, all_items(subject, stimuli, settings))


def saliency_flow(
    subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings = DEFAULTS
) -> pd.DataFrame:
    """Per layer, flow = |Σ_heads A ⊙ ∂L/∂A| at the entry (last position, ground)."""
    items = sample(flow_items(subject, stimuli, settings), settings.prompts, settings.seed)
    return tidy(
        items, {"layer": range(subject.n_layers)}, flow=score_heads(subject, items).layer_flow
    )


def head_roles(
    subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings = DEFAULTS
) -> pd.DataFrame:
    """Per head, with S = |A ⊙ ∂L/∂A|:

    flow = S[last, ground]     aggregate = flow / ΣS     gather = Σ_{j < ground} S[ground, j] / ΣS
    """
    items = sample(flow_items(subject, stimuli, settings), settings.prompts, settings.seed)
    scores = score_heads(subject, items)
    axes = {"layer": range(subject.n_layers), "head": range(subject.n_heads)}
    return tidy(
        items, axes, flow=scores.head_flow, gather=scores.gather, aggregate=scores.aggregate
    )
