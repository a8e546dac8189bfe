"""A user's own set of heads, from --heads."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.core.progress import listing
from mechground.probes.shared.judging import beyond_control
from mechground.probes.shared.leaders import head_names, set_estimates, set_summary
from mechground.probes.shared.set_figure import set_figure
from mechground.probes.shared.topics import HEAD_SETS
from mechground.report.estimates import select
from mechground.report.figure import Figure
from mechground.report.findings import Finding, number, p_value, quantity, too_little
from mechground.report.group import Group, remembered
from mechground.report.view import Placement, View

_QUESTION = "Do the heads that you named carry the gain?"
# Each edit's effect, its excess over the control, and how a sentence begins.
_EDITS = {
    "lose {} bits when zeroed": ("gain_lost", "excess", "Zeroing {} loses"),
    "restore {} bits when patched": ("restored", "excess_restored", "Patching {} restores"),
}


@remembered
def _means(group: Group) -> pd.DataFrame:
    return set_estimates(group.tables["named_heads"])


def _heads(group: Group) -> list[str]:
    return group.tables["named_heads"]["chosen"].iloc[0].split()


def summary_rows(group: Group, step: int) -> list[dict[str, Any]]:
    if not group.has("named_heads") or not len(rows := select(_means(group), step=step)):
        return []
    heads = _heads(group)
    facts = {"k": len(heads), "heads": heads, "tested": [heads], "named": True}
    return [facts | set_summary(rows.set_index("measure"))]


def _findings(group: Group) -> Iterator[Finding]:
    rows = select(_means(group), step=group.last).set_index("measure")
    if short := too_little(_QUESTION, rows.loc["gain_lost"]):
        yield short
        return
    names, sentences, passed = listing(head_names(_heads(group))), [], []
    for wording, (effect, excess, opening) in _EDITS.items():
        if pd.notna(rows.loc[effect, "mean"]):
            sentences.append(f"{opening.format(names)} {quantity(rows.loc[effect])}.")
        if pd.notna(rows.loc[excess, "mean"]):
            sentences.append(
                f"Less its control, that is {quantity(rows.loc[excess])}, "
                f"{p_value(rows.loc[excess, 'p'])}."
            )
        if beyond_control(rows.loc[effect], rows.loc[excess], len(_EDITS)):
            passed.append(wording.format(number(rows.loc[effect, "mean"])))
    answer = "There is no evidence that they do more than other heads."
    if passed:
        answer = f"They {' and '.join(passed)}, of a gain of {number(rows.loc['gain', 'mean'])}."
    elif pd.isna(rows.loc["control", "mean"]):
        answer = "There is no fair control, since they are over half of a layer."
    sentences.append("If these words led you to these heads, the test is too hopeful.")
    yield Finding(_QUESTION, answer, " ".join(sentences))


def _figures(group: Group) -> Iterator[Figure]:
    caption = f"{listing(head_names(_heads(group)))}."
    yield set_figure(group, "named_heads", "The heads that you named", caption, _means(group))


VIEW = View(
    "named_heads",
    findings=_findings,
    figures=_figures,
    methods=lambda group: (
        f"The heads {listing(head_names(_heads(group)), 100)} were named by the user, and tested "
        "on all sampled words."
    ),
    placement=Placement(HEAD_SETS),
)
