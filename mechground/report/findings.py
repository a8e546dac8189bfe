"""A finding, the sentences that every judgement shares, and how their numbers are written."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple, Self

import pandas as pd

from mechground.core.progress import counted
from mechground.stats.judgement import LEAST_WORDS, Judgement, Outcome, Reason
from mechground.stats.means import Mean, Unit

_MOST_DECIMALS = 5  # further digits would show only float32's rounding
RANDOM_HEADS = "random heads of the same layers"  # the usual control
_REASONS = {
    Reason.NOT_RUN: "a probe or a run that it needs is missing",
    Reason.NO_GAIN: "there is no clear gain to explain",
    Reason.NOTHING_TO_TEST: "there is nothing to test",
    Reason.FEW_WORDS: "there are too few words",
    Reason.FEW_SEEDS: "there are too few seeds",
    Reason.NO_INTERVAL: "no interval could be computed",
    Reason.NO_CONTROL: "there is no fair control",
    Reason.WEAK_CONTROL: "the control may share the effect",
    Reason.ROUNDING: "rounding could overturn it",
}


class Finding(NamedTuple):
    question: str
    answer: str  # one or two sentences
    detail: str

    @classmethod
    def of(
        cls,
        question: str,
        judgement: Judgement,
        yes: str,
        stated: str,
        *more: str,
        no: str = "",
        control: str = RANDOM_HEADS,
    ) -> "Finding":
        """The usual finding about a judgement. See `answer_for` and `detail_for`."""
        detail = detail_for(judgement, stated, *more, control=control)
        return cls(question, answer_for(judgement, yes, no), detail)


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


def bracketed(row: pd.Series, fewest_decimals: int = 2) -> str:
    """A table's cell that gives a mean and its interval, without a unit."""
    return "undefined" if pd.isna(row["mean"]) else quantity(row, "", "", fewest_decimals)


def head_name(layer: object, head: object) -> str:
    return f"L{layer}H{head}"


def node_name(node: str) -> str:
    """`a9.h9` is L9H9, `m0` MLP0, and Mamba-2's `a1` is the input that layer 1's heads share."""
    numbers = re.findall(r"\d+", node)
    if len(numbers) == 1:
        return f"{'MLP' if node[0] == 'm' else 'L'}{numbers[0]}"
    return head_name(*numbers) if numbers else node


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
    if mean.low == mean.high:  # a sample that never varies says nothing about its own precision
        return percent(mean.mean)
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
    return amount(mean).partition(" (")[0]  # with the same decimals as beside its interval


def signed(mean: Mean, positive: str = "{} more", negative: str = "{} less") -> str:
    """Put the mean's size into the template for its sign, so that no sentence says "loses −1"."""
    size = amount(replace(mean, mean=abs(mean.mean)))
    return (negative if mean.mean < 0 else positive).format(size)


def over_seeds(mean: Mean) -> str:
    """The clause that must follow a count of prompts, which has each one once for each seed."""
    return f", counted over {mean.seeds} seeds" if mean.seeds > 1 else ""


def sample_of(mean: Mean) -> str:
    """The sentence that gives the size of the sample behind a mean."""
    prompts = "" if mean.unit is Unit.CORRELATION else f"{counted(mean.prompts, 'prompt')} for "
    return f"This rests on {prompts}{counted(mean.words, 'word')}{over_seeds(mean)}."


def sentences(*parts: str) -> str:
    """Join the sentences that are not empty."""
    return " ".join(filter(None, parts))


def joined(names: Sequence[str], conjunction: str = "and") -> str:
    """The names as a sentence lists them: "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def answer_for(judgement: Judgement, yes: str = "", no: str = "", noun: str = "effect") -> str:
    """A finding's answer, which is `yes` if there is a clear effect.

    `no` may replace the usual answers for an effect that is ruled out.
    """
    outcome, reason = judgement.outcome, judgement.reason
    if judgement.is_effect:
        return yes
    if no and outcome.rules_out:
        return no
    if reason is Reason.ROUNDING:
        return "Rounding could overturn this, so run it again without --dtype."
    if reason:
        return f"This test cannot tell, because {_REASONS[reason]}."
    if outcome is Outcome.TOO_CLOSE:
        return "It is too close to call."
    if judgement.deciding is judgement.excess:
        return {
            Outcome.NO_EFFECT: f"No: the {noun} is no larger than the control's.",
            Outcome.TOO_SMALL: "No: the difference from the control is too small to count.",
            Outcome.OPPOSITE: f"No: compared with the control, the {noun} goes the other way.",
        }[outcome]
    return {
        Outcome.NO_EFFECT: f"No: there is no such {noun}.",
        Outcome.TOO_SMALL: f"No: the {noun} is too small to count.",
        Outcome.OPPOSITE: f"No: the {noun} goes the other way.",
    }[outcome]


def against_control(judgement: Judgement, control: str = RANDOM_HEADS) -> str:
    """The sentence that compares the estimate with its control, or "" if there is none."""
    if (excess := judgement.excess) is None or math.isnan(excess.mean):
        return ""
    test = "" if math.isnan(excess.p) else f" ({p_value(excess.p)})"
    return f"That is {signed(excess)} than with {control}{test}."


def shortfall(judgement: Judgement) -> str:
    """The sentence that says why an outcome is not a clear effect, or "" if it is one."""
    if judgement.reason is Reason.FEW_WORDS:
        return f"A finding needs at least {LEAST_WORDS} words."
    if judgement.outcome in (Outcome.EFFECT, Outcome.NOT_TESTED):
        return ""
    mean, comparisons, direction = judgement.deciding, judgement.comparisons, judgement.direction
    threshold = brief(Mean("threshold", (direction or 1) * judgement.threshold, unit=mean.unit))
    place = {1: f"above {threshold}", -1: f"below {threshold}", 0: f"over {threshold} from zero"}
    if not judgement.threshold:
        place = {1: "above zero", -1: "below zero", 0: "on one side of zero"}
    whose = " of the difference from the control" if mean is judgement.excess else ""
    corrected = f", widened for {comparisons:,} comparisons," if comparisons > 1 else ""
    return f"To count as clear, the whole interval{whose}{corrected} must lie {place[direction]}."


def detail_for(judgement: Judgement, stated: str, *more: str, control: str = RANDOM_HEADS) -> str:
    """The estimate as `stated`, its `control`, its sample size, any shortfall, and then `more`."""
    if not math.isnan(judgement.estimate.mean):
        compared = against_control(judgement, control)
        return sentences(
            stated, compared, sample_of(judgement.estimate), shortfall(judgement), *more
        )
    return sentences(shortfall(judgement), *more)


def difference_finding(question: str, measure: str, difference: Judgement, *more: str) -> Finding:
    """The finding for a paired difference in `measure`, which may have either sign."""
    mean = difference.estimate
    size, side = brief(replace(mean, mean=abs(mean.mean))), "higher" if mean.mean > 0 else "lower"
    answer = answer_for(difference, f"Yes: its {measure} is {size} {side}.", noun="difference")
    test = "" if math.isnan(mean.p) else f", with an uncorrected {p_value(mean.p)}"
    stated = f"Prompt for prompt, its {measure} is {signed(mean, '{} higher', '{} lower')}{test}."
    return Finding(question, answer, detail_for(difference, stated, *more))
