"""Each head's mean scores, and which heads lead in each role."""

import numpy as np
import pandas as pd

from mechground.report.analysis import Analysis, remembered, select
from mechground.report.findings import head_name

ROLES = ("aggregate", "gather")
SINK_SHARE = 0.5  # of a head's attention on the first position, above which it is a sink
_PLACE = ["step", "layer", "head"]


def grid(rows: pd.DataFrame, value: str = "mean") -> np.ndarray:
    """One step's values by layer and head."""
    return rows.pivot(index="layer", columns="head", values=value).to_numpy()


@remembered
def scores(a: Analysis, measure: str) -> pd.DataFrame:
    """An estimate for each step and head, with the head's `name`."""
    rows = a.estimate("heads", [measure], _PLACE[1:]).reset_index(drop=True)
    if measure != "flow":  # the others are shares
        rows[["low", "high"]] = rows[["low", "high"]].clip(0, 1)
    return rows.assign(name=list(map(head_name, rows["layer"], rows["head"])))


def candidates(a: Analysis, role: str) -> pd.DataFrame:
    """A sink's row for the referent reads the first token as every row does: it gathers nothing."""
    rows = scores(a, role)
    return rows[~(scores(a, "sink")["mean"] > SINK_SHARE)] if role == "gather" else rows


def ranked(a: Analysis, role: str, step: int) -> pd.DataFrame:
    """By score; but aggregate heads that reach the threshold come first by the saliency that
    they carry, since a large share of next to nothing does not make a head the leading one.
    """
    rows = select(candidates(a, role), step=step)
    leads = (rows["mean"] >= a.settings.threshold) & (role == "aggregate")
    carried = scores(a, "flow")["mean"][rows.index] * leads
    return rows.assign(carried=carried).sort_values(["carried", "mean"], ascending=False)
