"""Gain overall and by word, whether there is any for other probes to locate, and since when."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mechground.models.architectures.registry import REGISTRY, TRANSFORMERS
from mechground.probes.shared.topics import GROUNDING
from mechground.report.claims import Evidence
from mechground.report.findings import Finding, Quoted, amount, brief, number
from mechground.report.group import Group, cached
from mechground.report.view import LEARNING, StudyPart
from mechground.stats.estimation import by_prompt
from mechground.stats.judgement import Judgement, Reason
from mechground.stats.means import Mean, Unit
from mechground.stats.onsets import half_way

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
    is_ordinary, wording, bits = stimuli.is_ordinary(), stimuli.wording, brief(gain.estimate)
    question = GROUNDING.question if is_ordinary else wording.dependence
    at = "" if group.is_single_model else f" at {group.spelled(group.last)}"
    answer, caveat, is_plain = f"Yes, by {bits}.", "", False
    if not gain.is_effect:
        return Finding.of(question, gain, answer, f"Gain{at} is {amount(gain.estimate)}."), False
    control = group.run.manifest.get("recipe", {}).get("control", "none")
    if control != "none":
        answer = f"It gains {bits} despite the shuffle."
        caveat = f"This is a {control} control: a real run has to beat this figure."
    elif (named := stimuli.named_share()) == 1:
        answer = f"It copies the word from the scene, for a gain of {bits}."
        caveat = "Every scene names its word, so this measures copying, not grounding."
    else:
        if named:
            caveat = f"In {named:.0%} of the prompts the scene names the word, so it can be copied."
        if is_plain := is_ordinary:
            answer = f"The word is associated with its referent, by {bits}."
    times = 2**gain.estimate.mean
    sides = "its own referent than after another" if is_ordinary else wording.sides
    stated = (
        f"{wording.target}{at} is {amount(gain.estimate)} less surprising after {sides}: "
        f"{times:,.{int(times < 100)}f} times as likely."
    )
    return Finding.of(question, gain, answer, stated, caveat), is_plain


def is_transformer(group: Group) -> bool:
    return REGISTRY[group.design.labels["arch"]].family == TRANSFORMERS and group.has("gain")


def last_gains(group: Group) -> pd.Series:
    return by_prompt(group.at_last("gain"), ["gain"])["gain"]


def without_mechanism(group: Group, *tables: str) -> Evidence | None:
    """The reason that a claim about layers or heads cannot be tested, or None if it can be."""
    if absent := [name for name in ("gain", *tables) if not group.has(name)]:
        return Evidence.untested(
            Reason.NOT_RUN, f"It needs the probe {' and the probe '.join(absent)}."
        )
    if not grounded(group):
        return Evidence.untested(Reason.NO_GAIN, "There is no clear gain to explain.")
    return None


def clear_since(group: Group, table: str, holds: Callable[[int], bool]) -> tuple[int, str]:
    """The step from which something always holds, and a sentence about the step before it."""
    first = group.last
    for step in reversed(group.steps_of(table)):
        if not holds(step):
            return first, f"That was not yet so at {group.spelled(step)}."
        first = step
    return first, "No earlier checkpoint was probed."


def onset(table: pd.DataFrame, measure: str) -> pd.Series:
    """A value for each prompt, whose mean is its seed's onset. All are NaN if a seed has none."""
    curves = by_prompt(table, [measure], ["step"])[measure]
    runs = [half_way(run) for _, run in curves.groupby("seed")]
    return pd.concat(runs) * (1 if all(run.notna().any() for run in runs) else np.nan)


def add_onset(part: StudyPart, group: Group, name: str, title: str, steps: pd.Series) -> None:
    found = Mean.of(steps, Unit.PLAIN)
    mean, low, high = found.mean, found.low, found.high
    record = {"group": group.label, "onset": name, "mean": mean, "low": low, "high": high}
    part.records.setdefault("onsets", []).append(record)
    text = Quoted.of(f"{number(mean, 0)} ({number(low, 0)} to {number(high, 0)})", mean, low, high)
    part.cells.append((LEARNING, group.label, title, "no clear rise" if pd.isna(low) else text))
