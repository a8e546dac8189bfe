"""What a probe contributes to the report on one run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mechground.report.analysis import Analysis
from mechground.report.charts import STEP
from mechground.report.figure import Figure
from mechground.report.findings import Finding


class Topic(NamedTuple):
    """A section of the page. Views with the same topic share it."""

    name: str
    question: str
    place: int  # lower ones come first


_USERS_TOPIC = Topic("custom", "What do your own probes find?", 80)


class Overlay(NamedTuple):
    """One run's line in a chart that a comparison draws for all of its runs."""

    name: str
    title: str
    data: pd.DataFrame  # `mean` against `x`
    axis: str
    x: str = "step"  # anything else is taken to be at the last checkpoint
    x_title: str = STEP
    zero: bool = True


class Widget(NamedTuple):
    """An interactive part of a section: the files `stem`.html, `stem`.css and `stem`.js.

    The script sets `WIDGETS.<name of stem>` to a function of its element, its data and the steps,
    which returns a function to call with the chosen step.
    """

    stem: Path
    data: Callable[[Analysis, float], Any]  # it is told how many bytes the page has left
    library: Callable[[], str] | None = None  # more JavaScript that the script needs


@dataclass(frozen=True)
class View:
    """What the report shows of one table. The functions are called only if the table is there."""

    table: str = ""  # with none, they are always called
    summary: Callable[[Analysis, int], Mapping[str, Any]] = lambda a, step: {}
    findings: Callable[[Analysis], Iterable[Finding]] = lambda a: ()
    # A sentence in a figure's place says why it is missing.
    figures: Callable[[Analysis], Iterable[Figure | str]] = lambda a: ()
    methods: Callable[[Analysis], str] = lambda a: ""
    keys: Sequence[str] = ()  # of the summary, which are null without the table

    title: str = ""  # as in "Title: not run."; with none, nothing is said
    topic: Topic = _USERS_TOPIC
    guide: Callable[[Analysis], str] = lambda a: ""  # how to read the section
    relevant: Callable[[Analysis], bool] = lambda a: True  # if not, its absence is not mentioned
    references: Sequence[str] | Callable[[Analysis], Sequence[str]] = ()
    notes: Callable[[Analysis], Iterable[str]] = lambda a: ()  # warnings for the top of the page
    widget: Widget | None = None
    sheets: Callable[[Analysis], Mapping[str, pd.DataFrame]] = lambda a: {}  # CSV files, by name
    overlays: Callable[[Analysis], Iterable[Overlay]] = lambda a: ()
    # Columns in bits, with their names, by which runs are compared prompt by prompt. The page's
    # first also stands beside the slider.
    headlines: Mapping[str, str] = field(default_factory=dict)
    # A sentence for each of its terms, which the page gives where the term first appears.
    terms: Mapping[str, str] = field(default_factory=dict)
    # For the top of the summary: what belongs to no one checkpoint.
    overall: Callable[[Analysis], Mapping[str, Any]] = lambda a: {}


def each_view(given: Iterable[View | Sequence[View]]) -> list[View]:
    """Those of some probes, in the order of the page."""
    flat = [view for entry in given for view in ([entry] if isinstance(entry, View) else entry)]
    return sorted(flat, key=lambda view: view.topic.place)
