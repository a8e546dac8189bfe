"""Whether the leading heads look at the object."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.core.progress import counted, listing
from mechground.probes.boxes.gallery import head_names
from mechground.probes.boxes.view import TOPIC
from mechground.probes.shared.evidence import grounded
from mechground.report import charts
from mechground.report.estimates import estimates, interval, one, select
from mechground.report.figure import Figure, named_series
from mechground.report.findings import ALPHA, Finding, quantity, too_little
from mechground.report.group import Group, remembered
from mechground.report.view import Placement, View

_SHARES = {"inside": "of its saliency", "usual": "on other pictures", "area": "of the area"}
_AXIS = "Share inside the box"
_EXCESS = {"excess": "area", "beyond_usual": "usual"}


def _boxed(group: Group) -> bool:
    return group.tables["head_boxes"]["area"].notna().any()


@remembered
def _means(group: Group) -> pd.DataFrame:
    table = group.tables["head_boxes"]
    excess = {name: table["inside"] - table[chance] for name, chance in _EXCESS.items()}
    names = table.assign(name=head_names(table)).groupby(["step", "rank"])["name"].first()
    means = estimates(table.assign(**excess), [*_SHARES, *excess], ["rank"])
    return means.join(names, on=["step", "rank"])


def _heads(group: Group, step: int) -> list[pd.DataFrame]:
    """Each head's estimates by measure, the leading one first."""
    by_rank = select(_means(group), step=step).groupby("rank")
    return [rows.set_index("measure") for _, rows in by_rank]


def _summary(group: Group, step: int) -> dict[str, Any]:
    return {
        "head_boxes": [
            {"head": rows["name"].iloc[0][1:].replace("H", ".")}
            | rows["mean"][list(_SHARES)].to_dict()
            | {f"{name}_ci": interval(rows.loc[name]) for name in ("inside", *_EXCESS)}
            for rows in _heads(group, step)
        ]
        if _boxed(group)
        else None
    }


def _looks(rows: pd.DataFrame, tests: int) -> bool:
    """Where no other picture has as many patches, the area alone decides."""
    excess = rows.loc[list(_EXCESS)].dropna(subset="mean")
    return bool(((excess["mean"] > 0) & (excess["p"] < ALPHA / tests)).all())


def _findings(group: Group) -> Iterator[Finding]:
    if not _boxed(group) or not grounded(group):
        return
    question, heads = "Do the leading heads look at the object?", _heads(group, group.last)
    if short := too_little(question, one(_means(group), step=group.last, measure="excess")):
        yield short
        return
    looking = [rows for rows in heads if _looks(rows, len(heads))]
    best = max(looking or heads, key=lambda rows: rows.loc["inside", "mean"])
    detail = (
        f"The box holds {quantity(best.loc['inside'], '')} of the saliency of "
        f"{best['name'].iloc[0]}, in {best.loc['area', 'mean']:.2f} of the area."
    )
    if pd.notna(usual := best.loc["usual", "mean"]):
        detail += f" On other pictures, that head puts {usual:.2f} in the same place."
    answer = "There is no evidence that they do."
    if looking:
        verdict = "Yes" if 2 * len(looking) > len(heads) else "In part"
        answer = f"{verdict}: {len(looking)} of {counted(len(heads), 'head')}."
        detail = f"It holds for {listing([rows['name'].iloc[0] for rows in looking])}. {detail}"
    yield Finding(question, answer, detail)


def _figures(group: Group) -> Iterator[Figure]:
    if _boxed(group):
        data = named_series(_means(group), _SHARES, "name").dropna(subset="mean")
        caption = (
            "A head that looks at the object puts more in its box than the box's share of the "
            "area, and more than it puts in that place on other pictures. "
            f"{group.prompts('head_boxes'):,} boxed objects."
        )
        data, axes = data.rename(columns={"name": "head"}), ("Head, by signed effect", _AXIS)
        chart = charts.intervals(data, "head", *axes, same_rows=False)
        yield Figure("head_boxes", "The leading heads and the box", caption, data, chart, True)


def _methods(group: Group) -> str:
    return (
        "A leading head counts as looking at the object if its share of saliency "
        "inside the box exceeds both the box's share of the area and the share that the head puts "
        "in that place on other pictures, with Bonferroni's correction for the number of heads."
        if _boxed(group)
        else ""
    )


VIEW = View(
    "head_boxes",
    _summary,
    _findings,
    _figures,
    _methods,
    keys=["head_boxes"],
    placement=Placement(
        TOPIC, "Saliency by head", relevant=lambda group: "pictures" in group.stimuli.traits
    ),
)
