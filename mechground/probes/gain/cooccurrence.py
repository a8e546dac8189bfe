"""How much of the words' gain follows from how often each met its referent in training."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mechground.probes.gain.claims import count_correlations
from mechground.probes.shared.evidence import GAIN, by_word, grounded, has_counts, means
from mechground.probes.shared.topics import LIMITS
from mechground.report import charts
from mechground.report.estimates import interval, one
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, quantity, too_little
from mechground.report.group import Group, remembered
from mechground.report.view import Across, Overlay, Placement, View
from mechground.stats.association import pooled_r_squared

_QUESTION = "Is it just co-occurrence?"
_LEAST_POINTS = 3  # for a line; its interval needs one more
_LEAST_WORDS = 10  # each is one point of the regression


@remembered
def _r2(group: Group) -> pd.DataFrame:
    """Gain regressed on log(1 + co-occurrence), across words."""
    columns = ["step", "mean", "low", "high", "words"]
    if not has_counts(group) or (found := count_correlations(group, _LEAST_POINTS)) is None:
        return pd.DataFrame(columns=columns, dtype=float)
    words = min(map(len, found.words))
    mean, *bounds = pooled_r_squared(found.runs, found.words)
    low, high = bounds if words > _LEAST_POINTS else (np.nan, np.nan)
    return pd.DataFrame(dict(zip(columns, (found.steps, mean, low, high, words), strict=True)))


def _doubt(group: Group) -> Finding | None:
    last = one(_r2(group), step=group.last)
    if last["words"] >= _LEAST_WORDS and pd.isna(last["mean"]):
        return Finding(
            _QUESTION, "These words cannot tell.", "Their counts or gains are all equal."
        )
    return too_little(_QUESTION, last, _LEAST_WORDS)


def _summary(group: Group, step: int) -> dict[str, Any]:
    found = one(_r2(group), step=step)
    return {"cooccurrence_r2": found["mean"], "cooccurrence_r2_ci": interval(found)}


def _findings(group: Group) -> Iterator[Finding]:
    if not has_counts(group) or not grounded(group):
        return
    if doubt := _doubt(group):
        yield doubt
        return
    last, peak = one(_r2(group), step=group.last), one(_r2(group).nlargest(1, "mean"))
    detail = f"R² between a word's gain and its log co-occurrence is {quantity(last, '')}."
    if peak["step"] != group.last:
        detail += f" It was highest at {group.spelled(peak['step'])}: {quantity(peak, '')}."
    answer = f"Counts explain {last['mean']:.0%} of how words differ."
    if not last["low"] > 0:
        answer = "There is no evidence that counts explain it."
    yield Finding(_QUESTION, answer, detail)


def _figures(group: Group) -> Iterator[Figure | str]:
    if not has_counts(group):
        if "tagged" in group.stimuli.traits:
            yield (
                "Co-occurrence: not applicable, as these checkpoints come without their training "
                "counts."
            )
        return
    if doubt := _doubt(group):
        yield f"Co-occurrence: no finding. {doubt.detail}"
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
    if not _doubt(group):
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
)
