"""One head's matrix on the first example, as a figure."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mechground.probes.shared.roles import weight_name
from mechground.report import charts
from mechground.report.figure import Figure
from mechground.report.group import Group, select


def first_match(group: Group) -> pd.DataFrame:
    """Every head's matrices on the first example, at every step."""
    patterns = group.tables["patterns"]
    return select(patterns, item=patterns["item"].iloc[0], condition="match")


def token_labels(row: pd.Series) -> list[str]:
    return [
        f"{'★ ' if place in row['marked'] else ''}{token.replace(chr(10), '↵').strip()}"
        for place, token in enumerate(row["tokens"])
    ]


def pattern_figure(
    group: Group,
    name: str,
    title: str,
    caption: str,
    ranking: Callable[[int], pd.DataFrame],
    label: Callable[[pd.Series], str],
) -> Figure:
    """Draw, for each step, the matrix of the head that comes first in `ranking`.

    Some head always comes first, so `label` must say whether its score is a clear one.
    """
    parts, said = [], {}
    for step, rows in first_match(group).groupby("step"):
        for _, head in ranking(step)[:1].iterrows():
            row = select(rows, layer=head["layer"], head=head["head"]).iloc[0]
            # Numbered, so that labels stay distinct when a token occurs twice.
            labels = np.array([f"{text} {place}" for place, text in enumerate(token_labels(row))])
            dest, src = np.tril_indices(len(labels))
            cells = {"destination": labels[dest], "source": labels[src]}
            cells |= {"weight": row["mixing"].astype(float)}
            parts.append(pd.DataFrame({"step": step, "head": head["name"], **cells}))
            said[step] = label(head)
    data = pd.concat(parts)
    axes = ("source", "Read from"), ("destination", "Written to")
    chart = charts.head_matrix(data, *axes, ("weight", weight_name(group).capitalize()), said)
    return Figure(name, title, caption, data, chart, True)
