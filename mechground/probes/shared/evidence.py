"""Gain overall and by word, and whether there is any for other probes to locate."""

import pandas as pd

from mechground.probes.shared.topics import GROUNDING
from mechground.report.findings import Finding
from mechground.report.group import Group, cached
from mechground.report.judgement import Phrases
from mechground.stats.judgement import Judgement

GAIN = "Gain (bits)"
_MEASURES = ["match", "mismatch", "no_env", "gain", "near_gain"]


def means(group: Group) -> pd.DataFrame:
    return group.estimate("gain", _MEASURES)


@cached
def gain_judgement(group: Group, step: int) -> Judgement:
    return group.judge(group.at("gain", step), "gain")


def grounded(group: Group) -> bool:
    return group.has("gain") and gain_judgement(group, group.last).is_effect


@cached
def by_word(group: Group) -> pd.DataFrame:
    """A row for each step and word, with its counts if the run kept them."""
    table = group.tables["gain"]
    word_rows = table.groupby(["step", "word"], sort=False)
    words = word_rows[_MEASURES].mean()
    words["category"] = word_rows["category"].first() if "category" in table else ""
    words = words.reset_index()
    return words.merge(group.counts, on="word", how="left") if has_counts(group) else words


def has_counts(group: Group) -> bool:
    """Whether training counts apply. They do not to pairs, whose answer need have no referent."""
    return group.counts is not None and "words" in group.stimuli.traits


def association(group: Group) -> tuple[Finding, bool]:
    """What gain alone shows, and whether that is plainly an association."""
    gain, stimuli = gain_judgement(group, group.last), group.stimuli
    is_ordinary, wording = stimuli.is_ordinary(), stimuli.wording
    question = GROUNDING.question if is_ordinary else wording.dependence
    at = "" if group.is_single_model else f" at {group.spelled(group.last)}"
    if not gain.is_effect:
        return Phrases(question, "Gain{at} is {estimate}.").finding(gain, at=at), False
    control = group.run.manifest.get("recipe", {}).get("control", "none")
    answer, caveat, is_plain = "Yes, by {gain:brief}.", "", False
    if control != "none":
        answer = "It gains {gain:brief} despite the shuffle."
        caveat = f"This is a {control} control: a real run has to beat this figure."
    elif (named := stimuli.named_share()) == 1:
        answer = "It copies the word from the scene, for a gain of {gain:brief}."
        caveat = "Every scene names its word, so this measures copying, not grounding."
    else:
        if named:
            caveat = f"In {named:.0%} of the prompts the scene names the word, so it can be copied."
        if is_plain := is_ordinary:
            answer = "The word is associated with its referent, by {gain:brief}."
    times = 2**gain.estimate.mean
    sides = "its own referent than after another" if is_ordinary else wording.sides
    effect = (
        f"{wording.target}{at} is {{gain}} less surprising after {sides}: "
        f"{times:,.{int(times < 100)}f} times as likely."
    )
    return Phrases(question, effect, answer).finding(gain, caveat), is_plain
