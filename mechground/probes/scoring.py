"""What the probes' calculations share: their contrasts, their runs, and the shape of a table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch import Tensor

from mechground.core.errors import NotApplicable, note
from mechground.models.engine import Bits, Edit, EditSite, Units, surprisal
from mechground.models.examples import Example
from mechground.models.subject import Subject
from mechground.probes.probe import Foils
from mechground.series.settings import ProbeSettings
from mechground.stimuli import AnyStimuli, Stimuli
from mechground.stimuli.contrasts import Contrast
from mechground.stimuli.renderers import render

DEFAULTS = ProbeSettings()
_EDITS_AT_A_TIME = 20_000

T = TypeVar("T")
Condition = Sequence[tuple[Example, Example | None]]  # examples to average, each with its source


def contrasts_of(subject: Subject, stimuli: AnyStimuli, settings: Foils) -> list[Contrast]:
    return render(subject, stimuli, settings.foils, settings.seed)


def tagged_stimuli(subject: Subject, stimuli: AnyStimuli) -> Stimuli:
    if (
        not isinstance(stimuli, Stimuli)
        or stimuli.is_chat
        or not (subject.tagged or stimuli.pictures)
    ):
        raise NotApplicable("this probe needs words in ENV and LAN contexts")
    return stimuli


def with_aligned(contrasts: Sequence[Contrast]) -> list[Contrast]:
    """Those that can be patched, since a mismatch is as long as their match."""
    kept = [contrast for contrast in contrasts if contrast.aligned]
    if not kept:
        raise NotApplicable("no prompt has a mismatch of its own length to patch")
    if len(kept) < len(contrasts):
        note(
            f"Patching leaves out {len(contrasts) - len(kept)} of {len(contrasts)} "
            "prompts, which have no mismatch of their own length."
        )
    return kept


def as_they_are(contrast: Contrast) -> tuple[Condition, Condition]:
    """The match, and the mismatches."""
    return [(contrast.match, None)], [(mismatch, None) for mismatch in contrast.mismatches]


def restoring(contrast: Contrast) -> Condition:
    """The mismatches, with units taken from the match."""
    return [(mismatch, contrast.match) for mismatch in contrast.aligned]


class Case(NamedTuple):
    """Each set of units is to be changed in each condition."""

    sets: Sequence[Units]
    conditions: Sequence[Condition]

    def edits(self) -> list[Edit]:
        return [
            Edit(
                e.prompt, (e.target,), units, source.prompt if source and units else None, e.ground
            )
            for units in self.sets
            for condition in self.conditions
            for e, source in condition
        ]


def in_chunks(jobs: Iterable[tuple[T, list[Edit]]]) -> Iterator[tuple[list[T], list[Edit]]]:
    """Few enough jobs at a time that their list of edits stays small."""
    owners, edits = list[T](), list[Edit]()
    for owner, more in jobs:
        owners.append(owner)
        edits += more
        if len(edits) >= _EDITS_AT_A_TIME:
            yield owners, edits
            owners, edits = [], []
    if owners:
        yield owners, edits


def mean_bits(
    subject: Subject, site: EditSite, cases: Iterable[Case], fill: Sequence[Tensor] | None = None
) -> list[Bits]:
    """For each case, mean surprisal as (set, condition). An empty condition gives NaN."""
    means = []
    for chunk, edits in in_chunks((case, case.edits()) for case in cases):
        bits, start = surprisal(subject, edits, site, fill)[:, 0], 0
        for sets, conditions in chunk:
            ends = np.cumsum([len(condition) for condition in conditions])
            found = bits[start : start + len(sets) * ends[-1]].reshape(len(sets), ends[-1])
            parts = np.split(found, ends[:-1], axis=1)
            missing = np.full(len(sets), np.nan)
            means.append(np.stack([p.mean(1) if p.size else missing for p in parts], axis=1))
            start += found.size
    return means


def labels(contrast: Contrast) -> dict[str, Any]:
    """The columns with which every probe's table begins."""
    named = {"item": contrast.index, "word": contrast.word, "context": contrast.context}
    return named | dict(contrast.labels)


def tidy(
    contrasts: Sequence[Contrast], axes: Mapping[str, Sequence[Any]], **values: ArrayLike
) -> pd.DataFrame:
    """A row for each contrast and each cell of `axes`. Values have the shape (contrast, *axes)."""
    cells = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    table = pd.DataFrame(map(labels, contrasts)).merge(cells, how="cross")
    shape = (len(contrasts), *map(len, axes.values()))
    return table.assign(**{name: np.broadcast_to(v, shape).ravel() for name, v in values.items()})


def head_axes(subject: Subject) -> dict[str, Sequence[Any]]:
    return {"layer": range(subject.n_layers), "head": range(subject.n_heads)}
