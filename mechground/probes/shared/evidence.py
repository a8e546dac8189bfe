"""Gain overall and by word, and whether there is any for other probes to locate."""

import pandas as pd

from mechground.probes.shared.topics import GROUNDING
from mechground.report.estimates import one
from mechground.report.findings import (
    EVIDENCE_BITS,
    LEAST_WORDS,
    Finding,
    number,
    quantity,
    too_little,
)
from mechground.report.group import Group, remembered

GAIN = "Gain (bits)"
_MEASURES = ["match", "mismatch", "no_env", "gain", "near_gain"]


def means(group: Group) -> pd.DataFrame:
    return group.estimate("gain", _MEASURES)


def last_gain(group: Group) -> pd.Series:
    return one(means(group), step=group.last, measure="gain")


def grounded(group: Group) -> bool:
    if not group.has("gain"):
        return False
    gain = last_gain(group)
    return bool(gain["words"] >= LEAST_WORDS and gain["low"] > EVIDENCE_BITS)


@remembered
def by_word(group: Group) -> pd.DataFrame:
    """A row for each step and word, with its counts if the run kept them."""
    table = group.tables["gain"]
    groups = table.groupby(["step", "word"], sort=False)
    words = groups[_MEASURES].mean()
    words["category"] = groups["category"].first() if "category" in table else ""
    words = words.reset_index()
    return words.merge(group.counts, on="word", how="left") if has_counts(group) else words


def has_counts(group: Group) -> bool:
    """A pair's answer need not be a word whose referent is what the pair changes."""
    return group.counts is not None and "words" in group.stimuli.traits


def association(group: Group) -> tuple[Finding, bool]:
    """What gain alone shows, and whether that is plainly an association."""
    gain, stimuli = last_gain(group), group.stimuli
    is_ordinary, wording = stimuli.is_ordinary(), stimuli.wording
    question = GROUNDING.question if is_ordinary else wording.dependence
    if short := too_little(question, gain):
        return short._replace(detail=f"Gain is {quantity(gain)}. {short.detail}"), False
    at = "" if group.is_single_model else f" at {group.spelled(group.last)}"
    if not grounded(group):
        detail = f"Gain{at} is {quantity(gain)}, not clearly above {EVIDENCE_BITS} bit."
        return Finding(question, "There is no evidence of an effect.", detail), False
    times, bits = 2 ** gain["mean"], f"{number(gain['mean'])} bits"
    sides = "its own referent than after another" if is_ordinary else wording.sides
    detail = (
        f"{wording.target}{at} is {quantity(gain)} less surprising after {sides}: "
        f"{times:,.{int(times < 100)}f} times as likely."
    )
    if (control := group.run.manifest.get("recipe", {}).get("control", "none")) != "none":
        detail += f" This is a {control} control: a real run has to beat this figure."
        return Finding(question, f"It gains {bits} despite the shuffle.", detail), False
    if (named := stimuli.named_share()) == 1:
        detail += " Every scene names its word, so this measures copying, not grounding."
        return Finding(
            question, f"It copies the word from the scene, for a gain of {bits}.", detail
        ), False
    if named:
        detail += f" In {named:.0%} of the prompts the scene names the word, so it can be copied."
    if not is_ordinary:
        return Finding(question, f"Yes, by {bits}.", detail), False
    return Finding(question, f"The word is associated with its referent, by {bits}.", detail), True
