"""The circuit: its graph, how faithful it is by size, and when each leading edge appears."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mechground.probes.circuit.drawing import edge_names, graph_chart
from mechground.report import charts
from mechground.report.analysis import Analysis, estimates, interval, one, remembered, select
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, counted, number, quantity, too_little
from mechground.report.view import Overlay, Topic, View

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


def _metric(a: Analysis) -> str:
    name = _METRICS[a.tables["circuits"]["metric"].iloc[0]]
    rivals = a.form not in ("pictures", "chat")
    return name if rivals else name.replace("logit", "log-probability").removesuffix(" difference")


@remembered
def _ends(a: Analysis) -> pd.DataFrame:
    prompts = a.tables["circuits"].drop_duplicates(["step", "item"])
    return estimates(prompts.eval("gap = clean - corrupt"), ["clean", "corrupt", "gap"])


@remembered
def _faithfulness(a: Analysis) -> pd.DataFrame:
    """A ratio of means. Its interval is that of each prompt's share in it (the delta method)."""
    rows = a.tables["circuits"].assign(
        kept=lambda t: t["circuit"] - t["corrupt"], gap=lambda t: t["clean"] - t["corrupt"]
    )
    cell = ["step", "kind", "size"]
    by_word = rows.groupby([*cell, "word"])[["kept", "gap"]].mean()
    means = rows[cell].join(by_word.groupby(cell).mean(), on=cell)
    gap = means["gap"].where(means["gap"].abs() > _SMALLEST_GAP)
    ratio = means["kept"] / gap
    shares = ratio + (rows["kept"] - ratio * rows["gap"]) / gap
    return estimates(rows.assign(faithfulness=shares), ["faithfulness"], cell[1:])


def _clear_steps(a: Analysis) -> list[int]:
    """Where the two prompts clearly differ. Elsewhere, a share of that difference is noise."""
    gaps = select(_ends(a), measure="gap")
    return gaps["step"][(gaps["low"] > 0) | (gaps["high"] < 0)].tolist()


@remembered
def _leading(a: Analysis, count: int) -> pd.DataFrame:
    """The edges that lead at the last step, in that order, at every step."""
    table = a.tables["edge_scores"]
    last = select(table, step=a.last).sort_values("score", key=abs, ascending=False, kind="stable")
    return last[_EDGE][:count].merge(table, on=_EDGE)


def _onsets(a: Analysis) -> pd.DataFrame:
    """`appears` is the first step from which a score stays above half of its last value."""
    rows = _leading(a, _LISTED)
    curves = rows.pivot(index=_EDGE, columns="step", values="score")
    stays = (curves.div(curves[a.last], axis=0) >= 0.5).iloc[:, ::-1].cummin(axis=1).iloc[:, ::-1]
    return select(rows, step=a.last).join(stays.idxmax(axis=1).rename("appears"), on=_EDGE)


def _summary(a: Analysis, step: int) -> dict[str, Any]:
    ends, rows = (
        select(_ends(a), step=step).set_index("measure"),
        select(_faithfulness(a), step=step),
    )
    by_size = {kind: select(rows, kind=kind).set_index("size") for kind in _KINDS}
    return {
        "clean": ends.loc["clean", "mean"],
        "corrupt": ends.loc["corrupt", "mean"],
        "faithfulness": by_size["top"]["mean"].to_dict(),
        "faithfulness_ci": {size: interval(row) for size, row in by_size["top"].iterrows()},
        "greedy_faithfulness": by_size["greedy"]["mean"].to_dict(),
        "random_faithfulness": by_size["random"]["mean"].to_dict(),
    }


def _overall(a: Analysis) -> dict[str, Any]:
    leading = _onsets(a)[[*_EDGE, "score", *["appears"] * (len(a.steps) > 1)]]
    found = {"metric": a.tables["circuits"]["metric"].iloc[0]}
    found["edges"] = len(select(a.tables["edge_scores"], step=a.last))
    return {"circuit": found | {"leading_edges": leading.to_dict("records")}}


