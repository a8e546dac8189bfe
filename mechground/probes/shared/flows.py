"""Saliency flow (Wang et al., 2023).

A head's flow is A ⊙ ∂L/∂A, where A is its token-mixing matrix and L is the target's cross-entropy
in nats. Entry (i, j) is the flow from position j to position i. A ground that spans several
positions sums over them. So does `last`, for a target of several tokens: it is every position
that predicts one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mechground.core.errors import NotApplicable, note
from mechground.models.engine.examples import Example
from mechground.models.engine.scoring import Bits, Flow, flows
from mechground.models.subject import Subject
from mechground.probes.probe import Foils, Sample
from mechground.probes.shared.scoring import contrasts_of
from mechground.stimuli.base import Stimuli
from mechground.stimuli.contrasts import Contrast, sample


class Scores(NamedTuple):
    layer_flow: Bits  # by contrast and layer
    flow: Bits  # by contrast, layer and head, as are the fields below
    gather: Bits
    aggregate: Bits
    sink: Bits


def match_flows(subject: Subject, contrasts: Sequence[Contrast]) -> list[Flow]:
    """Give each match's flows. In a sweep, all probes share one backward pass for each."""
    cache: dict[Example, Flow] = subject.cached("flows", dict)
    new = [match for match in dict.fromkeys(c.match for c in contrasts) if match not in cache]
    cache.update(zip(new, flows(subject, new), strict=True))
    return [cache[contrast.match] for contrast in contrasts]


def score_heads(subject: Subject, contrasts: Sequence[Contrast]) -> Scores:
    """Compute the scores that `head_roles` and `saliency_flow` define."""
    rows = []
    for from_ground, into_ground, total, sink in match_flows(subject, contrasts):
        flow, total = np.abs(from_ground).sum(-1), total.clip(min=np.finfo(float).tiny)
        by_layer = np.abs(from_ground.sum(1)).sum(-1)
        rows.append((by_layer, flow, into_ground / total, flow / total, sink))
    return Scores(*map(np.stack, zip(*rows, strict=True)))


def flow_contrasts(subject: Subject, stimuli: Stimuli, settings: Foils) -> list[Contrast]:
    """Keep the contrasts whose ground is too far from the end for a convolution to reach it."""
    subject.require("mixing")
    contrasts = contrasts_of(subject, stimuli, settings)
    gap = subject.sites.convolution_reach + 1 if subject.sites.convolution_reach else 0
    kept = [c for c in contrasts if len(c.match.prompt) - 1 - c.match.ground[-1] > gap]
    reason = f"fewer than {gap} tokens between the ground and" if gap else "the ground at"
    if not kept:
        raise NotApplicable(f"every prompt has {reason} the last position")
    if len(kept) < len(contrasts):
        note(
            f"Flow is not measured on {len(contrasts) - len(kept)} prompts with {reason} the last "
            "position."
        )
    return kept


def flow_sample(subject: Subject, stimuli: Stimuli, settings: Sample) -> list[Contrast]:
    return sample(flow_contrasts(subject, stimuli, settings), settings.prompts, settings.seed)
