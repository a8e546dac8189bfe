"""Each word's onset, and its rank correlations with children's ages, for one run or several."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from mechground.core.progress import counted
from mechground.probes.shared.evidence import has_counts
from mechground.report.findings import amount, answer_for, joined, p_value
from mechground.report.group import Group, cached, interval
from mechground.stats.association import pooled_rho, rank_correlations
from mechground.stats.estimation import holm
from mechground.stats.judgement import (
    ALPHA,
    EVIDENCE_BITS,
    Judgement,
    Outcome,
    Reason,
    not_tested,
    strongest,
)
from mechground.stats.onsets import surprisal_midpoints, word_onsets
from mechground.stimuli.norms import Norms

MEASURES = {
    "onset": "onset",
    "surprisal_onset": "surprisal midpoint",
    "gain": "last gain",
    "frequency": "frequency",
}
LEAST_STEPS = 3
LEAST_MATCHED = 10
# The sign that ρ has if the model learns words in the order that children do.
_LIKE_CHILDREN: dict[str, Literal[1, -1]] = {"onset": 1, "surprisal_onset": 1, "gain": -1}


def word_measures(gain: pd.DataFrame) -> pd.DataFrame:
    """A row for each word with its last gain and, given enough steps, when it is learnt."""
    curves = gain.groupby(["word", "context", "step"], sort=False)["gain"].mean()
    curves = curves.unstack("step").sort_index(axis=1).dropna()
    words = curves.iloc[:, -1].groupby("word").mean().to_frame("gain")
    if curves.shape[1] >= LEAST_STEPS and len(words):
        words = words.join(word_onsets(curves, EVIDENCE_BITS))
        surprisal = gain.groupby(["word", "step"])["match"].mean().unstack("step")
        words["surprisal_onset"] = surprisal_midpoints(surprisal.loc[words.index], EVIDENCE_BITS)
    return words


@cached
def words_by_seed(group: Group) -> list[pd.DataFrame]:
    """Each seed's `word_measures`, and with norms each word's frequency and `age`.

    The age is NaN for a word that the norms lack. See `Norms` for ±inf.
    """
    runs = []
    for member in group.members:
        words = word_measures(member.table("gain"))
        if norms := group.norms:
            if has_counts(group) and (counts := member.run.counts()) is not None:
                spoken = counts.set_index("word")["lan_count"]
                words["frequency"] = spoken.reindex(words.index, fill_value=0)
            words["age"] = norms.ages_of(words.index)
        runs.append(words)
    return runs


def source_of(norms: Norms, words: pd.DataFrame, credited: bool = False) -> str:
    source = ", ".join(filter(None, [norms.name, norms.language_for(words.index)]))
    return source + " (Frank et al., 2017; CC BY 4.0)" * (credited and norms.from_wordbank)


@cached
def correlations(group: Group) -> pd.DataFrame:
    """Pool the seeds' words into a row of ρ for each `measure` and `partial`.

    `p_holm` corrects for the number of measures. There are no rows if too few words have an age.
    """
    runs, rows = [run.dropna(subset="age") for run in words_by_seed(group)], []
    measured = [name for name in MEASURES if all(name in run for run in runs)]
    for name in measured if min(map(len, runs)) >= LEAST_MATCHED else ():
        can_partial = name != "frequency" and "frequency" in measured
        for partial in [False, True] if can_partial else [False]:
            each = [
                rank_correlations(run[name], run["age"], run["frequency"] if partial else None)
                for run in runs
            ]
            rho = pooled_rho(each, [run.index for run in runs])
            rows.append((name, partial, rho, rho.mean, rho.low, rho.high, rho.p))
    table = pd.DataFrame(rows, columns=["measure", "partial", "rho", "mean", "low", "high", "p"])
    return table.assign(p_holm=table.groupby("partial")["p"].transform(holm))


def judgements(found: pd.DataFrame) -> dict[str, Judgement]:
    """Judge each ρ that has frequency partialled out. An effect is agreement with children.

    As in Holm's method, a measure that is already clear no longer counts against the others.
    """
    rows = found[found["partial"].astype(bool)]
    clear = rows["p"][rows["p_holm"] < ALPHA]
    return {
        row.measure: Judgement(
            row.rho,
            threshold=0.0,
            direction=_LIKE_CHILDREN[row.measure],
            comparisons=max(1, int(rows["p"].count() - (clear < row.p).sum())),
        )
        for row in rows.itertuples()
    }


def summarised(group: Group, norms: Norms) -> dict[str, Any]:
    """The entry `norms` of summary.json."""
    ages = pd.concat(words_by_seed(group))["age"].groupby("word").first()
    youngest, oldest = norms.observed_for(ages.index)
    summary: dict[str, Any] = {
        "source": norms.name,
        "language": norms.language_for(ages.index) or None,
        "words": ages.count(),
        "unmatched": ages.index[ages.isna()],
        "before": {"months": youngest, "words": ages.index[ages == -np.inf]},
        "after": {"months": oldest, "words": ages.index[ages == np.inf]},
    } | dict.fromkeys(MEASURES)
    for name, rows in correlations(group).groupby("measure"):
        summary[name] = entry = dict[str, Any]()
        for partial, prefix in {False: "", True: "partial_"}.items():
            row = rows.set_index("partial").reindex([partial]).iloc[0]
            values = {"rho": row["mean"], "rho_ci": interval(row), **row[["p", "p_holm"]]}
            entry |= {prefix + key: value for key, value in values.items()}
    return summary


def verdict(found: pd.DataFrame) -> str:
    if found.empty:
        return answer_for(not_tested(Reason.FEW_WORDS))
    if not (judged := judgements(found)):
        return "This test cannot tell without the words' frequencies."
    sides = {Outcome.EFFECT: "follows", Outcome.OPPOSITE: "goes against"}
    clear = [f"{MEASURES[m]} {sides[j.outcome]}" for m, j in judged.items() if j.outcome in sides]
    if not clear:
        return answer_for(strongest(judged.values()))
    return f"With frequency held constant, a word's {joined(clear)} children's order."


def detail(found: pd.DataFrame, matched: int) -> str:
    if found.empty:
        return f"The norms have {counted(matched, 'test word')}, and this needs {LEAST_MATCHED}."
    said = [f"We correlated children's ages with each measure over {matched} words (Spearman's ρ)."]
    for row in found.dropna(subset="mean").itertuples():
        if row.partial:
            test = f"with a corrected {p_value(row.p_holm)}"
            said.append(f"With frequency held constant it is {amount(row.rho)}, {test}.")
        else:
            said.append(f"For {MEASURES[row.measure]}, ρ is {amount(row.rho)}.")
    return " ".join(said)
