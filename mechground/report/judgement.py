"""Turn judgements into a finding's sentences, a summary's keys and a figure's rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from mechground.core.progress import counted
from mechground.report.findings import Finding, amount, brief, p_value
from mechground.report.group import Group
from mechground.stats.judgement import LEAST_WORDS, Judgement, Outcome, Reason
from mechground.stats.means import Mean

REASONS = {
    Reason.NOT_RUN: "something that it needs was not run",
    Reason.NO_GAIN: "there is no clear gain to explain",
    Reason.NOTHING_TO_TEST: "there is nothing to test",
    Reason.FEW_WORDS: "there are too few words",
    Reason.FEW_SEEDS: "there are too few seeds",
    Reason.NO_INTERVAL: "no interval could be computed",
    Reason.NO_CONTROL: "there is no fair control",
    Reason.WEAK_CONTROL: "the control may share the effect",
    Reason.ROUNDING: "rounding could overturn it",
}


def answer_without_effect(judgement: Judgement, noun: str = "effect") -> str:
    """A finding's answer for any outcome but a clear effect."""
    outcome, reason = judgement.outcome, judgement.reason
    if reason is Reason.ROUNDING:
        return "Rounding could overturn this, so run it again without --dtype."
    if reason:
        return f"This test cannot tell, because {REASONS[reason]}."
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


def against_control(judgement: Judgement, control: str) -> str:
    """The sentence that compares the estimate with its control, or "" if there is none."""
    if (excess := judgement.excess) is None or math.isnan(excess.mean):
        return ""
    size, side = replace(excess, mean=abs(excess.mean)), "less" if excess.mean < 0 else "more"
    test = "" if math.isnan(excess.p) else f" ({p_value(excess.p)})"
    return f"That is {amount(size)} {side} than with {control}{test}."


def shortfall(judgement: Judgement) -> str:
    """The sentence that says why an outcome is not a clear effect, or "" if it is one."""
    if judgement.reason is Reason.FEW_WORDS:
        words = counted(judgement.tested.words, "word")
        return f"It rests on {words}, and a finding needs {LEAST_WORDS}."
    if judgement.outcome in (Outcome.EFFECT, Outcome.NOT_TESTED):
        return ""
    mean, comparisons, direction = judgement.deciding, judgement.comparisons, judgement.direction
    threshold = brief(replace(mean, mean=(direction or 1) * judgement.threshold))
    place = {1: f"above {threshold}", -1: f"below {threshold}", 0: f"over {threshold} from zero"}
    if not judgement.threshold:
        place = {1: "above zero", -1: "below zero", 0: "on one side of zero"}
    subject = (
        "the difference's whole interval" if mean is judgement.excess else "the whole interval"
    )
    corrected = f", widened for {comparisons:,} comparisons," if comparisons > 1 else ""
    return f"To count, {subject}{corrected} must lie {place[direction]}."


class _Field(NamedTuple):
    """A mean in a template. `{name}` gives it with its interval, and `{name:brief}` without."""

    mean: Mean

    def __format__(self, spec: str) -> str:
        return {"": amount, "brief": brief}[spec](self.mean)


def fill(template: str, judgement: Judgement, **fields: Any) -> str:
    """Fill in `estimate`, the judgement's means by their names, and the keywords."""
    means = judgement.means | {"estimate": judgement.estimate}
    return template.format_map({name: _Field(mean) for name, mean in means.items()} | fields)


