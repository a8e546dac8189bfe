"""How often the leading heads of another scene change the answer."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.core.progress import counted
from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.leaders import tested_sets, with_intervals
from mechground.probes.shared.topics import CARRIED
from mechground.report.estimates import as_shares, estimates, select
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, p_value, percent, percentage, too_little
from mechground.report.group import Group, remembered
from mechground.report.view import Placement, View

_SHARES = {"swapped": "leading heads", "control_swapped": "control heads", "unpatched": "no heads"}
_QUESTION = "Does swapping heads swap the answer?"


@remembered
def _means(group: Group) -> pd.DataFrame:
    table = group.tables["swap"].eval(
        "excess = swapped - control_swapped\nrise = swapped - unpatched"
    )
    shares = as_shares(estimates(table, list(_SHARES)))
    return pd.concat([shares, estimates(table, ["excess", "rise"])])


def _at(group: Group, step: int) -> pd.DataFrame:
    return select(_means(group), step=step).set_index("measure")


def _summary(group: Group, step: int) -> dict[str, Any]:
    rows, tested = _at(group, step), tested_sets(select(group.tables["swap"], step=step))
    found = with_intervals(rows, [*_SHARES, "excess"]) | {"p": rows.loc["excess", "p"]}
    return {"swap": {"tested": tested} | found}


def _findings(group: Group) -> Iterator[Finding]:
    if not grounded(group):
        return
    rows, k = _at(group, group.last), int(group.at_last("swap")["k"].iloc[0])
    swapped, excess = rows.loc["swapped"], rows.loc["excess"]
    detail = (
        f"With the top {counted(k, 'head')} patched in from another scene, that scene's word beats "
        f"this scene's own in {percentage(swapped)} of prompts. With no patch it does in "
        f"{percentage(rows.loc['unpatched'])}, and with random heads of the same layers in "
        f"{percentage(rows.loc['control_swapped'])}. Against those, {p_value(excess['p'])}."
    )
    answer = "There is no evidence that it does."
    if excess["low"] > 0 and rows.loc["rise", "low"] > 0:
        answer = (
            f"{'Yes' if swapped['low'] > 0.5 else 'Sometimes'}: the other scene's word wins in "
            f"{percent(swapped['mean'])} of prompts, against "
            f"{percent(rows.loc['control_swapped', 'mean'])} with other heads."
        )
    yield too_little(_QUESTION, excess) or Finding(_QUESTION, answer, detail)


def _figures(group: Group) -> Iterator[Figure]:
    caption = (
        "Some heads get their output from another scene. The leading ones were chosen on other "
        f"words. {group.sample_size('swap', 'none')}"
    )
    data, axis = named_series(_means(group), _SHARES), "Share won by the other scene's word"
    yield group.curve("swap", "Swapping the leading heads", caption, data, axis)


VIEW = View(
    "swap",
    _summary,
    _findings,
    _figures,
    lambda group: (
        "In a swap, the leading heads were patched from a match into another word's scene, and we "
        "counted how often the match's word was then the likelier of the two."
    ),
    keys=["swap"],
    placement=Placement(CARRIED, "Swapping"),
)
