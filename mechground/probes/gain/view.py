"""Whether a model grounds its words, and since when."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.gain import cooccurrence, words
from mechground.probes.gain.estimates import GAIN, by_word, grounded, last_gain, means
from mechground.report import charts
from mechground.report.analysis import Analysis, interval, select
from mechground.report.figure import Figure, named_series
from mechground.report.findings import EVIDENCE_BITS, Finding, counted, quantity, too_little
from mechground.report.view import Overlay, Topic, View
from mechground.stimuli.shown import FOIL_PICTURES

_TOPIC = Topic("grounding", "Does it ground its words?", 10)
_LOSS = "Loss (bits a token)"
_CATEGORIES = 20


def _categories(a: Analysis) -> pd.DataFrame | None:
    if "category" not in a.tables["gain"]:
        return None
    rows = a.estimate("gain", ["gain"], ["category"]).dropna(subset=["mean", "category"])
    return rows[rows["category"] != ""] if (rows["category"] != "").any() else None


def _summary(a: Analysis, step: int) -> dict[str, Any]:
    rows, categories = select(means(a), step=step).set_index("measure"), _categories(a)
    return rows["mean"].to_dict() | {
        "gain_ci": interval(rows.loc["gain"]),
        "near_gain_ci": interval(rows.loc["near_gain"]),
        "word_gain": select(by_word(a), step=step).set_index("word")["gain"].to_dict(),
        "category_gain": None
        if categories is None
        else select(categories, step=step).set_index("category")["mean"].to_dict(),
    }


def _named_share(a: Analysis) -> float:
    """The share of prompts whose scene holds the very word to predict, which can be copied."""
    if a.form != "prose":
        return 0.0
    return sum(f" {c.word} " in f" {' '.join(c.environment)} " for c in a.contexts) / len(
        a.contexts
    )


def _whether(a: Analysis) -> Finding:
    gain, pairs = last_gain(a), a.form == "pairs"
    question = "Does the answer depend on the referent?" if pairs else _TOPIC.question
    if short := too_little(question, gain):
        return short._replace(detail=f"Gain is {quantity(gain)}. {short.detail}")
    at = "" if a.timeless else f" at step {a.last:,}"
    if not grounded(a):
        detail = f"Gain{at} is {quantity(gain)}, not clearly above {EVIDENCE_BITS} bit."
        answer = f"There is no evidence {'that it does' if pairs else 'of grounding'}."
        return Finding(question, answer, detail)
    times = 2 ** gain["mean"]
    sides = (
        "the clean prompt than after the corrupt one"
        if pairs
        else "its own referent than after another"
    )
    detail = (
        f"{'The answer' if pairs else 'A word'}{at} is {quantity(gain)} less surprising after "
        f"{sides}: {times:,.{int(times < 100)}f} times as likely."
    )
    answer = f"Yes, by {gain['mean']:.2f} bits."
    if (control := a.run.manifest.get("recipe", {}).get("control", "none")) != "none":
        answer = f"It gains {gain['mean']:.2f} bits despite the shuffle."
        detail += f" This is a {control} control: a real run has to beat this figure."
    elif (named := _named_share(a)) == 1:
        answer = f"It copies the word from the scene, for a gain of {gain['mean']:.2f} bits."
        detail += " Every scene names its word, so this measures copying, not grounding."
    elif named:
        detail += f" In {named:.0%} of the prompts the scene names the word, so it can be copied."
    return Finding(question, answer, detail)


def _when(a: Analysis) -> Finding:
    question = "Since when?"
    if len(a.steps) == 1:
        return Finding(question, "One checkpoint cannot tell.", f"Only step {a.last:,} was probed.")
    curve = select(means(a), measure="gain")
    without = curve["step"][~(curve["low"] > EVIDENCE_BITS)]
    first = curve[curve["step"] > without.max()].iloc[0] if len(without) else curve.iloc[0]
    before = (
        f"At step {without.max():,} it was not." if len(without) else "No earlier one was probed."
    )
    detail = (
        f"Gain there is {quantity(first)}, and is clearly above {EVIDENCE_BITS} bit from then on. "
        f"{before}"
    )
    return Finding(question, f"By step {first['step']:,}.", detail)


def _findings(a: Analysis) -> Iterator[Finding]:
    yield _whether(a)
    if not grounded(a):
        question = "Where and how?" if a.timeless else "When, where and how?"
        detail = "Without clear gain, the scores below describe the model but locate no mechanism."
        yield Finding(question, "There is no evidence to locate.", detail)
    elif not a.timeless:
        yield _when(a)


def _figures(a: Analysis) -> Iterator[Figure]:
    size = a.sample_size("gain", "all")
    names = {"match": "match", "mismatch": "mismatch", "no_env": "no scene"}
    data = named_series(means(a), names).dropna(subset="mean")
    caption = "Lower is likelier."
    if "no scene" in set(data["series"]):
        caption = "A match lower than “no scene” helps; a mismatch higher than it misleads."
    yield a.curve(
        "surprisal", "Surprisal of the word", f"{caption} {size}", data, "Surprisal (bits)", False
    )

    names = {
        "gain": "gain" if a.form == "pairs" else "all foils",
        "near_gain": "same-category foils",
    }
    data = named_series(means(a), names).dropna(subset="mean")
    caption = "Mismatch minus match."
    if data["series"].nunique() > 1:
        caption = (
            "Gain against foils of the word's own category cannot come from the category alone."
        )
    yield a.curve("gain", "Grounding gain", f"{caption} {size}", data, GAIN)

    if (rows := _categories(a)) is not None:
        order = select(rows, step=a.last).sort_values("mean", ascending=False)["category"]
        data = named_series(
            rows, dict.fromkeys(order[:_CATEGORIES], "gain"), "category", by="category"
        )
        caption = f"The {_CATEGORIES} highest categories. " * (len(order) > _CATEGORIES) + size
        chart = charts.intervals(data, "category", None, GAIN)
        yield Figure("categories", "Gain by category", caption, data, chart, True)


def _overlays(a: Analysis) -> Iterator[Overlay]:
    yield Overlay("gain", "Grounding gain", select(means(a), measure="gain"), GAIN)
    match = select(means(a), measure="match")
    yield Overlay("match", "Surprisal on a match", match, "Surprisal (bits)", zero=False)


def _guide(a: Analysis) -> str:
    shown = "describes the noun without naming it" if not _named_share(a) else "holds that noun"
    task = {
        "pairs": "The model predicts each pair's answer, after its clean prompt (match) and after "
        "its corrupt one (mismatch).",
        "chat": "The model is shown a picture and asked a question, and then predicts a noun in "
        "its answer. The picture shows that noun (match) or does not (mismatch).",
        "prose": f"The model reads a scene in prose, then predicts a noun. The scene {shown} "
        "(match), or has another noun's referent, a foil, in its place (mismatch).",
    }.get(
        a.form,
        "The model reads a scene, then predicts a spoken noun. The scene holds that noun (match) "
        "or another, a foil (mismatch).",
    )
    return (
        f"{task} Surprisal is how unlikely the model finds the word. Gain is mismatch minus match "
        "surprisal: each bit doubles the word's probability. Bands and bars are 95% intervals."
    )


def _methods(a: Analysis) -> str:
    foils = {
        "pairs": "each pair's corrupt prompt as the mismatch",
        "pictures": "held-out pictures whose captions name the word against those that do not",
        "chat": f"a seeded choice of up to {FOIL_PICTURES} pictures without the object as each "
        "word's foils, and surprisal summed over a word's tokens",
        "prose": "every other word's referent as a foil and surprisal summed over a word's tokens",
    }.get(a.form, "every other word as a foil")
    if a.form in ("pictures", "chat") and any(c.extra.get("mismatch") for c in a.contexts):
        foils = "given pairs of pictures"
    return (
        "Grounding gain (Wu et al., 2025) is mismatch minus match surprisal in bits, over "
        f"{counted(a.tables['gain']['word'].nunique(), 'word')} and "
        f"{counted(a.prompts('gain'), 'prompt')}, with {foils}. It counts as evidence when its "
        f"whole interval lies above {EVIDENCE_BITS} bit."
    )


def _unmeasured(a: Analysis) -> Iterator[Finding]:
    if not a.has("gain"):
        reason = a.skipped.get("gain", "the gain probe was not run")
        yield Finding(_TOPIC.question, "Not measured.", f"{reason[0].upper()}{reason[1:]}.")


def _losses(a: Analysis) -> pd.DataFrame:
    rows = [(step, "validation", kept.get("validation_bits")) for step, kept in a.records.items()]
    return pd.DataFrame(rows, columns=["step", "series", "mean"]).dropna().astype({"mean": float})


def _loss_figure(a: Analysis) -> Iterator[Figure]:
    if len(data := _losses(a)):
        caption = "Next-token loss on text that training never saw."
        yield a.curve("loss", "Validation loss", caption, data, _LOSS, False)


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
            "word_gain",
            "category_gain",
        ],
        title="Gain",
        topic=_TOPIC,
        guide=_guide,
        overlays=_overlays,
        headlines={"gain": "Gain", "match": "Match surprisal"},
        terms={
            "referent": "A referent is the thing that a word stands for.",
            "gain": "Gain is how much less surprising a word is after its own referent than after "
            "another.",
            r"surpris|bits?\b": "Surprisal is in bits: one bit less means twice as likely.",
            "(mis)?match": "A match is a prompt with the word's own referent. A mismatch has "
            "another referent, the foil, in its place.",
        },
    ),
    View(
        findings=_unmeasured,
        figures=_loss_figure,
        topic=_TOPIC,
        overlays=lambda a: [Overlay("loss", "Validation loss", _losses(a), _LOSS, zero=False)],
    ),
    cooccurrence.VIEW,
    words.VIEW,
)
