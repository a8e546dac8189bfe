"""What the probes' calculations share: their contrasts, their runs, and the shape of a table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, product
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch import Tensor

from mechground.core.errors import NotApplicable
from mechground.models.engine.examples import Example, Prompt
from mechground.models.engine.scoring import Bits, Edit, EditSite, Units, surprisal
from mechground.models.engine.tree import UnitSite
from mechground.models.subject import Subject
from mechground.probes.probe import Foils
from mechground.probes.shared.passes import HeadPass, target_bits
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast

DEFAULTS = ProbeSettings()
SITES: tuple[UnitSite, ...] = ("resid", "head", "mlp")
_EDITS_AT_A_TIME = 20_000

T, Job = TypeVar("T"), TypeVar("Job")
# A side holds the examples whose surprisal is averaged, each with the source to patch from, if any.
Side = Sequence[tuple[Example, "Source | None"]]


class Ending(NamedTuple):
    """A source from which only the last few `positions` are patched. It may be of any length."""

    prompt: Prompt
    positions: int


Source = Example | Ending


def contrasts_of(subject: Subject, stimuli: Stimuli, settings: Foils) -> list[Contrast]:
    return stimuli.render(subject, settings.foils, settings.seed)


def as_they_are(contrast: Contrast) -> tuple[Side, Side]:
    """Give two sides with nothing to patch from: the match, and the mismatches."""
    return [(contrast.match, None)], [(mismatch, None) for mismatch in contrast.mismatches]


def restoring(contrast: Contrast) -> Side:
    """Give the mismatches that line up with the match, each to be patched from the match."""
    return [(mismatch, contrast.match) for mismatch in contrast.aligned]


class Case(NamedTuple):
    """Each of the `sets` of units is to be replaced in each of the `sides`."""

    sets: Sequence[Units]
    sides: Sequence[Side]

    def head_passes(self, fill: Sequence[Tensor] | None) -> list[tuple[HeadPass, Prompt]]:
        jobs = []
        for heads, (example, source) in product(self.sets, chain(*self.sides)):
            ending = source.positions if isinstance(source, Ending) else None
            first = HeadPass(
                example.prompt, heads, source and source.prompt, ending, fill and tuple(fill)
            )
            jobs.append((first, example.target))
        return jobs

    def edits(self) -> list[Edit]:
        return [
            Edit(
                e.prompt, (e.target,), units, source.prompt if source and units else None, e.ground
            )
            for units in self.sets
            for side in self.sides
            for e, source in side
        ]


def in_chunks(jobs: Iterable[tuple[T, list[Job]]]) -> Iterator[tuple[list[T], list[Job]]]:
    """Few enough jobs at a time that their list of edits stays small."""
    owners, edits = list[T](), list[Job]()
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
    """For each case, mean surprisal as (set, side). An empty side gives NaN."""
    means = []
    jobs = ((case, case.head_passes(fill) if site == "head" else case.edits()) for case in cases)
    for chunk, edits in in_chunks(jobs):
        bits = (
            target_bits(subject, edits) if site == "head" else surprisal(subject, edits, site)[:, 0]
        )
        start = 0
        for sets, sides in chunk:
            ends = np.cumsum([len(side) for side in sides])
            found = bits[start : start + len(sets) * ends[-1]].reshape(len(sets), ends[-1])
            parts = np.split(found, ends[:-1], axis=1)
            missing = np.full(len(sets), np.nan)
            means.append(np.stack([p.mean(1) if p.size else missing for p in parts], axis=1))
            start += found.size
    return means


def tidy(
    contrasts: Sequence[Contrast], axes: Mapping[str, Sequence[Any]], **values: ArrayLike
) -> pd.DataFrame:
    """A row for each contrast and each cell of `axes`. Values have the shape (contrast, *axes)."""
    cells = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    table = pd.DataFrame(map(Contrast.table_labels, contrasts)).merge(cells, how="cross")
    shape = (len(contrasts), *map(len, axes.values()))
    return table.assign(**{name: np.broadcast_to(v, shape).ravel() for name, v in values.items()})


def head_axes(subject: Subject) -> dict[str, Sequence[Any]]:
    return {"layer": range(subject.n_layers), "head": range(subject.n_heads)}


def positions_from(example: Example, position: int) -> range:
    """The last position stands for all that predict a token of the target."""
    return range(
        position, len(example.fed) if position == len(example.prompt) - 1 else position + 1
    )


def require_streams(subject: Subject, stimuli: Stimuli) -> None:
    if "tagged" not in stimuli.for_model(subject.tagged).traits:
        raise NotApplicable("this probe needs words in ENV and LAN contexts")
