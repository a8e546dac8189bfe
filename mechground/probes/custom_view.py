"""What the report shows of a user's plain function: the mean of each numeric column."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.report.figure import Figure
from mechground.report.group import Group, cached, select
from mechground.report.summary import CUSTOM
from mechground.report.view import Placement, View
from mechground.stats.estimation import LABELS


@cached
def _means(group: Group, name: str) -> pd.DataFrame:
    """An interval treats the words as a sample, so a table with no `word` column gets none."""
    table = group.tables[name]
    numeric = table.select_dtypes(["number", "bool"]).columns
    measures = [column for column in numeric if column not in (*LABELS, "step", "layer", "head")]
    if "word" in table and measures:
        return group.estimate(name, measures)[["step", "measure", "mean", "low", "high"]]
    means = table.groupby("step")[measures].mean().rename_axis(columns="measure")
    return means.stack().rename("mean").reset_index()


def means_view(name: str) -> View:
    def summary(group: Group, step: int) -> dict[str, Any]:
        means = select(_means(group, name), step=step).set_index("measure")["mean"]
        return {CUSTOM: {name: means.to_dict()}}

    def figures(group: Group) -> Iterator[Figure | str]:
        if len(data := _means(group, name)):
            caption = "The mean of each numeric column."
            yield group.curve(f"custom_{name}", name, caption, data, "Mean (the probe's own units)")
        else:
            yield f"{name}: its table has no numbers to draw."

    return View(name, summary, figures=figures, placement=Placement(title=name))
