"""How much of the words' gain follows from how often each met its referent in training."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mechground.probes.gain.claims import FEWEST_WORDS, count_correlations
from mechground.probes.shared.evidence import by_word, grounded, has_counts, means
from mechground.probes.shared.topics import GAIN, LIMITS
from mechground.report import charts
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, answer_for, quantity
from mechground.report.group import Group, cached, interval, one
from mechground.report.view import Across, Overlay, Placement, View
from mechground.stats.association import pooled_correlations, pooled_r_squared
from mechground.stats.judgement import Judgement, Outcome, Reason, not_tested

_QUESTION = "Is it just co-occurrence?"
_LEAST_POINTS = 3  # for a line; its interval needs one more


@cached
def _r2(group: Group) -> pd.DataFrame:
    """Gain regressed on log(1 + co-occurrence), across words."""
    columns = ["step", "mean", "low", "high", "words"]
    if not has_counts(group) or (found := count_correlations(group, _LEAST_POINTS)) is None:
        return pd.DataFrame(columns=columns, dtype=float)
    words = min(map(len, found.words))
    mean, *bounds = pooled_r_squared(found.runs, found.words)
    low, high = bounds if words > _LEAST_POINTS else (np.nan, np.nan)
    return pd.DataFrame(dict(zip(columns, (found.steps, mean, low, high, words), strict=True)))


@cached
def _judgement(group: Group, step: int) -> Judgement:
    """Whether gain and counts are correlated, in either direction."""
    found = count_correlations(group) if has_counts(group) else None
    if found is None:
        return not_tested(Reason.FEW_WORDS if has_counts(group) else Reason.NOT_RUN)
    r = pooled_correlations(found.runs, found.words)[found.steps.index(step)]
    obstacle = Reason.NOTHING_TO_TEST if np.isnan(r.mean) else None
    return Judgement(r, threshold=0.0, direction=0, obstacle=obstacle)


def _why_untested(group: Group) -> str:
    if (judgement := _judgement(group, group.last)).outcome is not Outcome.NOT_TESTED:
        return ""
    if judgement.reason is Reason.FEW_WORDS:
        return f"R² needs the counts of {FEWEST_WORDS} words."
    return "The words' counts or gains are all equal."


def _summary(group: Group, step: int) -> dict[str, Any]:
    found = one(_r2(group), step=step)
    return {"cooccurrence_r2": found["mean"], "cooccurrence_r2_ci": interval(found)}


def _findings(group: Group) -> Iterator[Finding]:
    if not has_counts(group) or not grounded(group):
        return
    judgement = _judgement(group, group.last)
    if reason := _why_untested(group):
        yield Finding(_QUESTION, answer_for(judgement), reason)
        return
    last, peak = one(_r2(group), step=group.last), one(_r2(group).nlargest(1, "mean"))
    detail = f"R² between a word's gain and its log co-occurrence is {quantity(last, '')}."
    if peak["step"] != group.last:
        detail += f" It was highest at {group.spelled(peak['step'])}: {quantity(peak, '')}."
    answer = f"Counts explain {last['mean']:.0%} of how words differ."
    if not judgement.is_effect:
        answer = f"Counts explain anything from none to {last['high']:.0%} of how words differ."
    yield Finding(_QUESTION, answer, detail)


def _figures(group: Group) -> Iterator[Figure | str]:
    if not has_counts(group):
        if "tagged" in group.stimuli.traits:
            yield (
                "Co-occurrence: not applicable, as these checkpoints come without their training "
                "counts."
            )
        return
    if reason := _why_untested(group):
        yield f"Co-occurrence: no finding. {reason}"
        return
    if len(group.steps) > 1:
        data = pd.concat(
            [named_series(means(group), {"gain": "gain"}), _r2(group).assign(series="R²")]
        )
        data = data.drop(columns=["prompts", "words"])
        caption = (
            "If R² falls while gain grows, later gain owes less to how often the two tokens met."
        )
        chart = charts.twin_lines(data, ["Gain (bits), solid", "R² with co-occurrence, dashed"])
        yield Figure("gain_and_r2", "Gain beside R²", caption, data, chart)

    data = by_word(group)[["step", "word", "cooccurrence", "gain"]].dropna()
    data = data.assign(log_count=np.log10(1 + data["cooccurrence"]))
    caption = "One dot a word. Its count is the training windows that hold both of its tokens."
    chart = charts.scatter(
        data, ("log_count", "log10(1 + windows with both tokens)"), ("gain", GAIN)
    )
    yield Figure("cooccurrence", "Gain against co-occurrence", caption, data, chart, True)


def _overlays(group: Group) -> Iterator[Overlay]:
    if not _why_untested(group):
        yield Overlay("r2", "R² with co-occurrence", _r2(group), "R² (share of variance)")


def _guide(group: Group) -> str:
    return (
        "A model that only counts would gain most on the words whose two tokens met most often in "
        "training."
        if has_counts(group)
        else ""
    )


VIEW = View(
    "gain",
    _summary,
    _findings,
    _figures,
    lambda group: (
        "R² is that of each word's gain regressed on log(1 + the number of training windows that "
        "held both of its tokens)."
        if has_counts(group)
        else ""
    ),
    keys=["cooccurrence_r2", "cooccurrence_r2_ci"],
    terms={
        "co-occurrence": "Co-occurrence is how often a word and its referent met in training.",
        "R²": "R² is the share of the differences between words that co-occurrence explains.",
    },
    placement=Placement(LIMITS, guide=_guide),
    across=Across(overlays=_overlays),
    judgements=lambda group, step: {"cooccurrence": _judgement(group, step)},
)
