"""The circuit: its graph, how faithful it is by size, and when each leading edge appears."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mechground.core.progress import counted, listing
from mechground.probes.circuit.drawing import edge_names, graph_chart
from mechground.report import charts
from mechground.report.estimates import estimates, interval, one, select
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, number, quantity, too_little
from mechground.report.group import Group, remembered
from mechground.report.view import Across, Overlay, Placement, Topic, View

_TOPIC = Topic("circuit", "Which edges carry it?", 70)
_DRAWN, _LISTED = 40, 15  # edges
_ENOUGH = 0.8  # faithfulness
_SMALLEST_GAP = 1e-6
_EDGE = ["source", "target", "input"]
_KINDS = {"top": "largest scores", "greedy": "greedy", "random": "random"}
_METRICS = {
    "logit_diff": "logit difference",
    "prob_diff": "probability difference",
    "kl": "negative KL divergence from the clean prediction",
}
_ACROSS = ("size", "Edges in the circuit")


def _metric(group: Group) -> str:
    name = _METRICS[group.tables["circuits"]["metric"].iloc[0]]
    rivals = group.stimuli.has_rivals()
    return name if rivals else name.replace("logit", "log-probability").removesuffix(" difference")


@remembered
def _ends(group: Group) -> pd.DataFrame:
    prompts = group.tables["circuits"].drop_duplicates(["step", "item"])
    return estimates(prompts.eval("gap = clean - corrupt"), ["clean", "corrupt", "gap"])


@remembered
def _faithfulness(group: Group) -> pd.DataFrame:
    """A ratio of means. Its interval is that of each prompt's share in it (the delta method)."""
    rows = group.tables["circuits"].assign(
        kept=lambda t: t["circuit"] - t["corrupt"], gap=lambda t: t["clean"] - t["corrupt"]
    )
    cell = ["step", "kind", "size"]
    by_word = rows.groupby([*cell, "word"])[["kept", "gap"]].mean()
    means = rows[cell].join(by_word.groupby(cell).mean(), on=cell)
    gap = means["gap"].where(means["gap"].abs() > _SMALLEST_GAP)
    ratio = means["kept"] / gap
    shares = ratio + (rows["kept"] - ratio * rows["gap"]) / gap
    return estimates(rows.assign(faithfulness=shares), ["faithfulness"], cell[1:])


def _clear_steps(group: Group) -> list[int]:
    """Where the two prompts clearly differ. Elsewhere, a share of that difference is noise."""
    gaps = select(_ends(group), measure="gap")
    return gaps["step"][(gaps["low"] > 0) | (gaps["high"] < 0)].tolist()


@remembered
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
    ends, rows = (
        select(_ends(group), step=step).set_index("measure"),
        select(_faithfulness(group), step=step),
    )
    by_size = {kind: select(rows, kind=kind).set_index("size") for kind in _KINDS}
    return {
        "clean": ends.loc["clean", "mean"],
        "corrupt": ends.loc["corrupt", "mean"],
        "faithfulness": by_size["top"]["mean"].to_dict(),
        "faithfulness_ci": {size: interval(row) for size, row in by_size["top"].iterrows()},
        "greedy_faithfulness": by_size["greedy"]["mean"].to_dict(),
        "greedy_faithfulness_ci": {n: interval(row) for n, row in by_size["greedy"].iterrows()},
        "random_faithfulness": by_size["random"]["mean"].to_dict(),
    }


def _overall(group: Group) -> dict[str, Any]:
    leading = _onsets(group)[[*_EDGE, "score", *(["appears"] if len(group.steps) > 1 else [])]]
    found = {"metric": group.tables["circuits"]["metric"].iloc[0]}
    found["edges"] = len(select(group.tables["edge_scores"], step=group.last))
    return {"circuit": found | {"leading_edges": leading.to_dict("records")}}


def _sufficient(group: Group) -> Finding:
    question, ends = (
        "Do a few edges suffice?",
        select(_ends(group), step=group.last).set_index("measure"),
    )
    if short := too_little(question, ends.loc["gap"]):
        return short
    detail = (
        f"The {_metric(group)} is {number(ends.loc['clean', 'mean'])} on the clean prompts and "
        f"{number(ends.loc['corrupt', 'mean'])} on the corrupt ones."
    )
    if group.last not in _clear_steps(group):
        return Finding(question, "There is no clear difference for a circuit to explain.", detail)
    rows = select(_faithfulness(group), step=group.last)
    chosen = select(rows, kind=["top", "greedy"]).sort_values(
        ["size", "mean"], ascending=[True, False]
    )
    enough = chosen[chosen["low"] > _ENOUGH]
    best = one(enough if len(enough) else chosen.sort_values("mean", ascending=False))
    total = len(select(group.tables["edge_scores"], step=group.last))
    detail += (
        f" A {'greedy circuit' if best['kind'] == 'greedy' else 'circuit of the largest scores'} "
        f"with {counted(best['size'], 'edge')} has a faithfulness of {quantity(best, '')}. Random "
        f"ones have {number(one(rows, kind='random', size=best['size'])['mean'])}."
    )
    verdict = "Yes" if len(enough) else "In part" if best["low"] > 0 else "No evidence"
    answer = (
        f"{verdict}: {best['size']:,} of {total:,} edges keep {best['mean']:.0%} of the effect."
    )
    return Finding(question, answer, detail)


def _findings(group: Group) -> Iterator[Finding]:
    yield _sufficient(group)
    if group.last in _clear_steps(group):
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
    rows = select(_faithfulness(group), step=_clear_steps(group)).astype({"size": str})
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
    if group.last in _clear_steps(group):
        rows = select(_faithfulness(group), step=group.last, kind="top").astype({"size": str})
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
    references=[
        "Hanna, Pezzelle and Belinkov (2024). Have faith in faithfulness: Going beyond circuit "
        "overlap when finding model mechanisms. COLM."
    ],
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
        guide=lambda group: (
            "An edge leads from the input or a part of the model to a later part, or to the "
            "logits. Its score estimates how much of the difference between the two prompts it "
            "carries."
        ),
        relevant=lambda group: "circuits" in group.skipped,
    ),
    across=Across(overlays=_overlays),
)
