"""One chart for several groups, with a line for each. Crowded ones are split into panels."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from mechground.core.progress import listing
from mechground.report import charts
from mechground.report.figure import Figure
from mechground.report.group import Group
from mechground.report.view import BY_LAYER, LEARNING, Overlay, Topic
from mechground.series.timeline import STEPS

_DEPTH = "Relative depth: the share of the layers passed"
_MOST_LINES = 5  # in one panel


def colours(groups: Sequence[Group]) -> pd.CategoricalDtype:
    """The type for a chart's `series` that gives a group the same colour in every chart."""
    return pd.CategoricalDtype([g.label for g in sorted(groups, key=lambda g: g.is_control)])


def _by_depth(overlay: Overlay, group: Group) -> Overlay:
    """Replace layers with relative depths. The embedding, whose label is not a number, is at 0."""
    passed = pd.to_numeric(overlay.data["layer"], errors="coerce").fillna(-1) + 1
    data = overlay.data.assign(depth=passed / group.model["layers"])
    return overlay._replace(data=data, x="depth", x_title=_DEPTH)


def _panels(groups: Sequence[Group], palette: pd.CategoricalDtype) -> list[list[Group]]:
    """Split the groups into panels, with controls apart. The palette's order avoids repeats."""
    ordered = sorted(groups, key=lambda group: palette.categories.get_loc(group.label))
    if len(ordered) <= _MOST_LINES:
        return [ordered]
    panels = []
    for is_control in (False, True):
        if alike := [group for group in ordered if group.is_control == is_control]:
            size = math.ceil(len(alike) / math.ceil(len(alike) / _MOST_LINES))
            panels += [alike[start : start + size] for start in range(0, len(alike), size)]
    return panels


def _one_seed(groups: Sequence[Group]) -> str:
    """A caption's warning about those groups of a study that have a single seed."""
    alone = [group.label for group in groups if group.design.labels and len(group.members) == 1]
    return f" With one seed, {listing(alone)} cannot show how seeds differ." if alone else ""


def _figures(
    overlays: dict[Group, Overlay], palette: pd.CategoricalDtype, shares_steps: bool
) -> Iterator[Figure]:
    # The longest line comes first, so that it sets the order of a categorical axis.
    longest_first = sorted(overlays.items(), key=lambda pair: -len(pair[1].data))
    first = longest_first[0][1]
    parts = (o.data.assign(series=g.label, seeds=len(g.members)) for g, o in longest_first)
    data = pd.concat(parts).astype({"series": palette})
    when = "Through training." if first.x == "step" and shares_steps else "At the last checkpoint."
    if all(group.is_single_model for group in overlays):
        when = ""
    if first.x == "step" and not shares_steps:
        data = data[data["step"] == data.groupby("series", observed=True)["step"].transform("max")]
        chart = charts.intervals(data, "series", None, first.axis)
        yield Figure(first.name, first.title, when + _one_seed([*overlays]), data, chart)
        return
    panels = _panels([*overlays], palette)
    for place, groups in enumerate(panels, 1):
        rows = data[data["series"].isin([group.label for group in groups])]
        if first.ordered:
            axes = first.axis, first.x, first.x_title
            chart = charts.lines(rows, *axes, first.zero, marker=False, among=data)
        else:
            chart = charts.intervals(rows, first.x, None, first.axis, among=data)
        name = first.name if place == 1 else f"{first.name}_{place}"
        title = first.title if len(panels) == 1 else f"{first.title} ({place} of {len(panels)})"
        if len(groups) == 1 and not first.ordered:  # one group's dots have no legend
            title = f"{title}, {groups[0].label}"
        yield Figure(name, title, when + _one_seed(groups), rows, chart)


def overlaid(
    groups: Sequence[Group], palette: pd.CategoricalDtype, relative: bool = False
) -> Iterator[tuple[Topic, Figure]]:
    """The figures of each overlay, with a line for each group that has it.

    With `relative`, layers become depths, so that models of any depth fill the axis.
    """
    found: dict[tuple[Topic, str], dict[Group, Overlay]] = {}
    for group in groups:
        for view in group.filled_views():
            for overlay in view.across.overlays(group):
                topic = {"step": LEARNING, "layer": BY_LAYER}.get(overlay.x, view.placement.topic)
                if len(overlay.data) and (overlay.with_controls or not group.is_control):
                    by_depth = relative and overlay.x == "layer"
                    shown = _by_depth(overlay, group) if by_depth else overlay
                    found.setdefault((topic, overlay.name), {})[group] = shown
    units = {group.run.unit for group in groups if not group.is_single_model} or {STEPS}
    shares_steps = len(units) == 1 and any(len(group.steps) > 1 for group in groups)
    for (topic, _), overlays in found.items():
        for figure in _figures(overlays, palette, shares_steps):
            yield topic, figure.along(min(units).axis)
