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


def _answer_without_effect(judgement: Judgement) -> str:
    outcome, reason = judgement.outcome, judgement.reason
    if reason is Reason.ROUNDING:
        return "Rounding could overturn this, so run it again without --dtype."
    if reason:
        return f"This test cannot tell, because {REASONS[reason]}."
    if outcome is Outcome.TOO_CLOSE:
        return "It is too close to call."
    if judgement.deciding is judgement.excess:
        return {
            Outcome.NO_EFFECT: "No: the effect is no larger than the control's.",
            Outcome.TOO_SMALL: "No: the difference from the control is too small to count.",
            Outcome.OPPOSITE: "No: compared with the control, the effect goes the other way.",
        }[outcome]
    return {
        Outcome.NO_EFFECT: "No: there is no such effect.",
        Outcome.TOO_SMALL: "No: the effect is too small to count.",
        Outcome.OPPOSITE: "No: the effect goes the other way.",
    }[outcome]


def against_control(judgement: Judgement, control: str) -> str:
    """The sentence that compares the estimate with its control, or "" if there is none."""
    if (excess := judgement.excess) is None or math.isnan(excess.mean):
        return ""
    size, side = replace(excess, mean=abs(excess.mean)), "less" if excess.mean < 0 else "more"
    test = "" if math.isnan(excess.p) else f" ({p_value(excess.p)})"
    return f"That is {amount(size)} {side} than with {control}{test}."


def grounds(judgement: Judgement) -> str:
    """The sentence that says why an outcome is not a clear effect, or "" if it is one."""
    if judgement.reason is Reason.FEW_WORDS:
        words = counted(judgement.tested.words, "word")
        return f"It rests on {words}, and a finding needs {LEAST_WORDS}."
    if judgement.outcome in (Outcome.EFFECT, Outcome.NOT_TESTED):
        return ""
    mean, comparisons = judgement.deciding, judgement.comparisons
    threshold = replace(mean, mean=judgement.direction * judgement.threshold)
    subject = "the difference" if mean is judgement.excess else "the effect"
    corrected = f", widened for {comparisons:,} comparisons," if comparisons > 1 else ""
    return (
        f"To count, the whole interval of {subject}{corrected} must lie "
        f"{'above' if judgement.direction > 0 else 'below'} "
        f"{brief(threshold) if judgement.threshold else 'zero'}."
    )


class _Field(NamedTuple):
    """A mean in a template. `{name}` gives it with its interval, and `{name:brief}` without."""

    mean: Mean

    def __format__(self, spec: str) -> str:
        return {"": amount, "brief": brief}[spec](self.mean)


class Phrases(NamedTuple):
    """What a probe has to say about one judgement. The rest of a finding is shared.

    `effect` and `yes` are templates. Their fields are `estimate`, the judgement's means by name,
    and any keywords that the caller gives.
    """

    question: str
    effect: str  # the sentence that states the estimate, such as "Zeroing them loses {estimate}."
    yes: str = "Yes, by {estimate:brief}."  # the answer if there is a clear effect
    control: str = "random heads of the same layers"  # as in "That is 1 bit more than with …"

    def _fill(self, template: str, judgement: Judgement, fields: Mapping[str, Any]) -> str:
        means = judgement.means | {"estimate": judgement.estimate}
        return template.format_map(
            {name: _Field(mean) for name, mean in means.items()} | {**fields}
        )

    def answer(self, judgement: Judgement, **fields: Any) -> str:
        if judgement.is_effect:
            return self._fill(self.yes, judgement, fields)
        return _answer_without_effect(judgement)

    def detail(self, judgement: Judgement, *more: str, **fields: Any) -> str:
        """The estimate, its comparison with the control, why it falls short, and then `more`."""
        is_measured = not math.isnan(judgement.estimate.mean)
        stated = self._fill(self.effect, judgement, fields) if is_measured else ""
        sentences = stated, against_control(judgement, self.control), grounds(judgement), *more
        return " ".join(filter(None, sentences))

    def finding(self, judgement: Judgement, *more: str, **fields: Any) -> Finding:
        answer, detail = self.answer(judgement, **fields), self.detail(judgement, *more, **fields)
        return Finding(self.question, answer, detail)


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
        "threshold": judgement.direction * judgement.threshold,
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
    steps = sorted(set(group.tables[table]["step"]))
    judged = [(step, *entry) for step in steps for entry in judgements(group, step).items()]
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
