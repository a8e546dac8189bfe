"""Several groups on the same axes, and how each run differs from the first on the same stimuli."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from mechground.core.progress import counted
from mechground.report import charts
from mechground.report.estimates import estimates, interval, one
from mechground.report.figure import Figure, Section
from mechground.report.findings import Finding, p_value, quantity, too_little
from mechground.report.group import Group
from mechground.report.view import BY_LAYER, LEARNING, Overlay, Topic
from mechground.series.timeline import STEPS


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


def _difference(group: Group, first: Group, table: str, column: str) -> pd.Series:
    """`group` less `first`, each at its last step, over the contrasts that both were scored on."""
    rows, base = _identified(group, table), _identified(first, table)
    paired = rows[column] - rows["identity"].map(base.groupby("identity")[column].mean())
    return one(estimates(rows.assign(difference=paired), ["difference"]))


def differences(runs: Sequence[Group]) -> list[dict[str, Any]]:
    """For summary.json."""
    first, *others = runs
    return [
        {"run": group.label, "against": first.label, "measure": column, "title": title}
        | {"mean": row["mean"], "ci": interval(row), "p": row["p"]}
        | {"prompts": row["prompts"], "words": row["words"]}
        for group in others
        for (table, column), title in headlines(group).items()
        if first.has(table)
        for row in [_difference(group, first, table, column)]
    ]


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


def overlaid(
    groups: Sequence[Group], palette: pd.CategoricalDtype
) -> Iterator[tuple[Topic, Figure]]:
    """A figure for each overlay, with a line for each group that has it."""
    lines: dict[tuple[Topic, str], list[tuple[Group, Overlay]]] = {}
    for group in groups:
        for view in group.filled_views():
            for overlay in view.across.overlays(group):
                topic = {"step": LEARNING, "layer": BY_LAYER}.get(overlay.x, view.placement.topic)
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
    figures = [replace(f, name=f"compare_{f.name}") for _, f in overlaid(runs, colours(runs))]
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

    columns = {key: title for group in runs for key, title in headlines(group).items()}
    return [
        {
            "Run": group.label,
            "Architecture": group.model["architecture"],
            "Parameters": count(group.parameters),
            "Tokens seen": count(group.records[group.last].get("tokens_seen")),
        }
        | {f"Last {title.lower()}": last(group, *key) for key, title in columns.items()}
        for group in runs
    ]
