"""Where in a picture the ground lies: blank the object, and compare saliency with its box."""

import math

import numpy as np
import pandas as pd
from einops import reduce

from mechground.core.errors import NotApplicable
from mechground.models.subject import Subject
from mechground.probes.items import DEFAULTS, all_items, labels, sample
from mechground.probes.saliency.measure import flow_batches
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Pairs, Stimuli
from mechground.vision.boxes import box_mask


def _pictured(stimuli: Stimuli | Pairs) -> Stimuli:
    if isinstance(stimuli, Pairs) or stimuli.pictures is None:
        raise NotApplicable("these stimuli have no pictures")
    return stimuli


def blank_objects(
    subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings = DEFAULTS
) -> pd.DataFrame:
    """The rise in the word's surprisal, in bits, when pixels are blanked before encoding:
    `gain` for the object's boxes, and `control` for as many pixels elsewhere.
    """
    boxed = _pictured(stimuli).boxed
    if boxed is None or boxed.pictures is None:
        raise NotApplicable("no boxes were given with --annotations")
    items, prompts = all_items(subject, boxed, settings), []
    for item in items:
        foils = [
            subject.encode_picture(boxed.pictures.features[n])
            for n in boxed.contexts[item.index].foil_images
        ]
        prompts += [item.prompt, *(patches + item.prompt[item.span :] for patches in foils)]
    answers = np.repeat([[item.answer] for item in items], 3, axis=0)
    match, blanked, control = subject.surprisal_bits(prompts, answers).reshape(-1, 3).T
    return pd.DataFrame(map(labels, items)).assign(
        match=match, gain=blanked - match, control=control - match
    )


def patch_saliency(
    subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings = DEFAULTS
) -> pd.DataFrame:
    """`shares` is each patch's share of Σ_layers |Σ_heads A ⊙ ∂L/∂A| at the last position.

    With boxes, `inside` is the share within them, a patch counting as far as they cover it, and
    `area` is their share of the picture: what `inside` would be if saliency were even.
    """
    stimuli = _pictured(stimuli)
    chosen = stimuli.boxed or stimuli
    assert chosen.pictures is not None
    items = all_items(subject, chosen, settings)
    items = items if stimuli.boxed else sample(items, settings.prompts, settings.seed)
    rows = []
    for row, flow in flow_batches(subject, items):
        item = items[row]
        by_patch = np.abs(flow[:, :, -1, : item.span].sum(1)).sum(0)
        shares = by_patch / max(by_patch.sum(), np.finfo(float).tiny)
        covered = np.full(item.span, np.nan)
        if boxes := chosen.contexts[item.index].boxes:
            grid = math.isqrt(item.span)
            mask = box_mask(boxes, chosen.pictures.side // grid * grid).astype(float)
            covered = reduce(mask, "(r y) (c x) -> (r c)", "mean", r=grid, c=grid)
        rows.append(
            labels(item) | {"inside": shares @ covered, "area": covered.mean(), "shares": shares}
        )
    return pd.DataFrame(rows).sort_values("item", ignore_index=True)
