"""How much of the words' gain follows from how often each met its referent in training."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mechground.core.progress import listing
from mechground.probes.gain.estimates import GAIN, by_word, grounded, has_counts, means
from mechground.report import charts
from mechground.report.analysis import Analysis, one, remembered
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, quantity, too_little
from mechground.report.view import Overlay, Topic, View
from mechground.series.layout import rare_words
from mechground.stats.association import r_squared, r_squared_interval

LIMITS = Topic("limits", "Is it more than co-occurrence, and how far does it reach?", 30)
_QUESTION = "Is it just co-occurrence?"
_LEAST_WORDS = 10  # each is one point of the regression


@remembered
def _r2(a: Analysis) -> pd.DataFrame:
    """Gain regressed on log(1 + co-occurrence), across words."""
    rows = []
    if has_counts(a):
        for step, words in by_word(a).dropna(subset=["cooccurrence", "gain"]).groupby("step"):
            points = np.log1p(words["cooccurrence"]), words["gain"]
            rows.append((step, r_squared(*points), *r_squared_interval(*points), len(words)))
    return pd.DataFrame(rows, columns=["step", "mean", "low", "high", "words"])


def _doubt(a: Analysis) -> Finding | None:
    last = one(_r2(a), step=a.last)
    if last["words"] >= _LEAST_WORDS and pd.isna(last["mean"]):
        return Finding(
            _QUESTION, "These words cannot tell.", "Their counts or gains are all equal."
        )
    return too_little(_QUESTION, last, _LEAST_WORDS)


def _summary(a: Analysis, step: int) -> dict[str, Any]:
    return {"cooccurrence_r2": one(_r2(a), step=step)["mean"]}


def _findings(a: Analysis) -> Iterator[Finding]:
    if not has_counts(a) or not grounded(a):
        return
    if doubt := _doubt(a):
        yield doubt
        return
    last, peak = one(_r2(a), step=a.last), one(_r2(a).nlargest(1, "mean"))
    detail = f"R² between a word's gain and its log co-occurrence is {quantity(last, '')}."
    if peak["step"] != a.last:
        detail += f" It was highest at step {int(peak['step']):,}: {quantity(peak, '')}."
    answer = f"Counts explain {last['mean']:.0%} of how words differ."
    if not last["low"] > 0:
        answer = "There is no evidence that counts explain it."
    yield Finding(_QUESTION, answer, detail)


def _figures(a: Analysis) -> Iterator[Figure | str]:
    if not has_counts(a):
        if a.form in ("tagged", "pictures"):
            yield (
                "Co-occurrence: not applicable, as these checkpoints come without their training "
                "counts."
            )
        return
    if doubt := _doubt(a):
        yield f"Co-occurrence: no finding. {doubt.detail}"
        return
    if len(a.steps) > 1:
        data = pd.concat([named_series(means(a), {"gain": "gain"}), _r2(a).assign(series="R²")])
        data = data.drop(columns=["prompts", "words"])
        caption = (
            "If R² falls while gain grows, later gain owes less to how often the two tokens met."
        )
        chart = charts.twin_lines(data, ["Gain (bits), solid", "R² with co-occurrence, dashed"])
        yield Figure("gain_and_r2", "Gain beside R²", caption, data, chart)

    data = by_word(a)[["step", "word", "cooccurrence", "gain"]].dropna()
    data = data.assign(log_count=np.log10(1 + data["cooccurrence"]))
    caption = "One dot a word. Its count is the training windows that hold both of its tokens."
    chart = charts.scatter(
        data, ("log_count", "log10(1 + windows with both tokens)"), ("gain", GAIN)
    )
    yield Figure("cooccurrence", "Gain against co-occurrence", caption, data, chart, True)


def _overlays(a: Analysis) -> Iterator[Overlay]:
    if not _doubt(a):
        yield Overlay("r2", "R² with co-occurrence", _r2(a), "R² (share of variance)")


def _guide(a: Analysis) -> str:
    return has_counts(a) * (
        "A model that only counts would gain most on the words whose two tokens met most often in "
        "training."
    )


def _unseen_words(a: Analysis) -> Iterator[str]:
    scored = by_word(a)["word"].unique().tolist()
    if has_counts(a) and (unseen := rare_words(a.counts, scored, 1)):
        yield (
            f"{len(unseen)} words are scored although training never showed them in both streams: "
            f"{listing(unseen)}."
        )


VIEW = View(
    "gain",
    _summary,
    _findings,
    _figures,
    keys=["cooccurrence_r2"],
    topic=LIMITS,
    guide=_guide,
    notes=_unseen_words,
    terms={
        "co-occurrence": "Co-occurrence is how often a word and its referent met in training.",
        "R²": "R² is the share of the differences between words that co-occurrence explains.",
    },
    overlays=_overlays,
)
