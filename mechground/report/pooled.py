"""What a probe contributes to a study, from groups of runs that differ only in their seed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from mechground.report import charts
from mechground.report.figure import Figure
from mechground.report.pooled_claims import Claim
from mechground.report.pooled_groups import Group
from mechground.series.settings import ProbeSettings


class Topic(NamedTuple):
    """A section of the study's page. Several probes may add to one."""

    name: str
    question: str
    guide: str
    table: str = ""  # what its table of groups holds


RUNS = Topic("runs", "Runs", "")
LEARNING = Topic(
    "learning",
    "Who grounds, and when?",
    "Bands are 95% intervals over seeds, words and contexts.",
    "In training steps, with 95% intervals. Something appears at the step from which it stays "
    "above the middle of its rise, interpolated between checkpoints. The interval takes that "
    "interpolation as exact. A positive lag means that the heads come first.",
)
LAYERS = Topic(
    "layers",
    "In which layers and heads?",
    "Head numbers mean nothing across seeds, so heads are counted by role and layer.",
)
AT_THE_END = "At the last checkpoint."


@dataclass
class Part:
    figures: list[tuple[Topic, Figure]] = field(default_factory=list)
    # For a topic's table: the group's label, the column's title and the cell's text.
    cells: list[tuple[Topic, str, str, str]] = field(default_factory=list)
    # For summary.json: lists of records, each with its `group`, and keys for a group's own entry.
    records: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    keys: dict[str, dict[str, Any]] = field(default_factory=dict)
    files: dict[str, tuple[str, pd.DataFrame]] = field(default_factory=dict)  # and what each holds


class Size(NamedTuple):
    """What the time to probe one checkpoint depends on."""

    settings: ProbeSettings
    layers: int
    heads: int  # in a layer
    stimuli: int
    distinct: int  # prompts, when each stimulus meets every foil
    prompt_tokens: int
    readout: float  # the unembedding's share of the weights


@dataclass(frozen=True)
class Pooled:
    part: Callable[[Sequence[Group]], Part] = lambda _: Part()
    claims: Sequence[Claim] = ()
    # The study's table has a mean of each float column and each of `counts`, by `conditions`.
    conditions: Sequence[str] = ("layer", "head")
    counts: Sequence[str] = ()
    each_word: bool = False
    passes: Callable[[Size], float] = lambda _: 0  # prompts run for a checkpoint, for --dry-run


def colours(groups: Sequence[Group]) -> pd.CategoricalDtype:
    """For a chart's `series`, so that a group looks the same in every chart."""
    return pd.CategoricalDtype([g.label for g in sorted(groups, key=lambda g: g.is_control)])


def lines(
    topic: Topic,
    groups: Sequence[Group],
    curves: Mapping[Group, pd.DataFrame | None],
    along: tuple[str, str],
    texts: tuple[str, str, str, str],
) -> list[tuple[Topic, Figure]]:
    """A figure for each corpus, with a line for each group that has a curve of estimates.

    `along` is a column and its axis. `texts` are the figure's name, title, axis and caption.
    """
    (column, across), (name, title, axis, caption), figures = along, texts, []
    corpora = list(dict.fromkeys(group.labels["corpus"] for group in groups))
    for corpus in corpora:
        parts = [
            curve[[column, "mean", "low", "high"]].assign(series=g.label, seeds=len(g.members))
            for g, curve in curves.items()
            if g.labels["corpus"] == corpus and curve is not None
        ]
        if parts:
            data = pd.concat(parts).astype({"series": colours(groups)})
            if column != "step":  # labels, in an order that holds for models of several sizes
                data = data.sort_values(column, kind="stable").astype({column: str})
            chart = charts.lines(data, axis, column, across, marker=False)
            # One line has no legend, so the title names it.
            which = [data["series"].iloc[0]] if len(parts) == 1 else [corpus] * (len(corpora) > 1)
            figure = Figure(f"{name}_{corpus}", ", ".join([title, *which]), caption, data, chart)
            figures.append((topic, figure))
    return figures


STEPS, DEPTH = ("step", charts.STEP), ("layer", "Layer")
