"""A figure: one chart with its data and caption, drawn alike in the page and in its own files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from mechground.report.charts import CONFIG, STEP, Spec, intervals
from mechground.report.findings import Finding

_HEIGHT = 270


def _retitled(spec: Any, axis: str) -> Any:
    if isinstance(spec, dict):
        return {
            k: axis if (k, v) == ("title", STEP) else _retitled(v, axis) for k, v in spec.items()
        }
    return [_retitled(part, axis) for part in spec] if isinstance(spec, list) else spec


@dataclass(frozen=True)
class Figure:
    name: str  # the stem of its files' names
    title: str
    caption: str  # how to read it, and on how many prompts it rests
    data: pd.DataFrame
    chart: Spec
    per_step: bool = False  # it shows one checkpoint at a time

    @property
    def height(self) -> int:
        return self.chart.get("height", _HEIGHT)

    @property
    def least_width(self) -> int:
        return self.chart.get("usermeta", {}).get("least_width", 0)

    def along(self, axis: str) -> "Figure":
        """Retitle the training axis, for a series that is not counted in steps."""
        return replace(self, chart=_retitled(self.chart, axis))

    def spec(self, step: int | None, only_that_step: bool = False) -> Spec:
        data = (
            self.data[self.data["step"] == step] if self.per_step and only_that_step else self.data
        )
        return {
            "height": self.height,
            "autosize": {"type": "fit", "contains": "padding"},
            **self.chart,
            "description": self.title,
            "data": {"values": json.loads(data.to_json(orient="records", double_precision=5))},
            "params": [{"name": "checkpoint", "value": step}],
            "transform": [{"filter": "datum.step == checkpoint"}] if self.per_step else [],
            "config": CONFIG,
        }

    def for_page(self, step: int | None) -> Spec:
        """The specification with each column named only once, which halves the size of a page."""
        table = self.data.to_json(orient="split", index=False, double_precision=5)
        return replace(self, data=self.data[:0]).spec(step) | {"data": json.loads(table)}


@dataclass(frozen=True)
class Section:
    name: str
    question: str
    guide: str
    figures: list[Figure]
    absent: Sequence[str] = ()  # why something that belongs here is missing
    findings: Sequence[Finding] = ()

    @property
    def texts(self) -> list[str]:
        captions = (text for figure in self.figures for text in (figure.title, figure.caption))
        said = (text for finding in self.findings for text in finding)
        return [self.question, self.guide, *said, *captions]


def dots(
    name: str, title: str, caption: str, data: pd.DataFrame, row: str, axis: str, **options: Any
) -> Figure:
    """One checkpoint's means as dots with intervals, on a line for each value of `row`."""
    chart = intervals(data, row, options.pop("row_title", None), axis, **options)
    return Figure(name, title, caption, data, chart, per_step=True)


def head_dots(
    name: str, title: str, caption: str, data: pd.DataFrame, axis: str, **options: Any
) -> Figure:
    """As `dots`, with a line for each head's `name`. Each checkpoint has its own order of heads."""
    data = data.rename(columns={"name": "head"}).dropna(subset="mean")
    options = {"row_title": "Head, by effect", "same_rows": False} | options
    return dots(name, title, caption, data, "head", axis, **options)


def in_layer_order(table: pd.DataFrame) -> pd.DataFrame:
    """Sort by layer and make layers labels, so that models of any depth can share a chart."""
    return table.sort_values("layer", kind="stable").astype({"layer": str})


def read_after(table: pd.DataFrame) -> pd.DataFrame:
    """Residual stream n is read after layer n − 1, and stream 0 is the embedding."""
    table = table.sort_values("layer", kind="stable")
    return table.assign(layer=(table["layer"] - 1).astype(str).replace("-1", "emb."))


def named_series(
    table: pd.DataFrame, names: dict[str, str], *keep: str, by: str = "measure"
) -> pd.DataFrame:
    """The rows of an estimate whose `by` is in `names`, in that order, relabelled as `series`."""
    parts = [table[table[by] == key].assign(series=name) for key, name in names.items()]
    columns = [
        c for c in ("step", *keep, "series", "mean", "low", "high", "prompts") if c in parts[0]
    ]
    return pd.concat(parts)[columns]
