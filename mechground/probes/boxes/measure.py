"""Where in a picture the ground lies: blank the object, and compare saliency with its box."""

import math

import numpy as np
import pandas as pd
from einops import reduce

from mechground.core.errors import NotApplicable
from mechground.models.subject import Subject
from mechground.probes.probe import Foils, Sample
from mechground.probes.saliency.measure import match_flows
from mechground.probes.scoring import DEFAULTS, Case, contrasts_of, labels, mean_bits
from mechground.stimuli import AnyStimuli, Stimuli
from mechground.stimuli.contrasts import sample
from mechground.vision.boxes import box_mask


def _pictured(stimuli: AnyStimuli) -> Stimuli:
    if not isinstance(stimuli, Stimuli) or stimuli.pictures is None:
        raise NotApplicable("these stimuli have no pictures")
    return stimuli


def blank_objects(
    subject: Subject, stimuli: AnyStimuli, settings: Foils = DEFAULTS
) -> pd.DataFrame:
    """The rise in the word's surprisal, in bits, when pixels are blanked before encoding:
    `gain` for the object's boxes, and `control` for as many pixels elsewhere.
    """
    boxed = _pictured(stimuli).boxed
    if boxed is None or boxed.pictures is None:
        raise NotApplicable("no boxes were given with --annotations")
    contrasts = contrasts_of(subject, boxed, settings)
    shown = (
        [c.match, *(c.frame.example(foil, c.match.target) for foil in c.foils)] for c in contrasts
    )
    cases = (Case([()], [[(example, None)] for example in examples]) for examples in shown)
    match, blanked, control = np.concatenate(mean_bits(subject, "resid", cases)).T
    return pd.DataFrame(map(labels, contrasts)).assign(
        match=match, gain=blanked - match, control=control - match
    )


def patch_saliency(
    subject: Subject, stimuli: AnyStimuli, settings: Sample = DEFAULTS
) -> pd.DataFrame:
    """`shares` is each patch's share of Σ_layers |Σ_heads A ⊙ ∂L/∂A| at the last position.

    With boxes, `inside` is the share within them, a patch counting as far as they cover it, and
    `area` is their share of the picture: what `inside` would be if saliency were even.
    """
    stimuli = _pictured(stimuli)
    chosen = stimuli.boxed or stimuli
    assert chosen.pictures is not None
    contrasts = contrasts_of(subject, chosen, settings)
    contrasts = contrasts if stimuli.boxed else sample(contrasts, settings.prompts, settings.seed)
    rows = []
    for contrast, flow in zip(contrasts, match_flows(subject, contrasts), strict=True):
        patches = len(contrast.match.ground)
        by_patch = np.abs(flow.from_ground[..., :patches].sum(1)).sum(0)
        shares = by_patch / max(by_patch.sum(), np.finfo(float).tiny)
        covered = np.full(patches, np.nan)
        if boxes := chosen.contexts[contrast.index].boxes:
            grid = math.isqrt(patches)
            mask = box_mask(boxes, chosen.pictures.side // grid * grid).astype(float)
            covered = reduce(mask, "(r y) (c x) -> (r c)", "mean", r=grid, c=grid)
        found = {"inside": shares @ covered, "area": covered.mean(), "shares": shares}
        rows.append(labels(contrast) | found)
    return pd.DataFrame(rows)
