"""Whether a model grounds its words, and since when."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.core.progress import counted
from mechground.probes.gain import cooccurrence, loss, words
from mechground.probes.gain.across import study_part
from mechground.probes.gain.claims import CLAIMS
from mechground.probes.shared.evidence import (
    association,
    by_word,
    clear_since,
    gain_judgement,
    grounded,
    means,
)
from mechground.probes.shared.topics import GAIN, GROUNDING
from mechground.report.figure import Figure, dots, named_series
from mechground.report.findings import Finding, amount, brief
from mechground.report.group import Group, cached, interval, select
from mechground.report.view import Across, Overlay, Placement, View
from mechground.stats.judgement import EVIDENCE_BITS, Judgement, Outcome
from mechground.stats.means import Unit

_CATEGORIES = 20


def _categories(group: Group) -> pd.DataFrame | None:
    if "category" not in group.tables["gain"]:
        return None
    rows = group.estimate("gain", ["gain"], ["category"]).dropna(subset=["mean", "category"])
    return rows[rows["category"] != ""] if (rows["category"] != "").any() else None


@cached
def _judgements(group: Group, step: int) -> dict[str, Judgement]:
    rows = group.at("gain", step)
    rows = rows.assign(ranked_first=(rows["rank"] == 1).astype(float).where(rows["rank"].notna()))
    accuracy = group.judge(
        rows, "accuracy", beside=["ranked_first"], unit=Unit.SHARE, threshold=0.5
    )
    return {"gain": gain_judgement(group, step), "accuracy": accuracy}


def _summary(group: Group, step: int) -> dict[str, Any]:
    rows, categories = select(means(group), step=step).set_index("measure"), _categories(group)
    return rows["mean"].to_dict() | {
        "gain_ci": interval(rows.loc["gain"]),
        "near_gain_ci": interval(rows.loc["near_gain"]),
        **_judgements(group, step)["accuracy"].summary(),
        "times_as_likely": 2 ** rows.loc["gain", "mean"],
        "median_rank": group.at("gain", step)["rank"].median(),
        "word_gain": select(by_word(group), step=step).set_index("word")["gain"].to_dict(),
        "category_gain": None
        if categories is None
        else select(categories, step=step).set_index("category")["mean"].to_dict(),
    }


def _accuracy(group: Group) -> Iterator[Finding]:
    """Gain can be large while the word stays unlikely, so the page also gives these shares."""
    accuracy, rows = _judgements(group, group.last)["accuracy"], group.at_last("gain")
    if not accuracy.estimate.prompts:
        return
    question, (right, first) = "How often is it right?", accuracy.means.values()
    answer = f"The word is likelier after the match {brief(right)} of the time."
    stated = (
        f"The word is likelier after the match in {amount(right)} of comparisons with a mismatch, "
        "where chance is 50%."
    )
    if first.prompts:
        answer = (
            f"{answer[:-1]}, and is the likeliest of the {rows['word'].nunique():,} test words in "
            f"{brief(first)} of prompts."
        )
        stated += (
            f" After its match it is the likeliest test word in {amount(first)} of prompts, and "
            f"its median rank among them is {rows['rank'].median():g}. A word outside the test may "
            "be likelier still."
        )
    if accuracy.outcome is Outcome.NOT_TESTED:
        yield Finding.of(question, accuracy, answer, stated)
    else:  # the shares answer the question whether or not they beat chance
        yield Finding(question, answer, stated)


def _when(group: Group) -> Finding:
    question = "Since when?"
    if len(group.steps) == 1:
        return Finding(
            question, "One checkpoint cannot tell.", f"Only {group.spelled(group.last)} was probed."
        )
    first, before = clear_since(group, "gain", lambda step: gain_judgement(group, step).is_effect)
    detail = (
        f"Gain there is {amount(gain_judgement(group, first).estimate)}, and is clearly above "
        f"{EVIDENCE_BITS} bit from then on. {before}"
    )
    return Finding(question, f"By {group.spelled(first)}.", detail)


def _findings(group: Group) -> Iterator[Finding]:
    finding, is_plain = association(group)
    if not (
        group.stimuli.is_ordinary() and group.has("reference")
    ):  # else the reference view answers
        untested = " Whether the model picks the referent out was not tested." if is_plain else ""
        yield finding._replace(detail=finding.detail + untested)
    if not grounded(group):
        question = "Where and how?" if group.is_single_model else "When, where and how?"
        detail = "Without clear gain, the scores below describe the model but locate no mechanism."
        yield Finding(question, "There is no clear gain to locate.", detail)
        return
    yield from _accuracy(group)
    if not group.is_single_model:
        yield _when(group)


def _figures(group: Group) -> Iterator[Figure]:
    size = group.sample_size("gain", "all")
    names = {"match": "match", "mismatch": "mismatch", "no_env": "no scene"}
    data = named_series(means(group), names).dropna(subset="mean")
    caption = "Lower is likelier."
    if "no scene" in set(data["series"]):
        caption = "A match lower than “no scene” helps; a mismatch higher than it misleads."
    yield group.curve(
        "surprisal", "Surprisal of the word", f"{caption} {size}", data, "Surprisal (bits)", False
    )

    names = {
        "gain": group.stimuli.wording.all_foils,
        "near_gain": "same-category foils",
    }
    data = named_series(means(group), names).dropna(subset="mean")
    caption = "Mismatch minus match."
    if data["series"].nunique() > 1:
        caption = (
            "Gain against foils of the word's own category cannot come from the category alone."
        )
    yield group.curve("gain", "Grounding gain", f"{caption} {size}", data, GAIN)

    names = {"accuracy": "match beats mismatch", "ranked_first": "likeliest test word"}
    shares = group.rows_of("gain", _judgements, ["judged"])
    if len(data := named_series(shares, names).dropna(subset="mean")):
        caption = f"By chance, a match beats its mismatch half of the time. {size}"
        yield group.curve("accuracy", "Accuracy", caption, data, "Share")
    if (rows := _categories(group)) is not None:
        order = select(rows, step=group.last).sort_values("mean", ascending=False)["category"]
        data = named_series(
            rows, dict.fromkeys(order[:_CATEGORIES], "gain"), "category", by="category"
        )
        caption = (
            f"The {_CATEGORIES} highest categories. " if len(order) > _CATEGORIES else ""
        ) + size
        yield dots("categories", "Gain by category", caption, data, "category", GAIN)


def _overlays(group: Group) -> Iterator[Overlay]:
    yield Overlay(
        "gain", "Grounding gain", select(means(group), measure="gain"), GAIN, with_controls=True
    )
    match = select(means(group), measure="match")
    yield Overlay("match", "Surprisal on a match", match, "Surprisal (bits)", zero=False)


def _guide(group: Group) -> str:
    return (
        f"{group.stimuli.task()} Surprisal is how unlikely the model finds the word. Gain is "
        "mismatch minus match surprisal: each bit doubles the word's probability. Bands and bars "
        "are 95% intervals."
    )


def _methods(group: Group) -> str:
    return (
        "Grounding gain (Wu et al., 2025) is mismatch minus match surprisal in bits, over "
        f"{counted(group.tables['gain']['word'].nunique(), 'word')} and "
        f"{counted(group.prompts('gain'), 'prompt')}, with {group.stimuli.foils_used()}. It counts "
        f"as evidence when its whole interval lies above {EVIDENCE_BITS} bit. Accuracy is the "
        "share of matches and mismatches in which the word is likelier after the match."
    )


def _unmeasured(group: Group) -> Iterator[Finding]:
    if not group.has("gain"):
        reason = group.skipped.get("gain", "the gain probe was not run")
        yield Finding(GROUNDING.question, "Not measured.", f"{reason[0].upper()}{reason[1:]}.")


VIEW = (
    View(
        "gain",
        _summary,
        _findings,
        _figures,
        _methods,
        keys=[
            "match",
            "mismatch",
            "no_env",
            "gain",
            "gain_ci",
            "near_gain",
            "near_gain_ci",
            "accuracy",
            "accuracy_ci",
            "ranked_first",
            "ranked_first_ci",
            "times_as_likely",
            "median_rank",
            "word_gain",
            "category_gain",
        ],
        overall=lambda group: {"named_share": group.stimuli.named_share()},
        terms={
            "referent": "A referent is the thing that a word stands for.",
            "gain": "Gain is how much less surprising a word is after its own referent than after "
            "another.",
            r"surpris|bits?\b": "Surprisal is in bits: one bit less means twice as likely.",
            "(mis)?match": "A match is a prompt with the word's own referent. A mismatch has "
            "another referent, the foil, in its place.",
        },
        placement=Placement(GROUNDING, "Gain", guide=_guide),
        across=Across(
            overlays=_overlays,
            headlines={"gain": "Gain", "match": "Match surprisal"},
            claims=CLAIMS,
            part=study_part,
        ),
        judgements=_judgements,
    ),
    View(findings=_unmeasured, placement=Placement(GROUNDING)),
    loss.VIEW,
    cooccurrence.VIEW,
    words.VIEW,
)
