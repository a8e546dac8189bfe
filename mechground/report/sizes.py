"""Models of several sizes: each measure against the number of parameters."""

from collections.abc import Mapping

import pandas as pd

from mechground.report import charts
from mechground.report.estimates import estimates
from mechground.report.figure import Figure
from mechground.report.group import Group
from mechground.report.view import Measure

_LEAST_RANGE = 1.5  # the largest model over the smallest; below it, size is not what differs


def _spelled(parameters: int) -> str:
    return f"{parameters / 1e9:.1f}B" if parameters >= 1e9 else f"{parameters / 1e6:.3g}M"


def size_figures(
    measured: Mapping[Group, Mapping[str, Measure]], palette: pd.CategoricalDtype
) -> list[Figure]:
    parts = [
        estimates(measure.rows, ["value"])[["mean", "low", "high"]].assign(
            series=group.label, parameters=group.parameters, name=measure.name, title=measure.title
        )
        for group, measures in measured.items()
        for measure in measures.values()
        if measure.by_size and group.parameters
    ]
    if not parts:
        return []
    rows = pd.concat(parts, ignore_index=True)
    if rows["parameters"].max() < _LEAST_RANGE * rows["parameters"].min():
        return []
    figures = []
    for (name, title), data in rows.groupby(["name", "title"], sort=False):
        data = data.drop(columns=["name", "title"]).astype({"series": palette})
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
