"""The one rule by which an effect is judged, on a run's page and in a study alike.

A judgement sets an interval against a threshold. The interval is widened by Bonferroni's
correction for the number of comparisons, and by the measured error of narrow arithmetic.

    effect      the interval lies above the threshold
    too close   the interval holds the threshold
    no effect   the interval lies below the threshold, and holds zero
    too small   the interval lies below the threshold, and does not hold zero
    opposite    the interval lies below zero, and the mean below minus the threshold

With a control, the excess over it is judged. A control can move the other way, so an effect also
needs the estimate itself to pass.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Any, Literal

import pandas as pd

from mechground.stats.means import Mean, Unit, means_by

# An untrained model's effects are a few hundredths of a bit, and can differ from zero by chance.
EVIDENCE_BITS = 0.1
ALPHA = 0.05
LEAST_WORDS = 3


class Outcome(StrEnum):
    """The outcomes, from the strongest evidence against an effect to the strongest for one."""

    OPPOSITE = auto()
    NO_EFFECT = auto()
    TOO_SMALL = auto()
    NOT_TESTED = auto()
    TOO_CLOSE = auto()
    EFFECT = auto()

    @property
    def rules_out(self) -> bool:
        """Whether an effect that would count is ruled out, and not merely unproven."""
        return self in (Outcome.OPPOSITE, Outcome.NO_EFFECT, Outcome.TOO_SMALL)

    @property
    def strength(self) -> int:
        return list(Outcome).index(self)


class Reason(StrEnum):
    """Why an effect was not tested. `ROUNDING` alone explains why one is too close to call."""

    NOT_RUN = auto()  # a probe or a control run is missing
    NO_GAIN = auto()  # there is no clear gain whose mechanism could be found
    NOTHING_TO_TEST = auto()  # such as no head with the role, or no middle layer
    FEW_WORDS = auto()
    FEW_SEEDS = auto()
    NO_INTERVAL = auto()
    NO_CONTROL = auto()
    WEAK_CONTROL = auto()
    ROUNDING = auto()


@dataclass(frozen=True)
class Judgement:
    """An estimate, and what it was judged against. The outcome follows from these fields."""

    estimate: Mean
    control: Mean | None = None
    excess: Mean | None = None  # the estimate minus the control, paired by prompt
    threshold: float = EVIDENCE_BITS  # in the estimate's unit
    comparisons: int = 1  # how many tests had a chance to give the same finding
    direction: Literal[1, 0, -1] = 1  # the sign of the effect that is sought; 0 for either
    # The control may share the effect, so failing to beat it does not show that there is none.
    weak_control: bool = False
    rounding_bits: float = 0.0  # the measured error of arithmetic narrower than float32
    obstacle: Reason | None = None  # why the estimate must not be judged, whatever its interval
    beside: tuple[Mean, ...] = ()  # means of the same rows that are reported but not judged

    @property
    def tested(self) -> Mean:
        """The excess if there is a control, and otherwise the estimate."""
        return self.excess or self.estimate

    @property
    def means(self) -> dict[str, Mean]:
        """All of its means by name."""
        means = (self.estimate, self.control, self.excess, *self.beside)
        return {mean.name: mean for mean in means if mean}

    @property
    def level(self) -> float:
        """The confidence level after Bonferroni's correction."""
        return 1 - ALPHA / self.comparisons

    def interval(self, mean: Mean) -> tuple[float, float]:
        """The interval that is judged. Rounding is measured in bits, so it widens only bits."""
        low, high = mean.interval(self.level)
        allowance = self.rounding_bits if mean.unit is Unit.BITS else 0.0
        return low - allowance, high + allowance

    def _outcome_of(self, mean: Mean) -> Outcome:
        sign = self.direction or math.copysign(1, self.tested.mean)
        low, high = sorted(sign * end for end in self.interval(mean))
        if low > self.threshold:
            return Outcome.EFFECT
        if high > self.threshold:
            return Outcome.TOO_CLOSE
        if high < 0 and sign * mean.mean < -self.threshold:
            return Outcome.OPPOSITE
        return Outcome.NO_EFFECT if low <= 0 <= high else Outcome.TOO_SMALL

    @property
    def deciding(self) -> Mean:
        """The mean that sets the outcome: the excess, unless the estimate itself falls shorter."""
        if self.excess is None:
            return self.estimate
        own, beyond = self._outcome_of(self.estimate), self._outcome_of(self.excess)
        if beyond.rules_out and not (self.weak_control and own.rules_out):
            return self.excess
        return self.estimate if own.rules_out or own.strength < beyond.strength else self.excess

    @property
    def _why_untested(self) -> Reason | None:
        if self.obstacle:
            return self.obstacle
        if self.estimate.words and not self.tested.words:
            return Reason.NO_CONTROL
        if self.tested.words < LEAST_WORDS:
            return Reason.FEW_WORDS
        if math.isnan(self.tested.low) or math.isnan(self.estimate.low):
            return Reason.NO_INTERVAL
        rests_on_control = self.weak_control and self.deciding is self.excess
        if rests_on_control and self._outcome_of(self.tested).rules_out:
            return Reason.WEAK_CONTROL
        return None

    @property
    def outcome(self) -> Outcome:
        return Outcome.NOT_TESTED if self._why_untested else self._outcome_of(self.deciding)

    @property
    def reason(self) -> Reason | None:
        """Why it was not tested, or `ROUNDING` if only that leaves it too close to call."""
        if self.rounding_bits and self.outcome is Outcome.TOO_CLOSE:
            exact = replace(self, rounding_bits=0.0).outcome
            return None if exact is Outcome.TOO_CLOSE else Reason.ROUNDING
        return self._why_untested

    @property
    def is_effect(self) -> bool:
        return self.outcome is Outcome.EFFECT

    def untested(self, reason: Reason) -> "Judgement":
        """The same numbers, from which nothing may be concluded."""
        return replace(self, obstacle=reason)

    def summary(self) -> dict[str, Any]:
        """The keys of all of its means in summary.json."""
        return {key: value for m in self.means.values() for key, value in m.summary().items()}

    def record(self) -> dict[str, Any]:
        """Its entry under `judgements` in summary.json."""
        record: dict[str, Any] = {
            "outcome": self.outcome.value,
            "reason": self.reason and self.reason.value,
            "unit": self.estimate.unit.value,
            "p": self.tested.p,
            "threshold": self.threshold,
            "direction": self.direction,
            "comparisons": self.comparisons,
            "prompts": self.tested.prompts,
            "words": self.tested.words,
        }
        for name in ("estimate", "control", "excess"):
            record |= replace(getattr(self, name) or Mean(name), name=name).summary()
        return record


