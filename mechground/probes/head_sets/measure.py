"""Test sets of heads against random ones. shared/experiment.py explains the columns."""

from functools import partial

import pandas as pd

from mechground.core.head_names import Head, dotted, read_heads
from mechground.models.engine.scoring import Bits
from mechground.models.subject import Subject
from mechground.probes.head_sets import NamedSet
from mechground.probes.probe import Controls
from mechground.probes.shared.controls import MOST_OPPOSING, set_sizes, top_set
from mechground.probes.shared.experiment import against_controls, zeroed_and_patched
from mechground.probes.shared.ranking import head_sample, held_out_sets, mean_effects
from mechground.probes.shared.scoring import DEFAULTS
from mechground.stats.judgement import EVIDENCE_BITS
from mechground.stimuli import Stimuli


def top_head_sets(
    subject: Subject, stimuli: Stimuli, settings: Controls = DEFAULTS
) -> pd.DataFrame:
    """The `k` heads with the highest effect are zeroed, and patched into the mismatch.

    Each prompt gets the heads that were `chosen` on other words and other contexts.
    `leading` is the set that all the words together would choose, in the order of the ranking.
    """
    subject.require("head")
    subject, sizes = subject.with_cache(), set_sizes(subject.n_layers, subject.n_heads)
    choices = (partial(top_set, k=k) for k in sizes)
    tests = [t for choose in choices for t in held_out_sets(subject, stimuli, settings, choose)]
    overall = mean_effects(subject, stimuli, settings)
    table = zeroed_and_patched(subject, tests)
    return table.assign(leading=table["k"].map({k: dotted(top_set(overall, k)) for k in sizes}))


def _opposing(effects: Bits) -> list[Head]:
    return [head for head in top_set(-effects, MOST_OPPOSING) if effects[head] < -EVIDENCE_BITS]


def opposing_heads(
    subject: Subject, stimuli: Stimuli, settings: Controls = DEFAULTS
) -> pd.DataFrame:
    """Test the heads with the most negative effect, as `top_head_sets` does. There may be none."""
    return zeroed_and_patched(subject, held_out_sets(subject, stimuli, settings, _opposing))


def named_heads(subject: Subject, stimuli: Stimuli, settings: NamedSet) -> pd.DataFrame:
    """Test the set that the user named, on every sampled prompt."""
    subject.require_heads(heads := read_heads(settings.heads))
    contrasts = head_sample(subject, stimuli, settings)
    return zeroed_and_patched(subject, against_controls(subject, heads, contrasts, settings))
