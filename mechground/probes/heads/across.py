"""Heads in a study: how many have each role, in which layers, and since when."""

from collections.abc import Iterator, Sequence

import pandas as pd

from mechground.probes.shared.roles import ROLES, has_role
from mechground.probes.shared.verdicts import add_onset, onset
from mechground.report import charts
from mechground.report.figure import in_layer_order
from mechground.report.group import Group, cached, ordinary
from mechground.report.view import Overlay, StudyPart
from mechground.stats.estimation import LABELS, estimate_table
from mechground.stats.means import Mean


@cached
def _counted(group: Group, by: str) -> pd.DataFrame:
    """How many heads have each role, on each prompt, at each step or in each layer of the last."""
    table = group.tables["heads"] if by == "step" else group.at_last("heads")
    roles = has_role(table, group.settings.threshold)
    keys = [table[name] for name in (*LABELS, by) if name in table]
    return roles.groupby(keys, dropna=False).sum().reset_index()


def _curve(counts: pd.DataFrame, role: str, by: str) -> pd.DataFrame:
    found = estimate_table(counts.fillna({"seed": 0}), [role], [by])
    return found.assign(low=found["low"].clip(lower=0))  # no count is negative


def _lag(gain: pd.Series, heads: pd.Series) -> pd.Series:
    """By prompt, how many steps the onset of gain comes after that of the heads.

    Heads are scored on a sample of the prompts. The lag takes its spread from those prompts, and
    its mean from the difference between the two onsets.
    """
    paired = gain.reindex(heads.index) - heads
    return paired + (Mean.of(gain).mean - Mean.of(heads).mean - Mean.of(paired).mean)


def overlays(group: Group) -> Iterator[Overlay]:
    """Count the heads that reach the threshold. An attention sink is no gather head."""
    axis, by_step = "Heads a prompt", _curve(_counted(group, "step"), "aggregate", "step")
    yield Overlay("aggregate_heads", "Aggregate heads", by_step, axis)
    for role in ROLES:
        data = in_layer_order(_curve(_counted(group, "layer"), role, "layer"))
        title = f"{role.capitalize()} heads by layer"
        yield Overlay(f"{role}_by_layer", title, data, axis, *charts.LAYER)


def study_part(groups: Sequence[Group]) -> StudyPart:
    part = StudyPart()
    for group in ordinary(groups, "heads", "gain"):
        heads = onset(_counted(group, "step"), "aggregate")
        add_onset(part, group, "aggregate heads", "Aggregate heads appear", heads)
        lag = _lag(onset(group.tables["gain"], "gain"), heads)
        add_onset(part, group, "lag", "Gain lags by", lag)
    return part
