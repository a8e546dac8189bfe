"""A finding, and how the numbers in its sentences are written."""

import math
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple, Self

import pandas as pd

from mechground.core.progress import counted
from mechground.report.estimates import estimates, one, select
from mechground.stats.judgement import ALPHA as ALPHA
from mechground.stats.judgement import EVIDENCE_BITS as EVIDENCE_BITS
from mechground.stats.judgement import LEAST_WORDS as LEAST_WORDS
from mechground.stats.means import Mean, Unit

TOO_LITTLE = "There is too little data to tell."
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


def too_little(question: str, row: pd.Series, least: int = LEAST_WORDS) -> Finding | None:
    """What to say in a finding's place if the estimate in `row` cannot carry one."""
    words = 0 if pd.isna(row["words"]) else int(row["words"])
    if words < least:
        detail = f"It would rest on {counted(words, 'word')}, and this finding needs {least}."
        return Finding(question, TOO_LITTLE, detail)
    if pd.isna(row["low"]):
        return Finding(question, TOO_LITTLE, "No interval could be computed.")
    return None


def leading_layer(
    question: str, rows: pd.DataFrame, measure: str, wording: str, unit: str
) -> Finding:
    """The layer where one step's `measure` is largest, with those that cannot be told from it.

    `wording` describes the largest, with places for `{layer}` and `{amount}`.
    """
    rows = rows.dropna(subset=measure)
    means = estimates(rows, [measure], ["layer"])
    top = one(means.sort_values("mean", ascending=False))
    if short := too_little(question, top):
        return short
    detail = wording.format(layer=top["layer"], amount=quantity(top, unit))
    detail += f" Layers run from 0 to {means['layer'].max()}."
    in_top = select(rows, layer=top["layer"]).set_index("item")[measure]
    behind = estimates(
        rows.assign(gap=rows["item"].map(in_top) - rows[measure]), ["gap"], ["layer"]
    )
    level = [str(layer) for layer in behind["layer"][~(behind["low"] > 0)]]
    if not top["low"] > 0 or len(level) > max(1, len(means) / 2):
        return Finding(question, "There is no evidence that any layer stands out.", detail)
    if len(level) == 1:
        return Finding(question, f"Most in layer {level[0]}.", detail)
    answer = f"Most in layers {', '.join(level[:-1])} and {level[-1]}."
    return Finding(question, answer, f"These cannot be told apart. {detail}")


LAYER_RULE = (
    "The leading layer was the one with the largest mean, together with any whose paired "
    "difference from it was not clearly above zero."
)


def percent(share: float) -> str:
    """A share as a percentage, which is never rounded to exactly 0% or 100%."""
    if 0.995 <= share < 1:
        return "over 99%"
    return "under 1%" if 0 < share <= 0.005 else f"{share:z.0%}".replace("-", "−")


def percentage(row: pd.Series) -> str:
    """A share with its interval, and with a decimal if its ends would look the same without."""
    if pd.isna(row["low"]):
        return f"{percent(row['mean'])} (no interval)"
    shares = row["mean"], row["low"], row["high"]
    mean, low, high = map(percent, shares)
    if low == high and row["high"] - row["low"] >= 0.001:
        mean, low, high = (f"{number(100 * share, 1)}%" for share in shares)
    return f"{mean} (95% interval {low} to {high})"


def amount(mean: Mean) -> str:
    """A mean in its own unit, with its 95% interval."""
    row = pd.Series({"mean": mean.mean, "low": mean.low, "high": mean.high})
    if mean.unit in (Unit.SHARE, Unit.RATIO):
        return percentage(row)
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
