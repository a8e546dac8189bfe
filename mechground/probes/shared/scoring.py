"""What the probes' calculations share: their contrasts, their runs, and the shape of a table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, product
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch import Tensor

from mechground.core.errors import NotApplicable
from mechground.models.engine.edits import EditSite, Units, UnitSite, edits_at
from mechground.models.engine.examples import Example, Prompt
from mechground.models.engine.scoring import Bits, Query, surprisal
from mechground.models.subject import Subject
from mechground.probes.probe import Foils
from mechground.probes.shared.passes import cached_surprisal
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast

DEFAULTS = ProbeSettings()
SITES: tuple[UnitSite, ...] = ("resid", "head", "mlp")
_QUERIES_AT_A_TIME = 20_000

T = TypeVar("T")


class Ending(NamedTuple):
    """A source from which only the last few `positions` are patched. It may be of any length."""

    prompt: Prompt
    positions: int


# A side holds the examples whose surprisal is averaged, each with the source to patch from, if any.
Side = Sequence[tuple[Example, Example | Ending | None]]


def contrasts_of(subject: Subject, stimuli: Stimuli, settings: Foils) -> list[Contrast]:
    return stimuli.render(subject, settings.foils, settings.seed)


def without_sources(contrast: Contrast) -> tuple[Side, Side]:
    """Give two sides with nothing to patch from: the match, and the mismatches."""
    return [(contrast.match, None)], [(mismatch, None) for mismatch in contrast.mismatches]


def restoring(contrast: Contrast) -> Side:
    """Give the mismatches that line up with the match, each to be patched from the match."""
    return [(mismatch, contrast.match) for mismatch in contrast.aligned]


class Case(NamedTuple):
    """Each of the `sets` of units is to be replaced in each of the `sides`."""

    sets: Sequence[Units]
    sides: Sequence[Side]

    def queries(self, site: EditSite, fill: Sequence[Tensor] | None) -> list[Query]:
        queries = []
        for units, (example, source) in product(self.sets, chain(*self.sides)):
            edits = edits_at(site, units, source.prompt if source else None, example.ground, fill)
            if isinstance(source, Ending):
                positions = tuple(range(-source.positions, 0))
                edits = tuple(edit._replace(positions=positions) for edit in edits)
            queries.append(Query(example.prompt, (example.target,), edits))
        return queries


def in_chunks(jobs: Iterable[tuple[T, list[Query]]]) -> Iterator[tuple[list[T], list[Query]]]:
    """Group the jobs and their queries into chunks that are small enough to hold in memory."""
    owners, queries = list[T](), list[Query]()
    for owner, more in jobs:
        owners.append(owner)
        queries += more
        if len(queries) >= _QUERIES_AT_A_TIME:
            yield owners, queries
            owners, queries = [], []
    if owners:
        yield owners, queries


def mean_bits(
    subject: Subject, site: EditSite, cases: Iterable[Case], fill: Sequence[Tensor] | None = None
) -> list[Bits]:
    """Give each case's mean surprisal, by set and side. An empty side gives NaN."""
    means, score = [], cached_surprisal if site == "head" else surprisal
    for chunk, queries in in_chunks((case, case.queries(site, fill)) for case in cases):
        bits, start = score(subject, queries).ravel(), 0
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
    """Make a row for each contrast and cell of `axes`. Values have the shape (contrast, *axes)."""
    cells = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    table = pd.DataFrame(map(Contrast.table_labels, contrasts)).merge(cells, how="cross")
    shape = (len(contrasts), *map(len, axes.values()))
    return table.assign(**{name: np.broadcast_to(v, shape).ravel() for name, v in values.items()})


def head_axes(subject: Subject) -> dict[str, Sequence[Any]]:
    return {"layer": range(subject.n_layers), "head": range(subject.n_heads)}


def require_streams(subject: Subject, stimuli: Stimuli) -> None:
    if "tagged" not in stimuli.for_model(subject.tagged).traits:
        raise NotApplicable("this probe needs words in ENV and LAN contexts")
