"""Maps of activation patching, the aggregate heads' sufficiency, and the edge knock-out."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.patching.across import CLAIM, ground_part, restored_at_the_ground, study_part
from mechground.probes.shared.judging import CAUSES, GUIDE, against_control, judged_on
from mechground.probes.shared.leaders import untried
from mechground.report import charts
from mechground.report.estimates import estimates, one, select
from mechground.report.figure import Figure, in_layer_order, named_series, read_after
from mechground.report.group import Group, remembered
from mechground.report.view import Across, Overlay, Placement, Topic, View

_REGIONS = ["ground", "between", "+1", "+2", "+3", "later", "last"]
_SITES = {"resid": "the residual stream", "head": "heads", "mlp": "MLPs"}
_DIRECTIONS = {
    "restore": ("Restoring", "From the match into the mismatch.", "Gain restored (bits)"),
    "corrupt": ("Corrupting", "From the mismatch into the match.", "Gain lost (bits)"),
}


@remembered
def _effects(group: Group, site: str, direction: str) -> pd.DataFrame:
    """`unit` is a head or a region. A region's positions are averaged within each prompt."""
    rows = select(group.tables["patching"], site=site, direction=direction)
    order = rows["head"].astype(int) if site == "head" else rows["region"].map(_REGIONS.index)
    means = estimates(rows.assign(unit=order), ["effect"], ["unit", "layer"])
    units = means["unit"].map(str if site == "head" else _REGIONS.__getitem__)
    return means[["step", "layer"]].assign(unit=units, effect=means["mean"])


def _map(group: Group, step: int, site: str, direction: str) -> list[Any] | None:
    rows = select(_effects(group, site, direction), step=step)
    layers = [layer.set_index("unit")["effect"] for _, layer in rows.groupby("layer")]
    return [layer if site == "head" else layer.to_dict() for layer in layers] or None


def _summary(group: Group, step: int) -> dict[str, Any]:
    return {
        "patching": {d: {site: _map(group, step, site, d) for site in _SITES} for d in _DIRECTIONS}
    }


def _figures(group: Group) -> Iterator[Figure]:
    for site, what in _SITES.items():
        for direction, (verb, how, unit) in _DIRECTIONS.items():
            if not len(data := _effects(group, site, direction)):
                continue
            x = ("unit", "Head" if site == "head" else "Position, from the referent (ground) on")
            y = charts.LAYER
            if site == "resid":
                data, y = read_after(data), ("layer", "After layer")
            chart = charts.effect_map(data, x, y, ("effect", unit))
            caption = f"{how} {group.sample_size('patching')}"
            caption += untried(group) if site == "head" else ""
            yield Figure(f"patch_{site}_{direction}", f"{verb} {what}", caption, data, chart, True)


def _overlays(group: Group) -> Iterator[Overlay]:
    if len(rows := restored_at_the_ground(group)):
        title, axis = "Patching the referent's position alone", "Gain restored (bits)"
        yield Overlay("ground_restored", title, read_after(rows), axis, "layer", "After layer")


@remembered
def _sufficiency(group: Group) -> pd.DataFrame:
    table = group.tables["sufficiency"].assign(excess=lambda t: t["restored"] - t["control"])
    return against_control(table, "restored", ["gain", "restored", "control", "excess"])


def _sufficiency_summary(group: Group, step: int) -> dict[str, Any]:
    rows = select(_sufficiency(group), step=step).set_index("measure")
    gain, excess = rows.loc["gain"], rows.loc["excess"]
    keys = rows["mean"].drop("excess").to_dict()
    # A share of a gain that may be zero means nothing.
    keys["share"] = keys["restored"] / keys["gain"] if gain["low"] > 0 else None
    return {"sufficiency": keys | {"p": excess["p"], "prompts": excess["judged_prompts"]}}


def _sufficiency_figures(group: Group) -> Iterator[Figure]:
    if (rows := _sufficiency(group))["mean"].notna().any():
        names = {
            "restored": "aggregate heads",
            "control": "control heads",
            "gain": "the whole gain",
        }
        caption = (
            "Only these heads are patched from the match into the mismatch. "
            f"{group.sample_size('sufficiency')} {judged_on(rows)}"
        )
        title, axis = "Are aggregate heads enough?", "Gain restored (bits)"
        yield group.curve("sufficiency", title, caption, named_series(rows, names), axis)


def _knockout(group: Group) -> pd.DataFrame:
    return group.estimate("knockout", ["gain_lost", "gain"], ["layer"])


def _knockout_summary(group: Group, step: int) -> dict[str, Any]:
    rows = select(_knockout(group), step=step)
    every, *layers = select(rows, measure="gain_lost")["mean"]
    gain = one(rows, measure="gain")["mean"]
    return {"knockout": {"gain": gain, "gain_lost": every, "gain_lost_by_layer": layers}}


def _knockout_figures(group: Group) -> Iterator[Figure]:
    data = in_layer_order(named_series(_knockout(group), {"gain_lost": "gain lost"}, "layer"))
    data = data.replace({"layer": {"-1": "all"}})
    caption = (
        f"The last position is kept from reading the referent. {group.sample_size('knockout')}"
    )
    chart = charts.intervals(data, *charts.LAYER, "Gain lost (bits)")
    yield Figure("knockout", "Cutting the one edge", caption, data, chart, True)


VIEW = (
    View(
        "patching",
        _summary,
        figures=_figures,
        methods=lambda group: (
            "Activation patching swapped one activation at a time between the match and a mismatch "
            f"of its length, in both directions, on {group.prompts('patching'):,} prompts."
        ),
        keys=["patching"],
        placement=Placement(
            Topic("patching", "Which path does the referent take?", 65),
            "Patching",
            guide=lambda group: (
                "One activation at a time is swapped between the match and the mismatch. Blue "
                "cells carry the referent; orange ones work against it."
            ),
        ),
        across=Across(_overlays, part=ground_part),
    ),
    View(
        "sufficiency",
        _sufficiency_summary,
        figures=_sufficiency_figures,
        methods=lambda group: (
            "For sufficiency, only a prompt's aggregate heads were patched into the mismatch."
        ),
        keys=["sufficiency"],
        placement=Placement(CAUSES, "Sufficiency", guide=lambda group: GUIDE),
    ),
    View(
        "knockout",
        _knockout_summary,
        figures=_knockout_figures,
        methods=lambda group: (
            "In the knock-out, the last position was kept from reading the referent in one layer "
            f"or in all, on {group.prompts('knockout'):,} prompts."
        ),
        keys=["knockout"],
        placement=Placement(CAUSES, "Edge knock-out"),
        across=Across(claims=[CLAIM], part=study_part),
    ),
)
