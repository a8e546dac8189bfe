"""Several groups on the same axes, and how each pair of runs differs on the same stimuli."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import pandas as pd

from mechground.core.files import plain
from mechground.core.progress import counted
from mechground.report import charts
from mechground.report.estimates import estimates, interval, one
from mechground.report.figure import Figure, Section
from mechground.report.findings import Finding, number, p_value, quantity, too_little
from mechground.report.group import Group
from mechground.report.rounding import error_of, kept
from mechground.report.sizes import size_figures
from mechground.report.view import BY_LAYER, LEARNING, Measure, Overlay, Topic
from mechground.series.timeline import STEPS
from mechground.stats.variance import allowing_for

_MOST_IN_WORDS = 3  # runs
_DEPTH = "Relative depth: the share of the layers passed"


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


def difference_rows(
    runs: Sequence[Group], paired: Sequence[dict[str, Any]]
) -> list[dict[str, str]]:
    titles, pairs = dict.fromkeys(entry["title"] for entry in paired), dict[Any, dict[str, str]]()
    for entry in paired if len(runs) > _MOST_IN_WORDS else ():
        names = {"Run": entry["run"], "Less": entry["against"]}
        row = pairs.setdefault(tuple(names.values()), names | dict.fromkeys(titles, "not compared"))
        if entry["prompts"]:
            bounds = " to ".join(map(number, entry["ci"])) if entry["ci"] else "no interval"
            row[entry["title"]] = f"{number(entry['mean'])} ({bounds})"
    return list(pairs.values())


def difference_finding(entry: dict[str, Any]) -> Finding:
    title = entry["title"].lower()
    question = f"Does {entry['run']} differ from {entry['against']} in {title}?"
    low, high = entry["ci"] or (math.nan, math.nan)
    row = pd.Series(entry | {"low": low, "high": high})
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
    answer = f"Its {title} is {abs(entry['mean']):.2f} bits {'higher' if low > 0 else 'lower'}."
    return Finding(question, answer, detail)


def colours(groups: Sequence[Group]) -> pd.CategoricalDtype:
    """For a chart's `series`, so that a group looks the same in every chart."""
    return pd.CategoricalDtype([g.label for g in sorted(groups, key=lambda g: g.is_control)])


def _by_depth(overlay: Overlay, group: Group) -> Overlay:
    """A label that is no number is the embedding, which comes before every layer."""
    passed = pd.to_numeric(overlay.data["layer"], errors="coerce").fillna(-1) + 1
    data = overlay.data.assign(depth=passed / group.model["layers"])
    return overlay._replace(data=data, x="depth", x_title=_DEPTH)


def overlaid(
    groups: Sequence[Group], palette: pd.CategoricalDtype, relative: bool = False
) -> Iterator[tuple[Topic, Figure]]:
    """A figure for each overlay, with a line for each group that has it.

    With `relative`, layers become depths, so that models of any depth fill the axis.
    """
    lines: dict[tuple[Topic, str], list[tuple[Group, Overlay]]] = {}
    for group in groups:
        for view in group.filled_views():
            for overlay in view.across.overlays(group):
                topic = {"step": LEARNING, "layer": BY_LAYER}.get(overlay.x, view.placement.topic)
                overlay = (
                    _by_depth(overlay, group) if relative and overlay.x == "layer" else overlay
                )
                if len(overlay.data) and (overlay.with_controls or not group.is_control):
                    lines.setdefault((topic, overlay.name), []).append((group, overlay))
    units = {group.run.unit for group in groups if not group.is_single_model} or {STEPS}
    for (topic, name), found in lines.items():
        # The longest line comes first, so that it sets the order of a categorical axis.
        found.sort(key=lambda pair: -len(pair[1].data))
        _, title, _, axis, x, x_title, zero, _, ordered = found[0][1]
        parts = (o.data.assign(series=g.label, seeds=len(g.members)) for g, o in found)
        data = pd.concat(parts).astype({"series": palette})
        caption = "Through training." if x == "step" else "At the last checkpoint."
        chart = charts.lines(data, axis, x, x_title, zero, marker=False)
        if not ordered:
            chart = charts.intervals(data, x, None, axis)
        if x == "step" and (len(units) > 1 or all(len(group.steps) == 1 for group in groups)):
            data = data[
                data["step"] == data.groupby("series", observed=True)["step"].transform("max")
            ]
            caption, chart = "At the last checkpoint.", charts.intervals(data, "series", None, axis)
        if len(found) == 1:  # one line has no legend, so the title names it
            title = f"{title}, {found[0][0].label}"
        yield topic, Figure(name, title, caption, data, chart).along(min(units).axis)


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
    guide = "Intervals are 95% intervals over words and contexts. They do not cover another seed."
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

    def last(group: Group, table: str, column: str) -> str:
        known = group.has(table)
        return (
            quantity(one(group.estimate(table, [column]), step=group.last))
            if known
            else "not measured"
        )

    seen = {group: group.records[group.last].get("tokens_seen") for group in runs}
    columns = {key: title for group in runs for key, title in headlines(group).items()}
    return [
        {
            "Run": group.label,
            "Architecture": group.model["architecture"],
            "Parameters": count(group.parameters),
        }
        | ({"Tokens seen": count(seen[group])} if any(seen.values()) else {})
        | {f"Last {title.lower()}": last(group, *key) for key, title in columns.items()}
        for group in runs
    ]
