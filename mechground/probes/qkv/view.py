"""Maps of the heads' queries, keys and values, patched and zeroed."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.shared.roles import grid
from mechground.probes.shared.topics import LOST, RESTORED
from mechground.report import charts
from mechground.report.figure import Figure
from mechground.report.group import Group, select
from mechground.report.view import Placement, Topic, View

_SITES = {"q": "queries", "k": "keys", "v": "values"}
_MEASURES = {"restored": ("Restoring", RESTORED), "gain_lost": ("Zeroing", LOST)}


def _means(group: Group) -> pd.DataFrame:
    return group.estimate("qkv", list(_MEASURES), ["site", "layer", "head"])


def _summary(group: Group, step: int) -> dict[str, Any]:
    rows = select(_means(group), step=step)
    return {
        "qkv": {m: {s: grid(select(rows, measure=m, site=s)) for s in _SITES} for m in _MEASURES}
    }


def _figures(group: Group) -> Iterator[Figure]:
    for site, what in _SITES.items():
        for measure, (verb, unit) in _MEASURES.items():
            every_site = select(_means(group), measure=measure)
            data = select(every_site, site=site)[["step", "layer", "head", "mean"]]
            across = (
                charts.HEAD
                if data["head"].nunique() == group.model["heads"]
                else ("head", "Group of heads")
            )
            chart = charts.effect_map(every_site, across, charts.LAYER, ("mean", unit))
            chart["encoding"]["x"]["scale"]["domain"] = sorted(set(data["head"].tolist()))
            chart["encoding"]["tooltip"] = charts.tooltip(data)
            caption = f"Queries, keys and values share one colour scale. {group.sample_size('qkv')}"
            yield Figure(f"{site}_{measure}", f"{verb} {what}", caption, data, chart, True)


VIEW = View(
    "qkv",
    _summary,
    figures=_figures,
    methods=lambda group: (
        "Each head's queries, keys and values were patched from the match into the mismatch, or "
        f"zeroed, at every position of {group.prompts('qkv'):,} prompts."
    ),
    keys=["qkv"],
    placement=Placement(
        Topic("qkv", "Through queries, keys or values?", 66),
        "Queries, keys and values",
        guide="A head's queries and keys decide where it looks, and its values what it passes on. "
        "Each is patched from the match into the mismatch, or set to zero.",
        relevant=lambda group: "qkv" in group.skipped,
    ),
)
