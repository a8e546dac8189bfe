"""Gain in every condition."""

import numpy as np
import pandas as pd

from mechground.core.errors import NotApplicable, note
from mechground.models.subject import Subject
from mechground.probes.probe import Seeded
from mechground.probes.shared.gain import gain_of_stimuli
from mechground.probes.shared.scoring import DEFAULTS
from mechground.stimuli.base import Stimuli


def gain_by_condition(
    subject: Subject, stimuli: Stimuli, settings: Seeded = DEFAULTS
) -> pd.DataFrame:
    """The rows of `grounding_gain` for each `condition` in turn. Foils never cross conditions.

    `row` counts a word's rows within its condition, from 0. Rows with one word and `row` are a
    pair.
    """
    if not stimuli.conditions:
        raise NotApplicable("the stimuli have no column `condition`")
    tables = []
    for name in stimuli.conditions:
        chosen = stimuli if name == stimuli.condition else stimuli.in_condition(name)
        try:
            tables.append(gain_of_stimuli(subject, chosen, settings.seed).assign(condition=name))
        except NotApplicable as reason:
            note(f"The condition “{name}” is not measured: {reason}.")
    if not tables:
        raise NotApplicable("no condition can be measured")
    table = pd.concat(tables, ignore_index=True)
    return table.assign(row=np.take(stimuli.ordinals(), table["item"]))
