"""Saliency flow (Wang et al., 2023).

A head's flow is A ⊙ ∂L/∂A, where A is its token-mixing matrix and L is the target's cross-entropy
in nats. Entry (i, j) is the flow from position j to position i. A ground that spans several
positions sums over them. So does `last`, for a target of several tokens: it is every position
that predicts one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mechground.core.errors import NotApplicable, note
from mechground.models.engine import Bits, Flow, flows
from mechground.models.examples import Example
from mechground.models.subject import Subject
from mechground.probes.probe import Foils, Sample
from mechground.probes.scoring import DEFAULTS, contrasts_of, tidy
from mechground.stimuli import AnyStimuli
from mechground.stimuli.contrasts import Contrast, sample


class Scores(NamedTuple):
    layer_flow: Bits  # contrast, layer
    flow: Bits  # contrast, layer, head, as are the rest
    gather: Bits
    aggregate: Bits
    sink: Bits


def match_flows(subject: Subject, contrasts: Sequence[Contrast]) -> list[Flow]:
    """In a sweep, all probes share one backward pass for each match."""
    known: dict[Example, Flow] = subject.remembered("flows", dict)
    new = [match for match in dict.fromkeys(c.match for c in contrasts) if match not in known]
    known.update(zip(new, flows(subject, new), strict=True))
    return [known[contrast.match] for contrast in contrasts]


def score_heads(subject: Subject, contrasts: Sequence[Contrast]) -> Scores:
    rows = []
    for from_ground, into_ground, total, sink in match_flows(subject, contrasts):
        flow, total = np.abs(from_ground).sum(-1), total.clip(min=np.finfo(float).tiny)
        by_layer = np.abs(from_ground.sum(1)).sum(-1)
        rows.append((by_layer, flow, into_ground / total, flow / total, sink))
    return Scores(*map(np.stack, zip(*rows, strict=True)))


def flow_contrasts(subject: Subject, stimuli: AnyStimuli, settings: Foils) -> list[Contrast]:
    """Those whose ground is not the last position, nor reaches it through a convolution alone."""
    subject.require("mixing")
    contrasts = contrasts_of(subject, stimuli, settings)
    gap = subject.spread + 1 if subject.spread else 0
    kept = [c for c in contrasts if len(c.match.prompt) - c.match.ground.stop > gap]
    reason = f"fewer than {gap} tokens between the ground and" if gap else "the ground at"
    if not kept:
        raise NotApplicable(f"every prompt has {reason} the last position")
    if len(kept) < len(contrasts):
        note(
            f"Flow is not measured on {len(contrasts) - len(kept)} prompts with {reason} the last "
            "position."
        )
    return kept


def flow_sample(subject: Subject, stimuli: AnyStimuli, settings: Sample) -> list[Contrast]:
    return sample(flow_contrasts(subject, stimuli, settings), settings.prompts, settings.seed)


def saliency_flow(
    subject: Subject, stimuli: AnyStimuli, settings: Sample = DEFAULTS
) -> pd.DataFrame:
    """Per layer, flow = |Σ_heads A ⊙ ∂L/∂A| at the entry (last position, ground)."""
    contrasts = flow_sample(subject, stimuli, settings)
    flow = score_heads(subject, contrasts).layer_flow
    return tidy(contrasts, {"layer": range(subject.n_layers)}, flow=flow)
