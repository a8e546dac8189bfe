"""Maps of the heads' queries, keys and values, patched and zeroed."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.heads.ranking import grid
from mechground.report import charts
from mechground.report.analysis import Analysis, select
from mechground.report.figure import Figure
from mechground.report.view import Topic, View

_SITES = {"q": "queries", "k": "keys", "v": "values"}
_MEASURES = {
    "restored": ("Restoring", "Gain restored (bits)"),
    "gain_lost": ("Zeroing", "Gain lost (bits)"),
}


def _means(a: Analysis) -> pd.DataFrame:
    return a.estimate("qkv", list(_MEASURES), ["site", "layer", "head"])


def _summary(a: Analysis, step: int) -> dict[str, Any]:
    rows = select(_means(a), step=step)
    return {
        "qkv": {m: {s: grid(select(rows, measure=m, site=s)) for s in _SITES} for m in _MEASURES}
    }


def _figures(a: Analysis) -> Iterator[Figure]:
    for site, what in _SITES.items():
        for measure, (verb, unit) in _MEASURES.items():
            every_site = select(_means(a), measure=measure)
            data = select(every_site, site=site)[["step", "layer", "head", "mean"]]
            across = (
                charts.HEAD
                if data["head"].nunique() == a.model["heads"]
                else ("head", "Group of heads")
            )
            chart = charts.heatmap(every_site, across, charts.LAYER, ("mean", unit), signed=True)
            chart["encoding"]["x"]["scale"]["domain"] = sorted(set(data["head"].tolist()))
            chart["encoding"]["tooltip"] = charts.tooltip(data)
            caption = f"Queries, keys and values share one colour scale. {a.sample_size('qkv')}"
            yield Figure(f"{site}_{measure}", f"{verb} {what}", caption, data, chart, True)


VIEW = View(
    "qkv",
    _summary,
    figures=_figures,
    keys=["qkv"],
    title="Queries, keys and values",
    topic=Topic("qkv", "Through queries, keys or values?", 66),
    guide=lambda a: (
        "A head's queries and keys decide where it looks, and its values what it passes on. Each "
        "is patched from the match into the mismatch, or set to zero."
    ),
    relevant=lambda a: "qkv" in a.skipped,
)
