"""A finding, and how the numbers in its sentences are written."""

import math
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple, Self

import pandas as pd

from mechground.stats.means import Mean, Unit

_MOST_DECIMALS = 5  # further digits would show only float32's rounding


class Finding(NamedTuple):
    question: str
    answer: str  # one sentence
    detail: str


class Quoted(str):
    """A table's cell that spells out an estimate. A download gives its `numbers` instead."""

    numbers: list[float | None]

    @classmethod
    def of(cls, text: str, *numbers: float) -> Self:
        cell = cls(text)
        cell.numbers = [float(value) if math.isfinite(value) else None for value in numbers]
        return cell


def _decimals(*values: float, fewest: int = 2) -> int:
    """How many decimals it takes to tell the values from zero and from each other."""
    distinct = {round(value, _MOST_DECIMALS) for value in (0, *values)}
    enough = (
        n for n in count(fewest) if len({round(value, n) for value in distinct}) == len(distinct)
    )
    return min(next(enough), _MOST_DECIMALS)


def number(value: float, decimals: int | None = None) -> str:
    decimals = _decimals(value) if decimals is None else decimals
    return f"{value:z,.{decimals}f}".replace("-", "−")


def quantity(
    row: pd.Series, unit: str = " bits", name: str = "95% interval", fewest_decimals: int = 2
) -> Quoted:
    """A mean with its interval."""
    mean, low, high = row["mean"], row["low"], row["high"]
    if pd.isna(low):
        return Quoted.of(f"{number(mean)}{unit} (no interval)", mean, math.nan, math.nan)
    decimals = _decimals(low, high, fewest=fewest_decimals)
    interval = f"{name} {number(low, decimals)} to {number(high, decimals)}".strip()
    return Quoted.of(f"{number(mean, decimals)}{unit} ({interval})", mean, low, high)


def bracketed(row: pd.Series) -> str:
    """A table's cell that gives a mean and its interval, without a unit."""
    return "undefined" if pd.isna(row["mean"]) else quantity(row, unit="", name="")


def head_name(layer: object, head: object) -> str:
    return f"L{layer}H{head}"


def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def percent(share: float) -> str:
    """A share as a percentage, which is never rounded to exactly 0% or 100%."""
    if 0.995 <= share < 1:
        return "over 99%"
    return "under 1%" if 0 < share <= 0.005 else f"{share:z.0%}".replace("-", "−")


def _percentage(mean: Mean) -> str:
    """A share with its interval, and with a decimal if its ends would look the same without."""
    if math.isnan(mean.low):
        return f"{percent(mean.mean)} (no interval)"
    shares = mean.mean, *mean.interval()
    middle, low, high = map(percent, shares)
    if low == high and mean.high - mean.low >= 0.001:
        middle, low, high = (f"{number(100 * share, 1)}%" for share in shares)
    return f"{middle} (95% interval {low} to {high})"


def amount(mean: Mean) -> str:
    """A mean in its own unit, with its 95% interval."""
    if mean.unit in (Unit.SHARE, Unit.RATIO):
        return _percentage(mean)
    row = pd.Series({"mean": mean.mean, "low": mean.low, "high": mean.high})
    if mean.unit is Unit.POINTS:
        return quantity(100 * row, " percentage points", fewest_decimals=1)
    return quantity(row, " bits" if mean.unit is Unit.BITS else "")


def brief(mean: Mean) -> str:
    """A mean in its own unit, without its interval."""
    if mean.unit in (Unit.SHARE, Unit.RATIO):
        return percent(mean.mean)
    if mean.unit is Unit.POINTS:
        return f"{number(100 * mean.mean, 1)} percentage points"
    return number(mean.mean) + (" bits" if mean.unit is Unit.BITS else "")


def joined(names: Sequence[str], conjunction: str = "and") -> str:
    """The names as a sentence lists them: "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
