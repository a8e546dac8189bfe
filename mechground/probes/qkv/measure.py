"""Patch and zero each head's queries, keys and values, at every position."""

import numpy as np
import pandas as pd

from mechground.models.engine.network import HEAD_INPUTS
from mechground.models.subject import Subject
from mechground.probes.probe import SiteSettings
from mechground.probes.shared.scoring import (
    DEFAULTS,
    Case,
    contrasts_of,
    mean_bits,
    restoring,
    tidy,
    without_sources,
)
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import sample, with_aligned


def edit_head_inputs(
    subject: Subject, stimuli: Stimuli, settings: SiteSettings = DEFAULTS
) -> pd.DataFrame:
    """In bits: the gain `restored` when a `site` is patched from the match into the mismatch, and
    the `gain_lost` and the `cost` in match surprisal when it is zeroed.

    Where heads share keys and values, `head` numbers their group.
    """
    contrasts = with_aligned(contrasts_of(subject, stimuli, settings))
    contrasts, tables = sample(contrasts, settings.patching_prompts, settings.seed), []
    for site in HEAD_INPUTS:
        subject.require(site)
        shape = subject.n_layers, subject.heads_at(site)
        sets = [(), *(((layer, head),) for layer, head in np.ndindex(shape))]
        patched = np.stack(
            mean_bits(subject, site, (Case(sets, [restoring(c)]) for c in contrasts))
        )
        zeroed = np.stack(
            mean_bits(subject, site, (Case(sets, without_sources(c)) for c in contrasts))
        )
        bits = np.concatenate([patched, zeroed], axis=-1)
        mismatch, match, zeroed_mismatch = np.moveaxis(
            (bits[:, 1:] - bits[:, :1]).reshape(-1, *shape, 3), -1, 0
        )
        axes = {"layer": range(shape[0]), "head": range(shape[1])}
        changes = {"restored": -mismatch, "gain_lost": match - zeroed_mismatch, "cost": match}
        tables.append(tidy(contrasts, axes, site=site, **changes))
    return pd.concat(tables, ignore_index=True)
