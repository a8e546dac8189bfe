"""Gain overall and by word, and whether there is any for other probes to locate."""

import pandas as pd

from mechground.report.analysis import Analysis, one, remembered
from mechground.report.findings import EVIDENCE_BITS, LEAST_WORDS

GAIN = "Gain (bits)"
_MEASURES = ["match", "mismatch", "no_env", "gain", "near_gain"]


def means(a: Analysis) -> pd.DataFrame:
    return a.estimate("gain", _MEASURES)


def last_gain(a: Analysis) -> pd.Series:
    return one(means(a), step=a.last, measure="gain")


def grounded(a: Analysis) -> bool:
    if not a.has("gain"):
        return False
    gain = last_gain(a)
    return bool(gain["words"] >= LEAST_WORDS and gain["low"] > EVIDENCE_BITS)


@remembered
def by_word(a: Analysis) -> pd.DataFrame:
    """A row for each step and word, with its counts if the run kept them."""
    table = a.tables["gain"]
    groups = table.groupby(["step", "word"], sort=False)
    words = groups[_MEASURES].mean()
    words["category"] = groups["category"].first() if "category" in table else ""
    words = words.reset_index()
    return words.merge(a.counts, on="word", how="left") if has_counts(a) else words


def has_counts(a: Analysis) -> bool:
    """A pair's answer need not be a word whose referent is what the pair changes."""
    return a.counts is not None and a.form != "pairs"
