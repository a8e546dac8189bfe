"""A mean that knows its unit and its sample, so that its interval can be had at any level."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mechground.stats.estimation import LABELS, by_prompt, column_means
from mechground.stats.variance import Means, satterthwaite


class Unit(StrEnum):
    BITS = auto()
    SHARE = auto()  # between 0 and 1, such as an accuracy
    RATIO = auto()  # a part of some whole, which may lie outside 0 to 1
    POINTS = auto()  # a difference between two shares or ratios
    PLAIN = auto()  # such as a correlation or a saliency

    @property
    def of_difference(self) -> "Unit":
        return Unit.POINTS if self in (Unit.SHARE, Unit.RATIO) else self


@dataclass(frozen=True)
class Mean:
    """What is unknown is NaN. `low` and `high` are the ends of the 95% interval."""

    name: str
    mean: float = math.nan
    variance: float = math.nan  # of the mean
    degrees_of_freedom: float = math.nan
    unit: Unit = Unit.BITS
    prompts: int = 0
    words: int = 0

    @classmethod
    def of(cls, values: pd.Series, unit: Unit = Unit.BITS, means: Means | None = None) -> "Mean":
        """The mean of a column of `by_prompt`, or `means` if they were estimated from it."""
        if (values := values.dropna()).empty:
            return cls(str(values.name), unit=unit)
        means = column_means(values) if means is None else means
        moments = means.mean.item(), means.variance.item(), means.degrees_of_freedom.item()
        words = values.index.get_level_values("word").nunique()
        return cls(str(values.name), *moments, unit, len(values), words)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        quantile = special.stdtrit(self.degrees_of_freedom, (1 + level) / 2)
        half = quantile * np.sqrt(self.variance)
        ends = np.array([self.mean - half, self.mean + half])
        low, high = (ends.clip(0, 1) if self.unit is Unit.SHARE else ends).tolist()
        return low, high

    @property
    def low(self) -> float:
        return self.interval()[0]

    @property
    def high(self) -> float:
        return self.interval()[1]

    @property
    def p(self) -> float:
        """The two-sided p-value against zero."""
        moments = np.array([[self.mean], [self.variance], [self.degrees_of_freedom]])
        return Means(*moments).p.item()

    def minus(self, other: "Mean") -> "Mean":
        """The difference from a mean over an independent sample."""
        variances = [[self.variance], [other.variance]]
        degrees = satterthwaite(variances, [self.degrees_of_freedom, other.degrees_of_freedom])
        return replace(
            self,
            mean=self.mean - other.mean,
            variance=self.variance + other.variance,
            degrees_of_freedom=degrees.item(),
            unit=self.unit.of_difference,
            words=min(self.words, other.words),
        )


def means_by(
    rows: pd.DataFrame, units: Mapping[str, Unit], by: Sequence[str] = ()
) -> dict[Any, dict[str, Mean]]:
    """For each cell of `by`, the mean of each column in `units`. With no `by`, the cell is ()."""
    if rows.empty:
        return {} if by else {(): {name: Mean(name, unit=unit) for name, unit in units.items()}}
    unused = [name for name in LABELS if name in rows and rows[name].isna().all()]
    wide = by_prompt(rows.drop(columns=unused), list(units), by)
    means, prompts = column_means(wide), wide.count().tolist()
    words = wide.notna().groupby(level="word").any().sum().tolist()
    moments = np.column_stack([means.mean, means.variance, means.degrees_of_freedom]).tolist()
    found: dict[Any, dict[str, Mean]] = {}
    for n, column in enumerate(wide.columns.tolist()):
        name, *cell = column if by else [column]
        mean, variance, degrees = moments[n]
        found.setdefault(cell[0] if len(cell) == 1 else tuple(cell), {})[name] = Mean(
            name, mean, variance, degrees, units[name], prompts[n], words[n]
        )
    return dict(sorted(found.items()))
