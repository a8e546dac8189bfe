"""Gain against the talk that comes between the scene and the utterance."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.gain.cooccurrence import LIMITS
from mechground.probes.gain.estimates import GAIN
from mechground.report import charts
from mechground.report.analysis import Analysis, select
from mechground.report.figure import Figure, named_series
from mechground.report.view import Overlay, View

_TITLE, _ACROSS = "Gain over distance", ("distance", "Talk in between (tokens)")


def _means(a: Analysis) -> pd.DataFrame:
    return a.estimate("distance", ["gain"], ["distance"])


def _summary(a: Analysis, step: int) -> dict[str, Any]:
    return {"distance": select(_means(a), step=step).set_index("distance")["mean"].to_dict()}


def _talk(a: Analysis) -> str:
    if a.tables["distance"]["filler"].iloc[-1] == "held-out":
        return "speech from the run's held-out text that names no test word"
    return "a fixed, model-written English dialog"


def _figures(a: Analysis) -> Iterator[Figure]:
    data = named_series(_means(a), {"gain": "gain"}, "distance")
    caption = f"Between the scene and the utterance comes {_talk(a)}. {a.sample_size('distance')}"
    yield Figure("distance", _TITLE, caption, data, charts.lines(data, GAIN, *_ACROSS), True)


VIEW = View(
    "distance",
    _summary,
    figures=_figures,
    methods=lambda a: f"Distance was made with {_talk(a)}.",
    keys=["distance"],
    title="Distance",
    topic=LIMITS,
    relevant=lambda a: a.form in ("tagged", "pictures"),
    overlays=lambda a: [
        Overlay("distance", _TITLE, select(_means(a), step=a.last), GAIN, *_ACROSS)
    ],
)
