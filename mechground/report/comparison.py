"""Several runs on the same axes, and how each differs from the first on the same prompts."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from mechground.report import charts
from mechground.report.analysis import Analysis, estimates, interval, one, select
from mechground.report.figure import Figure, Section
from mechground.report.findings import Finding, counted, p_value, quantity, too_little
from mechground.report.results import Results
from mechground.report.view import Overlay
from mechground.stimuli import Pairs


def headlines(a: Results) -> dict[tuple[str, str], str]:
    """For each table and column by which runs are compared, its name."""
    return {(v.table, c): name for v in a.filled_views() for c, name in v.headlines.items()}


def _prompts(a: Analysis) -> list[str]:
    """What each item shows. Its number will not do, since a run leaves out words that it lacks."""
    if isinstance(a.stimuli, Pairs):
        return [repr((p.clean, p.corrupt, p.answer)) for p in a.stimuli.pairs]
    names = a.stimuli.pictures.names if a.stimuli.pictures else [""]
    return [repr((c.word, c.environment, c.utterance, names[c.image or 0])) for c in a.contexts]


def _difference(a: Analysis, first: Analysis, table: str, column: str) -> pd.Series:
    """`a` less `first`, each at its last step, over the prompts that both were scored on."""
    rows, base = (
        select(run.tables[table], step=run.last).assign(
            prompt=lambda t, run=run: t["item"].map(pd.Series(_prompts(run)))
        )
        for run in (a, first)
    )
    paired = rows[column] - rows["prompt"].map(base.groupby("prompt")[column].mean())
    return one(estimates(rows.assign(difference=paired), ["difference"]))


def differences(runs: Sequence[Results]) -> list[dict[str, Any]]:
    """For summary.json."""
    first, *others = runs
    return [
        {"run": a.label, "against": first.label, "measure": column, "title": title}
        | {"mean": row["mean"], "ci": interval(row), "p": row["p"]}
        | {"prompts": row["prompts"], "words": row["words"]}
        for a in others
        for (table, column), title in headlines(a).items()
        if first.has(table)
        for row in [_difference(a, first, table, column)]
    ]


def difference_finding(entry: dict[str, Any]) -> Finding:
    title = entry["title"].lower()
    question = f"Does {entry['run']} differ from {entry['against']} in {title}?"
    low, high = entry["ci"] or (math.nan, math.nan)
    row = pd.Series(entry | {"low": low, "high": high})
    if not entry["prompts"]:
        return Finding(question, "They cannot be compared.", "They share no prompt.")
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


def _figures(runs: Sequence[Results]) -> Iterator[Figure]:
    lines: dict[str, list[tuple[Results, Overlay]]] = {}
    for a in runs:
        for overlay in (o for view in a.filled_views() for o in view.overlays(a) if len(o.data)):
            lines.setdefault(overlay.name, []).append((a, overlay))
    for name, found in lines.items():
        # The longest line comes first, so that it sets the order of a categorical axis.
        found.sort(key=lambda pair: -len(pair[1].data))
        _, title, _, axis, x, x_title, zero = found[0][1]
        data = pd.concat([overlay.data.assign(series=a.label) for a, overlay in found])
        data = data.astype({"series": pd.CategoricalDtype([a.label for a in runs])})
        caption = "One line a run." if x == "step" else "At each run's last checkpoint."
        chart = charts.lines(data, axis, x, x_title, zero, marker=False)
        if x == "step" and all(len(a.steps) == 1 for a in runs):
            caption, chart = "One dot a run.", charts.intervals(data, "series", None, axis)
        yield Figure(f"compare_{name}", title, caption, data, chart)


def comparison(runs: Sequence[Results]) -> Section:
    cautions = []
    scored = {frozenset(a.tables[table]["word"]) for a in runs for table, _ in headlines(a)}
    if len(scored) > 1 or len({frozenset(_prompts(a)) for a in runs}) > 1:
        cautions.append(
            "These runs were scored on different words or prompts, so their lines are not "
            "comparable. A difference uses the prompts that two runs share, but their foils differ."
        )
    if len({a.run.manifest.get("data", {}).get("hash") for a in runs}) > 1:
        cautions.append("These runs were not all trained on one dataset.")
    guide = "Intervals are 95% intervals over words and contexts. They do not cover another seed."
    return Section("comparison", "How do the runs compare?", guide, list(_figures(runs)), cautions)


def comparison_rows(runs: Sequence[Results]) -> list[dict[str, str]]:
    def count(value: int | None) -> str:
        return "unknown" if value is None else f"{value:,}"

    def last(a: Results, table: str, column: str) -> str:
        known = a.has(table)
        return quantity(one(a.estimate(table, [column]), step=a.last)) if known else "not measured"

    columns = {key: title for a in runs for key, title in headlines(a).items()}
    return [
        {
            "Run": a.label,
            "Architecture": a.model["architecture"],
            "Parameters": count(a.parameters),
            "Tokens seen": count(a.records[a.last].get("tokens_seen")),
        }
        | {f"Last {title.lower()}": last(a, *key) for key, title in columns.items()}
        for a in runs
    ]
