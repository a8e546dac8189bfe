"""Which heads and MLPs write the answer."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.circuit.drawing import node_name
from mechground.probes.gain.estimates import grounded
from mechground.report import charts
from mechground.report.analysis import Analysis, one, select
from mechground.report.figure import Figure
from mechground.report.findings import Finding, number, quantity, too_little
from mechground.report.view import Topic, View

WRITING = Topic("writing", "What writes the answer?", 68)
_DRAWN = 12


def _means(a: Analysis) -> pd.DataFrame:
    return a.estimate("attribution", ["logits"], ["source"])


def _against(a: Analysis) -> str:
    return "the mean logit" if a.form in ("pictures", "chat") else "its foil's"


def _summary(a: Analysis, step: int) -> dict[str, Any]:
    means = select(_means(a), step=step).set_index("source")["mean"]
    return {"attribution": means[a.tables["attribution"]["source"].unique()].to_dict()}


def _findings(a: Analysis) -> Iterator[Finding]:
    if grounded(a):
        rows = select(_means(a), step=a.last).sort_values("mean", ascending=False)
        best, total = one(rows), rows["mean"].sum()
        name = node_name(best["source"])
        detail = (
            f"In a match, the word's logit exceeds {_against(a)} by {number(total)}. Of that, "
            f"{name} writes {quantity(best, '')} directly."
        )
        answer = f"{name} writes most." if best["low"] > 0 else "No part clearly does."
        yield too_little(WRITING.question, best) or Finding(WRITING.question, answer, detail)


def _figures(a: Analysis) -> Iterator[Figure]:
    last = select(_means(a), step=a.last).sort_values("mean", key=abs, ascending=False)
    data = last[:_DRAWN].sort_values("mean", ascending=False)[["source"]].merge(_means(a))
    data = data[["step", "mean", "low", "high"]].assign(
        part=data["source"].map(node_name), series="logits"
    )
    caption = (
        f"The {data['part'].nunique()} largest parts{' at the last step' * (len(a.steps) > 1)}. "
        f"All parts together make the word's logit less {_against(a)}. "
        f"{a.sample_size('attribution', 'none')}"
    )
    chart = charts.intervals(data, "part", None, "Logits written directly")
    yield Figure("attribution", "Direct logit attribution", caption, data, chart, True)


VIEW = View(
    "attribution",
    _summary,
    _findings,
    _figures,
    lambda a: "Direct logit attribution held the final norm's scale fixed.",
    keys=["attribution"],
    title="Direct logit attribution",
    topic=WRITING,
    guide=lambda a: (
        "Every head and MLP adds to the stream from which the answer is read. This counts only "
        "that direct part, and not what a head does through later layers."
    ),
    terms={
        "logit(?! lens)": "A logit is the model's score for a word, before it is a probability."
    },
)
