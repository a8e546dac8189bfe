"""Several groups on the same axes, and how each pair of runs differs on the same stimuli."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import pandas as pd

from mechground.models.architectures.registry import title_of
from mechground.report import charts
from mechground.report.figure import Figure, Section
from mechground.report.findings import Finding, bracketed, difference_finding
from mechground.report.group import Group, cached, estimates, one
from mechground.report.overlays import colours, overlaid
from mechground.report.view import Measure
from mechground.stats.judgement import Judgement

_LEAST_RANGE = 1.5  # the largest model over the smallest; below it, size is not what differs
_MOST_IN_WORDS = 3  # runs


def headlines(group: Group) -> dict[tuple[str, str], str]:
    """For each table and column by which runs are compared, its name."""
    return {
        (v.table, c): name for v in group.filled_views() for c, name in v.across.headlines.items()
    }


def _identified(group: Group, table: str) -> pd.DataFrame:
    """The last step's rows, each with an `identity` that stands for its prompt and its foils.

    Item numbers cannot pair two runs, because each run may leave out different words.
    """
    rows = group.at_last(table)
    return rows.assign(identity=group.stimuli.identities(rows["item"].tolist()))


@cached
def measures(group: Group) -> dict[str, Measure]:
    """The measures by name. Of the headlines, only the first is drawn against the model's size."""
    named, found = headlines(group), []
    tables = {table: _identified(group, table) for table, _ in named}
    for place, ((table, column), title) in enumerate(named.items()):
        rows = tables[table].assign(value=tables[table][column])
        found.append(Measure(column, title, rows, by_size=place == 0))
    found += [measure for view in group.filled_views() for measure in view.across.measures(group)]
    return {measure.name: measure for measure in found}


class Difference(NamedTuple):
    """One run minus an earlier one in one measure, at their last steps."""

    run: str
    against: str
    measure: Measure
    judgement: Judgement

    def record(self) -> dict[str, Any]:
        """Its entry in summary.json."""
        mean = self.judgement.estimate
        return (
            {"run": self.run, "against": self.against}
            | {"measure": self.measure.name, "title": self.measure.title}
            | {"mean": mean.mean, "ci": mean.ci, "p": mean.p}
            | {"prompts": mean.prompts, "words": mean.words}
            | {"comparisons": self.judgement.comparisons, "outcome": self.judgement.outcome}
        )

    def finding(self) -> Finding:
        title = self.measure.title.lower()
        question = f"Does {self.run} differ from {self.against} in {title}?"
        if self.judgement.estimate.prompts:
            return difference_finding(question, title, self.judgement)
        detail = (
            "They share no prompt that has the same foils. Report on both with one --stimuli "
            "file, of words that both know."
        )
        return Finding(question, "They cannot be compared.", detail)


def judged_differences(runs: Sequence[Group]) -> list[Difference]:
    """Judge each pair of runs on the prompts that both have, correcting for all the differences."""
    compared = [
        (run, base, measure)
        for base, run in combinations(runs, 2)
        for measure in measures(run).values()
        if measure.name in measures(base)
    ]
    found = []
    for run, base, measure in compared:
        earlier = measures(base)[measure.name].rows.groupby("identity")["value"].mean()
        rows = measure.rows
        rows = rows.assign(difference=rows["value"] - rows["identity"].map(earlier))
        judgement = run.judge(rows, "difference", direction=0, comparisons=len(compared))
        judgement = replace(judgement, rounding_bits=run.rounding_bits + base.rounding_bits)
        found.append(Difference(run.label, base.label, measure, judgement))
    return found


def differences(runs: Sequence[Group]) -> list[dict[str, Any]]:
    return [difference.record() for difference in judged_differences(runs)]


def difference_findings(runs: Sequence[Group]) -> list[Finding]:
    """Many runs have too many pairs for sentences, and get `difference_rows` instead."""
    return [d.finding() for d in judged_differences(runs)] if len(runs) <= _MOST_IN_WORDS else []


def difference_rows(
    runs: Sequence[Group], paired: Sequence[dict[str, Any]]
) -> list[dict[str, str]]:
    titles, pairs = dict.fromkeys(entry["title"] for entry in paired), dict[Any, dict[str, str]]()
    for entry in paired if len(runs) > _MOST_IN_WORDS else ():
        names = {"Run": entry["run"], "Less": entry["against"]}
        row = pairs.setdefault(tuple(names.values()), names | dict.fromkeys(titles, "not compared"))
        if entry["prompts"]:
            low, high = entry["ci"] or (None, None)
            row[entry["title"]] = bracketed(
                pd.Series({"mean": entry["mean"], "low": low, "high": high})
            )
    return list(pairs.values())


def _spelled(parameters: int) -> str:
    return f"{parameters / 1e9:.1f}B" if parameters >= 1e9 else f"{parameters / 1e6:.3g}M"


def _size_figures(runs: Sequence[Group]) -> list[Figure]:
    """For models of several sizes, draw each measure against the number of parameters."""
    parts = [
        estimates(measure.rows, ["value"])[["mean", "low", "high"]].assign(
            series=group.label, parameters=group.parameters, name=measure.name, title=measure.title
        )
        for group in runs
        for measure in measures(group).values()
        if measure.by_size and group.parameters
    ]
    if not parts:
        return []
    rows = pd.concat(parts, ignore_index=True)
    if rows["parameters"].max() < _LEAST_RANGE * rows["parameters"].min():
        return []
    figures = []
    for (name, title), data in rows.groupby(["name", "title"], sort=False):
        data = data.drop(columns=["name", "title"]).astype({"series": colours(runs)})
        chart, caption = charts.by_size(data, "Gain (bits)"), "The axis of size is logarithmic."
        figures.append(Figure(f"{name}_by_size", f"{title}, by size", caption, data, chart))
    others = rows[rows["name"] != rows["name"].iloc[0]].sort_values("parameters", kind="stable")
    if len(others):
        models = others["series"] + others["parameters"].map(lambda n: f" ({_spelled(n)})")
        data = others.assign(model=models, series=others["name"]).drop(columns=["name", "title"])
        chart = charts.intervals(data, "model", None, "Gain (bits)")
        caption = "From the smallest model to the largest."
        figures.insert(
            0, Figure("tests_by_model", "Each model's reference tests", caption, data, chart)
        )
    return figures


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
        "contexts. They do not cover another seed, and are not corrected for the number of "
        "comparisons."
    )
    relative = len({group.model["layers"] for group in runs}) > 1
    figures = _size_figures(runs)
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
        return bracketed(one(estimates(measure.rows, ["value"]))) if measure else "not measured"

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
