"""Gain against the talk that comes between the scene and the utterance."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.shared.topics import GAIN, LIMITS
from mechground.report import charts
from mechground.report.figure import Figure, named_series
from mechground.report.group import Group, select
from mechground.report.view import Across, Overlay, Placement, View

_TITLE, _ACROSS = "Gain over distance", ("distance", "Talk in between (tokens)")


def _means(group: Group) -> pd.DataFrame:
    return group.estimate("distance", ["gain"], ["distance"])


def _summary(group: Group, step: int) -> dict[str, Any]:
    return {"distance": select(_means(group), step=step).set_index("distance")["mean"].to_dict()}


def _talk(group: Group) -> str:
    if group.tables["distance"]["filler"].iloc[-1] == "held-out":
        return "speech from the run's held-out text that names no test word"
    return "a fixed, model-written English dialog"


def _figures(group: Group) -> Iterator[Figure]:
    data = named_series(_means(group), {"gain": "gain"}, "distance")
    caption = (
        f"Between the scene and the utterance comes {_talk(group)}. {group.sample_size('distance')}"
    )
    yield Figure("distance", _TITLE, caption, data, charts.lines(data, GAIN, *_ACROSS), True)


VIEW = View(
    "distance",
    _summary,
    figures=_figures,
    methods=lambda group: f"Distance was made with {_talk(group)}.",
    keys=["distance"],
    placement=Placement(
        LIMITS, "Distance", relevant=lambda group: "tagged" in group.stimuli.traits
    ),
    across=Across(
        overlays=lambda group: [
            Overlay("distance", _TITLE, select(_means(group), step=group.last), GAIN, *_ACROSS)
        ]
    ),
)
