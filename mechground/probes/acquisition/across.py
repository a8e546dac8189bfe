"""Onsets and norms in a study: every seed's words, and each group's pooled correlations."""

from collections.abc import Sequence

import pandas as pd

from mechground.core.progress import counted
from mechground.probes.acquisition import estimates, figures
from mechground.report.claims import FEWEST_SEEDS
from mechground.report.findings import Quoted, bracketed, p_value
from mechground.report.group import Group
from mechground.report.view import StudyPart, Topic
from mechground.stimuli.norms import Norms, written_age

_TOPIC = Topic(
    "acquisition",
    "Does it learn words in children's order?",
    85,
    "Each seed's words are ranked against children's ages, and the seeds' ρ are pooled. Frequency "
    "predicts both orders, so only a ρ with frequency partialled out counts as evidence.",
    "Spearman's ρ, with 95% intervals over seeds and words. Each p has Holm's correction for the "
    "group's measures. Each seed's report draws the words, and names those that have no age.",
)


def _compare(part: StudyPart, group: Group, runs: Sequence[pd.DataFrame], norms: Norms) -> None:
    found = estimates.correlations(runs)
    summary = estimates.summarised(runs, found, norms)
    part.records.setdefault("norms", []).append({"group": group.label} | summary)
    answer = estimates.verdict(found)
    if len(runs) < FEWEST_SEEDS:
        answer = f"No verdict from {counted(len(runs), 'seed')}."
    source = (
        f"{estimates.source_of(norms, runs[0], credited=True)}: {counted(summary['words'], 'word')}"
    )
    cells = {"Norms": source, "Answer": answer}
    for _, row in found.iterrows():
        title = estimates.MEASURES[row["measure"]].capitalize() + (
            ", partial" if row["partial"] else ""
        )
        cells[title] = bracketed(row)
        if row["partial"] and pd.notna(row["p_holm"]):
            cells[f"{title}: corrected p"] = Quoted.of(p_value(row["p_holm"]), row["p_holm"])
    part.cells += [(_TOPIC, group.label, title, text) for title, text in cells.items()]
    name, title = f"norms_{group.stem}", f"Agreement with children: {group.label}"
    part.figures.append((_TOPIC, figures.correlation_figure(found, name, title)))


def _with_written_ages(words: pd.DataFrame, norms: Norms) -> pd.DataFrame:
    observed = norms.observed_for(words.index)
    return words.assign(age=[written_age(age, observed) for age in words["age"]])


def study_part(part: StudyPart, groups: Sequence[Group]) -> None:
    tables = []
    for group in (group for group in groups if group.has("gain")):
        runs = [
            estimates.word_measures(m.table("gain"), m.run.counts() if group.norms else None)
            for m in group.members
        ]
        if group.norms:
            runs = [estimates.with_ages(run, group.norms) for run in runs]
            _compare(part, group, runs, group.norms)
            runs = [_with_written_ages(run, group.norms) for run in runs]
        tables += [
            run.reset_index().assign(group=group.label, seed=member.seed)
            for member, run in zip(group.members, runs, strict=True)
            if "onset" in run
        ]
    if tables:
        table = pd.concat(tables).set_index(["group", "seed"]).reset_index()
        part.files["onsets.csv"] = "Each word's onset", table
