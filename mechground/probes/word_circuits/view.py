"""Whether a leading head, by its own weights, ties each referent to its own word."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mechground.probes.attribution.view import WRITING
from mechground.probes.gain.estimates import grounded
from mechground.report import charts
from mechground.report.analysis import Analysis, estimates, interval, remembered, select
from mechground.report.figure import Figure
from mechground.report.findings import ALPHA, Finding, counted, head_name, quantity, too_little
from mechground.report.view import View

_DRAWN_WORDS = 12
_MATRICES = {
    "ov": ("OV", "Word", "Logits written", "What it would write if it read only this referent."),
    "qk": ("QK", "Spoken word", "Attention score", "How much a spoken word seeks each referent."),
}


@remembered
def _means(a: Analysis) -> pd.DataFrame:
    table = a.tables["word_circuits"].assign(
        ov_first=lambda t: (t["ov_beaten"] == 1) * 1.0, excess=lambda t: t["ov_beaten"] - 0.5
    )
    measures = ["ov_beaten", "qk_beaten", "ov_first", "excess"]
    rows = estimates(table, measures, ["rank", "layer", "head"])
    return rows.assign(low=rows["low"].clip(lower=0), high=rows["high"].clip(upper=1))


def _heads(a: Analysis, step: int) -> Iterator[tuple[tuple[int, int], pd.DataFrame]]:
    for (_, *head), rows in select(_means(a), step=step).groupby(["rank", "layer", "head"]):
        yield (head[0], head[1]), rows.set_index("measure")


def _summary(a: Analysis, step: int) -> dict[str, Any]:
    return {
        "word_circuits": [
            {"head": f"{layer}.{head}", "ov_beaten_ci": interval(rows.loc["ov_beaten"])}
            | rows["mean"].drop("excess").to_dict()
            for (layer, head), rows in _heads(a, step)
        ]
    }


def _findings(a: Analysis) -> Iterator[Finding]:
    if not grounded(a):
        return
    question, heads = "Does a head turn the referent into its word?", dict(_heads(a, a.last))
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


def _figures(a: Analysis) -> Iterator[Figure]:
    at = f", at step {a.last:,}" * (len(a.steps) > 1)
    for (layer, head), means in _heads(a, a.last):
        rows = select(a.tables["word_circuits"], step=a.last, layer=layer, head=head)
        words, name = rows["word"][:_DRAWN_WORDS].to_numpy(), head_name(layer, head)
        for column, (kind, across, unit, meaning) in _MATRICES.items():
            cells = np.stack(rows[column].tolist())[: len(words), : len(words)]
            data = pd.DataFrame({"referent": words.repeat(len(words))}).assign(
                word=np.tile(words, len(words)), value=cells.ravel().astype(float)
            )
            axes = ("word", across), ("referent", "Referent"), ("value", unit)
            chart = charts.heatmap(data, *axes, signed=True)
            chart["height"] = 300
            chart["encoding"]["x"]["axis"] = {"labelAngle": -50}
            caption = (
                f"{meaning} The first {len(words)} of {len(rows)} words. Over all of them, the "
                f"diagonal exceeds {means.loc[f'{column}_beaten', 'mean']:.0%} of its row."
            )
            yield Figure(f"{column}_{name}", f"{name}'s {kind} circuit{at}", caption, data, chart)


VIEW = View(
    "word_circuits",
    _summary,
    _findings,
    _figures,
    lambda a: (
        "The OV and QK circuits (Elhage et al., 2021) of the heads with most saliency from the "
        "referent were applied to the stream that each head reads at the referent."
    ),
    keys=["word_circuits"],
    title="OV and QK circuits",
    topic=WRITING,
    relevant=lambda a: a.form in ("tagged", "prose"),
    references=["Elhage et al. (2021). A mathematical framework for transformer circuits."],
    terms={
        r"OV\b": "A head's OV circuit is the part of its weights that decides what it writes.",
        "QK": "A head's QK circuit is the part of its weights that decides where it looks.",
    },
)
