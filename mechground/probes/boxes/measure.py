"""Where in a picture the ground lies: blank the object, and compare saliency with its box."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mechground.core.errors import NotApplicable
from mechground.models.engine.scoring import Bits
from mechground.models.subject import Subject
from mechground.probes.probe import Foils, Sample
from mechground.probes.shared.flows import match_flows
from mechground.probes.shared.ranking import leading_heads
from mechground.probes.shared.scoring import DEFAULTS, Case, contrasts_of, mean_bits
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast, sample
from mechground.vision.boxes import box_mask, covered, grid_of


def _pictured(stimuli: Stimuli) -> Stimuli:
    if "pictures" not in stimuli.traits:
        raise NotApplicable("these stimuli have no pictures")
    return stimuli


def blank_objects(subject: Subject, stimuli: Stimuli, settings: Foils = DEFAULTS) -> pd.DataFrame:
    """The rise in the word's surprisal, in bits, when pixels are blanked before encoding:
    `gain` for the object's boxes, and `control` for as many pixels elsewhere.
    """
    boxed = _pictured(stimuli).boxed
    if boxed is None:
        raise NotApplicable("no boxes were given, with --annotations or in a box column")
    contrasts = contrasts_of(subject, boxed, settings)
    shown = (
        [c.match, *(c.frame.example(foil, c.match.target) for foil in c.foils)] for c in contrasts
    )
    cases = (Case([()], [[(example, None)] for example in examples]) for examples in shown)
    match, blanked, control = np.concatenate(mean_bits(subject, "resid", cases)).T
    return pd.DataFrame(map(Contrast.table_labels, contrasts)).assign(
        match=match, gain=blanked - match, control=control - match
    )


class _PictureFlow(NamedTuple):
    """The saliency on one match, for each patch of its picture."""

    contrast: Contrast
    flow: Bits  # layer, head, patch: signed, into the positions that predict the word
    covered: Bits  # each patch's share that lies in the boxes; NaN without boxes

    def row(self, saliency: Bits) -> dict[str, Any]:
        shares = saliency / max(saliency.sum(), np.finfo(float).tiny)
        inside = shares @ self.covered if shares.any() else np.nan  # a window may end short of it
        found = {"inside": inside, "area": self.covered.mean(), "shares": shares}
        return self.contrast.table_labels() | found


def _picture_flows(subject: Subject, stimuli: Stimuli, settings: Sample) -> Iterator[_PictureFlow]:
    """The flows for every boxed object, or for a sample of the prompts if there are no boxes."""
    stimuli = _pictured(stimuli)
    chosen = stimuli.boxed or stimuli
    assert chosen.pictures is not None
    contrasts = contrasts_of(subject, chosen, settings)
    contrasts = contrasts if stimuli.boxed else sample(contrasts, settings.prompts, settings.seed)
    for contrast, flow in zip(contrasts, match_flows(subject, contrasts), strict=True):
        assert contrast.cells is not None
        # The tiles of a split picture have words between them.
        patches = np.flatnonzero(np.take(contrast.match.prompt, contrast.match.ground) < 0)
        inside = np.full(len(patches), np.nan)
        if boxes := chosen.contexts[contrast.index].boxes:
            grid = math.isqrt(len(patches))  # so that a square grid's cells are whole pixels
            inside = covered(contrast.cells, box_mask(boxes, chosen.pictures.side // grid * grid))
        yield _PictureFlow(contrast, flow.from_ground[..., patches], inside)


def patch_saliency(subject: Subject, stimuli: Stimuli, settings: Sample = DEFAULTS) -> pd.DataFrame:
    """`shares` is each patch's share of Σ_layers |Σ_heads A ⊙ ∂L/∂A| at the last position.

    With boxes, `inside` is the share within them, a patch counting as far as they cover it, and
    `area` is their share of the picture: what `inside` would be if saliency were even. `cells` has
    each patch's left, top, right and bottom, as shares of the picture's width and height.
    """
    return pd.DataFrame(
        picture.row(np.abs(picture.flow.sum(1)).sum(0))
        | {"cells": np.asarray(picture.contrast.cells).ravel()}
        for picture in _picture_flows(subject, stimuli, settings)
    )


def head_boxes(subject: Subject, stimuli: Stimuli, settings: Sample = DEFAULTS) -> pd.DataFrame:
    """As `patch_saliency`, for each leading head, in the order of the ranking.

    Objects tend to lie in the middle, and a head may too. So `usual` is the share that these boxes
    would hold of the head's mean saliency on the other pictures that have the same grid.
    """
    pictures = list(_picture_flows(subject, stimuli, settings))
    heads = leading_heads(subject, stimuli, settings)
    rows, grids = [], [grid_of(np.asarray(picture.contrast.cells)) for picture in pictures]
    for rank, (layer, head) in enumerate(heads, 1):
        found = [picture.row(np.abs(picture.flow[layer, head])) for picture in pictures]
        for picture, row, grid in zip(pictures, found, grids, strict=True):
            others = [
                other["shares"]
                for other, other_grid in zip(found, grids, strict=True)
                if other["context"] != row["context"] and other_grid == grid
            ]
            usual = np.mean(others, axis=0) @ picture.covered if others else np.nan
            rows.append(row | {"layer": layer, "head": head, "rank": rank, "usual": usual})
    return pd.DataFrame(rows)
