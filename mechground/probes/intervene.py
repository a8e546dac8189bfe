"""Run many interventions together: each row of a batch has its own units replaced."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor

from mechground.models.subject import Hooks, Prompt, Subject

Units = tuple[tuple[int, int], ...]  # (layer, head), or for other sites (layer, position)
UnitSite = Literal["head", "resid", "mlp"]


class Edit(NamedTuple):
    """Score `targets` after `prompt`, with `units` taken from a run on `source`, or else filled."""

    prompt: Prompt
    targets: tuple[int, ...]
    units: Units = ()
    source: Prompt | None = None


def _hooks(
    subject: Subject, site: UnitSite, edits: list[Edit], fill: Sequence[Tensor] | None
) -> Hooks:
    cells = [(layer, row, unit) for row, edit in enumerate(edits) for layer, unit in edit.units]
    if not cells:
        return {}
    width = subject.n_heads if site == "head" else len(edits[0].prompt)
    mask = torch.zeros(subject.n_layers + 1, len(edits), width, dtype=torch.bool)
    mask[tuple(torch.tensor(cells).T)] = True
    layout = "l b head -> l b 1 head 1" if site == "head" else "l b pos -> l b pos 1"
    mask = rearrange(mask, layout).to(subject.device)
    sources = {s: i for i, s in enumerate(dict.fromkeys(e.source for e in edits if e.source))}
    stored = subject.read(list(sources), site) if sources else []
    rows = [sources.get(edit.source or (), 0) for edit in edits]

    def replace(layer: int, activation: Tensor) -> Tensor:
        value = stored[layer][rows] if stored else fill[layer] if fill else 0.0
        return torch.where(mask[layer], value, activation)

    return {(site, layer): partial(replace, layer) for layer in {cell[0] for cell in cells}}


def intervene(
    subject: Subject, site: UnitSite, edits: Sequence[Edit], fill: Sequence[Tensor] | None = None
) -> NDArray[np.float64]:
    """Surprisal in bits, as (edit, target). An edit that is asked for twice is run once.

    Either every edit with units has a source or none has. Without sources, units are set to their
    layer's `fill`, by default zero. A head is replaced at every position.
    """
    subject.require(site)
    distinct = {edit: i for i, edit in enumerate(dict.fromkeys(edits))}
    ordered = list(distinct)
    bits = subject.surprisal_bits(
        [edit.prompt for edit in ordered],
        [edit.targets for edit in ordered],
        lambda rows: _hooks(subject, site, [ordered[row] for row in rows], fill),
    )
    return bits[[distinct[edit] for edit in edits]]
