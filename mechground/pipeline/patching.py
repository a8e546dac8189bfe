"""The `patch` command: which sites restore a clean answer, in any causal model."""

import numpy as np
import pandas as pd

from mechground.core.errors import MechgroundError, unknown
from mechground.core.files import StrPath
from mechground.core.progress import log, progress
from mechground.models.engine import Bits, Edit, surprisal
from mechground.models.subject import Subject
from mechground.models.tree import UnitSite
from mechground.probes.patching.measure import SITES, positions_from
from mechground.probes.scoring import in_chunks
from mechground.series.opening import open_model
from mechground.stimuli import Pairs, load_pairs
from mechground.stimuli.contrasts import Contrast
from mechground.stimuli.renderers.pairs import note_lines, pair_contrasts

_SMALLEST_DIFFERENCE_BITS = 1e-4


def _logit_differences(subject: Subject, site: UnitSite, edits: list[Edit]) -> Bits:
    """log P(answer) − log P(foil), in bits; the unit cancels in the ratio."""
    bits = surprisal(subject, edits, site)
    return bits[:, 1] - bits[:, 0]


def _patch(contrast: Contrast, site: UnitSite, layer: int, place: int) -> Edit:
    """It has no units where the two runs are the same, or the prompt lacks that position."""
    match, targets = contrast.match, (contrast.match.target, contrast.rival)
    position = place + len(match.prompt) * (place < 0)
    longer = match._replace(target=max(targets, key=len))
    corrupt, seen = contrast.mismatches[0].prompt, max(0, position + 1)
    units = positions_from(longer, position) if corrupt[:seen] != match.prompt[:seen] else ()
    patched = tuple((layer, unit) for unit in ([place] if site == "head" else units))
    return Edit(corrupt, targets, patched, match.prompt)


def _effects(subject: Subject, contrasts: list[Contrast], site: UnitSite) -> pd.DataFrame:
    subject.require(site)
    edits = [
        Edit(example.prompt, (example.target, c.rival))
        for c in contrasts
        for example in (c.match, *c.mismatches)
    ]
    clean, corrupt = _logit_differences(subject, site, edits).reshape(-1, 2).T
    gap = (clean - corrupt).mean()
    if abs(gap) < _SMALLEST_DIFFERENCE_BITS:
        raise MechgroundError(
            "Clean and corrupt prompts give the same mean logit difference, so there is nothing to "
            "restore. Check that the corruption changes the answer."
        )
    if gap < 0:
        log.warning("the corrupt prompts favour the answer more than the clean ones do")
    lengths = {len(contrast.match.prompt) for contrast in contrasts}
    places = range(subject.n_heads if site == "head" else max(lengths))
    if site != "head" and len(lengths) > 1:
        log.warning(
            "the pairs differ in length, so positions count back from the last, which is -1"
        )
        places = range(-max(lengths), 0)
    restored = np.zeros((subject.n_layers, len(places)))
    with progress("patching", len(contrasts) * subject.n_layers, "layer") as bar:
        for layer in range(subject.n_layers):
            jobs = (
                (row, [_patch(contrast, site, layer, place) for place in places])
                for row, contrast in enumerate(contrasts)
            )
            for rows, edits in in_chunks(jobs):
                found = _logit_differences(subject, site, edits) - corrupt[rows].repeat(len(places))
                changes = np.where([bool(edit.units) for edit in edits], found, 0)
                restored[layer] += changes.reshape(len(rows), -1).sum(0)
                bar.update(len(rows))
    names = ["layer", "head" if site == "head" else "position"]
    cells = pd.MultiIndex.from_product([range(subject.n_layers), places], names=names)
    return cells.to_frame(index=False).assign(effect=restored.ravel() / len(contrasts) / gap)


def patch(
    model: StrPath | Subject,
    pairs: StrPath | Pairs,
    *,
    site: str = "head",
    device: str = "auto",
) -> pd.DataFrame:
    """One row a site: the share of the clean-minus-corrupt logit difference that is restored when
    its clean activation is put into the corrupt run, as a ratio of means over the pairs.

    `model` is a subject, a checkpoint, a run folder (its last checkpoint) or a hub name. A pair
    whose prompts differ in length is left out, with a warning.
    """
    if site not in SITES:
        raise unknown("site", site, SITES)
    pairs = pairs if isinstance(pairs, Pairs) else load_pairs(pairs)
    subject = open_model(model).subject(device=device)
    contrasts = pair_contrasts(subject, pairs)
    unequal = [contrast for contrast in contrasts if not contrast.aligned]
    if len(unequal) == len(contrasts):
        first = unequal[0]
        raise MechgroundError(
            f"{pairs.name}, line {pairs.pairs[0].line}: clean has {len(first.match.prompt)} tokens "
            f"and corrupt {len(first.mismatches[0].prompt)}. Reword one so that their positions "
            "line up."
        )
    counted = f"{len(unequal)} of {len(contrasts)} pairs are left out"
    note_lines(pairs, unequal, f"clean and corrupt differ in length, so {counted}.")
    return _effects(subject, [contrast for contrast in contrasts if contrast.aligned], site)
