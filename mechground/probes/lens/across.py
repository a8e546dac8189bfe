"""The lens in a study: the gain that each layer adds, and whether the middle ones add most."""

from collections.abc import Iterator, Sequence

import pandas as pd

from mechground.probes.lens.published import beside_the_authors
from mechground.probes.shared.verdicts import is_transformer, without_mechanism
from mechground.report.claims import (
    NO_MIDDLE,
    Claim,
    Evidence,
    above,
    every,
    middle_less_outer,
    spelled,
)
from mechground.report.estimates import estimates, select
from mechground.report.group import Group, ordinary, remembered
from mechground.report.overlays import colours
from mechground.report.view import BY_LAYER, Overlay, StudyPart
from mechground.stats.estimation import by_prompt, column_means, estimate_table


def _through_training(group: Group) -> pd.DataFrame:
    """Through the tuned lens, if every seed has one."""
    table = group.tables["lens"]
    tuned = select(table, lens="tuned")
    return tuned if tuned["seed"].nunique() == len(group.members) else select(table, lens="logit")


def _read(group: Group) -> pd.DataFrame:
    return select(_through_training(group), step=group.last)


@remembered
def _later_half(group: Group) -> pd.DataFrame:
    """By step: how far the later half of the layers lowers match surprisal, and adds gain."""
    rows = _through_training(group).assign(gain=lambda t: t["mismatch"] - t["match"])
    prompt, layers = ["step", "seed", "item", "word", "context"], rows["layer"].max()
    half, whole = (select(rows, layer=n).set_index(prompt) for n in (layers // 2, layers))
    changes = {
        "match_lowered": half["match"] - whole["match"],
        "gain_added": whole["gain"] - half["gain"],
    }
    return estimates(pd.DataFrame(changes).reset_index(), list(changes))


def later_half_overlays(group: Group) -> Iterator[Overlay]:
    if len(group.steps) > 1:
        found = _later_half(group)
        for measure, what, axis in (
            ("match_lowered", "lowers match surprisal", "Fall in match surprisal (bits)"),
            ("gain_added", "adds gain", "Gain added (bits)"),
        ):
            title = f"How far the later half of the layers {what}"
            yield Overlay(f"later_{measure}", title, select(found, measure=measure), axis)


def _added(group: Group) -> pd.DataFrame:
    """The gain that each block adds."""
    rows = _read(group)
    added = (rows["mismatch"] - rows["match"]).groupby([rows["seed"], rows["item"]]).diff()
    return rows.assign(added=added, layer=rows["layer"] - 1)[rows["layer"] > 0]


def study_part(groups: Sequence[Group]) -> StudyPart:
    like_theirs = {
        group: estimate_table(_read(group), ["match"], ["layer"])
        for group in ordinary(groups, "lens")
        if is_transformer(group) and group.run.kind == "transcripts"
    }
    later = [
        {"group": group.label} | row
        for group in ordinary(groups, "lens")
        for row in _later_half(group)[["step", "measure", "mean", "low", "high"]].to_dict("records")
    ]
    figures = [(BY_LAYER, beside_the_authors(like_theirs, colours(groups)))] if like_theirs else []
    return StudyPart(figures, records={"later_half": later})


def _middle_layers(group: Group, _: Sequence[Group]) -> Evidence:
    if lacking := without_mechanism(group, "lens", "saliency"):
        return lacking
    added = by_prompt(_added(group), ["added"], ["layer"])
    flow = by_prompt(group.at_last("saliency"), ["flow"], ["layer"])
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


CLAIM = Claim(
    "middle_layers",
    "The lens and saliency point to the middle layers.",
    "Supported if the layers in the middle half of the depth exceed the others on average, both "
    "in the gain that they add through the lens and in saliency. Not supported if they fall short "
    "in either. Inconclusive if there is no clear gain.",
    is_transformer,
    _middle_layers,
)