class Phrases(NamedTuple):
    """What a probe has to say about one judgement. The rest of a finding is shared.

    `effect` and `yes` are templates for `fill`, to which the methods pass their keywords.
    """

    question: str
    effect: str  # the sentence that states the estimate, such as "Zeroing them loses {estimate}."
    yes: str = "Yes, by {estimate:brief}."  # the answer if there is a clear effect
    control: str = "random heads of the same layers"  # as in "That is 1 bit more than with …"
    noun: str = "effect"  # as in "The effect is too small to count."

    def answer(self, judgement: Judgement, **fields: Any) -> str:
        if judgement.is_effect:
            return fill(self.yes, judgement, **fields)
        return answer_without_effect(judgement, self.noun)

    def detail(self, judgement: Judgement, *more: str, **fields: Any) -> str:
        """The estimate, its comparison with the control, why it falls short, and then `more`."""
        is_measured = not math.isnan(judgement.estimate.mean)
        stated = fill(self.effect, judgement, **fields) if is_measured else ""
        sentences = stated, against_control(judgement, self.control), shortfall(judgement), *more
        return " ".join(filter(None, sentences))

    def finding(self, judgement: Judgement, *more: str, **fields: Any) -> Finding:
        answer, detail = self.answer(judgement, **fields), self.detail(judgement, *more, **fields)
        return Finding(self.question, answer, detail)


def difference_finding(question: str, measure: str, difference: Judgement, *more: str) -> Finding:
    """The finding for a paired difference in `measure`, which may have either sign."""
    mean = difference.estimate
    size, side = brief(replace(mean, mean=abs(mean.mean))), "higher" if mean.mean > 0 else "lower"
    effect = (
        f"On {counted(mean.prompts, 'pair')} of prompts, the difference is {{estimate}}"
        f"{'' if math.isnan(mean.p) else f', with an uncorrected {p_value(mean.p)}'}."
    )
    phrases = Phrases(question, effect, "Its {measure} is {size} {side}.", noun="difference")
    return phrases.finding(difference, *more, measure=measure, size=size, side=side)


def clear_since(group: Group, table: str, holds: Callable[[int], bool]) -> tuple[int, str]:
    """The step from which something always holds, and a sentence about the step before it."""
    first = group.last
    for step in reversed(group.steps_of(table)):
        if not holds(step):
            return first, f"That was not yet so at {group.spelled(step)}."
        first = step
    return first, "No earlier checkpoint was probed."


def interval_of(mean: Mean) -> list[float] | None:
    return None if math.isnan(mean.low) else [mean.low, mean.high]


def mean_keys(*means: Mean) -> dict[str, Any]:
    """`NAME` and `NAME_ci` for each mean."""
    return {m.name: m.mean for m in means} | {f"{m.name}_ci": interval_of(m) for m in means}


def summary_keys(judgement: Judgement, p: str | None = "p") -> dict[str, Any]:
    """`NAME` and `NAME_ci` for each of its means, and under `p` the uncorrected p-value."""
    return mean_keys(*judgement.means.values()) | ({p: judgement.tested.p} if p else {})


def record(judgement: Judgement) -> dict[str, Any]:
    """A judgement as summary.json lists it under `judgements`."""
    parts = {name: getattr(judgement, name) for name in ("estimate", "control", "excess")}
    return {
        "outcome": judgement.outcome.value,
        "reason": judgement.reason and judgement.reason.value,
        "unit": judgement.estimate.unit.value,
        **mean_keys(*(replace(mean or Mean(name), name=name) for name, mean in parts.items())),
        "p": judgement.tested.p,
        "threshold": judgement.threshold,
        "direction": judgement.direction,
        "comparisons": judgement.comparisons,
        "prompts": judgement.tested.prompts,
        "words": judgement.tested.words,
    }


def figure_rows(
    group: Group,
    table: str,
    judgements: Callable[[Group, int], Mapping[Any, Judgement]],
    series: Mapping[str, str],
    by: str | None = None,
) -> pd.DataFrame:
    """A row for each step of `table`, each judgement, and each of its means that `series` names.

    `series` gives each mean's label, in the legend's order. The column `by` holds the judgements'
    keys.
    """
    judged = [(s, *entry) for s in group.steps_of(table) for entry in judgements(group, s).items()]
    rows = [
        (step, key, label, mean.mean, *mean.interval(), mean.prompts)
        for name, label in series.items()
        for step, key, judgement in judged
        if (mean := judgement.means.get(name))
    ]
    data = pd.DataFrame(
        rows, columns=["step", by or "", "series", "mean", "low", "high", "prompts"]
    )
    return data if by else data.drop(columns="")
