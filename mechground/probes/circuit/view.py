"""The circuit: its graph, how faithful it is by size, and when each leading edge appears."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mechground.core.progress import counted, listing
from mechground.probes.circuit.drawing import edge_names, graph_chart
from mechground.probes.shared.effects import Effect, EffectTable, as_ratio
from mechground.probes.shared.topics import EAP_IG_PAPER
from mechground.report import charts
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, amount, answer_for, brief
from mechground.report.group import Group, cached, select
from mechground.report.view import Across, Overlay, Placement, Topic, View
from mechground.stats.judgement import Judgement
from mechground.stats.means import Unit

_TOPIC = Topic("circuit", "Which edges carry it?", 70)
_DRAWN, _LISTED = 40, 15  # edges
_ENOUGH = 0.8  # faithfulness
_EDGE = ["source", "target", "input"]
_KINDS = {"top": "largest scores", "greedy": "greedy", "random": "random"}
_METRICS = {
    "logit_diff": "logit difference",
    "prob_diff": "probability difference",
    "kl": "negative KL divergence from the clean prediction",
}
_ACROSS = ("size", "Edges in the circuit")
_QUESTION = "Do a few edges suffice?"


def _metric(group: Group) -> str:
    name = _METRICS[group.tables["circuits"]["metric"].iloc[0]]
    rivals = group.stimuli.has_rivals()
    return name if rivals else name.replace("logit", "log-probability").removesuffix(" difference")


@cached
def _gap(group: Group, step: int) -> Judgement:
    """Whether the metric differs between the clean and the corrupt prompts."""
    prompts = group.at("circuits", step).drop_duplicates("item").eval("gap = clean - corrupt")
    return group.judge(prompts, "gap", beside=["clean", "corrupt"], unit=Unit.PLAIN, direction=0)


def _with_faithfulness(rows: pd.DataFrame) -> pd.DataFrame:
    shares = (
        as_ratio(cell, cell["circuit"] - cell["corrupt"], cell["clean"] - cell["corrupt"])
        for _, cell in rows.groupby(["kind", "size"])
    )
    return rows.assign(faithfulness=pd.concat(shares))


_CIRCUITS = EffectTable(
    "circuits",
    {"enough": Effect("faithfulness", rule={"unit": Unit.RATIO, "threshold": _ENOUGH})},
    ["kind", "size"],
    _with_faithfulness,
    comparisons=lambda circuits: 2 * circuits // 3,  # a third of them are random controls
)


def _clear_steps(group: Group) -> list[int]:
    """The steps at which the two prompts clearly differ. At the others, faithfulness is noise."""
    return [step for step in group.steps_of("circuits") if _gap(group, step).is_effect]


@cached
def _leading(group: Group, count: int) -> pd.DataFrame:
    """The edges that lead at the last step, in that order, at every step."""
    table = group.tables["edge_scores"]
    last = select(table, step=group.last).sort_values(
        "score", key=abs, ascending=False, kind="stable"
    )
    return last[_EDGE][:count].merge(table, on=_EDGE)


def _onsets(group: Group) -> pd.DataFrame:
    """`appears` is the first step from which a score stays above half of its last value."""
    rows = _leading(group, _LISTED)
    curves = rows.pivot(index=_EDGE, columns="step", values="score")
    stays = (
        (curves.div(curves[group.last], axis=0) >= 0.5).iloc[:, ::-1].cummin(axis=1).iloc[:, ::-1]
    )
    return select(rows, step=group.last).join(stays.idxmax(axis=1).rename("appears"), on=_EDGE)


def _summary(group: Group, step: int) -> dict[str, Any]:
    keys: dict[str, Any] = {
        name: _gap(group, step).means[name].mean for name in ("clean", "corrupt")
    }
    for result in _CIRCUITS.results(group, step):
        (kind, size), mean = result.cell.values(), result["enough"].estimate
        name = "faithfulness" if kind == "top" else f"{kind}_faithfulness"
        keys.setdefault(name, {})[size] = mean.mean
        keys.setdefault(f"{name}_ci", {})[size] = mean.ci
    return keys


def _overall(group: Group) -> dict[str, Any]:
    leading = _onsets(group)[[*_EDGE, "score", *(["appears"] if len(group.steps) > 1 else [])]]
    found = {"metric": group.tables["circuits"]["metric"].iloc[0]}
    found["edges"] = len(select(group.tables["edge_scores"], step=group.last))
    return {"circuit": found | {"leading_edges": leading.to_dict("records")}}


def _sufficient(group: Group) -> Finding:
    gap = _gap(group, group.last)
    ends = (
        f"The {_metric(group)} is {brief(gap.means['clean'])} on the clean prompts and "
        f"{brief(gap.means['corrupt'])} on the corrupt ones."
    )
    if not gap.is_effect:
        unclear = "There is no clear difference between the prompts for a circuit to explain."
        return Finding(_QUESTION, answer_for(gap) if gap.reason else unclear, ends)
    chosen = [r for r in _CIRCUITS.results(group) if r.cell["kind"] != "random"]
    chosen.sort(key=lambda result: -result["enough"].estimate.mean)
    enough = [result for result in chosen if result["enough"].is_effect]
    best = min(enough, key=lambda result: result.cell["size"]) if enough else chosen[0]
    random = _CIRCUITS.result(group, kind="random", size=best.cell["size"])["enough"]
    edges = f"{best.cell['size']:,} of {counted(len(group.at_last('edge_scores')), 'edge')}"
    kind = "greedy circuit" if best.cell["kind"] == "greedy" else "circuit of the largest scores"
    kept = best["enough"] if enough else replace(best["enough"], threshold=0.0)
    yes = f"{'Yes' if enough else 'In part'}: {edges} keep {brief(kept.estimate)} of the effect."
    stated = (
        f"A {kind} with {edges} has a faithfulness of {amount(kept.estimate)}, and random ones "
        f"have {brief(random.estimate)}."
    )
    return Finding.of(_QUESTION, kept, yes, stated, ends)


def _findings(group: Group) -> Iterator[Finding]:
    yield _sufficient(group)
    if _gap(group, group.last).is_effect:
        first, timed = _onsets(group)[:5], len(group.steps) > 1
        each = [
            f"{name}: {row.score:.3g}".replace("-", "−")
            + (f", from {group.spelled(row.appears)}" if timed else "")
            for name, row in zip(edge_names(first), first.itertuples(), strict=True)
        ]
        detail = f"The largest scores are {'; '.join(each)}."
        yield Finding("Which edge leads?", f"{edge_names(first).iloc[0]}.", detail)


def _forming(group: Group) -> Figure:
    onsets = _onsets(group)
    names = edge_names(onsets) + ", from " + onsets["appears"].map("{:,}".format)
    data = onsets[[*_EDGE, "appears"]].assign(edge=names).merge(_leading(group, _LISTED), on=_EDGE)
    data = data[["edge", "step", "appears"]].assign(
        share=data["score"]
        / data.groupby("edge")["score"].transform("last").abs().replace(0, np.nan),
        score=data["score"],
    )
    value = "share", "Score, as a share of its last size"
    chart = charts.heatmap(data, ("step", charts.STEP), ("edge", ""), value, signed=True)
    chart["encoding"]["y"]["axis"]["labelLimit"] = 220
    caption = (
        "The edges that lead at the end, each with the step from which its score stays above "
        "half of its last value."
    )
    return Figure("edge_onsets", "When each edge appears", caption, data, chart | {"height": 360})


def _figures(group: Group) -> Iterator[Figure | str]:
    data, chart = graph_chart(_leading(group, _DRAWN))
    size = group.sample_size("circuits", "none")
    caption = (
        f"The {data['edge'].nunique()} edges with the largest scores"
        f"{' at the last step' if len(group.steps) > 1 else ''}. An edge's width follows the size "
        f"of its score. {size}"
    )
    yield Figure("circuit", "The circuit", caption, data, chart, True)
    rows = _CIRCUITS.means(group, step=_clear_steps(group)).astype({"size": str})
    if len(rows):
        data = named_series(rows, _KINDS, "size", by="kind")
        caption = (
            "A circuit is tested on the prompts that chose it. Nothing is drawn where the clean "
            f"and corrupt prompts do not clearly differ. {size}"
        )
        chart = charts.lines(data, "Faithfulness", *_ACROSS)
        yield Figure("faithfulness", "Faithfulness by size", caption, data, chart, True)
    if len(group.steps) > 1:
        yield _forming(group)


def _sizes(group: Group) -> str:
    sizes = sorted(set(group.tables["circuits"]["size"]))
    return listing([f"{size:,}" for size in sizes], len(sizes))


def _overlays(group: Group) -> Iterator[Overlay]:
    if _gap(group, group.last).is_effect:
        rows = _CIRCUITS.means(group, step=group.last, kind="top").astype({"size": str})
        yield Overlay("faithfulness", "Faithfulness by size", rows, "Faithfulness", *_ACROSS)


VIEW = View(
    "circuits",
    _summary,
    _findings,
    _figures,
    lambda group: (
        "Every edge was scored by EAP-IG (Hanna et al., 2024) with 5 points, on the "
        f"{_metric(group)} in {counted(group.prompts('circuits'), 'prompt')}. Circuits were the "
        "edges of largest absolute score, or grown greedily from the logits, against 3 random "
        f"sets of each size. The sizes were {_sizes(group)} edges."
    ),
    keys=["clean", "corrupt", "faithfulness"],
    references=[EAP_IG_PAPER],
    judgements=lambda group, step: {"gap": _gap(group, step)} | _CIRCUITS.judgements(group, step),
    sheets=lambda group: {"edges.csv": group.tables["edge_scores"][["step", *_EDGE, "score"]]},
    overall=_overall,
    terms={
        "(?<!OV )(?<!QK )circuit": "A circuit is a set of edges between the model's parts. It is "
        "run with every other edge carrying what it would in the mismatch.",
        "faithfulness": "Faithfulness is the share of the difference between match and mismatch "
        "that a circuit keeps.",
    },
    placement=Placement(
        _TOPIC,
        "The circuit",
        guide="An edge leads from the input or a part of the model to a later part, or to the "
        "logits. Its score estimates how much of the difference between the two prompts it "
        "carries.",
        relevant=lambda group: "circuits" in group.skipped,
    ),
    across=Across(overlays=_overlays),
)
