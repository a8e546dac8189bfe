"""The lens in a study: the gain that each layer adds, and whether the middle ones add most."""

from collections.abc import Sequence

import pandas as pd

from mechground.probes.gain.claims import is_transformer, without_mechanism
from mechground.probes.gain.estimates import GAIN
from mechground.probes.lens.published import beside_the_authors
from mechground.report.analysis import select
from mechground.report.pooled import AT_THE_END, DEPTH, LAYERS, Part, Pooled, Size, lines
from mechground.report.pooled_claims import (
    NO_MIDDLE,
    Claim,
    Evidence,
    above,
    every,
    middle_less_outer,
    spelled,
)
from mechground.report.pooled_groups import Group, ordinary
from mechground.stats.estimation import by_prompt, column_means, estimate_table


def _read(group: Group) -> pd.DataFrame:
    """Through the tuned lens, if every seed has one."""
    table = group.table("lens", last=True)
    tuned = select(table, lens="tuned")
    return tuned if tuned["seed"].nunique() == len(group.members) else select(table, lens="logit")


def _added(group: Group) -> pd.DataFrame:
    """The gain that each block adds."""
    rows = _read(group)
    added = (rows["mismatch"] - rows["match"]).groupby([rows["seed"], rows["item"]]).diff()
    return rows.assign(added=added, layer=rows["layer"] - 1)[rows["layer"] > 0]


def _part(groups: Sequence[Group]) -> Part:
    curves = {g: estimate_table(_added(g), ["added"], ["layer"]) for g in ordinary(groups, "lens")}
    texts = "lens", "Gain added, through the lens", GAIN, AT_THE_END
    figures = lines(LAYERS, groups, curves, DEPTH, texts)
    like_theirs = {
        g: estimate_table(_read(g), ["match"], ["layer"])
        for g in curves
        if is_transformer(g) and g.members[0].run.kind == "transcripts"
    }
    if like_theirs:
        figures.append((LAYERS, beside_the_authors(like_theirs)))
    return Part(figures)


def _middle_layers(group: Group, _: Sequence[Group]) -> Evidence:
    if lacking := without_mechanism(group, "lens", "saliency"):
        return lacking
    added = by_prompt(_added(group), ["added"], ["layer"])
    flow = by_prompt(group.table("saliency", last=True), ["flow"], ["layer"])
    lens, saliency = middle_less_outer(added), middle_less_outer(flow)
    if lens is None or saliency is None:
        return NO_MIDDLE
    peaks = [column_means(by_layer).mean.argmax() for by_layer in (added, flow)]
    detail = (
        f"A middle layer less an outer one: {spelled(lens)} through the lens, and "
        f"{spelled(saliency, '')} in saliency. They peak in layers {peaks[0]} and {peaks[1]} of 0 "
        f"to {added.shape[1] - 1}."
    )
    return Evidence(every([above(lens, 0), above(saliency, 0)]), detail)


def _passes(size: Size) -> float:
    fitting = 128 * size.settings.lens_steps * size.layers * size.readout
    return size.settings.lens_prompts + fitting


_MIDDLE = Claim(
    "middle_layers",
    "The lens and saliency point to the middle layers.",
    "Supported if the layers in the middle half of the depth exceed the others on average, both "
    "in the gain that they add through the lens and in saliency. Not supported if they fall short "
    "in either. Inconclusive if there is no clear gain.",
    is_transformer,
    _middle_layers,
)
POOLED = Pooled(_part, [_MIDDLE], ("layer", "lens"), passes=_passes)
