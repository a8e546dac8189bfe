"""Which parts of the model write the answer."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.names import node_name
from mechground.probes.shared.topics import WRITING
from mechground.report import charts
from mechground.report.estimates import interval, one, select
from mechground.report.figure import Figure
from mechground.report.findings import Finding, number, quantity, too_little
from mechground.report.group import Group
from mechground.report.view import Placement, View

_DRAWN = 12


def _means(group: Group) -> pd.DataFrame:
    return group.estimate("attribution", ["logits"], ["source"])


def _against(group: Group) -> str:
    return "its foil's" if group.stimuli.has_rivals() else "the mean logit"


def _summary(group: Group, step: int) -> dict[str, Any]:
    rows = select(_means(group), step=step)
    means, best = rows.set_index("source")["mean"], one(rows.sort_values("mean", ascending=False))
    return {
        "attribution": means[group.tables["attribution"]["source"].unique()].to_dict(),
        "attribution_total": means.sum(),
        "top_writer": {
            "source": best["source"],
            "logits": best["mean"],
            "logits_ci": interval(best),
        },
    }


def _findings(group: Group) -> Iterator[Finding]:
    if grounded(group):
        rows = select(_means(group), step=group.last).sort_values("mean", ascending=False)
        best, total = one(rows), rows["mean"].sum()
        name = node_name(best["source"])
        detail = (
            f"In a match, the word's logit exceeds {_against(group)} by {number(total)}. Of that, "
            f"{name} writes {quantity(best, '')} directly."
        )
        answer = f"{name} writes most." if best["low"] > 0 else "No part clearly does."
        yield too_little(WRITING.question, best) or Finding(WRITING.question, answer, detail)


def _figures(group: Group) -> Iterator[Figure]:
    last = select(_means(group), step=group.last).sort_values("mean", key=abs, ascending=False)
    data = last[:_DRAWN].sort_values("mean", ascending=False)[["source"]].merge(_means(group))
    data = data[["step", "mean", "low", "high"]].assign(
        part=data["source"].map(node_name), series="logits"
    )
    caption = (
        f"The {data['part'].nunique()} largest "
        f"parts{' at the last step' if len(group.steps) > 1 else ''}. All parts together make the "
        f"word's logit less {_against(group)}. {group.sample_size('attribution', 'none')}"
    )
    chart = charts.intervals(data, "part", None, "Logits written directly")
    yield Figure("attribution", "Direct logit attribution", caption, data, chart, True)


VIEW = View(
    "attribution",
    _summary,
    _findings,
    _figures,
    lambda group: "Direct logit attribution held the final norm's scale fixed.",
    keys=["attribution", "attribution_total", "top_writer"],
    terms={
        "logit(?! lens)": "A logit is the model's score for a word, before it is a probability."
    },
    placement=Placement(
        WRITING,
        "Direct logit attribution",
        guide=lambda group: (
            "Every part of the model adds to the stream from which the answer is read. This counts "
            "only what it adds directly, and not what it does through later layers."
        ),
    ),
)
