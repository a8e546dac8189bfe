"""Whether a leading head, by its own weights, ties each referent to its own word."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mechground.core.progress import counted
from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.topics import WRITING
from mechground.report import charts
from mechground.report.estimates import as_shares, estimates, interval, select
from mechground.report.figure import Figure, named_series
from mechground.report.findings import ALPHA, Finding, head_name, percent, quantity, too_little
from mechground.report.group import Group, remembered
from mechground.report.view import Placement, View

_DRAWN_WORDS = 12
_MATRICES = {
    "ov": ("OV", "Word", "Logits written", "What it would write if it read only this referent."),
    "qk": ("QK", "Spoken word", "Attention score", "How much a spoken word seeks each referent."),
}


@remembered
def _means(group: Group) -> pd.DataFrame:
    table = group.tables["word_circuits"].assign(
        ov_first=lambda t: (t["ov_beaten"] == 1) * 1.0, excess=lambda t: t["ov_beaten"] - 0.5
    )
    measures = ["ov_beaten", "qk_beaten", "ov_first", "excess"]
    rows = estimates(table, measures, ["rank", "layer", "head"])
    return as_shares(rows)


def _heads(group: Group, step: int) -> Iterator[tuple[tuple[int, int], pd.DataFrame]]:
    for (_, *head), rows in select(_means(group), step=step).groupby(["rank", "layer", "head"]):
        yield (head[0], head[1]), rows.set_index("measure")


def _summary(group: Group, step: int) -> dict[str, Any]:
    return {
        "word_circuits": [
            {"head": f"{layer}.{head}", "ov_beaten_ci": interval(rows.loc["ov_beaten"])}
            | rows["mean"].drop("excess").to_dict()
            for (layer, head), rows in _heads(group, step)
        ]
    }


def _findings(group: Group) -> Iterator[Finding]:
    if not grounded(group):
        return
    question, heads = (
        "Does a head turn the referent into its word?",
        dict(_heads(group, group.last)),
    )
    head, rows = max(heads.items(), key=lambda entry: entry[1].loc["ov_beaten", "mean"])
    first, excess = rows.loc["ov_first"], rows.loc["excess"]
    detail = (
        f"Through its OV circuit, {head_name(*head)} raises a referent's own word above "
        f"{quantity(rows.loc['ov_beaten'], '')} of the others, where chance is 0.50."
    )
    answer = "There is no evidence that one does so directly."
    if excess["mean"] > 0 and excess["p"] < ALPHA / len(heads):
        answer = (
            f"{'Yes' if first['low'] > 0.5 else 'In part'}: {head_name(*head)} puts it first for "
            f"{first['mean'] * first['words']:.0f} of {counted(int(first['words']), 'word')}."
        )
    yield too_little(question, excess) or Finding(question, answer, detail)


def _cells(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Of one head at one step."""
    words, first = rows["word"][:_DRAWN_WORDS].to_numpy(), rows.iloc[0]
    cells = np.stack(rows[column].tolist())[: len(words), : len(words)]
    name = head_name(first["layer"], first["head"])
    return pd.DataFrame(
        {"step": first["step"], "head": name, "referent": words.repeat(len(words))}
    ).assign(word=np.tile(words, len(words)), value=cells.ravel().astype(float))


def _label(rows: pd.DataFrame, column: str) -> str:
    name = head_name(rows["layer"].iloc[0], rows["head"].iloc[0])
    return f"{name}: the diagonal beats {percent(rows[f'{column}_beaten'].mean())}"


def _shares(group: Group) -> Figure:
    data = named_series(_means(group), {"ov_beaten": "OV", "qk_beaten": "QK"}, "layer", "head")
    data["head"] = list(map(head_name, data.pop("layer"), data["head"]))
    chart = charts.intervals(data, "head", None, "Share of other words", 0.5, same_rows=False)
    caption = "How many of the other words a referent's own word beats. The line is chance."
    return Figure("word_circuits", "Does the own word stand out?", caption, data, chart, True)


def _figures(group: Group) -> Iterator[Figure]:
    yield _shares(group)
    for rank, table in group.tables["word_circuits"].groupby("rank"):
        for column, (kind, across, unit, meaning) in _MATRICES.items():
            data = pd.concat(_cells(rows, column) for _, rows in table.groupby("step"))
            axes = ("word", across), ("referent", "Referent"), ("value", unit)
            caption = (
                f"{meaning} The first {data['word'].nunique()} of {table['word'].nunique()} words. "
                "The share of its row that the diagonal beats is a mean over all of them."
            )
            title = f"{kind} circuit of the head ranked {rank} by signed effect"
            labels = {step: _label(rows, column) for step, rows in table.groupby("step")}
            chart = charts.head_matrix(data, *axes, labels)
            yield Figure(f"{column}_{rank}", title, caption, data, chart, True)


VIEW = View(
    "word_circuits",
    _summary,
    _findings,
    _figures,
    lambda group: (
        "The OV and QK circuits (Elhage et al., 2021) of the leading heads "
        "were applied to the stream that each head reads at the referent."
    ),
    keys=["word_circuits"],
    references=["Elhage et al. (2021). A mathematical framework for transformer circuits."],
    terms={
        r"OV\b": "A head's OV circuit is the part of its weights that decides what it writes.",
        "QK": "A head's QK circuit is the part of its weights that decides where it looks.",
    },
    placement=Placement(
        WRITING, "OV and QK circuits", relevant=lambda group: "referents" in group.stimuli.traits
    ),
)
