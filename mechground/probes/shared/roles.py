"""Each head's mean scores, and which heads have each role."""

import numpy as np
import pandas as pd

from mechground.report.estimates import select
from mechground.report.findings import head_name
from mechground.report.group import Group, remembered

ROLES = ("aggregate", "gather")
SINK_SHARE = 0.5  # of a head's attention on the first position, above which it is a sink
_PLACE = ["step", "layer", "head"]


def weight_name(group: Group) -> str:
    """What a head puts on the tokens that it reads. A state-space model has no attention."""
    return "mixing weight" if group.model["convolution_reach"] else "attention"


def sink_name(group: Group) -> str:
    return "sink" if group.model["convolution_reach"] else "attention sink"


def a_sink(group: Group) -> str:
    return "a sink" if group.model["convolution_reach"] else "an attention sink"


def grid(rows: pd.DataFrame, value: str = "mean") -> np.ndarray:
    """One step's values by layer and head."""
    return rows.pivot(index="layer", columns="head", values=value).to_numpy()


@remembered
def scores(group: Group, measure: str) -> pd.DataFrame:
    """An estimate for each step and head, with the head's `name`."""
    rows = group.estimate("heads", [measure], _PLACE[1:]).reset_index(drop=True)
    if measure != "flow":  # the others are shares
        rows[["low", "high"]] = rows[["low", "high"]].clip(0, 1)
    return rows.assign(name=list(map(head_name, rows["layer"], rows["head"])))


def candidates(group: Group, role: str) -> pd.DataFrame:
    """A sink's row for the referent reads the first token as every row does: it gathers nothing."""
    rows = scores(group, role)
    return rows[~(scores(group, "sink")["mean"] > SINK_SHARE)] if role == "gather" else rows


def ranked(group: Group, role: str, step: int) -> pd.DataFrame:
    """By the score of that role."""
    return select(candidates(group, role), step=step).sort_values("mean", ascending=False)


def has_role(scores: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """A column for each role."""
    found = scores[list(ROLES)] >= threshold
    found["gather"] &= ~(scores["sink"] > SINK_SHARE)
    return found
