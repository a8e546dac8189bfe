"""The heads that work against the word."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.core.progress import listing
from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.leaders import (
    by_effect,
    set_estimates,
    set_summary,
    sets_in_words,
    tested_sets,
)
from mechground.probes.shared.set_figure import set_figure
from mechground.probes.shared.topics import HEAD_SETS
from mechground.report.estimates import select
from mechground.report.figure import Figure
from mechground.report.findings import EVIDENCE_BITS, Finding, quantity, too_little
from mechground.report.group import Group, remembered
from mechground.report.view import Placement, View

MOST_OPPOSING = 4
_QUESTION = "Do any heads work against the word?"


@remembered
def _means(group: Group) -> pd.DataFrame:
    return set_estimates(group.tables["opposing_heads"])


def _agreed(group: Group, step: int) -> pd.DataFrame:
    """The effects of the heads that both halves of the words chose, the most negative first."""
    halves = tested_sets(select(group.tables["opposing_heads"], step=step))
    heads = by_effect(group, step)[::-1]
    heads = heads.assign(dotted=heads["layer"].astype(str) + "." + heads["head"].astype(str))
    return heads[heads["dotted"].isin(set(halves[0]) & set(halves[-1]))]


def _summary(group: Group, step: int) -> dict[str, Any]:
    sets = {
        "heads": _agreed(group, step)["dotted"].tolist(),
        "tested": tested_sets(select(group.tables["opposing_heads"], step=step)),
    }
    rows = select(_means(group), step=step).set_index("measure")
    return {"opposing_heads": sets | set_summary(rows)}


def _has_set(group: Group) -> bool:
    return bool(group.at_last("opposing_heads")["k"].any())


def _finding(group: Group) -> Finding:
    none = "There is no evidence that any does."
    if not _has_set(group):
        detail = (
            f"No head has a signed effect below −{EVIDENCE_BITS} bit on either half of the words."
        )
        return Finding(_QUESTION, none, detail)
    rows = select(_means(group), step=group.last).set_index("measure")
    restored, excess = rows.loc["restored"], rows.loc["excess_restored"]
    if short := too_little(_QUESTION, excess):
        return short
    detail = (
        f"{sets_in_words(group.at_last('opposing_heads'))} On the other half, patching such a set "
        f"into the mismatch restores {quantity(restored)}, and random heads of its layers restore "
        f"{quantity(rows.loc['control_restored'])}. Zeroing it loses "
        f"{quantity(rows.loc['gain_lost'])} of gain."
    )
    heads = _agreed(group, group.last)
    names = heads["name"][heads["high"] < 0].tolist()
    against = restored["high"] < -EVIDENCE_BITS and excess["high"] < -EVIDENCE_BITS
    return Finding(_QUESTION, f"Yes: {listing(names)}." if against and names else none, detail)


def _figures(group: Group) -> Iterator[Figure]:
    if _has_set(group):
        title = "The heads with the most negative effect"
        caption = "Below zero, they work against the word. They were chosen on other words."
        yield set_figure(group, "opposing_heads", title, caption, _means(group))


VIEW = View(
    "opposing_heads",
    _summary,
    lambda group: [_finding(group)] if grounded(group) else [],
    _figures,
    lambda group: (
        f"Up to {MOST_OPPOSING} heads with a signed effect below −{EVIDENCE_BITS} bit were chosen "
        "and tested in the same way."
    ),
    keys=["opposing_heads"],
    placement=Placement(HEAD_SETS, "Opposing heads"),
)
