"""Grounding information gain, equation 1 of Wu et al."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mechground.models.subject import Subject
from mechground.probes.probe import Sample, Seeded
from mechground.probes.shared.gain import gain_of_stimuli
from mechground.probes.shared.scoring import (
    DEFAULTS,
    Case,
    contrasts_of,
    mean_bits,
    tidy,
    without_sources,
)
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import sample

_ROUNDING_PROMPTS = 40


def grounding_gain(subject: Subject, stimuli: Stimuli, settings: Seeded = DEFAULTS) -> pd.DataFrame:
    """For word v in context c, in bits, with every other word u as a foil:

        gain = mean over u of s(v | c, u's referent)  −  s(v | c, v's referent)

    `near_gain` uses only the foils of v's category, and `no_env` drops the scene. With pictures,
    the foils are all of the context's other pictures. A row's own mismatch, or a pair's corrupt
    prompt, is its only foil.

    `accuracy` is the share of its foils after which the word is less likely, a tie counting half.
    `rank` is the word's place among all the test words after its match; 1 is the likeliest.
    """
    return gain_of_stimuli(subject, stimuli, settings.seed)


def rounding_error(subject: Subject, stimuli: Stimuli, settings: Sample) -> pd.DataFrame:
    """Each sampled prompt's gain in the subject's arithmetic, minus its gain in float32."""
    size = min(settings.prompts, _ROUNDING_PROMPTS)
    contrasts = sample(contrasts_of(subject, stimuli, settings), size, settings.seed)
    cases = [Case([()], without_sources(contrast)) for contrast in contrasts]
    narrow, exact = (
        np.diff(np.concatenate(mean_bits(each, "resid", cases)))[:, 0]
        for each in (subject, replace(subject, dtype="float32"))
    )
    return tidy(contrasts, {"dtype": [subject.dtype]}, error=(narrow - exact)[:, None])