def not_tested(reason: Reason) -> Judgement:
    """The judgement of an effect for which there are no numbers."""
    return Judgement(Mean("estimate"), obstacle=reason)


def weakest(judgements: Iterable[Judgement]) -> Judgement:
    """The judgement that decides a claim which needs all of these effects."""
    return min(judgements, key=lambda judgement: judgement.outcome.strength)


def strongest(judgements: Iterable[Judgement]) -> Judgement:
    """The judgement that decides a claim for which any one effect would do. The first wins ties."""
    return max(judgements, key=lambda judgement: judgement.outcome.strength)


def judge_each(
    rows: pd.DataFrame,
    measure: str,
    control: str | None = None,
    *,
    by: Sequence[str],
    excess: str = "excess",
    beside: Sequence[str] | Mapping[str, Unit] = (),
    unit: Unit = Unit.BITS,
    **rule: Any,
) -> dict[Any, Judgement]:
    """Judge the column `measure` against the column `control`, in each cell of the columns `by`.

    The keys are the cells: values for one column, and tuples otherwise. `excess` names the
    difference. `beside` lists further columns to estimate, with their units if these differ.
    `rule` sets fields of `Judgement`. By default each cell is one comparison, and the threshold is
    `EVIDENCE_BITS` for bits and zero for other units.

    Both sides are means over the prompts that have a control. In a cell where none has one, the
    estimate is over all prompts, and the effect is not tested.
    """
    units = dict.fromkeys([measure, *filter(None, [control]), *beside], unit)
    units |= beside if isinstance(beside, Mapping) else {}
    if control:
        differences = rows[measure].astype(float) - rows[control].astype(float)
        paired = differences.notna()
        cells = [rows[column].to_numpy() for column in by]
        kept = paired | ~(paired.groupby(cells).transform("any") if by else paired.any())
        rows = rows.assign(**{excess: differences})
        rows = rows.assign(**{column: rows[column].where(kept) for column in (measure, control)})
        units[excess] = unit.of_difference
    found = means_by(rows, units, by)
    threshold = EVIDENCE_BITS if unit is Unit.BITS else 0.0
    rule = {"threshold": threshold, "comparisons": len(found)} | rule
    return {
        cell: Judgement(
            means[measure],
            means[control] if control else None,
            means[excess] if control else None,
            beside=tuple(means[name] for name in beside),
            **rule,
        )
        for cell, means in found.items()
    }
