"""Saliency in a study: its flow by layer."""

from collections.abc import Sequence

from mechground.report.pooled import AT_THE_END, DEPTH, LAYERS, Part, Pooled, lines
from mechground.report.pooled_groups import Group, ordinary
from mechground.stats.estimation import estimate_table


def _part(groups: Sequence[Group]) -> Part:
    curves = {
        group: estimate_table(group.table("saliency", last=True), ["flow"], ["layer"])
        for group in ordinary(groups, "saliency")
    }
    texts = "saliency", "Saliency from the referent", "Saliency (nats)", AT_THE_END
    return Part(lines(LAYERS, groups, curves, DEPTH, texts))


POOLED = Pooled(_part)
