"""Which heads lead, by the gain that each restores alone. Every other view uses this ranking."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import pandas as pd

from mechground.probes.heads.patterns import pattern_figure
from mechground.probes.shared.controls import LEADING
from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.leaders import (
    by_effect,
    clear_heads,
    effects,
    estimated_steps,
    head_judgements,
    is_patched,
    leading_rows,
)
from mechground.probes.shared.roles import grid
from mechground.probes.shared.topics import EAP_IG_PAPER, HEADS
from mechground.report import charts
from mechground.report.figure import Figure, head_dots, in_layer_order
from mechground.report.findings import Finding, amount, answer_for, joined, number
from mechground.report.group import Group, estimates, interval, select
from mechground.report.view import Across, Overlay, Placement, View
from mechground.stats.estimation import LABELS
from mechground.stats.judgement import EVIDENCE_BITS

_NAMED, _LOWEST = 4, 4
_SIDES = ("raises the word", "lowers it")
_ESTIMATE_PAPER = "Nanda (2023). Attribution patching: Activation patching at industrial scale."


def _summary(group: Group, step: int) -> dict[str, Any]:
    return {
        "head_effects": grid(select(effects(group), step=step)),
        "leading_heads": [
            {"head": f"{row['layer']}.{row['head']}", "effect": row["mean"]}
            | {"effect_ci": interval(row)}
            for _, row in leading_rows(group, step).iterrows()
        ],
    }


def _findings(group: Group) -> Iterator[Finding]:
    if not grounded(group):
        return
    names, clear = by_effect(group, group.last)["name"].tolist(), clear_heads(group, group.last, 1)
    judgement = replace(head_judgements(group, group.last)[names[0]], direction=1)
    following = list(takewhile(clear.__contains__, names))[1:_NAMED]
    restores, ranked = "would restore, by a first-order estimate,", "heads"
    if is_patched(group, group.last):
        restores, ranked = "restores", "heads that were patched"
    detail = (
        f"Patched alone into the mismatch, {names[0]} {restores} {amount(judgement.estimate)}, "
        f"the most of the {len(names)} {ranked}. The effect is clearly above {EVIDENCE_BITS} bit "
        f"in {len(clear) or 'none'} of them."
    )
    yes = f"{names[0]} leads{f', then {joined(following)}' if following else ''}."
    answer = answer_for(judgement, yes, "The top head alone restores too little to count.")
    yield Finding(HEADS.question, answer, detail)


def _extremes(group: Group, step: int) -> pd.DataFrame:
    heads = by_effect(group, step)
    lowest = heads[LEADING:][-_LOWEST:]
    return pd.concat([heads[:LEADING], lowest[lowest["mean"] < 0]])


def _ranking(group: Group) -> Figure:
    data = pd.concat(_extremes(group, step) for step in group.steps_of("head_effects"))
    data = data[["step", "name", "mean", "low", "high"]]
    data["series"] = pd.Categorical([_SIDES[mean <= 0] for mean in data["mean"]], _SIDES)
    caption = f"The highest, and the most negative. {group.sample_size('head_effects')}"
    caption += estimated_steps(group)
    axis = "Gain restored by one head (bits)"
    return head_dots("head_effects", "The heads by effect", caption, data, axis, side_by_side=False)


def _figures(group: Group) -> Iterator[Figure]:
    def label(head: pd.Series) -> str:
        is_clear = head["name"] in clear_heads(group, head["step"], 1)
        doubt = "" if is_clear else ", which is no clear effect"
        return f"{head['name']}: {number(head['mean'])} bits{doubt}"

    yield _ranking(group)
    if group.has("patterns"):
        title, caption = "The head with the highest effect", "★ marks the referent."
        ranking = partial(by_effect, group)
        yield pattern_figure(group, "leading_head", title, caption, ranking, label)


def _overlays(group: Group) -> Iterator[Overlay]:
    """A head off the shortlist has an estimate on some prompts, whose mean stands for the rest."""
    rows = group.at_last("head_effects")
    by_head = rows.groupby(["seed", "layer", "head"], dropna=False)["effect"]
    rows = rows.assign(effect=rows["effect"].fillna(by_head.transform("mean")))
    keys = [name for name in (*LABELS, "step", "layer") if name in rows]
    summed = rows.groupby(keys, dropna=False, as_index=False)["effect"].sum()
    data = in_layer_order(estimates(summed, ["effect"], ["layer"]))
    title, axis = "The heads' effects, by layer", "Sum of effects (bits, some estimated)"
    yield Overlay("effect_by_layer", title, data, axis, *charts.LAYER)


def _ranking_method(group: Group) -> tuple[str, list[str]]:
    """How the last checkpoint's heads were ranked, and the papers to cite for that."""
    if not is_patched(group, group.last):
        return (
            "Heads were ranked by attribution patching (Nanda, 2023): the difference in a head's "
            "output between match and mismatch, times the gradient of the word's log-probability "
            "on the mismatch, summed over positions."
        ), [_ESTIMATE_PAPER]
    patched = (
        "Heads were ranked by the gain that each restores when it alone is patched from the match "
        f"into the mismatch.{estimated_steps(group)}"
    )
    if (heads := select(effects(group), step=group.last)["patched"]).all():
        return patched, []
    return (
        f"{patched} Only a shortlist of {heads.sum()} was patched, chosen by attribution patching "
        "with the gradient averaged over five points (Hanna et al., 2024)."
    ), [EAP_IG_PAPER]


VIEW = View(
    "head_effects",
    _summary,
    _findings,
    _figures,
    lambda group: (
        f"{_ranking_method(group)[0]} An effect counts as clear after Bonferroni's correction for "
        "the number of heads."
    ),
    keys=["head_effects", "leading_heads"],
    judgements=lambda group, step: {
        name: head_judgements(group, step)[name] for name in _extremes(group, step)["name"]
    },
    references=lambda group: _ranking_method(group)[1],
    placement=Placement(
        HEADS,
        "Head effects",
        "A head's effect is the gain that it restores when it alone is patched from the match "
        "into the mismatch. The leading heads, on all of this page, have the highest effects.",
    ),
    across=Across(_overlays),
)
