"""Maps of activation patching, the aggregate heads' sufficiency, and the edge knock-out."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.patching.across import (
    CLAIM,
    ground_part,
    middle_edges,
    restored_at_the_ground,
    study_part,
)
from mechground.probes.shared.effects import Effect, EffectTable
from mechground.probes.shared.leaders import untried
from mechground.probes.shared.set_view import LOST, RESTORED
from mechground.probes.shared.threshold_sets import (
    CAUSES,
    GUIDE,
    SET_SIZES,
    limits_in_words,
    on_judged_prompts,
    sides,
    with_limits,
)
from mechground.report import charts
from mechground.report.estimates import estimates, one, select
from mechground.report.figure import Figure, dots, in_layer_order, named_series, read_after
from mechground.report.group import Group, cached
from mechground.report.view import Across, Overlay, Placement, Topic, View

_REGIONS = ["ground", "between", "+1", "+2", "+3", "later", "last"]
_SITES = {"resid": "the residual stream", "head": "heads", "mlp": "MLPs"}
_DIRECTIONS = {
    "restore": ("Restoring", "From the match into the mismatch.", RESTORED),
    "corrupt": ("Corrupting", "From the mismatch into the match.", LOST),
}


@cached
def _effects(group: Group, site: str, direction: str) -> pd.DataFrame:
    """The mean effect by step, layer and `unit`, which is a head or a region of positions."""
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
        title = "Patching the referent's position alone"
        yield Overlay("ground_restored", title, read_after(rows), RESTORED, "layer", "After layer")


_SUFFICIENCY = EffectTable(
    "sufficiency",
    {"patched": Effect("restored", "control", beside=["gain", "whole", *SET_SIZES], p="p")},
    prepare=lambda rows: on_judged_prompts(
        rows, "restored", ["gain", "restored", "control", "whole"]
    ),
    amend=with_limits,
)


def _sufficiency_summary(group: Group, step: int) -> dict[str, Any]:
    result = _SUFFICIENCY.result(group, step)
    rows, keys = result.rows, result.summary()
    has_gain = group.judge(rows, "gain", threshold=0.0).is_effect  # or a share would be noise
    keys["share"] = keys["restored"] / keys["gain"] if has_gain else None
    return {"sufficiency": keys | {"prompts": rows["judged"].sum()}}


def _sufficiency_figures(group: Group) -> Iterator[Figure]:
    if (means := _SUFFICIENCY.means(group))["mean"].notna().any():
        series = sides(group.tables["sufficiency"], "restored", "control", "whole")
        series |= {"restored": "aggregate heads", "gain": "the whole gain"}
        result = _SUFFICIENCY.result(group)
        judged = result.rows["judged"].sum()
        it = "At the last step it" if len(group.steps) > 1 else "It"
        caption = (
            "Only these heads are patched from the match into the mismatch. "
            f"{group.sample_size('sufficiency')} {it} rests on {judged:,} of them. "
            f"{limits_in_words(result)}"
        )
        title, data = "Are aggregate heads enough?", named_series(means, series)
        yield group.curve("sufficiency", title, caption.strip(), data, RESTORED)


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
    yield dots("knockout", "Cutting the one edge", caption, data, "layer", LOST, row_title="Layer")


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
    _SUFFICIENCY.view(
        _sufficiency_summary,
        lambda group: (),
        _sufficiency_figures,
        "For sufficiency, only a prompt's aggregate heads were patched into the mismatch.",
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
        judgements=lambda group, step: {"middle_layers": middle_edges(group, step)},
    ),
)
