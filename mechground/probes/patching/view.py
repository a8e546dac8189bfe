"""Maps of activation patching, the aggregate heads' sufficiency, and the edge knock-out."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from mechground.probes.shared.effects import Effect, EffectTable
from mechground.probes.shared.evidence import last_gains, without_mechanism
from mechground.probes.shared.layers import NO_MIDDLE, middle_layers
from mechground.probes.shared.leaders import untried
from mechground.probes.shared.threshold_sets import (
    SET_SIZES,
    limits_in_words,
    on_judged_prompts,
    sides,
    with_limits,
)
from mechground.probes.shared.topics import CAUSES, CAUSES_GUIDE, LOST, RESTORED
from mechground.report import charts
from mechground.report.claims import Claim, Evidence
from mechground.report.figure import Figure, dots, in_layer_order, named_series, read_after
from mechground.report.findings import signed
from mechground.report.group import Group, cached, estimates, one, ordinary, select
from mechground.report.view import BY_LAYER, Across, Overlay, Placement, StudyPart, Topic, View
from mechground.stats.estimation import by_prompt, column_means, estimate_table
from mechground.stats.judgement import Judgement, Reason
from mechground.stats.means import Mean

_CUT = "In one layer, the last position is kept from reading the referent."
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


@cached
def _restored_at_the_ground(group: Group) -> pd.DataFrame:
    """The gain restored by patching the referent's position, by layer, at the last step."""
    rows = select(group.at_last("patching"), site="resid", direction="restore", region="ground")
    return estimate_table(rows, ["effect"], ["layer"])[["layer", "mean", "low", "high"]]


def _ground_part(part: StudyPart, groups: Sequence[Group]) -> None:
    restored = {group: _restored_at_the_ground(group) for group in ordinary(groups, "patching")}
    part.add_records("ground_restored", restored)


def _overlays(group: Group) -> Iterator[Overlay]:
    if len(rows := _restored_at_the_ground(group)):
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


def _lost_by_layer(group: Group, step: int) -> pd.DataFrame:
    """A column for each layer's cut. Layer −1, the cut in all layers at once, is left out."""
    return by_prompt(group.at("knockout", step).query("layer >= 0"), ["gain_lost"], ["layer"])


def _middle_edges(group: Group, step: int) -> Judgement:
    return middle_layers(group, _lost_by_layer(group, step))


def _through_training(group: Group) -> pd.DataFrame:
    rows = group.estimate("knockout", ["gain_lost"], ["layer"])
    return rows.loc[rows["layer"] >= 0, ["step", "layer", "mean", "low", "high"]]


def _figure_by_step(group: Group, rows: pd.DataFrame) -> Figure:
    data = in_layer_order(rows)
    chart = charts.effect_map(data, charts.LAYER, ("step", charts.STEP), ("mean", LOST))
    title = f"Cutting one layer's edge, through training: {group.label}"
    return Figure(f"knockout_{group.stem}", title, _CUT, data, chart)


def _knockout_part(part: StudyPart, groups: Sequence[Group]) -> None:
    if not (by_step := {g: _through_training(g) for g in ordinary(groups, "knockout")}):
        return
    last = {g: select(rows, step=g.last).drop(columns="step") for g, rows in by_step.items()}
    part.add_records("knockout", last)
    part.add_records("knockout_by_step", by_step)
    data = in_layer_order(pd.DataFrame(part.records["knockout"]))
    chart = charts.effect_map(data, charts.LAYER, ("group", ""), ("mean", LOST))
    caption = f"{_CUT} At the last checkpoint."
    figures = [Figure("knockout", "Cutting one layer's edge", caption, data, chart)]
    figures += [_figure_by_step(g, steps) for g, steps in by_step.items() if len(g.steps) > 1]
    part.figures += [(BY_LAYER, figure) for figure in figures]


def _evidence(group: Group, _: Sequence[Group]) -> Evidence:
    if lacking := without_mechanism(group):
        return lacking
    if (judgement := _middle_edges(group, group.last)).reason is Reason.NOTHING_TO_TEST:
        return Evidence.of(judgement, NO_MIDDLE)
    lost = column_means(_lost_by_layer(group, group.last)).mean
    detail = (
        f"A cut in a middle layer loses {signed(judgement.estimate)} than "
        f"one in an outer layer. The cut in layer {lost.argmax()} of 0 to {len(lost) - 1} loses "
        f"most, {lost.max():z.2f} of a gain of {Mean.of(last_gains(group)).mean:z.2f} bits."
    )
    return Evidence.of(judgement, detail)


_CLAIM = Claim(
    "middle_edges",
    "The referent is read in the middle layers.",
    "Supported if cutting the edge from the referent to the last position loses more gain in the "
    "middle half of the layers than in the others, on average. Not supported if it loses less. "
    "Inconclusive if there is no clear gain.",
    lambda group: group.has("knockout"),
    _evidence,
)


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
            guide="One activation at a time is swapped between the match and the mismatch. Blue "
            "cells carry the referent; orange ones work against it.",
        ),
        across=Across(_overlays, part=_ground_part),
    ),
    _SUFFICIENCY.view(
        _sufficiency_summary,
        lambda group: (),
        _sufficiency_figures,
        "For sufficiency, only a prompt's aggregate heads were patched into the mismatch.",
        placement=Placement(CAUSES, "Sufficiency", CAUSES_GUIDE),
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
        across=Across(claims=[_CLAIM], part=_knockout_part),
        judgements=lambda group, step: {"middle_layers": _middle_edges(group, step)},
    ),
)
