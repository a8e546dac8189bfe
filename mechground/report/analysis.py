"""One series' tables as means and intervals. It is all that a probe's view is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, Literal

import numpy as np
import pandas as pd

from mechground.report import charts
from mechground.report.figure import Figure
from mechground.series.base import Series
from mechground.series.settings import ProbeSettings
from mechground.stats.estimation import estimate_table
from mechground.stimuli import AnyStimuli, Context, Pairs
from mechground.stimuli.norms import Norms


def select(table: pd.DataFrame, **values: Any) -> pd.DataFrame:
    """The rows whose columns have these values, or for a list, one of them."""
    chosen = [
        table[column].isin(value if isinstance(value, list) else [value]).to_numpy(bool)
        for column, value in values.items()
    ]
    return table.take(np.flatnonzero(np.all(chosen, axis=0))) if chosen else table


def one(table: pd.DataFrame, **values: Any) -> pd.Series:
    """The single row with these values; all NaN if there is none."""
    rows = select(table, **values)
    return rows.iloc[0] if len(rows) else pd.Series(np.nan, table.columns)


def interval(row: pd.Series) -> list[float] | None:
    return None if pd.isna(row["low"]) else [row["low"], row["high"]]


def estimates(rows: pd.DataFrame, measures: Sequence[str], by: Sequence[str] = ()) -> pd.DataFrame:
    """`mean`, `low`, `high`, `p`, `prompts` and `words` for each step, cell of `by` and measure."""
    keys = ["step", *by]
    found = estimate_table(rows.drop(columns="seed", errors="ignore"), measures, keys)
    if found.empty:
        return found.assign(words=0)
    present = rows.groupby([*keys, "word"])[list(measures)].count() > 0
    words = present.groupby(keys).sum().rename_axis(columns="measure").stack().rename("words")
    return found.join(words, on=[*keys, "measure"]).sort_values(keys, kind="stable")


def remembered(function: Callable[..., pd.DataFrame]) -> Callable[..., pd.DataFrame]:
    """For a function of an Analysis that the summary, the findings and the figures all call."""

    @wraps(function)
    def once(a: "Analysis", *arguments: Any, **named: Any) -> pd.DataFrame:
        key = function, repr((arguments, named))
        if key not in a.memory:
            a.memory[key] = function(a, *arguments, **named)
        return a.memory[key].copy(deep=False)

    return once


@dataclass
class Analysis:
    run: Series
    stimuli: AnyStimuli
    settings: ProbeSettings
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # each with `step` and `seed`
    steps: list[int] = field(default_factory=list)  # of the checkpoints that could be read
    model: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # table: reason
    label: str = ""
    with_pictures: bool = True  # whether the page may hold the pictures themselves
    norms: Norms | None = None  # children's ages, if the user gave any
    memory: dict[Any, pd.DataFrame] = field(default_factory=dict, init=False, repr=False)

    def has(self, table: str) -> bool:
        return table in self.tables

    @property
    def last(self) -> int:
        return self.steps[-1]

    @property
    def timeless(self) -> bool:
        """A lone model with no record of its training: its step 0 is no time."""
        return self.run.steps == [0] and not self.run.manifest

    @property
    def synthetic(self) -> bool:
        return bool(self.run.manifest.get("data", {}).get("synthetic"))

    @property
    def form(self) -> Literal["tagged", "pictures", "chat", "prose", "pairs"]:
        """Of the prompts. Tagged ones have ENV and LAN tokens. A chat has a picture too."""
        if isinstance(self.stimuli, Pairs):
            return "pairs"
        if self.stimuli.pictures:
            return "chat" if self.stimuli.is_chat else "pictures"
        return "prose" if self.run.kind == "prose" else "tagged"

    @property
    def contexts(self) -> Sequence[Context]:
        """By `item`. Pairs have none."""
        return () if isinstance(self.stimuli, Pairs) else self.stimuli.contexts

    @cached_property
    def records(self) -> dict[int, dict[str, Any]]:
        return {step: self.run.checkpoint(step).record() for step in self.steps}

    @property
    def parameters(self) -> int | None:
        return self.records[self.last].get("parameters") or self.model.get("parameters")

    @cached_property
    def counts(self) -> pd.DataFrame | None:
        return self.run.counts()

    def prompts(self, table: str) -> int:
        """For a table with no row an item, the words or pictures behind it; 0 if unknown."""
        rows = self.tables[table]
        counts = rows.select_dtypes("integer").get("items", ())
        return rows["item"].nunique() if "item" in rows else int(max(counts, default=0))

    @remembered
    def estimate(self, table: str, measures: Sequence[str], by: Sequence[str] = ()) -> pd.DataFrame:
        """A row of `step`, `by`, `measure`, `mean`, `low`, `high` and `p` for each of these."""
        return estimates(self.tables[table], measures, by)

    def curve(
        self, name: str, title: str, caption: str, data: pd.DataFrame, axis: str, zero: bool = True
    ) -> Figure:
        """Each `series` or `measure` of an estimate through the steps; with one step, as a dot."""
        data = data if "series" in data else data.rename(columns={"measure": "series"})
        if len(self.steps) == 1:
            return Figure(name, title, caption, data, charts.intervals(data, "series", None, axis))
        return Figure(name, title, caption, data, charts.lines(data, axis, zero=zero))

    def sample_size(self, table: str, foils: Literal["none", "some", "all"] = "some") -> str:
        """For a caption: on how many prompts a table rests, and against how many mismatches."""
        stimuli = self.stimuli
        unit, total = "prompts", len(self.contexts)
        if isinstance(stimuli, Pairs):
            unit, total, foils = "pairs", len(stimuli.pairs), "none"
        used = self.prompts(table)
        prompts = f"All {total:,} {unit}" if used == total else f"{used:,} of {total:,} {unit}"
        if foils == "none":
            return f"{prompts}."
        every = foils == "all"
        if self.form in ("pictures", "chat"):
            count = min(len(context.foil_images) for context in self.contexts)
            count = count if every else min(self.settings.foils, count)
            least = "at least " * (every and any(len(c.foil_images) > count for c in self.contexts))
            return f"{prompts}, each against {least}{count} other picture{'s' * (count > 1)}."
        if not every and self.settings.foils >= len(stimuli.words) - 1:
            return f"{prompts}, with every foil."
        count = self.tables[table]["word"].nunique() - 1 if every else self.settings.foils
        return f"{prompts}, {count} foil{'s' * (count > 1)} each."
