"""Several groups on the same axes, and how each pair of runs differs on the same stimuli."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import pandas as pd

from mechground.core.files import plain
from mechground.core.progress import counted
from mechground.models.architectures.registry import title_of
from mechground.report.estimates import estimates, interval, one
from mechground.report.figure import Section
from mechground.report.findings import Finding, number, p_value, quantity, too_little
from mechground.report.group import Group, remembered
from mechground.report.overlays import colours, overlaid
from mechground.report.rounding import error_of, kept
from mechground.report.sizes import size_figures
from mechground.report.view import Measure
from mechground.stats.variance import allowing_for

_MOST_IN_WORDS = 3  # runs


def headlines(group: Group) -> dict[tuple[str, str], str]:
    """For each table and column by which runs are compared, its name."""
    return {
        (v.table, c): name for v in group.filled_views() for c, name in v.across.headlines.items()
    }


def _identified(group: Group, table: str) -> pd.DataFrame:
    """The last step's rows, each with what it showed. Its number would not do, as runs leave out
    different words; nor would its prompt alone, as gain also depends on the foils.
    """
    rows = group.at_last(table)
    return rows.assign(identity=group.stimuli.identities(rows["item"].tolist()))


@remembered
def measures(group: Group) -> dict[str, Measure]:
    """By name. Of the headlines, only the first is drawn against size."""
    named, found = headlines(group), []
    tables = {table: _identified(group, table) for table, _ in named}
    for place, ((table, column), title) in enumerate(named.items()):
        rows = tables[table].assign(value=tables[table][column])
        found.append(Measure(column, title, rows, by_size=place == 0))
    found += [measure for view in group.filled_views() for measure in view.across.measures(group)]
    return {measure.name: measure for measure in found}


def _difference(rows: pd.DataFrame, base: pd.DataFrame) -> pd.Series:
    """Over the contrasts that both were scored on."""
    paired = rows["value"] - rows["identity"].map(base.groupby("identity")["value"].mean())
    return one(estimates(rows.assign(difference=paired), ["difference"]))


def differences(runs: Sequence[Group]) -> list[dict[str, Any]]:
    """For summary.json: each run less each earlier one, at their last steps."""
    measured = [(group.label, measures(group)) for group in runs]
    return [
        {"run": label, "against": against, "measure": name, "title": measure.title}
        | {"mean": row["mean"], "ci": interval(row), "p": row["p"]}
        | {"prompts": row["prompts"], "words": row["words"]}
        for (against, base), (label, later) in combinations(measured, 2)
        for name, measure in later.items()
        if name in base
        for row in [_difference(measure.rows, base[name].rows)]
    ]


def difference_findings(runs: Sequence[Group], paired: Sequence[dict[str, Any]]) -> list[Finding]:
    """Many runs have too many pairs for sentences, and get `difference_rows` alone."""
    if len(runs) > _MOST_IN_WORDS:
        return []
    found = list(map(difference_finding, paired))
    if not (error := sum(sorted(map(error_of, runs))[-2:])):
        return found
    with allowing_for(error):
        return kept(found, list(map(difference_finding, plain(differences(runs)))))


def _as_estimate(entry: dict[str, Any]) -> pd.Series:
    low, high = entry["ci"] or (math.nan, math.nan)
    return pd.Series(entry | {"low": low, "high": high})


def difference_rows(
    runs: Sequence[Group], paired: Sequence[dict[str, Any]]
) -> list[dict[str, str]]:
    titles, pairs = dict.fromkeys(entry["title"] for entry in paired), dict[Any, dict[str, str]]()
    for entry in paired if len(runs) > _MOST_IN_WORDS else ():
        names = {"Run": entry["run"], "Less": entry["against"]}
        row = pairs.setdefault(tuple(names.values()), names | dict.fromkeys(titles, "not compared"))
        if entry["prompts"]:
            row[entry["title"]] = quantity(_as_estimate(entry), unit="", name="")
    return list(pairs.values())


def difference_finding(entry: dict[str, Any]) -> Finding:
    title = entry["title"].lower()
    question = f"Does {entry['run']} differ from {entry['against']} in {title}?"
    row = _as_estimate(entry)
    low, high = row["low"], row["high"]
    if not entry["prompts"]:
        return Finding(
            question,
            "They cannot be compared.",
            "They share no prompt that has the same foils. Report on both with one --stimuli "
            "file, of words that both know.",
        )
    if short := too_little(question, row):
        return short
    detail = (
        f"At their last checkpoints, {entry['run']} less {entry['against']} is {quantity(row)} "
        f"on the {counted(entry['prompts'], 'prompt')} that they share ({p_value(entry['p'])})."
    )
    if low <= 0 <= high:
        return Finding(question, "There is no evidence of a difference.", detail)
    answer = f"Its {title} is {number(abs(entry['mean']))} bits {'higher' if low > 0 else 'lower'}."
    return Finding(question, answer, detail)


def comparison(runs: Sequence[Group]) -> Section:
    cautions = []
    scored = {frozenset(_identified(g, t)["identity"]) for g in runs for t, _ in headlines(g)}
    if len(scored) > 1:
        cautions.append(
            "These runs were scored on different prompts or foils, so their lines are not "
            "comparable. A difference uses only the prompts that have the same foils in both."
        )
    if len({group.run.manifest.get("data", {}).get("hash") for group in runs}) > 1:
        cautions.append("These runs were not all trained on one dataset.")
    guide = (
        "The table is for the last checkpoint. Brackets and bands are 95% intervals over words and "
        "contexts. They do not cover another seed."
    )
    relative = len({group.model["layers"] for group in runs}) > 1
    figures = size_figures({group: measures(group) for group in runs}, colours(runs))
    figures += [figure for _, figure in overlaid(runs, colours(runs), relative)]
    figures = [replace(figure, name=f"compare_{figure.name}") for figure in figures]
    if len({group.model["architecture"] for group in runs}) > 1 and not any(
        g.run.manifest for g in runs
    ):
        guide += (
            " These models differ in family and training data, so a difference need not be due to "
            "size."
        )
    return Section("comparison", "How do the runs compare?", guide, figures, cautions)


def comparison_rows(runs: Sequence[Group]) -> list[dict[str, str]]:
    def count(value: int | None) -> str:
        return "unknown" if value is None else f"{value:,}"

    def cell(measure: Measure | None) -> str:
        found = measure and one(estimates(measure.rows, ["value"]))
        return "not measured" if found is None else quantity(found, unit="", name="")

    seen = {group: group.records[group.last].get("tokens_seen") for group in runs}
    measured = {group: measures(group) for group in runs}
    titles = {name: measure.title for each in measured.values() for name, measure in each.items()}
    return [
        {
            "Run": group.label,
            "Architecture": title_of(group.model["architecture"]),
            "Parameters": count(group.parameters),
        }
        | ({"Tokens seen": count(seen[group])} if any(seen.values()) else {})
        | {f"{title} (bits)": cell(measured[group].get(name)) for name, title in titles.items()}
        for group in runs
    ]
