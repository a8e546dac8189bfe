"""The `patch` command: which sites restore a clean answer, in any causal model."""

from pathlib import Path

import numpy as np
import pandas as pd

from mechground.core.errors import MechgroundError, unknown
from mechground.core.files import StrPath
from mechground.core.progress import log, progress
from mechground.models.load import load_subject
from mechground.models.subject import Subject
from mechground.models.tree import UnitSite
from mechground.probes.intervene import Edit, intervene
from mechground.probes.items import DEFAULTS, Item, all_items, chunks
from mechground.probes.patching.measure import SITES
from mechground.series.run import open_run
from mechground.stimuli import Pairs, load_pairs

_SMALLEST_DIFFERENCE_BITS = 1e-4


def _logit_difference(subject: Subject, site: UnitSite, edits: list[Edit]) -> np.ndarray:
    """logit(answer) − logit(foil), in bits; the unit cancels in the ratio."""
    bits = intervene(subject, site, edits)
    return bits[:, 1] - bits[:, 0]


def _effects(subject: Subject, items: list[Item], site: UnitSite) -> pd.DataFrame:
    subject.require(site)
    targets = {item: (item.answer, item.foils[0].answer) for item in items}
    clean = _logit_difference(subject, site, [Edit(i.prompt, targets[i]) for i in items])
    corrupt = _logit_difference(subject, site, [Edit(i.foils[0].prompt, targets[i]) for i in items])
    gap = (clean - corrupt).mean()
    if abs(gap) < _SMALLEST_DIFFERENCE_BITS:
        raise MechgroundError(
            "Clean and corrupt prompts give the same mean logit difference, so there is nothing to "
            "restore. Check that the corruption changes the answer."
        )
    if gap < 0:
        log.warning("the corrupt prompts favour the answer more than the clean ones do")
    lengths = {len(item.prompt) for item in items}
    places = range(subject.n_heads if site == "head" else max(lengths))
    if site != "head" and len(lengths) > 1:
        log.warning(
            "the pairs differ in length, so positions count back from the last, which is -1"
        )
        places = range(-max(lengths), 0)
    restored = np.zeros((subject.n_layers, len(places)))
    with progress("patching", len(items) * subject.n_layers, "layer") as bar:
        for layer in range(subject.n_layers):
            for chunk in chunks(list(items), len(places)):
                # Before the first token that differs, the runs are the same and the effect is zero.
                cells = [
                    (item, column, place)
                    for item in chunk
                    for column, place in enumerate(places)
                    if site == "head" or item.ground <= place + len(item.prompt) * (place < 0)
                ]
                edits = [
                    Edit(i.foils[0].prompt, targets[i], ((layer, p),), i.prompt)
                    for i, _, p in cells
                ]
                change = (
                    _logit_difference(subject, site, edits)
                    - corrupt[[i.index for i, _, _ in cells]]
                )
                np.add.at(restored[layer], [column for _, column, _ in cells], change)
                bar.update(len(chunk))
    names = ["layer", "head" if site == "head" else "position"]
    table = pd.MultiIndex.from_product([range(subject.n_layers), places], names=names).to_frame(
        index=False
    )
    return table.assign(effect=restored.ravel() / len(items) / gap)


def patch(
    model: StrPath | Subject,
    pairs: StrPath | Pairs,
    *,
    site: str = "head",
    device: str = "auto",
) -> pd.DataFrame:
    """One row a site: the share of the clean-minus-corrupt logit difference that is restored when
    its clean activation is put into the corrupt run, as a ratio of means over the pairs.

    `model` is a subject, a checkpoint, a run folder (its last checkpoint) or a hub name.
    """
    if site not in SITES:
        raise unknown("site", site, SITES)
    pairs = pairs if isinstance(pairs, Pairs) else load_pairs(pairs)
    if not isinstance(model, Subject):
        # A name whose first part is on disk is a mistyped path, and is not sent to the hub.
        local = Path(model).is_absolute() or Path(*Path(model).parts[:1]).exists()
        model = (
            open_run(model).subject(device=device) if local else load_subject(model, device=device)
        )
    return _effects(model, all_items(model, pairs, DEFAULTS), site)