def _sufficient(a: Analysis) -> Finding:
    question, ends = "Do a few edges suffice?", select(_ends(a), step=a.last).set_index("measure")
    if short := too_little(question, ends.loc["gap"]):
        return short
    detail = (
        f"The {_metric(a)} is {number(ends.loc['clean', 'mean'])} on the clean prompts and "
        f"{number(ends.loc['corrupt', 'mean'])} on the corrupt ones."
    )
    if a.last not in _clear_steps(a):
        return Finding(question, "There is no clear difference for a circuit to explain.", detail)
    rows = select(_faithfulness(a), step=a.last)
    chosen = select(rows, kind=["top", "greedy"]).sort_values(
        ["size", "mean"], ascending=[True, False]
    )
    enough = chosen[chosen["low"] > _ENOUGH]
    best = one(enough if len(enough) else chosen.sort_values("mean", ascending=False))
    total = len(select(a.tables["edge_scores"], step=a.last))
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


def _findings(a: Analysis) -> Iterator[Finding]:
    yield _sufficient(a)
    if a.last in _clear_steps(a):
        first, timed = _onsets(a)[:5], len(a.steps) > 1
        each = [
            f"{name}: {row.score:.3g}".replace("-", "−") + f", from step {row.appears:,}" * timed
            for name, row in zip(edge_names(first), first.itertuples(), strict=True)
        ]
        detail = f"The largest scores are {'; '.join(each)}."
        yield Finding("Which edge leads?", f"{edge_names(first).iloc[0]}.", detail)


def _forming(a: Analysis) -> Figure:
    onsets = _onsets(a)
    names = edge_names(onsets) + ", from " + onsets["appears"].map("{:,}".format)
    data = onsets[[*_EDGE, "appears"]].assign(edge=names).merge(_leading(a, _LISTED), on=_EDGE)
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


def _figures(a: Analysis) -> Iterator[Figure | str]:
    data, chart = graph_chart(_leading(a, _DRAWN))
    size = a.sample_size("circuits", "none")
    caption = (
        f"The {data['edge'].nunique()} edges with the largest scores"
        f"{' at the last step' * (len(a.steps) > 1)}. A wider edge has a larger score, and a "
        f"dashed one works against the answer. {size}"
    )
    yield Figure("circuit", "The circuit", caption, data, chart, True)
    rows = select(_faithfulness(a), step=_clear_steps(a)).astype({"size": str})
    if len(rows):
        data = named_series(rows, _KINDS, "size", by="kind")
        caption = (
            "A circuit is tested on the prompts that chose it. Nothing is drawn where the clean "
            f"and corrupt prompts do not clearly differ. {size}"
        )
        chart = charts.lines(data, "Faithfulness", *_ACROSS)
        yield Figure("faithfulness", "Faithfulness by size", caption, data, chart, True)
    if len(a.steps) > 1:
        yield _forming(a)


def _overlays(a: Analysis) -> Iterator[Overlay]:
    if a.last in _clear_steps(a):
        rows = select(_faithfulness(a), step=a.last, kind="top").astype({"size": str})
        yield Overlay("faithfulness", "Faithfulness by size", rows, "Faithfulness", *_ACROSS)


VIEW = View(
    "circuits",
    _summary,
    _findings,
    _figures,
    lambda a: (
        f"Every edge was scored by EAP-IG (Hanna et al., 2024) with 5 points, on the {_metric(a)} "
        f"in {counted(a.prompts('circuits'), 'prompt')}. Circuits were the edges of largest "
        "absolute score, or grown greedily from the logits, against 3 random sets of each size."
    ),
    keys=["clean", "corrupt", "faithfulness"],
    title="The circuit",
    topic=_TOPIC,
    guide=lambda a: (
        "An edge leads from the input, a head or an MLP to a later one, or to the logits. Its "
        "score estimates how much of the difference between the two prompts it carries."
    ),
    relevant=lambda a: "circuits" in a.skipped,
    references=[
        "Hanna, Pezzelle and Belinkov (2024). Have faith in faithfulness: Going beyond circuit "
        "overlap when finding model mechanisms. COLM."
    ],
    sheets=lambda a: {"edges.csv": a.tables["edge_scores"][["step", *_EDGE, "score"]]},
    overlays=_overlays,
    overall=_overall,
    terms={
        "(?<!OV )(?<!QK )circuit": "A circuit is a set of edges between heads and MLPs. It is run "
        "with every other edge carrying what it would in the mismatch.",
        "faithfulness": "Faithfulness is the share of the difference between match and mismatch "
        "that a circuit keeps.",
    },
)
