"""Each word's onset, and its rank correlations with children's ages, for one run or several."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mechground.core.progress import counted
from mechground.report.findings import (
    ALPHA,
    EVIDENCE_BITS,
    TOO_LITTLE,
    p_value,
    quantity,
)
from mechground.stats.estimation import holm
from mechground.stats.ranks import pooled_rho, rank_correlations
from mechground.stats.word_curves import surprisal_midpoints, word_onsets
from mechground.stimuli.norms import Norms

MEASURES = {
    "onset": "onset",
    "surprisal_onset": "surprisal midpoint",
    "gain": "last gain",
    "frequency": "frequency",
}
LEAST_STEPS = 3
LEAST_MATCHED = 10
_LIKE_CHILDREN = {"onset": 1, "surprisal_onset": 1, "gain": -1}  # the sign of ρ


def word_measures(gain: pd.DataFrame, counts: pd.DataFrame | None = None) -> pd.DataFrame:
    """By word, from one run's gain table: those of MEASURES that it has, and `low` and `high`."""
    curves = gain.groupby(["word", "context", "step"], sort=False)["gain"].mean()
    curves = curves.unstack("step").sort_index(axis=1).dropna()
    words = curves.iloc[:, -1].groupby("word").mean().to_frame("gain")
    if curves.shape[1] >= LEAST_STEPS and len(words):
        words = words.join(word_onsets(curves, EVIDENCE_BITS))
        surprisal = gain.groupby(["word", "step"])["match"].mean().unstack("step")
        words["surprisal_onset"] = surprisal_midpoints(surprisal.loc[words.index], EVIDENCE_BITS)
    if counts is not None:
        words["frequency"] = counts.set_index("word")["lan_count"].reindex(
            words.index, fill_value=0
        )
    return words


def with_ages(words: pd.DataFrame, norms: Norms) -> pd.DataFrame:
    """With a column `age`, which is NaN for a word that the norms lack. See `Norms` for ±inf."""
    ages = norms.languages[norms.language_for(words.index)]
    return words.assign(age=[ages.get(word, np.nan) for word in words.index])


def source_of(norms: Norms, words: pd.DataFrame) -> str:
    return ", ".join(filter(None, [norms.name, norms.language_for(words.index)]))


def correlations(runs: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """From each seed's `with_ages`: `mean`, `low`, `high` and `p` of ρ, by `measure` and `partial`.

    `p_holm` corrects for the number of measures. There are no rows if too few words have an age.
    """
    runs, rows = [run.dropna(subset="age") for run in runs], []
    had = [name for name in MEASURES if all(name in run for run in runs)]
    for name in had if min(map(len, runs)) >= LEAST_MATCHED else ():
        for partial in [False, True] if name != "frequency" and "frequency" in had else [False]:
            each = [
                rank_correlations(run[name], run["age"], run["frequency"] if partial else None)
                for run in runs
            ]
            rows.append((name, partial, *pooled_rho(each, [run.index for run in runs])))
    table = pd.DataFrame(rows, columns=["measure", "partial", "mean", "low", "high", "p"])
    return table.assign(p_holm=table.dropna(subset="p").groupby("partial")["p"].transform(holm))


def summarised(runs: Sequence[pd.DataFrame], found: pd.DataFrame, norms: Norms) -> dict[str, Any]:
    """The `norms` of a summary.json."""
    ages = pd.concat(runs)["age"].groupby("word").first()
    youngest, oldest = norms.observed_for(ages.index)
    summary: dict[str, Any] = {
        "source": norms.name,
        "language": norms.language_for(ages.index) or None,
        "words": ages.count(),
        "unmatched": ages.index[ages.isna()],
        "before": {"months": youngest, "words": ages.index[ages == -np.inf]},
        "after": {"months": oldest, "words": ages.index[ages == np.inf]},
    } | dict.fromkeys(MEASURES)
    for name, rows in found.groupby("measure"):
        summary[name] = entry = dict[str, Any]()
        for partial, prefix in {False: "", True: "partial_"}.items():
            row = rows.set_index("partial").reindex([partial]).iloc[0]
            ends = [row["low"], row["high"]] if pd.notna(row["low"]) else None
            values = {"rho": row["mean"], "rho_ci": ends, "p": row["p"], "p_holm": row["p_holm"]}
            entry |= {prefix + key: value for key, value in values.items()}
    return summary


def spelled(row: pd.Series) -> str:
    if pd.isna(row["mean"]):
        return "undefined"
    tested = f"; corrected {p_value(row['p_holm'])}" if row["partial"] else ""
    return f"{quantity(row, unit='', name='').removesuffix(')')}{tested})"


def verdict(found: pd.DataFrame) -> str:
    """Only a ρ with frequency partialled out counts, and only after Holm's correction."""
    partial = found[found["partial"].astype(bool)]
    if found.empty:
        return TOO_LITTLE
    if partial.empty:
        return "Without its words' frequencies, this cannot be told."
    clear = partial[partial["p_holm"] < ALPHA]
    sides = [
        f"{MEASURES[measure]} goes {'with' if rho * _LIKE_CHILDREN[measure] > 0 else 'against'}"
        for measure, rho in zip(clear["measure"], clear["mean"], strict=True)
    ]
    if not sides:
        return "There is no evidence of it beyond what frequency explains."
    return f"Beyond frequency, {' and '.join(sides)} children's order."


def detail(found: pd.DataFrame, matched: int) -> str:
    if found.empty:
        return f"The norms have {counted(matched, 'test word')}, and this needs {LEAST_MATCHED}."
    sentences = [f"Spearman's ρ with children's ages over {matched} words, with 95% intervals."]
    for name, rows in found.groupby("measure", sort=False):
        texts = ", and with frequency partialled out ".join(spelled(r) for _, r in rows.iterrows())
        sentences.append(f"{MEASURES[name].capitalize()}: {texts}.")
    return " ".join(sentences)
