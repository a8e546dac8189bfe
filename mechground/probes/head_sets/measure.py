"""The k heads with most flow from the ground to the last position, against random ones."""

import pandas as pd

from mechground.models.subject import Subject
from mechground.probes.probe import Controls
from mechground.probes.shared.controls import in_first_half, with_controls
from mechground.probes.shared.flows import choosing_flow, flow_sample, leading_heads
from mechground.probes.shared.scoring import DEFAULTS, Case, as_they_are, mean_bits, restoring
from mechground.stimuli import Stimuli


def top_head_sets(
    subject: Subject, stimuli: Stimuli, settings: Controls = DEFAULTS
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
            contrast.table_labels()
            | {"k": k, "chosen": choice.describe()["chosen"], "gain": gain[0]}
            | {"gain_lost": gain[0] - gain[1], "control": gain[0] - gain[2]}
            | {"cost": match[1] - match[0], "control_cost": match[2] - match[0]}
            | {"restored": unpatched - chosen, "control_restored": unpatched - control}
        )
    return pd.DataFrame(rows)
