"""Which heads lead, by their signed effect. Every other view takes its leaders from here."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from mechground.core.progress import listing
from mechground.probes.heads.patterns import pattern_figure
from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.leaders import LEADING, by_effect, effects, is_clear
from mechground.probes.shared.roles import grid
from mechground.probes.shared.topics import HEADS
from mechground.report import charts
from mechground.report.estimates import estimates, interval, select
from mechground.report.figure import Figure, in_layer_order
from mechground.report.findings import EVIDENCE_BITS, Finding, number, quantity, too_little
from mechground.report.group import Group
from mechground.report.view import Across, Overlay, Placement, View
from mechground.stats.estimation import LABELS

_NAMED, _LOWEST = 4, 4
_SIDES = ("raises the word", "lowers it")
_AXIS = "Signed effect (bits, estimated)"


def _summary(group: Group, step: int) -> dict[str, Any]:
    return {
        "head_effects": grid(select(effects(group), step=step)),
        "leading_heads": [
            {"head": f"{row['layer']}.{row['head']}", "effect": row["mean"]}
            | {"effect_ci": interval(row)}
            for _, row in by_effect(group, step)[:LEADING].iterrows()
        ],
    }


def _findings(group: Group) -> Iterator[Finding]:
    if not grounded(group):
        return
    heads = by_effect(group, group.last)
    top = heads.iloc[0]
    clear = is_clear(heads) & (heads["mean"] > 0)
    detail = (
        f"{top['name']} has the highest signed effect, {quantity(top)}. That is an estimate of "
        "what it would restore if it alone were patched into the mismatch. The effect is clearly "
        f"above {EVIDENCE_BITS} bit in {clear.sum()} of {len(heads)} heads."
    )
    answer = "There is no evidence of one head that leads for all words."
    if clear.iloc[0]:
        following = heads["name"][clear.cummin()].tolist()[1:_NAMED]
        answer = f"{top['name']} leads{f', then {listing(following)}' if following else ''}."
    yield too_little(HEADS.question, top) or Finding(HEADS.question, answer, detail)


def _extremes(group: Group, step: int) -> pd.DataFrame:
    heads = by_effect(group, step)
    lowest = heads[LEADING:][-_LOWEST:]
    return pd.concat([heads[:LEADING], lowest[lowest["mean"] < 0]])


def _ranking(group: Group) -> Figure:
    data = pd.concat(_extremes(group, step) for step in effects(group)["step"].unique())
    data = data[["step", "name", "mean", "low", "high"]].rename(columns={"name": "head"})
    data["series"] = pd.Categorical([_SIDES[mean <= 0] for mean in data["mean"]], _SIDES)
    caption = f"The highest, and the most negative. {group.sample_size('head_effects')}"
    chart = charts.intervals(data, "head", None, _AXIS, side_by_side=False, same_rows=False)
    return Figure("head_effects", "The heads by signed effect", caption, data, chart, True)


def _label(head: pd.Series) -> str:
    doubt = "" if head["low"] > EVIDENCE_BITS else ", which is no clear effect"
    return f"{head['name']}: {number(head['mean'])} bits{doubt}"


def _figures(group: Group) -> Iterator[Figure]:
    yield _ranking(group)
    if group.has("patterns"):
        title, caption = "The head with the highest signed effect", "★ marks the referent."
        ranking = partial(by_effect, group)
        yield pattern_figure(group, "leading_head", title, caption, ranking, _label)


def _overlays(group: Group) -> Iterator[Overlay]:
    rows = group.at_last("head_effects")
    keys = [name for name in (*LABELS, "step", "layer") if name in rows]
    summed = rows.groupby(keys, dropna=False, as_index=False)["effect"].sum()
    data = in_layer_order(estimates(summed, ["effect"], ["layer"]))
    yield Overlay(
        "effect_by_layer", "The heads' signed effects, by layer", data, _AXIS, *charts.LAYER
    )


VIEW = View(
    "head_effects",
    _summary,
    _findings,
    _figures,
    lambda group: (
        "Heads were ranked by a signed effect, a form of attribution patching (Nanda, 2023): the "
        "difference in a head's output between match and mismatch, times the gradient of the "
        "word's log-probability on the mismatch, summed over positions. An effect counts as clear "
        "after Bonferroni's correction for the number of heads."
    ),
    keys=["head_effects", "leading_heads"],
    references=["Nanda (2023). Attribution patching: Activation patching at industrial scale."],
    terms={
        "signed effect": "A head's signed effect estimates how much it raises the word, or with a "
        "minus sign lowers it, because of the referent."
    },
    placement=Placement(
        HEADS,
        "Signed effects",
        guide=lambda group: "The head with the highest signed effect leads, on all of this page.",
    ),
    across=Across(_overlays),
)
