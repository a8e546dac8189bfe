"""Each figure as SVG and PDF, with its data as CSV."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import vl_convert

from mechground.core.errors import MechgroundError
from mechground.core.files import write_bytes, write_json
from mechground.core.hashing import digest
from mechground.core.progress import progress
from mechground.core.spreadsheets import write_csv
from mechground.core.text import read_json
from mechground.report.figure import Figure

_INDEX = ".figures.json"  # what was drawn last time, so that it is neither redrawn nor left stale
_SUFFIXES = (".svg", ".pdf", ".csv")
_WIDTH, _TITLE_HEIGHT = 460, 44


class Sheet(NamedTuple):
    """A figure as it is published: at one step, under a name relative to the figures folder."""

    name: str
    figure: Figure
    step: int
    label: str
    synthetic: bool


def _drawn_before(folder: Path) -> dict[str, str]:
    try:
        return read_json(folder / _INDEX)
    except MechgroundError:
        return {}


def publish(sheets: Sequence[Sheet], folder: Path) -> None:
    before, drawn = _drawn_before(folder), {}
    (folder / _INDEX).unlink(missing_ok=True)  # so that an interrupted run leaves no false record
    with progress("drawing", len(sheets), "figure") as bar:
        for name, figure, step, label, synthetic in sheets:
            # No checkpoint is singled out on paper, except in a figure that shows only one.
            spec = figure.spec(step if figure.per_step else None, only_that_step=True)
            facts = [label, f"step {step:,}" * figure.per_step, "synthetic data" * synthetic]
            spec["title"] = {"text": figure.title, "subtitle": " · ".join(filter(None, facts))}
            spec |= {
                "width": _WIDTH,
                "height": spec["height"] + _TITLE_HEIGHT,
                "background": "white",
            }
            svg_file, pdf_file, csv_file = (folder / f"{name}{suffix}" for suffix in _SUFFIXES)
            drawn[name] = digest(spec)
            if before.get(name) != drawn[name] or not (svg_file.is_file() and pdf_file.is_file()):
                svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
                write_bytes(svg_file, svg.encode())
                write_bytes(pdf_file, vl_convert.svg_to_pdf(svg))
            write_csv(csv_file, figure.data.assign(data="synthetic") if synthetic else figure.data)
            bar.update()
    for file in folder.rglob("*"):
        name = file.relative_to(folder).with_suffix("").as_posix()
        if file.suffix in _SUFFIXES and name in before and name not in drawn:
            file.unlink()
    write_json(folder / _INDEX, drawn)
