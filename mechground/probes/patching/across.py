"""Patching in a study: in which layer the edge from the ground to the last position is needed."""

from collections.abc import Sequence

import pandas as pd

from mechground.probes.shared.layers import NO_MIDDLE, middle_layers
from mechground.probes.shared.set_view import LOST, signed
from mechground.probes.shared.verdicts import last_gains, without_mechanism
from mechground.report import charts
from mechground.report.claims import Claim, Evidence
from mechground.report.estimates import select
from mechground.report.figure import Figure, in_layer_order
from mechground.report.group import Group, cached, ordinary
from mechground.report.view import BY_LAYER, StudyPart
from mechground.stats.estimation import by_prompt, column_means, estimate_table
from mechground.stats.judgement import Judgement, Reason
from mechground.stats.means import Mean

_CAPTION = "In one layer, the last position is kept from reading the referent."


def _lost_by_layer(group: Group, step: int) -> pd.DataFrame:
    """A column for each layer's cut. Layer −1, the cut in all layers at once, is left out."""
    return by_prompt(group.at("knockout", step).query("layer >= 0"), ["gain_lost"], ["layer"])


def middle_edges(group: Group, step: int) -> Judgement:
    return middle_layers(group, _lost_by_layer(group, step))


def _through_training(group: Group) -> pd.DataFrame:
    rows = group.estimate("knockout", ["gain_lost"], ["layer"])
    return rows.loc[rows["layer"] >= 0, ["step", "layer", "mean", "low", "high"]]


def _figure_by_step(group: Group, rows: pd.DataFrame) -> Figure:
    data = in_layer_order(rows)
    chart = charts.effect_map(data, charts.LAYER, ("step", charts.STEP), ("mean", LOST))
    title = f"Cutting one layer's edge, through training: {group.label}"
    return Figure(f"knockout_{group.stem}", title, _CAPTION, data, chart)


def study_part(groups: Sequence[Group]) -> StudyPart:
    by_step = {group: _through_training(group) for group in ordinary(groups, "knockout")}
    if not by_step:
        return StudyPart()
    curves = [select(steps, step=g.last).assign(group=g.label) for g, steps in by_step.items()]
    rows = pd.concat(curves, ignore_index=True)[["group", "layer", "mean", "low", "high"]]
    data = in_layer_order(rows)
    chart = charts.effect_map(data, charts.LAYER, ("group", ""), ("mean", LOST))
    caption = f"{_CAPTION} At the last checkpoint."
    figures = [Figure("knockout", "Cutting one layer's edge", caption, data, chart)]
    figures += [_figure_by_step(g, steps) for g, steps in by_step.items() if len(g.steps) > 1]
    records = {
        "knockout": rows.to_dict("records"),
        "knockout_by_step": [
            {"group": g.label} | row
            for g, steps in by_step.items()
            for row in steps.to_dict("records")
        ],
    }
    return StudyPart([(BY_LAYER, figure) for figure in figures], records=records)


@cached
def restored_at_the_ground(group: Group) -> pd.DataFrame:
    """The gain restored by patching the referent's position, by layer, at the last step."""
    rows = select(group.at_last("patching"), site="resid", direction="restore", region="ground")
    return estimate_table(rows, ["effect"], ["layer"])[["layer", "mean", "low", "high"]]


def ground_part(groups: Sequence[Group]) -> StudyPart:
    each = ((g.label, restored_at_the_ground(g)) for g in ordinary(groups, "patching"))
    records = [{"group": label} | row for label, rows in each for row in rows.to_dict("records")]
    return StudyPart(records={"ground_restored": records})


def _evidence(group: Group, _: Sequence[Group]) -> Evidence:
    if lacking := without_mechanism(group):
        return lacking
    if (judgement := middle_edges(group, group.last)).reason is Reason.NOTHING_TO_TEST:
        return Evidence.of(judgement, NO_MIDDLE)
    lost = column_means(_lost_by_layer(group, group.last)).mean
    detail = (
        f"A cut in a middle layer loses {signed(judgement.estimate, '{} more', '{} less')} than "
        f"one in an outer layer. The cut in layer {lost.argmax()} of 0 to {len(lost) - 1} loses "
        f"most, {lost.max():z.2f} of a gain of {Mean.of(last_gains(group)).mean:z.2f} bits."
    )
    return Evidence.of(judgement, detail)


CLAIM = Claim(
    "middle_edges",
    "The referent is read in the middle layers.",
    "Supported if cutting the edge from the referent to the last position loses more gain in the "
    "middle half of the layers than in the others, on average. Not supported if it loses less. "
    "Inconclusive if there is no clear gain.",
    lambda group: group.has("knockout"),
    _evidence,
)
