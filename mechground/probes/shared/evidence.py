"""Gain overall and by word, and whether there is any for other probes to locate."""

import pandas as pd

from mechground.report.estimates import one
from mechground.report.findings import EVIDENCE_BITS, LEAST_WORDS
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
