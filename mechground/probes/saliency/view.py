"""Which layer carries the referent to the word."""

from collections.abc import Iterator

import pandas as pd

from mechground.probes.gain.estimates import grounded
from mechground.probes.lens.view import LAYERS
from mechground.report import charts
from mechground.report.analysis import Analysis, select
from mechground.report.figure import Figure, in_layer_order
from mechground.report.findings import Finding, leading_layer
from mechground.report.view import Overlay, View

REFERENCE = "Wang et al. (2023). Label words are anchors. EMNLP, 9840–9855."
_AXIS = "Saliency (nats)"


def _means(a: Analysis) -> pd.DataFrame:
    return a.estimate("saliency", ["flow"], ["layer"])[["step", "layer", "mean", "low", "high"]]


def _findings(a: Analysis) -> Iterator[Finding]:
    if grounded(a):
        rows = select(a.tables["saliency"], step=a.last)
        wording = "Saliency from the referent peaks in layer {layer}, at {amount}."
        yield leading_layer("In which layer is the referent read?", rows, "flow", wording, " nats")


def _figures(a: Analysis) -> Iterator[Figure]:
    data, title = _means(a), "Saliency, by layer and step"
    caption = (
        "Gradient × weight on the edge from the referent to the last position. "
        f"{a.sample_size('saliency', 'none')}"
    )
    chart = charts.heatmap(data, ("step", charts.STEP), charts.LAYER, ("mean", _AXIS))
    if len(a.steps) == 1:
        data, title = in_layer_order(data).assign(series="saliency"), "Saliency by layer"
        chart = charts.lines(data, _AXIS, *charts.LAYER)
    yield Figure("saliency", title, caption, data, chart)


def _overlays(a: Analysis) -> Iterator[Overlay]:
    data = in_layer_order(select(_means(a), step=a.last))
    yield Overlay("saliency", "Saliency by layer", data, _AXIS, *charts.LAYER)


VIEW = View(
    "saliency",
    lambda a, step: {"saliency": select(_means(a), step=step)["mean"]},
    _findings,
    _figures,
    lambda a: (
        "Saliency is gradient × mixing weight (Wang et al., 2023), on "
        f"{a.prompts('saliency'):,} prompts."
    ),
    keys=["saliency"],
    title="Saliency",
    topic=LAYERS,
    guide=lambda a: "Saliency shows which layer carries the referent to the word.",
    references=[REFERENCE],
    terms={
        "saliency": "Saliency is how much one position's reading of another matters to the "
        "prediction. It is in nats, and a nat is 1.44 bits."
    },
    overlays=_overlays,
)
