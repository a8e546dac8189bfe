"""Which layer carries the referent to the word."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.layers import LeadingLayers, leading_layers
from mechground.probes.shared.topics import LAYERS, SALIENCY_PAPER
from mechground.report import charts
from mechground.report.figure import Figure, in_layer_order
from mechground.report.findings import Finding, amount
from mechground.report.group import Group, cached, interval, select
from mechground.report.view import Across, Overlay, Placement, View
from mechground.stats.means import Unit

_AXIS = "Saliency (nats)"


def _means(group: Group) -> pd.DataFrame:
    return group.estimate("saliency", ["flow"], ["layer"])[["step", "layer", "mean", "low", "high"]]


def _summary(group: Group, step: int) -> dict[str, Any]:
    rows = select(_means(group), step=step)
    return {"saliency": rows["mean"], "saliency_ci": [interval(row) for _, row in rows.iterrows()]}


@cached
def _peak(group: Group, step: int) -> LeadingLayers:
    return leading_layers(group, group.at("saliency", step), "flow", Unit.PLAIN)


def _findings(group: Group) -> Iterator[Finding]:
    if grounded(group):
        peak = _peak(group, group.last)
        stated = (
            f"Saliency from the referent peaks in layer {peak.top}. In nats, it is "
            f"{amount(peak.judgement.estimate)} there."
        )
        yield peak.finding("In which layer is the referent read?", stated)


def _figures(group: Group) -> Iterator[Figure]:
    data, title = _means(group), "Saliency, by layer and step"
    caption = (
        "Gradient × weight on the edge from the referent to the last position. "
        f"{group.sample_size('saliency', 'none')}"
    )
    chart = charts.heatmap(data, ("step", charts.STEP), charts.LAYER, ("mean", _AXIS))
    if len(group.steps) == 1:
        data, title = in_layer_order(data).assign(series="saliency"), "Saliency by layer"
        chart = charts.lines(data, _AXIS, *charts.LAYER)
    yield Figure("saliency", title, caption, data, chart)


def _overlays(group: Group) -> Iterator[Overlay]:
    data = in_layer_order(select(_means(group), step=group.last))
    yield Overlay("saliency", "Saliency by layer", data, _AXIS, *charts.LAYER)


VIEW = View(
    "saliency",
    _summary,
    _findings,
    _figures,
    lambda group: (
        "Saliency is gradient × mixing weight (Wang et al., 2023), on "
        f"{group.prompts('saliency'):,} prompts."
    ),
    keys=["saliency", "saliency_ci"],
    judgements=lambda group, step: {"peak": _peak(group, step).judgement},
    references=[SALIENCY_PAPER],
    terms={
        "saliency": "Saliency is how much one position's reading of another matters to the "
        "prediction. It is in nats, and a nat is 1.44 bits."
    },
    placement=Placement(
        LAYERS, "Saliency", "Saliency shows which layer carries the referent to the word."
    ),
    across=Across(overlays=_overlays),
)
