"""The k heads with most flow from the ground to the last position, against random ones."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mechground.core.errors import NotApplicable
from mechground.models.engine import Bits
from mechground.models.subject import Subject
from mechground.probes.controls import in_first_half, with_controls
from mechground.probes.probe import Controls
from mechground.probes.saliency.measure import flow_sample, score_heads
from mechground.probes.scoring import DEFAULTS, Case, as_they_are, labels, mean_bits, restoring
from mechground.stimuli import AnyStimuli
from mechground.stimuli.contrasts import Contrast

SIZES = (1, 2, 4, 8)


def leading_heads(flow: Bits, k: int) -> NDArray[np.bool_]:
    """A mask of the k heads of most `flow` (layer, head), with at most half of any layer."""
    rank_in_layer = (-flow).argsort(axis=1, kind="stable").argsort(axis=1)
    allowed = np.where(rank_in_layer < flow.shape[1] // 2, flow, -np.inf)
    chosen = np.zeros(flow.size, bool)
    chosen[(-allowed).argsort(axis=None, kind="stable")[:k]] = True
    return chosen.reshape(flow.shape)


def choosing_flow(
    subject: Subject, contrasts: Sequence[Contrast], seed: int
) -> tuple[Bits, list[int]]:
    """Each head's mean flow on the first half of the words, and the sizes of set that fit."""
    choosing = in_first_half(contrasts, seed)
    sizes = [k for k in SIZES if k <= subject.n_layers * (subject.n_heads // 2)]
    if not sizes or not choosing.any():
        raise NotApplicable("head sets need two heads in a layer, and two words")
    return score_heads(subject, contrasts).flow[choosing].mean(0), sizes


def top_head_sets(
    subject: Subject, stimuli: AnyStimuli, settings: Controls = DEFAULTS
) -> pd.DataFrame:
    """Heads are chosen on one half of the words. The rows are for the other half. All in bits:

    `gain_lost` and `cost`: the fall in gain and the rise in match surprisal when they are zeroed.
    `restored`: the fall in mismatch surprisal when they are patched in from the match.
    `control`, `control_cost` and `control_restored`: the same for other heads of the same layers.
    """
    subject.require("head")
    contrasts = flow_sample(subject, stimuli, settings)
    choosing = in_first_half(contrasts, settings.seed)
    flow, sizes = choosing_flow(subject, contrasts, settings.seed)
    masks = {k: leading_heads(flow, k) for k in sizes}
    tests = [
        (contrast, k, with_controls(mask, contrast, settings))
        for contrast, chosen_on in zip(contrasts, choosing, strict=True)
        if not chosen_on
        for k, mask in masks.items()
    ]
    zeroed = mean_bits(subject, "head", (Case(ch.sets, as_they_are(c)) for c, _, ch in tests))
    patched = mean_bits(subject, "head", (Case(ch.sets, [restoring(c)]) for c, _, ch in tests))
    rows = []
    for (contrast, k, choice), bits, mismatch in zip(tests, zeroed, patched, strict=True):
        match, gain = choice.means(bits[:, 0]), choice.means(bits[:, 1] - bits[:, 0])
        unpatched, chosen, control = choice.means(mismatch[:, 0])
        rows.append(
            labels(contrast)
            | {"k": k, "chosen": choice.describe()["chosen"], "gain": gain[0]}
            | {"gain_lost": gain[0] - gain[1], "control": gain[0] - gain[2]}
            | {"cost": match[1] - match[0], "control_cost": match[2] - match[0]}
            | {"restored": unpatched - chosen, "control_restored": unpatched - control}
        )
    return pd.DataFrame(rows)
