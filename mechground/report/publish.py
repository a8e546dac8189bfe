"""Each figure as SVG and PDF, with its data as CSV."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import vl_convert

from mechground.core.errors import MechgroundError
from mechground.core.files import write_json
from mechground.core.hashing import digest
from mechground.core.progress import progress
from mechground.core.spreadsheets import write_csv
from mechground.core.text import read_json
from mechground.report.charts import CONFIG
from mechground.report.figure import Figure

_INDEX = ".figures.json"  # what was drawn last time, so that it need not be drawn again
_WIDTH, _TITLE_HEIGHT = 460, 44
_TITLE_LETTERS, _LINE_HEIGHT = 54, 15
# Labels are measured in Arial's widths. A viewer that lacks it draws them up to a fifth wider.
_MARGINS = {"left": 28, "top": 5, "right": 5, "bottom": 5}
_CONFIG = CONFIG | {"legend": CONFIG["legend"] | {"columnPadding": 28}}


class PublishedFigure(NamedTuple):
    """A figure as it is published: at one step, under a name relative to the figures folder."""

    name: str
    figure: Figure
    step: int | None
    subtitle: str
    synthetic: bool


def _drawn_before(folder: Path) -> dict[str, str]:
    try:
        return read_json(folder / _INDEX)
    except MechgroundError:
        return {}


def drawn_names(folder: Path) -> list[str]:
    """In the order in which they were published."""
    return list(_drawn_before(folder))


def publish(figures: Sequence[PublishedFigure], folder: Path, earlier: Path) -> None:
    """Into `folder`. What is unchanged since it was drawn into `earlier` is copied from there."""
    before, drawn = _drawn_before(earlier), {}
    with progress("drawing", len(figures), "figure") as bar:
        for name, figure, step, subtitle, synthetic in figures:
            # No checkpoint is singled out on paper, except in a figure that shows only one.
            spec = figure.spec(step if figure.per_step else None, only_that_step=True)
            facts = filter(None, [subtitle, "synthetic data" if synthetic else ""])
            title = textwrap.wrap(figure.title, _TITLE_LETTERS)
            spec["title"] = {"text": title, "subtitle": " · ".join(facts)}
            spec |= {
                "width": max(_WIDTH, figure.least_width + _MARGINS["left"]),
                "padding": _MARGINS,
                "height": spec["height"] + _TITLE_HEIGHT + _LINE_HEIGHT * (len(title) - 1),
                "background": "white",
                "config": _CONFIG,
            }
            data = figure.data.assign(data="synthetic") if synthetic else figure.data
            write_csv(folder / f"{name}.csv", data)
            drawn[name], files = digest(spec), [f"{name}.svg", f"{name}.pdf"]
            old = [earlier / file for file in files]
            if before.get(name) == drawn[name] and all(
                f.is_file() and f.stat().st_size for f in old
            ):
                contents = [file.read_bytes() for file in old]
            else:
                svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
                contents = [svg.encode(), vl_convert.svg_to_pdf(svg)]
            for file, content in zip(files, contents, strict=True):
                (folder / file).write_bytes(content)
            bar.update()
    write_json(folder / _INDEX, drawn)
