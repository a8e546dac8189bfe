"""Heads in a study: how many have each role, in which layers, and since when."""

from collections.abc import Sequence

import pandas as pd

from mechground.probes.gain.pooled import add_onset, onset
from mechground.probes.heads.ranking import ROLES, SINK_SHARE
from mechground.report.pooled import AT_THE_END, DEPTH, LAYERS, LEARNING, STEPS, Part, Pooled, lines
from mechground.report.pooled_claims import estimated
from mechground.report.pooled_groups import Group, ordinary
from mechground.stats.estimation import LABELS, estimate_table


def has_role(scores: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """A column for each role. The release's tables have no `sink`."""
    found = scores[list(ROLES)] >= threshold
    if "sink" in scores:
        found["gather"] &= ~(scores["sink"] > SINK_SHARE)
    return found


def _counted(group: Group, by: str) -> pd.DataFrame:
    """How many heads have each role, on each prompt, at each step or in each layer of the last."""
    table = group.table("heads", last=by != "step")
    roles = has_role(table, group.members[0].run.settings.threshold)
    keys = [table[name] for name in (*LABELS, by) if name in table]
    return roles.groupby(keys, dropna=False).sum().reset_index()


def _curve(counts: pd.DataFrame, role: str, by: str) -> pd.DataFrame:
    found = estimate_table(counts, [role], [by])
    return found.assign(low=found["low"].clip(lower=0))  # no count is negative


def _lag(gain: pd.Series, heads: pd.Series) -> pd.Series:
    """Heads are scored on a sample of the prompts. The lag varies as it does on those, about the
    difference of the two onsets.
    """
    paired = gain.reindex(heads.index) - heads
    return paired + (estimated(gain).mean - estimated(heads).mean - estimated(paired).mean)


def _part(groups: Sequence[Group]) -> Part:
    part, probed = Part(), ordinary(groups, "heads")
    by_step, by_layer = ({g: _counted(g, by) for g in probed} for by in ("step", "layer"))
    curves = {g: _curve(rows, "aggregate", "step") for g, rows in by_step.items()}
    caption = "Heads that reach the threshold."
    texts = "aggregate_heads", "Aggregate heads", "Heads a prompt", caption
    part.figures += lines(LEARNING, groups, curves, STEPS, texts)
    for role in ROLES:
        curves = {g: _curve(rows, role, "layer") for g, rows in by_layer.items()}
        caption = AT_THE_END + " Attention sinks are left out." * (role == "gather")
        texts = f"{role}_by_layer", f"{role.capitalize()} heads by layer", "Heads a prompt", caption
        part.figures += lines(LAYERS, groups, curves, DEPTH, texts)
    for group in ordinary(probed, "gain"):
        heads = onset(by_step[group], "aggregate")
        add_onset(part, group, "aggregate heads", "Aggregate heads appear", heads)
        lag = _lag(onset(group.table("gain"), "gain"), heads)
        add_onset(part, group, "lag", "Gain lags by", lag)
    return part


POOLED = Pooled(_part, passes=lambda size: 4 * size.settings.prompts * bool(size.heads))
