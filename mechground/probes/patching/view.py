"""Maps of activation patching, the aggregate heads' sufficiency, and the edge knock-out."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.ablation.judging import CAUSES, GUIDE, against_control, judged_on
from mechground.report import charts
from mechground.report.analysis import Analysis, estimates, one, remembered, select
from mechground.report.figure import Figure, in_layer_order, named_series, read_after
from mechground.report.view import Topic, View

_REGIONS = ["ground", "+1", "+2", "+3", "later", "last"]
_SITES = {"resid": "the residual stream", "head": "heads", "mlp": "MLPs"}
_DIRECTIONS = {
    "restore": ("Restoring", "From the match into the mismatch.", "Gain restored (bits)"),
    "corrupt": ("Corrupting", "From the mismatch into the match.", "Gain lost (bits)"),
}


@remembered
def _effects(a: Analysis, site: str, direction: str) -> pd.DataFrame:
    """`unit` is a head or a region. A region's positions are averaged within each prompt."""
    rows = select(a.tables["patching"], site=site, direction=direction)
    order = rows["head"].astype(int) if site == "head" else rows["region"].map(_REGIONS.index)
    means = estimates(rows.assign(unit=order), ["effect"], ["unit", "layer"])
    units = means["unit"].map(str if site == "head" else _REGIONS.__getitem__)
    return means[["step", "layer"]].assign(unit=units, effect=means["mean"])


def _map(a: Analysis, step: int, site: str, direction: str) -> list[Any] | None:
    rows = select(_effects(a, site, direction), step=step)
    layers = [layer.set_index("unit")["effect"] for _, layer in rows.groupby("layer")]
    return [layer if site == "head" else layer.to_dict() for layer in layers] or None


def _summary(a: Analysis, step: int) -> dict[str, Any]:
    return {"patching": {d: {site: _map(a, step, site, d) for site in _SITES} for d in _DIRECTIONS}}


def _figures(a: Analysis) -> Iterator[Figure]:
    for site, what in _SITES.items():
        for direction, (verb, how, unit) in _DIRECTIONS.items():
            if not len(data := _effects(a, site, direction)):
                continue
            x = ("unit", "Head" if site == "head" else "Position, from the referent (ground) on")
            y = charts.LAYER
            if site == "resid":
                data, y = read_after(data), ("layer", "After layer")
            chart = charts.heatmap(data, x, y, ("effect", unit), signed=True)
            caption = f"{how} {a.sample_size('patching')}"
            yield Figure(f"patch_{site}_{direction}", f"{verb} {what}", caption, data, chart, True)


@remembered
def _sufficiency(a: Analysis) -> pd.DataFrame:
    table = a.tables["sufficiency"].assign(excess=lambda t: t["restored"] - t["control"])
    return against_control(table, "restored", ["gain", "restored", "control", "excess"])


def _sufficiency_summary(a: Analysis, step: int) -> dict[str, Any]:
    rows = select(_sufficiency(a), step=step).set_index("measure")
    gain, excess = rows.loc["gain"], rows.loc["excess"]
    keys = rows["mean"].drop("excess").to_dict()
    # A share of a gain that may be zero means nothing.
    keys["share"] = keys["restored"] / keys["gain"] if gain["low"] > 0 else None
    return {"sufficiency": keys | {"p": excess["p"], "prompts": excess["judged_prompts"]}}


def _sufficiency_figures(a: Analysis) -> Iterator[Figure]:
    if (rows := _sufficiency(a))["mean"].notna().any():
        names = {
            "restored": "aggregate heads",
            "control": "control heads",
            "gain": "the whole gain",
        }
        caption = (
            "Only these heads are patched from the match into the mismatch. "
            f"{a.sample_size('sufficiency')} {judged_on(rows)}"
        )
        title, axis = "Are aggregate heads enough?", "Gain restored (bits)"
        yield a.curve("sufficiency", title, caption, named_series(rows, names), axis)


def _knockout(a: Analysis) -> pd.DataFrame:
    return a.estimate("knockout", ["gain_lost", "gain"], ["layer"])


def _knockout_summary(a: Analysis, step: int) -> dict[str, Any]:
    rows = select(_knockout(a), step=step)
    every, *layers = select(rows, measure="gain_lost")["mean"]
    gain = one(rows, measure="gain")["mean"]
    return {"knockout": {"gain": gain, "gain_lost": every, "gain_lost_by_layer": layers}}


def _knockout_figures(a: Analysis) -> Iterator[Figure]:
    data = in_layer_order(named_series(_knockout(a), {"gain_lost": "gain lost"}, "layer"))
    data = data.replace({"layer": {"-1": "all"}})
    caption = f"The last position is kept from reading the referent. {a.sample_size('knockout')}"
    chart = charts.intervals(data, *charts.LAYER, "Gain lost (bits)")
    yield Figure("knockout", "Cutting the one edge", caption, data, chart, True)


VIEW = (
    View(
        "patching",
        _summary,
        figures=_figures,
        methods=lambda a: f"Activation patching used {a.prompts('patching'):,} prompts.",
        keys=["patching"],
        title="Patching",
        topic=Topic("patching", "Which path does the referent take?", 65),
        guide=lambda a: (
            "One activation at a time is swapped between the match and the mismatch. Blue cells "
            "carry the referent; orange ones work against it."
        ),
    ),
    View(
        "sufficiency",
        _sufficiency_summary,
        figures=_sufficiency_figures,
        keys=["sufficiency"],
        title="Sufficiency",
        topic=CAUSES,
        guide=lambda a: GUIDE,
    ),
    View(
        "knockout",
        _knockout_summary,
        figures=_knockout_figures,
        keys=["knockout"],
        title="Edge knock-out",
        topic=CAUSES,
    ),
)
