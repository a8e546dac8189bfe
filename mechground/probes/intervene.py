"""Run many interventions together: each row of a batch has its own units replaced."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from mechground.models.subject import Prompt, Subject
from mechground.models.tree import Replacement, UnitSite

Units = tuple[tuple[int, int], ...]  # (layer, head), or for other sites (layer, position)


class Edit(NamedTuple):
    """Score `targets` after `prompt`, with `units` taken from a run on `source`, or else filled."""

    prompt: Prompt
    targets: tuple[int, ...]
    units: Units = ()
    source: Prompt | None = None


def _batch_bits(
    subject: Subject, site: UnitSite, edits: list[Edit], fill: Sequence[Tensor] | None
) -> NDArray[np.float64]:
    """The sources run in the same batch, after the edits."""
    donors = dict.fromkeys(edit.source for edit in edits if edit.source and edit.units)
    rows = {source: row for row, source in enumerate(donors, len(edits))}
    prompts = [*(edit.prompt for edit in edits), *rows]
    width = subject.n_heads if site == "head" else len(prompts[0])
    mask = np.zeros((subject.n_layers + 1, len(prompts), width), bool)
    cells = [(layer, row, unit) for row, edit in enumerate(edits) for layer, unit in edit.units]
    mask[tuple(np.array(cells, int).reshape(-1, 3).T)] = True
    sources = [
        *(rows.get(edit.source or (), row) for row, edit in enumerate(edits)),
        *rows.values(),
    ]
    change = Replacement(site, mask, np.array(sources) if rows else None, fill)
    targets = np.array([edit.targets for edit in edits] + [edits[0].targets] * len(rows))
    return subject.batch_bits(prompts, targets, change)[: len(edits)]


def intervene(
    subject: Subject, site: UnitSite, edits: Sequence[Edit], fill: Sequence[Tensor] | None = None
) -> NDArray[np.float64]:
    """Surprisal in bits, as (edit, target). An edit that is asked for twice is run once.

    Either every edit with units has a source or none has. Without sources, units are set to their
    layer's `fill`, by default zero. A head is replaced at every position.
    """
    subject.require(site)
    # Prompts that begin alike go into one batch, where they share their work.
    ordered = sorted(dict.fromkeys(edits), key=lambda edit: edit.prompt)
    bits = np.empty((len(ordered), len(edits[0].targets) if edits else 1))
    for rows, own in subject.in_batches(
        [len(edit.prompt) for edit in ordered],
        lambda rows: _batch_bits(subject, site, [ordered[row] for row in rows], fill),
    ):
        bits[rows] = own
    place = {edit: row for row, edit in enumerate(ordered)}
    return bits[[place[edit] for edit in edits]]
