"""One head's matrix on the first example, as a figure."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mechground.report import charts
from mechground.report.estimates import select
from mechground.report.figure import Figure
from mechground.report.group import Group


def pattern_figure(
    group: Group, name: str, title: str, caption: str, ranking: Callable[[int], pd.DataFrame]
) -> Figure:
    """At each step, of the head that comes first in that step's `ranking`."""
    patterns = group.tables["patterns"]
    patterns = select(patterns, item=patterns["item"].iloc[0], condition="match")
    parts = []
    for step, rows in patterns.groupby("step"):
        for head in ranking(step)[:1].itertuples():
            row = select(rows, layer=head.layer, head=head.head).iloc[0]
            # Numbered, so that labels stay distinct when a token occurs twice.
            labels = np.array(
                [
                    f"{'★ ' if n in row['marked'] else ''}{token.strip()} {n}"
                    for n, token in enumerate(row["tokens"])
                ]
            )
            dest, src = np.tril_indices(len(labels))
            cells = {"destination": labels[dest], "source": labels[src]}
            cells |= {"weight": row["mixing"].astype(float)}
            parts.append(pd.DataFrame({"step": step, "head": head.name, **cells}))
    data = pd.concat(parts)
    weight = "Mixing weight" if group.model["convolution_reach"] else "Attention weight"
    return Figure(name, title, caption, data, charts.token_matrix(data, weight), True)
