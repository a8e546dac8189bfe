"""The gain that each layer adds through the lens, and what a study makes of it."""

from collections.abc import Iterator, Sequence

import pandas as pd

from mechground.probes.lens.published import beside_the_authors
from mechground.probes.shared.layers import NO_MIDDLE, middle_layers
from mechground.probes.shared.verdicts import is_transformer, without_mechanism
from mechground.report.claims import Claim, Evidence
from mechground.report.estimates import estimates, select
from mechground.report.findings import amount
from mechground.report.group import Group, cached, ordinary
from mechground.report.overlays import colours
from mechground.report.view import BY_LAYER, Overlay, StudyPart
from mechground.stats.estimation import by_prompt, column_means
from mechground.stats.judgement import Judgement, Reason, weakest
from mechground.stats.means import Unit


@cached
def lens_rows(group: Group) -> pd.DataFrame:
    """Add each row's `gain`, and as `added` how far that exceeds the gain one layer earlier."""
    rows = group.tables["lens"].sort_values("layer", kind="stable")
    rows = rows.assign(gain=rows["mismatch"] - rows["match"])
    prompts = rows.groupby(["step", "seed", "lens", "item"], dropna=False)
    return rows.assign(added=prompts["gain"].diff())


@cached
def lens_means(group: Group) -> pd.DataFrame:
    return estimates(lens_rows(group), ["match", "mismatch", "gain", "added"], ["lens", "layer"])


@cached
def best_lens(group: Group) -> str:
    """Choose the tuned lens if every seed has one at every checkpoint."""
    counts = lens_rows(group)["lens"].value_counts()
    return "tuned" if counts.get("tuned", 0) >= counts.get("logit", 1) else "logit"


def added_by_block(group: Group, step: int) -> pd.DataFrame:
    """Number the rows by the block that adds the gain, and not by the stream that follows it."""
    rows = select(lens_rows(group), step=step, lens=best_lens(group))
    return rows.assign(layer=rows["layer"] - 1)[rows["layer"] > 0]


@cached
def middle_lead(group: Group, step: int) -> Judgement:
    return middle_layers(group, by_prompt(added_by_block(group, step), ["added"], ["layer"]))


@cached
def _later_half(group: Group) -> pd.DataFrame:
    """Estimate how far the later half of the layers lowers match surprisal, and adds gain."""
    rows = select(lens_rows(group), lens=best_lens(group))
    prompt, layers = ["step", "seed", "item", "word", "context"], rows["layer"].max()
    half, whole = (select(rows, layer=n).set_index(prompt) for n in (layers // 2, layers))
    changes = {
        "match_lowered": half["match"] - whole["match"],
        "gain_added": whole["gain"] - half["gain"],
    }
    return estimates(pd.DataFrame(changes).reset_index(), list(changes))


def at_last_step(group: Group, measure: str) -> pd.DataFrame:
    return select(lens_means(group), step=group.last, lens=best_lens(group), measure=measure)


def later_half_overlays(group: Group) -> Iterator[Overlay]:
    if len(group.steps) > 1:
        for measure, what, axis in (
            ("match_lowered", "lowers match surprisal", "Fall in match surprisal (bits)"),
            ("gain_added", "adds gain", "Gain added (bits)"),
        ):
            title = f"How far the later half of the layers {what}"
            data = select(_later_half(group), measure=measure)
            yield Overlay(f"later_{measure}", title, data, axis)


def study_part(groups: Sequence[Group]) -> StudyPart:
    like_theirs = {
        group: at_last_step(group, "match")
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
    flow = by_prompt(group.at_last("saliency"), ["flow"], ["layer"])
    lens, saliency = middle_lead(group, group.last), middle_layers(group, flow, Unit.PLAIN)
    if lens.reason is Reason.NOTHING_TO_TEST:
        return Evidence.of(lens, NO_MIDDLE)
    added = at_last_step(group, "added").set_index("layer")["mean"]
    detail = (
        f"On average a middle layer exceeds an outer one by {amount(lens.estimate)} through the "
        f"lens, and by {amount(saliency.estimate)} in saliency. They peak in layers "
        f"{added.idxmax() - 1} and {column_means(flow).mean.argmax()} of 0 to {flow.shape[1] - 1}."
    )
    return Evidence.of(weakest([lens, saliency]), detail)


CLAIM = Claim(
    "middle_layers",
    "The lens and saliency point to the middle layers.",
    "Supported if the layers in the middle half of the depth exceed the others on average, both "
    "in the gain that they add through the lens and in saliency. Not supported if they fall short "
    "in either. Inconclusive if there is no clear gain.",
    is_transformer,
    _middle_layers,
)
