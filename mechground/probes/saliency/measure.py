"""Saliency flow (Wang et al., 2023), summed over each layer's heads."""

import pandas as pd

from mechground.models.subject import Subject
from mechground.probes.probe import Sample
from mechground.probes.shared.flows import flow_sample, score_heads
from mechground.probes.shared.scoring import DEFAULTS, tidy
from mechground.stimuli import Stimuli


def saliency_flow(subject: Subject, stimuli: Stimuli, settings: Sample = DEFAULTS) -> pd.DataFrame:
    """For each layer, give flow = |Σ_heads A ⊙ ∂L/∂A| at the entry (last position, ground)."""
    contrasts = flow_sample(subject, stimuli, settings)
    flow = score_heads(subject, contrasts).layer_flow
    return tidy(contrasts, {"layer": range(subject.n_layers)}, flow=flow)
