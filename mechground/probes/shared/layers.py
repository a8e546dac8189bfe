"""Judgements about where in a model's depth an effect lies."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mechground.report.findings import Finding, joined
from mechground.report.group import Group, select
from mechground.stats.judgement import Judgement, Reason, not_tested
from mechground.stats.means import Mean, Unit

LAYER_RULE = (
    "The leading layer was the one with the largest mean, together with any whose paired "
    "difference from it was not clearly above zero, with Bonferroni's correction for the layers."
)
NO_MIDDLE = "A model with fewer than three layers has no middle."


class LeadingLayers(NamedTuple):
    top: int  # the layer with the largest mean
    judgement: Judgement  # whether that mean is above zero
    tied: list[int]  # the layers that cannot be told from it, itself among them
    layers: list[int]

    @property
    def stands_out(self) -> bool:
        return self.judgement.is_effect and len(self.tied) <= max(1, len(self.layers) / 2)

    def finding(self, question: str, stated: str) -> Finding:
        """`stated` is the sentence that gives the top layer's estimate."""
        tied = joined([str(layer) for layer in self.tied])
        answer = f"Most in layer{'s' if len(self.tied) > 1 else ''} {tied}."
        ties = f"Layers {tied} cannot be told apart." if len(self.tied) > 1 else ""
        if len(self.tied) > len(self.layers) / 2 and ties:
            ties = f"That cannot be told apart from {len(self.tied) - 1} of the other layers."
        span = f"Layers run from 0 to {max(self.layers, default=0)}."
        found = Finding.of(question, self.judgement, answer, stated, ties, span)
        if self.stands_out or self.judgement.reason:
            return found
        return found._replace(answer="No layer clearly stands out.")


def leading_layers(
    group: Group, rows: pd.DataFrame, measure: str, unit: Unit = Unit.BITS
) -> LeadingLayers:
    """The layer where `measure` is largest in one step's rows, and those that tie with it."""
    rows = rows.dropna(subset=measure)
    if not (each := group.judge_each(rows, measure, by=["layer"], unit=unit, threshold=0.0)):
        return LeadingLayers(0, not_tested(Reason.NOTHING_TO_TEST), [], [])
    top = max(each, key=lambda layer: each[layer].estimate.mean)
    prompt = [column for column in ("seed", "item") if column in rows]
    in_top = select(rows, layer=top)[[*prompt, measure]].rename(columns={measure: "top"})
    gaps = rows[rows["layer"] != top].merge(in_top, on=prompt)
    gaps["gap"] = gaps["top"] - gaps[measure]
    behind = group.judge_each(gaps, "gap", by=["layer"], unit=unit.of_difference, threshold=0.0)
    tied = [layer for layer in each if layer not in behind or not behind[layer].is_effect]
    return LeadingLayers(top, each[top], tied, list(each))


def middle_layers(group: Group, by_layer: pd.DataFrame, unit: Unit = Unit.BITS) -> Judgement:
    """Whether the layers in the middle half of the depth exceed the others on average.

    `by_layer` is a table from `by_prompt` with a column for each layer.
    """
    if (layers := by_layer.shape[1]) < 3:
        return not_tested(Reason.NOTHING_TO_TEST)
    middle = np.abs((np.arange(layers) + 0.5) / layers - 0.5) < 0.25 - 1e-9
    lead = by_layer.loc[:, middle].mean(axis=1) - by_layer.loc[:, ~middle].mean(axis=1)
    mean = Mean.of(lead.rename("middle_lead"), unit.of_difference)
    return Judgement(mean, threshold=0.0, rounding_bits=group.rounding_bits)
