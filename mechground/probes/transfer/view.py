"""Whether what the leading heads say of a picture is understood in text, and the reverse."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.judging import beyond_control
from mechground.probes.shared.leaders import tested_sets, with_intervals
from mechground.probes.shared.topics import CARRIED
from mechground.report import charts
from mechground.report.estimates import estimates, select
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, number, quantity, too_little
from mechground.report.group import Group, remembered
from mechground.report.view import Placement, View

DIRECTIONS = ("picture to text", "text to picture")
_SERIES = {"moved": "leading heads", "control": "control heads", "gain": "the source's own gain"}
_QUESTION = "Is there one code for pictures and words?"


@remembered
def _means(group: Group) -> pd.DataFrame:
    table = group.tables["transfer"].eval("excess = moved - control")
    return estimates(table, [*_SERIES, "excess"], ["direction"])


def _at(group: Group, step: int) -> dict[str, pd.DataFrame]:
    means = select(_means(group), step=step)
    return {name: select(means, direction=name).set_index("measure") for name in DIRECTIONS}


def _summary(group: Group, step: int) -> dict[str, Any]:
    found: dict[str, Any] = {"tested": tested_sets(select(group.tables["transfer"], step=step))}
    for name, rows in _at(group, step).items():
        found[name.replace(" ", "_")] = with_intervals(rows, [*_SERIES, "excess"])
    return {"transfer": found}


def _finding(group: Group) -> Finding:
    ways = _at(group, group.last)
    if short := too_little(_QUESTION, ways[DIRECTIONS[0]].loc["excess"]):
        return short
    detail = " ".join(
        f"From {name}, the leading heads move the word by {quantity(rows.loc['moved'])}. Less "
        f"random heads of the same layers, that is {quantity(rows.loc['excess'])}."
        for name, rows in ways.items()
    )
    passed = [
        f"{number(rows.loc['moved', 'mean'])} bits from {name}"
        for name, rows in ways.items()
        if beyond_control(rows.loc["moved"], rows.loc["excess"], len(ways))
    ]
    if not passed:
        answer = "There is no evidence that the leading heads share one more than others do."
        return Finding(_QUESTION, answer, detail)
    verdict = (
        "In the leading heads, both ways" if len(passed) == len(ways) else "Clearly one way only"
    )
    detail += " It may be a code for the word that is to be said, and not for the thing."
    return Finding(_QUESTION, f"{verdict}: they carry {' and '.join(passed)}.", detail)


def _figures(group: Group) -> Iterator[Figure]:
    data = named_series(_means(group), _SERIES, "direction")
    caption = (
        "The heads' output at the last position is copied into a prompt of the other kind. They "
        f"were chosen on other words' pictures. {group.sample_size('transfer', 'none')}"
    )
    chart = charts.intervals(data, "direction", None, "Gain carried across (bits)")
    yield Figure("transfer", "Between pictures and descriptions", caption, data, chart, True)


VIEW = View(
    "transfer",
    _summary,
    lambda group: [_finding(group)] if grounded(group) else [],
    _figures,
    lambda group: (
        "The leading heads' output at the last position was copied from a picture into a prompt "
        "that describes another thing, and from a description into another thing's picture, each "
        "against the same copy from a mismatch. Descriptions were model-written, unless the "
        "stimuli gave their own."
    ),
    keys=["transfer"],
    placement=Placement(
        CARRIED, "Pictures and words", relevant=lambda group: "describable" in group.stimuli.traits
    ),
)
